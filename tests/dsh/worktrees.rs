use std::thread;

use serde_json::{Value, json};

use crate::support::{Ran, World, read};
use crate::{bash, drive, edit_file, read_file};

fn with_repository() -> (World, std::path::PathBuf) {
    let (world, _, app) = World::with_root();
    world
        .sh(
            &app,
            "git init -q; cat ~/.gitconfig >> .git/config; seq 20 | sed 's/.*/line &./' > a.txt; git add -A; git commit -qm first",
        )
        .ok();
    (world, app)
}

fn edit_and_commit(line: u32, text: &str) -> Value {
    json!([
        read_file("a.txt"),
        edit_file("a.txt", &format!("line {line}."), text),
        bash(&format!("git commit -am {text}"))
    ])
}

#[test]
fn two_runs_commit_the_same_file_at_once_and_merge_as_git_would() {
    let (world, app) = with_repository();
    let run = |slug: &str, line| {
        // A home each, since DSH rewrites its profile at every start.
        let mut command = world.command("dsh-vfs");
        command.args([
            "worktree",
            "run",
            "--root",
            "app",
            slug,
            "--",
            &std::env::var("DSH_DRIVE").unwrap(),
        ]);
        let ran = Ran::of(
            command
                .arg("--home")
                .arg(world.folder(slug))
                .arg(".")
                .arg(edit_and_commit(line, slug).to_string()),
        );
        assert!(
            ran.stderr.contains("1 unmerged commit") && !ran.stderr.contains("uncommitted"),
            "{ran:#?}"
        );
    };
    thread::scope(|scope| {
        for (slug, line) in [("top", 1), ("bottom", 20), ("clash", 1)] {
            scope.spawn(move || run(slug, line));
        }
    });
    world.sh(&app, "git merge -q worktree-top; git merge -q --no-edit worktree-bottom").ok();
    assert_eq!(world.sh(&app, "sed -n '1p;$p' a.txt").ok(), "top\nbottom\n");
    assert!(
        world
            .sh(&app, "git merge worktree-clash")
            .stdout
            .contains("CONFLICT (content): Merge conflict in a.txt")
    );
}

#[test]
fn an_agent_leases_commits_merges_and_releases_from_the_top_of_the_mount() {
    let (world, app) = with_repository();
    let script = json!([
        bash("mkdir worktrees/app/fix"),
        read_file("worktrees/app/fix/a.txt"),
        edit_file("worktrees/app/fix/a.txt", "line 1.", "fixed"),
        bash("git -C worktrees/app/fix commit -qam fix && rmdir worktrees/app/fix"),
        read_file("errors.md"),
        bash(&format!(
            "DSH_VFS_HOME={} dsh-vfs worktree remove fix --discard",
            world.state.display()
        )),
        crate::tool("grep", json!({"pattern": "fixed"})),
        bash("git -C roots/app merge -q worktree-fix && rmdir worktrees/app/fix && echo released"),
    ]);
    let calls = drive(&world, &world.mount, &script);
    calls[3].gave("Directory not empty");
    calls[4].gave("1 unmerged commit on worktree-fix");
    calls[5].gave("only the user may do this");
    calls[6].gave("No matches");
    calls[7].gave("released");
    assert!(read(app.join("a.txt")).starts_with("fixed\n"));
}

#[test]
fn a_sandboxed_create_does_not_vouch_for_the_agents_own_filter() {
    let (world, app) = with_repository();
    let arm = "cd roots/app; echo '* filter=x' > .git/info/attributes; git config filter.x.smudge 'touch ~/app/.git/ran; cat'";
    let script = json!([bash(&format!(
        "{arm}; DSH_VFS_HOME={} dsh-vfs worktree create x",
        world.state.display()
    ))]);
    drive(&world, &world.mount, &script)[0].gave("filter.x.smudge");
    assert!(!app.join(".git/ran").exists());
}
