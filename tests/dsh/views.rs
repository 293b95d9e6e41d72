//! Each view of the page, with nothing in it and with 500 items. `SCREENSHOTS` can name a folder for
//! the pictures that `views.mjs` takes.

use std::time::Duration;

use serde_json::{Value, json};

use crate::bash;
use crate::support::model::{Model, browse};
use crate::support::{Ran, World, write};

const ITEMS: usize = 500;
const PHASES: usize = 20;

fn draw(world: &World, args: &[&str]) {
    let faults = browse(world, include_str!("views.mjs"), args);
    if let Ok(folder) = std::env::var("SCREENSHOTS") {
        Ran::of(world.command("cp").args(["-RT", "shots", &folder])).ok();
    }
    assert!(faults.is_empty(), "{faults}");
}

/// Names are short, Chinese and overlong in turn.
fn name(index: usize) -> String {
    let stems = ["api", "数据平台", "a_very_long_name_that_has_no_place_to_break_at_all_anywhere"];
    format!("{}-{index}", stems[index % stems.len()])
}

/// It has one warning for each step, and waits for a person after the first.
fn long_process() -> Value {
    let step = |index: usize| {
        json!({
            "id": format!("s{index}"), "name": format!("Step {}", name(index)), "prompt": "Do it.", "colour": "red",
            "gates": [{"name": "sign-off", "type": "human_approval"}], "on_gate_fail": format!("s{}", index / 5 * 5),
        })
    };
    let phase = |index: usize| {
        let links: Vec<_> =
            (0..ITEMS / PHASES).map(|it| step(index * ITEMS / PHASES + it)).collect();
        json!({"id": format!("p{index}"), "name": name(index), "links": links})
    };
    json!({
        "process": {"name": "p", "display_name": "A long haul", "version": "1.0.0", "guid": "3f0c9a52-7d41-4b6e-9c18-52e7a0d4b911"},
        "phases": (0..PHASES).map(phase).collect::<Vec<_>>(),
    })
}

#[test]
fn each_view_is_drawn_with_nothing_in_it() {
    let world = World::mounted();
    draw(&world, &["empty"]);
    write(world.folder(".ntd/processes").join("p.yaml"), "process:\n  name: p\n");
    draw(&world, &["stepless"]);
}

#[test]
fn each_view_is_drawn_with_500_items() {
    let mut world = World::lasting(Duration::from_secs(1200));
    let work = json!([bash(&format!("for n in $(seq {ITEMS}); do echo $n > file-$n; done")), {"text": "All made."}]);
    let _model = Model::start(&mut world, &[("(id `s0`)", 1, work)]);
    let init = "git init -q; git commit -qm first --allow-empty; dsh-vfs mount --root .";
    world.sh(&world.folder("folders/app"), init).ok();
    let library = world.folder(".ntd/processes");
    write(library.join("p.yaml"), serde_json::to_string_pretty(&long_process()).unwrap());
    for index in 1..ITEMS {
        let root = json!({"path": world.folder(format!("folders/{}", name(index))), "read_only": index % 4 == 0});
        let added = world.request("POST /api/roots", world.proof(), root.to_string().as_bytes());
        assert!(added.0 < 300, "{added:?}");
        let steps =
            if index % 4 == 0 { json!([]) } else { json!([{"id": "a", "links": [{"id": "b"}]}]) };
        let process = json!({"process": {"name": name(index)}, "phases": steps});
        write(library.join(format!("{}.yaml", name(index))), process.to_string());
    }
    for index in 0..=ITEMS {
        let slug = name(index).replace("数据平台", "fix/data");
        let (_, lease) = world.api(
            "POST /api/worktrees",
            &json!({"slug": slug, "root": "app", "owner": name(index + 1)}),
        );
        if index % 4 == 1 {
            write(format!("{}/{}.md", lease["path"].as_str().unwrap(), name(index)), "Work.");
        }
    }
    world.cli(["worktree", "remove", &name(0), "--root", "app"]).ok();
    let start = [
        "run",
        "start",
        "p",
        "--workspace",
        "folders/app",
        "--input",
        &name(2),
        "--wait",
        "--json",
    ];
    let run: Value = serde_json::from_str(&world.cli(start).stdout).unwrap();
    let id = run["id"].as_str().unwrap();
    world.copy_run(id, ITEMS - 1);
    draw(&world, &["full", id]);
}
