//! GitHub's files, against one uncached request for each read, with 50 ms added to each request.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::report::{median, milliseconds};
use crate::run;
use crate::support::World;
use crate::support::github::{GitHub, TOKEN};
use crate::work::timed;

const DELAY: Duration = Duration::from_millis(50);
const MAX_AGE: Duration = Duration::from_secs(60);
const FILES_IN_THE_DIFF: usize = 40;
/// The uncached search is this many reads, scaled up.
const SAMPLED_READS: usize = 101;

fn uncached(github: &GitHub, target: &str, accept: &str) -> Duration {
    let host = github.url.trim_start_matches("http://");
    let request = format!(
        "GET {target} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: benchmark\r\nAccept: {accept}\r\n\
         Authorization: Bearer {TOKEN}\r\nConnection: close\r\n\r\n"
    );
    let (time, reply) = timed(|| {
        let (mut stream, mut reply) = (TcpStream::connect(host).unwrap(), String::new());
        stream
            .write_all(request.as_bytes())
            .and_then(|()| stream.read_to_string(&mut reply))
            .unwrap();
        reply
    });
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    time
}

fn measure(issues: usize, rg: &Path) {
    let github = GitHub::start();
    github.repo("o/r").fill(issues, 4, &"Some words of an ordinary comment. ".repeat(20));
    let pull = github.repo("o/r").pull("Change", FILES_IN_THE_DIFF);
    github.hub().delay = DELAY;
    let world = World::with_github(&github);
    world.cli(["mount"]).ok();
    world.add_clone("app", "https://github.com/o/r");
    let folder = world.mount.join("issues/o/r");
    let sample = || (0..SAMPLED_READS).map(|index| 1 + index * issues / SAMPLED_READS);
    let one_read = median(
        sample().map(|number| uncached(&github, &format!("/repos/o/r/issues/{number}"), "*/*")),
    )
    .unwrap();
    let diff_target = format!("/repos/o/r/pulls/{pull}");
    let diffs = (0..FILES_IN_THE_DIFF)
        .map(|_| uncached(&github, &diff_target, "application/vnd.github.diff"))
        .sum();
    github.take_requests();

    let row = |name: &str, time: Duration, peer: Duration| {
        let requests = github.take_requests();
        let unchanged = requests.iter().filter(|seen| seen.status == 304).count();
        let downloads = requests.iter().filter(|seen| seen.wants_diff).count();
        println!(
            "| {issues} | {name} | {} | {} | {unchanged} | {downloads} | {} | {:.1} |",
            milliseconds(time),
            requests.len(),
            milliseconds(peer),
            peer.div_duration_f64(time)
        );
    };
    // A fill that outlasts the wait is searched again until it is whole.
    let search = || {
        let matches = || {
            run(Command::new(rg).args(["--no-config", "--count", "remark [0-9]+.3"]).arg(&folder))
        };
        let is_whole = || matches().iter().filter(|byte| **byte == b'\n').count() == issues;
        timed(|| {
            while !is_whole() || fs::read(folder.join("index.md")).unwrap().starts_with(b">") {
                std::thread::sleep(Duration::from_millis(500));
            }
        })
        .0
    };
    let all_reads = one_read * issues as u32;
    row("first search", search(), all_reads);
    row("second search", search(), all_reads);
    let read =
        |number| timed(|| fs::read(folder.join(format!("{number}.md?comments=1"))).unwrap()).0;
    row("one cached read", median(sample().map(read)).unwrap(), one_read);
    let part = |index| fs::read(world.mount.join(format!("prs/o/r/{pull}/diff/{index}"))).unwrap();
    row(
        "40 files' diffs",
        timed(|| (1..=FILES_IN_THE_DIFF).for_each(|index| drop(part(index)))).0,
        diffs,
    );
    std::thread::sleep(MAX_AGE);
    row("search after an idle minute", search(), all_reads);
    println!(
        "| {issues} | the daemon's peak memory | {:.0} MB | | | | | |",
        world.peak_bytes() as f64 / 1e6
    );
}

pub fn compare(rg: &Path) {
    println!(
        "\n| Issues | Work | ms | Requests | 304s | Diff downloads | Uncached, ms | Uncached ÷ dsh-vfs |"
    );
    println!("|--:|---|--:|--:|--:|--:|--:|--:|");
    [1000, 10_000].into_iter().for_each(|issues| measure(issues, rg));
}
