//! Listing and resolving conflicts, against `git diff --diff-filter=U`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use crate::contenders::{Contender, Mounted};
use crate::report::{median, milliseconds};
use crate::run;
use crate::work::{git, timed};

const FILES: usize = 200;
const RESOLUTIONS: usize = 21;

fn git_steps(top: &Path, steps: &[&str]) {
    steps.iter().for_each(|step| drop(run(git(top).args(step.split(' ')))));
}

/// Leaves `topic` and the current branch in conflict.
fn diverge(top: &Path, blocks_per_file: usize) {
    fs::create_dir_all(top.join("conflicted")).unwrap();
    for (side, before) in
        [("base", "branch --force topic"), ("theirs", "switch topic"), ("ours", "switch -")]
    {
        if side != "base" {
            git_steps(top, &[before]);
        }
        for file in 0..FILES {
            let block = |block| {
                format!("{side} {file} {block}\n")
                    + &(0..8).map(|line| format!("context {block} {line}\n")).collect::<String>()
            };
            fs::write(
                top.join(format!("conflicted/{file}")),
                (0..blocks_per_file).map(block).collect::<String>(),
            )
            .unwrap();
        }
        git_steps(top, &["add conflicted", "commit --message side"]);
        if side == "base" {
            git_steps(top, &[before]);
        }
    }
}

fn save(path: &Path, content: &[u8]) -> Duration {
    timed(|| {
        File::create(path)
            .and_then(|mut file| file.write_all(content).and_then(|()| file.sync_data()))
            .unwrap()
    })
    .0
}

pub fn compare(backing: &Path, scratch: &Path, rounds: usize) {
    let mounted = Mounted::new(Contender::Ours, backing, scratch);
    let folder = mounted.folder.join("../../conflicts/corpus");
    println!(
        "\n| ms | `git diff --diff-filter=U` | first `index.md` | `index.md` again | `ls` | one resolution | a plain write and fsync |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for blocks in [2000, 20_000] {
        diverge(backing, blocks / FILES);
        let mut columns: [Vec<Duration>; 6] = Default::default();
        for _ in 0..rounds {
            assert!(!git(backing).args(["merge", "topic"]).output().unwrap().status.success());
            run(&mut std::process::Command::new("sync"));
            columns[0].push(timed(|| run(git(backing).args(["diff", "--diff-filter=U"]))).0);
            for column in &mut columns[1..3] {
                let (time, index) = timed(|| fs::read_to_string(folder.join("index.md")).unwrap());
                assert_eq!(index.matches(": lines ").count(), blocks);
                column.push(time);
            }
            columns[3]
                .push(timed(|| assert_eq!(fs::read_dir(&folder).unwrap().count(), blocks + 2)).0);
            let sample = fs::read(backing.join("conflicted/0")).unwrap();
            for number in (1..=blocks).step_by(blocks / RESOLUTIONS) {
                columns[4].push(save(&folder.join(format!("{number}/block")), b"@theirs"));
                columns[5].push(save(&mounted.scratch.join("plain"), &sample));
            }
            git_steps(backing, &["reset --hard"]);
        }
        let cells = columns.map(|times| milliseconds(median(times).unwrap()));
        println!("| {blocks} blocks | {} |", cells.join(" | "));
    }
}
