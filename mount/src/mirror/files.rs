//! Opening and closing files, and deciding what the kernel may keep of them.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use fuser::{BackingId, FileType, FopenFlags};
use rustix::fs::{FlockOperation, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::backing::{Stat, with_umask};
use super::io::drop_set_id;
use super::nodes::Pages;
use super::{Found, Mirror, Place, is_stale, means_replaced};
use crate::backend::{Backend, FileRef, NewMode, NodeId, Opened, Opening, Told};
use crate::opening::reopen;
use crate::{Error, Result};

/// A file that changed this recently is read past the page cache. Its timestamps may not show
/// the next change, and an invalidation still on its way can make the kernel discard the new size.
const UNSETTLED: Duration = Duration::from_secs(2);
/// Up to this size a file is sent along with its first open, which saves a round trip.
const SMALL_FILE_BYTES: u64 = 128 * 1024;
/// From this size on, passthrough beats a second copy in the page cache.
const BULK_FILE_BYTES: u64 = 1024 * 1024;
/// Descriptors that open files may not take, so that lookups and listings keep working.
const RESERVED_DESCRIPTORS: u64 = 96;
/// The kernel's `__FMODE_EXEC`, which marks the open of a program that is about to run.
const FOR_EXEC: OFlags = OFlags::from_bits_retain(0x20);

/// An open backing file.
pub(super) struct Handle {
    id: u64,
    pub fd: OwnedFd,
    /// Where it was opened.
    pub place: Place,
    pub opener: u32,
    pub is_writable: bool,
    is_running: bool,
    /// Reads are served from the kernel's page cache.
    pub is_cached: AtomicBool,
    pub has_flock: AtomicBool,
}

impl Handle {
    pub fn found(&self) -> Result<Found> {
        Ok(Found { fd: self.fd.try_clone()?, place: self.place.clone(), stat: Stat::of(&self.fd)? })
    }
}

pub(super) struct HandleCounts {
    opened: AtomicU64,
    closed: AtomicU64,
    limit: u64,
}

impl HandleCounts {
    pub fn new() -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2);
        Self { opened: AtomicU64::new(0), closed: AtomicU64::new(0), limit }
    }

    fn is_full(&self) -> bool {
        let closed = self.closed.load(Ordering::Relaxed);
        self.opened.load(Ordering::Relaxed).saturating_sub(closed) >= self.limit
    }
}

/// The flags that carry over to the backing file. `O_NONBLOCK` keeps a pipe that has taken the
/// file's place from blocking us.
fn backing_flags(opening: &Opening<'_>) -> OFlags {
    let kept = OFlags::WRONLY | OFlags::RDWR | OFlags::SYNC | OFlags::NOATIME;
    opening.flags & kept | OFlags::NONBLOCK | OFlags::NOCTTY
}

impl Mirror {
    pub(super) fn handle(&self, file: FileRef) -> Result<Arc<Handle>> {
        let nodes = self.nodes.lock();
        let handle = nodes.get(file.node)?.handles().iter().rfind(|open| open.id == file.handle);
        handle.cloned().ok_or(Errno::BADF.into())
    }

    pub(super) fn any_handle(&self, id: NodeId) -> Option<Arc<Handle>> {
        self.nodes.lock().get(id).ok()?.handles().first().cloned()
    }

    fn is_running(&self, id: NodeId) -> bool {
        self.nodes
            .lock()
            .get(id)
            .is_ok_and(|node| node.handles().iter().any(|open| open.is_running))
    }

    pub(super) fn open_file(&self, id: NodeId, opening: &Opening<'_>) -> Result<Opened> {
        self.check_room(id)?;
        let mut found = self.find_to_open(id, opening)?;
        if opening.flags.contains(OFlags::TRUNC) {
            // Only now is it certain that this is the right file.
            let _pending = self.check_write(&found.place)?;
            match opening.is_writable() {
                true => rustix::fs::ftruncate(&found.fd, 0)?,
                // For a read-only open, the kernel checks this only after we have truncated.
                false if self.is_running(id) => return Err(Errno::TXTBSY.into()),
                false => drop(reopen(&found.fd, OFlags::WRONLY | OFlags::TRUNC)?),
            }
            if opening.drops_set_id {
                drop_set_id(found.fd.as_fd())?;
            }
            found.stat = Stat::of(&found.fd)?;
        }
        self.add_handle(id, found, opening, false)
    }

    fn find_to_open(&self, id: NodeId, opening: &Opening<'_>) -> Result<Found> {
        let flags = backing_flags(opening);
        let found = self.find(id, flags).and_then(|found| {
            opening.changes_file().then(|| self.doubt_path(id)).transpose().map(|_| found)
        });
        let retry = self.retries.vouches_for(id).then(|| self.retries.take()).flatten();
        let (Some(retry), true) = (retry, is_stale(&found)) else { return found };
        // With no lookup in between, the caller came through `/proc/self/fd` to a nameless file.
        let held = match retry.held.filter(|(node, _)| *node == id) {
            Some((_, held)) => held,
            None => self.any_handle(id).ok_or(Errno::STALE)?.found()?,
        };
        let _pending = opening.is_writable().then(|| self.check_write(&held.place)).transpose()?;
        let fd = reopen(&held.fd, flags)?;
        Ok(Found { stat: Stat::of(&fd)?, fd, place: held.place })
    }

    pub(super) fn create_file(
        &self,
        parent: NodeId,
        name: Option<&OsStr>,
        mode: NewMode,
        opening: &Opening<'_>,
    ) -> Result<(Told, Opened)> {
        self.check_room(parent)?;
        let parent = self.parent_to_change(parent)?;
        let place = name.map_or_else(|| parent.place.clone(), |name| parent.place.join(name));
        let _pending = self.check_write(&place)?;
        let how = if name.is_some() { OFlags::CREATE | OFlags::NOFOLLOW } else { OFlags::TMPFILE };
        let asked = opening.flags & (OFlags::EXCL | OFlags::TRUNC);
        let flags = backing_flags(opening) | how | asked | OFlags::CLOEXEC;

        let changing = parent.begin_change();
        let open =
            |mode| rustix::fs::openat(&parent.fd, name.unwrap_or(OsStr::new(".")), flags, mode);
        // Something that the kernel has not heard of yet may be there.
        let fd = with_umask(mode, open)
            .map_err(|errno| if means_replaced(errno) { Errno::STALE } else { errno })?;
        let stat = Stat::of(&fd)?;
        let told = match name {
            _ if stat.kind() != FileType::RegularFile => return Err(Errno::STALE.into()),
            Some(name) => self.enter(&parent, name, stat)?,
            None => {
                let volume = self.volumes.of(&stat);
                let mut nodes = self.nodes.lock();
                let id =
                    nodes.count_lookup(&place.view, volume.identify(&stat), volume.is_local, &stat);
                Told { attr: stat.attr(id), attr_ttl: Duration::ZERO, entry_ttl: Duration::ZERO }
            }
        };
        drop(changing);
        let id = NodeId(told.attr.ino.0);
        Ok((told, self.add_handle(id, Found { fd, place, stat }, opening, true)?))
    }

    fn check_room(&self, near: NodeId) -> Result<()> {
        if !self.handles.is_full() {
            return Ok(());
        }
        let place = self.nodes.lock().place(near)?;
        Err(Error::refused(
            Errno::NFILE,
            format!("{} files are open through the mount, the daemon's limit", self.handles.limit),
            "Close some, or mount again under a higher `ulimit -Hn`.",
        )
        .at(&place.view.tree_path(&place.path)))
    }

    fn add_handle(
        &self,
        id: NodeId,
        found: Found,
        opening: &Opening<'_>,
        is_new: bool,
    ) -> Result<Opened> {
        let Found { fd, place, stat } = found;
        let is_settled =
            id.is_local() && !opening.changes_file() && !stat.changed_within(UNSETTLED);
        let handle = Arc::new(Handle {
            id: self.handles.opened.fetch_add(1, Ordering::Relaxed) + 1,
            fd,
            place,
            opener: opening.caller,
            is_writable: opening.is_writable(),
            is_running: opening.flags.contains(FOR_EXEC),
            is_cached: AtomicBool::new(false),
            has_flock: AtomicBool::new(false),
        });

        let mut nodes = self.nodes.lock();
        let node = nodes.get_mut(id)?;
        let is_settled = is_settled && !node.may_be_mapped;
        let has_changed = node.last != stat.summary();
        node.observe(&stat);
        node.has_arrived = true;
        let open = node.open.get_or_insert_default();
        let is_alone = open.handles.is_empty();
        let has_writer = open.handles.iter().any(|other| other.is_writable);
        open.handles.push(handle.clone());
        if is_alone && id.is_local() && (!is_settled || stat.size() >= BULK_FILE_BYTES) {
            open.passthrough = self.pass_through(&handle, opening);
        }
        let passthrough = open.passthrough.clone();
        node.may_be_mapped |= passthrough.is_some() && opening.flags.contains(OFlags::RDWR);
        let (before, may_cache) = (node.pages, is_settled && passthrough.is_none());
        let after = match before {
            Pages::Current if may_cache => Pages::Current,
            _ if may_cache && is_alone => Pages::Filling,
            _ => Pages::Unknown,
        };
        node.pages = after;
        drop(nodes);

        if !is_new && (has_changed || !is_settled) {
            self.refresh_size(id, &handle, stat.size(), has_writer);
        }
        let keeps_pages = after == Pages::Current
            || after == Pages::Filling && self.fill_pages(id, &handle, stat.size(), before);
        // Writers bypass the cache too, so that they see what a writer on the other side locked in.
        let can_bypass = opening.flags.contains(OFlags::WRONLY)
            || self.kernel.maps_direct_files.load(Ordering::Relaxed);
        let is_direct = !is_settled && can_bypass && passthrough.is_none();
        handle.is_cached.store(!is_direct && passthrough.is_none(), Ordering::Relaxed);

        let mut flags = FopenFlags::empty();
        flags.set(FopenFlags::FOPEN_KEEP_CACHE, keeps_pages);
        flags.set(FopenFlags::FOPEN_DIRECT_IO, is_direct);
        flags.set(FopenFlags::FOPEN_NOFLUSH, !opening.is_writable());
        Ok(Opened { handle: handle.id, flags, passthrough })
    }

    fn pass_through(&self, handle: &Handle, opening: &Opening<'_>) -> Option<Arc<BackingId>> {
        if !self.kernel.passes_through.load(Ordering::Relaxed) {
            return None;
        }
        let registered = (opening.register)(handle.fd.as_fd());
        if registered.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::PERM))
        {
            self.kernel.passes_through.store(false, Ordering::Relaxed);
        }
        registered.ok().map(Arc::new)
    }

    /// Makes the kernel ask for attributes again. `sendfile`, `mmap` and `copy_file_range` stop at
    /// the cached size without asking, so storing the last byte raises that at once.
    fn refresh_size(&self, id: NodeId, handle: &Handle, size: u64, has_writer: bool) {
        // A writer may have mapped that page, and changed that byte.
        if !has_writer
            && id.is_local()
            && size > 0
            && let Ok(last) = handle.read(size - 1, 1)
        {
            self.kernel.store(id, size - 1, &last);
        }
        self.kernel.drop_attributes(id);
    }

    /// Brings the page cache up to date while no one else has the file open.
    /// Returns whether that went undisturbed.
    fn fill_pages(&self, id: NodeId, handle: &Handle, size: u64, before: Pages) -> bool {
        if before != Pages::Nothing {
            self.kernel.drop_contents(id);
        }
        if (1..=SMALL_FILE_BYTES).contains(&size)
            && let Ok(content) = handle.read(0, size as usize)
        {
            self.kernel.store(id, 0, &content);
        }
        let mut nodes = self.nodes.lock();
        let undisturbed = nodes.get_mut(id).ok().filter(|node| node.pages == Pages::Filling);
        let is_current = undisturbed.map(|node| node.pages = Pages::Current).is_some();
        drop(nodes);
        if !is_current {
            self.kernel.drop_attributes(id);
        }
        is_current
    }

    pub(super) fn close_file(&self, file: FileRef) -> Result<()> {
        let mut nodes = self.nodes.lock();
        let node = nodes.get_mut(file.node)?;
        let open = node.open.as_mut().ok_or(Errno::BADF)?;
        let index =
            open.handles.iter().position(|open| open.id == file.handle).ok_or(Errno::BADF)?;
        let handle = open.handles.swap_remove(index);
        let _passthrough = node.open.take_if(|open| open.handles.is_empty());
        let is_forgotten = node.is_forgotten();
        drop(nodes);
        if is_forgotten {
            self.forget(file.node, 0);
        }
        self.handles.closed.fetch_add(1, Ordering::Relaxed);
        // Closing is not enough: passthrough, or a child about to exec, may share the open file.
        if handle.has_flock.load(Ordering::Relaxed) {
            _ = rustix::fs::flock(&handle.fd, FlockOperation::Unlock);
            self.locks.released.notify_waiters();
        }
        self.locks.release_handle(file);
        Ok(())
    }

    /// Makes the kernel write out what programs have changed in mapped files.
    pub fn write_back_mappings(&self) {
        let nodes = self.nodes.lock();
        let written =
            nodes.open_files().filter(|(_, node)| node.handles().iter().any(|h| h.is_writable));
        let written: Vec<NodeId> = written.map(|(id, _)| id).collect();
        drop(nodes);
        written.into_iter().for_each(|id| self.kernel.drop_contents(id));
    }
}
