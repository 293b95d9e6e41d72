use super::{ALWAYS, Scene, says};
use crate::support::{names, read};

fn answer(next: &str) -> serde_json::Value {
    let yaml = format!(
        "process:\n  name: made\nphases:\n- id: p\n  links:\n  - id: s\n    on_success: {next}\n"
    );
    says(&format!("Here it is:\n```yaml\n{yaml}```\nEnjoy."))
}

#[test]
fn a_process_is_repaired_previewed_and_saved_on_confirmation() {
    let scene = Scene::new(&[
        ("REQUIREMENT", 2, answer("nowhere")),
        ("REQUIREMENT", ALWAYS, answer("end")),
    ]);
    let library = scene.world.mount.join("processes/my");
    let made = scene
        .world
        .cli(["process", "generate", "REQUIREMENT", "--complexity", "light", "--yes", "--json"])
        .json();
    assert_eq!((&made["id"], &made["repairs"]), (&"my/made.yaml".into(), &2.into()));
    assert_eq!(read(library.join("made.yaml")), made["yaml"]);
    let prompts = scene.prompts();
    assert!(
        prompts[0].contains("3 to 6 steps")
            && prompts[1].contains("line 8: no step or phase has the id")
    );

    let preview = scene.world.cli(["process", "generate", "REQUIREMENT", "--name", "unasked"]).ok();
    assert!(
        preview.contains("on_success: end") && !preview.contains(made["guid"].as_str().unwrap())
    );
    for (reply, name) in [("n", "refused"), ("y", "confirmed")] {
        let ask = format!(
            "echo {reply} | script -qec 'dsh-vfs process generate REQUIREMENT --name {name}' /dev/null"
        );
        scene.world.sh(&scene.app, &ask).ok();
    }
    scene.world.cli(["process", "generate", "REQUIREMENT", "--yes"]).refused("exists already");
    let asked = scene.prompts().len();
    std::fs::copy(library.join("made.yaml"), library.join("short.yml")).unwrap();
    for taken in ["made", "short"] {
        let words = ["process", "generate", "REQUIREMENT", "--name", taken];
        scene.world.cli(words).refused("exists already");
    }
    assert_eq!(scene.prompts().len(), asked);
    assert!(read(library.join("confirmed.yaml")).contains("name: confirmed"));
    assert_eq!(names(&library), ["confirmed.yaml", "made.yaml", "short.yml"]);
}

#[test]
fn after_two_repairs_it_gives_up() {
    let scene = Scene::new(&[("REQUIREMENT", ALWAYS, answer("nowhere"))]);
    scene.world.cli(["process", "generate", "REQUIREMENT", "--yes"]).refused("dangling_flow");
    assert_eq!(
        (scene.prompts().len(), names(scene.world.mount.join("processes/my")).len()),
        (3, 0)
    );
}
