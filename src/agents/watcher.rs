//! Hears of changes in the folders of DSH's logs.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// Lets a burst of events merge.
const PACE: Duration = Duration::from_millis(5);

pub struct Watcher {
    inotify: Arc<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    watches: HashMap<PathBuf, i32>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// Events were lost, or a watched folder has moved.
    Lost,
    /// A name came or went.
    Named(PathBuf),
    Written(PathBuf),
}

impl Watcher {
    /// Calls `on_events` from a thread of its own, for as long as that returns true.
    pub fn start(on_events: impl Fn() -> bool + Send + 'static) -> io::Result<Self> {
        let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
        let heard = inotify.clone();
        std::thread::Builder::new().name("agents".into()).spawn(move || {
            while poll(&mut [PollFd::new(&heard, PollFlags::IN)], None).is_err() || on_events() {
                std::thread::sleep(PACE);
            }
        })?;
        Ok(Self { inotify, folders: HashMap::default(), watches: HashMap::default() })
    }

    /// Fails only for want of watches. A folder that is gone or closed to us needs none.
    pub fn add(&mut self, folder: &Path) -> Result<(), Errno> {
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let flags = names | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::ONLYDIR;
        match inotify::add_watch(&self.inotify, folder, flags | WatchFlags::MOVE_SELF) {
            Ok(watch) => {
                // A folder keeps its watch when it moves.
                if let Some(before) = self.folders.insert(watch, folder.to_owned()) {
                    self.watches.remove(&before);
                }
                self.watches.insert(folder.to_owned(), watch);
                Ok(())
            }
            Err(errno @ (Errno::NOSPC | Errno::NOMEM)) => Err(errno),
            Err(_) => Ok(()),
        }
    }

    pub fn remove(&mut self, folder: &Path) {
        if let Some(watch) = self.watches.remove(folder) {
            self.folders.remove(&watch);
            _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    pub fn remove_all(&mut self) {
        self.watches.clear();
        self.folders.drain().for_each(|(watch, _)| _ = inotify::remove_watch(&self.inotify, watch));
    }

    /// What has happened since the last call, each thing once. It does not wait.
    pub fn events(&mut self, root: &Path) -> Vec<Event> {
        let (mut buffer, mut events) = ([MaybeUninit::uninit(); 8192], Vec::new());
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let (flags, folder) = (event.events(), self.folders.get(&event.wd()));
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            events.extend(match (folder, name) {
                _ if flags.contains(ReadFlags::QUEUE_OVERFLOW) => Some(Event::Lost),
                (Some(folder), None) if folder == root && !flags.contains(ReadFlags::ATTRIB) => {
                    Some(Event::Lost)
                }
                (Some(folder), Some(name)) if flags.contains(ReadFlags::MODIFY) => {
                    Some(Event::Written(folder.join(name)))
                }
                (Some(folder), Some(name)) => Some(Event::Named(folder.join(name))),
                _ => None,
            });
        }
        events.sort();
        events.dedup();
        events
    }
}
