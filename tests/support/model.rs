//! The scripted model, for a DSH that the daemon starts.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Ran, World, write};

pub struct Model {
    server: Child,
    requests: PathBuf,
}

/// A program of the pinned DSH: `dsh` or `drive`.
pub fn program(name: &str) -> PathBuf {
    let driver = std::env::var("DSH_DRIVE").expect("DSH_DRIVE is not set; see tests/dsh/run");
    Path::new(&driver).with_file_name(name)
}

/// Runs a script that drives Chromium, and returns what it prints.
#[track_caller]
pub fn browse(world: &World, script: &str, args: &[&str]) -> String {
    write(world.home.join("page.mjs"), script);
    let modules = program("node").parent().unwrap().with_file_name("node_modules");
    _ = std::os::unix::fs::symlink(modules, world.home.join("node_modules"));
    Ran::of(world.command(program("node")).arg("page.mjs").args(args)).ok()
}

impl Model {
    /// Gives the world a `dsh`, and the variables that lead it here. Each rule is a text that a
    /// session's prompt must hold, how many sessions take it, and their steps.
    pub fn start(world: &mut World, rules: &[(&str, usize, Value)]) -> Self {
        let rule = |(text, times, steps): &(_, _, _)| json!({"match": text, "times": times, "steps": steps});
        let script = json!({"sessions": rules.iter().map(rule).collect::<Vec<_>>(), "steps": []});
        let (file, requests) = (world.home.join("script.json"), world.home.join("requests"));
        write(&file, script.to_string());
        write(&requests, "");
        let mut command = world.command(program("drive"));
        command.args(["--serve", "--requests"]).args([&requests, &file]).stdout(Stdio::piped());
        let (mut server, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(server.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let served: Value = serde_json::from_str(&line).unwrap();
        for name in [
            "DEEPSEEK_BASE_URL",
            "DEEPSEEK_SEARCH_BASE_URL",
            "DEEPSEEK_API_KEY",
            "DSH_TELEMETRY_DISABLED",
        ] {
            world.set(name, served["env"][name].as_str().unwrap());
        }
        world.stand_in_for("dsh", &format!("exec {} \"$@\"", program("dsh").display()));
        Self { server, requests }
    }

    pub fn requests(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(&self.requests).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The task of each session so far, and its model.
    pub fn tasks(&self) -> Vec<(String, String)> {
        let mut requests = self.requests();
        requests.dedup_by_key(|request| request["session"].clone());
        let task = |request: &Value| {
            let first =
                request["messages"].as_array().unwrap().iter().find(|it| it["role"] == "user");
            (
                first.unwrap()["content"].as_str().unwrap().into(),
                request["model"].as_str().unwrap().into(),
            )
        };
        requests.iter().map(task).collect()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.server), Signal::TERM);
        _ = self.server.wait();
    }
}
