//! The interface between the mount and a part of the virtual tree.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;

use crate::{Error, Result, View};

/// A part of the virtual tree.
///
/// Paths are relative to where the provider is registered, and empty for that place itself.
/// Calls may block: none runs on a thread that reads from the kernel. A long wait should end
/// when its [`Caller`](crate::Caller) is interrupted.
///
/// Files and links are looked up at every use. Folders and mirrors are cached, so report one
/// that comes, goes or is replaced to [`Changes`](crate::Changes).
pub trait Provider: Send + Sync {
    /// Says what is at `path`, or `ENOENT`. It may find names that `list` leaves out.
    fn lookup(&self, path: &Path) -> Result<Entry>;

    /// Lists a folder. A name that `lookup` then fails on is left out.
    fn list(&self, _path: &Path) -> Result<Vec<OsString>> {
        Err(Errno::NOTDIR.into())
    }

    /// Decides, before any byte arrives, what becomes of something written at `path`.
    fn admit(&self, _path: &Path, _kind: Kind) -> Result<Admission> {
        Err(read_only())
    }

    /// Makes a change, whole or not at all.
    fn apply(&self, _path: &Path, _change: Change<'_>) -> Result<()> {
        Err(read_only())
    }
}

pub(crate) fn read_only() -> Error {
    Error::refused(
        Errno::ROFS,
        "this part of the tree is generated and cannot be changed",
        "Keep your own files in a folder under roots/.",
    )
}

/// What a path names.
#[derive(Debug, Clone)]
pub enum Entry {
    /// A virtual folder.
    Folder,
    /// A virtual folder that comes and goes unreported, and so is looked up at every use.
    FleetingFolder,
    /// A virtual folder whose listing the kernel caches too. Report each name that comes or goes.
    /// No name in it starts with a dot, so a search's probes for `.gitignore` never reach the provider.
    SteadyFolder,
    /// A virtual file.
    File(Document),
    /// A read-only virtual file that the kernel caches, and for this long does not look up again.
    /// Report an earlier change.
    SteadyFile(Document, Duration),
    /// A symbolic link.
    Link(PathBuf),
    /// The top of a real folder. Below it, the provider is asked only about a [`Graft`].
    Mirror(Arc<View>),
}

impl Entry {
    /// The content, if this is a virtual file.
    pub fn into_document(self) -> Option<Document> {
        match self {
            Self::File(document) | Self::SteadyFile(document, _) => Some(document),
            _ => None,
        }
    }
}

/// One version of a virtual file. Its inode number follows from its path and these fields.
#[derive(Debug, Clone)]
pub struct Document {
    /// The whole content.
    pub content: Arc<[u8]>,
    /// When the content last changed.
    pub modified: SystemTime,
}

impl Document {
    /// A document that came into being now.
    pub fn new(content: impl AsRef<[u8]>) -> Self {
        Self { content: content.as_ref().into(), modified: SystemTime::now() }
    }

    /// Takes a fresh rendering, and moves the time only if it differs.
    pub fn update(&mut self, content: impl AsRef<[u8]>) -> Self {
        if *self.content != *content.as_ref() {
            *self = Self::new(content);
        }
        self.clone()
    }
}

/// When a name inside a mirror is put to the provider, under its path in the tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Graft {
    /// Where the disk has a regular file. That file shows if the provider answers `ENOENT`.
    OverFile,
    /// Where the disk has nothing. Such a name is never listed.
    WhereMissing,
}

/// What a caller is about to write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
}

/// What becomes of something that is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// It goes to [`Provider::apply`].
    Stored,
    /// The mount keeps it in memory: a staging folder, or an editor's swap file. A scratch file
    /// that is renamed or linked to a stored name is saved there.
    Scratch,
}

/// A change to the virtual tree.
#[derive(Debug, Clone, Copy)]
pub enum Change<'a> {
    /// Gives a file this whole content.
    Save {
        /// The new content.
        content: &'a [u8],
        /// Names the open file that wrote it. A later save by the same writer replaces the
        /// earlier one, which matters where a save consumes its target.
        writer: u64,
        /// What was there when the writer began.
        basis: Basis<'a>,
    },
    /// Makes a folder.
    CreateFolder,
    /// Removes a file or a folder.
    Remove(Kind),
    /// Moves a file or a folder to this path.
    Rename(&'a Path),
}

/// What a save was made from, which lets a provider refuse to replace anything else.
#[derive(Debug, Clone, Copy)]
pub enum Basis<'a> {
    /// It was staged elsewhere, and renamed.
    Unknown,
    /// The file is new.
    Nothing,
    /// The content at the open.
    Content(&'a [u8]),
}
