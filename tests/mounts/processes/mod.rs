//! Process libraries, through the mount, the command line and the API.

mod commands;
mod saving;
mod transfer;
mod validation;

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Ran, World, write};

struct Scene {
    world: World,
    /// The user's library, in the mount and on disk.
    my: PathBuf,
    real: PathBuf,
}

/// A valid Process without warnings. Its step's id is on line 9.
fn process(name: &str) -> String {
    format!(
        "process: # mine\n  name: {name}\n  guid: 3f0c9a52-7d41-4b6e-9c18-52e7a0d4b911\n  \
         display_name: The {name}\n  version: 1.0.0\nphases:\n  - id: main\n    links:\n      \
         - id: work\n        prompt: Do it.\n"
    )
}

/// It has an error on line 11.
fn broken(name: &str) -> String {
    process(name) + "        on_success: nowhere\n"
}

impl Scene {
    fn new() -> Self {
        Self::of(World::mounted())
    }

    fn of(world: World) -> Self {
        Self {
            my: world.mount.join("processes/my"),
            real: world.home.join(".ntd/processes"),
            world,
        }
    }

    /// Writes a file from outside, below `~/.ntd`.
    fn plant(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.world.home.join(".ntd").join(path);
        write(self.world.folder(path.parent().unwrap()).join(path.file_name().unwrap()), content);
    }

    fn cli(&self, words: &str) -> Ran {
        self.world.cli(["process"].into_iter().chain(words.split(' ')))
    }

    fn sh(&self, script: &str) -> Ran {
        self.world.sh(&self.world.home, &script.replace("MY", self.my.to_str().unwrap()))
    }

    fn validate(&self, content: impl AsRef<[u8]>) -> Value {
        write(self.world.home.join("given.yaml"), content);
        let ran = self.cli("validate given.yaml --json");
        let verdict: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(ran.code, Some(i32::from(verdict["valid"] == false)));
        verdict
    }

    fn ids(&self, filter: &str) -> Vec<String> {
        let rows = self.cli(format!("list --json {filter}").trim()).json();
        rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().into()).collect()
    }
}
