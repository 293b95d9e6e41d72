//! Makes the kernel's second try of a path succeed.
//!
//! After `ESTALE` the kernel looks the whole path up again and tries once more, and a second
//! `ESTALE` reaches the program. So we note which nodes that second walk has vouched for, and keep
//! hold of the last file it finds, for an open whose name has been replaced yet again.

use std::cell::Cell;
use std::ffi::OsStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use fuser::FileType;
use parking_lot::Mutex;
use rustix::io::Errno;

use super::{Found, Mirror};
use crate::Result;
use crate::backend::NodeId;

/// A retry follows at once. One that has not come by now ended without reaching us.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a request may have waited for us on a starved machine.
const LONGEST_STALL: Duration = Duration::from_secs(120);

thread_local! {
    /// The thread whose path this thread is working on, and since when.
    static CALLER: Cell<Option<(u32, Instant)>> = const { Cell::new(None) };
}

pub(super) struct Retry {
    since: Instant,
    /// The nodes that the first try failed on, and those that have been looked up since.
    vouched: Vec<NodeId>,
    pub held: Option<(NodeId, Found)>,
}

#[derive(Default)]
pub(super) struct Retries {
    by_thread: Mutex<HashMap<u32, Retry>>,
    /// Spares every other request the lock.
    has_any: AtomicBool,
}

pub(super) fn caller() -> Option<u32> {
    CALLER.get().map(|(caller, _)| caller)
}

pub(super) fn taken_up() -> Instant {
    CALLER.get().map_or_else(Instant::now, |(_, since)| since)
}

impl Retries {
    pub fn is_retrying(&self) -> bool {
        self.with_retry(|_| Some(())).is_some()
    }

    pub fn vouches_for(&self, id: NodeId) -> bool {
        self.with_retry(|retry| Some(retry.vouched.contains(&id))) == Some(true)
    }

    pub fn hold(&self, id: NodeId, found: Found) {
        self.with_retry(|retry| {
            retry.vouched.push(id);
            (found.stat.kind() == FileType::RegularFile).then(|| retry.held = Some((id, found)))
        });
    }

    /// Ends the caller's retry.
    pub fn take(&self) -> Option<Retry> {
        self.with_live(|by_thread| by_thread.remove(&caller()?))
    }

    fn with_retry<T>(&self, work: impl FnOnce(&mut Retry) -> Option<T>) -> Option<T> {
        self.with_live(|by_thread| work(by_thread.get_mut(&caller()?)?))
    }

    fn with_live<T>(&self, work: impl FnOnce(&mut HashMap<u32, Retry>) -> Option<T>) -> Option<T> {
        if !self.has_any.load(Ordering::Acquire) {
            return None;
        }
        let mut by_thread = self.by_thread.lock();
        by_thread.retain(|_, retry| retry.since.elapsed() < PATIENCE);
        let result = work(&mut by_thread);
        self.has_any.store(!by_thread.is_empty(), Ordering::Release);
        result
    }
}

impl Mirror {
    /// Serves a request that reached `nodes` by a path, and that the kernel repeats on `ESTALE`.
    pub fn for_path<T>(
        &self,
        caller: u32,
        nodes: &[NodeId],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                CALLER.set(None);
            }
        }
        CALLER.set(Some((caller, Instant::now())));
        let _leave = Leave;
        work().inspect_err(|error| {
            if error.errno() == Errno::STALE {
                // A working folder is not looked up again, so these must pass the second time.
                let table = self.nodes.lock();
                let above = nodes.iter().flat_map(|id| table.chain(*id).map(|(id, _)| id));
                let retry = Retry { since: Instant::now(), vouched: above.collect(), held: None };
                drop(table);
                self.retries.by_thread.lock().insert(caller, retry);
                self.retries.has_any.store(true, Ordering::Release);
                // A file that stayed held would keep its disk busy.
                let retries = self.retries.clone();
                self.lanes.runtime.spawn(async move {
                    tokio::time::sleep(PATIENCE).await;
                    retries.with_live(|_| Some(()))
                });
            }
        })
    }

    /// The same for a lookup. One that checks a cached name is not followed by a new walk if it
    /// fails, but by the same lookup again. Only that second failure may vouch for the folder.
    pub fn for_lookup<T>(
        &self,
        caller: u32,
        parent: NodeId,
        name: &OsStr,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut is_first_check = false;
        let outcome = self.for_path(caller, &[parent], || {
            work().inspect_err(|error| {
                is_first_check =
                    error.errno() == Errno::STALE
                        && self.retries.with_retry(|retry| Some(retry.vouched.is_empty()))
                            != Some(true)
                        && self.nodes.lock().folder(parent).is_some_and(|folder| {
                            matches!(folder.entries.get(name), Some(Some(_)))
                        });
            })
        });
        if is_first_check && let Some(retry) = self.retries.by_thread.lock().get_mut(&caller) {
            retry.vouched.clear();
        }
        outcome
    }

    /// The same for the request that ends a system call, and with it that call's retry.
    pub fn for_last_step<T>(
        &self,
        caller: u32,
        nodes: &[NodeId],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.for_path(caller, nodes, || {
            let outcome = work();
            self.retries.take();
            outcome
        })
    }

    /// For a change that surely came by a path. A needless doubt costs it only a second try, while
    /// a missing one would change the file that had the name.
    pub(super) fn doubt_path(&self, id: NodeId) -> Result<()> {
        match self.may_be_misled(id, LONGEST_STALL) {
            true => Err(Errno::STALE.into()),
            false => Ok(()),
        }
    }

    /// Whether the caller may have come to the node by a name that it, or a folder above it, has
    /// just lost.
    pub(super) fn may_be_misled(&self, id: NodeId, stall: Duration) -> bool {
        let nodes = self.nodes.lock();
        let suspects: Vec<_> = nodes
            .chain(id)
            .filter(|(_, node)| node.is_suspect(taken_up(), stall))
            .map(|(id, _)| id)
            .collect();
        drop(nodes);
        suspects.into_iter().any(|id| !self.retries.vouches_for(id))
    }
}
