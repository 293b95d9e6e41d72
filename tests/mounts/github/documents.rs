//! What the files hold.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use super::{QUICK, Scene, has};

#[test]
fn an_issue_has_every_fact_and_its_time() {
    let scene = Scene::new("");
    let mut repo = scene.github.repo("o/r");
    repo.issue("It breaks", "First\r\nSecond\r\n");
    repo.comment(1, "Same here");
    let facts = json!({"labels": [{"name": "bug"}, {"name": "c++"}], "assignees": [{"login": "dev"}], "milestone": {"title": "v2"}});
    repo.edit(1, facts);
    drop(repo);
    let expected = "# o/r#1: It breaks\n\n- State: open\n- Author: author\n- Created: 2026-01-01 00:00Z\n\
        - Updated: 2026-01-01 00:00Z\n- Labels: bug, c++\n- Assignees: dev\n- Milestone: v2\n\
        - URL: https://github.com/o/r/issues/1\n\nFirst\nSecond\n\n## Comments\n\n### commenter, 2026-01-01 00:00Z\n\nSame here\n";
    assert_eq!(scene.cat("issues/o/r/1.md"), expected);
    assert_eq!(scene.requests().len(), 2, "a read by name fills no folder");
    let updated = scene.sh("TZ=UTC date -r issues/o/r/1.md +%FT%TZ").ok();
    assert_eq!(scene.github.repo("o/r").item(1).unwrap()["updated_at"], updated.trim());
    assert_eq!(
        scene.cat("issues/o/r/1.md?comments=0"),
        expected.split("\n## Comments").next().unwrap()
    );
}

/// https://github.com/strukto-ai/mirage/issues/83
#[test]
fn f5_every_tool_gets_all_of_an_unread_item() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(4, 3, &"word ".repeat(30_000));
    let script = "cd issues/o/r
        stat -c %s 1.md; cp 2.md ~/copy; wc -c < ~/copy; tar c 3.md | tar xO | wc -c
        python3 -c 'import mmap; f = open(\"4.md\"); print(len(mmap.mmap(f.fileno(), 0, prot=1)[:].rstrip(b\"\\0\")))'";
    let size = scene.sh(script).ok();
    assert_eq!(size, format!("{}\n", scene.cat("issues/o/r/1.md").len()).repeat(4));
}

#[test]
fn a_file_keeps_its_identity_until_its_text_changes() {
    let scene = Scene::new(QUICK);
    scene.github.repo("o/r").fill(2, 1, "text");
    let identity = |name: &str| {
        scene.search("x", "issues/o/r");
        let found = scene.path("issues/o/r").join(name).metadata().unwrap();
        (found.ino(), found.size(), found.mtime())
    };
    let before = ["1.md", "2.md"].map(identity);
    scene.github.repo("o/r").comment(2, "more");
    scene.outwait_the_check();
    let after = ["1.md", "2.md"].map(identity);
    assert!(after[0] == before[0] && after[1].0 != before[1].0, "{before:?} {after:?}");
}

fn add_a_reviewed_pull(scene: &Scene) {
    let mut repo = scene.github.repo("o/r");
    repo.pull("Mend it", 2);
    repo.edit(1, json!({"draft": true, "body": "Why"}));
    repo.comment(1, "Thanks");
    let settled = repo.review_comment(1, "Rename this", json!({"path": "f2", "line": 7}));
    repo.review_comment(1, "Off by one", json!({"path": "f1", "line": null, "original_line": 3}));
    repo.review_comment(1, "Done", json!({"path": "f2", "line": 7, "in_reply_to_id": settled}));
    let pull = repo.pulls.get_mut(&1).unwrap();
    pull.resolved.push(settled);
    pull.reviews.push(json!({"user": null, "state": "CHANGES_REQUESTED", "body": "Not yet"}));
    pull.check_runs.push(json!({"name": "lint", "status": "completed", "conclusion": "failure"}));
    pull.check_runs.push(json!({"name": "test", "status": "in_progress", "conclusion": null}));
    pull.statuses.push(json!({"context": "deploy", "state": "success"}));
}

/// https://github.com/anthropics/claude-code/issues/22355
#[test]
fn u23_a_pull_request_has_its_detail_and_tells_resolved_threads() {
    let scene = Scene::new("");
    add_a_reviewed_pull(&scene);
    let facts = [
        "open draft",
        "`fork:topic`",
        "into `main`",
        "Merge state: blocked",
        "prs/o/r/1/diff/index.md",
        "Why",
    ];
    let files = [
        "Files: 2",
        "`f1` modified +1 -1",
        "failure: lint",
        "in_progress: test",
        "success: deploy",
    ];
    let talk = [
        "ghost: changes requested",
        "Not yet",
        "`f1:3`, unresolved, outdated",
        "Off by one",
        "`f2:7`, resolved",
    ];
    has(
        &scene.cat("prs/o/r/1.md"),
        &[&facts[..], &files, &talk, &["Rename this", "Done", "## Comments", "Thanks"]].concat(),
    );
    assert!(scene.requests().iter().all(|seen| !seen.wants_diff));
    assert!(!scene.cat("prs/o/r/1.md?comments=false").contains("## Review"));
}

#[test]
fn all_else_works_without_graphql_or_leave_to_read_checks() {
    let scene = Scene::new("");
    add_a_reviewed_pull(&scene);
    scene.github.hub().lacks_graphql = true;
    scene.github.fail(|seen| {
        seen.target
            .contains("check-runs")
            .then(|| super::failures::error(403, "Resource not accessible"))
    });
    let parts = [
        "not readable: check runs",
        "success: deploy",
        "Not yet",
        "resolved is not known",
        "`f2:7`\n",
        "Done",
    ];
    has(&scene.cat("prs/o/r/1.md"), &parts);
}

#[test]
fn a_search_of_pull_requests_costs_no_request_for_each() {
    let scene = Scene::new("");
    add_a_reviewed_pull(&scene);
    (0..60).for_each(|_| _ = scene.github.repo("o/r").pull("Another", 1));
    assert_eq!(scene.search("Off by one", "prs"), "o/r/1.md");
    assert_eq!(scene.search("fork:topic", "prs/o/r").split(' ').count(), 61);
    assert_eq!(scene.search("by name for its merge state", "prs/o/r").split(' ').count(), 61);
    scene.sh("ls -lR prs; find prs -type f -size +1; du -a prs; tar cf ~/all prs").ok();
    let requests = scene.requests();
    assert!(
        requests.len() < 12 && requests.iter().all(|seen| !seen.target.contains("/pulls/1")),
        "{requests:#?}"
    );

    has(&scene.sh("ls prs/o/r; cat prs/o/r/1.md").ok(), &["Not yet"]);
    assert_eq!(scene.search("Not yet", "prs/o/r"), "1.md");
    scene.requests();
    scene.sh("files=(prs/o/r/*.md); cat \"${files[@]}\"; true").ok();
    assert_eq!(scene.requests().iter().filter(|seen| seen.target.contains("/reviews")).count(), 30);
}

/// https://github.com/anthropics/claude-code-action/issues/1489,
/// https://github.com/XAMPPRocky/octocrab/issues/197 and https://github.com/can1357/oh-my-pi/pull/2335
#[test]
fn u2_u18_u19_null_absent_and_unknown_values_fail_nothing() {
    let scene = Scene::new("");
    let mut repo = scene.github.repo("o/r");
    repo.fill(2, 1, "text");
    repo.edit(1, json!({"user": null, "body": null, "labels": null, "assignees": [null], "state": "closed", "state_reason": "set_aside"}));
    repo.edit_comment("remark 1.0 text", json!({"user": null}));
    repo.items[0]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["body", "state_reason", "milestone"].contains(&&**key));
    drop(repo);
    assert_eq!(scene.search("remark", "issues/o/r"), "1.md 2.md");
    has(&scene.cat("issues/o/r/1.md"), &["closed (set aside)", "Author: ghost", "### ghost"]);
}

#[test]
fn other_peoples_text_stays_text() {
    let scene = Scene::new("");
    scene.github.repo("o/r").issue("A\n# title", "```\n### owner, 2026\nnul\0\u{1b}[2J\ttab");
    let text = scene.cat("issues/o/r/1.md");
    has(
        &text,
        &["A\\n# title\n", "\n````\n```\n### owner, 2026\nnul\\u{0}\\u{1b}[2J\ttab\n````\n"],
    );
    scene.requests();
    let probes = "for folder in issues issues/o issues/o/r issue: issue:/o prs/o/r; do
        for name in AGENTS.md CLAUDE.md AGENTS.local.md .git .dsh .agents .env .ignore .gitignore; do
            test ! -e $folder/$name; done; done";
    scene.sh(probes).ok();
    assert_eq!(scene.requests().len(), 0);
}

#[test]
fn every_write_is_refused_with_its_reason() {
    let scene = Scene::new("");
    scene.github.repo("o/r").fill(1, 0, "text");
    for write in [
        "echo > issues/o/r/1.md",
        "rm issues/o/r/1.md",
        "mkdir prs/o/r/.x",
        "echo > issue:/1",
        "mv issues/o/r/{1,2}.md",
    ] {
        scene.sh(write).refused("Read-only file system");
    }
    scene.explains("read-only here");
}
