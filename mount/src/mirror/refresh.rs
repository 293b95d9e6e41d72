//! Corrects the kernel's caches after a change on disk.
//!
//! Our own changes raise events too, and cannot be told from others. So a name is compared with
//! the disk, and dropped only if it now means something else. Each view has a lane of its own,
//! since an invalidation can block.

use std::collections::hash_map::Entry as Slot;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Mirror;
use super::backing::Stat;
use super::lookup::Parent;
use super::nodes::{Node, Nodes};
use crate::View;
use crate::backend::{NodeId, WATCHED};
use crate::opening::open_real;

/// The kernel ignores an invalidation of something whose reply it has not taken in yet, and then
/// caches that reply. Nothing tells us when it has, so such invalidations are sent again.
const ECHOES: [Duration; 4] = [
    Duration::from_millis(4),
    Duration::from_millis(60),
    Duration::from_millis(900),
    Duration::from_secs(10),
];

/// What may be out of date in a folder.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Doubt {
    /// What this name means.
    Name(Arc<OsStr>),
    /// The content or attributes of the file with this name.
    Content(Arc<OsStr>),
    /// The folder's own attributes.
    Attributes,
    /// Whether the folder, if it is the top of a view, is still at its path.
    Place,
    Everything,
}

type ByFolder = HashMap<NodeId, HashSet<Doubt>>;

/// Doubts by view and folder.
#[derive(Default)]
pub(super) struct Doubts(HashMap<u64, ByFolder>);

impl Doubts {
    pub fn add(&mut self, nodes: &mut Nodes, id: NodeId, doubt: Doubt) {
        let Ok(node) = nodes.get_mut(id) else { return };
        if let Some(folder) = &mut node.folder {
            folder.epoch = folder.epoch.wrapping_add(1);
        }
        self.0.entry(node.view.key).or_default().entry(id).or_default().insert(doubt);
    }

    pub fn add_everything(&mut self, nodes: &mut Nodes, in_view: impl Fn(&View) -> bool) {
        let folders = nodes.folders().filter(|(id, node, _)| id.is_local() && in_view(&node.view));
        for id in folders.map(|(id, ..)| id).collect::<Vec<_>>() {
            self.add(nodes, id, Doubt::Everything);
        }
    }
}

pub(super) struct Lanes {
    /// A view is here for as long as a task works on its lane.
    waiting: Mutex<HashMap<u64, ByFolder>>,
    pub runtime: tokio::runtime::Handle,
}

impl Lanes {
    pub fn new(runtime: tokio::runtime::Handle) -> Self {
        Self { waiting: Mutex::default(), runtime }
    }
}

enum Echo {
    Entry(NodeId, Arc<OsStr>),
    Contents(NodeId),
}

/// One turn of a lane.
struct Round<'a> {
    mirror: &'a Mirror,
    echoes: Vec<Echo>,
    /// Names under which a known node has turned up.
    arrivals: Vec<(NodeId, Arc<OsStr>)>,
    /// Folders that could not be found at their path, perhaps only until they arrive elsewhere.
    lost: Vec<(NodeId, Vec<Arc<OsStr>>)>,
    dropped: HashSet<NodeId>,
}

impl Mirror {
    pub(super) fn resolve(self: &Arc<Self>, doubts: Doubts) {
        let mut waiting = self.lanes.waiting.lock();
        for (view, folders) in doubts.0 {
            let lane = waiting.entry(view).or_insert_with(|| {
                let mirror = self.clone();
                self.lanes.runtime.spawn_blocking(move || mirror.work_lane(view));
                ByFolder::default()
            });
            for (folder, doubts) in folders {
                lane.entry(folder).or_default().extend(doubts);
            }
        }
    }

    /// Does now for these real files what the watcher will do a moment later.
    pub fn refresh_files(self: &Arc<Self>, files: &[PathBuf]) {
        let (mut folders, views) = (ByFolder::default(), self.boundary.views());
        for (folder, name) in files.iter().filter_map(|file| file.parent().zip(file.file_name())) {
            let Ok(stat) = open_real(folder, OFlags::PATH).and_then(Stat::of) else { continue };
            let (identity, nodes) = (self.volumes.identify(&stat), self.nodes.lock());
            for id in views.iter().filter_map(|view| nodes.find(view, identity, true)) {
                folders.entry(id).or_default().insert(Doubt::Name(name.into()));
            }
        }
        let echoes = Round::run(self, folders);
        self.lanes.runtime.spawn(self.clone().echo(echoes.into()));
    }

    fn work_lane(self: Arc<Self>, view: u64) {
        loop {
            let folders = match self.lanes.waiting.lock().entry(view) {
                Slot::Occupied(lane) if lane.get().is_empty() => return drop(lane.remove()),
                Slot::Occupied(mut lane) => std::mem::take(lane.get_mut()),
                Slot::Vacant(_) => return,
            };
            let echoes = Round::run(&self, folders);
            if !echoes.is_empty() {
                self.lanes.runtime.spawn(self.clone().echo(echoes.into()));
            }
        }
    }

    async fn echo(self: Arc<Self>, echoes: Arc<[Echo]>) {
        for pause in ECHOES {
            tokio::time::sleep(pause).await;
            let (mirror, echoes) = (self.clone(), echoes.clone());
            _ = tokio::task::spawn_blocking(move || {
                echoes.iter().for_each(|echo| mirror.repeat(echo))
            })
            .await;
        }
    }

    fn repeat(&self, echo: &Echo) {
        match echo {
            Echo::Entry(folder, name) => {
                let nodes = self.nodes.lock();
                let is_superseded =
                    nodes.folder(*folder).is_none_or(|f| f.entries.contains_key(name));
                drop(nodes);
                if !is_superseded {
                    self.kernel.drop_entry(*folder, name);
                }
            }
            Echo::Contents(node) => self.kernel.drop_contents(*node),
        }
    }
}

impl<'a> Round<'a> {
    fn run(mirror: &'a Mirror, folders: ByFolder) -> Vec<Echo> {
        let (echoes, arrivals, lost) = (Vec::new(), Vec::new(), Vec::new());
        let mut round = Self { mirror, echoes, arrivals, lost, dropped: HashSet::default() };
        for (folder, doubts) in folders {
            round.check_folder(folder, doubts);
        }
        // Only once the old names are gone, so that none of them leads to a file under its new one.
        round.follow_arrivals();
        for (folder, names) in std::mem::take(&mut round.lost) {
            let parent = mirror.parent(folder).ok();
            names.iter().for_each(|name| round.check_name(folder, parent.as_ref(), name));
        }
        round.follow_arrivals();
        round.echoes
    }

    fn check_folder(&mut self, id: NodeId, doubts: HashSet<Doubt>) {
        let (mut names, mut is_changed) = (Vec::new(), false);
        for doubt in doubts {
            is_changed |= !matches!(doubt, Doubt::Content(_));
            match doubt {
                Doubt::Name(name) => names.push(name),
                Doubt::Content(name) => self.drop_contents(self.told(id, &name).flatten()),
                Doubt::Attributes => {}
                Doubt::Place => self.check_top(id),
                Doubt::Everything => {
                    self.check_top(id);
                    let nodes = self.mirror.nodes.lock();
                    names.extend(nodes.folder(id).iter().flat_map(|f| f.entries.keys().cloned()));
                }
            }
        }
        if !names.is_empty() {
            match self.mirror.parent(id) {
                Ok(parent) => {
                    names.iter().for_each(|name| self.check_name(id, Some(&parent), name))
                }
                Err(_) => self.lost.push((id, names)),
            }
        }
        if is_changed {
            self.drop_contents(Some(id));
        }
    }

    fn told(&self, folder: NodeId, name: &OsStr) -> Option<Option<NodeId>> {
        self.mirror.nodes.lock().folder(folder)?.entries.get(name).copied()
    }

    /// What `name` is on disk: `None` if it is missing, and `Some(None)` if it has no node.
    fn actual(&self, parent: &Parent, name: &OsStr) -> Option<Option<NodeId>> {
        let stat = match parent.stat(name) {
            Ok(stat) => stat,
            Err(errno) => return (errno != Errno::NOENT).then_some(None),
        };
        let volume = self.mirror.volumes.of(&stat);
        Some(self.mirror.nodes.lock().find(
            &parent.place.view,
            volume.identify(&stat),
            volume.is_local,
        ))
    }

    fn check_name(&mut self, folder: NodeId, parent: Option<&Parent>, name: &Arc<OsStr>) {
        let settled = parent.map(|parent| parent.place.view.settling.write());
        let told = self.told(folder, name);
        let actual = parent.map_or(Some(None), |parent| self.actual(parent, name));
        let mut nodes = self.mirror.nodes.lock();
        // A lookup since then has seen the disk no earlier than the event.
        let is_superseded = nodes.folder(folder).and_then(|f| f.entries.get(name).copied()) != told;
        let is_wrong = match (told, actual) {
            _ if is_superseded => false,
            (None, _) | (Some(None), None) => false,
            (Some(told), actual) => told.is_none() || told != actual.flatten(),
        };
        let lost_by = is_wrong.then(|| nodes.detach(folder, name)).flatten();
        nodes.suspect(lost_by, WATCHED);
        let has_name = |id| nodes.get(id).is_ok_and(|node| node.has_name(folder, name));
        if actual.flatten().is_some_and(|id| !has_name(id)) {
            self.arrivals.push((folder, name.clone()));
        }
        drop((nodes, settled));
        if is_wrong {
            self.mirror.kernel.drop_entry(folder, name);
            self.mirror.nodes.lock().suspect(lost_by, Duration::ZERO);
            self.echoes.push(Echo::Entry(folder, name.clone()));
        }
        // Linking and moving change a file's link count or ctime.
        self.drop_contents(told.flatten());
        self.drop_contents(actual.flatten());
    }

    /// Keeps a folder usable for a program that is working in it while it is moved.
    fn follow_arrivals(&mut self) {
        for (folder, name) in std::mem::take(&mut self.arrivals) {
            let Ok(parent) = self.mirror.parent(folder) else { continue };
            let _settled = parent.place.view.settling.write();
            if let Some(Some(id)) = self.actual(&parent, &name) {
                let mut nodes = self.mirror.nodes.lock();
                let told = nodes.folder(folder).and_then(|f| f.entries.get(&name).copied());
                // Any other entry is what the kernel believes, and a later event must find it.
                let is_free = told.is_none_or(|told| told == Some(id));
                // A folder has one name, and must not lose it here before the kernel does.
                let can_take = |node: &Node| node.folder.is_none() || node.names.is_empty();
                if is_free && nodes.get(id).is_ok_and(can_take) {
                    nodes.attach(folder, &name, id);
                }
            }
        }
    }

    fn check_top(&mut self, id: NodeId) {
        let nodes = self.mirror.nodes.lock();
        let top = nodes.get(id).ok().filter(|node| node.folder.as_ref().is_some_and(|f| f.is_top));
        let Some(name) = top.and_then(|node| node.names.first().cloned()) else { return };
        drop(nodes);
        if self.mirror.find(id, OFlags::PATH).is_err_and(|error| error.errno() == Errno::STALE) {
            self.mirror.kernel.drop_entry(name.parent, &name.text);
        }
    }

    fn drop_contents(&mut self, id: Option<NodeId>) {
        let Some(id) = id.filter(|id| self.dropped.insert(*id)) else { return };
        let mut nodes = self.mirror.nodes.lock();
        let Ok(node) = nodes.get_mut(id) else { return };
        node.distrust_pages();
        if !node.has_arrived {
            self.echoes.push(Echo::Contents(id));
        }
        drop(nodes);
        self.mirror.kernel.drop_contents(id);
    }
}
