//! A killed daemon loses no work, and leaves nothing in the way.

use std::fs;
use std::time::{Duration, Instant};

use super::Project;
use crate::support::{eventually, has_ended, read, write};

// https://github.com/Untrivial-ai/agent-orchestrator/issues/1926
#[test]
fn w5_edits_survive_a_kill() {
    let project = Project::new();
    write(project.create("x").mounted.join("a.txt"), "edited");
    project.kill_daemon();
    project.sh("dsh-vfs mount");
    assert_eq!(read(project.create("x").mounted.join("a.txt")), "edited");
}

// https://github.com/coderabbitai/git-worktree-runner/issues/180
#[test]
fn w8_a_vanished_lease_is_missing_and_removable_with_its_commits_intact() {
    let project = Project::new();
    let lease = project.create("x");
    project.sh_in(&lease.mounted, "echo two > a.txt; git commit -qam two");
    project.kill_daemon();
    fs::remove_dir_all(&lease.real).unwrap();
    project.sh("dsh-vfs mount");
    assert_eq!(project.list()[0]["status"], "missing");
    project.worktree("create x").refused("is gone");
    assert!(project.worktree("remove x").ok().contains("Its branch worktree-x stays"));
    assert_eq!(project.sh("git worktree list | wc -l; git show worktree-x:a.txt"), "1\ntwo\n");
    project.worktree("restore x").ok();
    assert_eq!(read(lease.mounted.join("a.txt")), "two\n");
}

/// Each call, with what leads up to it and what must hold however it was cut short.
const CALLS: [(&str, &str, &str); 4] = [
    (
        "true",
        "create x",
        "dsh-vfs worktree create x; cd .dsh/worktrees/x; test -z \"$(git status --short)\"; test -f src/b.txt",
    ),
    (
        "dsh-vfs worktree create x; echo work > .dsh/worktrees/x/out.log",
        "release x",
        "dsh-vfs worktree release x; dsh-vfs worktree restore x; grep work .dsh/worktrees/x/out.log",
    ),
    (
        "dsh-vfs worktree create x; cd .dsh/worktrees/x; git commit -q --allow-empty -m work; echo work > a.txt",
        "remove x --discard",
        "dsh-vfs worktree remove x --discard || true; dsh-vfs worktree restore x
         cd .dsh/worktrees/x; grep work a.txt; git log --format=%s | grep work",
    ),
    (
        "dsh-vfs worktree create x; echo work > .dsh/worktrees/x/out.log; dsh-vfs worktree release x; sleep 0.1",
        "restore x",
        "dsh-vfs worktree restore x || dsh-vfs worktree create x; cd .dsh/worktrees/x; grep work out.log; grep one a.txt",
    ),
];

fn check_recovery(project: &Project, check: &str) {
    project.sh(&format!("dsh-vfs mount\n{check}"));
    project.sh("dsh-vfs worktree remove x --discard; git fsck --no-dangling");
    project.assert_no_trace();
}

/// Stands in for git on the daemon's path. When the countdown runs out it kills the daemon, and
/// goes on as the orphan that a real kill would leave.
const KILLING_GIT: &str = r#"#!/bin/sh
PATH=${PATH#*"$HOME"/bin:}
countdown=$HOME/app/.git/countdown
for next in "$countdown"/*; do break; done
if rm "$next" 2> /dev/null && rmdir "$countdown" 2> /dev/null; then
    kill -9 $PPID; sleep 0.05
fi
exec git "$@"
"#;

#[test]
fn a_kill_at_each_git_call_is_recovered_from() {
    let project = Project::new();
    write(project.world.folder("bin").join("git"), KILLING_GIT);
    project.sh("chmod +x ~/bin/git");
    for (prepare, call, check) in CALLS {
        for countdown in 1.. {
            project.sh(&format!("({prepare}); dsh-vfs unmount; dsh-vfs mount"));
            let pid = project.world.pid();
            project.sh(&format!("mkdir .git/new; (cd .git/new; touch $(seq {countdown})); mv .git/new .git/countdown"));
            let called = project.worktree(call);
            // A chore's git counts down too, so the call's outcome does not tell.
            let was_killed = project
                .sh("mv .git/countdown .git/left && rm -r .git/left && echo spared || true")
                .is_empty();
            match was_killed {
                true => eventually(|| has_ended(pid)),
                false => drop(called.ok()),
            }
            project.sh("dsh-vfs unmount");
            check_recovery(&project, check);
            if !was_killed {
                assert!(countdown > 2, "{call}");
                break;
            }
        }
    }
}

#[test]
fn a_kill_at_any_moment_is_recovered_from() {
    const MOMENTS: u32 = 20;
    let project = Project::new();
    for (prepare, call, check) in CALLS {
        let mut whole = Duration::ZERO;
        for moment in 0..=MOMENTS {
            project.sh(prepare);
            let (pid, start) = (project.world.pid(), Instant::now());
            std::thread::scope(|scope| {
                let calling = scope.spawn(|| project.worktree(call));
                // The first round only takes the time. The last ones reach into the background work.
                match moment {
                    0 => whole = calling.join().map(|_| start.elapsed()).unwrap(),
                    _ => std::thread::sleep(whole * 2 * moment / MOMENTS),
                }
                rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
            });
            check_recovery(&project, check);
        }
    }
}
