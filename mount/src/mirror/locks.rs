//! `flock` and POSIX locks, taken on the backing file so that they hold on both sides.
//!
//! POSIX locks belong to a process, and to the backing filesystem we are only one. So each owner
//! gets a descriptor of its own, and its locks are open-file-description locks on that.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use parking_lot::Mutex;
use rustix::fs::{FlockOperation, Mode, OFlags};
use tokio::sync::Notify;

use super::Mirror;
use super::backing::{Stat, reopen};
use super::files::Handle;
use super::nodes::Node;
use crate::Result;
use crate::backend::{FileRef, NodeId};

/// The end of a range that has none.
const TO_THE_END: u64 = i64::MAX as u64;
const WAL_CLAIM: u64 = 128;
/// The byte that our users lock in its place, among themselves.
const OUR_WAL_CLAIM: u64 = 1 << 40;
/// The owner of the real one.
const THIS_SIDE: u64 = u64::MAX;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Lock {
    /// `F_RDLCK`, `F_WRLCK` or `F_UNLCK`.
    pub mode: i32,
    pub kind: LockKind,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum LockKind {
    WholeFile,
    /// Both ends are included.
    Range {
        owner: u64,
        start: u64,
        end: u64,
    },
}

struct Owner {
    id: u64,
    fd: Arc<OwnedFd>,
    /// The open files that it locked through. Its locks end with the last of them at the latest.
    handles: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Locks {
    owners: Mutex<HashMap<NodeId, Vec<Owner>>>,
    /// Spares closes the mutex while nothing is locked.
    has_any: AtomicBool,
    pub released: Notify,
}

impl Locks {
    pub fn release_owner(&self, node: NodeId, owner: u64) {
        self.retain(node, |holder| holder.id != owner);
    }

    pub fn release_handle(&self, file: FileRef) {
        self.retain(file.node, |owner| {
            owner.handles.retain(|handle| *handle != file.handle);
            !owner.handles.is_empty()
        });
    }

    fn retain(&self, node: NodeId, mut keep: impl FnMut(&mut Owner) -> bool) {
        if !self.has_any.load(Ordering::Acquire) {
            return;
        }
        let mut by_node = self.owners.lock();
        let Some(owners) = by_node.get_mut(&node) else { return };
        let gone: Vec<Owner> = owners.extract_if(.., |owner| !keep(owner)).collect();
        if owners.is_empty() {
            by_node.remove(&node);
        }
        self.has_any.store(!by_node.is_empty(), Ordering::Release);
        drop(by_node);
        for owner in gone {
            _ = fcntl(&owner.fd, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, 0, TO_THE_END)));
            self.released.notify_waiters();
        }
    }
}

fn range(mode: i32, start: u64, end: u64) -> libc::flock {
    libc::flock {
        l_type: mode as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: if end >= TO_THE_END { 0 } else { (end + 1).saturating_sub(start) as _ },
        l_pid: 0,
    }
}

impl Mirror {
    /// Takes or releases a lock without waiting. `EAGAIN` means that another holds it.
    pub fn try_lock(&self, file: FileRef, lock: Lock) -> Result<()> {
        let handle = self.handle(file)?;
        match lock.kind {
            LockKind::WholeFile => {
                let operation = match lock.mode {
                    libc::F_RDLCK => FlockOperation::NonBlockingLockShared,
                    libc::F_WRLCK => FlockOperation::NonBlockingLockExclusive,
                    _ => FlockOperation::NonBlockingUnlock,
                };
                handle.has_flock.store(true, Ordering::Relaxed);
                rustix::fs::flock(&handle.fd, operation)?;
            }
            LockKind::Range { owner, start, end } => {
                let [start, end] = match self.is_claim_on_wal(file, &handle, [start, end]) {
                    true => {
                        self.claim_wal_for_this_side(file, &handle).map(|()| [OUR_WAL_CLAIM; 2])?
                    }
                    false => [start, end],
                };
                let fd = self.descriptor_of(owner, file, &handle)?;
                fcntl(&fd, FcntlArg::F_OFD_SETLK(&range(lock.mode, start, end)))?;
            }
        }
        // Whoever takes a lock expects to see all that its last holder wrote.
        match lock.mode {
            libc::F_UNLCK => self.locks.released.notify_waiters(),
            _ if handle.is_cached.load(Ordering::Relaxed) => self.kernel.drop_contents(file.node),
            _ => self.kernel.drop_attributes(file.node),
        }
        Ok(())
    }

    /// The lock that stands in the way of this one, as its mode, start, end and process.
    pub fn blocking_lock(&self, file: FileRef, lock: Lock) -> Result<(i32, u64, u64, u32)> {
        let (LockKind::Range { owner, start, end }, false) = (lock.kind, file.node.is_virtual())
        else {
            return Ok((libc::F_UNLCK, 0, 0, 0));
        };
        let handle = self.handle(file)?;
        let mut found = match self.is_claim_on_wal(file, &handle, [start, end]) {
            true => range(lock.mode, OUR_WAL_CLAIM, OUR_WAL_CLAIM),
            false => range(lock.mode, start, end),
        };
        let fd = self.descriptor_of(owner, file, &handle)?;
        fcntl(&fd, FcntlArg::F_OFD_GETLK(&mut found))?;
        let start = found.l_start as u64;
        let end = if found.l_len == 0 { TO_THE_END } else { start + found.l_len as u64 - 1 };
        Ok((found.l_type.into(), start, end, found.l_pid.max(0) as u32))
    }

    /// SQLite's WAL mode shares a mapping of the `-shm` file, and each user locks one byte of it.
    /// Without passthrough our mapping is other memory than the real file's, so a user on each side
    /// would corrupt the database.
    fn is_claim_on_wal(&self, file: FileRef, handle: &Handle, bytes: [u64; 2]) -> bool {
        let passes_through =
            |node: &Node| node.open.as_ref().is_some_and(|it| it.passthrough.is_some());
        bytes == [WAL_CLAIM; 2]
            && handle.is_writable
            && handle.place.path.as_os_str().as_encoded_bytes().ends_with(b"-shm")
            && !self.nodes.lock().get(file.node).is_ok_and(passes_through)
    }

    /// Holds that byte against everyone else until our last user has closed the file. SQLite on the
    /// side that comes second then waits, or reports that the database is locked.
    fn claim_wal_for_this_side(&self, file: FileRef, handle: &Handle) -> Result<()> {
        let fd = self.descriptor_of(THIS_SIDE, file, handle)?;
        Ok(fcntl(&fd, FcntlArg::F_OFD_SETLK(&range(libc::F_WRLCK, WAL_CLAIM, WAL_CLAIM)))
            .map(drop)?)
    }

    /// Resolves when a lock is released through the mount.
    pub async fn lock_released(&self) {
        self.locks.released.notified().await;
    }

    fn descriptor_of(&self, owner: u64, file: FileRef, handle: &Handle) -> Result<Arc<OwnedFd>> {
        let join = |owners: &mut Vec<Owner>| {
            let known = owners.iter_mut().find(|known| known.id == owner)?;
            if !known.handles.contains(&file.handle) {
                known.handles.push(file.handle);
            }
            Some(known.fd.clone())
        };
        if let Some(fd) = self.locks.owners.lock().get_mut(&file.node).and_then(join) {
            return Ok(fd);
        }
        // The owner may later want a write lock through another of its open files.
        // But a program cannot be run while anyone has it open for writing.
        let is_program = Stat::of(&handle.fd)?.mode().contains(Mode::XUSR);
        let may_write =
            (handle.is_writable || !is_program) && self.check_write(&handle.place).is_ok();
        let own_mode = if handle.is_writable { OFlags::WRONLY } else { OFlags::RDONLY };
        let both = may_write.then(|| reopen(&handle.fd, OFlags::RDWR).ok()).flatten();
        let own = || reopen(&handle.fd, own_mode).ok();
        let fd = Arc::new(both.or_else(own).map_or_else(|| handle.fd.try_clone(), Ok)?);

        let mut by_node = self.locks.owners.lock();
        self.locks.has_any.store(true, Ordering::Release);
        let owners = by_node.entry(file.node).or_default();
        Ok(join(owners).unwrap_or_else(|| {
            owners.push(Owner { id: owner, fd: fd.clone(), handles: vec![file.handle] });
            fd
        }))
    }
}
