//! The page, in Chromium. `page.mjs` has what the person does.

use serde_json::json;

use crate::support::model::{self, Model};
use crate::support::{World, read, write};
use crate::write_file;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn browse(world: &World, scenario: &str) {
    model::browse(world, include_str!("page.mjs"), &[scenario]);
}

#[test]
fn roots_and_leases_are_managed() {
    let world = World::mounted();
    world.sh(&world.folder("src/app"), "git init -q; git commit -qm first --allow-empty").ok();
    world.folder(MARKUP);
    browse(&world, "roots");
    let roots = world.cli(["root", "list", "--json"]).json();
    assert_eq!(
        (roots.as_array().unwrap().len(), &roots[0]["name"], &roots[0]["read_only"]),
        (1, &json!("main"), &json!(true))
    );
}

#[test]
fn a_process_is_mended_edited_in_the_form_and_saved_through_a_conflict() {
    let world = World::mounted();
    let text = format!(
        "\u{feff}# Mine\nprocess:\n  name: a\n  display_name: \"{MARKUP}\"\nphases:\n  - id: p\n    links:\n      \
         - id: first # the start\n        prompt: Go.\n        on_gate_fail: goto:first\n        on_success: lost\n"
    );
    write(world.folder(".ntd/processes").join("a.yaml"), text.replace('\n', "\r\n"));
    browse(&world, "editing");
    let saved = read(world.home.join(".ntd/processes/a.yaml"));
    assert!(
        saved.starts_with("\u{feff}# Mine\r\n")
            && saved.matches('\n').count() == saved.matches("\r\n").count(),
        "{saved:?}"
    );
}

#[test]
fn no_edit_is_lost_or_lands_elsewhere() {
    let world = World::mounted();
    let text = "process: {name: a, version: 1.10}\nphases:\n  - id: p\n    links:\n      # About one\n      \
                - id: one\n      - id: two\n        prompt: &x Go\n      - id: three\n        prompt: *x\n";
    write(world.folder(".ntd/processes").join("a.yaml"), text);
    browse(&world, "slips");
}

#[test]
fn processes_are_made_moved_and_exchanged() {
    let mut world = World::new();
    let made = "```yaml\nprocess: {name: made}\nphases: [{id: p, links: [{id: s}]}]\n```";
    let _model = Model::start(&mut world, &[("A REQUIREMENT", 1, json!([{"text": made}]))]);
    world.cli(["mount"]).ok();
    browse(&world, "library");
    assert_eq!(
        crate::support::names(world.mount.join("processes/my")),
        ["dropped.yaml", "made.yaml", "third.yaml"]
    );
}

#[test]
fn a_real_run_is_followed_through_a_human_gate() {
    let mut world = World::new();
    let planning = json!([write_file("PLAN.md", "Plan\n"), {"text": MARKUP}]);
    let rules =
        [("the reviewer", 1, json!([{"text": "{\"score\": 88}"}])), ("(id `plan`)", 1, planning)];
    let model = Model::start(&mut world, &rules);
    world.cli(["mount"]).ok();
    world.add_root("app", &[]);
    browse(&world, "run");
    assert!(model.tasks()[1].0.contains("Shorter, please."));
}

#[test]
fn dshs_sidebar_opens_the_page() {
    let mut world = World::new();
    let _model = Model::start(&mut world, &[]);
    world.sh(&world.home, "dsh-vfs mount; dsh-vfs setup").ok();
    browse(&world, "sidebar");
}
