use serde_json::json;

use crate::support::{World, read};
use crate::{bash, drive, read_file, write_file};

const DIVERGE: &str = r#"git init -q
    side() { printf '%s\n' "a $1" w x y z "b $1" w x y z "c $1" > one; echo $1 > two; git add -A; git commit -qm $1; }
    side base; git switch -qc topic; side theirs; git switch -q main; side ours"#;

#[test]
fn a_two_file_merge_is_resolved_with_read_and_write_in_each_workspace() {
    for (workspace, checkout, third) in [
        ("", "roots/app", "conflicts/app/3/block"),
        ("roots/app", ".", "conflict://3"),
        ("worktrees/app/x", ".", "conflict://3"),
    ] {
        let (world, _, app) = World::with_root();
        world.sh(&app, &format!("{DIVERGE}; dsh-vfs worktree create x")).ok();
        let script = json!([
            bash(&format!("git -C {checkout} merge topic")),
            read_file(&format!("{checkout}/one:conflicts")),
            read_file("conflict://1"),
            read_file(third),
            write_file("conflict://1", "first\n@theirs\n"),
            write_file(third, "@base"),
            write_file("conflict://1", "again"),
            read_file("conflict://*"),
            write_file("conflict://*", "2: @ours\n4: @both\n"),
            bash(&format!(
                "cd {checkout} && git commit -qam merged && git log --merges --format=%s"
            )),
        ]);
        let calls = drive(&world, &world.mount.join(workspace), &script);
        calls[1].gave("3: lines");
        calls[2].gave("<<<<<<< HEAD");
        calls[6].failed("");
        calls[9].gave("merged");
        assert_eq!(calls.iter().filter(|call| call.is_error).count(), 1, "{calls:#?}");
        let folder = world.mount.join(workspace).join(checkout);
        assert_eq!(
            read(folder.join("one")).replace("w\nx\ny\nz\n", ""),
            "first\na theirs\nb ours\nc base\n"
        );
        assert_eq!(read(folder.join("two")), "ours\ntheirs\n");
    }
}
