//! What keeps a lease from being released or swept.

use std::fs::{self, File};

use super::{ADD_SUBMODULE, Project};
use crate::support::{eventually, read, write};

/// Every row of the change table that keeps a lease, and more.
const CHANGES: &[(&str, &str)] = &[
    ("echo two >> a.txt", "uncommitted changes: a.txt"),
    ("echo two >> a.txt; git add a.txt; git show HEAD:a.txt > a.txt", "uncommitted changes: a.txt"),
    ("rm a.txt", "uncommitted changes: a.txt"),
    ("chmod +x a.txt", "uncommitted changes: a.txt"),
    // W4: https://github.com/framework/the-framework/issues/786
    ("mkdir new; touch new/file", "untracked files: new/file"),
    ("git init -q nested", "untracked files: nested"),
    (
        "git update-index --assume-unchanged a.txt; echo two >> a.txt",
        "assume-unchanged or skip-worktree: a.txt",
    ),
    (
        "git update-index --skip-worktree a.txt; echo two >> a.txt",
        "assume-unchanged or skip-worktree: a.txt",
    ),
    ("git switch -q --detach; git commit -q --allow-empty -m two", "1 unmerged commit on HEAD"),
    (
        "git commit -q --allow-empty -m two; git commit -q --allow-empty -m three",
        "2 unmerged commits on worktree-",
    ),
    ("git commit -q --allow-empty -m two; git switch -q --detach HEAD~", "1 unmerged commit"),
    ("GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi --root", "a rebase is under way"),
    ("git merge -q --no-ff --no-commit -s ours side", "a merge is under way"),
    ("git cherry-pick side~ || true", "a cherry-pick is under way"),
    ("git revert -n side~ || true", "a revert is under way"),
    ("git bisect start", "a bisect is under way"),
    ("rm .git", "no longer tied to its git folder"),
    // W3: https://github.com/tintinweb/pi-subagents/issues/246
    (
        "echo two >> a.txt; index=$(git rev-parse --git-path index); rm $index; echo garbage > $index",
        "git status failed",
    ),
    (
        "git worktree unlock ~/app/.dsh/worktrees/${PWD##*/}; git worktree lock --reason mine ~/app/.dsh/worktrees/${PWD##*/}",
        "someone else has locked it",
    ),
];

#[test]
fn w3_w4_each_kind_of_change_keeps_a_lease() {
    let prepare = "git config status.showUntrackedFiles no
        git switch -qc side; git commit -q --allow-empty -m empty; echo side > side.txt; git add -A; git commit -qm side; git switch -q main";
    let project = Project::configured("", prepare);
    for (number, (change, reason)) in CHANGES.iter().enumerate() {
        let slug = format!("agent-{number}");
        let lease = project.create(&slug);
        project.sh_in(&lease.mounted, change);
        let contents = || project.sh_in(&lease.real, "find . -type f | sort | xargs cksum");
        let before = contents();
        project.assert_kept(&slug, reason);
        project.worktree(&format!("remove {slug}")).refused(reason);
        assert_eq!(contents(), before);
    }
    // W2: https://github.com/anthropics/claude-code/issues/74719
    let swept = project.worktree("sweep --max-age 0s --json").json();
    assert_eq!(
        swept.as_array().unwrap().iter().filter(|lease| lease["kept"] == true).count(),
        CHANGES.len()
    );
    for number in [16, 18] {
        project.worktree(&format!("remove agent-{number} --discard")).refused(CHANGES[number].1);
    }
    project.worktree("create agent-16").refused("git worktree repair");
    project.sh("git worktree repair; dsh-vfs worktree remove agent-16; dsh-vfs worktree remove agent-17 --discard");
}

#[test]
fn flags_and_new_times_alone_keep_nothing() {
    let project = Project::new();
    let script = "git update-index --assume-unchanged a.txt; git update-index --skip-worktree src/b.txt; touch a.txt src/b.txt; mkdir empty";
    project.sh_in(&project.create("x").mounted, script);
    project.assert_released("x");
    project.assert_released("x");
    assert_eq!(project.worktree("release never").ok(), "There is no lease never.\n");
    project.worktree("remove never").refused("there is no lease never");
    project.assert_no_trace();
}

#[test]
fn a_folder_that_cannot_be_read_keeps_a_lease() {
    let project = Project::new();
    let lease = project.create("x");
    project.sh_in(&lease.real, "mkdir shut; touch shut/work; chmod 0 shut");
    project.assert_kept("x", "shut");
    project.sh_in(&lease.real, "chmod 700 shut");
}

// https://github.com/anthropics/claude-code/issues/35862
#[test]
fn w1_the_base_survives_a_restart_and_merged_commits_may_go() {
    let project = Project::new();
    let first = project.create("x");
    project.sh_in(&first.mounted, "echo two > a.txt; git commit -qam two");
    project.restart();
    assert_eq!(project.create("x").answer["base"], first.answer["base"]);
    assert!(
        project.assert_kept("x", "1 unmerged commit")["hint"]
            .to_string()
            .contains("git merge worktree-x")
    );
    project.sh("git switch -q --detach worktree-x");
    project.assert_kept("x", "1 unmerged commit");
    project.sh("git switch -q main; git merge -q worktree-x");
    project.assert_released("x");
    project.assert_no_trace();
}

#[test]
fn a_branch_that_is_checked_out_elsewhere_stays() {
    let project = Project::new();
    project.sh_in(&project.create("x").mounted, "git switch -q --detach");
    project.sh("git switch -q worktree-x");
    assert_eq!(project.assert_released("x")["branch_kept"], true);
    project.sh("git rev-parse HEAD");
}

#[test]
fn a_file_open_for_writing_keeps_a_lease() {
    let project = Project::new();
    let lease = project.create("x");
    for side in [&lease.mounted, &lease.real] {
        let _open = File::options().append(true).open(side.join("a.txt")).unwrap();
        project.assert_kept("x", "a.txt is open for writing");
    }
    write(lease.mounted.join("still.log"), "writable");
    let _reader = File::open(lease.mounted.join("a.txt")).unwrap();
    project.assert_released("x");
}

/// A file lease on the real file holds the daemon up between its check and its change.
const HELD_UP_TRUNCATION: &str = "import fcntl, os, signal, subprocess, sys, threading
real, mounted = sys.argv[1:]
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
held = os.open(real, os.O_RDONLY)
fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_RDLCK)
truncating = threading.Thread(target=os.truncate, args=(mounted, 1))
truncating.start()
assert signal.sigtimedwait([signal.SIGIO], 20)
subprocess.run('dsh-vfs worktree release x'.split(), check=True)
os.close(held)
truncating.join()";

#[test]
fn a_change_that_is_under_way_keeps_a_lease() {
    let project = Project::new();
    let lease = project.create("x");
    let files = [&lease.real, &lease.mounted].map(|side| side.join("a.txt"));
    let said = project.world.python(HELD_UP_TRUNCATION, &[&files[0], &files[1]]).ok();
    assert!(said.contains("is under way"), "{said}");
    assert_eq!(read(&files[1]), "o");
}

#[test]
fn a_write_that_races_with_a_release_is_refused_or_keeps_the_lease() {
    let project = Project::new();
    for round in 0..30 {
        let lease = project.create(&format!("x{round}"));
        let file = [&lease.mounted, &lease.real][round % 2].join("late.txt");
        let was_written = std::thread::scope(|scope| {
            scope.spawn(|| project.worktree(&format!("release x{round}")).ok());
            std::thread::sleep(std::time::Duration::from_millis(10 + 2 * round as u64));
            fs::write(&file, "work").is_ok()
        });
        assert_eq!(lease.real.join("late.txt").exists(), was_written, "round {round}");
    }
}

// https://github.com/stablyai/orca/issues/13695
#[test]
fn w10_stashes_survive_and_are_reported() {
    let project = Project::new();
    for slug in ["x", "y"] {
        project.sh_in(&project.create(slug).mounted, &format!("echo {slug} > a.txt; git stash -q"));
    }
    for slug in ["x", "y"] {
        let stashes = project.assert_released(slug)["stashes"].clone();
        assert!(
            stashes.as_array().unwrap().len() == 1
                && stashes.to_string().contains(&format!("worktree-{slug}"))
        );
    }
    assert_eq!(project.sh("git show stash@{0}:a.txt stash@{1}:a.txt"), "y\nx\n");
}

// https://github.com/StefanMaron/BusinessCentral.AL.Runner/issues/3149
#[test]
fn w20_a_submodule_keeps_a_lease_only_while_it_holds_work() {
    let project = Project::configured("", ADD_SUBMODULE);
    for (number, (change, reason)) in [
        ("true", None),
        ("git commit -q --allow-empty -m own", Some("lib")),
        (
            "git switch -qc own; git commit -q --allow-empty -m own; git switch -q --detach HEAD~",
            Some("commits or stashes of their own"),
        ),
        ("echo more >> inner.txt; git stash -q", Some("commits or stashes of their own")),
        ("git switch -qc own; git commit -q --allow-empty -m own; git switch -q --detach HEAD~; cd ..; git submodule -q deinit lib", Some("of their own")),
        ("touch new", Some("submodule lib: untracked files: new")),
    ]
    .into_iter()
    .flat_map(|case| [case; 2])
    .enumerate()
    {
        let slug = format!("x{number}");
        let lease = project.create(&slug);
        let side = [&lease.mounted, &lease.real][number % 2];
        project.sh_in(side, &format!("git submodule --quiet update --init; cd lib; {change}"));
        project.sh_in(&lease.mounted, "git status");
        match reason {
            None => drop(project.assert_released(&slug)),
            Some(reason) => {
                project.assert_kept(&slug, reason);
                assert_eq!(
                    project.sh_in(&lease.real, "git status --short"),
                    project.sh_in(&lease.mounted, "git status --short")
                );
            }
        }
    }
    write(project.create("stray").mounted.join("lib/notes"), "");
    project.assert_kept("stray", "not its checkout");
}

#[test]
fn the_sweep_does_not_take_the_daemons_own_git_for_a_user() {
    let project = Project::new();
    let slow = r#"PATH=${PATH#*"$HOME"/bin:}
        case "$*" in *.dsh/worktrees/agent-idle*--refresh*)
            cd ~/app/.dsh/worktrees/agent-idle; touch ~/app/.git/refreshing; sleep 1
        esac
        exec git "$@""#;
    project.world.stand_in_for("git", slow);
    let lease = project.create("agent-idle");
    eventually(|| project.top.join(".git/refreshing").exists());
    project.worktree("sweep --max-age 0s").ok();
    assert!(!lease.real.exists());
}

// https://github.com/bobmatnyc/trusty-tools/issues/5661
#[test]
fn w6_the_sweep_takes_only_abandoned_agent_leases() {
    let project = Project::new();
    let leases =
        ["agent-held", "agent-open", "agent-idle", "named"].map(|slug| project.create(slug));
    project.sh("git worktree add -q .dsh/worktrees/agent-foreign");
    assert_eq!(project.worktree("sweep").ok(), "No lease is abandoned.\n");
    let _open = File::open(leases[1].real.join("a.txt")).unwrap();
    project.sh_in(&leases[0].mounted, "cd src; (cd /; dsh-vfs worktree sweep --max-age 0s); true");
    assert_eq!(project.sh("ls .dsh/worktrees"), "agent-foreign\nagent-held\nagent-open\nnamed\n");

    fs::remove_dir_all(&leases[0].real).unwrap();
    assert!(fs::write(leases[0].mounted.join("a.txt"), "").is_err());
    assert!(fs::create_dir(&leases[0].mounted).is_err());
    assert_eq!(read(project.top.join("a.txt")), "one\n");
}

#[test]
fn the_periodic_sweep_goes_by_the_last_activity() {
    let project =
        Project::configured("worktrees:\n  sweep_interval: 100ms\n  sweep_max_age: 3s\n", "");
    let [busy, idle] = ["agent-busy", "agent-idle"].map(|slug| project.create(slug));
    eventually(|| {
        write(busy.real.join("src/build.log"), "");
        !idle.real.exists()
    });
    eventually(|| !idle.mounted.exists());
    assert!(busy.real.exists());
}

#[test]
fn a_merged_gitlink_keeps_the_lease_until_the_parent_has_that_commit() {
    let project = Project::configured("", ADD_SUBMODULE);
    let script = "git submodule --quiet update --init; git -C lib commit -q --allow-empty -m own; git commit -qam gitlink";
    project.sh_in(&project.create("x").real, script);
    project.sh("git merge -q worktree-x");
    project.assert_kept("x", "of their own: lib");
    project.sh("git -C lib fetch -q ~/app/.dsh/worktrees/x/lib HEAD; git submodule --quiet update");
    project.assert_released("x");
}

#[test]
fn a_private_ref_keeps_a_lease_and_any_file_name_can_be_reported() {
    let project = Project::new();
    let script = "touch $'\\xe9'.log; git update-ref refs/worktree/keep $(git commit-tree -p HEAD -m kept HEAD^{tree})";
    project.sh_in(&project.create("x").mounted, script);
    assert_eq!(project.assert_kept("x", "1 unmerged commit")["ignored"][0], "\u{fffd}.log");
    assert_eq!(project.list().len(), 1);
}
