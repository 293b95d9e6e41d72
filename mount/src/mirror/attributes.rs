//! Attributes, extended attributes and link targets.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use fuser::TimeOrNow;
use rustix::buffer::spare_capacity;
use rustix::fs::{
    AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid, XattrFlags,
};
use rustix::io::Errno;

use super::Mirror;
use super::backing::Stat;
use super::io::drop_set_id;
use super::lookup::ttl;
use super::retries::caller;
use crate::backend::{AttrChange, FileRef, NodeId, Told, XattrOp};
use crate::opening::{path_of, reopen};
use crate::{Error, LinkVerdict, Result};

/// The kernel's limit on one value, and on a list of names.
const MAX_XATTR_BYTES: usize = 64 * 1024;

impl Mirror {
    pub(super) fn load_attributes(&self, id: NodeId) -> Result<Told> {
        let stat = match self.any_handle(id) {
            Some(handle) => Stat::of(&handle.fd).map_err(Error::from),
            None => self.find(id, OFlags::PATH).map(|found| found.stat),
        };
        match stat {
            Ok(stat) => self.tell_attributes(id, &stat),
            // Like a `stat` that raced with a removal. `ESTALE` would use up an open's one retry.
            Err(error) if error.errno() == Errno::STALE => {
                let attr = self.nodes.lock().get(id)?.last.attr(id);
                Ok(Told { attr, attr_ttl: Duration::ZERO, entry_ttl: Duration::ZERO })
            }
            Err(error) => Err(error),
        }
    }

    fn tell_attributes(&self, id: NodeId, stat: &Stat) -> Result<Told> {
        let mut nodes = self.nodes.lock();
        let node = nodes.get_mut(id)?;
        node.observe(stat);
        let watcher = match stat.is_folder() {
            true => Some(id),
            false if stat.has_other_links() || stat.is_mountpoint() => None,
            false => node.names.first().map(|name| name.parent),
        };
        let attr_ttl = ttl(watcher.and_then(|folder| nodes.watched_epoch(folder)).is_some());
        Ok(Told { attr: stat.attr(id), attr_ttl, entry_ttl: Duration::ZERO })
    }

    pub(super) fn store_attributes(&self, id: NodeId, change: &AttrChange) -> Result<Told> {
        // A handle comes with `ftruncate`, which the file's mode must not stand in the way of.
        let handle =
            change.handle.map(|handle| self.handle(FileRef { node: id, handle })).transpose()?;
        let found = match &handle {
            Some(handle) => handle.found()?,
            None => self.reach(id, change.size.is_none())?,
        };
        let _pending = handle.is_none().then(|| self.check_write(&found.place)).transpose()?;
        let fd = found.fd.as_fd();
        if change.uid.is_some() || change.gid.is_some() || change.is_empty() {
            let (uid, gid) = (change.uid.map(Uid::from_raw), change.gid.map(Gid::from_raw));
            rustix::fs::chownat(fd, "", uid, gid, AtFlags::EMPTY_PATH)?;
        }
        if let Some(mode) = change.mode {
            rustix::fs::chmod(path_of(fd), Mode::from_raw_mode(mode))?;
        }
        if let Some(size) = change.size {
            match handle {
                Some(_) => rustix::fs::ftruncate(fd, size)?,
                None => {
                    self.doubt_path(id)?;
                    rustix::fs::ftruncate(reopen(fd, OFlags::WRONLY)?, size)?
                }
            }
            if change.drops_set_id {
                drop_set_id(fd)?;
            }
        }
        if change.atime.is_some() || change.mtime.is_some() {
            let (last_access, last_modification) = (timespec(change.atime), timespec(change.mtime));
            let times = Timestamps { last_access, last_modification };
            rustix::fs::utimensat(CWD, path_of(fd), &times, AtFlags::empty())?;
        }
        self.tell_attributes(id, &Stat::of(fd)?)
    }

    pub(super) fn run_xattr(&self, id: NodeId, op: &XattrOp) -> Result<Vec<u8>> {
        let found = self.reach(id, true)?;
        let path = path_of(&found.fd);
        let mut answer = Vec::new();
        match op {
            XattrOp::Get(name) => {
                answer.reserve(MAX_XATTR_BYTES);
                rustix::fs::getxattr(path, name, spare_capacity(&mut answer))?;
            }
            XattrOp::List => {
                answer.reserve(MAX_XATTR_BYTES);
                rustix::fs::listxattr(path, spare_capacity(&mut answer))?;
            }
            XattrOp::Set(name, value, flags) => {
                let _pending = self.check_write(&found.place)?;
                rustix::fs::setxattr(path, name, value, XattrFlags::from_bits_retain(*flags))?;
            }
            XattrOp::Remove(name) => {
                let _pending = self.check_write(&found.place)?;
                rustix::fs::removexattr(path, name)?;
            }
        }
        Ok(answer)
    }

    pub(super) fn link_target(&self, id: NodeId) -> Result<PathBuf> {
        let found = self.find(id, OFlags::PATH)?;
        let text = rustix::fs::readlinkat(&found.fd, "", Vec::new())?;
        let target = PathBuf::from(OsString::from_vec(text.into_bytes()));
        let (view, link) = (&found.place.view, &found.place.path);
        match self.boundary.judge_link(view, link, &target) {
            LinkVerdict::Unchanged => Ok(target),
            _ if self.boundary.may_see_link_as_it_is(caller(), view, link, &target) => Ok(target),
            LinkVerdict::Redirected(other) => Ok(other),
            LinkVerdict::Refused => Err(Error::refused(
                Errno::ACCESS,
                format!("this link leads to {target:?}, outside every root"),
                "Ask the user to add that folder as a root, or to run \
                 `dsh-vfs root set` on this root with `--follow-links`.",
            )
            .at(&view.tree_path(link))),
        }
    }
}

impl AttrChange {
    /// What `chown(-1, -1)` sends. It still moves the ctime and clears set-id bits.
    fn is_empty(&self) -> bool {
        self.mode.is_none() && self.size.is_none() && self.atime.is_none() && self.mtime.is_none()
    }
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    let exact = |span: Duration| Timespec::try_from(span).unwrap_or_default();
    match time {
        None => Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        Some(TimeOrNow::Now) => Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
        Some(TimeOrNow::SpecificTime(time)) => match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => exact(after),
            Err(before) => -exact(before.duration()),
        },
    }
}
