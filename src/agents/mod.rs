//! Sub-agents' answers as files, from DSH's own logs.

mod catalog;
mod family;
mod render;
mod subagent;
mod tree;
mod watcher;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{Caller, Changes, Document, Errno};
use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;

use self::catalog::Catalog;

pub const FOLDER: &str = "agents";
/// A reader's Ctrl-C is noticed after so many logs.
const LOGS_AT_A_TIME: usize = 512;

pub struct Agents {
    dsh_home: PathBuf,
    catalog: Arc<Mutex<Catalog>>,
    /// With the catalog's revision that it was made from.
    index: Mutex<(Option<u64>, Document)>,
}

impl Agents {
    /// Nothing is read or watched until the first use.
    pub fn new(dsh_home: &Path, changes: Changes) -> Self {
        let root = dsh_home.join("sessions");
        Self {
            dsh_home: dsh_home.to_owned(),
            catalog: Arc::new_cyclic(|own| Mutex::new(Catalog::new(root, changes, own.clone()))),
            index: Mutex::new((None, Document::new(""))),
        }
    }

    fn current(&self) -> MutexGuard<'_, Catalog> {
        let mut catalog = self.catalog.lock();
        catalog.update();
        catalog
    }

    /// This reads every log, on all cores, so a search of the whole folder finds them ready.
    fn index(&self) -> dsh_vfs_mount::Result<Document> {
        let catalog = self.current();
        let (revision, fault) = (catalog.revision(), catalog.fault);
        let last = self.index.lock();
        if revision.is_some() && last.0 == revision {
            return Ok(last.1.clone());
        }
        let subagents = catalog.family.with_paths();
        drop((catalog, last));
        let mut rows = Vec::with_capacity(subagents.len());
        for some in subagents.chunks(LOGS_AT_A_TIME) {
            if Caller::current().is_some_and(Caller::is_interrupted) {
                return Err(Errno::INTR.into());
            }
            rows.par_extend(some.par_iter().map(|(subagent, path)| {
                (subagent.header.created_at, path, subagent.shown(revision.is_some()))
            }));
        }
        let text = render::index(rows, &self.dsh_home, fault);
        let mut last = self.index.lock();
        // Why there is nothing can change unheard.
        last.0 = revision.filter(|_| !subagents.is_empty());
        Ok(last.1.update(text))
    }
}
