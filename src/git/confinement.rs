//! Limits where a piece of work can write, with Landlock.
//!
//! Git follows links in its own folder, and an agent can plant them there. Confined, a write that
//! is led astray fails instead of reaching the user's other files.

use std::io;
use std::path::PathBuf;

use dsh_vfs_mount::open_real;
use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError,
};
use rustix::fs::OFlags;

#[derive(Debug, Clone)]
pub struct Confinement(Vec<PathBuf>);

impl Confinement {
    pub fn to(folders: Vec<PathBuf>) -> Self {
        Self(folders)
    }

    /// Adds the places where the user's filters may keep files of their own.
    pub fn with_scratch(mut self) -> Self {
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        self.0.extend(
            cache
                .into_iter()
                .chain([std::env::temp_dir()])
                .filter_map(|path| path.canonicalize().ok()),
        );
        self
    }

    /// Runs `work` on a confined thread. Its threads and child processes are confined too.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        std::thread::scope(|scope| {
            let confined = || self.restrict_thread().map_err(io::Error::other).map(|()| work());
            std::thread::Builder::new()
                .spawn_scoped(scope, confined)?
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn restrict_thread(&self) -> Result<(), RulesetError> {
        let writing = AccessFs::from_write(ABI::V3);
        // Before Linux 5.19 Landlock forbids every move between folders, so there it is left off.
        let mut rules = Ruleset::default()
            .set_compatibility(CompatLevel::SoftRequirement)
            .handle_access(AccessFs::Refer)?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(writing)?
            .create()?;
        for path in self.0.iter().chain([&PathBuf::from("/dev/null")]) {
            if let Ok(place) = open_real(path, OFlags::PATH) {
                rules = rules.add_rule(PathBeneath::new(place, writing))?;
            }
        }
        rules.restrict_self().map(drop)
    }
}
