//! Which merges are found, and where.

use super::Repo;
use crate::support::{eventually, names, read};

const SIDES: [&str; 3] =
    ["mkdir sub; echo 0 | tee f > sub/g", "echo 1 | tee f > sub/g", "echo 2 | tee f > sub/g"];

#[test]
fn each_operation_is_named_with_its_sides_as_soon_as_it_stops() {
    let repo = Repo::new();
    repo.diverge_by(SIDES);
    for (start, undo, expected, ours) in [
        ("git merge topic", "git merge --abort", "merge\n- ours: `main`\n- theirs: `topic`", "1\n"),
        (
            "git rebase topic",
            "git rebase --abort",
            "rebase\n- ours: `topic`, which you are rebasing onto\n- theirs: `main`, your own",
            "2\n",
        ),
        ("git rebase --apply topic", "git rebase --abort", "rebase\n- ours: `topic`", "2\n"),
        (
            "git cherry-pick topic",
            "git cherry-pick --abort",
            "cherry-pick\n- ours: `main`\n- theirs: `topic`",
            "1\n",
        ),
        (
            "git revert topic",
            "git revert --abort",
            "revert\n- ours: `main`\n- theirs: `the undoing of topic`",
            "1\n",
        ),
        (
            "git switch -q topic; echo 3 | tee f > sub/g; git stash -q; git switch -q main; git stash pop",
            "git reset --hard",
            "stash pop",
            "1\n",
        ),
    ] {
        assert_eq!(names(repo.world.mount.join("conflicts")), ["index.md"]);
        repo.sh(&format!("{start} || true"));
        assert_eq!((repo.read("1/ours").as_str(), repo.numbers()), (ours, vec![1, 2]), "{start}");
        assert!(repo.read("index.md").contains(expected), "{}", repo.read("index.md"));
        assert!(
            read(repo.world.mount.join("conflicts/index.md")).contains("`app/index.md`: 2 left")
        );
        repo.sh(undo);
        assert!(!repo.folder.join("1").exists());
    }
}

#[test]
fn a_root_may_be_part_of_a_repository_or_hold_several_and_a_lease_has_its_own() {
    let repo = Repo::new();
    repo.diverge_by(SIDES);
    repo.sh("dsh-vfs root add sub; mkdir ~/many; dsh-vfs root add ~/many; dsh-vfs worktree create a/b; ! git merge -q topic");
    let conflicts = repo.world.mount.join("conflicts");
    assert_eq!(
        (names(&conflicts).len(), names(conflicts.join("sub"))),
        (3, ["1", "all", "index.md"].map(String::from).into())
    );

    repo.sh("for place in one deep/er/two one/nested; do git clone -q . ~/many/$place; git -C ~/many/$place merge -q origin/topic || true; done");
    eventually(|| names(conflicts.join("many")).len() == 8);
    repo.world.sh(&repo.world.mount, "cd worktrees/app/a+b; git merge -q topic || echo @theirs > 'conflict:/*'; git commit -qam merged").ok();
    assert_eq!(
        repo.sh("git show worktree-a+b:f; cat ~/dsh-vfs/conflicts/app@a+b/all"),
        "2\nThere are no conflicts.\n"
    );
    repo.world.sh(&conflicts, "echo @ours > sub/1/block; grep -rl . . > /dev/null").ok();
    assert_eq!(repo.numbers(), [1]);
}

#[test]
fn a_number_never_comes_to_mean_another_block() {
    let repo = Repo::new();
    let sides =
        [0, 1, 2].map(|side| format!("p\nq\nr\ns\nsame {side}\n").repeat(4) + "p\nq\nr\ns\n");
    repo.merge("", sides.each_ref().map(String::as_bytes));
    let line_of = |number| {
        repo.read(&format!("{number}/info.md"))
            .split("lines ")
            .nth(1)
            .unwrap()
            .split('-')
            .next()
            .unwrap()
            .to_owned()
    };
    let before = ["1/block", "3/block", "3/ours", "3/base"].map(|name| repo.token(name));
    repo.resolve("2/block", "two");
    assert_eq!((repo.numbers(), line_of(3)), (vec![1, 3, 4], "19".into()));
    assert_eq!(["1/block", "3/block", "3/ours", "3/base"].map(|name| repo.token(name)), before);

    repo.sh("sed -i '1i new' f; dsh-vfs unmount; dsh-vfs mount");
    assert_eq!(
        (repo.numbers(), line_of(3), repo.token("3/block")),
        (vec![1, 3, 4], "20".into(), before[1])
    );
    // Which of the three identical blocks went cannot be told.
    repo.sh("dsh-vfs unmount; sed -i 6,10d f; dsh-vfs mount");
    assert_eq!(repo.numbers(), [5, 6]);
    repo.sh("git add f");
    assert!(repo.numbers().is_empty());
    repo.sh("git checkout -qm f");
    assert_eq!(repo.numbers(), [7, 8, 9, 10]);
    repo.sh("git merge --abort; ! git merge -q topic");
    assert_eq!(repo.numbers(), [1, 2, 3, 4]);
}

#[test]
fn urls_are_paths_in_the_mount_and_in_each_checkout() {
    let repo = Repo::with_three();
    let (mount, root) = (&repo.world.mount, repo.world.mount.join("roots/app"));
    for folder in [mount, &root, &repo.top] {
        let cli = |arguments: &str| repo.world.sh(folder, &format!("dsh-vfs {arguments}"));
        assert_eq!(
            cli("path conflict://3").ok().trim(),
            repo.folder.join("3/block").to_str().unwrap()
        );
        assert_eq!(
            [
                cli("cat conflict://3/base").ok(),
                cli("cat b:conflict://3/ours").ok(),
                cli("cat 'conflict://*'").ok()
            ],
            ["0\n".into(), "1\n".into(), repo.read("all")]
        );
        for (url, cause) in [
            ("conflict://9", "no conflict 9"),
            ("conflict://x", "not a conflict's URL"),
            ("conflict://3/mine", "has no"),
            ("ftp://3", "unknown scheme"),
        ] {
            cli(&format!("cat {url}")).refused(cause);
        }
    }
    assert!(repo.sh("dsh-vfs cat a:conflicts").contains("- 1: lines 1-5\n- 2: lines 10-14\n"));
    assert_eq!(
        [read(mount.join("conflict://3")), read(root.join("conflict://3"))],
        [repo.read("3/block"), repo.read("3/block")]
    );
    assert!(
        !names(&root).iter().chain(&names(mount)).any(|name| name.contains(':'))
            && !root.join("absent:conflicts").exists()
    );

    repo.sh("cp -a . ~/other; dsh-vfs root add ~/other; echo real > a:conflicts");
    assert!(
        !mount.join("conflict://3").exists()
            && repo.world.errors().contains("several checkouts have conflicts: app, other")
    );
    assert_eq!(read(root.join("a:conflicts")), "real\n");
}

#[test]
fn a_repository_can_lead_no_write_or_command_astray() {
    let repo = Repo::new();
    repo.diverge_by([
        "mkdir sub; printf '0\\0' > sub/f",
        "printf '1\\0' > sub/f",
        "printf '2\\0' > sub/f",
    ]);
    repo.sh("git merge -q topic || mv sub ~/outside; ln -s ~/outside sub");
    repo.assert_refused("1/block", "@theirs", "cannot write beside");
    repo.sh("rm sub; cp -a ~/outside sub; echo '* filter=x' > .git/info/attributes; git config filter.x.smudge 'touch .git/ran'");
    repo.assert_refused("all", "@theirs", "filter.x.smudge");
    repo.sh("test ! -e .git/ran; grep -q 1 ~/outside/f; mv .git ~/private; echo gitdir: ~/private > .git");
    assert!(repo.read("index.md").contains("outside every root"));
}
