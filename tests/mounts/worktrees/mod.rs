//! Leases, on real repositories.

mod acquire;
mod crashes;
mod keeping;
mod restore;
mod run;
mod setup;
mod spares;
mod trust;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Ran, World, eventually};

const FIRST_COMMIT: &str = "git init -q; mkdir src; echo one > a.txt; echo code > src/b.txt
    printf '%s\\n' '*.log' .env node_modules/ .venv/ build/ > .gitignore; git add -A; git commit -qm first";

/// A mounted world whose root `app` is a repository.
struct Project {
    world: World,
    top: PathBuf,
}

struct Lease {
    real: PathBuf,
    mounted: PathBuf,
    answer: Value,
}

impl Project {
    fn new() -> Self {
        Self::configured("", "")
    }

    /// `prepare` runs in the repository after its first commit, before it becomes a root.
    fn configured(config: &str, prepare: &str) -> Self {
        let world = World::new();
        let top = world.folder("app");
        world.configure(config);
        world.sh(&top, &format!("{FIRST_COMMIT}\n{prepare}\ndsh-vfs mount --root .")).ok();
        Self { world, top }
    }

    /// Runs a script in the parent.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.world.sh(&self.top, script).ok()
    }

    #[track_caller]
    fn sh_in(&self, folder: &Path, script: &str) -> String {
        self.world.sh(folder, script).ok()
    }

    fn worktree(&self, arguments: &str) -> Ran {
        self.world.sh(&self.top, &format!("dsh-vfs worktree {arguments}"))
    }

    #[track_caller]
    fn create(&self, arguments: &str) -> Lease {
        Lease::from(self.worktree(&format!("create --json {arguments}")).json())
    }

    #[track_caller]
    fn list(&self) -> Vec<Value> {
        self.worktree("list --json").json().as_array().unwrap().clone()
    }

    #[track_caller]
    fn assert_kept(&self, slug: &str, reason: &str) -> Value {
        let answer = self.worktree(&format!("release {slug} --json")).json();
        assert!(
            answer["kept"] == true && answer["reasons"].to_string().contains(reason),
            "{reason}: {answer:#}"
        );
        assert!(Path::new(answer["path"].as_str().unwrap()).exists());
        answer
    }

    #[track_caller]
    fn assert_released(&self, slug: &str) -> Value {
        let answer = self.worktree(&format!("release {slug} --json")).json();
        assert!(
            answer["kept"] == false && !Path::new(answer["path"].as_str().unwrap()).exists(),
            "{answer:#}"
        );
        answer
    }

    /// That git shows nothing but the parent.
    #[track_caller]
    fn assert_no_trace(&self) {
        let shown = self.sh("git worktree list --porcelain | grep -c '^worktree'; git branch --list 'worktree-*'; ls .dsh/worktrees 2> /dev/null || true");
        assert_eq!(shown, "1\n");
    }

    fn restart(&self) {
        self.sh("dsh-vfs unmount; dsh-vfs mount");
    }

    fn kill_daemon(&self) {
        self.world.crash();
    }

    /// The entries of one of our folders in the git folder.
    fn shelved(&self, name: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.top.join(".git/dsh-vfs").join(name));
        entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    #[track_caller]
    fn wait_for_spares(&self, count: usize) {
        eventually(|| {
            self.shelved("spares").len() == count
                && !self.top.join(".git/dsh-vfs/workbench").exists()
        });
    }

    #[track_caller]
    fn wait_until_sifted(&self) {
        eventually(|| self.shelved("removed").iter().all(|bin| !bin.join("tree").exists()));
    }
}

impl From<Value> for Lease {
    fn from(answer: Value) -> Self {
        let path = |key: &str| PathBuf::from(answer[key].as_str().unwrap());
        Self { real: path("path"), mounted: path("mount_path"), answer }
    }
}

impl Lease {
    /// The outcome and detail of a step of its setup.
    fn step(&self, name: &str) -> String {
        let step = self.answer["setup"]
            .as_array()
            .unwrap()
            .iter()
            .find(|step| step["step"] == name)
            .unwrap();
        format!("{}: {}", step["outcome"].as_str().unwrap(), step["detail"].as_str().unwrap())
    }
}

/// Makes the repository `~/lib`, and adds it to the current one as the submodule `lib`.
const ADD_SUBMODULE: &str = "git config --global protocol.file.allow always
    (git init -q ~/lib; cd ~/lib; echo inner > inner.txt; git add -A; git commit -qm inner)
    git submodule --quiet add ~/lib lib; git commit -qm submodule";
