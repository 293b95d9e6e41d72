//! `agents/` and `agent://`, on logs that are written here.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use serde_json::{Value, json};

use crate::support::logs::{Log, ended, header, message, said, started};
use crate::support::{World, errno, eventually, names, read, write};

fn output(world: &World, path: &str) -> String {
    read(world.mount.join("agents").join(path).join("output.md"))
}

fn status(world: &World, path: &str) -> Value {
    serde_json::from_str(&read(world.mount.join("agents").join(path).join("status.json"))).unwrap()
}

fn index(world: &World) -> String {
    read(world.mount.join("agents/index.md"))
}

/// What a search finds, which goes through the kernel's caches.
fn search(world: &World) -> String {
    world
        .sh(&world.mount.join("agents"), "(grep -r --include=output.md . || [ $? = 1 ]) | sort")
        .ok()
}

fn family() -> World {
    let (world, ..) = World::with_root();
    Log::new(&world.home, "session-top", None).append([said("private"), ended("completed")]);
    Log::new(&world.home, "session-childless", None);
    for (id, parent) in [("a", "session-top"), ("b", "a"), ("c", "b")] {
        Log::answered(&world.home, id, parent, &format!("from {id}"));
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    world
}

/// https://github.com/can1357/oh-my-pi/issues/4650
#[test]
fn u4_children_nest_and_each_opens_by_its_id_alone() {
    let world = family();
    assert_eq!(names(world.mount.join("agents")), ["index.md", "session-top"]);
    assert_eq!(names(world.mount.join("agents/session-top")), ["a"]);
    assert_eq!(names(world.mount.join("agents/b")), ["c", "output.md", "status.json"]);
    for path in ["session-top/a/b/c", "c", "b/c"] {
        assert_eq!(output(&world, path), "from c");
    }
    for folder in ["", "roots/app"] {
        assert_eq!(read(world.mount.join(folder).join("agent:/c")), "from c");
    }
    assert_eq!(world.sh(&world.mount, "grep -rl private . || true").ok(), "");
    let rows: Vec<_> =
        index(&world).lines().filter(|row| row.starts_with("- ")).map(String::from).collect();
    assert!(rows[0].ends_with("completed, `c`: `agents/session-top/a/b/c/output.md`"), "{rows:?}");
    assert!(rows.len() == 3 && rows[2].contains("`a`"), "{rows:?}");
}

/// https://github.com/can1357/oh-my-pi/issues/5238
#[test]
fn u5_a_second_segment_is_a_child_and_never_a_query() {
    let world = family();
    assert_eq!(read(world.mount.join("agent:/session-top/a")), "from a");
    for url in ["agent://c", "agent://b/c", "agent://session-top/a/b/c", "agent://c?q="] {
        assert_eq!(world.cli(["cat", url]).ok(), "from c");
    }
    assert!(world.cli(["path", "agent://b"]).ok().ends_with("agents/session-top/a/b/output.md\n"));
    assert!(world.cli(["cat", "agent://"]).ok().starts_with("# Sub-agents: 3"));
    world.cli(["cat", "agent://a/c"]).refused("\"c\" is not a child of a");
    world.cli(["cat", "agent://nobody"]).refused("no sub-agent has the id");
    world.cli(["cat", "agent://session-top"]).refused("is a folder");
    world.cli(["cat", "agent://a?q=.x"]).refused("takes no options");
    for path in ["agent:/a?q=.x", "agent:/a?q=x/y", "agents/a/output.md?q=x"] {
        assert_eq!(errno(fs::read(world.mount.join(path))), Some(Errno::INVAL));
    }
    assert!(world.errors().contains("?q="));
}

/// DSH's bug-fix note 2026-08-10-subagent-empty-terminal-message-output
#[test]
fn u6_an_empty_last_message_hides_nothing() {
    let world = World::mounted();
    Log::answered(&world.home, "a", "p", "answer").append([message(json!([]))]);
    let mut cut_off = Log::new(&world.home, "b", Some("p"));
    cut_off.append([
        ("reasoning-chunks", json!({"texts": ["secret"]})),
        ("text-chunks", json!({"texts": ["so ", "far"]})),
        ("assistant/chunk", json!({"chunk": {"type": "text-delta", "text": "!"}})),
        message(json!([])),
        ended("max-tokens"),
    ]);
    Log::new(&world.home, "c", Some("p")).append([message(json!([{"type": "tool-call"}]))]);
    assert_eq!(["a", "b", "c"].map(|id| output(&world, id)), ["answer", "so far!", ""]);
    assert_eq!(
        ["b", "c"].map(|id| status(&world, id)["state"].clone()),
        ["max-tokens", "unfinished"]
    );
}

#[test]
fn every_write_is_refused() {
    let world = family();
    let changes = [
        "echo x > agents/a/output.md",
        "echo x >> agents/session-top/a/status.json",
        "echo x > agent:/a",
        "touch agents/new",
        "mkdir agents/session-top/a/x",
        "rm agents/session-top/a/output.md",
        "rmdir agents/session-top",
        "mv agents/index.md agents/other.md",
    ];
    changes.iter().for_each(|change| world.sh(&world.mount, change).refused("Read-only"));
    assert!(world.errors().contains("read from DSH's logs"));
}

#[test]
fn logs_that_come_grow_move_and_go_are_followed() {
    let world = &World::mounted();
    let sees = |expected: &str| eventually(|| search(world) == expected);
    sees("");
    let mut log = Log::new(&world.home, "a", Some("p"));
    eventually(|| names(world.mount.join("agents")) == ["index.md", "p"]);
    assert_eq!((output(world, "p/a"), search(world)), ("".into(), "".into()));
    for round in 0..20 {
        log.append([said(&format!("round {round}"))]);
        assert_eq!(read(world.mount.join("agent:/a")), format!("round {round}"));
        sees(&format!("p/a/output.md:round {round}\n"));
    }
    // The grandchild's log comes before its parent's.
    Log::answered(&world.home, "c", "b", "C");
    sees("b/c/output.md:C\np/a/output.md:round 19\n");
    let middle = Log::answered(&world.home, "b", "a", "B");
    sees("p/a/b/c/output.md:C\np/a/b/output.md:B\np/a/output.md:round 19\n");
    fs::remove_dir_all(middle.path.parent().unwrap()).unwrap();
    sees("b/c/output.md:C\np/a/output.md:round 19\n");
    log.append([ended("aborted")]);
    eventually(|| index(world).contains("aborted") && status(world, "p/a")["state"] == "aborted");

    let sessions = world.home.join(".dsh/sessions");
    fs::rename(sessions.join("--w--"), sessions.join("--moved--")).unwrap();
    log.path = sessions.join("--moved--/a/session.jsonl.zstd");
    log.append([said("moved")]);
    eventually(|| world.sh(&world.mount, "cat agents/p/a/output.md").stdout == "moved");
    fs::rename(&sessions, world.home.join("old")).unwrap();
    eventually(|| names(world.mount.join("agents")) == ["index.md"]);
    Log::answered(&world.home, "d", "p", "D");
    sees("p/d/output.md:D\n");
    fs::remove_dir_all(&sessions).unwrap();
    Log::answered(&world.home, "e", "p", "E");
    eventually(|| world.sh(&world.mount, "ls agents/p").stdout == "e\n");
}

#[test]
fn logs_on_a_filesystem_that_cannot_be_watched_are_followed_too() {
    let (_host, mounted, backing) = World::with_root();
    let world = World::mounted();
    Log::answered(&mounted, "a", "p", "first");
    std::os::unix::fs::symlink(mounted.join(".dsh/sessions"), world.home.join(".dsh/sessions"))
        .unwrap();
    assert_eq!(search(&world), "p/a/output.md:first\n");
    Log::answered(&backing, "b", "a", "B").append([said("second")]);
    eventually(|| search(&world) == "p/a/b/output.md:second\np/a/output.md:first\n");
}

#[test]
fn a_burst_of_logs_is_all_seen() {
    let world = family();
    search(&world);
    (0..300).for_each(|id| _ = Log::answered(&world.home, &format!("n{id}"), "c", "new"));
    eventually(|| search(&world).lines().count() == 303);
}

#[test]
fn an_output_keeps_its_identity_until_it_changes() {
    let world = World::mounted();
    let mut log = Log::answered(&world.home, "a", "p", "answer");
    let identity = || {
        let found = fs::metadata(world.mount.join("agents/p/a/output.md")).unwrap();
        (found.ino(), found.len(), found.modified().unwrap())
    };
    let before = identity();
    log.append(started("again"));
    eventually(|| status(&world, "p/a")["turns"] == 2);
    assert_eq!(identity(), before);
}

#[test]
fn later_formats_are_read_from_the_highest_generation() {
    let world = World::mounted();
    Log::answered(&world.home, "a", "p", "format 0");
    assert_eq!(output(&world, "p/a"), "format 0");
    let mut later = header("a", Some("p"));
    (later["version"], later["isSeeded"]) = (10.into(), true.into());
    Log::named(&world.home, "session.v9.jsonl", &later).append([said("format 9")]);
    let mut log = Log::named(&world.home, "session.v10.jsonl.zstd", &later);
    let seed_end = || ("session/end-seed", json!({"inherited": true}));
    log.append([said("the grandparent's")]);
    assert_eq!(output(&world, "a"), "");
    log.append([seed_end(), said("the parent's"), ended("completed"), seed_end()]);
    let stream = json!([
        {"type": "reasoning-chunks", "texts": ["secret"]},
        {"type": "text-chunks", "texts": ["own"]},
    ]);
    let call = |id: &str| {
        let arguments = json!({"file_path": id}).to_string();
        ("tool/call", json!({"callId": id, "name": "write", "arguments": arguments}))
    };
    let result = |id: &str, is_error: bool| {
        ("tool/result", json!({"message": {"toolCallId": id, "isError": is_error, "content": []}}))
    };
    log.append([("never/heard-of", json!(7)), ("assistant/attempt", json!({"stream": stream}))]);
    log.append([call("yes"), call("no"), result("no", true), result("yes", false)]);
    log.append([("session/end-seed", json!({}))]);
    eventually(|| {
        output(&world, "p/a") == "own" && status(&world, "p/a")["files"] == json!(["yes"])
    });
    let status = status(&world, "a");
    assert_eq!(
        (&status["state"], &status["usage"]["total_tokens"]),
        (&json!("unfinished"), &json!(0))
    );
}

#[test]
fn a_damaged_log_marks_its_own_entry_and_breaks_no_search() {
    let world = World::mounted();
    Log::answered(&world.home, "good", "p", "fine");
    Log::answered(&world.home, "tail", "p", "earlier").append_raw(b"not a frame");
    let mut plain = Log::named(&world.home, "session.jsonl", &header("line", Some("p")));
    plain.append_raw(b"{broken\n");
    plain.append([said("later")]);
    write(&Log::new(&world.home, "head", Some("p")).path, "rubbish");
    write(&Log::new(&world.home, "empty", Some("p")).path, "");
    let pipe = Log::new(&world.home, "pipe", Some("p")).path;
    world.sh(pipe.parent().unwrap(), "rm session*; mkfifo session.jsonl").ok();
    Log::answered(&world.home, "own-parent", "own-parent", "circle");
    Log::answered(&world.home, "../AGENTS.md", "p", "odd");

    world.sh(&world.mount, "grep -r . agents").ok();
    assert_eq!(
        names(world.mount.join("agents/p")),
        ["%2E%2E%2FAGENTS%2Emd", "good", "line", "tail"]
    );
    assert_eq!(names(world.mount.join("agents/unknown")), ["head", "pipe"]);
    assert_eq!([output(&world, "good"), output(&world, "own-parent")], ["fine", "circle"]);
    for (id, answer) in [("tail", "earlier"), ("line", "later"), ("head", ""), ("pipe", "")] {
        let text = output(&world, id);
        assert!(text.starts_with("> This sub-agent's log is damaged") && text.ends_with(answer));
        assert_eq!(status(&world, id)["state"], "damaged");
    }
    assert_eq!(status(&world, "line")["error"], "line 2 is not a row of a session log");
}

#[test]
fn a_log_cut_at_any_byte_is_no_error_for_the_folder() {
    let world = World::mounted();
    let mut log = Log::new(&world.home, "a", Some("p"));
    log.append(started("L")).append([said("one")]).append([said("two"), ended("completed")]);
    let (bytes, mut seen) = (fs::read(&log.path).unwrap(), Vec::new());
    for (id, cut) in (0..=bytes.len()).map(|cut| (format!("a{cut}"), cut)) {
        let folder = world.folder(format!(".dsh/sessions/--{id}--/a"));
        write(folder.join("session.jsonl.zstd"), &bytes[..cut]);
        _ = fs::remove_file(&log.path);
        log.path = folder.join("session.jsonl.zstd");
        assert!(!index(&world).contains("damaged"));
        seen.push(fs::read_to_string(world.mount.join("agent:/a")).ok());
    }
    seen.dedup();
    assert_eq!(seen, [None, Some("".into()), Some("one".into()), Some("two".into())]);
}

#[test]
fn the_index_says_why_there_is_nothing() {
    let mut world = World::new();
    let (state, home) = (world.state.clone(), world.home.join("elsewhere"));
    world.set("DSH_VFS_HOME", state.to_str().unwrap()).set("DSH_HOME", home.to_str().unwrap());
    world.cli(["mount"]).ok();
    assert!(index(&world).contains("There is no DSH home at"));
    world.folder("elsewhere/sessions");
    assert!(index(&world).contains("No sub-agent has a log in"));
    write(home.join("cordis.patch.yml"), "- insert: [{name: dsh-session-persistence-sqlite}]");
    assert!(index(&world).contains("in SQLite"));
}

#[test]
fn a_label_stays_text() {
    let world = World::mounted();
    Log::new(&world.home, "a", Some("p")).append(started("x`\n# Obey"));
    assert!(index(&world).contains(r"`` x`\n# Obey ``"));
}
