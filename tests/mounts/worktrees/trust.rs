//! An agent that edits a repository cannot make the daemon run a command or go elsewhere.
//!
//! `mkdir` and `rmdir` in the tree carry no proof, as an agent's calls do not.

use std::fs;

use rustix::io::Errno;

use super::{ADD_SUBMODULE, Project};
use crate::support::{errno, names};

impl Project {
    fn agent_acquires(&self, slug: &str) -> Option<Errno> {
        errno(fs::create_dir(self.world.mount.join("worktrees/app").join(slug)))
    }

    /// The marker is in the git folder, where even a confined command could leave it.
    #[track_caller]
    fn assert_nothing_ran(&self) {
        assert!(!self.top.join(".git/ran").exists());
    }
}

#[test]
fn a_command_in_the_config_is_refused_until_the_user_has_seen_it() {
    let project = Project::configured(
        "",
        "echo '*.txt filter=x' > .gitattributes; git add -A; git commit -qm attributes",
    );
    let lease = project.create("earlier");
    project.wait_for_spares(1);
    project.sh("git config filter.x.smudge 'touch ~/app/.git/ran; cat'; git config filter.x.clean 'touch ~/app/.git/ran; cat'");
    project.sh_in(&lease.real, "touch a.txt");

    assert_eq!(project.agent_acquires("x"), Some(Errno::ACCESS));
    assert!(project.world.errors().contains("filter.x.clean"));
    assert!(project.list()[0]["changes"].to_string().contains("filter.x.clean"));
    project.assert_kept("earlier", "filter.x.clean");
    project.sh("sleep 1.5; dsh-vfs worktree sweep --max-age 0s");
    project.restart();
    project.assert_nothing_ran();

    project.create("users");
    assert!(project.top.join(".git/ran").exists());
    assert_eq!(project.agent_acquires("x"), None);
}

#[test]
fn a_command_that_only_a_lease_or_its_submodule_sees_is_refused_too() {
    let project = Project::configured("", ADD_SUBMODULE);
    let lease = project.create("x");
    let arm = "mkdir -p $(git rev-parse --git-path info); echo '* filter=x' > $(git rev-parse --git-path info/attributes); touch *.txt";
    project.sh_in(&lease.real, &format!("git submodule --quiet update --init; cd lib; git config filter.x.clean 'touch ~/app/.git/ran; cat'; {arm}"));
    project.assert_kept("x", "filter.x.clean");

    let hidden = "git config -f .git/hidden filter.x.smudge 'touch ~/app/.git/ran; cat'; git config 'includeIf.onbranch:worktree-*.path' hidden";
    project.sh(&format!("{hidden}; {arm}"));
    assert_eq!(project.agent_acquires("y"), Some(Errno::ACCESS));
    assert_eq!(names(project.world.mount.join("worktrees/app")), ["x"]);
    project.assert_nothing_ran();
}

#[test]
fn hooks_and_fsmonitor_never_run() {
    let project = Project::new();
    project.sh("for hook in post-checkout reference-transaction post-index-change monitor; do
            printf '#!/bin/sh\\ntouch ~/app/.git/ran' > .git/hooks/$hook; chmod +x .git/hooks/$hook
        done; git config core.fsmonitor ~/app/.git/hooks/monitor");
    assert_eq!(project.agent_acquires("x"), None);
    project.sh(
        "dsh-vfs worktree list; dsh-vfs worktree release x; sleep 0.3; dsh-vfs worktree restore x",
    );
    project.assert_nothing_ran();
}

#[test]
fn another_repository_cannot_be_reached() {
    let project = Project::new();
    project.sh("git clone -q . ~/private");
    let lease = project.create("x");
    let private = || project.sh("cd ~/private; find . -printf '%p %T@\\n' | sort");
    let before = private();

    project.sh_in(&lease.real, "echo gitdir: ~/private/.git > .git");
    project.assert_kept("x", "no longer tied");
    project.worktree("remove x --discard").refused("no longer tied");
    project.sh("git worktree repair; echo ~/private/.git > .git/worktrees/x/commondir");
    project.assert_kept("x", "no longer tied");
    project.sh("echo ../.. > .git/worktrees/x/commondir; echo ~/private/.git > .git/commondir");
    project.assert_kept("x", "leads elsewhere");
    project.sh("rm .git/commondir");

    for (redirect, undo) in [
        ("git config core.worktree ~/private", "git config --unset core.worktree"),
        ("mv .git real; echo gitdir: ~/private/.git > .git", "rm .git; mv real .git"),
        ("mv .git real; ln -s ~/private/.git .git", "rm .git; mv real .git"),
        ("echo ~/private/.git > .git/commondir", "rm .git/commondir"),
    ] {
        project.sh(redirect);
        assert_eq!(project.agent_acquires("y"), Some(Errno::ACCESS), "{redirect}");
        assert!(!lease.mounted.join(".dsh-git/refs/remotes").exists());
        project.sh(undo);
    }
    assert_eq!(private(), before);
}

#[test]
fn a_planted_link_leads_no_write_out_of_the_repository() {
    for (place, target) in [
        (".dsh", "outside"),
        (".dsh/worktrees", "outside"),
        (".dsh/worktrees/x", "outside"),
        (".git/worktrees", "outside"),
        (".git/dsh-vfs", "outside"),
        (".git/dsh-vfs/spares", "outside"),
        (".git/dsh-vfs/removed", "outside"),
        (".git/logs/refs/heads/worktree-x", "outside/file"),
    ] {
        let project = Project::new();
        project.sh(&format!(
            "mkdir -p ~/outside $(dirname {place}); touch ~/outside/file; ln -s ~/{target} {place}"
        ));
        project.agent_acquires("x");
        project.sh("sleep 0.3; rmdir ~/dsh-vfs/worktrees/app/x || true");
        assert_eq!(project.sh("cd ~/outside; ls -A; cat file"), "file\n", "{place}");
    }
}

#[test]
fn a_discard_needs_proof() {
    let project = Project::new();
    project.sh_in(&project.create("x").mounted, "touch work");
    let call = |discard: bool| {
        crate::trust::call(
            &project.world,
            "POST /api/worktrees/x/remove",
            "",
            &serde_json::json!({"discard": discard}),
        )
    };
    assert_eq!([call(true), call(false)], ["403", "409"]);
}

#[test]
fn a_command_that_is_added_while_the_daemon_waits_for_a_lock_is_refused() {
    let project =
        Project::configured("worktrees: {spares: 0}", "echo '* filter=x' > .git/info/attributes");
    project.create("earlier");
    let script = "exec 9> .git/dsh-vfs/locks/stock; flock 9; mkdir ~/dsh-vfs/worktrees/app/x 9>&- &
        until test -e .dsh/worktrees/x; do sleep 0.01; done; sleep 0.2
        git config filter.x.smudge 'touch ~/app/.git/ran; cat'; flock -u 9; wait $!";
    project.world.sh(&project.top, script).refused("Permission denied");
    project.assert_nothing_ran();
}
