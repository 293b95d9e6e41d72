//! The one save mechanism. It turns both ways of writing a file into whole contents.
//!
//! A staged file is scratch until `rename` or `link` publishes it. A file written in place is
//! committed when its opener closes it after a write, since that close can still report a
//! refusal, and otherwise at the last close. A shell closes duplicates before and between writes.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use fuser::FopenFlags;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Tree;
use super::drafts::{Draft, Origin, Unsaved, copy_out, out_of_room};
use super::nodes::{Body, Version};
use crate::backend::{NewNode, NodeId, Opened, Opening, Told};
use crate::caller::process_of;
use crate::{Admission, Basis, Change, Entry, Error, Kind, Result};

const MAX_SCRATCH_ENTRIES: usize = 4096;
/// Such a file is sent along with its first open, which saves a round trip.
const SMALL_FILE_BYTES: usize = 32 << 10;

pub(super) struct Handle {
    path: PathBuf,
    content: Content,
    /// The process that opened it, if for writing.
    writer: Option<u32>,
}

enum Content {
    Saved(Arc<[u8]>),
    Draft(Arc<Draft>),
}

impl Handle {
    pub fn read(&self, offset: u64, size: usize) -> Vec<u8> {
        match &self.content {
            Content::Saved(bytes) => copy_out(bytes, offset, size),
            Content::Draft(draft) => draft.read(offset, size),
        }
    }

    pub fn write(&self, offset: Option<u64>, bytes: &[u8]) -> Result<()> {
        self.draft().ok_or(Errno::BADF)?.write(offset, bytes).map_err(|error| error.at(&self.path))
    }

    fn draft(&self) -> Option<&Arc<Draft>> {
        match &self.content {
            Content::Draft(draft) if self.writer.is_some() => Some(draft),
            _ => None,
        }
    }
}

impl Tree {
    pub(super) fn handle(&self, handle: u64) -> Result<Arc<Handle>> {
        self.handles.lock().get(&handle).cloned().ok_or(Errno::BADF.into())
    }

    fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    fn new_draft(&self, target: Option<&Path>, origin: Origin) -> Arc<Draft> {
        Arc::new(Draft::new(
            self.next_serial(),
            target.map(Path::to_owned),
            origin,
            self.draft_bytes.clone(),
        ))
    }

    fn admit(&self, path: &Path, in_scratch: bool, kind: Kind) -> Result<Admission> {
        match in_scratch {
            true => Ok(Admission::Scratch),
            false => self.provider.admit(path, kind).map_err(|error| error.at(path)),
        }
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> Result<()> {
        self.provider.apply(path, change).map_err(|error| error.at(path))
    }

    fn save(&self, draft: &Draft, path: &Path, content: &[u8], basis: Basis<'_>) -> Result<()> {
        self.apply(path, Change::Save { content, writer: draft.writer, basis })
    }

    fn add_scratch(&self, path: &Path, body: Body) -> Result<Version> {
        let version = Version { number: self.next_serial(), body };
        let mut nodes = self.nodes.lock();
        if nodes.scratch.len() >= MAX_SCRATCH_ENTRIES {
            return Err(out_of_room().at(path));
        }
        nodes.scratch.insert(path.to_owned(), version.clone());
        drop(nodes);
        self.touch_parent(path);
        Ok(version)
    }

    /// The content of the version that a node stands for.
    fn content(&self, id: NodeId, path: &Path, number: u64) -> Result<Arc<[u8]>> {
        if let Some(content) = self.nodes.lock().recent.get(&id) {
            return Ok(content);
        }
        match self.provider.lookup(path).map(Entry::into_document) {
            Ok(Some(now)) if Version::document(&now, false).number == number => Ok(now.content),
            _ => Err(Errno::STALE.into()),
        }
    }

    /// Opens a document that was looked up lately, which takes no call to its provider.
    pub fn open_recent(&self, id: NodeId) -> Option<Opened> {
        let content = self.nodes.lock().recent.get(&id)?;
        let (path, version) = self.node(id).ok()?;
        Some(self.open_document(id, path, &version, content))
    }

    fn open_document(
        &self,
        id: NodeId,
        path: PathBuf,
        version: &Version,
        content: Arc<[u8]>,
    ) -> Opened {
        let opened = self.add_handle(path, Content::Saved(content.clone()), None);
        match version.body {
            // A node is one version, so its pages never go out of date.
            Body::Document { is_steady: true, .. } => {
                if (1..=SMALL_FILE_BYTES).contains(&content.len())
                    && self.nodes.lock().note_opened(id)
                {
                    self.kernel.store(id, 0, &content);
                }
                Opened { flags: FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_NOFLUSH, ..opened }
            }
            _ => opened,
        }
    }

    /// Whether closing it can take a call to its provider.
    pub fn is_writing(&self, handle: u64) -> bool {
        self.handle(handle).is_ok_and(|handle| handle.writer.is_some())
    }

    /// A draft through which to change a file, starting from its content or from nothing.
    fn draft_of(&self, id: NodeId, keeps_content: bool) -> Result<Arc<Draft>> {
        let (path, version) = self.node(id)?;
        if let Body::ScratchFile(draft) = version.body {
            return Ok(draft);
        }
        self.admit(&path, false, Kind::File)?;
        let content = self.content(id, &path, version.number)?;
        let draft = self.new_draft(Some(&path), Origin::Opened(content.clone()));
        if keeps_content {
            draft.load(&content).map_err(|error| error.at(&path))?;
        }
        Ok(draft)
    }

    pub(super) fn open_file(&self, id: NodeId, opening: &Opening<'_>) -> Result<Opened> {
        let (path, version) = self.node(id)?;
        if matches!(version.body, Body::Document { .. }) && !opening.changes_file() {
            let content = self.content(id, &path, version.number)?;
            return Ok(self.open_document(id, path, &version, content));
        }
        let truncates = opening.flags.contains(OFlags::TRUNC);
        let draft = self.draft_of(id, !truncates)?;
        if truncates {
            draft.resize(0)?;
        }
        let writer = opening.changes_file().then_some(opening.caller);
        Ok(self.add_handle(path, Content::Draft(draft), writer))
    }

    pub(super) fn create_file(
        &self,
        parent: NodeId,
        name: &OsStr,
        opening: &Opening<'_>,
    ) -> Result<(Told, Opened)> {
        let (path, in_scratch) = self.child(parent, name)?;
        let is_stored = self.admit(&path, in_scratch, Kind::File)? == Admission::Stored;
        let origin = if is_stored { Origin::New } else { Origin::Scratch };
        let draft = self.new_draft(is_stored.then_some(&path), origin);
        draft.resize(0)?;
        // Until its first commit, a new file exists only here.
        let version = self.add_scratch(&path, Body::ScratchFile(draft.clone()))?;
        let told = self.nodes.lock().count_lookup(&path, version)?;
        Ok((told, self.add_handle(path, Content::Draft(draft), Some(opening.caller))))
    }

    fn add_handle(&self, path: PathBuf, content: Content, writer: Option<u32>) -> Opened {
        // Each handle has bytes of its own, which a shared page cache could not keep apart.
        let mut flags = FopenFlags::FOPEN_DIRECT_IO;
        flags.set(FopenFlags::FOPEN_NOFLUSH, writer.is_none());
        let (handle, writer) = (self.next_serial(), writer.map(process_of));
        self.handles.lock().insert(handle, Arc::new(Handle { path, content, writer }));
        Opened { handle, flags, passthrough: None }
    }

    pub(super) fn truncate(&self, id: NodeId, handle: Option<u64>, size: u64) -> Result<()> {
        let (path, _) = self.node(id)?;
        let draft = match handle {
            Some(handle) => self.handle(handle)?.draft().ok_or(Errno::BADF)?.clone(),
            None => self.draft_of(id, true)?,
        };
        draft.resize(size).map_err(|error| error.at(&path))?;
        handle.map_or_else(|| self.commit_draft(&draft, Unsaved::Size), |_| Ok(()))
    }

    pub(super) fn flush_file(&self, handle: u64, caller: u32) -> Result<()> {
        let handle = self.handle(handle)?;
        match handle.writer == Some(process_of(caller)) {
            true => self.commit(&handle, Unsaved::Bytes),
            false => Ok(()),
        }
    }

    pub(super) fn close_file(&self, handle: u64) -> Result<()> {
        let handle = self.handles.lock().remove(&handle).ok_or(Errno::BADF)?;
        self.commit(&handle, Unsaved::Size)
    }

    pub(super) fn commit(&self, handle: &Handle, at_least: Unsaved) -> Result<()> {
        handle.draft().map_or(Ok(()), |draft| self.commit_draft(draft, at_least))
    }

    fn commit_draft(&self, draft: &Arc<Draft>, at_least: Unsaved) -> Result<()> {
        let mut was_tried = false;
        let committed = draft.commit(at_least, |path, content| {
            was_tried = true;
            self.save(draft, path, content, draft.origin.basis())
        });
        let Some(target) = draft.target().filter(|_| was_tried || committed.is_err()) else {
            return Ok(());
        };
        // Saved or refused, the provider now has the last word on whether a new file exists.
        let mut nodes = self.nodes.lock();
        let stand_in = nodes.scratch.get(&target).map(|version| &version.body);
        if matches!(stand_in, Some(Body::ScratchFile(other)) if Arc::ptr_eq(other, draft)) {
            nodes.scratch.remove(&target);
        }
        committed.map_err(|error| error.at(&target))
    }

    pub(super) fn make_entry(&self, parent: NodeId, name: &OsStr, new: &NewNode) -> Result<Told> {
        let (path, in_scratch) = self.child(parent, name)?;
        let kind = if matches!(new, NewNode::Folder(_)) { Kind::Folder } else { Kind::File };
        let is_stored = self.admit(&path, in_scratch, kind)? == Admission::Stored;
        match new {
            NewNode::Folder(_) if is_stored => {
                self.apply(&path, Change::CreateFolder)?;
                self.touch_parent(&path);
            }
            NewNode::Folder(_) => {
                self.add_scratch(&path, Body::ScratchFolder { modified: SystemTime::now() })?;
            }
            NewNode::HardLink(source) if source.is_virtual() => {
                self.place_copy(*source, &path, is_stored)?;
                // The provider may consume the save and leave nothing there to answer with.
                return self.nodes.lock().count_again(*source);
            }
            NewNode::HardLink(_) => return Err(Errno::XDEV.into()),
            NewNode::Special(..) | NewNode::Symlink(_) => {
                let reason = "a virtual folder holds only plain files and folders";
                return Err(
                    Error::refused(Errno::ACCESS, reason, "Copy the file instead.").at(&path)
                );
            }
        }
        self.enter(parent, name)
    }

    /// Gives `path` the content of a virtual file.
    fn place_copy(&self, source: NodeId, path: &Path, is_stored: bool) -> Result<()> {
        let (from, version) = self.node(source)?;
        let draft = match version.body {
            Body::ScratchFile(draft) => draft,
            _ => self.copy_of(&self.content(source, &from, version.number)?, path)?,
        };
        self.place(draft, path, is_stored.then_some(Basis::Nothing))
    }

    fn copy_of(&self, content: &[u8], path: &Path) -> Result<Arc<Draft>> {
        let draft = self.new_draft(None, Origin::Scratch);
        draft.load(content).map_err(|error| error.at(path))?;
        Ok(draft)
    }

    /// Without a basis, the draft is placed as scratch.
    fn place(&self, draft: Arc<Draft>, path: &Path, basis: Option<Basis<'_>>) -> Result<()> {
        let Some(basis) = basis else {
            return self.add_scratch(path, Body::ScratchFile(draft)).map(drop);
        };
        let save = |path: &Path, content: &[u8]| self.save(&draft, path, content, basis);
        draft.publish(path, save).map_err(|error| error.at(path))?;
        self.touch_parent(path);
        Ok(())
    }

    pub(super) fn remove_entry(&self, parent: NodeId, name: &OsStr, kind: Kind) -> Result<()> {
        let (path, _) = self.child(parent, name)?;
        let nodes = self.nodes.lock();
        let scratch = nodes.scratch.get(&path).map(|version| version.body.clone());
        let holds_scratch = nodes.scratch_below(&path).next().is_some();
        drop(nodes);
        match scratch {
            _ if holds_scratch => return Err(Errno::NOTEMPTY.into()),
            Some(Body::ScratchFile(draft)) => draft.withdraw_from(&path),
            Some(_) => {}
            None => self.apply(&path, Change::Remove(kind))?,
        }
        self.nodes.lock().note_removed(&path);
        self.touch_parent(&path);
        Ok(())
    }

    pub(super) fn move_entry(&self, from: (NodeId, &OsStr), to: (NodeId, &OsStr)) -> Result<()> {
        let (old, _) = self.child(from.0, from.1)?;
        let (new, in_scratch) = self.child(to.0, to.1)?;
        let is_stored =
            |kind| Ok::<_, Error>(self.admit(&new, in_scratch, kind)? == Admission::Stored);
        let scratch = self.nodes.lock().scratch.get(&old).map(|version| version.body.clone());
        match scratch {
            Some(Body::ScratchFile(draft)) if is_stored(Kind::File)? => {
                self.place(draft, &new, Some(Basis::Unknown))?;
                self.nodes.lock().scratch.remove(&old);
            }
            Some(Body::ScratchFile(draft)) => draft.withdraw_from(&old),
            // `mv` answers this by making the folder and saving each file.
            Some(_) if is_stored(Kind::Folder)? => return Err(Errno::XDEV.into()),
            Some(_) => {}
            None => match self.provider.lookup(&old).map_err(|error| error.at(&old))? {
                // An editor's backup. Scratch does not last, so the stored file stays as well.
                Entry::File(document) if !is_stored(Kind::File)? => {
                    return self.place(self.copy_of(&document.content, &new)?, &new, None);
                }
                _ => self.apply(&old, Change::Rename(&new))?,
            },
        }
        self.nodes.lock().note_moved(&old, &new);
        self.touch_parent(&old);
        self.touch_parent(&new);
        Ok(())
    }
}
