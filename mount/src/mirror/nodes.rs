//! The table of real files that the kernel knows: where each is, and what it was told.
//!
//! A node holds no descriptor. Its path is rebuilt from its names, and whoever opens that path
//! checks the identity of what it finds. A folder's `entries` hold every name that the kernel
//! may have cached there, missing ones too, so any of them can be checked against the disk.

use std::collections::hash_map::Entry as Slot;
use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use fuser::BackingId;
use rustix::io::Errno;
use smallvec::SmallVec;

use super::Place;
use super::backing::{Identity, Stat, Summary};
use super::files::Handle;
use crate::backend::NodeId;
use crate::{Result, View};

/// Further missing names in a folder are not cached, so that probing cannot fill our memory.
const MAX_MISSING_NAMES: u16 = 256;
/// A file with more hard links than this is found again by lookup under the others.
const MAX_NAMES: usize = 8;
/// Outside moves, seen in the wrong order, can make the names form a loop for a moment.
const MAX_DEPTH: usize = 1 << 16;
/// How long a request that came by a name may still be on its way after the kernel dropped it.
const IN_FLIGHT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Name {
    pub parent: NodeId,
    pub text: Arc<OsStr>,
}

pub(super) struct Node {
    pub view: Arc<View>,
    pub identity: Identity,
    lookups: u64,
    /// The most recently used first. A folder has one at most.
    pub names: SmallVec<[Name; 1]>,
    /// It lost a name outside, and until then a request may still have come by that name.
    suspect_until: Option<Instant>,
    /// The attributes that we saw last.
    pub last: Summary,
    pub pages: Pages,
    /// The kernel has used the node since we last named it, so that reply has arrived.
    pub has_arrived: bool,
    /// It was passed through for writing. A mapping outlasts that open, and raises no events.
    pub may_be_mapped: bool,
    pub open: Option<Box<OpenFiles>>,
    pub folder: Option<Box<Folder>>,
}

/// What the kernel's page cache holds of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pages {
    Nothing,
    /// An open is bringing it up to date.
    Filling,
    /// Only content of the version in `last`.
    Current,
    Unknown,
}

#[derive(Default)]
pub(super) struct OpenFiles {
    pub handles: Vec<Arc<Handle>>,
    /// The kernel wants all opens of a file to pass through to one backing file, or none.
    pub passthrough: Option<Arc<BackingId>>,
}

#[derive(Default)]
pub(super) struct Folder {
    /// `None` is a name that was missing.
    pub entries: HashMap<Arc<OsStr>, Option<NodeId>>,
    missing_names: u16,
    pub watch: Option<i32>,
    /// Counts events, so that an answer that raced with one is not cached.
    pub epoch: u32,
    pub is_top: bool,
    /// Its watch has ended, as it does when the folder is deleted.
    pub is_deleted: bool,
    /// The kernel never revives a removed folder, so its number must not be given out again.
    is_removed: bool,
}

impl Node {
    pub fn observe(&mut self, stat: &Stat) {
        if std::mem::replace(&mut self.last, stat.summary()) != self.last {
            self.distrust_pages();
        }
    }

    pub fn distrust_pages(&mut self) {
        if self.pages != Pages::Nothing {
            self.pages = Pages::Unknown;
        }
    }

    pub fn has_name(&self, parent: NodeId, text: &OsStr) -> bool {
        self.names.iter().any(|name| name.parent == parent && *name.text == *text)
    }

    /// Whether a request that we took up at this time, perhaps after a stall, may have come by a
    /// lost name.
    pub fn is_suspect(&self, taken_up: Instant, stall: Duration) -> bool {
        self.suspect_until.is_some_and(|until| taken_up < until + stall)
    }

    pub fn is_forgotten(&self) -> bool {
        self.lookups == 0
    }

    pub fn handles(&self) -> &[Arc<Handle>] {
        self.open.as_ref().map_or(&[], |open| &open.handles)
    }

    fn is(&self, view: &Arc<View>, identity: Identity) -> bool {
        self.identity == identity
            && Arc::ptr_eq(&self.view, view)
            && self.folder.as_ref().is_none_or(|folder| !folder.is_removed)
    }
}

impl Folder {
    fn set(&mut self, name: Arc<OsStr>, entry: Option<NodeId>) {
        self.missing_names += u16::from(entry.is_none());
        self.missing_names -= u16::from(self.entries.insert(name, entry) == Some(None));
    }

    fn take(&mut self, name: &OsStr) -> Option<NodeId> {
        let entry = self.entries.remove(name)?;
        self.missing_names -= u16::from(entry.is_none());
        entry
    }
}

#[derive(Default)]
pub(super) struct Nodes {
    by_id: HashMap<NodeId, Box<Node>>,
    /// The rare nodes whose own number was taken, under that number.
    displaced: Vec<(NodeId, NodeId)>,
    pub tops: HashSet<NodeId>,
    /// Views of one folder share its watch.
    pub by_watch: HashMap<i32, SmallVec<[NodeId; 1]>>,
}

fn own_number(view: &View, identity: Identity, is_local: bool) -> NodeId {
    let parts = (view.key, identity.origin, identity.inode >> 32);
    let hash = foldhash::quality::FixedState::default().hash_one(parts);
    NodeId::of_backing(hash, identity.inode, is_local)
}

impl Nodes {
    pub fn get(&self, id: NodeId) -> Result<&Node> {
        self.by_id.get(&id).map(|node| &**node).ok_or(Errno::STALE.into())
    }

    pub fn get_mut(&mut self, id: NodeId) -> Result<&mut Node> {
        self.by_id.get_mut(&id).map(|node| &mut **node).ok_or(Errno::STALE.into())
    }

    pub fn folder(&self, id: NodeId) -> Option<&Folder> {
        self.by_id.get(&id)?.folder.as_deref()
    }

    pub fn folder_mut(&mut self, id: NodeId) -> Option<&mut Folder> {
        self.by_id.get_mut(&id)?.folder.as_deref_mut()
    }

    pub fn folders(&self) -> impl Iterator<Item = (NodeId, &Node, &Folder)> {
        self.by_id.iter().filter_map(|(id, node)| Some((*id, &**node, node.folder.as_deref()?)))
    }

    pub fn open_files(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.by_id.iter().filter(|(_, node)| node.open.is_some()).map(|(id, node)| (*id, &**node))
    }

    /// The folder's epoch, if it is watched.
    pub fn watched_epoch(&self, id: NodeId) -> Option<u32> {
        self.folder(id).filter(|folder| folder.watch.is_some()).map(|folder| folder.epoch)
    }

    pub fn find(&self, view: &Arc<View>, identity: Identity, is_local: bool) -> Option<NodeId> {
        let own = own_number(view, identity, is_local);
        let others = self.displaced.iter().filter(|pair| pair.0 == own).map(|pair| pair.1);
        let is_it = |id: &NodeId| self.get(*id).is_ok_and(|node| node.is(view, identity));
        std::iter::once(own).chain(others).find(is_it)
    }

    /// Counts one lookup of a file, adding its node if it is new.
    pub fn count_lookup(
        &mut self,
        view: &Arc<View>,
        identity: Identity,
        is_local: bool,
        stat: &Stat,
    ) -> NodeId {
        let id = self.find(view, identity, is_local).unwrap_or_else(|| {
            let own = own_number(view, identity, is_local);
            let mut id = own;
            while self.by_id.contains_key(&id) {
                id = id.next();
            }
            self.displaced.extend((id != own).then_some((own, id)));
            id
        });
        let node = self.by_id.entry(id).or_insert_with(|| {
            Box::new(Node {
                view: view.clone(),
                identity,
                lookups: 0,
                names: SmallVec::new(),
                suspect_until: None,
                last: stat.summary(),
                pages: Pages::Nothing,
                has_arrived: false,
                may_be_mapped: false,
                open: None,
                folder: stat.is_folder().then(Box::default),
            })
        });
        node.lookups += 1;
        node.has_arrived = false;
        // The kernel allows a folder one name, so this lookup takes the old one away.
        node.suspect_until.take_if(|_| stat.is_folder());
        node.observe(stat);
        id
    }

    /// Gives back lookups. Returns a watch that no folder needs any more.
    pub fn forget(&mut self, id: NodeId, lookups: u64) -> Option<i32> {
        let Slot::Occupied(mut slot) = self.by_id.entry(id) else { return None };
        let node = slot.get_mut();
        node.lookups = node.lookups.saturating_sub(lookups);
        // A `FORGET` can overtake the last `RELEASE`, which then comes back here.
        if node.lookups > 0 || node.open.is_some() {
            return None;
        }
        let node = slot.remove();
        self.tops.remove(&id);
        self.displaced.retain(|pair| pair.1 != id);
        for name in &node.names {
            if let Some(folder) = self.folder_mut(name.parent)
                && folder.entries.get(&name.text) == Some(&Some(id))
            {
                folder.take(&name.text);
            }
        }
        let Slot::Occupied(mut users) = self.by_watch.entry(node.folder?.watch?) else {
            return None;
        };
        users.get_mut().retain(|user| *user != id);
        users.get().is_empty().then(|| users.remove_entry().0)
    }

    /// Records that `text` in `parent` names the node.
    pub fn attach(&mut self, parent: NodeId, text: &OsStr, id: NodeId) {
        let is_it = |name: &Name| name.parent == parent && *name.text == *text;
        let is_listed = self.folder(parent).and_then(|f| f.entries.get(text)) == Some(&Some(id));
        if is_listed && self.get(id).is_ok_and(|node| node.names.first().is_some_and(is_it)) {
            return;
        }
        let before = self.detach(parent, text).filter(|before| *before != id);
        self.suspect(before, Duration::ZERO);
        let Ok(node) = self.get_mut(id) else { return };
        let name = Name { parent, text: text.into() };
        // A file keeps a name that may be out of date: an open that finds it so tells the kernel.
        let is_file = node.folder.is_none();
        node.names.retain(|other| is_file && !is_it(other));
        if node.names.len() == MAX_NAMES {
            // The oldest may be from before the file had other links, when it could be cached.
            node.names.remove(MAX_NAMES - 2);
        }
        node.names.insert(0, name.clone());
        if let Some(folder) = self.folder_mut(parent) {
            folder.set(name.text, Some(id));
        }
    }

    /// Records where the top of a view is. That name is the provider's, so no folder lists it.
    pub fn make_top(&mut self, id: NodeId, parent: NodeId, text: &OsStr) {
        if let Ok(Node { names, folder: Some(folder), .. }) = self.get_mut(id) {
            *names = [Name { parent, text: text.into() }].into();
            folder.is_top = true;
            self.tops.insert(id);
        }
    }

    /// Forgets what `text` in `parent` stood for, and returns the node if it was one.
    pub fn detach(&mut self, parent: NodeId, text: &OsStr) -> Option<NodeId> {
        let id = self.folder_mut(parent)?.take(text)?;
        self.drop_name(id, parent, text);
        Some(id)
    }

    pub fn drop_name(&mut self, id: NodeId, parent: NodeId, text: &OsStr) {
        if let Ok(node) = self.get_mut(id) {
            node.names.retain(|name| name.parent != parent || *name.text != *text);
            node.names.shrink_to_fit();
        }
    }

    /// Marks a node that lost a name outside, which the kernel will have dropped within `delay`.
    pub fn suspect(&mut self, id: Option<NodeId>, delay: Duration) {
        let node = id.and_then(|id| self.get_mut(id).ok());
        if let Some(node) = node.filter(|node| node.folder.is_none() || node.names.is_empty()) {
            node.suspect_until = Some(Instant::now() + delay + IN_FLIGHT);
        }
    }

    /// The node and the folders above it.
    pub fn chain(&self, id: NodeId) -> impl Iterator<Item = (NodeId, &Node)> {
        let with_node = |id| Some((id, self.get(id).ok()?));
        std::iter::successors(with_node(id), move |(_, node)| with_node(node.names.first()?.parent))
            .take(MAX_DEPTH)
    }

    pub fn note_removed(&mut self, id: Option<NodeId>) {
        if let Some(folder) = id.and_then(|id| self.folder_mut(id)) {
            folder.is_removed = true;
        }
    }

    /// Records a missing name, if there is room to. Only then may the kernel cache it.
    pub fn note_missing(&mut self, parent: NodeId, text: &OsStr) -> bool {
        let folder = self.folder_mut(parent).filter(|f| f.missing_names < MAX_MISSING_NAMES);
        folder.map(|folder| folder.set(text.into(), None)).is_some()
    }

    /// Where the node should be, by its most recent name.
    pub fn place(&self, id: NodeId) -> Result<Place> {
        let node = self.get(id)?;
        self.place_by(node, node.names.first())
    }

    pub fn place_by<'a>(&'a self, mut node: &'a Node, mut name: Option<&'a Name>) -> Result<Place> {
        let mut texts = SmallVec::<[&OsStr; 16]>::new();
        while !node.folder.as_ref().is_some_and(|folder| folder.is_top) {
            let step = name.filter(|_| texts.len() < MAX_DEPTH).ok_or(Errno::STALE)?;
            texts.push(&step.text);
            node = self.get(step.parent)?;
            name = node.names.first();
        }
        if !node.view.is_open() {
            return Err(Errno::STALE.into());
        }
        let top = node.view.real();
        let length = texts.iter().map(|text| text.len() + 1).sum::<usize>();
        let mut path = PathBuf::with_capacity(top.as_os_str().len() + length);
        path.push(top);
        path.extend(texts.iter().rev());
        Ok(Place { view: node.view.clone(), path })
    }
}
