//! Read-write mirrors of real folders.
//!
//! The kernel caches names, attributes and pages for a long time, and the watcher corrects it
//! when the disk changes. Opens do not rely on that: each checks the real file first.

mod attributes;
mod backing;
mod files;
mod io;
mod locks;
mod lookup;
mod names;
mod nodes;
mod refresh;
mod retries;
mod volumes;
mod wal;
mod watcher;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{OFlags, RenameFlags, StatVfs};
use rustix::io::Errno;

use self::backing::Stat;
pub(crate) use self::locks::{Lock, LockKind};
pub(crate) use self::watcher::Watching;
use crate::backend::{
    AttrChange, Backend, FileRef, NewMode, NewNode, NodeId, Opened, Opening, Page, Told, Writing,
    XattrOp,
};
use crate::caller::process_of;
use crate::kernel::Kernel;
use crate::listing::Listings;
use crate::opening::open_real;
use crate::under_way::Pending;
use crate::{Boundary, Graft, Kind, Result, View};

pub(crate) struct Mirror {
    boundary: Arc<Boundary>,
    kernel: Arc<Kernel>,
    pub graft_of: fn(&OsStr) -> Option<Graft>,
    nodes: Mutex<nodes::Nodes>,
    volumes: volumes::Volumes,
    listings: Listings,
    watches: watcher::Watches,
    lanes: refresh::Lanes,
    retries: Arc<retries::Retries>,
    handles: files::HandleCounts,
    locks: locks::Locks,
}

/// A real path, and the view that it is reached through.
#[derive(Clone)]
struct Place {
    view: Arc<View>,
    path: PathBuf,
}

impl Place {
    fn join(&self, name: &OsStr) -> Self {
        Self { view: self.view.clone(), path: self.path.join(name) }
    }
}

/// A node's real file, opened and checked to be that file.
struct Found {
    fd: OwnedFd,
    place: Place,
    stat: Stat,
}

/// Whether a failure to open a node's path means that something else is there now.
fn means_replaced(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::ISDIR | Errno::LOOP | Errno::NXIO)
}

fn is_stale<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.errno() == Errno::STALE)
}

impl Mirror {
    pub fn new(
        boundary: Arc<Boundary>,
        kernel: Arc<Kernel>,
        graft_of: fn(&OsStr) -> Option<Graft>,
        runtime: tokio::runtime::Handle,
    ) -> Self {
        Self {
            boundary,
            kernel,
            graft_of,
            nodes: Mutex::default(),
            volumes: volumes::Volumes::default(),
            listings: Listings::default(),
            watches: watcher::Watches::new(),
            lanes: refresh::Lanes::new(runtime),
            retries: Arc::default(),
            handles: files::HandleCounts::new(),
            locks: locks::Locks::default(),
        }
    }

    /// Opens a node by its path. `ESTALE` makes the kernel look the path up again and retry.
    fn find(&self, id: NodeId, flags: OFlags) -> Result<Found> {
        let found = match self.find_by_name(id, 0, flags) {
            Err(error) if error.errno() == Errno::STALE => {
                // One of our own renames may have been between the disk and the table.
                let (view, names) =
                    self.nodes.lock().get(id).map(|node| (node.view.clone(), node.names.len()))?;
                let _settled = id.is_local().then(|| view.settling.write());
                let mut tries = (0..names.max(1)).map(|name| self.find_by_name(id, name, flags));
                tries.find(|found| !is_stale(found)).unwrap_or(Err(error))
            }
            found => found,
        }?;
        // Afterwards, since the watcher may move the node at any moment.
        if retries::caller().is_some() {
            if !self.retries.vouches_for(id) {
                self.check_names(id)?;
            }
            if self.may_be_misled(id, Duration::ZERO) {
                return Err(Errno::STALE.into());
            }
        }
        Ok(found)
    }

    /// The kernel does not say which of a file's names was used, so all must still hold.
    fn check_names(&self, id: NodeId) -> Result<()> {
        let nodes = self.nodes.lock();
        let node = nodes.get(id)?;
        if node.names.len() < 2 {
            return Ok(());
        }
        let identity = node.identity;
        let places: Vec<_> = node
            .names
            .iter()
            .map(|name| (name.clone(), nodes.place_by(node, Some(name))))
            .collect();
        drop(nodes);
        let mut verdict = Ok(());
        for (name, place) in places {
            let has_no_path = place.is_err();
            if is_stale(&place.and_then(|place| self.open_checked(place, identity, OFlags::PATH))) {
                let mut nodes = self.nodes.lock();
                // Where the kernel may still cache the name, it stays until the watcher drops it.
                if has_no_path || nodes.watched_epoch(name.parent).is_none() {
                    nodes.suspect(Some(id), Duration::ZERO);
                    nodes.drop_name(id, name.parent, &name.text);
                }
                verdict = Err(Errno::STALE.into());
            }
        }
        verdict
    }

    fn find_by_name(&self, id: NodeId, name: usize, flags: OFlags) -> Result<Found> {
        let (place, identity) = {
            let nodes = self.nodes.lock();
            let node = nodes.get(id)?;
            (nodes.place_by(node, node.names.get(name))?, node.identity)
        };
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        let _pending = writes.then(|| self.check_write(&place)).transpose()?;
        self.open_checked(place, identity, flags)
    }

    fn open_checked(
        &self,
        place: Place,
        identity: backing::Identity,
        flags: OFlags,
    ) -> Result<Found> {
        let fd = open_real(&place.path, flags)
            .map_err(|errno| if means_replaced(errno) { Errno::STALE } else { errno })?;
        let stat = Stat::of(&fd)?;
        if self.volumes.identify(&stat) != identity {
            return Err(Errno::STALE.into());
        }
        Ok(Found { fd, place, stat })
    }

    /// Finds a node by its path or, if it is open and has lost its name, by a handle.
    ///
    /// Most requests look the same whether they came by a path or by a descriptor, and by a path
    /// they mean whichever file has the name now. So while the kernel may still know the old name,
    /// the handle serves only its opener, or a second try.
    fn reach(&self, id: NodeId, may_be_by_descriptor: bool) -> Result<Found> {
        self.find(id, OFlags::PATH).or_else(|error| {
            let nodes = self.nodes.lock();
            let node = nodes.get(id)?;
            let (handles, is_nameless) = (
                node.handles().to_vec(),
                node.names.is_empty() && !node.is_suspect(retries::taken_up(), Duration::ZERO),
            );
            drop(nodes);
            let is_meant = |handle: &&Arc<files::Handle>| match retries::caller() {
                Some(caller) if !is_nameless && !self.retries.vouches_for(id) => {
                    may_be_by_descriptor && process_of(handle.opener) == process_of(caller)
                }
                _ => true,
            };
            handles.iter().find(is_meant).ok_or(error)?.found()
        })
    }

    fn check_write(&self, place: &Place) -> Result<Pending<'_>> {
        self.check_change(place, Boundary::check_write)
    }

    fn check_change(
        &self,
        Place { view, path }: &Place,
        rule: fn(&Boundary, &View, &Path) -> Result<()>,
    ) -> Result<Pending<'_>> {
        let under_way = &self.boundary.under_way;
        let pending = under_way.begin(path);
        rule(&self.boundary, view, path)?;
        match under_way.has_missed_a_rule(path, retries::taken_up()) {
            true => Err(Errno::STALE.into()),
            false => Ok(pending),
        }
    }
}

impl Backend for Mirror {
    fn lookup(&self, parent: NodeId, name: &OsStr) -> Result<Told> {
        self.look_up(parent, name)
    }

    fn forget(&self, node: NodeId, lookups: u64) {
        let mut nodes = self.nodes.lock();
        if let Some(watch) = nodes.forget(node, lookups) {
            self.watches.remove(watch);
        }
    }

    fn list(&self, folder: NodeId, offset: u64, page: &mut dyn Page) -> Result<()> {
        self.list_folder(folder, offset, page)
    }

    fn attributes(&self, node: NodeId) -> Result<Told> {
        self.load_attributes(node)
    }

    fn change_attributes(&self, node: NodeId, change: &AttrChange) -> Result<Told> {
        self.store_attributes(node, change)
    }

    fn read_link(&self, node: NodeId) -> Result<PathBuf> {
        self.link_target(node)
    }

    fn make(&self, parent: NodeId, name: &OsStr, new: &NewNode) -> Result<Told> {
        self.make_node(parent, name, new)
    }

    fn remove(&self, parent: NodeId, name: &OsStr, kind: Kind) -> Result<()> {
        self.remove_name(parent, name, kind)
    }

    fn rename(
        &self,
        from: (NodeId, &OsStr),
        to: (NodeId, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        self.move_name(from, to, flags)
    }

    fn open(&self, node: NodeId, opening: &Opening<'_>) -> Result<Opened> {
        self.open_file(node, opening)
    }

    fn create(
        &self,
        parent: NodeId,
        name: Option<&OsStr>,
        mode: NewMode,
        opening: &Opening<'_>,
    ) -> Result<(Told, Opened)> {
        self.create_file(parent, name, mode, opening)
    }

    fn read(&self, file: FileRef, offset: u64, size: usize) -> Result<Vec<u8>> {
        self.handle(file)?.read(offset, size)
    }

    fn write(&self, file: FileRef, bytes: &[u8], writing: Writing) -> Result<usize> {
        self.handle(file)?.write(bytes, writing)
    }

    fn flush(&self, file: FileRef, lock_owner: u64, _caller: u32) -> Result<()> {
        self.locks.release_owner(file.node, lock_owner);
        // A network filesystem writes, and reports its errors, when any duplicate is closed.
        if !file.node.is_local() {
            nix::unistd::close(self.handle(file)?.fd.try_clone()?)?;
        }
        Ok(())
    }

    fn release(&self, file: FileRef) -> Result<()> {
        self.close_file(file)
    }

    fn sync(&self, node: NodeId, handle: Option<u64>, data_only: bool) -> Result<()> {
        let sync = |fd: &OwnedFd| match data_only {
            true => rustix::fs::fdatasync(fd),
            false => rustix::fs::fsync(fd),
        };
        Ok(match handle {
            Some(handle) => sync(&self.handle(FileRef { node, handle })?.fd),
            None => sync(&self.find(node, OFlags::RDONLY | OFlags::DIRECTORY)?.fd),
        }?)
    }

    fn usage(&self, node: NodeId) -> Result<StatVfs> {
        Ok(rustix::fs::fstatvfs(self.reach(node, true)?.fd)?)
    }

    fn xattr(&self, node: NodeId, op: &XattrOp) -> Result<Vec<u8>> {
        self.run_xattr(node, op)
    }

    fn allocate(&self, file: FileRef, offset: u64, length: u64, mode: u32) -> Result<()> {
        self.handle(file)?.allocate(offset, length, mode)
    }

    fn seek(&self, file: FileRef, offset: u64, wants_hole: bool) -> Result<u64> {
        self.handle(file)?.seek(offset, wants_hole)
    }

    fn copy(&self, from: (FileRef, u64), to: (FileRef, u64), length: usize) -> Result<usize> {
        if to.0.node.is_virtual() {
            return Err(Errno::XDEV.into());
        }
        self.handle(from.0)?.copy(from.1, &*self.handle(to.0)?, to.1, length)
    }
}
