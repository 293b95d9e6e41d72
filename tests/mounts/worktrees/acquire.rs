//! Getting a lease, by command and in the tree.

use std::fs;
use std::thread;

use rustix::io::Errno;

use super::{ADD_SUBMODULE, Lease, Project};
use crate::support::{World, errno, eventually, names, read, write};

#[test]
fn a_lease_is_a_real_worktree_in_the_plugins_place() {
    let project = Project::new();
    let lease = project.create("team/fix --owner reviewer");
    assert_eq!(lease.real, project.top.join(".dsh/worktrees/team+fix"));
    assert_eq!(lease.mounted, project.world.mount.join("worktrees/app/team+fix"));
    assert_eq!([&lease.answer["slug"], &lease.answer["branch"]], ["team/fix", "worktree-team+fix"]);
    assert_eq!(lease.answer["base"], project.sh("git rev-parse HEAD").trim());
    assert_eq!(project.sh("git status --short"), "");
    assert!(project.sh("git worktree list --porcelain").contains("held by reviewer"));
    assert!(
        read(lease.real.join(".git"))
            .starts_with(&format!("gitdir: {}/.git/", project.top.display()))
    );
    assert_eq!(names(&lease.mounted), [".git", ".gitignore", "a.txt", "src"]);

    project.sh_in(&lease.mounted, "echo two >> a.txt; git commit -qam two; touch new");
    let listed = &project.list()[0];
    assert_eq!(
        (&listed["owner"], &listed["ahead"], &listed["status"]),
        (&"reviewer".into(), &1.into(), &"changed".into())
    );
    assert!(
        listed["age_seconds"].is_u64()
            && project.worktree("list").ok().contains("untracked files: new; 1 unmerged commit")
    );

    project.sh("dsh-vfs unmount");
    assert_eq!(
        project.sh_in(&lease.real, "git add -A; git commit -qm three; git log --format=%s"),
        "three\ntwo\nfirst\n"
    );
}

#[test]
fn mkdir_acquires_and_rmdir_releases() {
    let project = Project::new();
    let (folder, lease) =
        (project.world.mount.join("worktrees/app"), project.world.mount.join("worktrees/app/a+b"));
    fs::create_dir(&lease).unwrap();
    assert_eq!(
        (names(&folder), &project.list()[0]["slug"]),
        (vec!["a+b".to_owned()], &"a/b".into())
    );
    write(lease.join("new.txt"), "");
    assert_eq!(errno(fs::remove_dir(&lease)), Some(Errno::NOTEMPTY));
    assert!(project.world.errors().contains("untracked files: new.txt"));
    fs::remove_file(lease.join("new.txt")).unwrap();
    for _ in 0..3 {
        fs::remove_dir(&lease).unwrap();
        assert!(names(&folder).is_empty());
        project.assert_no_trace();
        fs::create_dir(&lease).unwrap();
        assert_eq!(read(lease.join("a.txt")), "one\n");
    }
    for (path, expected) in
        [("a b", Errno::INVAL), (".f.1.x.tmpdir", Errno::ROFS), ("../new", Errno::ROFS)]
    {
        assert_eq!(errno(fs::create_dir(folder.join(path))), Some(expected), "{path}");
    }
    assert_eq!(errno(fs::write(folder.join("file"), "")), Some(Errno::ROFS));
    assert_eq!(errno(fs::rename(&lease, folder.join("c"))), Some(Errno::ROFS));
}

#[test]
fn leases_follow_their_root() {
    let project = Project::new();
    let lease = project.create("x");
    let renamed = project.world.mount.join("worktrees/api/x");
    assert!(lease.mounted.exists());
    project.sh("dsh-vfs root rename app api");
    assert!(!lease.mounted.exists() && renamed.exists());
    project.sh("dsh-vfs root set api --read-only");
    assert_eq!(errno(fs::write(renamed.join("a.txt"), "")), Some(Errno::ROFS));
    assert!(fs::write(renamed.join(".dsh-git/config"), "").is_err());
    assert_eq!(errno(fs::create_dir(renamed.with_file_name("y"))), Some(Errno::ROFS));
    project.assert_kept("x", "read-only");
    project.sh("dsh-vfs root remove api");
    assert!(!renamed.exists() && lease.real.exists());
    project.sh("dsh-vfs root add .");
    assert_eq!(project.sh_in(&lease.mounted, "git status --short --branch"), "## worktree-x\n");
}

// https://github.com/anthropics/claude-code/issues/34645
#[test]
fn w7_sixteen_at_once_from_a_remote_branch_with_the_config_locked() {
    let project =
        Project::configured("", "git remote add origin .; git fetch -q; touch .git/config.lock");
    thread::scope(|scope| {
        for n in 0..16 {
            let project = &project;
            scope.spawn(move || {
                assert_eq!(
                    read(project.create(&format!("x{n} --base origin/main")).mounted.join("a.txt")),
                    "one\n"
                )
            });
        }
    });
    assert_eq!(
        (project.list().len(), project.sh("git branch --list 'worktree-*' | wc -l")),
        (16, "16\n".into())
    );
    thread::scope(|scope| {
        for n in 0..32 {
            let project = &project;
            scope.spawn(move || project.assert_released(&format!("x{}", n / 2)));
        }
    });
    project.assert_no_trace();
}

#[test]
fn the_same_slug_at_once_gives_one_lease() {
    let project = Project::new();
    let leases = thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| project.create("x"))).map(|one| one.join().unwrap())
    });
    assert_eq!(leases.iter().filter(|lease| lease.answer["resumed"] == false).count(), 1);
    assert!(leases.iter().all(|lease| lease.answer["id"] == leases[0].answer["id"]));
}

#[test]
fn a_second_daemon_shares_the_repository_and_leaves_our_leases_alone() {
    let (project, other) = (Project::new(), World::mounted());
    other.sh(&project.top, "dsh-vfs root add .").ok();
    thread::scope(|scope| {
        for (n, world) in [&project.world, &other].into_iter().cycle().take(8).enumerate() {
            let top = &project.top;
            scope.spawn(move || world.sh(top, &format!("dsh-vfs worktree create x{n}")).ok());
        }
    });
    other.sh(&project.top, "dsh-vfs worktree create x0").refused("not a lease of ours");
    other.sh(&project.top, "dsh-vfs worktree release x0; test -f .dsh/worktrees/x0/a.txt").ok();
    assert_eq!(project.list().len(), 4);
}

// https://github.com/anthropics/claude-code/issues/75045
#[test]
fn w11_the_base_is_the_callers_head() {
    let project = Project::new();
    project.sh("git switch -qc local; echo two > a.txt; git commit -qam two; echo dirty > a.txt");
    let first = project.create("first");
    assert_eq!(read(first.real.join("a.txt")), "two\n");
    assert!(first.answer["warnings"].to_string().contains("not carried over"));
    project.sh_in(&first.mounted, "echo three > a.txt; git commit -qam three");
    for (side, slug) in [(&first.mounted, "second"), (&first.real, "third")] {
        let inner = Lease::from(
            project
                .world
                .sh(&side.join("src"), &format!("dsh-vfs worktree create {slug} --json"))
                .json(),
        );
        assert_eq!(
            (read(inner.real.join("a.txt")), inner.real.parent()),
            ("three\n".into(), first.real.parent())
        );
    }
    assert_eq!(read(project.create("old --base main").real.join("a.txt")), "one\n");
}

// https://github.com/anthropics/claude-code/issues/27201
#[test]
fn w25_inside_a_submodule_the_lease_is_of_the_submodule() {
    let project = Project::configured("", ADD_SUBMODULE);
    let inside = project.world.mount.join("roots/app/lib");
    let lease = Lease::from(project.world.sh(&inside, "dsh-vfs worktree create x --json").json());
    assert_eq!(
        (names(&lease.mounted), lease.real.clone()),
        (vec![".git".into(), "inner.txt".into()], project.top.join("lib/.dsh/worktrees/x"))
    );
    project.worktree("create x").refused("already has a lease x");
    project.sh_in(&lease.mounted, "git commit -q --allow-empty -m two");
    project.assert_kept("x", "1 unmerged commit");
}

#[test]
fn a_root_may_be_a_part_of_a_repository_or_a_submodule() {
    let project = Project::configured("", ADD_SUBMODULE);
    project.sh("dsh-vfs root remove app; dsh-vfs root add src; dsh-vfs root add lib");
    for (root, file) in [("src", "src/b.txt"), ("lib", "inner.txt")] {
        let lease = project.world.mount.join("worktrees").join(root).join("x");
        fs::create_dir(&lease).unwrap();
        project.sh_in(&lease, &format!("echo more >> {file}; git commit -qam more"));
    }
    assert_eq!(
        project.sh_in(&project.world.mount.join("roots/lib"), "git log --format=%s worktree-x"),
        "more\ninner\n"
    );
    project.world.cli(["worktree", "release", "x"]).refused("several roots");
}

// https://github.com/stablyai/orca/pull/820
#[test]
fn w26_bad_slugs_are_refused_before_anything_is_made() {
    let project = Project::new();
    let longest = [60, 60, 60, 58].map(|length| "x".repeat(length)).join("/");
    for slug in [
        "a..b",
        "a.",
        "x.lock",
        ".",
        "..",
        "a//b",
        "/a",
        "a/",
        "",
        ".git",
        "a b",
        "a+b",
        "é",
        &"x".repeat(65),
        &format!("{longest}x"),
    ] {
        project.worktree(&format!("create -- '{slug}'")).refused("cannot be a slug");
    }
    assert!(!project.top.join(".dsh").exists());
    for slug in ["a.lock/b", "a./b", ".a", "-a", "x.LOCK", &longest] {
        assert_eq!(
            project.sh_in(&project.create(&format!("-- {slug}")).mounted, "git status --short"),
            ""
        );
    }
    project.sh(&format!("for slug in a.lock/b a./b .a -a x.LOCK {longest}; do dsh-vfs worktree remove -- $slug; done"));
    project.assert_no_trace();
}

#[test]
fn what_is_already_there_is_never_taken_over() {
    let project = Project::configured(
        "",
        "git branch worktree-old; git branch worktree-y/z; mkdir -p .dsh/worktrees/mine",
    );
    let before = project.sh("git for-each-ref");
    project.worktree("create old").refused("the branch worktree-old exists");
    project.worktree("create y").refused("the branch worktree-y/z exists");
    project.worktree("create mine").refused("not a lease of ours");
    project.worktree("create x --base nowhere").refused("names no commit");
    project.worktree("create x --base=--all").refused("names no commit");
    assert_eq!((project.sh("git for-each-ref"), project.list().len()), (before, 0));

    project.sh(
        "git init -q ~/empty; mkdir ~/plain; dsh-vfs root add ~/empty; dsh-vfs root add ~/plain",
    );
    project.worktree("create x --root empty").refused("no commit to start from");
    project.worktree("create x --root plain").refused("no git checkout");
    project.worktree("create x --root absent").refused("no root named");
    project.world.cli(["worktree", "create", "x"]).refused("in no root");
}

// https://github.com/AGWA/git-crypt/pull/222
#[test]
fn w24_a_failing_filter_leaves_nothing_behind() {
    let prepare = "echo '*.txt filter=key' > .gitattributes; git add -A; git commit -qm filter
        git config filter.key.smudge false; git config filter.key.clean cat; git config filter.key.required true";
    let project = Project::configured("", prepare);
    project.worktree("create x").refused("smudge filter key failed");
    project.assert_no_trace();
    assert_eq!(project.worktree("list --removed --json").ok(), "[]\n");
    project.create("x --no-filters");
}

// https://github.com/can1357/oh-my-pi/issues/4621
#[test]
fn w27_later_work_in_the_parent_does_not_show() {
    let project = Project::new();
    let lease = project.create("x");
    project.sh("echo two >> a.txt; git commit -qam two; echo three >> src/b.txt");
    assert_eq!(
        project.sh_in(&lease.mounted, "cat a.txt src/b.txt; git status --short"),
        "one\ncode\n"
    );
}

// https://github.com/mattpocock/sandcastle/issues/849
#[test]
fn w9_a_repair_through_the_mount_leaves_every_lease_working() {
    let project = Project::new();
    let leases = ["x", "y"].map(|slug| project.create(slug));
    project.sh_in(&leases[0].mounted, "git worktree repair");
    project.sh_in(&project.create("z").mounted, "git worktree repair");
    project.assert_released("z");
    project.sh_in(&leases[1].real, "git status");
    project.sh_in(&leases[0].mounted, "git worktree repair");
    project.sh("dsh-vfs unmount; git worktree prune");
    for lease in &leases {
        project.sh_in(&lease.real, "git commit -q --allow-empty -m still");
    }
    assert!(!project.sh("git worktree list").contains("dsh-vfs/"));
}

#[test]
fn a_cleaned_pool_is_survived() {
    let project = Project::new();
    let lease = project.create("x");
    // This drops the create's chores, which would make the pool again while git deletes it.
    project.restart();
    project.sh("git clean -qfdx");
    assert!(lease.real.exists() && lease.mounted.exists());
    project.sh("git clean -qffdx");
    eventually(|| !lease.mounted.exists());
    assert_eq!(project.list()[0]["status"], "missing");
    project.assert_released("x");
    project.create("x");
    assert_eq!(project.sh("git status --short"), "");
}
