//! `issue://`, `pr://` and their options.

use serde_json::json;

use super::{Scene, has};

fn scene() -> Scene {
    let scene = Scene::new("");
    let mut repo = scene.github.repo("o/r");
    repo.fill(130, 1, "text");
    repo.edit(1, json!({"user": {"login": "Early"}, "labels": [{"name": "area/c++"}, {"name": "good first"}]}));
    repo.close(2);
    for number in [131, 132, 133] {
        assert_eq!(repo.pull("Change", 2), number);
    }
    repo.close(132);
    repo.edit(
        133,
        json!({"state": "closed", "pull_request": {"merged_at": "2026-02-01T00:00:00Z"}}),
    );
    drop(repo);
    scene
}

#[test]
fn every_url_form_leads_to_its_file() {
    let scene = scene();
    for (url, path) in [
        ("issue://12", "issues/o/r/12.md"),
        ("issue://o/r/12?comments=0", "issues/o/r/12.md?comments=0"),
        ("issue://github.com/o/r/12", "issues/github.com/o/r/12.md"),
        ("pr://131", "prs/o/r/131.md"),
        ("pr://o/r/131", "prs/o/r/131.md"),
        ("issue://?state=closed", "issues/o/r/index.md?state=closed"),
        ("pr://o/r?state=merged&x=y", "prs/o/r/index.md?state=merged&x=y"),
        ("pr://o/r/?limit=1", "prs/o/r/index.md?limit=1"),
        ("issue://", "issues/o/r"),
        ("pr://o/r", "prs/o/r"),
        ("pr://131/diff", "prs/o/r/131/diff/index.md"),
        ("pr://131/diff/all", "prs/o/r/131/diff/all"),
        ("pr://o/r/131/diff/2", "prs/o/r/131/diff/2"),
    ] {
        assert_eq!(scene.world.cli(["path", url]).ok().trim(), scene.path(path).to_str().unwrap());
        let index = if scene.path(path).is_dir() { "/index.md" } else { "" };
        let text = scene.cat(&format!("{path}{index}"));
        assert_eq!(scene.world.cli(["cat", url]).ok(), text);
        for workspace in [".", "roots/app"].iter().filter(|_| !url.contains("diff")) {
            assert_eq!(scene.cat(&format!("{workspace}/{url}{index}")), text, "{url}");
        }
    }
    assert_eq!(
        ["issue://o/r", "roots/app/issue://"].map(|url| scene.search("remark 12.0", url)),
        ["12.md"; 2]
    );
}

#[test]
fn a_list_takes_every_option() {
    let scene = scene();
    let numbers = |url: &str| -> Vec<u64> {
        let text = scene.world.cli(["cat", url]).ok();
        text.lines()
            .filter_map(|line| line.strip_prefix("- #")?.split(' ').next()?.parse().ok())
            .collect()
    };
    assert_eq!(numbers("issue://"), Vec::from_iter((101..=130).rev()));
    assert_eq!(numbers("issue://?limit=99999999999999999999999").len(), 100);
    for (url, expected) in [
        ("issue://?limit=2", &[130, 129][..]),
        ("issue://?state=closed", &[2]),
        ("issue://?author=early", &[1]),
        ("issue://?label=area/c++", &[1]),
        ("issue://?label=Good%20first&state=all", &[1]),
        ("issue://?label=good+first&state=closed", &[]),
        ("pr://", &[131]),
        ("pr://?state=closed", &[133, 132]),
        ("pr://?state=merged", &[133]),
        ("pr://?state=all", &[133, 132, 131]),
    ] {
        assert_eq!(numbers(url), expected, "{url}");
    }
    has(
        &scene.cat("issues/o/r/index.md"),
        &["129 open and 1 closed", "1000", "past the limit of 30"],
    );
}

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    let scene = scene();
    for (url, cause) in [
        ("issue://?state=merged", "not a state of issues"),
        ("pr://?limit=0", "not a positive integer"),
        ("pr://?limit=-1", "not a positive integer"),
        ("issue://abc", "names no repository"),
        ("issue://0", "not an item's number"),
        ("issue://o/r/x", "not an item's number"),
        ("issue://o/../1", "empty, . or .."),
        ("issue://12/diff", "no diff"),
        ("issue://999", "does not exist"),
        ("pr://131/diff/3", "has 2 files"),
        ("pr://o/diff", "does not exist"),
    ] {
        scene.world.cli(["cat", url]).refused(cause);
    }
    scene.sh("cat 'issues/o/r/index.md?state=x'").refused("Invalid argument");
}

#[test]
fn the_checkout_says_which_repository_a_number_is_in() {
    let scene = Scene::new("");
    ["o/r", "o/second", "o/third"]
        .iter()
        .for_each(|name| scene.github.repo(name).fill(1, 0, "text"));
    scene.world.add_root("plain", &[]);
    scene.sh("cd roots/plain; dsh-vfs cat issue://1").refused("no remote");
    scene.sh("cd ~/app; git commit -qm one --allow-empty; dsh-vfs worktree create x").ok();
    ["issue:/1", "worktrees/app/x/issue:/1"]
        .iter()
        .for_each(|path| has(&scene.cat(path), &["o/r#1"]));
    scene.world.add_clone("second", "https://github.com/o/second");
    scene.sh("dsh-vfs cat issue://1").refused("several repositories could be meant: o/r, o/second");
    let then = |change: &str| scene.sh(&format!("cd roots/second; {change}; cat issue:/1")).ok();
    has(&then("git remote add upstream https://github.com/o/third"), &["o/third#1"]);
    has(&then("git config remote.origin.gh-resolved base"), &["o/second#1"]);
}
