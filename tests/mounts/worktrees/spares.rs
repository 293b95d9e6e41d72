//! A lease is what `git worktree add` gives, whether it is fresh, a spare or recycled.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{ADD_SUBMODULE, Lease, Project};
use crate::support::{eventually, read, write};

const DESCRIBE: &str = "git status --short --ignored; git ls-files -t --stage; git rev-parse HEAD
    find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort; find . -name .git -prune -o -type f -printf '%n ' -exec cksum {} ';' | sort";
const VARIED_FILES: &str = "mkdir -p docs/deep; echo doc > docs/deep/d.txt; echo run > run.sh; chmod +x run.sh; ln -s a.txt link
    git add -A; git commit -qm varied";
/// Leaves a lease clean in git's eyes, and as unlike a fresh one as that allows.
const WEAR: &str =
    "echo log > src/old.log; mkdir -p build empty/deeper; echo out > build/out; echo x > .env
    chmod 600 a.txt; ln -f src/b.txt ~/other-name; git update-index --assume-unchanged .gitignore";

#[track_caller]
fn assert_like_gits(project: &Project, lease: &Lease, checkout: &str) {
    let reference = project.world.home.join("reference");
    project.sh(&format!("git worktree add -q --detach ~/reference {}", lease.answer["base"]));
    assert_eq!(project.sh_in(&lease.real, DESCRIBE), project.sh_in(&reference, DESCRIBE));
    assert_eq!(project.sh_in(&lease.mounted, "git status --short"), "");
    assert_eq!(lease.answer["checkout"], checkout);
    project.sh("git worktree remove --force ~/reference");
}

fn inode(path: &Path) -> u64 {
    path.metadata().unwrap().ino()
}

fn check_every_kind_of_lease(project: &Project) {
    let fresh = project.create("fresh");
    assert_like_gits(project, &fresh, "fresh");
    project.wait_for_spares(1);

    let folder = inode(&fresh.real);
    project.sh_in(&fresh.real, WEAR);
    project.assert_released("fresh");
    project.wait_for_spares(2);
    project.assert_no_trace();

    project.sh("echo two >> src/b.txt; git mv run.sh src/run.sh; git commit -qam later");
    let leases = [project.create("same --base HEAD~"), project.create("switched")];
    assert!(leases.iter().any(|lease| inode(&lease.real) == folder));
    for (lease, slug) in leases.iter().zip(["same", "switched"]) {
        assert_like_gits(project, lease, "spare");
        project.assert_released(slug);
    }
}

#[test]
fn a_plain_repository() {
    check_every_kind_of_lease(&Project::configured("", VARIED_FILES));
}

// https://github.com/max-sixty/worktrunk/issues/2426
#[test]
fn w23_filters_run_as_in_git_unless_skipped() {
    let filters =
        "git config filter.loud.smudge 'tr a-z A-Z'; git config filter.loud.clean 'tr A-Z a-z'
        printf '%s\\n' '*.txt filter=loud' '*.sh eol=crlf' > .gitattributes";
    let project = Project::configured("", &format!("{filters}; {VARIED_FILES}"));
    check_every_kind_of_lease(&project);
    assert_eq!(read(project.create("loud").real.join("a.txt")), "ONE\n");
    assert_eq!(read(project.create("quiet --no-filters").real.join("a.txt")), "one\n");
}

// https://github.com/libgit2/libgit2/issues/5813
#[test]
fn w21_a_sparse_checkout() {
    for index in ["--no-sparse-index", "--sparse-index"] {
        let project = Project::configured(
            "",
            &format!("{VARIED_FILES}; git sparse-checkout set {index} src"),
        );
        check_every_kind_of_lease(&project);
        assert!(!project.create("x").real.join("docs").exists());
    }
}

#[test]
fn a_repository_with_a_submodule() {
    check_every_kind_of_lease(&Project::configured(
        "",
        &format!("{ADD_SUBMODULE}; git config submodule.recurse true; {VARIED_FILES}"),
    ));
}

// https://github.com/libgit2/libgit2/issues/6880
#[test]
fn w22_a_partial_clone() {
    let prepare = format!(
        "{VARIED_FILES}; echo newer > a.txt; git commit -qam newer; git config uploadpack.allowFilter true; cd; mv app origin
         git clone -q --filter=blob:none file://$HOME/origin app; cd app; git config extensions.partialclone origin"
    );
    let project = Project::configured("", &prepare);
    check_every_kind_of_lease(&project);
    assert_eq!(read(project.create("old --base HEAD~2").real.join("a.txt")), "one\n");
}

#[test]
fn other_formats_of_repository() {
    // A git that is too old for reftable ignores that variable.
    for format in ["GIT_DEFAULT_REF_FORMAT=reftable", "GIT_DEFAULT_HASH=sha256"] {
        let prepare = format!(
            "rm -rf .git; {format} git init -q; git config core.splitIndex true; {VARIED_FILES}"
        );
        check_every_kind_of_lease(&Project::configured("", &prepare));
    }
}

#[test]
fn a_spare_that_no_longer_fits_is_not_used() {
    let project = Project::configured("", VARIED_FILES);
    project.create("first");
    let mut outdated = Vec::new();
    for (number, change) in [
        "echo tampered > .git/dsh-vfs/spares/*/tree/a.txt",
        "touch $(echo .git/dsh-vfs/spares/*/tree/docs/deep)/planted.log",
        "echo '*.sh eol=crlf' > .gitattributes; git add -A; git commit -qm attributes",
        "echo 'b.txt eol=crlf' > .git/info/attributes",
        "git config core.autocrlf true",
        "git sparse-checkout set src",
    ]
    .into_iter()
    .enumerate()
    {
        eventually(|| {
            let spares = project.shelved("spares");
            spares.len() == 1 && spares != outdated
        });
        outdated = project.shelved("spares");
        project.sh(change);
        assert_like_gits(&project, &project.create(&format!("x{number}")), "fresh");
    }
}

#[test]
fn a_tree_that_someone_is_still_in_is_not_recycled() {
    let project = Project::new();
    for (number, held) in ["", "src", "a.txt"].into_iter().flat_map(|held| [held; 2]).enumerate() {
        let lease = project.create(&format!("old{number}"));
        let (folder, _held) = (
            inode(&lease.real),
            File::open([&lease.real, &lease.mounted][number % 2].join(held)).unwrap(),
        );
        project.assert_released(&format!("old{number}"));
        for next in 0..3 {
            assert_ne!(inode(&project.create(&format!("new{number}-{next}")).real), folder);
        }
    }
    let script = "dsh-vfs worktree release shell > /dev/null; for n in 1 2 3; do dsh-vfs worktree create --root app after$n; done
        echo late > late.txt || true; find ~/app/.dsh -name late.txt";
    assert!(!project.sh_in(&project.create("shell").real, script).contains("late.txt"));
}

#[test]
fn a_tree_is_sifted_soon_after_the_last_process_has_left_it() {
    let project = Project::new();
    let held = File::open(project.create("x").real).unwrap();
    project.assert_released("x");
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(project.shelved("removed")[0].join("tree").exists());
    drop(held);
    project.wait_until_sifted();
}

#[test]
fn spares_stay_within_their_bounds() {
    for (config, most) in [("spares: 0", 0), ("spare_max_size: 1 KiB", 0), ("spares: 2", 2)] {
        let project = Project::configured(&format!("worktrees: {{{config}}}"), "");
        project.sh("for n in 1 2 3 4; do dsh-vfs worktree create x$n; done; for n in 1 2 3 4; do dsh-vfs worktree release x$n; done");
        project.wait_until_sifted();
        project.wait_for_spares(most);
        eventually(|| project.shelved("junk").is_empty());
    }
}

#[test]
fn a_new_leases_index_is_refreshed_unless_git_has_replaced_it() {
    let project = Project::new();
    let [busy, idle] = ["busy", "idle"].map(|slug| project.create(slug));
    write(busy.real.join("a.txt"), "staged");
    project.sh_in(&busy.real, "git add a.txt");
    let second = |path: &Path| path.metadata().unwrap().mtime();
    eventually(|| {
        second(&project.top.join(".git/worktrees/idle/index")) > second(&idle.real.join("a.txt"))
    });
    assert_eq!(project.sh_in(&busy.real, "git status --short"), "M  a.txt\n");
}
