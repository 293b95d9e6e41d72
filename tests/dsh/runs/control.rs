use std::fs;

use serde_json::{Value, json};

use super::{REVIEWER, Scene, eventually, hangs, scores, trail};
use crate::support::{World, read, write};
use crate::{bash, drive, read_file, write_file};

const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

#[test]
fn a_stop_ends_every_process_of_the_step() {
    let stubborn = "trap '' TERM; setsid sleep 150 & touch started; sleep 150";
    let scene = Scene::new(&[(
        "(id `a`)",
        1,
        json!([{"text": "Working", "tool": "bash", "args": bash(stubborn)["args"]}]),
    )]);
    scene.define(json!([{"id": "a"}, {"id": "b"}]), json!({}));
    let id = scene.start();
    eventually(|| scene.app.join("started").exists());
    eventually(|| scene.show(&id)["usage"]["total_tokens"] != 0);
    let live = scene.show(&id);
    assert_eq!(
        (&*scene.file(&live, "steps/001-a/output.md"), &live["usage"]["total_tokens"]),
        ("Working", &json!(110))
    );
    assert!(scene.survivors() >= 3);
    scene.cli(&["delete", &id]).refused("has not ended");
    let run = scene.wait(&["stop", &id], 1);
    assert_eq!(
        (&run["status"], &*trail(&run), scene.survivors()),
        (&json!("stopped"), "a:abandoned", 0)
    );
    assert_eq!(
        (&run["usage"]["total_tokens"], &run["attempts"][0]["artifacts"][0]["path"]),
        (&json!(110), &json!("started"))
    );
    scene.cli(&["resume", &id]).refused("which is stopped");
    scene.cli(&["delete", &id[4..9]]).ok();
    assert_eq!(scene.cli(&["list", "--json"]).json(), json!([]));
}

#[test]
fn a_pause_lets_the_step_and_its_gate_finish_and_runs_queue_in_order() {
    let rules = [(REVIEWER, 1, scores(80, "")), ("(id `a`)", 1, json!([bash(UNTIL_GO)]))];
    let scene = Scene::configured("runs: {at_once: 1}", &rules);
    scene.define(json!([{"id": "a", "gates": [{}]}, {"id": "b", "prompt": "FROZEN"}]), json!({}));
    let first = scene.start();
    scene.define(json!([{"id": "other"}]), json!({}));
    let later = [scene.start(), scene.start(), scene.start()];
    assert!(later.iter().all(|id| scene.show(id)["status"] == "queued"));
    scene.wait(&["pause", &later[1]], 3);
    eventually(|| !scene.prompts().is_empty());
    assert_eq!(scene.cli(&["pause", &first, "--json"]).json()["pausing"], true);
    write(scene.app.join("go"), "");
    let paused = scene.wait(&["show", &first], 3);
    assert_eq!((&paused["status"], &*trail(&paused)), (&json!("paused"), "a:done"));
    assert_eq!(paused["step"], "b", "it is the one that a skip would act on");
    let [third, second] =
        [2, 0].map(|index| scene.wait(&["show", &later[index]], 0)["attempts"][0].clone());
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(time(&second["finished"]) < time(&third["started"]));
    assert_eq!(
        (trail(&scene.wait(&["resume", &first], 0)), trail(&scene.show(&later[1]))),
        ("a:done b:done".into(), "".into())
    );
    assert!(scene.prompts().last().unwrap().contains("FROZEN"));
}

#[test]
fn after_a_crash_a_run_goes_on_without_repeating_a_finished_step() {
    let scene = Scene::new(&[
        (REVIEWER, 1, json!([bash("true"), {"text": "Hmm", "hang": true}])),
        (REVIEWER, 1, scores(80, "")),
        ("(id `b`)", 1, json!([bash("touch half"), {"text": "Half", "hang": true}])),
    ]);
    scene.define(
        json!([{"id": "a"}, {"id": "b", "gates": [{}]}]),
        json!({"limits": {"max_step_executions": 2}}),
    );
    let id = scene.start();
    scene.await_output(&id, "Half");
    scene.world.crash();
    eventually(|| scene.survivors() == 0);
    scene.world.cli(["mount"]).ok();
    eventually(|| scene.show(&id)["attempts"][2]["gate_usage"]["total_tokens"] == 110);
    scene.world.crash();
    scene.world.cli(["mount"]).ok();
    let run = scene.wait(&["show", &id], 0);
    assert_eq!(
        (&*trail(&run), &run["usage"]["total_tokens"]),
        ("a:done b:abandoned b:done", &json!(550))
    );
    assert_eq!(run["attempts"][1]["artifacts"][0]["path"], "half");
    assert_eq!(scene.prompts().iter().filter(|prompt| prompt.contains("(id `a`)")).count(), 1);
}

#[test]
fn a_run_is_paused_by_an_unmount_and_by_a_daemon_with_another_account() {
    let scene = Scene::new(&[("(id `a`)", 2, hangs("Half"))]);
    scene.define(json!([{"id": "a"}]), json!({}));
    let id = scene.start();
    scene.await_output(&id, "Half");
    scene.world.cli(["unmount"]).ok();
    assert_eq!(scene.survivors(), 0);
    let mount = || scene.world.sh(&scene.world.home, "DEEPSEEK_API_KEY=another dsh-vfs mount").ok();
    mount();
    assert_eq!(scene.wait(&["show", &id], 3)["message"], "the tree was unmounted");
    scene.cli(&["resume", &id]).ok();
    scene.await_output(&id, "Half");
    scene.world.crash();
    scene.world.cli(["unmount"]).ok();
    mount();
    assert_eq!(scene.wait(&["show", &id], 3)["status"], "paused");
    assert_eq!(trail(&scene.wait(&["resume", &id], 0)), "a:abandoned a:abandoned a:done");
}

#[test]
fn after_a_crash_no_step_gets_other_variables_than_its_shell_gave() {
    let note = |end: Value| json!([bash("echo $TARGET >> targets"), end]);
    let half = json!({"text": "Half", "hang": true});
    let scene =
        Scene::new(&[("(id `a`)", 3, note(half)), ("(id `a`)", 1, note(json!({"text": "."})))]);
    scene.define(json!([{"id": "a"}]), json!({}));
    let with = |target: &str, words: &str| {
        scene.world.sh(&scene.app, &format!("TARGET={target} dsh-vfs {words}"))
    };
    let id = with("first", "run start p --json").json()["id"].as_str().unwrap().to_owned();
    let crash_and_mount_with = |target| {
        scene.await_output(&id, "Half");
        scene.world.crash();
        with(target, "mount").ok();
    };
    crash_and_mount_with("first");
    crash_and_mount_with("other");
    assert_eq!(scene.wait(&["show", &id], 3)["status"], "paused");
    with("second", &format!("run resume {id}")).ok();
    crash_and_mount_with("first");
    assert_eq!(scene.wait(&["show", &id], 3)["status"], "paused");
    with("third", &format!("run resume {id} --wait")).ok();
    assert_eq!(read(scene.app.join("targets")), "first\nfirst\nsecond\nthird\n");
}

#[test]
fn a_sandboxed_agent_reads_runs_but_cannot_start_or_steer_one() {
    let scene = Scene::new(&[]);
    scene.define(json!([{"id": "a", "gates": [{"type": "human_approval"}]}]), json!({}));
    let run = scene.wait(&["start", "p"], 3);
    let id = run["id"].as_str().unwrap();
    let script = json!([
        read_file(&format!("runs/{id}/status.md")),
        bash(&format!("dsh-vfs run show {id}")),
        write_file(&format!("runs/{id}/run.json"), "{}"),
        bash("dsh-vfs run start p"),
        bash(&format!("dsh-vfs run approve {id}")),
        bash(&format!("dsh-vfs run skip {id}")),
        bash("dsh-vfs process generate x --yes"),
    ]);
    let calls = drive(&scene.world, &scene.world.mount, &script);
    calls[..2].iter().for_each(|call| _ = call.gave("is awaiting"));
    assert!(calls[2].is_error);
    calls[3..].iter().for_each(|call| _ = call.gave("only the user may do this"));
    assert_eq!((scene.cli(&["list"]).ok().lines().count(), scene.show(id)), (1, run));
}

#[test]
fn what_a_run_lacks_is_reported_before_it_starts() {
    let world = World::mounted();
    let start = |more: &str| world.sh(&world.folder("app"), &format!("dsh-vfs run start {more}"));
    start("absent").refused("no Process is called");
    write(
        world.folder(".ntd/processes").join("empty.yaml"),
        "process: {name: empty}\nphases: [{id: a}]",
    );
    start("empty").refused("has no steps");
    write(world.home.join(".ntd/processes/bad.yaml"), "process: {name: bad}");
    start("bad").refused("missing_phases");
    world
        .sh(&world.home, "PATH=/none $(command -v dsh-vfs) run start bug-fix")
        .refused("\"dsh\" was not found");
    world.stand_in_for("dsh", "echo 'it is broken' >&2");
    start("bug-fix").refused("no API key");
    write(world.home.join(".dsh/.credentials.yaml"), "DEEPSEEK_API_KEY: k\n");
    start("bug-fix --workspace absent").refused("cannot be the workspace");
    start("bug-fix --workspace ~").refused("approve its own gates");
    start("bug-fix --worktree").refused("git checkout in a root");
    assert!(read(world.mount.join("runs/index.md")).starts_with("# Runs: 0"));
    // It exits with 0, having done nothing.
    let ran = start("bug-fix --wait");
    assert!(
        ran.code == Some(1) && ran.stdout.contains("before its turn did: it is broken"),
        "{ran:?}"
    );

    world.cli(["unmount"]).ok();
    let record = fs::read_dir(world.state.join("runs"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("run.json");
    write(&record, "{");
    world.cli(["mount"]).ok();
    assert!(read(world.mount.join("runs/index.md")).contains("is damaged") && read(record) == "{");
}

#[test]
fn a_stop_holds_through_a_crash() {
    let scene =
        Scene::new(&[("(id `a`)", 1, json!([bash("trap '' TERM; touch started; sleep 150")]))]);
    scene.define(json!([{"id": "a"}, {"id": "b"}]), json!({}));
    let id = scene.start();
    eventually(|| scene.app.join("started").exists());
    std::thread::scope(|scope| {
        scope.spawn(|| scene.cli(&["stop", &id]));
        eventually(|| {
            scene.show(&id)["stopping"] == true || scene.show(&id)["status"] == "stopped"
        });
        scene.world.crash();
    });
    scene.world.cli(["mount"]).ok();
    assert_eq!(
        (trail(&scene.wait(&["show", &id], 1)), scene.survivors()),
        ("a:abandoned".into(), 0)
    );
}
