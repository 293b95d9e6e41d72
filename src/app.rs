//! The features of one daemon, and where each appears in the tree.

use std::path::Path;
use std::sync::Arc;

use dsh_vfs_mount::{Boundary, Changes, Routes};
use tokio::sync::Notify;

use crate::error::{Context, Result};
use crate::git::Trust;
use crate::guide::{self, Refusals, live_file};
use crate::roots::{self, Roots};
use crate::state::{Config, StateFolder};
use crate::worktrees::{self, Leases};

pub struct App {
    pub state: StateFolder,
    pub config: Config,
    pub boundary: Arc<Boundary>,
    pub changes: Changes,
    pub refusals: Arc<Refusals>,
    pub roots: Arc<Roots>,
    pub leases: Arc<Leases>,
    /// Asks the daemon to unmount and end.
    pub stop: Notify,
}

impl App {
    pub fn open(state: StateFolder, mountpoint: &Path) -> Result<Self> {
        let config = Config::load(&state)?;
        let boundary = Arc::new(
            Boundary::new(mountpoint, state.path())
                .context("locate the mountpoint")?
                .with_link_readers(&["git"]),
        );
        let changes = Changes::default();
        let trust = Arc::new(Trust::new(&state));
        let roots =
            Arc::new(Roots::open(&state, boundary.clone(), changes.clone(), trust.clone())?);
        let leases = Leases::open(
            &state,
            config.worktrees.clone(),
            roots.clone(),
            trust,
            boundary.clone(),
            changes.clone(),
        )?;
        Ok(Self {
            state,
            config,
            boundary,
            changes,
            refusals: Arc::default(),
            roots,
            leases,
            stop: Notify::new(),
        })
    }

    pub fn tree(&self) -> Routes {
        let (roots, refusals) = (self.roots.clone(), self.refusals.clone());
        Routes::default()
            .with("AGENTS.md", live_file(move || guide::instructions(&roots.list())))
            .with("errors.md", live_file(move || refusals.render()))
            .with(".ignore", live_file(|| guide::IGNORE.to_owned()))
            .with(roots::FOLDER, self.roots.clone())
            .with(worktrees::FOLDER, self.leases.clone())
    }
}
