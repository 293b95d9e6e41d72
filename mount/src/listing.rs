//! Folder listings without `OPENDIR`.
//!
//! With no handle to keep a position in, an offset must mean the same at any time. So names are
//! listed in the order of their hashes, and an offset is the hash of the last name given.

use std::ffi::{OsStr, OsString};
use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuser::FileType;
use lru::LruCache;
use parking_lot::Mutex;

use crate::Result;
use crate::backend::{NodeId, Page, Told};

const AFTER_DOT: u64 = 1;
const AFTER_DOT_DOT: u64 = 2;
/// The offset of a listing's last name, so that asking for more needs no second reading.
pub(crate) const END: u64 = i64::MAX as u64;
const UNFINISHED_LISTINGS: NonZero<usize> = NonZero::new(64).unwrap();

pub(crate) struct Name {
    offset: u64,
    pub text: OsString,
    pub kind: FileType,
}

impl Name {
    pub fn new(text: OsString, kind: FileType) -> Self {
        let hash = foldhash::quality::FixedState::default().hash_one(&text);
        Self { offset: (hash >> 1).clamp(AFTER_DOT_DOT + 1, END - 1), text, kind }
    }
}

struct Snapshot {
    turn: u64,
    names: Vec<Name>,
}

/// The names of folders that are being listed, so that a large one is read once and not per page.
pub(crate) struct Listings {
    unfinished: Mutex<LruCache<NodeId, Arc<Snapshot>>>,
    turns: AtomicU64,
}

impl Default for Listings {
    fn default() -> Self {
        Self {
            unfinished: Mutex::new(LruCache::new(UNFINISHED_LISTINGS)),
            turns: AtomicU64::new(0),
        }
    }
}

impl Listings {
    /// Fills a page from `offset` on. `describe` is called only for names that fit, since it
    /// counts a lookup, and answers `None` for one that is gone.
    pub fn fill(
        &self,
        folder: NodeId,
        offset: u64,
        page: &mut dyn Page,
        read: impl FnOnce() -> Result<Vec<Name>>,
        mut describe: impl FnMut(&Name) -> Option<Told>,
    ) -> Result<()> {
        let snapshot = self.snapshot(folder, offset, read)?;
        for (after, dots) in [(AFTER_DOT, "."), (AFTER_DOT_DOT, "..")] {
            if offset < after {
                page.add(OsStr::new(dots), after, &Told::bare(folder, FileType::Directory));
            }
        }
        let names = &snapshot.names;
        let first = names.partition_point(|name| name.offset <= offset);
        for (index, name) in names.iter().enumerate().skip(first) {
            if !page.has_room_for(&name.text) {
                break;
            }
            if let Some(told) = describe(name) {
                let after = if index + 1 == names.len() { END } else { name.offset };
                page.add(&name.text, after, &told);
            }
        }
        Ok(())
    }

    /// Ends a listing. The kernel's own cache serves it from here on, so a reader that comes
    /// back to us midway may have started later than the snapshot and must not get it.
    pub fn finish(&self, folder: NodeId) {
        self.unfinished.lock().pop(&folder);
    }

    fn snapshot(
        &self,
        folder: NodeId,
        offset: u64,
        read: impl FnOnce() -> Result<Vec<Name>>,
    ) -> Result<Arc<Snapshot>> {
        if offset > 0
            && let Some(snapshot) = self.unfinished.lock().get(&folder)
        {
            return Ok(snapshot.clone());
        }
        let turn = self.turns.fetch_add(1, Ordering::Relaxed);
        let mut names = read()?;
        names.sort_unstable_by_key(|name| name.offset);
        names.dedup_by(|a, b| a.text == b.text);
        let snapshot = Arc::new(Snapshot { turn, names });
        let mut unfinished = self.unfinished.lock();
        if unfinished.peek(&folder).is_none_or(|other| other.turn < turn) {
            unfinished.put(folder, snapshot.clone());
        }
        Ok(snapshot)
    }
}
