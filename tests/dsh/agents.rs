use serde_json::{Value, json};

use crate::support::{World, names, read};
use crate::{drive, driver, edit_file, outside, read_file, tool, write_file};

pub fn spawn(label: &str) -> Value {
    let prompt = format!("<{label}>");
    tool("subagent", json!({"description": label, "prompt": prompt, "run_in_background": false}))
}

pub fn session(label: &str, steps: Value) -> Value {
    json!({"match": format!("<{label}>"), "steps": steps})
}

/// The output and the status of the sub-agent with this label.
fn labelled(world: &World, label: &str) -> (String, Value) {
    let files = |id: String| {
        let folder = world.mount.join("agents").join(id);
        let status: Value = serde_json::from_str(&read(folder.join("status.json"))).unwrap();
        (read(folder.join("output.md")), status)
    };
    let mut all = names(world.mount.join("agent:")).into_iter().map(files);
    all.find(|(_, status)| status["label"] == label).unwrap()
}

#[test]
fn a_parent_reads_a_childs_answer_and_finds_a_word_of_a_grandchilds() {
    for workspace in ["", "roots/app"] {
        let (world, app, _) = World::with_root();
        let note = app.join("note.md").display().to_string();
        let script = json!({
            "steps": [
                spawn("child"),
                tool("grep", json!({"pattern": "quince", "path": world.mount.join("agents")})),
                read_file(world.mount.join("agents/index.md").to_str().unwrap()),
                read_file("agent://{{subagent}}"),
                write_file("agent://{{subagent}}", "mine"),
                read_file("agent://{{subagent}}?q=.a"),
            ],
            "sessions": [
                session("child", json!([
                    write_file(&note, "a"),
                    edit_file("absent.md", "a", "b"),
                    spawn("grandchild"),
                    {"reasoning": "Let me think.", "text": "Pears.", "usage": {"input": 5, "cached": 9}},
                ])),
                session("grandchild", json!([{"text": "A quince."}])),
            ],
        });
        let calls = drive(&world, &world.mount.join(workspace), &script);
        calls[1].gave("output.md").gave("A quince.");
        calls[2].gave("completed, `child`").gave("completed, `grandchild`");
        assert!(!calls[3].gave("Pears.").text.contains("think"));
        calls[4].failed("EROFS");
        calls[5].failed("EINVAL");

        let (child, grandchild) = (labelled(&world, "child").1, labelled(&world, "grandchild").1);
        assert_eq!((&child["files"], &grandchild["parent"]), (&json!([note]), &child["id"]));
        let usage = json!({
            "input_tokens": 305, "output_tokens": 40, "cache_read_tokens": 9, "total_tokens": 345,
        });
        assert_eq!(child["usage"], usage);
    }
}

#[test]
fn a_killed_subagent_is_unfinished_and_a_failed_one_gives_its_error() {
    let (world, app, _) = World::with_root();
    let script = json!({
        "steps": [spawn("failed"), spawn("killed")],
        "sessions": [
            session("failed", json!([{"status": 400, "text": "no such model"}])),
            session("killed", json!([{"text": "So far it", "hang": true}])),
        ],
    });
    let mut driving = driver(&world, &app, &script).spawn().unwrap();
    let has_streamed = "until grep -rq 'So far it' agents; do sleep 0.05; done";
    world.sh(&world.mount, has_streamed).ok();
    let child_of = |pid: &str| read(format!("/proc/{pid}/task/{pid}/children")).trim().to_owned();
    let dsh = child_of(&child_of(&driving.id().to_string()));
    world.sh(&world.home, &format!("kill -KILL {dsh}")).ok();
    driving.wait().unwrap();

    let (output, status) = labelled(&world, "failed");
    assert_eq!((&*output, &status["state"]), ("", &json!("error")));
    assert!(status["error"].as_str().unwrap().contains("no such model"));
    let (output, status) = labelled(&world, "killed");
    assert_eq!((&*output, &status["state"]), ("So far it", &json!("unfinished")));
}

#[test]
fn a_second_turn_replaces_the_answer_and_a_fork_inherits_nothing() {
    let (world, app, _) = World::with_root();
    let index = world.mount.join("agents/index.md");
    let wait_for = |answer: &str| {
        let (agents, index) = (world.mount.join("agents"), index.display());
        let is_done =
            format!("grep -rq {answer} {agents:?} && grep -q 'completed, .twice' {index}");
        outside(&format!("until {is_done}; do sleep 0.05; done"))
    };
    let script = json!({
        "steps": [
            tool("subagent", json!({"description": "twice", "prompt": "<twice>"})),
            wait_for("First"),
            tool("send_message", json!({"subagent_id": "{{subagent}}", "message": "More."})),
            wait_for("Second"),
        ],
        "sessions": [
            session("fork", json!([{"status": 400}])),
            session("twice", json!([
                {"text": "First."},
                tool("subagent_fork", json!({"description": "fork", "prompt": "<fork>"})),
                {"text": "Second."},
            ])),
        ],
    });
    drive(&world, &app, &script);
    let (output, status) = labelled(&world, "twice");
    assert_eq!((&*output, &status["turns"]), ("Second.", &json!(2)));
    assert_eq!(status["usage"]["total_tokens"], 330);

    let (output, status) = labelled(&world, "fork");
    assert_eq!((&*output, &status["provider"]), ("", &json!("fork")));
    assert_eq!((&status["turns"], &status["usage"]["total_tokens"]), (&json!(1), &json!(0)));
    let workspace = world.home.join(".dsh/sessions").read_dir().unwrap().next().unwrap().unwrap();
    let log = workspace.path().join(status["id"].as_str().unwrap()).join("session.jsonl.zstd");
    let rows = zstd::decode_all(std::fs::File::open(log).unwrap()).unwrap();
    assert!(String::from_utf8(rows).unwrap().contains("First."), "the fork had no seed");
}
