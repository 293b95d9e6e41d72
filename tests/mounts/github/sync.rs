//! Filling and refreshing a folder, and the cache.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{QUICK, Scene, has};
use crate::support::github::Fault;
use crate::support::{eventually, names, write};

/// https://github.com/wshm-dev/wshm/pull/133
#[test]
fn u17_a_large_repository_is_filled_from_the_lists_and_survives_a_restart() {
    let scene = Scene::new("max_age: 1h");
    scene.github.repo("o/r").fill(1200, 2, "text");
    scene.github.repo("o/r").pull("Not an issue", 1);
    assert_eq!(scene.requests().len(), 0, "nothing is fetched before it is used");
    eventually(|| {
        names(scene.path("issues/o/r")).len() == 1201
            && !scene.cat("issues/o/r/index.md").contains("Incomplete")
    });
    assert_eq!(scene.search("remark 7.1 ", "issues"), "o/r/7.md");
    assert!(scene.requests().len() <= 13 + 24 + 5);
    scene.remount();
    assert_eq!(scene.search("remark 1200.0 ", "issues"), "o/r/1200.md");
    scene.sh("ls -l issues/o/r; cat issues/o/r/*").ok();
    assert_eq!(scene.requests().len(), 0);
    let cache = scene.world.state.join("github");
    for name in names(&cache) {
        assert_eq!(cache.join(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_refresh_takes_every_kind_of_change_and_is_all_304s_when_idle() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/r").fill(120, 1, "text");
    scene.github.repo("o/r").pull("Pull", 1);
    let stays_idle = || {
        scene.search("x", "prs/o/r");
        scene.outwait_the_check();
        scene.requests();
        scene.search("x", "prs/o/r");
        let requests = scene.requests();
        assert!(
            (1..=4).contains(&requests.len()) && requests.iter().all(|seen| seen.status == 304),
            "{requests:#?}"
        );
        assert!(requests.iter().any(|seen| seen.target.contains("since=")));
    };
    stays_idle();

    let mut repo = scene.github.repo("o/r");
    repo.fill(150, 1, "burst");
    repo.issue("changed", "");
    repo.comment(1, "changed");
    repo.edit(2, json!({"body": "changed"}));
    repo.edit_comment("remark 3.0 text", json!({"body": "changed"}));
    repo.delete_comment("remark 4.0 text");
    repo.remove(5, None);
    repo.review_comment(121, "changed", json!({"path": "f1", "line": 1}));
    drop(repo);
    scene.outwait_the_check();
    assert_eq!(scene.search("changed", "issues/o/r"), "1.md 2.md 3.md 272.md index.md");
    assert_eq!(scene.search("changed", "prs/o/r"), "121.md");
    assert_eq!(scene.search("burst", "issues/o/r").split(' ').count(), 150);
    assert_eq!(["remark 4.0", "remark 5.0"].map(|gone| scene.search(gone, "issues/o/r")), ["", ""]);
    stays_idle();
}

/// https://github.com/can1357/oh-my-pi/issues/2684
#[test]
fn u1_an_item_past_its_check_is_revalidated_before_it_is_served() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/r").fill(2, 100, "text");
    scene.search("x", "issues/o/r");
    scene.cat("issues/o/r/1.md");
    scene.github.repo("o/r").close(1);
    scene.outwait_the_check();
    has(&scene.cat("issues/o/r/1.md"), &["State: closed"]);
    // The first page is as it was, and only its link is new.
    scene.github.repo("o/r").comment(1, "on a second page");
    scene.outwait_the_check();
    has(&scene.cat("issues/o/r/1.md"), &["on a second page"]);
    scene.outwait_the_check();
    scene.requests();
    scene.cat("issues/o/r/1.md");
    assert_eq!(scene.requests().iter().map(|seen| seen.status).collect::<Vec<_>>(), [304; 3]);
}

#[test]
fn closed_items_are_bounded_and_the_rest_open_by_name() {
    let scene = Scene::new(&format!("{QUICK}, closed_items: 3"));
    let mut repo = scene.github.repo("o/r");
    repo.fill(2, 1, "early");
    for number in 3..=600 {
        repo.fill(1, 3, "text");
        repo.close(number);
    }
    drop(repo);
    assert_eq!(scene.search("remark", "issues/o/r"), "1.md 2.md 598.md 599.md 600.md");
    assert!(scene.requests().len() < 12, "the comments of unlisted items are not paged through");
    has(&scene.cat("issues/o/r/index.md"), &["2 open and 3 closed", "3 most recently updated"]);
    has(&scene.cat("issues/o/r/9.md"), &["remark 9.2"]);

    scene.github.repo("o/r").comment(20, "revived");
    scene.outwait_the_check();
    assert_eq!(scene.search("remark 20.0", "issues/o/r"), "20.md");
    assert_eq!(
        names(scene.path("issues/o/r")),
        ["1.md", "2.md", "20.md", "599.md", "600.md", "index.md"]
    );
    scene.world.configure("github: {closed_items: 200}");
    scene.remount();
    assert_eq!(scene.search("remark", "issues/o/r").split(' ').count(), 202);
}

#[test]
fn comments_past_where_paging_is_cut_off_are_fetched_for_each_item() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(8, 50, "text");
    scene.github.fail(|seen| {
        (seen.target.contains("/issues/comments") && seen.target.contains("page=3"))
            .then(|| super::failures::error(422, "pagination is limited"))
    });
    assert_eq!(scene.search("remark 1.0 ", "issues/o/r"), "1.md");
}

#[test]
fn a_fill_that_was_cut_short_says_so_and_goes_on_where_it_stopped() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(300, 1, "text");
    scene.github.fail(|seen| {
        (seen.target.contains("/comments") && seen.target.contains("page=2")).then_some(Fault::Cut)
    });
    assert_eq!(scene.search("remark", "issues/o/r").split(' ').count(), 100);
    assert_eq!(scene.search("0 of 1 are fetched", "issues/o/r").split(' ').count(), 200);
    assert!(names(scene.path("issues/o/r")).contains(&"INCOMPLETE.md".into()));
    assert!(
        scene.cat("issues/o/r/index.md").starts_with("> Incomplete: github.com cannot be reached")
    );
    scene.world.cli(["unmount"]).ok();
    scene.github.recover();
    scene.requests();
    scene.remount();
    assert_eq!(scene.search("remark", "issues/o/r").split(' ').count(), 300);
    assert!(scene.requests().len() <= 5);
    assert_eq!(names(scene.path("issues/o/r")).len(), 301);
}

#[test]
fn more_changes_than_are_worth_following_fill_the_folder_afresh() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/r").fill(2, 1, "before");
    scene.search("x", "issues/o/r");
    scene.github.repo("o/r").edit_comment("remark 1.0 before", json!({"body": "after"}));
    scene.github.repo("o/r").fill(31, 100, "text");
    eventually(|| {
        scene.search("remark 33.99", "issues/o/r") == "33.md"
            && scene.search("after", "issues/o/r") == "1.md"
    });
}

#[test]
fn renamed_transferred_and_deleted_things_are_told_apart() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/new").fill(3, 1, "text");
    scene.github.repo("x/y").fill(9, 0, "elsewhere");
    scene.github.hub().renamed.insert("o/r".into(), "o/new".into());
    has(&scene.cat("issues/o/r/1.md"), &["remark 1.0"]);
    assert_eq!(scene.search("remark", "issues/o/r"), "1.md 2.md 3.md");
    scene.github.repo("o/new").remove(2, Some(("x/y", 9)));
    scene.github.repo("o/new").remove(3, None);
    scene.outwait_the_check();
    has(&scene.cat("issues/o/r/2.md"), &["transferred to x/y#9", "issues/x/y/9.md"]);
    for (missing, reason) in [
        ("issues/o/r/3.md", "deleted"),
        ("prs/o/r/1.md", "issues/o/r/1.md"),
        ("issues/no/such", "does not exist"),
    ] {
        scene.sh(&format!("ls {missing}")).refused("No such file");
        scene.explains(reason);
    }
    assert_eq!(names(scene.path("issues/o/r")), ["1.md", "index.md"]);
}

#[test]
fn readers_of_one_item_share_one_fetch() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(1, 1, "text");
    scene.github.hub().delay = std::time::Duration::from_millis(300);
    scene.sh("for i in $(seq 12); do grep -c remark \"issues/o/r/1.md?$i\" & done; wait").ok();
    assert_eq!(scene.requests().len(), 2);
}

#[test]
fn the_cache_stays_within_its_size() {
    let scene = Scene::new("max_age: 0s, cache_size: 2MiB");
    for index in 0..12 {
        scene.github.repo(&format!("o/r{index}")).fill(30, 0, &"word ".repeat(2000));
        let folder = format!("issues/o/r{index}");
        let found = scene.search("word", &folder);
        assert_eq!(found.split(' ').count(), 30, "{}", scene.cat(&format!("{folder}/index.md")));
    }
    scene.github.repo("o/r").fill(300, 0, &"word ".repeat(2000));
    has(&scene.cat("issues/o/r/index.md"), &["Incomplete", "github.cache_size"]);
    let size = scene.world.sh(&scene.world.state, "cat github/*.sqlite | wc -c").ok();
    assert!(size.trim().parse::<u64>().unwrap() <= 2 << 20);
}

#[test]
fn a_damaged_cache_is_fetched_afresh() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(200, 1, "text");
    let script = "import glob, sqlite3, sys; db = sqlite3.connect(glob.glob(sys.argv[1] + '/*.sqlite')[0]); db.execute('{}'); db.commit(); db.close()";
    let cache = scene.world.state.join("github");
    let run = |sql: &str| drop(scene.world.python(&script.replace("{}", sql), &[&cache]).ok());
    let damages: [&dyn Fn(); 3] = [
        &|| names(&cache).iter().for_each(|name| write(cache.join(name), "garbage ".repeat(999))),
        &|| run("PRAGMA user_version = 99"),
        &|| run("UPDATE comments SET json = 1"),
    ];
    for damage in damages {
        scene.search("x", "issues/o/r");
        scene.world.cli(["unmount"]).ok();
        damage();
        scene.remount();
        eventually(|| scene.search("remark 7.0", "issues/o/r") == "7.md");
    }
}

#[test]
fn status_shows_cache_age_and_quota() {
    let scene = Scene::new("");
    scene.search("x", "issues/o/r");
    let host = &scene.world.cli(["status", "--json"]).json()["github"][0];
    assert_eq!(host["quota"]["remaining"], 5000 - scene.github.hub().used);
    assert!(host["repositories"][0]["cache_age_seconds"].is_u64());
    has(
        &scene.world.cli(["status"]).ok(),
        &["github.com: with a token", "of 5000 requests left", "o/r  checked"],
    );
}

#[test]
fn an_item_that_the_pages_shift_past_is_still_listed() {
    let scene = Scene::new("closed_items: 1");
    scene.github.repo("o/r").fill(250, 0, "text");
    scene.github.repo("o/r").close(250);
    scene.github.hub().change_after =
        Some(("state=open", Box::new(|hub| hub.repos.get_mut("o/r").unwrap().close(240))));
    scene.search("x", "issues/o/r");
    has(&scene.cat("issues/o/r/index.md"), &["248 open"]);
}

#[test]
fn one_deletion_after_another_is_seen_and_a_lapse_of_access_is_none() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/r").fill(4, 1, "text");
    scene.github.repo("o/r").close(4);
    scene.search("x", "issues/o/r");
    for (number, left) in [(1, "2.md 3.md 4.md"), (2, "3.md 4.md")] {
        scene.github.repo("o/r").remove(number, None);
        scene.outwait_the_check();
        assert_eq!(scene.search("remark", "issues/o/r"), left);
    }
    scene.outwait_the_check();
    scene.github.fail(|_| Some(super::failures::error(404, "Not Found")));
    scene.sh("cat issues/o/r/4.md").refused("No such file");
    scene.github.recover();
    assert_eq!(scene.search("remark", "issues/o/r"), "3.md 4.md");
}

#[test]
fn a_revived_pull_request_has_its_old_threads() {
    let scene = Scene::new(&format!("{QUICK}, closed_items: 0"));
    let mut repo = scene.github.repo("o/r");
    for number in 1..=3 {
        repo.pull("Change", 1);
        (0..150).for_each(|index| {
            _ = repo.review_comment(number, &format!("thread {number}.{index}"), json!({}))
        });
    }
    (1..=2).for_each(|number| repo.close(number));
    drop(repo);
    assert_eq!(scene.search("thread", "prs/o/r"), "3.md");
    scene.github.repo("o/r").edit(1, json!({"state": "open"}));
    scene.outwait_the_check();
    assert_eq!(scene.search("thread 1.0", "prs/o/r"), "1.md");
}

#[test]
fn neither_graphql_nor_one_failing_item_holds_up_the_rest() {
    let scene = Scene::new(QUICK);
    let mut repo = scene.github.repo("o/r");
    repo.fill(1, 0, "text");
    repo.edit(1, json!({"comments": 1}));
    repo.pull("Change", 1);
    repo.review_comment(2, "a thread", json!({}));
    drop(repo);
    scene.github.fail(|seen| match &*seen.target {
        "/graphql" => Some(Fault::Hang),
        target => {
            target.contains("/issues/1/comments").then(|| super::failures::error(500, "Oops"))
        }
    });
    assert_eq!(scene.search("a thread", "prs/o/r"), "2.md");
    has(&scene.cat("prs/o/r/2.md"), &["## Checks", "resolved is not known", "a thread"]);
    scene.outwait_the_check();
    assert_eq!(scene.search("> Its merge state and checks are from 2", "prs/o/r"), "2.md");
}
