//! The manual's examples, run as they are written.

use serde_json::json;

use crate::support::World;
use crate::support::github::{GitHub, TOKEN};
use crate::support::logs::Log;
use crate::support::model::Model;
use crate::{tool, write_file};

macro_rules! page {
    ($name:literal) => {
        include_str!(concat!("../../docs/", $name, ".md"))
    };
}

const REPOSITORY: &str = "git init -q; git remote add origin https://github.com/o/r
    side() { for file in a b c; do echo $1 > $file; done; git add .; git commit -qm $1; }
    side base; git switch -qc topic; side theirs; git switch -q main; side ours";

fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    let found: Vec<_> = fenced.filter_map(|text| text.strip_prefix(language)).collect();
    assert!(!found.is_empty());
    found
}

/// Runs each example in a home that has all that they name.
fn follow(page: &str, first: &str) {
    let github = GitHub::start();
    let mut world = World::new();
    let commit =
        tool("bash", json!({"command": "git add .; git commit -qm fix", "description": "Commit"}));
    let rules = [
        ("the reviewer", 9, json!([{"text": "{\"score\": 99}"}])),
        ("Fix the login test", 1, json!([write_file("login", "fixed"), commit])),
        (
            "for security",
            1,
            json!([{"text": "process: {name: made}\nphases: [{id: p, links: [{id: s}]}]"}]),
        ),
    ];
    let _model = Model::start(&mut world, &rules);
    world.set("GITHUB_API_URL", &github.url).set("GH_TOKEN", TOKEN);
    world.stand_in_for("xdg-open", "true");
    world.stand_in_for("vim", "PATH=/usr/bin:/bin exec vim -Nes -u NONE -i NONE -c wq \"$@\"");
    github.repo("o/r").fill(4, 1, "panic");
    github.repo("o/r").pull("Change", 1);
    Log::answered(&world.home, "a", "p", "A timeout.");
    world.folder("docs");
    world.sh(&world.folder("src/api"), &format!("{REPOSITORY}\n{first}")).ok();
    for example in examples(page, "sh\n") {
        world.sh(&world.home, example).ok();
    }
}

#[test]
fn the_readmes_everyday_commands_work() {
    let everyday =
        examples(include_str!("../../README.md"), "sh\ncargo install --locked --path .")[0];
    // The server itself would never end.
    follow(&format!("```sh{}```", everyday.replace("dsh web", "dsh web --help")), "");
}

#[test]
fn the_guide_works_from_top_to_bottom() {
    follow(page!("guide"), "");
}

#[test]
fn each_pages_examples_work() {
    let mount = "dsh-vfs mount --root .";
    follow(page!("conflicts"), &format!("{mount}; ! git merge topic"));
    for page in [
        page!("worktrees"),
        page!("github"),
        page!("agents"),
        page!("processes"),
        page!("runs"),
        page!("api"),
    ] {
        follow(page, mount);
    }
}

#[test]
fn each_example_of_settings_is_accepted() {
    let world = World::new();
    for page in
        [page!("commands"), page!("worktrees"), page!("github"), page!("processes"), page!("runs")]
    {
        for example in examples(page, "yaml\n") {
            world.configure(example);
            world.sh(&world.home, "dsh-vfs mount; dsh-vfs unmount").ok();
        }
    }
}
