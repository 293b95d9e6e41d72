//! Makes the second try of an open succeed.
//!
//! After `ESTALE` the kernel looks the path up again and opens once more, and a second `ESTALE`
//! reaches the program. So that lookup keeps hold of the file it finds, and the open takes that
//! file if the name has been replaced yet again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Found;
use crate::backend::NodeId;

/// A retry follows at once. One that has not come by now failed before it reached us.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Retry {
    since: Instant,
    pub held: Option<(NodeId, Found)>,
}

#[derive(Default)]
pub(super) struct Retries {
    by_thread: Mutex<HashMap<u32, Retry>>,
    /// Spares every other request the lock.
    has_any: AtomicBool,
}

impl Retries {
    pub fn expect(&self, caller: u32) {
        let mut by_thread = self.by_thread.lock();
        by_thread.insert(caller, Retry { since: Instant::now(), held: None });
        self.has_any.store(true, Ordering::Release);
    }

    pub fn is_retrying(&self, caller: u32) -> bool {
        self.with_live(|by_thread| by_thread.get(&caller).map(|_| ())).is_some()
    }

    pub fn hold(&self, caller: u32, id: NodeId, found: Found) {
        self.with_live(|by_thread| by_thread.get_mut(&caller)?.held.replace((id, found)));
    }

    pub fn take(&self, caller: u32) -> Option<Retry> {
        self.with_live(|by_thread| by_thread.remove(&caller))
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
