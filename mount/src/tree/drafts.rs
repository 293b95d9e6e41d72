//! Content that is being written and that no provider has yet.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::io::Errno;

use crate::{Basis, Error, Result};

/// The largest content that can be saved in a virtual file.
pub const MAX_SAVE_BYTES: usize = 16 << 20;
/// The most that all drafts together may hold.
const MAX_DRAFT_BYTES: usize = 8 * MAX_SAVE_BYTES;

pub(super) struct Draft {
    pub writer: u64,
    pub origin: Origin,
    state: Mutex<State>,
    /// Keeps two commits of one draft in order, without holding up its readers.
    committing: Mutex<()>,
    all_bytes: Arc<AtomicUsize>,
}

/// The owned form of a [`Basis`].
pub(super) enum Origin {
    Scratch,
    New,
    Opened(Arc<[u8]>),
}

impl Origin {
    pub fn basis(&self) -> Basis<'_> {
        match self {
            Self::Scratch => Basis::Unknown,
            Self::New => Basis::Nothing,
            Self::Opened(content) => Basis::Content(content),
        }
    }
}

struct State {
    bytes: Vec<u8>,
    modified: SystemTime,
    /// Where it is saved. A scratch file has no such place until it is renamed or linked to one.
    target: Option<PathBuf>,
    unsaved: Unsaved,
    /// A write was refused, so what is here is only a part.
    failure: Option<Error>,
}

/// How a draft differs from what was last committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unsaved {
    Nothing,
    /// It was only created or truncated, and the writes may still be coming.
    Size,
    Bytes,
}

pub(super) fn copy_out(bytes: &[u8], offset: u64, size: usize) -> Vec<u8> {
    let rest =
        usize::try_from(offset).ok().and_then(|start| bytes.get(start..)).unwrap_or_default();
    rest[..rest.len().min(size)].to_vec()
}

impl Draft {
    pub fn new(
        writer: u64,
        target: Option<PathBuf>,
        origin: Origin,
        all_bytes: Arc<AtomicUsize>,
    ) -> Self {
        let (bytes, modified) = (Vec::new(), SystemTime::now());
        let state = State { bytes, modified, target, unsaved: Unsaved::Nothing, failure: None };
        Self { writer, origin, state: Mutex::new(state), committing: Mutex::new(()), all_bytes }
    }

    /// Starts from existing content, which does not need saving.
    pub fn load(&self, content: &[u8]) -> Result<()> {
        self.write(Some(0), content)?;
        self.state.lock().unsaved = Unsaved::Nothing;
        Ok(())
    }

    pub fn size_and_time(&self) -> (u64, SystemTime) {
        let state = self.state.lock();
        (state.bytes.len() as u64, state.modified)
    }

    pub fn target(&self) -> Option<PathBuf> {
        self.state.lock().target.clone()
    }

    /// Keeps a new file that is removed or moved before its first commit from appearing at `path`.
    pub fn withdraw_from(&self, path: &Path) {
        self.state.lock().target.take_if(|target| target == path);
    }

    pub fn read(&self, offset: u64, size: usize) -> Vec<u8> {
        copy_out(&self.state.lock().bytes, offset, size)
    }

    /// Without an offset it appends.
    pub fn write(&self, offset: Option<u64>, bytes: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        let size = state.bytes.len() as u64;
        let start = offset.unwrap_or(size);
        self.set_size(&mut state, start.saturating_add(bytes.len() as u64).max(size))?;
        state.bytes[start as usize..][..bytes.len()].copy_from_slice(bytes);
        state.unsaved = Unsaved::Bytes;
        Ok(())
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        let mut state = self.state.lock();
        self.set_size(&mut state, size)?;
        state.unsaved = state.unsaved.max(Unsaved::Size);
        state.failure.take_if(|_| size == 0);
        Ok(())
    }

    fn set_size(&self, state: &mut State, size: u64) -> Result<()> {
        let (old, new) = (state.bytes.len(), usize::try_from(size).unwrap_or(usize::MAX));
        let total = |all: usize| Some(all - old + new).filter(|all| *all <= MAX_DRAFT_BYTES);
        let failure = if new > MAX_SAVE_BYTES {
            let reason = format!("a virtual file holds at most {} MiB", MAX_SAVE_BYTES >> 20);
            Error::refused(Errno::FBIG, reason, "Keep large files under roots/.")
        } else if self.all_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, total).is_err()
        {
            out_of_room()
        } else {
            state.bytes.resize(new, 0);
            state.modified = SystemTime::now();
            return Ok(());
        };
        Err(state.failure.insert(failure).clone())
    }

    /// Hands the content to `save`, if it has a target and at least this much is unsaved.
    pub fn commit(
        &self,
        at_least: Unsaved,
        save: impl FnOnce(&Path, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let _in_order = self.committing.lock();
        let mut state = self.state.lock();
        let Some(target) = state.target.clone().filter(|_| state.unsaved >= at_least) else {
            return Ok(());
        };
        state.unsaved = Unsaved::Nothing;
        let content = state.whole()?;
        drop(state);
        save(&target, &content)
    }

    /// Saves the content at `target`, where later writes then go too.
    pub fn publish(
        &self,
        target: &Path,
        save: impl FnOnce(&Path, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let _in_order = self.committing.lock();
        let content = self.state.lock().whole()?;
        save(target, &content)?;
        let mut state = self.state.lock();
        state.target = Some(target.to_owned());
        if state.bytes == content {
            state.unsaved = Unsaved::Nothing;
        }
        Ok(())
    }
}

impl State {
    fn whole(&self) -> Result<Vec<u8>> {
        self.failure.clone().map_or_else(|| Ok(self.bytes.clone()), Err)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(self.state.get_mut().bytes.len(), Ordering::Relaxed);
    }
}

pub(super) fn out_of_room() -> Error {
    Error::refused(
        Errno::NOSPC,
        "too many temporary files are left in virtual folders",
        "Remove the hidden and backup files there.",
    )
}
