//! One daemon for each state folder.
//!
//! The daemon holds a lock on `daemon.lock` for its whole life. The file names its process and
//! mountpoint, so that whoever comes next can clear up after a crash.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use dsh_vfs_mount::{Occupant, clear_dead_mount, occupant, process_status};
use serde::{Deserialize, Serialize};

use super::mountpoint::has_blockers;
use crate::api::Client;
use crate::error::{Code, Context, Result};
use crate::state::StateFolder;

const FILE: &str = "daemon.lock";
/// How long another daemon may take to finish starting or stopping.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    pid: u32,
    mountpoint: PathBuf,
    /// Somebody has asked for the end.
    #[serde(default)]
    is_dismissed: bool,
}

impl Record {
    fn load(state: &StateFolder) -> Option<Self> {
        serde_json::from_slice(&fs::read(state.join(FILE)).ok()?).ok()
    }
}

/// A killed daemon keeps its lock for as long as one of its threads is stuck in the kernel.
pub(super) fn is_zombie(process: u32) -> bool {
    process_status(process, "State:").is_some_and(|state| state.starts_with('Z'))
}

fn clear(mountpoint: &Path) -> Result<()> {
    clear_dead_mount(mountpoint)
        .context(format_args!("clear the dead mount {}", mountpoint.display()))
}

pub struct Instance(File);

impl Instance {
    /// Takes the lock, and clears the mount that a dead daemon left. `None` if a live one answers.
    pub fn claim(state: &StateFolder) -> Result<Option<Self>> {
        let path = state.join(FILE);
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
        let file = file.context(format_args!("open {}", path.display()))?;
        let (client, deadline) = (Client::new(state)?, Instant::now() + PATIENCE);
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(cause)) => {
                    return Err(cause).context(format_args!("lock {}", path.display()));
                }
            }
            match Record::load(state) {
                record if Instant::now() > deadline => {
                    let holder = record.map_or("another process".into(), |record| {
                        format!("process {}", record.pid)
                    });
                    let message = format!("{holder} holds {} and does not answer", path.display());
                    return Err(Code::Failed
                        .because(message)
                        .hint("End that process, and try again."));
                }
                Some(record) if is_zombie(record.pid) => clear(&record.mountpoint)?,
                _ if client.status().is_ok() => return Ok(None),
                _ => {}
            }
            thread::sleep(Duration::from_millis(2));
        }
        Self::dead_mount(state).map_or(Ok(()), |point| clear(&point))?;
        Ok(Some(Self(file)))
    }

    /// The mountpoint where this state folder's last daemon died, if nothing has cleared up since.
    pub fn dead_mount(state: &StateFolder) -> Option<PathBuf> {
        let point = Record::load(state)?.mountpoint;
        let is_dead =
            |found| found == Occupant::Dead || found == Occupant::None && has_blockers(&point);
        occupant(&point).is_ok_and(is_dead).then_some(point)
    }

    /// Whether this process was the last daemon, and was not meant to end.
    pub fn was_cut_short(state: &StateFolder, pid: u32) -> bool {
        Record::load(state).is_some_and(|record| record.pid == pid && !record.is_dismissed)
    }

    pub fn record(&mut self, mountpoint: &Path) -> Result<()> {
        let (pid, mountpoint) = (std::process::id(), mountpoint.to_owned());
        self.write(&Record { version: 1, pid, mountpoint, is_dismissed: false })
    }

    /// Keeps the last daemon's heir from mounting again.
    pub fn dismiss(&mut self, state: &StateFolder) -> Result<()> {
        Record::load(state)
            .map_or(Ok(()), |record| self.write(&Record { is_dismissed: true, ..record }))
    }

    /// In place, which also works on a full disk.
    fn write(&mut self, record: &Record) -> Result<()> {
        let bytes = serde_json::to_vec(record).context("use this mountpoint")?;
        let written =
            self.0.write_all_at(&bytes, 0).and_then(|()| self.0.set_len(bytes.len() as u64));
        written.context(format_args!("write {FILE}"))
    }

    /// Leaves the lock to the kernel, so that its release means that the process is gone.
    pub fn hold_until_exit(self) {
        std::mem::forget(self);
    }
}
