//! The virtual nodes that the kernel knows, and the scratch entries among them.
//!
//! A node is one version of what is at a path. New content is a new node with a new number.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use fuser::{FileAttr, FileType};
use rustix::io::Errno;

use super::drafts::Draft;
use crate::backend::{NodeId, Told, WATCHED};
use crate::{Document, Result, SizedLru};

/// How long the kernel trusts a folder's name. Reported changes take effect at once, so this
/// only bounds an answer that crossed such a report.
pub(super) const FOLDER_TTL: Duration = Duration::from_secs(1);
/// How much of the latest looked-up documents is kept for the opens that follow.
const RECENT_BYTES: usize = 24 << 20;

#[derive(Clone)]
pub(super) enum Body {
    Folder { modified: SystemTime, listing: Option<u64>, is_steady: bool },
    Document { size: u64, modified: SystemTime, is_steady: bool },
    Link(PathBuf),
    ScratchFolder { modified: SystemTime },
    ScratchFile(Arc<Draft>),
}

/// A body, and the number that tells it from others at the same path.
#[derive(Clone)]
pub(super) struct Version {
    pub number: u64,
    pub body: Body,
}

pub(super) fn digest(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

impl Version {
    const OF_FOLDERS: u64 = 0;

    pub fn folder(is_steady: bool) -> Self {
        let body = Body::Folder { modified: SystemTime::now(), listing: None, is_steady };
        Self { number: Self::OF_FOLDERS, body }
    }

    pub fn document(Document { content, modified }: &Document, is_steady: bool) -> Self {
        let body = Body::Document { size: content.len() as u64, modified: *modified, is_steady };
        Self { number: digest((content, modified)), body }
    }

    pub fn link(target: PathBuf) -> Self {
        Self { number: digest(&target), body: Body::Link(target) }
    }
}

pub(super) struct Node {
    pub path: PathBuf,
    pub version: Version,
    lookups: u64,
    was_opened: bool,
}

pub(super) struct Nodes {
    by_id: HashMap<NodeId, Node>,
    by_version: HashMap<(PathBuf, u64), NodeId>,
    steady_folders: BTreeMap<PathBuf, NodeId>,
    pub scratch: BTreeMap<PathBuf, Version>,
    pub recent: SizedLru<NodeId, Arc<[u8]>>,
    owner: (u32, u32),
}

impl Nodes {
    pub fn new() -> Self {
        let top = Node {
            path: PathBuf::new(),
            version: Version::folder(false),
            lookups: 1,
            was_opened: false,
        };
        Self {
            by_version: HashMap::from_iter([((PathBuf::new(), Version::OF_FOLDERS), NodeId::TOP)]),
            by_id: HashMap::from_iter([(NodeId::TOP, top)]),
            steady_folders: BTreeMap::new(),
            scratch: BTreeMap::new(),
            recent: SizedLru::new(RECENT_BYTES),
            owner: (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()),
        }
    }

    pub fn get(&self, id: NodeId) -> Result<&Node> {
        self.by_id.get(&id).ok_or(Errno::STALE.into())
    }

    pub fn folder_at(&self, path: &Path) -> Option<NodeId> {
        let number = self.scratch.get(path).map_or(Version::OF_FOLDERS, |found| found.number);
        self.by_version.get(&(path.to_owned(), number)).copied()
    }

    /// Counts one lookup. The number follows from the path and version, so it outlives a `FORGET`.
    pub fn count_lookup(&mut self, path: &Path, version: Version) -> Result<Told> {
        let key = (path.to_owned(), version.number);
        let id = self.by_version.get(&key).copied().unwrap_or_else(|| {
            let mut id = NodeId::of_virtual(digest(&key));
            while self.by_id.contains_key(&id) {
                id = id.next();
            }
            self.by_version.insert(key, id);
            id
        });
        let is_steady_now = matches!(version.body, Body::Folder { is_steady: true, .. });
        let node = self.by_id.entry(id).or_insert(Node {
            path: path.to_owned(),
            version,
            lookups: 0,
            was_opened: false,
        });
        if let Body::Folder { is_steady, modified, .. } = &mut node.version.body
            && *is_steady != is_steady_now
        {
            (*is_steady, *modified) = (is_steady_now, SystemTime::now());
        }
        if is_steady_now && !self.steady_folders.contains_key(path) {
            self.steady_folders.insert(path.to_owned(), id);
        }
        self.count_again(id)
    }

    pub fn count_again(&mut self, id: NodeId) -> Result<Told> {
        self.by_id.get_mut(&id).ok_or(Errno::STALE)?.lookups += 1;
        self.tell(id)
    }

    pub fn forget(&mut self, id: NodeId, lookups: u64) {
        let Some(node) = self.by_id.get_mut(&id).filter(|_| id != NodeId::TOP) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0
            && let Some(node) = self.by_id.remove(&id)
        {
            self.recent.remove(&id);
            if self.steady_folders.get(&node.path) == Some(&id) {
                self.steady_folders.remove(&node.path);
            }
            let key = (node.path, node.version.number);
            if self.by_version.get(&key) == Some(&id) {
                self.by_version.remove(&key);
            }
        }
    }

    pub fn tell(&self, id: NodeId) -> Result<Told> {
        let epoch = SystemTime::UNIX_EPOCH;
        // Files look writable even where they are not, so that a write reaches us and gets its reason.
        let (kind, perm, size, time) = match &self.get(id)?.version.body {
            Body::Folder { modified, .. } | Body::ScratchFolder { modified } => {
                (FileType::Directory, 0o755, 0, *modified)
            }
            Body::Document { size, modified, .. } => {
                (FileType::RegularFile, 0o644, *size, *modified)
            }
            Body::Link(target) => {
                (FileType::Symlink, 0o777, target.as_os_str().len() as u64, epoch)
            }
            Body::ScratchFile(draft) => {
                let (size, modified) = draft.size_and_time();
                (FileType::RegularFile, 0o644, size, modified)
            }
        };
        let (uid, gid) = self.owner;
        let (blocks, bare) = (size.div_ceil(512), Told::bare(id, kind));
        let attr = FileAttr {
            size,
            blocks,
            perm,
            uid,
            gid,
            atime: time,
            mtime: time,
            ctime: time,
            ..bare.attr
        };
        Ok(match self.get(id)?.version.body {
            Body::Folder { is_steady: true, .. } => {
                Told { attr, attr_ttl: WATCHED, entry_ttl: WATCHED }
            }
            Body::Folder { .. } => Told { attr, attr_ttl: WATCHED, entry_ttl: FOLDER_TTL },
            Body::Document { is_steady: true, .. } => Told { attr, attr_ttl: WATCHED, ..bare },
            _ => Told { attr, ..bare },
        })
    }

    /// Moves a folder's mtime, unless `names` is the digest of the listing it had before.
    /// Returns whether it moved.
    pub fn touch(&mut self, id: NodeId, names: Option<u64>) -> bool {
        let is_news = match self.by_id.get_mut(&id).map(|node| &mut node.version.body) {
            Some(Body::Folder { modified, listing, .. }) => {
                let before = std::mem::replace(listing, names);
                (names.is_none() || before.is_some() && before != names).then_some(modified)
            }
            Some(Body::ScratchFolder { modified }) => names.is_none().then_some(modified),
            _ => None,
        };
        is_news.map(|modified| *modified = SystemTime::now()).is_some()
    }

    /// Returns whether this is the first time.
    pub fn note_opened(&mut self, id: NodeId) -> bool {
        self.by_id.get_mut(&id).is_some_and(|node| !std::mem::replace(&mut node.was_opened, true))
    }

    pub fn is_steady_folder(&self, id: NodeId) -> bool {
        self.get(id).is_ok_and(|it| matches!(it.version.body, Body::Folder { is_steady: true, .. }))
    }

    /// The steady folders at and below `path`.
    pub fn steady_folders_in(&self, path: &Path) -> Vec<NodeId> {
        let ids = self.steady_folders.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        ids.take_while(|(other, _)| other.starts_with(path)).map(|(_, id)| *id).collect()
    }

    /// The scratch entries at any depth below `folder`.
    pub fn scratch_below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let later = self.scratch.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        later.map(|(path, _)| path).take_while(move |path| path.starts_with(folder))
    }

    pub fn drop_scratch_below(&mut self, folder: &Path) {
        if self.scratch_below(folder).next().is_some() {
            self.scratch.retain(|other, _| !other.starts_with(folder));
        }
    }

    /// The kernel never revives a removed folder, so a new one there needs a node of its own.
    pub fn note_removed(&mut self, path: &Path) {
        self.by_version.remove(&(path.to_owned(), Version::OF_FOLDERS));
        self.scratch.retain(|other, _| !other.starts_with(path));
    }

    /// Follows a rename, after which the kernel uses the same nodes under the new path.
    pub fn note_moved(&mut self, from: &Path, to: &Path) {
        self.note_removed(to);
        let moved =
            |path: &Path| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect::<PathBuf>());
        let nodes: Vec<_> =
            self.by_version.extract_if(|(path, _), _| path.starts_with(from)).collect();
        for ((path, number), id) in nodes {
            if let (Some(path), Some(node)) = (moved(&path), self.by_id.get_mut(&id)) {
                node.path = path.clone();
                self.by_version.insert((path, number), id);
            }
        }
        let scratch = std::mem::take(&mut self.scratch).into_iter();
        self.scratch = scratch.map(|(path, entry)| (moved(&path).unwrap_or(path), entry)).collect();
    }
}
