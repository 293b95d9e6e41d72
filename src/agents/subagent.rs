//! One sub-agent, whose log is read when somebody asks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::render::Shown;
use crate::session_log::{Header, Log};

/// Without dots, no id can pass for one of our files, or for DSH's instructions.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const MAX_NAME_BYTES: usize = 200;
/// Holds the sub-agents whose parent cannot be told.
pub const NO_PARENT: &str = "unknown";

pub struct Subagent {
    pub name: String,
    pub parent: String,
    pub header: Header,
    pub folder: PathBuf,
    is_behind: AtomicBool,
    state: Mutex<(Log, Option<Arc<Shown>>)>,
}

fn name_of(id: &str) -> Option<String> {
    let name = utf8_percent_encode(id, ESCAPED).to_string();
    Some(name).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()) && name != NO_PARENT)
}

/// What a session's folder turns out to hold.
pub enum Found {
    /// No whole header, so far.
    Nothing,
    TopLevel,
    Subagent(Box<Subagent>),
}

impl Found {
    pub fn in_folder(folder: &Path) -> Self {
        let id = folder.file_name().unwrap_or_default().to_string_lossy();
        let header = match Log::header_in(folder) {
            Ok(Some(header)) if header.is_subagent() => header,
            Ok(Some(_)) => return Self::TopLevel,
            // With the header damaged, only the id's form tells a sub-agent.
            Err(_) if !id.starts_with("session-") => Header { id: id.into(), ..Header::default() },
            _ => return Self::Nothing,
        };
        let Some(name) = name_of(&header.id) else { return Self::Nothing };
        Self::Subagent(Box::new(Subagent {
            name,
            parent: header.parent_session.as_deref().and_then(name_of).unwrap_or(NO_PARENT.into()),
            header,
            folder: folder.to_owned(),
            is_behind: AtomicBool::new(true),
            state: Mutex::new((Log::new(folder.to_owned()), None)),
        }))
    }
}

impl Subagent {
    /// Returns whether the kernel may hold files that are now out of date.
    pub fn note_change(&self) -> bool {
        !self.is_behind.swap(true, SeqCst)
    }

    /// Unless its folder `is_watched`, only the log itself can tell whether it has grown.
    pub fn shown(&self, is_watched: bool) -> Arc<Shown> {
        let (log, last) = &mut *self.state.lock();
        let is_behind = self.is_behind.swap(false, SeqCst) || !is_watched;
        if let Some(shown) = last.as_ref().filter(|_| !is_behind) {
            return shown.clone();
        }
        log.catch_up();
        last.insert(Arc::new(Shown::of(&self.header, log))).clone()
    }
}
