//! A search of all sub-agents' outputs, against `zstd -dc` of their logs.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::report::{median, milliseconds};
use crate::run;
use crate::support::World;
use crate::support::logs::{Log, ended, frame, message, said, started};
use crate::work::timed;

const CHILDREN_OF_A_SESSION: usize = 5;
const LARGE_LOG_BYTES: usize = 500_000_000;

/// Passages of this project's own source, which compresses as a tool's result does.
struct Prose(String, usize);

impl Prose {
    fn new() -> Self {
        let mut sources = Command::new("sh");
        sources.args(["-c", "cat src/*/*.rs"]).current_dir(env!("CARGO_MANIFEST_DIR"));
        Self(String::from_utf8(run(&mut sources)).unwrap().replace(|c: char| !c.is_ascii(), ""), 0)
    }

    fn take(&mut self, bytes: usize) -> String {
        self.1 = (self.1 + 7919 + bytes) % (self.0.len() - bytes);
        self.0[self.1..][..bytes].to_owned()
    }
}

/// A prompt, and steps that each stream three batches of reasoning and then read 6 kB.
fn work(log: &mut Log, steps: usize, prose: &mut Prose) -> Vec<u8> {
    let prompt = ("request/header", json!({"system": prose.take(30_000)}));
    let mut bytes = log.batch(started("Look into it").into_iter().chain([prompt]));
    for step in 0..steps {
        let mut reasoning = String::new();
        for _ in 0..3 {
            let texts: Vec<_> = (0..40).map(|_| prose.take(5)).collect();
            reasoning.extend(texts.iter().map(String::as_str));
            bytes.extend(
                log.batch([("reasoning-chunks", json!({"dt": vec![5; 39], "texts": texts}))]),
            );
        }
        let call = json!({"callId": step.to_string(), "name": "read", "arguments": "{}"});
        let block = json!({"type": "reasoning", "text": reasoning});
        bytes.extend(log.batch([
            ("assistant/chunk", json!({"chunk": {"type": "block-end", "block": block}})),
            message(json!([block, {"type": "tool-call"}])),
            ("tool/call", call),
        ]));
        bytes.extend(log.batch([("tool/result", json!({"message": {"text": prose.take(6000)}}))]));
    }
    bytes
}

fn measure(count: usize, steps: usize, rg: &Path, rounds: usize) {
    let (world, mut prose, mut body) = (World::new(), Prose::new(), Vec::new());
    for index in 0..count {
        let parent = format!("session-{}", index / CHILDREN_OF_A_SESSION);
        if index % CHILDREN_OF_A_SESSION == 0 {
            Log::new(&world.home, &parent, None);
        }
        let mut log = Log::new(&world.home, &format!("agent-{index}"), Some(&parent));
        if index % 100 == 0 {
            body = work(&mut log, steps, &mut prose);
        }
        log.append_raw(&body);
        log.append([said(&(prose.take(1500) + " zebra")), ended("completed")]);
    }
    run(&mut Command::new("sync"));
    let logs = world.home.join(".dsh/sessions/--w--");
    let unpack = || {
        let mut zstd = Command::new("sh");
        zstd.args(["-c", "exec zstd -dcq agent-*/*"]).current_dir(&logs);
        timed(|| assert!(zstd.stdout(Stdio::null()).status().unwrap().success())).0
    };
    let search = || {
        let mut rg = Command::new(rg);
        let (time, found) = timed(|| run(rg.args(["-l", "zebra"]).arg(world.mount.join("agents"))));
        assert_eq!(found.iter().filter(|byte| **byte == b'\n').count(), count);
        time
    };
    let mut peak = 0;
    let round = |_| {
        let peer = unpack();
        world.cli(["mount"]).ok();
        let times = [peer, search(), search()];
        peak = world.peak_bytes();
        world.cli(["unmount"]).ok();
        times
    };
    let times: Vec<_> = (0..rounds).map(round).collect();
    let [peer, first, second] = [0, 1, 2].map(|at| median(times.iter().map(|it| it[at])).unwrap());
    let kilobytes = zstd::decode_all(&body[..]).unwrap().len() / 1000;
    let ([a, b, c], megabytes) = ([peer, first, second].map(milliseconds), peak / 1_000_000);
    let [d, e] = [first, second].map(|ours| peer.div_duration_f64(ours));
    println!("| {count} | {kilobytes} | {a} | {b} | {c} | {d:.2} | {e:.1} | {megabytes} |");
}

fn measure_one_log() {
    let (world, mut prose) = (World::mounted(), Prose::new());
    let mut log = Log::new(&world.home, "large", Some("parent"));
    let body = work(&mut log, 100, &mut prose);
    let text = zstd::decode_all(&body[..]).unwrap();
    (0..LARGE_LOG_BYTES / text.len()).for_each(|_| log.append_raw(&body));
    log.append_raw(&frame(&text));
    let output = world.mount.join("agents/parent/large/output.md");
    let first = timed(|| fs::read(&output).unwrap()).0;
    let lag = |round: usize| -> Duration {
        log.append([said(&round.to_string())]);
        timed(|| while fs::read_to_string(&output).unwrap() != round.to_string() {}).0
    };
    let slowest = (0..200).map(lag).max().unwrap();
    println!(
        "\nA 500 MB log is read in {} ms and {} MB. The slowest of 200 appends showed in {} ms.",
        milliseconds(first),
        world.peak_bytes() / 1_000_000,
        milliseconds(slowest)
    );
}

pub fn compare(rg: &Path, rounds: usize) {
    println!(
        "\n| Logs | kB each | `zstd -dc`, ms | First grep | Second grep | zstd ÷ first | zstd ÷ second | Peak MB |"
    );
    println!("|{}", "--:|".repeat(8));
    for (count, steps) in [(2000, 2), (2000, 40), (20_000, 2), (20_000, 40)] {
        measure(count, steps, rg, rounds);
    }
    measure_one_log();
}
