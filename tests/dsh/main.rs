//! The real DSH, in its default sandbox, against a scripted model. `tests/dsh/run` installs it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agents;
mod conflicts;
mod endurance;
mod github;
mod logs;
mod manual;
mod page;
mod plugin;
mod processes;
mod roots;
mod runs;
#[path = "../support/mod.rs"]
mod support;
mod views;
mod worktrees;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use self::support::{Ran, World};

/// What one tool call gave the model.
#[derive(Debug, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Call {
    is_error: bool,
    text: String,
}

impl Call {
    #[track_caller]
    fn gave(&self, text: &str) -> &Self {
        assert!(!self.is_error && self.text.contains(text), "expected {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    fn failed(&self, text: &str) {
        assert!(
            self.is_error && self.text.contains(text),
            "expected the error {text:?} in {self:#?}"
        );
    }
}

fn tool(name: &str, args: Value) -> Value {
    json!({"tool": name, "args": args})
}

fn read_file(path: &str) -> Value {
    tool("read", json!({"file_path": path}))
}

fn write_file(path: &str, content: &str) -> Value {
    tool("write", json!({"file_path": path, "content": content}))
}

fn edit_file(path: &str, old: &str, new: &str) -> Value {
    tool("edit", json!({"file_path": path, "old_string": old, "new_string": new}))
}

fn bash(command: &str) -> Value {
    tool("bash", json!({"command": command, "description": "Run a command"}))
}

/// A command that runs between two calls, outside DSH.
fn outside(command: &str) -> Value {
    json!({"host": command})
}

fn driver(world: &World, workspace: &Path, script: &Value) -> Command {
    let mut command = world.command(support::model::program("drive"));
    command.arg("--home").args([&world.home, workspace]).arg(script.to_string());
    command
}

fn drive(world: &World, workspace: &Path, script: &Value) -> Vec<Call> {
    let mut command = driver(world, workspace, script);
    Ran::of(&mut command).ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
