//! Telling the kernel about names: lookups, listings and the tops of views.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fuser::FileType;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::backing::{Stat, read_names};
use super::{Found, Mirror, Place, is_stale};
use crate::backend::{NodeId, Page, Told, WATCHED};
use crate::opening::{open_child, open_real};
use crate::{Graft, Result, View, listing};

/// In milliseconds.
const WAITS_FOR_THE_WATCHER: usize = 30;

/// A folder in which names are being examined.
pub(super) struct Parent {
    pub id: NodeId,
    pub fd: OwnedFd,
    pub place: Place,
    /// Its epoch before we looked at the disk, if it is watched.
    epoch: Option<u32>,
}

impl Parent {
    pub fn stat(&self, name: &OsStr) -> rustix::io::Result<Stat> {
        Stat::at(&self.fd, name, self.id.is_local())
    }
}

pub(super) fn ttl(is_watched: bool) -> Duration {
    if is_watched { WATCHED } else { Duration::ZERO }
}

impl Mirror {
    pub(super) fn parent(&self, id: NodeId) -> Result<Parent> {
        self.open_parent(id, OFlags::PATH)
    }

    pub(super) fn parent_to_change(&self, id: NodeId) -> Result<Parent> {
        let parent = self.parent(id)?;
        self.doubt_path(id).map(|()| parent)
    }

    fn open_parent(&self, id: NodeId, flags: OFlags) -> Result<Parent> {
        let epoch = self.nodes.lock().watched_epoch(id);
        let Found { fd, place, .. } = self.find(id, flags | OFlags::DIRECTORY)?;
        Ok(Parent { id, fd, place, epoch })
    }

    /// Looks up the top of a view, which is `name` in the virtual folder `parent`.
    pub fn enter_view(&self, view: &Arc<View>, parent: NodeId, name: &OsStr) -> Result<Told> {
        self.watches.add_ancestors(view.real());
        let fd = open_real(view.real(), OFlags::PATH | OFlags::DIRECTORY).or(Err(Errno::NOENT))?;
        let stat = Stat::of(&fd)?;
        if self.boundary.hides(view.real()) || self.is_hidden(&stat) {
            return Err(Errno::NOENT.into());
        }
        let (id, told) = self.enter_folder(view, fd.as_fd(), stat);
        self.nodes.lock().make_top(id, parent, name);
        Ok(told)
    }

    /// The path in the tree under which to ask the provider about a name, if it is a graft.
    pub fn graft_path(&self, parent: NodeId, name: &OsStr) -> Option<PathBuf> {
        let graft = (self.graft_of)(name)?;
        let parent = self.parent(parent).ok()?;
        let applies = match parent.stat(name) {
            Ok(stat) => graft == Graft::OverFile && stat.kind() == FileType::RegularFile,
            Err(errno) => graft == Graft::WhereMissing && errno == Errno::NOENT,
        };
        applies.then(|| parent.place.view.tree_path(&parent.place.path.join(name)))
    }

    pub(super) fn look_up(&self, parent: NodeId, name: &OsStr) -> Result<Told> {
        let parent = match self.parent(parent) {
            stale if is_stale(&stale) && self.is_missing_in_successor(parent, name) => {
                return Err(Errno::NOENT.into());
            }
            parent => parent?,
        };
        let found = match self.retries.is_retrying() {
            true => self.enter_and_hold(&parent, name),
            false => self.enter_name(&parent, name),
        };
        match found {
            Err(error) if error.errno() == Errno::NOENT => {
                let mut nodes = self.nodes.lock();
                let before = nodes.detach(parent.id, name);
                nodes.suspect(before, Duration::ZERO);
                let is_watched =
                    parent.epoch.is_some() && nodes.watched_epoch(parent.id) == parent.epoch;
                let is_cached = is_watched && nodes.note_missing(parent.id, name);
                is_cached.then(Told::missing).ok_or(error)
            }
            found => found,
        }
    }

    /// Whether another folder has taken this one's path, and lacks the name. `ENOENT` is then right,
    /// and unlike `ESTALE` here it lets a `mkdir` go on to the step that the kernel does retry.
    fn is_missing_in_successor(&self, folder: NodeId, name: &OsStr) -> bool {
        let place = self.nodes.lock().place(folder).ok();
        let place = place.filter(|_| !self.may_be_misled(folder, Duration::ZERO));
        let successor =
            place.and_then(|place| open_real(&place.path, OFlags::PATH | OFlags::DIRECTORY).ok());
        successor.is_some_and(|fd| open_child(fd, name).err() == Some(Errno::NOENT))
    }

    fn enter_name(&self, parent: &Parent, name: &OsStr) -> Result<Told> {
        self.check_shown(parent, name)?;
        self.enter(parent, name, parent.stat(name)?)
    }

    /// Keeps hold of what it finds, for the open that is about to be tried again.
    fn enter_and_hold(&self, parent: &Parent, name: &OsStr) -> Result<Told> {
        self.check_shown(parent, name)?;
        let fd = open_child(&parent.fd, name)?;
        let stat = Stat::at(&fd, OsStr::new(""), parent.id.is_local())?;
        let told = self.enter(parent, name, stat)?;
        let found = Found { fd, place: parent.place.join(name), stat };
        self.retries.hold(NodeId(told.attr.ino.0), found);
        // So that a later open by this thread looks again, and never gets what is held now.
        Ok(Told { entry_ttl: Duration::ZERO, ..told })
    }

    fn check_shown(&self, parent: &Parent, name: &OsStr) -> Result<()> {
        match self.boundary.hides_entry(&parent.place.path.join(name)) {
            true => Err(Errno::NOENT.into()),
            false => Ok(()),
        }
    }

    fn is_hidden(&self, stat: &Stat) -> bool {
        self.volumes.of(stat).is_ours || self.boundary.hides_inode(stat.device(), stat.inode())
    }

    /// Counts a lookup of what `stat` found at `name`, and says what the kernel may cache.
    pub(super) fn enter(&self, parent: &Parent, name: &OsStr, stat: Stat) -> Result<Told> {
        if self.is_hidden(&stat) {
            return Err(Errno::NOENT.into());
        }
        let (view, volume) = (&parent.place.view, self.volumes.of(&stat));
        let identity = volume.identify(&stat);
        let needs_watch = stat.is_folder() && volume.is_local && {
            let nodes = self.nodes.lock();
            nodes.find(view, identity, true).and_then(|id| nodes.watched_epoch(id)).is_none()
        };
        let is_same = |fd: &OwnedFd| {
            let now = Stat::at(fd, OsStr::new(""), true);
            now.is_ok_and(|now| self.volumes.identify(&now) == identity)
        };
        let to_watch = needs_watch.then(|| open_child(&parent.fd, name).ok().filter(is_same));
        let watched = to_watch.flatten().map(|fd| self.enter_folder(view, fd.as_fd(), stat));

        let mut nodes = self.nodes.lock();
        let (id, attr) = match watched {
            Some((id, told)) => (id, told.attr),
            None => {
                let id = nodes.count_lookup(view, identity, volume.is_local, &stat);
                (id, stat.attr(id))
            }
        };
        nodes.attach(parent.id, name, id);
        let is_watched = parent.epoch.is_some()
            && nodes.watched_epoch(parent.id) == parent.epoch
            && !stat.has_other_links();
        // A file that is mounted on its name changes without an event in this folder.
        let has_watched_attributes = match stat.is_folder() {
            true => nodes.watched_epoch(id).is_some(),
            false => is_watched && !stat.is_mountpoint(),
        };
        Ok(Told { attr, attr_ttl: ttl(has_watched_attributes), entry_ttl: ttl(is_watched) })
    }

    /// Counts a lookup of a folder, and watches it before reading the attributes to cache.
    fn enter_folder(&self, view: &Arc<View>, fd: BorrowedFd<'_>, stat: Stat) -> (NodeId, Told) {
        let volume = self.volumes.of(&stat);
        let mut nodes = self.nodes.lock();
        let id = nodes.count_lookup(view, volume.identify(&stat), volume.is_local, &stat);
        let is_watched = volume.is_local && self.watches.add(&mut nodes, id, fd);
        drop(nodes);
        let fresh = is_watched.then(|| Stat::of(fd).ok()).flatten();
        let (attr, attr_ttl) = (fresh.unwrap_or(stat).attr(id), ttl(fresh.is_some()));
        (id, Told { attr, attr_ttl, entry_ttl: Duration::ZERO })
    }

    /// The kernel does not try a listing again, so this waits for the watcher to say where a
    /// folder has gone. `ENOENT` reads as the end of the listing, and suits only a removed one.
    fn open_to_list(&self, id: NodeId) -> Result<Parent> {
        let was_watched = self.nodes.lock().watched_epoch(id).is_some();
        for _ in 0..if was_watched { WAITS_FOR_THE_WATCHER } else { 0 } {
            match self.open_parent(id, OFlags::RDONLY) {
                stale if is_stale(&stale) && self.nodes.lock().watched_epoch(id).is_some() => {}
                stale if is_stale(&stale) => break,
                parent => return parent,
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        match self.open_parent(id, OFlags::RDONLY) {
            stale
                if is_stale(&stale)
                    && self.nodes.lock().folder(id).is_some_and(|folder| folder.is_deleted) =>
            {
                Err(Errno::NOENT.into())
            }
            parent => parent,
        }
    }

    pub(super) fn list_folder(&self, id: NodeId, offset: u64, page: &mut dyn Page) -> Result<()> {
        if offset != listing::END {
            let parent = self.open_to_list(id)?;
            let unlisted = parent.place.view.settings()?.unlisted;
            let describe = |name: &listing::Name| {
                if unlisted
                    .is_some_and(|ending| parent.place.path.join(&name.text).ends_with(ending))
                {
                    return None;
                }
                if self.graft_path(id, &name.text).is_some() {
                    return Some(Told::name_only(name.kind));
                }
                match self.enter_name(&parent, &name.text) {
                    Ok(told) => Some(told),
                    Err(error) if error.errno() == Errno::NOENT => None,
                    Err(_) => Some(Told::name_only(name.kind)),
                }
            };
            self.listings.fill(id, offset, page, || Ok(read_names(&parent.fd)?), describe)?;
        }
        if page.is_empty() {
            self.listings.finish(id);
            // Without `OPENDIR` the kernel caches every listing, unless its pages are taken away.
            if self.nodes.lock().watched_epoch(id).is_none() {
                self.kernel.drop_contents(id);
            }
        }
        Ok(())
    }
}
