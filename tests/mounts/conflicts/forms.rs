//! Every form that a conflict can take.

use std::os::unix::fs::MetadataExt;

use super::Repo;
use crate::support::write;

const DIFF3: &str = "git config merge.conflictStyle diff3";

/// How to set git up, the three sides, what is written to `all`, and the file afterwards.
type Row = (&'static str, [&'static [u8]; 3], &'static str, &'static [u8]);

const BLOCKS: &[Row] = &[
    // U7: https://github.com/microsoft/vscode/issues/95040. The same file, with the underline on either side.
    ("", [b"0\n", b"Heading\n=======\nours\n", b"theirs\n"], "@ours", b"Heading\n=======\nours\n"),
    ("", [b"0\n", b"Heading\n", b"ours\n=======\ntheirs\n"], "@ours", b"Heading\n"),
    // U8: https://github.com/gfargo/coco/pull/1399
    (
        "",
        [b"0\n", b"a\n==========\nb\n", b"<<<<<<<< c\n"],
        "@both",
        b"a\n==========\nb\n<<<<<<<< c\n",
    ),
    // U9: https://github.com/joestump/claude-plugin-sdd/issues/191
    (
        "",
        [b"Summary\n=======\n0\n", b"Summary\n=======\n1\n", b"Summary\n=======\n2\n"],
        "Changes\n=======",
        b"Summary\n=======\nChanges\n=======\n",
    ),
    // U10: https://github.com/desktop/desktop/pull/21920, and U11: https://github.com/libgit2/libgit2/pull/4489
    ("", [b"a\r\n0\r\n", b"a\r\n1\r\n", b"a\r\n2\r\n"], "x\n@base\r\ny", b"a\r\nx\r\n0\r\ny\r\n"),
    (
        "",
        [b"a\r\n0\r\nz\r\n", b"a\r\n1\nz\r\n", b"a\r\n2\r\nz\r\n"],
        "@both",
        b"a\r\n1\n2\r\nz\r\n",
    ),
    (
        "echo 'f eol=crlf' > .gitattributes",
        [b"a\n0\n", b"a\n1\n", b"a\n2\n"],
        "@base\n@ours",
        b"a\r\n0\r\n1\r\n",
    ),
    // U12: https://github.com/jj-vcs/jj/pull/5186
    ("", [b"0", b"1", b"2"], "@both", b"1\n2"),
    (DIFF3, [b"0", b"1\n", b"1"], "@theirs", b"1"),
    (DIFF3, [b"0", b"1\n", b"2"], "@base", b"0"),
    (
        "",
        [b"\xef\xbb\xbf0\n", b"\xef\xbb\xbf1\n", b"\xef\xbb\xbf2\n"],
        "x\n@both\n@base",
        b"\xef\xbb\xbfx\n1\n2\n0\n",
    ),
    ("", [b"\xe9\n0\n", b"\xe9\n\xe8\n", b"\xe9\n\xe7\n"], "\u{feff}@theirs\r\n", b"\xe9\n\xe7\n"),
    (
        "echo 'f conflict-marker-size=3' > .gitattributes",
        [b"0\n", b"1\n", b"2\n"],
        " @ours\n@theirs",
        b" @ours\n2\n",
    ),
    (
        "",
        [b"0\n", b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> old\n", b"2\n"],
        "@ours",
        b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> old\n",
    ),
    (
        "",
        [
            b"<<<<<<< a\n=======\n>>>>>>> b\n-\n0\n",
            b"<<<<<<< a\n=======\n>>>>>>> b\n-\n1\n",
            b"<<<<<<< a\n=======\n>>>>>>> b\n-\n2\n",
        ],
        "@delete",
        b"<<<<<<< a\n=======\n>>>>>>> b\n-\n",
    ),
    ("", [b"a\nx\n}\ny\n}\nb\n", b"a\n1\n}\nb\n", b"a\n2\n}\nb\n"], "@base", b"a\nx\n}\ny\n}\nb\n"),
];

#[test]
fn u7_to_u12_blocks_in_every_form() {
    let repo = Repo::new();
    for (prepare, sides, content, expected) in BLOCKS {
        repo.merge(prepare, *sides);
        repo.sh("chmod 751 f");
        assert!(
            repo.numbers() == [1] && repo.read("1/info.md").contains("Place: lines"),
            "{}",
            repo.read("all")
        );
        repo.resolve("1/block", content);
        repo.assert_file("f", expected);
        assert_eq!(
            (repo.numbers(), repo.top.join("f").metadata().unwrap().mode() & 0o777),
            (vec![], 0o751)
        );
        assert!(repo.read("index.md").contains("Ready for `git add`\n\n- `f`"));
    }
}

#[test]
fn a_base_that_was_split_or_holds_a_conflict_is_refused() {
    let repo = Repo::new();
    repo.merge("", [b"0\n", b"a1\nw\nx\ny\nz\nb1\n", b"a2\nw\nx\ny\nz\nb2\n"]);
    repo.assert_refused("all", "@base", "no base of its own");
    repo.resolve("1/block", "@ours");
    repo.assert_refused("2/block", "@base", "no base of its own");
    assert_eq!(repo.read("2/base.whole"), "0\n");

    repo.merge(DIFF3, [b"0\n", b"1\n", b"2\n"]);
    repo.sh("echo 3 > f; git commit -qam one; git switch -q topic; git merge -q main~ || echo 4 > f; git commit -qam other; git switch -q main; ! git merge -q topic");
    assert!(repo.read("1/base").contains("<<<<<<<<< "));
    repo.assert_refused("1/block", "@base", "conflict marker");
    repo.resolve("1/block", "@both");
    repo.assert_file("f", b"3\n4\n");
}

const UTF16: &str = "echo 'f working-tree-encoding=UTF-16LE' > .gitattributes";

/// The scripts for the three sides, one to run afterwards, the reason given, and what `ls` and `cat` show for ours and theirs.
const WHOLE: &[([&str; 3], &str, &str, [&str; 2])] = &[
    (
        ["printf '0\\0' > f", "printf '1\\0' > f", "printf '2\\0' > f"],
        "",
        "binary",
        ["f\n1", "f\n2"],
    ),
    (
        ["echo 'f -merge' > .gitattributes; echo 0 > f", "echo 1 > f", "echo 2 > f"],
        "",
        "binary",
        ["f\n1\n", "f\n2\n"],
    ),
    (["echo 0 > f", "echo 1 > f", "rm f"], "", "deleted by them", ["f\n1\n", ""]),
    (["echo 0 > f", "rm f", "echo 2 > f; chmod +x f"], "", "deleted by us", ["", "f*\n2\n"]),
    (["seq 3 > f", "mv f g", "rm f"], "", "deleted by them", ["g\n1\n2\n3\n", ""]),
    (["seq 3 > f", "mv f g", "mv f h"], "", "both deleted", ["g\n1\n2\n3\n", "h\n1\n2\n3\n"]),
    (
        ["echo 1 > .a; echo 2 > .b; ln -s x f", "ln -sf .a f", "ln -sf .b f"],
        "",
        "symlink",
        ["f@\n1\n", "f@\n2\n"],
    ),
    (
        ["true", "echo 1 > f", "mkdir f; echo 2 > f/g"],
        "",
        "added by us",
        ["f/\nf~HEAD\n1\n", "f/\n"],
    ),
    // U13: https://github.com/gedwolmen/gitnotes/pull/1440
    (["echo 0 > f", "echo 1 > f", "echo 2 > f"], "rm f", "missing or empty", ["f\n1\n", "f\n2\n"]),
    (["echo 0 > f", "echo 1 > f", "echo 2 > f"], ": > f", "missing or empty", ["f\n1\n", "f\n2\n"]),
    (
        ["echo 0 > f", "echo 1 > f", "echo 2 > f"],
        "printf '%s\\n' '<<<<<<< 1 of 1' '%%%%%%% a' -0 +1 '+++++++ b' 2 '>>>>>>> ends' > f",
        "jj's",
        ["f\n1\n", "f\n2\n"],
    ),
];

#[test]
fn u13_conflicts_of_a_whole_file() {
    let repo = Repo::new();
    for (sides, afterwards, reason, results) in WHOLE {
        repo.start_over();
        repo.diverge_by(*sides);
        for (choice, expected) in ["@ours", "@theirs"].iter().zip(results) {
            repo.sh(&format!(
                "git reset -q --hard; git clean -qf; git merge -q topic || true\n{afterwards}"
            ));
            assert!(repo.read("1/block").contains(reason), "{}", repo.read("index.md"));
            repo.assert_refused("all", "@both", "@ours, @theirs or @delete");
            repo.resolve(if *reason == "jj's" { "1/block" } else { "all" }, choice);
            assert_eq!(
                repo.sh("ls -F; (cat * 2> /dev/null || true) | tr -d '\\0'"),
                *expected,
                "{sides:?}"
            );
            assert!(repo.numbers().is_empty() && !repo.sh("git ls-files -u").is_empty());
        }
    }
}

#[test]
fn utf16_and_very_large_files_get_whole_choices_that_survive_a_restart() {
    let repo = Repo::new();
    repo.merge(UTF16, [b"0\0\n\0", b"1\0\n\0", b"2\0\n\0"]);
    assert!(repo.read("index.md").contains("UTF-16"));
    repo.resolve("1/block", "@theirs\n");
    repo.assert_file("f", b"2\0\n\0");

    let large = [0, 1, 2].map(|side| format!("{side}\n{}\n", "x".repeat(17 << 20)));
    repo.merge("", large.each_ref().map(String::as_bytes));
    assert!(repo.read("index.md").contains("past the size limit of 16 MiB"));
    repo.resolve("1/block", "@delete");
    repo.sh("test ! -e f; dsh-vfs unmount; dsh-vfs mount");
    assert!(repo.numbers().is_empty());
}

#[test]
fn renames_with_edits_have_blocks() {
    let repo = Repo::new();
    for (theirs, count) in [("mv f h; echo 2 >> h", 3), ("echo 2 >> f", 1)] {
        repo.start_over();
        repo.diverge_by(["seq 20 > f", "mv f g; echo 1 >> g", theirs]);
        repo.sh("! git merge -q topic");
        assert_eq!(repo.numbers().len(), count);
        repo.resolve("all", "@theirs");
        assert_eq!(repo.sh("tail -n 2 g"), "20\n2\n");
    }
}

#[test]
fn markers_in_a_file_that_is_not_unmerged_are_no_conflict() {
    let repo = Repo::with_three();
    write(repo.top.join("example"), repo.read("3/block"));
    assert_eq!(repo.numbers(), [1, 2, 3]);
    assert_eq!(
        repo.world.sh(&repo.world.mount, "cat roots/app/example:conflicts").ok(),
        "It has no conflicts.\n"
    );
}

#[test]
fn a_file_is_ready_only_when_nothing_of_the_conflict_is_left() {
    let repo = Repo::new();
    let example =
        [0, 1, 2].map(|side| format!("<<<<<<< HEAD\na\n=======\nb\n>>>>>>> old\n-\nside {side}\n"));
    let plain: [&[u8]; 3] = [b"0\n", b"1\n", b"2\n"];
    for (prepare, sides, afterwards, place) in [
        ("", example.each_ref().map(String::as_bytes), "sed -i 's/side 1/edited/' f", "lines 7-11"),
        ("", plain, "sed -i 1d f", "markers are incomplete"),
        (
            "",
            plain,
            "echo 'f conflict-marker-size=12' > .gitattributes; git add .gitattributes",
            "lines 1-5",
        ),
        (
            "git config merge.x.driver false; echo 'f merge=x' > .gitattributes",
            plain,
            "",
            "merge driver",
        ),
        (
            "",
            [b"0\0", b"1\0", b"2\0"],
            "echo @theirs > ~/dsh-vfs/conflicts/app/all; git checkout -qm f",
            "binary",
        ),
    ] {
        repo.merge(prepare, sides);
        repo.sh(afterwards);
        assert!(
            repo.numbers().len() == 1 && repo.read("index.md").contains(place),
            "{}",
            repo.read("index.md")
        );
    }
}

#[test]
fn work_done_by_hand_is_neither_overwritten_nor_undone() {
    let repo = Repo::new();
    repo.diverge_by(["mkdir d; echo 0 > d/f", "echo 1 > d/f", "rm d/f"]);
    repo.sh("! git merge -q topic");
    assert_eq!(repo.numbers(), [1]);
    repo.sh("echo more >> d/f");
    repo.assert_refused("1/block", "@ours", "stale");
    repo.sh("rm -r d");
    repo.resolve("all", "@ours");
    repo.assert_file("d/f", b"1\n");

    repo.merge("", [b"a\nb\nc\nd\ne\n", b"a\n1\nc\nd\ne\n", b"a\n2\nc\nd\ne\n"]);
    repo.sh("sed -i '/^[cd]$/d' f");
    repo.assert_refused("1/block", "@base", "no base of its own");
    repo.sh("sed -i '/^>/d' f");
    repo.assert_refused("all", "@ours", "may hold other work");
}

#[test]
fn a_side_that_holds_a_conflict_of_its_own_is_refused() {
    let repo = Repo::new();
    repo.diverge_by(["seq 20 > f", "echo 1 >> f; echo own > g", "mv f g; echo 2 >> g"]);
    repo.sh("! git merge -q topic");
    repo.assert_refused("all", "@theirs", "markers of its own");
}
