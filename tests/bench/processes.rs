//! Validating and listing Processes, through each way in.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::report::{median, milliseconds};
use crate::run;
use crate::support::{PROGRAM, World, write};
use crate::work::timed;

const TEMPLATE: &str = include_str!("../../src/processes/templates/planned-feature.yaml");

/// The template, with its last step repeated up to this size.
pub fn process(bytes: usize) -> String {
    let step = &TEMPLATE[TEMPLATE.find("      - id: build\n").unwrap()
        ..TEMPLATE.find("      - id: document").unwrap()];
    let mut text = TEMPLATE.replace("on_success: end", "on_success: next");
    while text.len() + step.len() + 20 < bytes {
        text += &step.replacen("build", &format!("s{}", text.len()), 1);
    }
    text
}

fn row(name: &str, samples: impl IntoIterator<Item = Duration>) {
    println!("| {name} | {} |", milliseconds(median(samples).unwrap()));
}

fn cli(world: &World, words: &[&str]) -> Duration {
    let mut command = Command::new(PROGRAM);
    timed(|| run(command.arg("process").args(words).env("HOME", &world.home))).0
}

pub fn compare(rounds: usize) {
    println!("\n| Processes | ms |\n|---|--:|");
    let world = World::mounted();
    for (name, bytes) in [("10 kB", 10_000), ("100 kB", 100_000), ("1 MiB", 1 << 20)] {
        let (text, file) = (process(bytes), world.home.join("a.yaml"));
        write(&file, &text);
        let by_api =
            |_| timed(|| world.request("POST /api/validate-process", "", text.as_bytes())).0;
        row(&format!("validate {name}, API"), (0..101).map(by_api));
        row(
            &format!("validate {name}, command"),
            (0..21).map(|_| cli(&world, &["validate", file.to_str().unwrap()])),
        );
        let save = |round| {
            timed(|| write(world.mount.join("processes/my/a.yaml"), format!("{text}#{round}"))).0
        };
        row(&format!("save {name}, tree, with fsync"), (0..21).map(save));
    }
    for count in [5000, 50_000] {
        let world = World::new();
        for index in 0..count {
            let folder = world.folder(format!(".ntd/processes/{}", index / 250));
            write(
                folder.join(format!("{index}.yaml")),
                process(4000).replace("Planned", &index.to_string()),
            );
        }
        let index = || timed(|| fs::read(world.mount.join("processes/index.md")).unwrap()).0;
        let api = || timed(|| world.request("GET /api/processes", "", b"")).0;
        let command = || cli(&world, &["list"]);
        let ways: [(&str, &dyn Fn() -> Duration); 3] =
            [("`index.md`", &index), ("API", &api), ("command", &command)];
        for (name, list) in ways {
            let cold = |_| {
                world.cli(["unmount"]).ok();
                world.cli(["mount"]).ok();
                list()
            };
            row(&format!("list {count} of 4 kB, cold, {name}"), (0..rounds).map(cold));
            row(&format!("list {count} of 4 kB, warm, {name}"), (0..11).map(|_| list()));
        }
    }
}
