//! What we know of a lease, kept in the state folder where no agent can change it.
//!
//! A record is written before each step that a crash could leave half done, and says which.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Slug;
use crate::error::{Context, Result};
use crate::git::Repository;
use crate::roots::LEASE_POOL;
use crate::state::{StateFolder, Store, create_private_folder};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Record {
    /// Unique, and in the order of creation.
    pub id: String,
    pub slug: Slug,
    /// The real path of the root that it is shown under.
    pub root: PathBuf,
    pub parent: Repository,
    /// The lease's own git folder, whose name git chooses. Empty until it has.
    pub git_folder: PathBuf,
    /// The commit that it started from. It is never worked out again.
    pub base: String,
    pub owner: String,
    pub created: Timestamp,
    /// When it was last handed out.
    pub acquired: Timestamp,
    pub phase: Phase,
    pub origin: Origin,
}

/// How to tell what checkout and setup made from what was done in the lease.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Origin {
    /// The disk's own clock once they were done, in nanoseconds. Any later change has a later ctime.
    pub ready: i64,
    pub made: Vec<Made>,
    /// The settings that shaped the checkout. `None` keeps the lease from being recycled.
    pub recipe: Option<String>,
    #[serde(default)]
    pub no_filters: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Made {
    pub path: PathBuf,
    pub kind: MadeKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum MadeKind {
    /// A copy of an ignored file.
    Ignored,
    /// A copy of a file that is merely untracked in the parent, so an edit to it is work.
    Untracked,
    Dependencies,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub(super) enum Phase {
    Creating,
    Live,
    Removing(Removal),
    Removed(Removal),
    Restoring(Removal),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Removal {
    pub at: Timestamp,
    pub cause: Cause,
    /// The commit that was checked out.
    pub head: Option<String>,
    /// Where the lease's branch was.
    pub tip: Option<String>,
    pub deletes_branch: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Released,
    Discarded,
    /// A crash cut its creation short.
    Interrupted,
}

impl Record {
    pub fn path(&self) -> PathBuf {
        self.parent.top.join(LEASE_POOL).join(self.slug.flat())
    }

    pub fn checkout(&self) -> Repository {
        let (git_folder, common_folder) =
            (self.git_folder.clone(), self.parent.common_folder.clone());
        Repository { top: self.path(), git_folder, common_folder }
    }

    /// How the reason of our `git worktree lock` starts.
    pub fn lock_mark(&self) -> String {
        format!("dsh-vfs lease {}", self.id)
    }

    /// Whether it has, or may have, its folder and its registration.
    pub fn is_in_place(&self) -> bool {
        !matches!(self.phase, Phase::Removed(_))
    }

    pub fn is_halfway(&self) -> bool {
        self.is_in_place() && self.phase != Phase::Live
    }

    pub fn removal(&self) -> Option<&Removal> {
        match &self.phase {
            Phase::Removed(removal) => Some(removal),
            _ => None,
        }
    }
}

/// One file for each lease, so that many can be written at once.
pub(super) struct Records {
    folder: PathBuf,
    by_id: Mutex<BTreeMap<String, Record>>,
}

impl Records {
    /// A damaged record is reported and left alone, and so is its lease.
    pub fn open(state: &StateFolder) -> Result<Self> {
        let records = Self { folder: state.join("leases"), by_id: Mutex::default() };
        create_private_folder(&records.folder)?;
        for loaded in Self::load_all(state) {
            match loaded {
                Ok(record) => drop(records.by_id.lock().insert(record.id.clone(), record)),
                Err(error) => tracing::error!(%error, "a lease is left out"),
            }
        }
        Ok(records)
    }

    pub fn load_all(state: &StateFolder) -> impl Iterator<Item = Result<Record>> + use<> {
        let files = fs::read_dir(state.join("leases"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let files = files.filter(|file| file.extension().is_some_and(|ending| ending == "json"));
        files.filter_map(|file| store(file).load_if_present().transpose())
    }

    fn file(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        store(self.file(&record.id)).save(record)?;
        self.by_id.lock().insert(record.id.clone(), record.clone());
        Ok(())
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        fs::remove_file(self.file(id)).context(format_args!("remove the record of lease {id}"))?;
        self.by_id.lock().remove(id);
        Ok(())
    }

    pub fn get(&self, id: &str) -> Option<Record> {
        self.by_id.lock().get(id).cloned()
    }

    /// The oldest first.
    pub fn matching(&self, is_wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
        self.by_id.lock().values().filter(|record| is_wanted(record)).cloned().collect()
    }
}

fn store(file: PathBuf) -> Store<Record> {
    Store::new(file, 1)
}
