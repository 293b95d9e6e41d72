//! The ways to write a resolution, and to be refused.

use std::thread;

use super::Repo;
use crate::support::{eventually, write};

#[test]
fn f4_f6_each_way_of_writing_resolves_and_git_sees_it_at_once() {
    let repo = Repo::with_three();
    for (script, expected) in [
        ("echo @theirs > 3/block", "2\n"),
        ("printf 'a\\n@ours\\nb\\n' > 3/block", "a\n1\nb\n"),
        ("printf '@theirs \\r\\n' > 3/block", "2\n"),
        ("echo @both | tee 3/block", "1\n2\n"),
        ("sed -i '/^[<=>]/d' 3/block", "1\n2\n"),
        ("{ echo a; /bin/echo b; echo c; } > 3/block", "a\nb\nc\n"),
        ("exec 5> 3/block; echo @ours >&5; echo @theirs >&5; exec 5>&-", "1\n2\n"),
        ("exec 5> all; echo '1: @ours' >&5; echo '#3 = @base' >&5; exec 5>&-", "0\n"),
        ("echo x > ../../conflict:/3", "x\n"),
        ("echo yours > 3/block", "yours\n"),
        ("echo ' @thiers' > 3/block", " @thiers\n"),
        ("printf '@Delete\\nvoid f();' > 3/block", "@Delete\nvoid f();\n"),
    ] {
        let check = "[ $(stat -c %s ../../roots/app/b) = $(stat -c %s ~/app/b) ]; test ! -e 3";
        repo.world.sh(&repo.folder, &format!("stat ../../roots/app/b; {script}; {check}")).ok();
        repo.assert_file("b", expected.as_bytes());
        repo.sh("git merge --abort; ! git merge -q topic");
    }
}

#[test]
fn a_refusal_changes_nothing_and_gives_its_reason() {
    let repo = Repo::with_three();
    for (name, content, reason) in [
        ("1/block", "<<<<<<< HEAD\nx\n", "conflict marker"),
        ("1/block", "top 1\n=======\ntop 2\n", "conflict marker"),
        ("1/block", "@Theirs\n", "Write @theirs"),
        ("1/block", "@ours\r\n@thiers\r\n", "Write @theirs"),
        ("1/block", "@our", "Write @ours"),
        ("1/block", "@theirs @ours\n", "on a line of its own"),
        ("all", "theirs\n", "Write @theirs"),
        ("all", "@both.\n", "Write @both"),
        ("1/block", "1: @theirs\n", "is for `all`"),
        ("1/block", "@\0o\0", "UTF-16"),
        ("all", "## 1: `a`, lines 1-5\ntop 1\n", "edited copy"),
        ("all", "1,2 @ours\n", "is not a directive"),
        ("1/ours", "x", "only a conflict's `block`"),
        ("1/notes", "x", "only a conflict's `block`"),
        ("all", "1: @ours\n3: @mine\n", "is not a directive"),
        ("all", "1: some text\n", "is not a directive"),
        ("all", "1: @ours\r\n9: @ours\r\n", "no conflict 9"),
    ] {
        repo.assert_refused(name, content, reason);
    }
    repo.world.sh(&repo.folder, ": > 1/block").ok();
    eventually(|| repo.world.errors().contains("the resolution is empty"));

    let stale = "exec 5> 3/block; sed -i s/1/edited/ ~/app/b; echo @ours >&5; exec 5>&-";
    repo.world.sh(&repo.folder, stale).ok();
    repo.assert_refused("3/block", "@ours", "stale");
    assert_eq!((repo.numbers(), repo.read("4/ours")), (vec![1, 2, 4], "edited\n".into()));
    repo.sh("dsh-vfs root set app --read-only");
    repo.assert_refused("1/block", "@ours", "read-only root");
    repo.assert_refused("all", "@ours", "read-only root");
}

#[test]
fn eight_writers_in_one_file_lose_nothing() {
    let repo = Repo::new();
    let text =
        |word: &str| (1..=64).map(|n| format!("{word} {n}\nw\nx\ny\nz{n}\n")).collect::<String>();
    repo.merge("", ["base", "ours", "theirs"].map(text).each_ref().map(String::as_bytes));
    thread::scope(|scope| {
        for writer in 1..=8 {
            let repo = &repo;
            scope.spawn(move || {
                (writer..=64)
                    .step_by(8)
                    .for_each(|n| repo.resolve(&format!("{n}/block"), format!("done {n}")))
            });
        }
    });
    repo.assert_file("f", text("done").as_bytes());
}

#[test]
fn floods_of_tokens_and_markers_take_bounded_memory() {
    let repo = Repo::new();
    let ours = "<<<<<<< held\n".to_owned() + &"ours\n".repeat(200_000);
    repo.merge("", [b"base\n", ours.as_bytes(), b"theirs\n"]);
    repo.assert_refused("1/block", &"@ours\n".repeat(2_000_000), "over 256 MiB");
    repo.assert_refused("1/block", &("<<<<<<< held\n".repeat(100_000) + ">>>>>>>\n"), "marker");
    let markers = ["<<<<<<<\n", "|||||||\n", "=======\n", ">>>>>>>\n"].map(|line| line.repeat(6));
    write(repo.top.join("f"), markers.concat().repeat(20_000));
    eventually(|| {
        repo.numbers().iter().any(|n| repo.read(&format!("{n}/info.md")).contains("several ways"))
    });
    assert!(repo.world.peak_bytes() < 600 << 20);
}
