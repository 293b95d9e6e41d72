//! The features of one daemon, and where each appears in the tree.

mod tree;

use std::path::Path;
use std::sync::Arc;

use dsh_vfs_mount::{Boundary, Changes, Routes};
use tokio::sync::Notify;

use self::tree::Tree;
pub use self::tree::graft_of;
use crate::agents::{self, Agents};
use crate::checkouts::Checkouts;
use crate::conflicts::{self, Conflicts};
use crate::error::{Context, Result};
use crate::git::Trust;
use crate::github::{GitHub, Kind};
use crate::guide::{self, Refusals, live_file};
use crate::processes::{self, Catalog, Processes};
use crate::roots::{self, Roots};
use crate::runs::{self, Runs};
use crate::state::{Config, Homes, StateFolder};
use crate::web::Web;
use crate::worktrees::{self, Leases};

pub struct App {
    pub state: StateFolder,
    pub config: Config,
    pub boundary: Arc<Boundary>,
    pub changes: Changes,
    pub refusals: Arc<Refusals>,
    pub roots: Arc<Roots>,
    pub leases: Arc<Leases>,
    pub github: Arc<GitHub>,
    pub processes: Arc<Processes>,
    pub runs: Arc<Runs>,
    pub web: Web,
    pub tree: Arc<Tree>,
    /// Asks the daemon to unmount and end.
    pub stop: Notify,
}

impl App {
    pub fn open(state: StateFolder, homes: &Homes, mountpoint: &Path) -> Result<Self> {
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
            trust.clone(),
            boundary.clone(),
            changes.clone(),
        )?;
        let checkouts = Arc::new(Checkouts {
            roots: roots.clone(),
            leases: leases.clone(),
            boundary: boundary.clone(),
        });
        let conflicts = Arc::new(Conflicts::open(
            &state,
            checkouts.clone(),
            trust,
            boundary.clone(),
            changes.clone(),
        )?);
        let github = Arc::new(GitHub::new(&state, config.github.clone(), checkouts.clone()));
        let [issues, pulls] = [Kind::Issue, Kind::Pull].map(|kind| github.folder(kind));
        let agents = Arc::new(Agents::new(&homes.dsh, changes.clone()));
        let libraries = processes::locate(config.processes.folders(homes), &roots, &boundary);
        let processes =
            Arc::new(Processes::new(&state, libraries, Catalog::new(homes), boundary.mountpoint()));
        let runs = Arc::new(Runs::new(
            &state,
            config.runs.clone(),
            homes,
            boundary.clone(),
            roots.clone(),
            processes.clone(),
            leases.clone(),
        ));
        let refusals = Arc::new(Refusals::default());

        let (listed, refused) = (roots.clone(), refusals.clone());
        let routes = Routes::default()
            .with("AGENTS.md", live_file(move || guide::instructions(&listed.list())))
            .with("errors.md", live_file(move || refused.render()))
            .with(".ignore", live_file(|| guide::IGNORE.to_owned()))
            .with(roots::FOLDER, roots.clone())
            .with(worktrees::FOLDER, leases.clone())
            .with(conflicts::FOLDER, conflicts.clone())
            .with(Kind::Issue.folder(), issues.clone())
            .with(Kind::Pull.folder(), pulls.clone())
            .with(agents::FOLDER, agents.clone())
            .with(processes::FOLDER, Arc::new(processes::Folder::new(processes.clone())))
            .with(runs::FOLDER, Arc::new(runs::Folder::new(runs.clone())));
        let tree = Arc::new(Tree {
            routes,
            checkouts,
            schemes: vec![
                ("conflict", conflicts.clone()),
                ("issue", issues),
                ("pr", pulls),
                ("agent", agents),
            ],
            conflicts,
        });
        Ok(Self {
            state,
            config,
            boundary,
            changes,
            refusals,
            roots,
            leases,
            github,
            processes,
            runs,
            web: Web::default(),
            tree,
            stop: Notify::new(),
        })
    }
}
