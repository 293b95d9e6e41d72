//! The benchmark: the same work on a plain folder, through dsh-vfs and through its peers.
//!
//! Every contender must give the same answers. The corpus is copied first, and left untouched.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agents;
mod conflicts;
mod contenders;
mod corpus;
mod github;
mod lag;
mod leases;
mod processes;
mod report;
mod runs;
#[path = "../support/mod.rs"]
mod support;
mod ways;
mod work;

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use clap::Parser;

use self::contenders::{Contender, Mounted};
use self::report::Results;
use self::work::Work;

/// Compares dsh-vfs with a plain folder, bindfs and mergerfs
#[derive(Parser)]
struct Arguments {
    /// Any folder. Without one, only the rows that make their own input run
    corpus: Option<PathBuf>,
    /// Repeat the corpus, with each file cut to 2 kB, up to this many files
    #[arg(long, requires = "corpus")]
    files: Option<usize>,
    /// How many times each contender is mounted afresh
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// Run only the rows whose name contains one of these
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// The ripgrep to search with
    #[arg(long, default_value = "rg")]
    rg: PathBuf,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

pub fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    // ripgrep exits with 1 when nothing matches, and says nothing.
    let is_fine =
        output.status.success() || output.status.code() == Some(1) && output.stderr.is_empty();
    assert!(is_fine, "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn main() {
    let arguments = Arguments::parse();
    let is_chosen = |name: &str| {
        arguments.only.is_empty() || arguments.only.iter().any(|only| name.contains(only))
    };
    if is_chosen("github") {
        github::compare(&arguments.rg);
    }
    if is_chosen("agents") {
        agents::compare(&arguments.rg, arguments.rounds);
    }
    if is_chosen("processes") {
        processes::compare(arguments.rounds);
    }
    if is_chosen("ways") {
        ways::compare();
    }
    let Some(corpus) = &arguments.corpus else {
        if is_chosen("runs") {
            runs::compare(None);
        }
        return;
    };
    let scratch = tempfile::Builder::new().prefix("dsh-vfs-bench-").tempdir_in("/var/tmp").unwrap();
    let backing = scratch.path().join("corpus");
    let files = corpus::prepare(corpus, &backing, arguments.files);
    let rows: Vec<_> = Work::ALL.into_iter().filter(|work| is_chosen(work.name())).collect();

    let mut results = Results::default();
    for round in 1..=arguments.rounds {
        for contender in Contender::available().filter(|_| !rows.is_empty() || is_chosen("lag")) {
            eprintln!("round {round}: {}", contender.name());
            let start = Instant::now();
            let mounted = Mounted::new(contender, &backing, scratch.path());
            if contender != Contender::Native {
                results.add_time("mount until first answer", contender, start.elapsed());
            }
            let idle = mounted.resident_bytes();
            for work in &rows {
                for (time, answer) in work.measure(&mounted, &arguments.rg) {
                    results.add_time(work.name(), contender, time);
                    results.check_answer(work.name(), contender, answer);
                }
                if let (Work::Find, Some(idle), Some(busy)) = (work, idle, mounted.resident_bytes())
                {
                    results.add_memory(idle, busy.saturating_sub(idle) / files as u64);
                }
            }
            if contender == Contender::Ours && is_chosen("lag") {
                results.lags.extend(lag::measure(&mounted));
            }
        }
    }
    println!("{files} files, medians of {} rounds\n\n{results}", arguments.rounds);
    if is_chosen("runs") {
        runs::compare(Some(&backing));
    }
    if is_chosen("conflicts") {
        conflicts::compare(&backing, scratch.path(), arguments.rounds);
    }
    if is_chosen("leases") {
        leases::compare(&backing, scratch.path(), arguments.rounds);
    }
}
