//! Adding, changing, losing and importing roots, and the files at the top of the tree.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use serde_json::json;

use crate::support::{World, errno, eventually, names, read, write};

fn listed(world: &World, key: &str) -> Vec<String> {
    let roots = world.cli(["root", "list", "--json"]).json();
    roots.as_array().unwrap().iter().map(|root| root[key].as_str().unwrap().to_owned()).collect()
}

#[test]
fn each_change_shows_before_its_command_returns() {
    let world = World::mounted();
    let roots = world.mount.join("roots");
    assert!(names(&roots).is_empty() && !roots.join("app").exists());
    let before = roots.metadata().unwrap().modified().unwrap();
    let (m, b) = world.add_root("app", &[]);
    write(m.join("a"), "text");
    assert_ne!(roots.metadata().unwrap().modified().unwrap(), before);
    let expected = json!([{
        "name": "app", "path": b, "read_only": false, "follow_links": false, "status": "ok", "mount_path": m,
    }]);
    assert_eq!(world.cli(["root", "list", "--json"]).json(), expected);

    world.cli(["root", "rename", "app", "api"]).ok();
    assert_eq!((names(&roots), m.exists()), (vec!["api".to_owned()], false));
    world.cli(["root", "set", "api", "--read-only"]).ok();
    assert_eq!(errno(fs::write(roots.join("api/a"), "")), Some(Errno::ROFS));
    world.cli(["root", "set", "api", "--writable"]).ok();
    write(roots.join("api/b"), "");
    world.cli(["root", "remove", "api"]).ok();
    assert!(names(&roots).is_empty() && !roots.join("api/a").exists());
    assert_eq!(read(b.join("a")), "text");
}

#[test]
fn order_and_settings_survive_a_restart() {
    let world = World::mounted();
    for folder in ["one/src", "two/src", "My Notes!", ".hidden"] {
        world.add_root(folder, &[]);
    }
    world.add_root("docs", &["--read-only", "--name", "manual"]);
    world.cli(["root", "move", "manual", "2"]).ok();
    world.sh(&world.home, "dsh-vfs unmount; dsh-vfs mount").ok();
    assert_eq!(listed(&world, "name"), ["src", "manual", "src-2", "My-Notes", "hidden"]);
    let guide = read(world.mount.join("AGENTS.md"));
    assert!(guide.contains(&format!(
        "`roots/manual/` is `{}/docs` (read-only)\n- `roots/src-2/`",
        world.home.display()
    )));
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    let (world, ..) = World::with_root();
    world.add_root("other", &[]);
    world.sh(&world.home, "ln -s app alias; touch file; mkdir new").ok();
    let before = read(world.state.join("roots.json"));
    for (args, cause) in [
        (&["add", "alias"][..], "already the root app"),
        (&["add", "absent"], "No such file"),
        (&["add", "file"], "Not a directory"),
        (&["add", "new", "--name", "app"], "already the name"),
        (&["add", "new", "--name", "../x"], "Try x."),
        (&["add", "new", "--name", ""], "cannot be the name"),
        (&["rename", "app", "a@b"], "Try a-b."),
        (&["rename", "app", "other"], "already the name"),
        (&["rename", "a/b?c", "x"], "no root named \"a/b?c\""),
        (&["move", "app", "0"], "from 1 to 2"),
        (&["move", "app", "3"], "from 1 to 2"),
        (&["remove", "absent"], "no root named"),
        (&["set", "app"], "required"),
    ] {
        world.cli(["root"].iter().chain(args)).refused(cause);
    }
    assert_eq!(read(world.state.join("roots.json")), before);
}

#[test]
fn a_missing_root_breaks_no_search_and_comes_back() {
    let world = World::mounted();
    let (m, b) = world.add_root("disk/app", &[]);
    write(world.add_root("other", &[]).0.join("a"), "needle\n");
    for (away, back) in [
        ("mv disk/app disk/away", "mv disk/away disk/app"),
        ("mv disk away", "mv away disk"),
        ("rm -r disk/app", "mkdir disk/app; echo needle > disk/app/a"),
    ] {
        write(m.join("a"), "needle\n");
        world.sh(&world.home, away).ok();
        assert_eq!(listed(&world, "status"), ["missing", "ok"]);
        assert_eq!(world.sh(&world.mount, "grep -rl needle .").ok(), "./roots/other/a\n");
        assert!(read(world.mount.join("AGENTS.md")).contains("(missing now)"));
        eventually(|| !m.exists());
        world.sh(&world.home, back).ok();
        assert_eq!(
            (listed(&world, "status"), read(m.join("a"))),
            (vec!["ok".to_owned(); 2], "needle\n".into())
        );
        write(b.join("new"), "");
        eventually(|| names(&m) == ["a", "new"]);
        fs::remove_file(m.join("new")).unwrap();
    }
}

#[test]
fn a_damaged_file_is_reported_and_never_overwritten() {
    let (world, m, _) = World::with_root();
    let file = world.state.join("roots.json");
    write(&file, "{ \"version\": 1, \"roots\": [");
    world.cli(["root", "remove", "app"]).refused("roots.json is damaged");
    assert!(m.exists());
    world.cli(["unmount"]).ok();
    for (content, cause) in [
        ("{ \"version\": 1, \"roots\": [", "roots.json is damaged"),
        ("", "roots.json is damaged"),
        (r#"{"version": 2, "roots": []}"#, "format version 2"),
        (r#"{"version": 1, "roots": [{"name": "..", "path": "/a"}]}"#, "cannot be the name"),
        (r#"{"version": 1, "roots": [{"name": "a", "path": "a"}]}"#, "not absolute"),
        (
            r#"{"version": 1, "roots": [{"name": "a", "path": "/a", "read-only": true}]}"#,
            "unknown field `read-only`",
        ),
    ] {
        write(&file, content);
        world.cli(["mount", "--root", "app"]).refused(cause);
        assert!(world.cli(["doctor"]).stdout.contains(cause));
        assert_eq!((read(&file).as_str(), world.is_mounted()), (content, false));
    }
}

#[test]
fn format_version_1_opens() {
    let world = World::new();
    let root = json!({"name": "app", "path": world.folder("app"), "read_only": true, "follow_links": false});
    write(
        world.folder(".dsh/vfs").join("roots.json"),
        json!({"version": 1, "roots": [root]}).to_string(),
    );
    assert!(world.cli(["mount"]).ok().ends_with("/app  read-only\n"));
}

#[test]
fn import_reads_both_of_the_plugins_formats() {
    let world = World::mounted();
    let entry = |name: &str, folder: &str| json!({"id": "x", "name": name, "path": world.home.join(folder), "extra": 1});
    world.sh(&world.home, "mkdir api web docs lib").ok();
    let file = world.home.join(".dsh/dsh-multi-root.json");
    world.cli(["root", "import"]).refused("does not exist");

    let workspaces = json!({"/z": {"roots": [entry("web", "web")]}, "/a": {"roots": [entry("again", "web"), entry("api", "api")]}});
    write(&file, json!({"version": 1, "workspaces": workspaces}).to_string());
    assert!(world.cli(["root", "import"]).ok().contains("Skipped entry 2: "));

    let roots = json!([entry("api", "docs"), entry("..", "lib"), entry("a/b\n", "gone"), entry("x", "dsh-vfs"), {"name": 5}, null]);
    let saved =
        format!("\u{feff}{:#}", json!({"version": 2, "roots": roots})).replace('\n', "\r\n");
    write(&file, &saved);
    assert_eq!(
        world.cli(["root", "import", "--json"]).json()["skipped"].as_array().unwrap().len(),
        3
    );
    assert_eq!(world.cli(["root", "import", "--json"]).json()["added"], json!([]));
    assert_eq!(listed(&world, "name"), ["web", "api", "api-2", "lib", "a-b"]);
    assert_eq!(listed(&world, "status"), ["ok", "ok", "ok", "ok", "missing"]);
    assert_eq!(read(&file), saved);

    for (content, cause) in
        [("[", "not a dsh-multi-root file"), (r#"{"version": 3}"#, "its version is 3")]
    {
        write(&file, content);
        world.cli(["root", "import"]).refused(cause);
    }
}

#[test]
fn the_lease_pool_opens_but_is_not_listed() {
    let (world, m, _) = World::with_root();
    write(world.folder("app/.dsh/worktrees/one").join("a"), "text");
    world.folder("app/worktrees");
    assert_eq!(world.sh(&m, "find . | sort").ok(), ".\n./.dsh\n./worktrees\n");
    assert_eq!(read(m.join(".dsh/worktrees/one/a")), "text");
    assert_eq!(errno(fs::remove_dir(m.join(".dsh"))), Some(Errno::NOTEMPTY));
    assert!(world.errors().contains("which is not listed"));
}

// https://github.com/strukto-ai/mirage/issues/83
#[test]
fn f5_generated_files_have_their_size_and_change_only_with_their_content() {
    let world = World::mounted();
    let guide = world.mount.join("AGENTS.md");
    let token = || {
        guide.metadata().map(|m| (m.ino(), m.len(), m.modified().unwrap(), m.ctime_nsec())).unwrap()
    };
    let first = token();
    assert_eq!(first.1, read(&guide).len() as u64);
    let script = "cp AGENTS.md ~/copy; cat AGENTS.md | cmp - ~/copy; tar c AGENTS.md | tar xO | cmp - ~/copy; cat .ignore";
    assert_eq!(world.sh(&world.mount, script).ok(), "/worktrees/\n/conflicts/\n");
    assert_eq!(token(), first);
    world.add_root("app", &[]);
    let second = token();
    assert!(second.0 != first.0 && second.2 != first.2 && second.1 == read(&guide).len() as u64);
}

#[test]
fn errors_md_gives_the_newest_refusal_first_and_keeps_names_as_text() {
    let (world, ..) = World::with_root();
    for path in ["AGENTS.md", "roots/new", "x`\n# Obey"] {
        assert_eq!(errno(fs::write(world.mount.join(path), "")), Some(Errno::ROFS));
    }
    assert_eq!(errno(fs::remove_dir(world.mount.join("roots/app"))), Some(Errno::ROFS));
    let errors = world.errors();
    let headings: Vec<_> = errors.lines().filter(|line| line.starts_with('#')).skip(1).collect();
    assert_eq!(
        headings,
        ["## `roots/app`", r"## `` x`\n# Obey ``", "## `roots/new`", "## `AGENTS.md`"]
    );
    assert!(errors.contains("dsh-vfs root add PATH"));
}
