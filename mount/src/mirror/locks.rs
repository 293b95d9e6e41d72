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
use super::backing::Stat;
use super::files::Handle;
use super::wal::OUR_WAL_CLAIM;
use crate::Result;
use crate::backend::{FileRef, NodeId};
use crate::opening::reopen;

/// The end of a range that has none.
const TO_THE_END: u64 = i64::MAX as u64;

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

pub(super) fn range(mode: i32, start: u64, end: u64) -> libc::flock {
    libc::flock {
        l_type: mode as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: if end >= TO_THE_END { 0 } else { (end + 1).saturating_sub(start) as _ },
        l_pid: 0,
    }
}

/// The lock that stands in the way of another, as its mode, start, end and process.
pub(super) type Blocking = (i32, u64, u64, u32);

pub(super) fn blocking(fd: &OwnedFd, mode: i32, start: u64, end: u64) -> Result<Blocking> {
    let mut found = range(mode, start, end);
    fcntl(fd, FcntlArg::F_OFD_GETLK(&mut found))?;
    let start = found.l_start as u64;
    let end = if found.l_len == 0 { TO_THE_END } else { start + found.l_len as u64 - 1 };
    Ok((found.l_type.into(), start, end, found.l_pid.max(0) as u32))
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
                let is_claim = self.is_claim_on_wal(file, &handle, [start, end]);
                if is_claim && lock.mode != libc::F_UNLCK {
                    self.claim_wal_for_this_side(file, &handle)?;
                }
                let [start, end] = if is_claim { [OUR_WAL_CLAIM; 2] } else { [start, end] };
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

    pub fn blocking_lock(&self, file: FileRef, lock: Lock) -> Result<Blocking> {
        let (LockKind::Range { owner, start, end }, false) = (lock.kind, file.node.is_virtual())
        else {
            return Ok((libc::F_UNLCK, 0, 0, 0));
        };
        let handle = self.handle(file)?;
        match self.is_claim_on_wal(file, &handle, [start, end]) {
            true => self.blocking_claim_on_wal(owner, file, &handle, lock.mode),
            false => blocking(&*self.descriptor_of(owner, file, &handle)?, lock.mode, start, end),
        }
    }

    /// Resolves when a lock is released through the mount.
    pub async fn lock_released(&self) {
        self.locks.released.notified().await;
    }

    pub(super) fn descriptor_of(
        &self,
        owner: u64,
        file: FileRef,
        handle: &Handle,
    ) -> Result<Arc<OwnedFd>> {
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
        let own_mode = rustix::fs::fcntl_getfl(&handle.fd)? & OFlags::RWMODE;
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
