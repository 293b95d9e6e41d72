//! Finds out whether a folder can be listed, without waiting on a filesystem that hangs.

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx};

use crate::mount_table::is_watchable;
use crate::opening::{open_real, reopen};

/// A folder that has not answered by then counts as missing until it does.
const PATIENCE: Duration = Duration::from_secs(3);

/// A folder's mount, inode and time of birth.
type Identity = (u64, u64, i64, u32);

#[derive(Debug, Default)]
pub(crate) struct Presence {
    hung_probes: Mutex<Vec<Receiver<bool>>>,
    /// The folder, if it was on a local disk at the last probe. That one needs no thread.
    local: Arc<Mutex<Option<Identity>>>,
}

fn identity(folder: impl AsFd) -> Option<Identity> {
    let wanted = StatxFlags::MNT_ID | StatxFlags::INO | StatxFlags::BTIME;
    let found = statx(folder, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    Some((found.stx_mnt_id, found.stx_ino, found.stx_btime.tv_sec, found.stx_btime.tv_nsec))
}

impl Presence {
    pub fn check(&self, real: &Path) -> bool {
        self.is_same_local_folder(real).unwrap_or(false) || self.probe(real)
    }

    fn is_same_local_folder(&self, real: &Path) -> Option<bool> {
        let known = (*self.local.lock())?;
        let (flags, how) =
            (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS | ResolveFlags::CACHED);
        let folder = openat2(CWD, real, flags, Mode::empty(), how).ok()?;
        Some(identity(&folder)? == known && reopen(&folder, OFlags::RDONLY).is_ok())
    }

    fn probe(&self, real: &Path) -> bool {
        let mut hung = self.hung_probes.lock();
        hung.retain(|answer| answer.try_recv() == Err(TryRecvError::Empty));
        if !hung.is_empty() {
            return false;
        }
        drop(hung);
        let (real, local, (sender, answer)) =
            (real.to_owned(), self.local.clone(), mpsc::channel());
        _ = std::thread::Builder::new().spawn(move || {
            let folder = open_real(&real, OFlags::RDONLY | OFlags::DIRECTORY);
            let found = folder.as_ref().ok().and_then(identity).filter(|_| is_watchable(&real));
            *local.lock() = found;
            let names = folder.and_then(Dir::new);
            sender.send(names.is_ok_and(|mut names| !matches!(names.next(), Some(Err(_)))))
        });
        answer.recv_timeout(PATIENCE).unwrap_or_else(|_| {
            self.hung_probes.lock().push(answer);
            false
        })
    }
}
