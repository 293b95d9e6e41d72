//! The virtual side of the mount: what the provider describes, and saves on their way to it.

mod drafts;
mod nodes;
mod saves;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak, mpsc};
use std::time::Duration;

use foldhash::HashMap;
use fuser::FileType;
use parking_lot::Mutex;
use rustix::fs::RenameFlags;
use rustix::io::Errno;

pub use self::drafts::MAX_SAVE_BYTES;
use self::nodes::{Body, FOLDER_TTL, Nodes, Version, digest};
use self::saves::Handle;
use crate::backend::{
    AttrChange, Backend, FileRef, NewMode, NewNode, NodeId, Opened, Opening, Page, Told, Writing,
};
use crate::kernel::Kernel;
use crate::listing::{self, Listings};
use crate::mirror::Mirror;
use crate::{Entry, Kind, Provider, Result};

/// The longest name, as on the usual disks.
const MAX_NAME_BYTES: usize = 255;

pub(crate) struct Tree {
    provider: Arc<dyn Provider>,
    mirror: Arc<Mirror>,
    kernel: Arc<Kernel>,
    runtime: tokio::runtime::Handle,
    nodes: Mutex<Nodes>,
    listings: Listings,
    handles: Mutex<HashMap<u64, Arc<Handle>>>,
    /// Numbers handles, drafts and scratch entries.
    serial: AtomicU64,
    draft_bytes: Arc<AtomicUsize>,
}

/// Where providers report that a folder or a mirror came, went or was replaced.
///
/// It does nothing until it is given to a mount.
#[derive(Clone, Default)]
pub struct Changes(Arc<OnceLock<Weak<Tree>>>);

impl Changes {
    pub(crate) fn connect(&self, tree: &Arc<Tree>) {
        _ = self.0.set(Arc::downgrade(tree));
    }

    /// Reports a change to `path`, from the top of the mount, and returns once the kernel knows.
    /// A provider must not call it while it serves a request, which holds the folder's lock.
    pub fn report_and_wait(&self, path: &Path) {
        if let Some(tree) = self.0.get().and_then(Weak::upgrade) {
            tree.invalidate(path);
        }
    }

    /// Reports real files that a provider has replaced, so that the mirrors show that before its
    /// request returns. It gives up on a folder that stays locked, and leaves that to the watcher.
    pub fn report_real_files(&self, files: Vec<PathBuf>) {
        let Some(tree) = self.0.get().and_then(Weak::upgrade) else { return };
        let (done, waiting) = mpsc::channel::<()>();
        tree.runtime.clone().spawn_blocking(move || {
            tree.mirror.refresh_files(&files);
            drop(done);
        });
        _ = waiting.recv_timeout(Duration::from_secs(1));
    }

    /// Reports a change without waiting. No report queues behind another.
    pub fn report(&self, path: PathBuf) {
        if let Some(tree) = self.0.get().and_then(Weak::upgrade) {
            tree.runtime.clone().spawn_blocking(move || tree.invalidate(&path));
        }
    }
}

impl Tree {
    pub fn new(
        provider: Arc<dyn Provider>,
        mirror: Arc<Mirror>,
        kernel: Arc<Kernel>,
        runtime: tokio::runtime::Handle,
    ) -> Self {
        Self {
            provider,
            mirror,
            kernel,
            runtime,
            nodes: Mutex::new(Nodes::new()),
            listings: Listings::default(),
            handles: Mutex::default(),
            serial: AtomicU64::new(1),
            draft_bytes: Arc::default(),
        }
    }

    fn invalidate(&self, path: &Path) {
        // One that is in use outlives its entry, and would come back with its old listing.
        let folders = self.nodes.lock().steady_folders_in(path);
        for folder in folders {
            self.nodes.lock().touch(folder, None);
            self.kernel.drop_contents(folder);
        }
        if let (Some(folder), Some(name)) = (self.touch_parent(path), path.file_name()) {
            self.kernel.drop_entry(folder, name);
        }
    }

    /// Notes that the listing around `path` has changed, and returns that folder if it is known.
    fn touch_parent(&self, path: &Path) -> Option<NodeId> {
        let mut nodes = self.nodes.lock();
        let folder = nodes.folder_at(path.parent()?)?;
        nodes.touch(folder, None);
        drop(nodes);
        self.kernel.drop_contents(folder);
        Some(folder)
    }

    fn node(&self, id: NodeId) -> Result<(PathBuf, Version)> {
        self.nodes.lock().get(id).map(|node| (node.path.clone(), node.version.clone()))
    }

    /// The path of `name` in a folder, and whether that folder is scratch.
    fn child(&self, parent: NodeId, name: &OsStr) -> Result<(PathBuf, bool)> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Errno::NAMETOOLONG.into());
        }
        let (folder, version) = self.node(parent)?;
        Ok((folder.join(name), matches!(version.body, Body::ScratchFolder { .. })))
    }

    fn enter(&self, parent: NodeId, name: &OsStr) -> Result<Told> {
        let (path, in_scratch) = self.child(parent, name)?;
        self.enter_at(parent, name, path, in_scratch)
    }

    pub fn surely_lacks(&self, folder: NodeId, name: &OsStr) -> bool {
        name.as_encoded_bytes().starts_with(b".") && self.nodes.lock().is_steady_folder(folder)
    }

    /// Looks up a graft, whose parent is a real folder.
    pub fn enter_graft(&self, parent: NodeId, name: &OsStr, path: PathBuf) -> Result<Told> {
        self.enter_at(parent, name, path, false)
    }

    fn enter_at(
        &self,
        parent: NodeId,
        name: &OsStr,
        path: PathBuf,
        in_scratch: bool,
    ) -> Result<Told> {
        let scratch = self.nodes.lock().scratch.get(&path).cloned();
        let entry = match scratch {
            Some(version) => return self.nodes.lock().count_lookup(&path, version),
            None if in_scratch => return Err(Errno::NOENT.into()),
            None => self.provider.lookup(&path).map_err(|error| {
                // A save can make its folder vanish, with the staging folder still inside.
                if error.errno() == Errno::NOENT {
                    self.nodes.lock().drop_scratch_below(&path);
                }
                error.at(&path)
            })?,
        };
        let lifetime = match entry {
            Entry::FleetingFolder => Some(Duration::ZERO),
            Entry::SteadyFile(_, lifetime) => Some(lifetime),
            _ => None,
        };
        let (version, content) = match entry {
            Entry::Folder | Entry::FleetingFolder => (Version::folder(false), None),
            Entry::SteadyFolder => (Version::folder(true), None),
            Entry::Link(target) => (Version::link(target), None),
            Entry::File(document) => (Version::document(&document, false), Some(document.content)),
            Entry::SteadyFile(document, _) => {
                (Version::document(&document, true), Some(document.content))
            }
            Entry::Mirror(view) => {
                return Ok(Told {
                    entry_ttl: FOLDER_TTL,
                    ..self.mirror.enter_view(&view, parent, name)?
                });
            }
        };
        let mut nodes = self.nodes.lock();
        let told = nodes.count_lookup(&path, version)?;
        if let Some(content) = content {
            nodes.recent.put(NodeId(told.attr.ino.0), content.clone(), content.len());
        }
        Ok(Told { entry_ttl: lifetime.unwrap_or(told.entry_ttl), ..told })
    }

    fn names(&self, id: NodeId) -> Result<Vec<listing::Name>> {
        let (path, version) = self.node(id)?;
        let mut names = match version.body {
            Body::ScratchFolder { .. } => Vec::new(),
            _ => self.provider.list(&path).map_err(|error| error.at(&path))?,
        };
        let mut nodes = self.nodes.lock();
        let scratch = nodes.scratch_below(&path).filter(|entry| entry.parent() == Some(&path));
        names.extend(scratch.filter_map(|entry| entry.file_name()).map(OsStr::to_owned));
        let listing = names.iter().map(digest).fold(0, u64::wrapping_add);
        if nodes.touch(id, Some(listing)) {
            self.kernel.drop_attributes(id);
        }
        Ok(names.into_iter().map(|name| listing::Name::new(name, FileType::RegularFile)).collect())
    }
}

impl Backend for Tree {
    fn lookup(&self, parent: NodeId, name: &OsStr) -> Result<Told> {
        self.enter(parent, name)
    }

    fn forget(&self, node: NodeId, lookups: u64) {
        self.nodes.lock().forget(node, lookups);
    }

    fn list(&self, folder: NodeId, offset: u64, page: &mut dyn Page) -> Result<()> {
        if offset != listing::END {
            let describe = |name: &listing::Name| self.enter(folder, &name.text).ok();
            self.listings.fill(folder, offset, page, || self.names(folder), describe)?;
        }
        if page.is_empty() {
            self.listings.finish(folder);
            if !self.nodes.lock().is_steady_folder(folder) {
                self.kernel.drop_contents(folder);
            }
        }
        Ok(())
    }

    fn attributes(&self, node: NodeId) -> Result<Told> {
        self.nodes.lock().tell(node)
    }

    /// Modes, owners and times are accepted and not kept, since every staged save sets them.
    fn change_attributes(&self, node: NodeId, change: &AttrChange) -> Result<Told> {
        let mut told = self.attributes(node)?;
        if let Some(size) = change.size {
            self.truncate(node, change.handle, size)?;
            told.attr.size = size;
        }
        Ok(told)
    }

    fn read_link(&self, node: NodeId) -> Result<PathBuf> {
        match self.node(node)?.1.body {
            Body::Link(target) => Ok(target),
            _ => Err(Errno::INVAL.into()),
        }
    }

    fn make(&self, parent: NodeId, name: &OsStr, new: &NewNode) -> Result<Told> {
        self.make_entry(parent, name, new)
    }

    fn remove(&self, parent: NodeId, name: &OsStr, kind: Kind) -> Result<()> {
        self.remove_entry(parent, name, kind)
    }

    fn rename(
        &self,
        from: (NodeId, &OsStr),
        to: (NodeId, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        // The kernel has already found the new name missing, if the caller asked for that.
        if !(flags - RenameFlags::NOREPLACE).is_empty() {
            return Err(Errno::INVAL.into());
        }
        self.move_entry(from, to)
    }

    fn open(&self, node: NodeId, opening: &Opening<'_>) -> Result<Opened> {
        self.open_file(node, opening)
    }

    fn create(
        &self,
        parent: NodeId,
        name: Option<&OsStr>,
        _mode: NewMode,
        opening: &Opening<'_>,
    ) -> Result<(Told, Opened)> {
        self.create_file(parent, name.ok_or(Errno::NOTSUP)?, opening)
    }

    fn read(&self, file: FileRef, offset: u64, size: usize) -> Result<Vec<u8>> {
        Ok(self.handle(file.handle)?.read(offset, size))
    }

    fn write(&self, file: FileRef, bytes: &[u8], writing: Writing) -> Result<usize> {
        self.handle(file.handle)?.write(writing.offset, bytes).map(|()| bytes.len())
    }

    fn flush(&self, file: FileRef, _lock_owner: u64, caller: u32) -> Result<()> {
        self.flush_file(file.handle, caller)
    }

    fn sync(&self, _node: NodeId, handle: Option<u64>, _data_only: bool) -> Result<()> {
        handle.map_or(Ok(()), |handle| self.commit(&*self.handle(handle)?, drafts::Unsaved::Bytes))
    }

    fn release(&self, file: FileRef) -> Result<()> {
        self.close_file(file.handle)
    }
}
