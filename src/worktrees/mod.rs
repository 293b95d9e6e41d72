//! Leases: git worktrees that we make for agents, and take away only when nothing would be lost.

mod bin;
mod changes;
mod chores;
mod create;
mod dependencies;
mod identity;
mod record;
mod release;
mod restore;
mod scope;
mod setup;
mod sift;
mod site;
mod slug;
mod spares;
mod submodules;
mod tree;
mod upkeep;
mod users;
mod views;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{Boundary, Changes};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::changes::name_some;
pub use self::create::{Acquired, NewLease};
use self::record::{Cause, Phase, Record, Records};
pub use self::release::{Released, hold};
pub use self::scope::Scope;
pub use self::setup::Outcome;
use self::site::{Lock, Site};
pub use self::slug::Slug;
use crate::error::{Context, Result};
use crate::files;
use crate::git::{GitConfig, Repository, Trust};
use crate::roots::{Root, RootName, Roots};
use crate::state::{StateFolder, WorktreeSettings};

/// The folder in the tree that holds the leases.
pub const FOLDER: &str = "worktrees";

pub struct Leases {
    state: StateFolder,
    settings: WorktreeSettings,
    records: Records,
    roots: Arc<Roots>,
    trust: Arc<Trust>,
    boundary: Arc<Boundary>,
    changes: Changes,
    views: views::Views,
    chores: chores::Chores,
}

/// Who is asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// An API call with proof.
    User,
    Api,
    /// A `mkdir` or `rmdir`, during which the kernel holds the folder's lock.
    Tree,
}

impl Caller {
    fn name(self) -> &'static str {
        if self == Self::User { "user" } else { "agent" }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lease {
    pub id: String,
    pub slug: Slug,
    /// `None`, like `mount_path`, while its root is removed.
    pub root: Option<RootName>,
    pub path: PathBuf,
    pub mount_path: Option<PathBuf>,
    pub git_folder: PathBuf,
    pub branch: String,
    pub base: String,
    pub owner: String,
    pub created: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub lease: Lease,
    pub status: Status,
    pub age_seconds: i64,
    /// Commits that are not merged yet.
    pub ahead: usize,
    /// What a release would keep it for.
    pub changes: Vec<String>,
    pub ignored: Vec<String>,
    pub stashes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Clean,
    Changed,
    /// Its folder is gone.
    Missing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Removed {
    #[serde(flatten)]
    pub lease: Lease,
    pub cause: Cause,
    pub removed: Timestamp,
    pub restorable_until: Timestamp,
}

/// Unique, and in the order of time.
fn new_id() -> String {
    format!(
        "{:014x}{:08x}",
        Timestamp::now().as_microsecond(),
        getrandom::u32().unwrap_or_default()
    )
}

/// Fails on the first lease record that cannot be read.
pub fn check_records(state: &StateFolder) -> Result<()> {
    Records::load_all(state).try_for_each(|record| record.map(drop))
}

impl Leases {
    pub fn open(
        state: &StateFolder,
        settings: WorktreeSettings,
        roots: Arc<Roots>,
        trust: Arc<Trust>,
        boundary: Arc<Boundary>,
        changes: Changes,
    ) -> Result<Arc<Self>> {
        let (records, views, chores) =
            (Records::open(state)?, Default::default(), Default::default());
        let leases = Arc::new(Self {
            state: state.clone(),
            settings,
            records,
            roots,
            trust,
            boundary,
            changes,
            views,
            chores,
        });
        leases.show_changes(Caller::Tree);
        let follower = Arc::downgrade(&leases);
        leases.roots.on_change(move |names| {
            drop(follower.upgrade().inspect(|leases| leases.follow_roots(names)))
        });
        Ok(leases)
    }

    pub fn list(&self, scope: &Scope) -> Result<Vec<Listed>> {
        use rayon::prelude::*;
        let live = self.within(scope, |record| record.phase == Phase::Live)?;
        let examine = || Ok(live.par_iter().map(|record| self.report_on(record)).collect());
        files::in_parallel(examine).context("examine the leases")
    }

    /// Without their changes, and so without running git.
    pub fn list_quickly(&self, scope: &Scope) -> Result<Vec<Lease>> {
        let live = self.within(scope, |record| record.phase == Phase::Live)?;
        Ok(live.iter().map(|record| self.describe(record)).collect())
    }

    /// The leases that `restore` can bring back.
    pub fn list_removed(&self, scope: &Scope) -> Result<Vec<Removed>> {
        let describe = |record: &Record| {
            let (lease, removal) = (self.describe(record), record.removal()?);
            Some(Removed {
                lease,
                cause: removal.cause,
                removed: removal.at,
                restorable_until: removal.at + upkeep::KEPT_FOR,
            })
        };
        Ok(self.within(scope, |_| true)?.iter().filter_map(describe).collect())
    }

    fn report_on(&self, record: &Record) -> Listed {
        let examined = self.site_of(record).and_then(|site| self.findings(&site, record, false));
        let findings = examined.map_or_else(
            |error| changes::Findings { reasons: vec![error.message], ..Default::default() },
            |found| found.0,
        );
        let status = match findings.reasons.is_empty() {
            _ if !files::exists(&record.path()) => Status::Missing,
            true => Status::Clean,
            false => Status::Changed,
        };
        Listed {
            lease: self.describe(record),
            status,
            age_seconds: Timestamp::now().duration_since(record.created).as_secs(),
            ahead: findings.history.ahead,
            changes: findings.reasons,
            ignored: findings.ignored,
            stashes: findings.history.stashes,
        }
    }

    fn describe(&self, record: &Record) -> Lease {
        let root = self.roots.at(&record.root).map(|root| root.name);
        let Record { id, slug, git_folder, base, owner, created, .. } = record.clone();
        let mount_path = root
            .as_ref()
            .map(|root| self.boundary.mountpoint().join(views::tree_path(root, &slug)));
        Lease {
            id,
            root,
            path: record.path(),
            mount_path,
            git_folder,
            branch: slug.branch(),
            slug,
            base,
            owner,
            created,
        }
    }

    fn site_of(&self, record: &Record) -> Result<Site> {
        self.check_access(&record.parent)?;
        identity::check_parent(&self.boundary, &record.parent)?;
        Site::open(&record.parent)
    }

    /// A checkout's config, unless it names a command that the user has not vouched for.
    fn checked_config(&self, checkout: &Repository) -> Result<GitConfig> {
        let config = GitConfig::load(checkout)?;
        self.trust.check_commands(checkout, &config).map(|()| config)
    }

    /// The live lease that has this slug in this root or this repository.
    fn settled(
        &self,
        site: &Site,
        lock: &Lock,
        root: &Root,
        slug: &Slug,
    ) -> Result<Option<Record>> {
        let is_it = |record: &Record| {
            record.is_in_place()
                && record.slug == *slug
                && (record.root == root.path || record.parent.top == site.parent.top)
        };
        match self.records.matching(is_it).pop() {
            Some(record) if record.parent.top == site.parent.top => {
                self.settle(site, lock, &record.id)
            }
            other => Ok(other),
        }
    }

    /// Finishes or takes back a step that was cut short, and returns the lease if it is then live.
    fn settle(&self, site: &Site, lock: &Lock, id: &str) -> Result<Option<Record>> {
        let Some(record) = self.records.get(id) else { return Ok(None) };
        match record.phase.clone() {
            Phase::Live | Phase::Removed(_) => {}
            Phase::Creating => self.undo_creation(site, lock, record, true)?,
            Phase::Removing(removal) => self.settle_removal(site, lock, record, removal)?,
            Phase::Restoring(removal) => drop(self.finish_restoring(site, lock, record, &removal)?),
        }
        Ok(self.records.get(id).filter(|record| record.phase == Phase::Live))
    }

    fn approaches(&self, record: &Record, moved_to: Option<&Path>) -> users::Approaches<'_> {
        users::Approaches {
            real: [record.path(), record.git_folder.clone()]
                .into_iter()
                .chain(moved_to.map(Path::to_owned))
                .collect(),
            mountpoint: self.boundary.mountpoint(),
            flat_slug: record.slug.flat(),
            created: record.created,
        }
    }
}
