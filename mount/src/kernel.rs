//! Messages that we send to the kernel unasked, to correct its caches.

use std::ffi::OsStr;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use fuser::{INodeNo, Notifier};
use parking_lot::RwLock;

use crate::backend::NodeId;

/// The kernel's end of the connection.
#[derive(Default)]
pub(crate) struct Kernel {
    notifier: OnceLock<Notifier>,
    /// Held shared while a message is on its way.
    is_silent: RwLock<bool>,
    /// Files that bypass the page cache can still be mapped (Linux 6.6).
    pub maps_direct_files: AtomicBool,
    /// Cleared at the first refusal, since passthrough needs privilege.
    pub passes_through: AtomicBool,
}

impl Kernel {
    pub fn connect(&self, notifier: Notifier) {
        _ = self.notifier.set(notifier);
    }

    /// Never blocks.
    pub fn drop_attributes(&self, node: NodeId) {
        self.send(|notifier| notifier.inval_inode(INodeNo(node.0), -1, 0));
    }

    /// Drops attributes, and a file's pages or a folder's listing.
    /// For a file it waits for the reads and writes that hold those pages.
    pub fn drop_contents(&self, node: NodeId) {
        self.send(|notifier| notifier.inval_inode(INodeNo(node.0), 0, 0));
    }

    /// Waits for the folder's lock, so no handler may call it. It also detaches whatever is
    /// mounted on the name, so call it only for a name that has changed.
    pub fn drop_entry(&self, folder: NodeId, name: &OsStr) {
        self.send(|notifier| notifier.inval_entry(INodeNo(folder.0), name));
    }

    /// Has the name looked up again at its next use, and detaches nothing where the kernel can
    /// help it (Linux 6.2). It waits like [`Self::drop_entry`].
    pub fn expire_entry(&self, folder: NodeId, name: &OsStr) {
        let folder = INodeNo(folder.0);
        self.send(|notifier| {
            notifier.expire_entry(folder, name).or_else(|_| notifier.inval_entry(folder, name))
        });
    }

    /// Puts bytes in the page cache, and raises the cached size to their end.
    pub fn store(&self, node: NodeId, offset: u64, bytes: &[u8]) {
        self.send(|notifier| notifier.store(INodeNo(node.0), offset, bytes));
    }

    /// Stops sending. A process that exits in the middle of a message can hang there for good,
    /// behind a request that it no longer answers.
    pub fn fall_silent(&self) {
        let deadline = Instant::now() + Duration::from_secs(2);
        // Waiting for the lock would hold up the very handlers that a message may be waiting for.
        while Instant::now() < deadline {
            if let Some(mut is_silent) = self.is_silent.try_write() {
                return *is_silent = true;
            }
            std::thread::yield_now();
        }
    }

    fn send(&self, message: impl FnOnce(&Notifier) -> io::Result<()>) {
        let is_silent = self.is_silent.read();
        if *is_silent {
            return;
        }
        if let Some(Err(error)) = self.notifier.get().map(message) {
            tracing::debug!(%error, "the kernel declined a notification");
        }
    }
}
