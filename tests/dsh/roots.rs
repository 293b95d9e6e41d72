use serde_json::json;

use crate::support::{World, names, read, settle, write};
use crate::{bash, drive, edit_file, outside, read_file, tool, write_file};

#[test]
fn every_tool_works_across_two_roots() {
    let (world, _, app) = World::with_root();
    let (_, lib) = world.add_root("lib", &[]);
    std::fs::remove_dir(world.add_root("gone", &[]).1).unwrap();
    write(app.join("main.rs"), "needle in app\n");
    write(lib.join("lib.rs"), "needle in lib\n");
    let script = json!([
        tool("grep", json!({"pattern": "needle"})),
        tool("glob", json!({"pattern": "**/*.rs"})),
        write_file("roots/lib/new/a.txt", "hello\n"),
        read_file("roots/lib/new/a.txt"),
        edit_file("roots/lib/new/a.txt", "hello", "goodbye"),
        edit_file("roots/lib/new/a.txt", "goodbye", "farewell"),
        bash(
            "cd roots/app && cp ../lib/new/a.txt . && git init -q && git add -A && git commit -qm one && git log --format=%s"
        ),
    ]);
    let calls = drive(&world, &world.mount, &script);
    calls[0].gave("needle in app").gave("needle in lib");
    calls[1].gave("roots/app/main.rs").gave("roots/lib/lib.rs");
    calls[3].gave("hello");
    calls[6].gave("one");
    assert!(calls.iter().all(|call| !call.is_error), "{calls:#?}");
    assert_eq!([read(lib.join("new/a.txt")), read(app.join("a.txt"))], ["farewell\n"; 2]);
    assert_eq!(names(lib.join("new")), ["a.txt"]);
}

#[test]
fn a_read_only_root_refuses_and_says_why() {
    let world = World::mounted();
    let (_, docs) = world.add_root("docs", &["--read-only"]);
    write(docs.join("a.txt"), "text\n");
    let script = json!([
        read_file("roots/docs/a.txt"),
        edit_file("roots/docs/a.txt", "text", "other"),
        write_file("roots/docs/b.txt", "new"),
        bash("echo more >> roots/docs/a.txt"),
        read_file("errors.md"),
    ]);
    let calls = drive(&world, &world.mount, &script);
    calls[1].failed("EROFS");
    calls[2].failed("EROFS");
    calls[3].gave("Read-only file system");
    calls[4].gave("it is in a read-only root");
    assert_eq!(
        (names(&docs), read(docs.join("a.txt"))),
        (vec!["a.txt".to_owned()], "text\n".into())
    );
}

#[test]
fn the_agent_can_list_roots_but_not_change_them() {
    let world = World::mounted();
    world.add_root(".", &["--name", "home"]);
    let cli = format!("DSH_VFS_HOME={} dsh-vfs", world.state.display());
    let script = json!([
        bash(&format!("{cli} root list")),
        bash(&format!("{cli} root add /usr")),
        bash(&format!("{cli} unmount")),
        write_file("roots/home/.dsh/vfs/proofs/x", ""),
    ]);
    let calls = drive(&world, &world.mount, &script);
    calls[0].gave("home  ok");
    calls[1].gave("only the user may do this").gave("[exit code: 1]");
    calls[2].gave("only the user may do this");
    calls[3].failed("");
    assert_eq!(names(world.mount.join("roots")), ["home"]);
}

#[test]
fn an_outside_append_between_read_and_edit_survives() {
    let (world, _, app) = World::with_root();
    write(app.join("a.txt"), "first\n");
    settle();
    let script = json!([
        read_file("roots/app/a.txt"),
        outside(&format!("echo appended >> {}/a.txt", app.display())),
        edit_file("roots/app/a.txt", "first", "lost"),
        read_file("roots/app/a.txt"),
        edit_file("roots/app/a.txt", "first", "edited"),
    ]);
    let calls = drive(&world, &world.mount, &script);
    calls[1].failed("changed since");
    calls[2].gave("appended");
    assert_eq!(read(app.join("a.txt")), "edited\nappended\n");
}

#[test]
fn a_workspace_inside_a_root_stays_writable_while_things_change_around_it() {
    let (world, m, app) = World::with_root();
    let workspace = world.folder(m.join("part"));
    let churn = "for n in $(seq 40); do touch app/$n app/part; chmod 755 app/part; mkdir -p r$n; dsh-vfs root add r$n; sleep 0.05; done";
    let script = json!([
        outside(&format!("cd; ({churn}) > /dev/null 2>&1 &")),
        bash("for n in $(seq 60); do echo $n > \"$PWD/count\" || exit; sleep 0.05; done"),
    ]);
    drive(&world, &workspace, &script);
    assert_eq!(read(app.join("part/count")), "60\n");
}
