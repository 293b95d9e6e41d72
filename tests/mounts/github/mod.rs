//! `issues/` and `prs/`, against the stand-in.

mod diffs;
mod documents;
mod failures;
mod hosts;
mod sync;
mod urls;

use std::path::PathBuf;
use std::time::Duration;

use crate::support::github::{GitHub, Seen};
use crate::support::{Ran, World, read};

/// Long enough that one command checks once, and short enough to wait out.
const QUICK: &str = "max_age: 1500ms";

struct Scene {
    world: World,
    github: GitHub,
}

impl Scene {
    fn new(settings: &str) -> Self {
        Self::unmounted(settings).mounted()
    }

    fn unmounted(settings: &str) -> Self {
        let github = GitHub::start();
        let world = World::with_github(&github);
        world.configure(&format!("github: {{{settings}}}"));
        Self { world, github }
    }

    /// With the root `app`, whose remote is `o/r`.
    fn mounted(self) -> Self {
        self.world.cli(["mount"]).ok();
        self.world.add_clone("app", "https://github.com/o/r.git");
        self
    }

    fn remount(&self) {
        self.world.sh(&self.world.home, "dsh-vfs unmount; dsh-vfs mount").ok();
    }

    fn path(&self, path: &str) -> PathBuf {
        self.world.mount.join(path)
    }

    /// By name, in a process of its own.
    #[track_caller]
    fn cat(&self, path: &str) -> String {
        self.sh(&format!("cat '{path}'")).ok()
    }

    fn sh(&self, script: &str) -> Ran {
        self.world.sh(&self.world.mount, script)
    }

    /// The sorted files below a folder that hold a text.
    #[track_caller]
    fn search(&self, text: &str, folder: &str) -> String {
        let found = self
            .sh(&format!("cd {folder}; {{ grep -rlF '{text}' || [ $? = 1 ]; }} | sort -V | xargs"));
        found.ok().trim().into()
    }

    fn requests(&self) -> Vec<Seen> {
        self.github.take_requests()
    }

    fn outwait_the_check(&self) {
        std::thread::sleep(Duration::from_millis(1600));
    }

    #[track_caller]
    fn explains(&self, reason: &str) {
        has(&read(self.path("errors.md")), &[reason]);
    }
}

/// The parts must come in this order.
#[track_caller]
fn has(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("expected {part:?} in order in:\n{text}")).1
    });
}
