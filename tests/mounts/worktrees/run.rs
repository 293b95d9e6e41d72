//! `worktree run`.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::Project;
use crate::support::{eventually, read};

#[test]
fn the_command_runs_in_a_lease_that_goes_afterwards() {
    let project = Project::new();
    let ran = project.world.sh(
        &project.top,
        "echo input | dsh-vfs worktree run -- sh -c 'cat; pwd; git branch --show-current; exit 7'",
    );
    let lines: Vec<_> = ran.stdout.lines().collect();
    assert_eq!((ran.code, lines[0]), (Some(7), "input"));
    assert!(
        lines[1].contains("/dsh-vfs/worktrees/app/agent-")
            && lines[2].starts_with("worktree-agent-"),
        "{ran:?}"
    );
    assert_eq!(project.worktree("run -- no-such-program").code, Some(127));
    assert_eq!(project.worktree("run -- sh -c 'kill -9 $$'").code, Some(137));
    assert_eq!(project.worktree("run x").code, Some(2));
    project.assert_no_trace();
}

#[test]
fn work_is_kept_and_the_way_to_merge_it_is_given() {
    let project = Project::new();
    let ran = project.worktree("run fix -- sh -c 'echo fixed > a.txt; git commit -qam fix'");
    assert!(
        ran.stderr.contains("Kept fix at") && ran.stderr.contains("git merge worktree-fix"),
        "{ran:?}"
    );
    assert_eq!(ran.ok(), "");
    assert_eq!(
        project.sh("git merge -q worktree-fix; dsh-vfs worktree run fix -- cat a.txt"),
        "fixed\n"
    );
    project.assert_no_trace();
}

#[test]
fn signals_reach_the_command_and_nobody_else_can_release_its_lease() {
    let project = Project::new();
    for (name, signal) in [("TERM", Signal::TERM), ("INT", Signal::INT), ("HUP", Signal::HUP)] {
        let marker = project.world.home.join(name);
        let script = format!(
            "trap 'exit 9' {name}; cd /; echo $PPID > ~/pid; mv ~/pid ~/{name}; while :; do sleep 0.02; done"
        );
        let mut command = project.world.command("env");
        command.args([
            "--default-signal",
            "dsh-vfs",
            "worktree",
            "run",
            "--root",
            "app",
            "agent-x",
            "--",
            "sh",
            "-c",
            &script,
        ]);
        let mut running = command.stderr(Stdio::null()).spawn().unwrap();
        eventually(|| marker.exists());
        project.assert_kept("agent-x", "`dsh-vfs worktree run` is using it");
        assert_eq!(project.worktree("sweep --max-age 0s").ok(), "No lease is abandoned.\n");
        kill_process(Pid::from_raw(read(&marker).trim().parse().unwrap()).unwrap(), signal)
            .unwrap();
        assert_eq!(running.wait().unwrap().code(), Some(9));
        project.assert_no_trace();
    }
}
