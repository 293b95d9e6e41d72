//! Hears of changes on disk: through inotify, and through the mount table.
//!
//! This thread only sorts events into the views' lanes. It never touches a real file or waits
//! for the kernel, so one stuck folder cannot make the others stale.

use std::ffi::OsStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{io, thread};

use foldhash::HashSet;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::Mirror;
use super::nodes::{Node, Nodes};
use super::refresh::{Doubt, Doubts};
use crate::backend::NodeId;
use crate::mount_table::{self, MountRow};
use crate::opening::path_of;

/// The pause after each batch. It lets a burst of events merge, and spares writers a wake-up each.
const PACE: Duration = Duration::from_millis(1);
const EVENTS_PER_BATCH: usize = 1024;

const NAME_EVENTS: ReadFlags = ReadFlags::CREATE
    .union(ReadFlags::DELETE)
    .union(ReadFlags::MOVED_FROM)
    .union(ReadFlags::MOVED_TO);
/// A write through a mapping raises no event until the file is closed.
const CONTENT_EVENTS: ReadFlags =
    ReadFlags::MODIFY.union(ReadFlags::ATTRIB).union(ReadFlags::CLOSE_WRITE);

pub(super) struct Watches {
    /// `None` if the user has no inotify instance left. Nothing is cached then.
    inotify: Option<OwnedFd>,
    /// Watches above the views, which only tell that one has moved away.
    ancestors: Mutex<HashSet<i32>>,
    exhausted: Once,
}

impl Watches {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).inspect_err(
            |error| tracing::warn!(%error, "no inotify, so no caching; run `dsh-vfs doctor`"),
        );
        Self { inotify: inotify.ok(), ancestors: Mutex::default(), exhausted: Once::new() }
    }

    /// Watches a folder, and says whether that worked. The table stays locked throughout, so
    /// that a watch shared by two views is never removed while it is being added.
    pub fn add(&self, nodes: &mut Nodes, id: NodeId, fd: BorrowedFd<'_>) -> bool {
        let (Some(inotify), Some(folder)) = (&self.inotify, nodes.folder_mut(id)) else {
            return false;
        };
        if folder.watch.is_some() {
            return true;
        }
        let events = WatchFlags::from_bits_retain((NAME_EVENTS | CONTENT_EVENTS).bits());
        match inotify::add_watch(inotify, path_of(fd), events | WatchFlags::MOVE_SELF) {
            Ok(watch) => {
                (folder.watch, folder.is_deleted) = (Some(watch), false);
                nodes.by_watch.entry(watch).or_default().push(id);
                return true;
            }
            Err(rustix::io::Errno::NOSPC) => self.exhausted.call_once(|| {
                tracing::warn!(
                    "out of inotify watches, so some folders are slower; run `dsh-vfs doctor`"
                );
            }),
            Err(_) => {}
        }
        false
    }

    pub fn add_ancestors(&self, real: &Path) {
        let Some(inotify) = &self.inotify else { return };
        let flags = WatchFlags::MOVE_SELF | WatchFlags::MASK_ADD | WatchFlags::DONT_FOLLOW;
        // A removed folder that someone still holds raises an event only in its parent.
        let in_parent = WatchFlags::DELETE | WatchFlags::MOVED_TO;
        for (height, ancestor) in real.ancestors().enumerate().skip(1) {
            let flags = if height == 1 { flags | in_parent } else { flags };
            let watch = inotify::add_watch(inotify, ancestor, flags);
            self.ancestors.lock().extend(watch);
        }
    }

    pub fn remove(&self, watch: i32) {
        if let Some(inotify) = &self.inotify
            && !self.ancestors.lock().contains(&watch)
        {
            _ = inotify::remove_watch(inotify, watch);
        }
    }
}

/// Keeps the watcher's thread running.
pub(crate) struct Watching {
    _keeps_alive: UnixStream,
}

impl Mirror {
    /// Starts the watcher. `on_mounts` hears of each new mount table.
    pub fn watch(
        self: &Arc<Self>,
        on_mounts: impl Fn(&[MountRow]) + Send + 'static,
    ) -> io::Result<Watching> {
        let (ours, theirs) = UnixStream::pair()?;
        let table = File::open(mount_table::PATH)?;
        self.volumes.update(mount_table::load()?);
        let mirror = self.clone();
        thread::Builder::new().name("watcher".into()).spawn(move || {
            loop {
                let inotify = mirror.watches.inotify.as_ref().map_or(theirs.as_fd(), AsFd::as_fd);
                let mut sources = [
                    PollFd::new(&theirs, PollFlags::IN),
                    PollFd::new(&table, PollFlags::PRI),
                    PollFd::new(&inotify, PollFlags::IN),
                ];
                _ = poll(&mut sources, None);
                let [has_ended, has_mounts, has_events] =
                    sources.map(|source| !source.revents().is_empty());
                if has_ended {
                    return;
                }
                if has_mounts && let Ok(rows) = mount_table::load() {
                    on_mounts(&rows);
                    mirror.doubt_mountpoints(&mirror.volumes.update(rows));
                }
                if has_events && mirror.sort_events(inotify) < EVENTS_PER_BATCH {
                    thread::sleep(PACE);
                }
            }
        })?;
        Ok(Watching { _keeps_alive: ours })
    }

    /// Hands one batch of events to the lanes, and returns its size.
    fn sort_events(self: &Arc<Self>, inotify: BorrowedFd<'_>) -> usize {
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let (mut doubts, mut count) = (Doubts::default(), 0);
        while (count < EVENTS_PER_BATCH || !events.is_buffer_empty())
            && let Ok(event) = events.next()
        {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            self.sort_event(&mut doubts, event.wd(), event.events(), name);
            count += 1;
        }
        self.resolve(doubts);
        count
    }

    fn sort_event(&self, doubts: &mut Doubts, watch: i32, event: ReadFlags, name: Option<&OsStr>) {
        let mut nodes = self.nodes.lock();
        if event.contains(ReadFlags::QUEUE_OVERFLOW) {
            tracing::warn!("the inotify queue overflowed, so everything is checked again");
            return doubts.add_everything(&mut nodes, |_| true);
        }
        let may_move_a_top = event.intersects(ReadFlags::MOVE_SELF | ReadFlags::ISDIR);
        if may_move_a_top && self.watches.ancestors.lock().contains(&watch) {
            let is_meant = |top: &Node| name.is_none_or(|name| top.view.real().ends_with(name));
            let tops = nodes.tops.iter().filter(|top| nodes.get(**top).is_ok_and(is_meant));
            for top in tops.copied().collect::<Vec<_>>() {
                doubts.add(&mut nodes, top, Doubt::Place);
            }
        }
        let is_over = event.contains(ReadFlags::IGNORED);
        let folders = match is_over {
            true => nodes.by_watch.remove(&watch),
            false => nodes.by_watch.get(&watch).cloned(),
        };
        for id in folders.unwrap_or_default() {
            let doubt = match name {
                Some(name) if event.intersects(NAME_EVENTS) => Doubt::Name(name.into()),
                Some(name) => Doubt::Content(name.into()),
                None if is_over => Doubt::Everything,
                None if event.contains(ReadFlags::MOVE_SELF) => Doubt::Place,
                None => Doubt::Attributes,
            };
            if is_over && let Some(folder) = nodes.folder_mut(id) {
                (folder.watch, folder.is_deleted) = (None, true);
            }
            doubts.add(&mut nodes, id, doubt);
        }
    }

    /// Mounting changes what a name means, and raises no inotify event.
    fn doubt_mountpoints(self: &Arc<Self>, points: &[PathBuf]) {
        let points: Vec<_> = points.iter().filter(|point| !self.boundary.hides(point)).collect();
        let overlaps =
            |real: &Path| points.iter().any(|p| p.starts_with(real) || real.starts_with(p));
        let mut doubts = Doubts::default();
        doubts.add_everything(&mut self.nodes.lock(), |view| overlaps(view.real()));
        self.resolve(doubts);
    }
}
