//! Whatever is taken away comes back.

use std::fs;

use super::{ADD_SUBMODULE, Project};
use crate::support::{eventually, names, read, write};

const DESCRIBE: &str = "git status --short --branch --ignored; git log --format=%s; git diff --cached
    find . -name .git -prune -o -printf '%p %m %l\\n' | sort; find . -name .git -prune -o -type f -print | sort | xargs cksum";

#[test]
fn ignored_files_are_listed_and_come_back() {
    let prepare = "echo secret > .env; echo .env > .worktreeinclude; mkdir -p node_modules/p; echo p > node_modules/p/index.js";
    let project = Project::configured("", prepare);
    for (slug, work, listed) in [
        ("untouched", "true", "[]"),
        (
            "outputs",
            "mkdir -p build/deep empty; echo out > build/deep/a; chmod 700 build/deep/a; echo log > src/run.log",
            r#"["build/","src/run.log"]"#,
        ),
        ("edited", "echo edited > .env; echo patched > node_modules/p/index.js", r#"[".env"]"#),
        (
            "merged",
            "git mv a.txt moved.txt; git commit -qm moved; git -C ~/app merge -q worktree-merged; touch a.log",
            r#"["a.log"]"#,
        ),
    ] {
        let lease = project.create(slug);
        let before = project.sh_in(&lease.mounted, &format!("{work}\n{DESCRIBE}"));
        for is_first in [true, false] {
            let ignored = project.assert_released(slug)["ignored"].to_string();
            assert!(!is_first || ignored == listed, "{ignored}");
            eventually(|| {
                project.shelved("removed").iter().all(|bin| !bin.join("git/dsh-vfs-index").exists())
            });
            project.restart();
            project.worktree(&format!("restore {slug}")).ok();
            assert_eq!(project.sh_in(&lease.mounted, DESCRIBE), before, "{slug}");
        }
    }
    assert_eq!(project.worktree("list --removed --json").ok(), "[]\n");
}

#[test]
fn what_a_clean_filter_hides_comes_back() {
    let project = Project::configured(
        "",
        "git config filter.strip.clean 'grep -v output'; echo '*.txt filter=strip' > .gitattributes; git add -A; git commit -qm strip",
    );
    let lease = project.create("x");
    project.sh_in(&lease.mounted, "echo output >> a.txt; git add a.txt");
    project.assert_released("x");
    project.wait_until_sifted();
    project.worktree("restore x").ok();
    assert_eq!(read(lease.mounted.join("a.txt")), "one\noutput\n");
}

#[test]
fn a_discard_comes_back_whole_even_after_garbage_collection() {
    let project = Project::configured("", ADD_SUBMODULE);
    let lease = project.create("x");
    let work = "echo two > a.txt; git commit -qam two; git switch -q --detach; git commit -q --allow-empty -m detached
        git submodule --quiet update --init; git -C lib commit -q --allow-empty -m own
        echo staged > a.txt; git add a.txt; echo unstaged > a.txt; echo new > new.txt; echo log > a.log";
    let before = project.sh_in(&lease.real, &format!("{work}\n{DESCRIBE}"));
    project.worktree("remove x --discard").ok();
    project.assert_no_trace();
    // A chore would make the pool again while git deletes it.
    project.sh("dsh-vfs unmount; git clean -qffdx; dsh-vfs mount");
    project
        .sh("git reflog expire --expire=now --all; git gc -q --prune=now; git fsck --no-dangling");
    project.worktree("restore x").ok();
    assert_eq!(project.sh_in(&lease.real, DESCRIBE), before);
    assert_eq!(
        project.sh("git log -1 --format=%s worktree-x; git for-each-ref refs/dsh-vfs"),
        "two\n"
    );
    project.assert_kept("x", "2 unmerged commits");
}

#[test]
fn a_restore_overwrites_nothing_and_can_pick_an_older_lease() {
    let project = Project::new();
    project.worktree("restore x").refused("no removed lease x");
    let ids = ["first", "second"].map(|text| {
        let lease = project.create("x");
        write(lease.mounted.join("a.txt"), text);
        project.worktree("remove x --discard").ok();
        lease.answer["id"].as_str().unwrap().to_owned()
    });
    let lease = project.create("x");
    project.worktree("restore x").refused("there is a lease x again");
    project.assert_released("x");
    project.sh("git branch worktree-x $(git commit-tree -m other HEAD^{tree})");
    project.worktree("restore x").refused("exists again");
    project.sh("git branch -qD worktree-x");
    assert!(project.worktree("list --removed").ok().contains(&ids[0]));
    project.worktree(&format!("restore x --id {}", ids[0])).ok();
    assert_eq!(read(lease.mounted.join("a.txt")), "first");
}

#[test]
fn after_seven_days_nothing_is_left() {
    let project = Project::new();
    project.sh_in(&project.create("x").mounted, "git commit -q --allow-empty -m two; mkdir -p build/shut; touch build/shut/a; chmod 500 build/shut");
    project.worktree("remove x --discard").ok();
    project.wait_for_spares(1);
    let records = project.world.state.join("leases");
    let age = |days: i64| {
        let (file, then) = (
            records.join(&names(&records)[0]),
            jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days),
        );
        let mut record: serde_json::Value = serde_json::from_str(&read(&file)).unwrap();
        (record["phase"]["at"], record["acquired"]) =
            (then.to_string().into(), then.to_string().into());
        project.sh("dsh-vfs unmount");
        fs::write(file, record.to_string()).unwrap();
        project.sh("dsh-vfs mount");
    };
    age(6);
    project.sh("sleep 0.5; dsh-vfs worktree restore x; dsh-vfs worktree remove x --discard");
    age(8);
    eventually(|| {
        names(&records).is_empty()
            && ["removed", "junk", "spares"].iter().all(|name| project.shelved(name).is_empty())
    });
    assert_eq!(project.sh("git for-each-ref refs/dsh-vfs"), "");
}

#[test]
fn a_lease_of_a_deleted_repository_can_be_forgotten() {
    let project = Project::new();
    project.create("x");
    project.wait_for_spares(1);
    project.sh("dsh-vfs unmount; cd; rm -rf app; dsh-vfs mount");
    project.world.cli(["worktree", "remove", "x"]).refused("is kept");
    project.world.cli(["worktree", "remove", "x", "--discard"]).ok();
    assert_eq!(project.world.cli(["worktree", "list", "--json"]).ok(), "[]\n");
}

#[test]
fn a_clean_lease_comes_back_after_its_base_and_the_parents_files_are_gone() {
    let project = Project::configured("", "echo secret > .env; echo .env > .worktreeinclude");
    let lease = project.create("x");
    let visit = "git switch -q --detach; git commit -q --allow-empty -m visited; git switch -q worktree-x; echo log > a.log";
    project.sh_in(&lease.mounted, visit);
    project.sh("git commit -q --amend -m amended; rm .env");
    project.assert_released("x");
    project.wait_until_sifted();
    project.sh("git reflog expire --expire=now --all; git gc -q --prune=now; dsh-vfs worktree restore x; git fsck --no-dangling");
    assert_eq!(
        project.sh_in(&lease.mounted, "cat .env a.log; git log -1 --format=%s HEAD@{1}"),
        "secret\nlog\nvisited\n"
    );
}

#[test]
fn a_file_that_is_no_longer_tracked_comes_back() {
    let project = Project::new();
    let lease = project.create("x");
    project.sh_in(
        &lease.mounted,
        "git rm -q --cached a.txt; echo a.txt >> .gitignore; git commit -qam untrack",
    );
    project.sh("git merge -q worktree-x; dsh-vfs worktree remove x");
    project.wait_until_sifted();
    project.worktree("restore x").ok();
    assert_eq!(read(lease.mounted.join("a.txt")), "one\n");
}

#[test]
fn a_lease_whose_branch_has_moved_on_comes_back_detached() {
    let project = Project::new();
    let lease = project.create("x");
    project.sh_in(&lease.mounted, "git switch -qc feature");
    project.sh("dsh-vfs worktree remove x; git switch -q feature; touch new; git add new; git commit -qm new");
    assert!(project.worktree("restore x").stderr.contains("HEAD is detached"));
    assert_eq!(
        project.sh_in(&lease.mounted, "git status --short --branch"),
        "## HEAD (no branch)\n"
    );
}

#[test]
fn a_restore_names_an_earlier_lease_of_the_same_slug() {
    let project = Project::new();
    let warnings = || project.sh("dsh-vfs worktree restore x 2>&1; dsh-vfs worktree remove x");
    for has_earlier in [false, true] {
        project.sh("dsh-vfs worktree create x; dsh-vfs worktree remove x");
        assert_eq!(warnings().contains("an earlier one"), has_earlier);
    }
}

#[test]
fn a_failed_restore_blocks_nothing_and_can_be_repeated() {
    let prepare = "git config filter.key.smudge 'test ! -e ~/locked && cat'; git config filter.key.clean cat; git config filter.key.required true
        echo '*.txt filter=key' > .gitattributes; git add -A; git commit -qm filter";
    let project = Project::configured("", prepare);
    let lease = project.create("x");
    write(lease.mounted.join("a.log"), "log");
    project.create("plain --no-filters");
    project.wait_for_spares(1);
    project.sh("dsh-vfs worktree remove x; dsh-vfs worktree remove plain");
    project.wait_until_sifted();
    project.sh("touch ~/locked");
    project.worktree("restore x").refused("smudge filter key failed");
    project.assert_no_trace();
    project.sh("dsh-vfs worktree restore plain; rm ~/locked; dsh-vfs worktree restore x");
    assert_eq!(read(lease.mounted.join("a.log")), "log");
}
