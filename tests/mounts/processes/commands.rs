use std::thread;

use super::{Scene, broken, process};
use crate::support::{names, read, write};

#[test]
fn of_sixteen_saves_on_one_version_exactly_one_wins() {
    let scene = Scene::new();
    scene.plant("processes/team/a.yaml", process("a"));
    let base = scene.cli("show a --json").json()["hash"].as_str().unwrap().to_owned();
    let save = |index: usize| {
        write(scene.world.home.join(format!("v{index}")), process(&format!("v{index}")));
        scene.cli(&format!("save team/a v{index} --base {base}"))
    };
    let ran: Vec<_> = thread::scope(|scope| {
        let savers: Vec<_> = (0..16).map(|index| scope.spawn(move || save(index))).collect();
        savers.into_iter().map(|saver| saver.join().unwrap()).collect()
    });
    let (won, lost): (Vec<_>, Vec<_>) =
        ran.into_iter().enumerate().partition(|(_, it)| it.code == Some(0));
    assert_eq!(
        (won.len(), read(scene.real.join("team/a.yaml"))),
        (1, process(&format!("v{}", won[0].0)))
    );
    lost.into_iter().for_each(|(_, ran)| ran.refused("--overwrite"));
    assert_eq!(names(scene.real.join("team")), ["a.yaml"]);
}

#[test]
fn an_outdated_save_gets_409_and_can_overwrite() {
    let scene = Scene::new();
    write(scene.world.home.join("new"), process("new"));
    let base = scene.cli("save a new --json").json()["hash"].as_str().unwrap().to_owned();
    scene.plant("processes/a.yaml", process("outside"));
    scene.cli("save a new").refused("exists already");
    let body = serde_json::json!({"yaml": process("new"), "base": base});
    let (status, answer) = scene.world.api("PUT /api/processes/my/a.yaml", &body);
    assert_eq!((status, &answer["error"]["code"]), (409, &"conflict".into()));
    assert_eq!(read(scene.real.join("a.yaml")), process("outside"));
    let body = serde_json::json!({"yaml": broken("new"), "overwrite": true});
    let (status, answer) = scene.world.api("PUT /api/processes/a", &body);
    assert!(status == 400 && answer["error"]["details"][0].as_str().unwrap().contains("line 11"));
    scene.cli("save a new --overwrite").ok();
    assert_eq!(read(scene.real.join("a.yaml")), process("new"));
}

#[test]
fn a_save_by_name_replaces_the_file_that_show_found() {
    let scene = Scene::new();
    scene.plant("processes/team/a.yml", process("a"));
    write(scene.world.home.join("new"), process("a") + "# new\n");
    let base = scene.cli("show a --json").json()["hash"].as_str().unwrap().to_owned();
    assert_eq!(
        scene.cli(&format!("save a new --base {base} --json")).json()["id"],
        "my/team/a.yml"
    );
    scene.cli("save team/a new").refused("exists already");
    scene.cli("save a new --overwrite").ok();
    assert_eq!(scene.ids(""), ["my/team/a.yml"]);
}

#[test]
fn a_process_is_found_by_any_of_its_names_and_an_ambiguous_one_lists_the_candidates() {
    let scene = Scene::new();
    scene.plant(
        "processes/x/file.yaml",
        process("Named").replace("3f0c", "aaaa").replace("version", "category: Ops\n  version"),
    );
    scene.plant("processes/twin.yaml", process("twin"));
    scene.plant("bundled/processes/y/twin.yaml", process("twin"));
    let mounted = scene.my.join("x/file.yaml").display().to_string();
    let guid = "AAAA9a52-7d41-4b6e-9c18-52e7a0d4b911";
    for name in [
        "file",
        "file.yaml",
        "x/file",
        "Named",
        "the named",
        "user:x/file.yaml",
        "my/x/file",
        guid,
        &mounted,
    ] {
        assert_eq!(
            scene.world.cli(["process", "show", name, "--json"]).json()["id"],
            "my/x/file.yaml"
        );
    }
    scene.cli("show twin").refused("  my/twin.yaml\n  builtin/y/twin.yaml\n");
    scene.cli("show builtin/twin").ok();
    scene.cli("show absent").refused("no Process is called");
    assert_eq!(scene.cli("show my/twin --yaml").ok(), process("twin"));
    assert_eq!(scene.ids("--library builtin"), ["builtin/y/twin.yaml"]);
    assert_eq!([scene.ids("--category ops"), scene.ids("NAMED")], [["my/x/file.yaml"]; 2]);
}

#[test]
fn the_skeleton_and_the_templates_are_clean() {
    let scene = Scene::new();
    let mut guids = Vec::new();
    for words in
        ["007", "lightweight-task", "team/fix --template bug-fix", "f --template planned-feature"]
    {
        let made = scene.cli(&format!("new {words} --json")).json();
        assert_eq!(
            (&made["errors"], &made["warnings"]),
            (&serde_json::json!([]), &serde_json::json!([]))
        );
        guids.push(made["guid"].to_string());
    }
    assert!(guids.iter().all(|guid| guids.iter().filter(|other| *other == guid).count() == 1));
    assert!(read(scene.real.join("007.yaml")).contains("name: \"007\"\n"));
    let overview = read(scene.my.join("lightweight-task.md"));
    assert!(
        overview.contains("- `verify` → the end; if a gate fails → `implement` (max_rework 2)")
    );
    assert!(overview.contains("- Gate: review (ai_criteria_review, at least 70)"));
    scene.cli("new 007").refused("exists already");
}

#[test]
fn edits_keep_comments_and_layout() {
    let scene = Scene::new();
    let original =
        (process("b") + "        on_gate_fail:   'goto:work'  # again\n").replace('\n', "\r\n");
    scene.plant("bundled/processes/b.yaml", &original);
    let guid = scene.cli("copy b team/c --json").json()["guid"].as_str().unwrap().to_owned();
    let copied = original
        .replace("name: b", "name: c")
        .replace("3f0c9a52-7d41-4b6e-9c18-52e7a0d4b911", &guid);
    assert!(read(scene.real.join("team/c.yaml")) == copied && !original.contains(&guid));
    scene.cli("rename-step c work 写").ok();
    scene.cli("rename c d --display-name Dee").ok();
    let renamed =
        copied.replace("work", "写").replace("name: c", "name: d").replace("The b", "Dee");
    assert_eq!(
        (names(scene.real.join("team")), read(scene.real.join("team/d.yaml"))),
        (vec!["d.yaml".into()], renamed.clone())
    );
    scene.cli("copy d team/e").ok();
    scene.cli("rename d e").refused("exists already");
    scene.cli("rename-step d absent x").refused("no step has the id");
    let trashed = scene.cli("delete d --json").json();
    assert_eq!(read(trashed["trash_path"].as_str().unwrap()), renamed);
    assert_eq!(scene.ids("--library my"), ["my/team/e.yaml"]);
}
