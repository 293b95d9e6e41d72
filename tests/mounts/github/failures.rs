//! A server that hangs, limits or fails.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use super::{QUICK, Scene, has};
use crate::support::github::{Fault, TOKEN};
use crate::support::{eventually, names, read, write};

pub fn error(status: u16, message: &str) -> Fault {
    Fault::Reply(status, Vec::new(), json!({"message": message}).to_string())
}

#[test]
fn a_hanging_server_holds_up_no_root_and_a_wait_ends_on_ctrl_c() {
    let scene = Scene::new("");
    scene.github.fail(|_| Some(Fault::Hang));
    for program in ["cat issues/o/r/1.md", "ls prs/o/r"] {
        scene.requests();
        let mut waiting = scene.world.command("bash");
        let mut waiting =
            waiting.args(["-c", &format!("cd dsh-vfs; exec {program}")]).spawn().unwrap();
        eventually(|| scene.github.is_hanging());
        write(scene.path("roots/app/a"), "text");
        assert_eq!(read(scene.path("roots/app/a")), "text");
        assert!(waiting.try_wait().unwrap().is_none(), "{program} still waits");
        kill_process_group(Pid::from_child(&waiting), Signal::INT).unwrap();
        assert!(!waiting.wait().unwrap().success());
    }
    // A wait that had run to its end would have been recorded.
    has(&scene.world.errors(), &["Nothing has been refused"]);
    scene.sh("cat issues/o/r/1.md").refused("timed out");
    scene.explains("GitHub does not answer");
}

#[test]
fn a_signal_that_is_not_meant_to_end_a_program_ends_no_wait() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(1, 0, "text");
    scene.github.hub().delay = Duration::from_millis(500);
    let script = "import os, signal, sys
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.1)
os.stat(sys.argv[1])";
    scene.world.python(script, &[&scene.path("issues/o/r/1.md")]).ok();
}

#[test]
fn a_walk_over_many_hanging_repositories_ends_within_dshs_limit() {
    let scene = Scene::new("");
    scene.sh("cd roots/app; for i in $(seq 40); do git remote add r$i https://github.com/o/r$((i % 20)); done").ok();
    scene.github.fail(|_| Some(Fault::Hang));
    let found = scene
        .sh("timeout 30 find . -name INCOMPLETE.md | wc -l; grep -rc 'not filled' issues/o/r3")
        .ok();
    has(&found, &["42\n", "INCOMPLETE.md:1"]);
    has(&scene.cat("issues/o/r/index.md"), &["> Incomplete: GitHub does not answer"]);
}

#[test]
fn a_failing_server_leaves_old_copies_that_say_so() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/r").fill(2, 1, "text");
    scene.github.repo("o/r").pull("Change", 1);
    scene.sh("grep -r remark .; cat prs/o/r/3/diff/1").ok();
    type Make = fn() -> Fault;
    let faults: [(Make, &str); 5] = [
        (|| error(502, &format!("Bad gateway for {TOKEN}")), "502 Bad gateway for [token]"),
        (|| Fault::Reply(200, Vec::new(), "<html>Log in to this network".into()), "not the JSON"),
        (|| Fault::Cut, "cannot be reached"),
        (|| error(401, "Bad credentials"), "the token was refused"),
        (|| Fault::Hang, "does not answer"),
    ];
    for (fault, reason) in faults {
        scene.github.fail(move |_| Some(fault()));
        scene.remount();
        scene.outwait_the_check();
        has(&scene.cat("issues/o/r/1.md"), &["> Old copy", reason, "remark 1.0"]);
        has(&scene.cat("issues/o/r/index.md"), &["> Old copy, last checked 20", reason]);
        has(&scene.cat("prs/o/r/3/diff/1"), &["> Old copy", "+new f1"]);
        assert_eq!(scene.search("remark 2.0", "."), "issues/o/r/2.md");
    }
    scene.github.recover();
    eventually(|| scene.cat("issues/o/r/2.md").starts_with("# o/r#2"));
}

#[test]
fn after_a_rate_limit_no_request_is_made_until_it_ends() {
    let later = (jiff::Timestamp::now().as_second() + 600).to_string();
    for (status, headers, message) in [
        (429, vec![("retry-after", "600".into())], ""),
        (403, vec![("retry-after", "600".into())], ""),
        (403, vec![("x-ratelimit-remaining", "0".into()), ("x-ratelimit-reset", later)], ""),
        (403, vec![], "You have exceeded a secondary rate limit"),
    ] {
        let scene = Scene::new("max_age: 0s");
        scene.github.repo("o/r").fill(1, 1, "text");
        scene.search("x", "issues/o/r");
        scene.requests();
        scene.github.fail(move |_| {
            Some(Fault::Reply(status, headers.clone(), json!({"message": message}).to_string()))
        });
        has(&scene.cat("issues/o/r/index.md"), &["rate limit holds until"]);
        assert_eq!(scene.search("remark", "."), "issues/o/r/1.md");
        scene.sh("cat issues/o/r/2.md").refused("temporarily unavailable");
        assert_eq!(scene.requests().len(), 1);
    }
}

#[test]
fn fetching_resumes_when_a_limit_ends() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(1, 1, "text");
    let mut first = Some(Fault::Reply(429, vec![("retry-after", "2".into())], String::new()));
    scene.github.fail(move |_| first.take());
    assert_eq!(names(scene.path("issues/o/r")), ["INCOMPLETE.md", "index.md"]);
    eventually(|| scene.search("remark", "issues/o/r") == "1.md");
}

#[test]
fn a_long_fill_leaves_a_tenth_of_the_quota() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(200, 60, "");
    scene.github.hub().used = 4395;
    eventually(|| scene.cat("issues/o/r/index.md").contains("left to other tools"));
    assert_eq!(scene.github.hub().used, 4501);
    has(&scene.cat("issues/o/r/1.md"), &["remark 1.59"]);
}

#[test]
fn a_list_that_never_ends_is_given_up() {
    let scene = Scene::new("");
    let next = format!("<{}/repos/o/r/issues?page=2>; rel=\"next\"", scene.github.url);
    let page = json!([{"number": 1, "state": "open"}]).to_string();
    scene.github.fail(move |seen| {
        seen.target
            .contains("/issues?")
            .then(|| Fault::Reply(200, vec![("link", next.clone())], page.clone()))
    });
    has(&scene.cat("issues/o/r/index.md"), &["Incomplete", "circle"]);
}
