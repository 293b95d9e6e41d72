//! Runs of Processes. Each answer of the model costs 110 tokens unless its script says otherwise.

mod control;
mod flow;
mod generate;
mod workspace;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::model::Model;
use crate::support::{Ran, World, comes_true_within, read, write};

const REVIEWER: &str = "You are the reviewer";
const ALWAYS: usize = 1000;

struct Scene {
    world: World,
    model: Model,
    /// A repository that is a root.
    app: PathBuf,
}

/// Leaves time for DSH to start more than once on a busy machine.
#[track_caller]
fn eventually(condition: impl FnMut() -> bool) {
    assert!(comes_true_within(Duration::from_secs(120), condition), "the run never got there");
}

fn says(text: &str) -> Value {
    json!([{"text": text}])
}

fn scores(score: u8, reason: &str) -> Value {
    says(&json!({"score": score, "reason": reason}).to_string())
}

fn hangs(text: &str) -> Value {
    json!([{"text": text, "hang": true}])
}

/// The attempts, as `step:status`.
fn trail(run: &Value) -> String {
    let word =
        |it: &Value| format!("{}:{}", it["step"].as_str().unwrap(), it["status"].as_str().unwrap());
    run["attempts"].as_array().unwrap().iter().map(word).collect::<Vec<_>>().join(" ")
}

impl Scene {
    fn new(rules: &[(&str, usize, Value)]) -> Self {
        Self::configured("", rules)
    }

    fn configured(config: &str, rules: &[(&str, usize, Value)]) -> Self {
        let mut world = World::new();
        let model = Model::start(&mut world, rules);
        world.configure(config);
        world.cli(["mount"]).ok();
        let app = world.folder("app");
        world.sh(&app, "git init -q; seq 5 > old.txt; git add .; git commit -qm first").ok();
        world.add_root("app", &[]);
        Self { world, model, app }
    }

    /// Saves the Process `p`: one phase with these steps, and more keys at the top.
    fn define(&self, steps: Value, mut top: Value) {
        top["process"] = json!({"name": "p", "display_name": "The plan"});
        top["phases"] = json!([{"id": "main", "spec": "Mind the SPEC.", "links": steps}]);
        write(self.world.mount.join("processes/my/p.yaml"), top.to_string());
    }

    fn cli(&self, words: &[&str]) -> Ran {
        Ran::of(self.world.command("dsh-vfs").current_dir(&self.app).arg("run").args(words))
    }

    /// Runs a command with `--wait`, and checks the exit code.
    #[track_caller]
    fn wait(&self, words: &[&str], code: i32) -> Value {
        let ran = self.cli(&[words, &["--wait", "--json"]].concat());
        assert_eq!(ran.code, Some(code), "{ran:#?}");
        serde_json::from_str(&ran.stdout).unwrap()
    }

    fn start(&self) -> String {
        self.cli(&["start", "p", "--json"]).json()["id"].as_str().unwrap().into()
    }

    fn show(&self, id: &str) -> Value {
        self.cli(&["show", id, "--json"]).json()
    }

    fn file(&self, run: &Value, path: &str) -> String {
        read(self.world.mount.join("runs").join(run["id"].as_str().unwrap()).join(path))
    }

    fn await_output(&self, id: &str, text: &str) {
        eventually(|| self.show(id)["output"] == text);
    }

    fn prompts(&self) -> Vec<String> {
        self.model.tasks().into_iter().map(|(prompt, _)| prompt).collect()
    }

    /// How many processes of this world's sessions are alive.
    fn survivors(&self) -> usize {
        let count = "grep -lsa \"VFS_HEADLESS_SESSION=$HOME\" /proc/[0-9]*/environ || true";
        self.world.sh(&self.world.home, count).ok().lines().count()
    }
}
