//! What a step costs beyond DSH's own time, and reading many runs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use crate::report::{median, milliseconds};
use crate::support::model::{Model, program};
use crate::support::{World, read, write};
use crate::work::timed;

const STEPS: u32 = 12;

/// Each step changes a file. A script around DSH notes when it starts and ends.
fn overhead(world: &World, process: &str, workspace: &Path) -> (Duration, String) {
    write(world.home.join("times"), "");
    let words =
        ["run", "start", process, "--wait", "--json", "--workspace", workspace.to_str().unwrap()];
    let run = world.cli(words).json();
    let time = |key: &str| run[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let times: Vec<u64> =
        read(world.home.join("times")).lines().map(|it| it.parse().unwrap()).collect();
    let own = Duration::from_nanos(times.chunks(2).map(|pair| pair[1] - pair[0]).sum());
    let whole = time("updated").duration_since(time("created")).unsigned_abs();
    ((whole - own) / STEPS, run["id"].as_str().unwrap().into())
}

pub fn compare(corpus: Option<&Path>) {
    let mut world = World::new();
    let change = json!({"tool": "bash", "args": {"command": "date +%N >> changed", "description": "Change"}});
    let verdict = json!({"text": r#"{"score": 90, "reason": "Good."}"#});
    let rules =
        [("You are the reviewer", 1000, json!([verdict])), ("one step", 1000, json!([change]))];
    let _model = Model::start(&mut world, &rules);
    let clock = "date +%s%N >> ~/times";
    world.stand_in_for("dsh", &format!("{clock}; {} \"$@\"; {clock}", program("dsh").display()));
    world.cli(["mount"]).ok();
    for (name, gates) in [("plain", json!([])), ("reviewed", json!([{"min_score": 60}]))] {
        let steps: Vec<_> =
            (0..STEPS).map(|index| json!({"id": format!("s{index}"), "gates": gates})).collect();
        let process = json!({"process": {"name": name}, "phases": [{"id": "p", "links": steps}]});
        write(world.mount.join(format!("processes/my/{name}.yaml")), process.to_string());
    }
    let small = world.folder("small");
    world.sh(&small, "git init -q; touch $(seq 100); git add .; git commit -qm first").ok();

    println!("\n| Runs | ms |\n|---|--:|");
    let (time, id) = overhead(&world, "plain", &small);
    println!("| a step beyond DSH's time, 100 files | {} |", milliseconds(time));
    let row = |name: &str, process: &str, workspace: &Path| {
        println!("| {name} | {} |", milliseconds(overhead(&world, process, workspace).0));
    };
    row("a step and its review, 100 files", "reviewed", &small);
    if let Some(corpus) = corpus {
        row("a step in the corpus", "plain", corpus);
        row("a step and its review in the corpus", "reviewed", corpus);
    }
    for count in [1000, 10_000] {
        world.copy_run(&id, count);
        let index = || timed(|| fs::read(world.mount.join("runs/index.md")).unwrap()).0;
        println!("| `index.md` of {count}, straight after the mount | {} |", milliseconds(index()));
        println!(
            "| `index.md` of {count} | {} |",
            milliseconds(median((0..21).map(|_| index())).unwrap())
        );
        let list = |_| timed(|| world.cli(["run", "list"]).ok()).0;
        println!(
            "| `run list` of {count} | {} |",
            milliseconds(median((0..11).map(list)).unwrap())
        );
    }
}
