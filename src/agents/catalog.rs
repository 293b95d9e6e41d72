//! Which sessions there are: `<root>/<workspace>/<session>/<log>`.
//!
//! While every folder is watched, the kernel may cache the tree, and each change is reported to it.
//! Otherwise nothing is cached, and the folders are read again when they are used.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use dsh_vfs_mount::{Changes, is_watchable};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::FOLDER;
use super::family::Family;
use super::render::{OUTPUT, STATUS};
use super::subagent::{Found, Subagent};
use super::watcher::{Event, Watcher};
use crate::session_log::{folders_in, generation};

/// Without watches, at most a fifth of the time goes to looking for new sessions.
const PAUSE_FOR_EACH_SCAN: u32 = 4;
/// More changes than this are reported as one.
const MAX_REPORTS: usize = 64;

enum Session {
    Unclear,
    TopLevel,
    Subagent(Arc<Subagent>),
}

pub struct Catalog {
    pub family: Family,
    /// Why the root cannot be listed.
    pub fault: Option<ErrorKind>,
    root: PathBuf,
    changes: Changes,
    own: Weak<Mutex<Self>>,
    sessions: BTreeMap<PathBuf, Session>,
    watcher: Option<Watcher>,
    is_watched: bool,
    has_run_out_of_watches: bool,
    next_scan: Instant,
    revision: u64,
    /// Paths below `agents/` that the kernel may have wrong.
    outdated: BTreeSet<PathBuf>,
}

impl Catalog {
    pub fn new(root: PathBuf, changes: Changes, own: Weak<Mutex<Self>>) -> Self {
        Self {
            family: Family::default(),
            fault: None,
            root,
            changes,
            own,
            sessions: BTreeMap::new(),
            watcher: None,
            is_watched: false,
            has_run_out_of_watches: false,
            next_scan: Instant::now(),
            revision: 0,
            outdated: BTreeSet::new(),
        }
    }

    /// Moves with every change. `None` if changes go unheard.
    pub fn revision(&self) -> Option<u64> {
        self.is_watched.then_some(self.revision)
    }

    pub fn update(&mut self) {
        let was_watched = self.is_watched;
        let events = self.watcher.as_mut().map(|watcher| watcher.events(&self.root));
        let events = events.unwrap_or_default();
        let is_lost = events.contains(&Event::Lost);
        if is_lost || !was_watched && Instant::now() >= self.next_scan {
            self.scan();
        } else if was_watched {
            events.into_iter().for_each(|event| self.take(event));
        }
        let mut outdated = std::mem::take(&mut self.outdated);
        if is_lost || !self.is_watched || outdated.len() > MAX_REPORTS {
            outdated = [PathBuf::new()].into();
        }
        for path in outdated.into_iter().filter(|_| was_watched) {
            self.changes.report(Path::new(FOLDER).iter().chain(&path).collect());
        }
    }

    fn scan(&mut self) {
        let root = self.root.clone();
        self.watcher.iter_mut().for_each(Watcher::remove_all);
        self.is_watched = !self.has_run_out_of_watches && is_watchable(&root) && self.has_watcher();
        self.watch(&root);
        let start = Instant::now();
        let workspaces = folders_in(&root);
        self.fault = workspaces.as_ref().err().map(std::io::Error::kind);
        self.is_watched &= self.fault.is_none();
        let folders = self.sessions_in(&workspaces.unwrap_or_default());
        let pause = start.elapsed() * PAUSE_FOR_EACH_SCAN;
        self.reconcile(&root, folders);
        self.next_scan =
            Instant::now() + if self.sessions.is_empty() { Duration::ZERO } else { pause };
        self.revision += 1;
    }

    fn has_watcher(&mut self) -> bool {
        let own = self.own.clone();
        let on_events = move || own.upgrade().map(|own| own.lock().update()).is_some();
        self.watcher = self.watcher.take().or_else(|| Watcher::start(on_events).ok());
        self.watcher.is_some()
    }

    fn watch(&mut self, folder: &Path) {
        if let Some(watcher) = self.watcher.as_mut().filter(|_| self.is_watched)
            && watcher.add(folder).is_err()
        {
            tracing::warn!("out of inotify watches, so agents/ is slower; run `dsh-vfs doctor`");
            // The roots need them more.
            watcher.remove_all();
            (self.is_watched, self.has_run_out_of_watches) = (false, true);
        }
    }

    fn unwatch(&mut self, folder: &Path) {
        self.watcher.iter_mut().for_each(|watcher| watcher.remove(folder));
    }

    fn sessions_in(&mut self, workspaces: &[PathBuf]) -> BTreeSet<PathBuf> {
        workspaces.iter().for_each(|workspace| self.watch(workspace));
        workspaces.iter().flat_map(|workspace| folders_in(workspace).unwrap_or_default()).collect()
    }

    fn take(&mut self, event: Event) {
        let (Event::Named(path) | Event::Written(path)) = &event else { return };
        let depth = path.strip_prefix(&self.root).map_or(0, |below| below.iter().count());
        let is_log = path.file_name().and_then(|name| generation(name.to_str()?)).is_some();
        let is_folder = || path.symlink_metadata().is_ok_and(|found| found.is_dir());
        match (depth, &event, path.parent()) {
            (1, Event::Named(_), _) => {
                self.unwatch(path);
                let folders = self.sessions_in(is_folder().then(|| path.clone()).as_slice());
                self.reconcile(path, folders);
            }
            (2, Event::Named(_), _) => {
                self.reconcile(path, is_folder().then(|| path.clone()).into_iter().collect());
            }
            (3, _, Some(folder)) if is_log => self.reconcile(folder, [folder.to_owned()].into()),
            _ => {}
        }
    }

    /// Makes `folders` the sessions at and below `top`, and takes each of them to have changed.
    fn reconcile(&mut self, top: &Path, folders: BTreeSet<PathBuf>) {
        let known = self.sessions.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
        let known = known.map(|(folder, _)| folder).take_while(|folder| folder.starts_with(top));
        for gone in known.filter(|known| !folders.contains(*known)).cloned().collect::<Vec<_>>() {
            self.set(gone, None);
        }
        // Without watches, a scan is frequent and must be cheap.
        let is_settled = |folder: &PathBuf| match self.sessions.get(folder) {
            None | Some(Session::Unclear) => false,
            Some(_) => !self.is_watched,
        };
        let folders: Vec<_> = folders.into_iter().filter(|folder| !is_settled(folder)).collect();
        folders.iter().for_each(|folder| self.watch(folder));
        let found: Vec<_> = folders.par_iter().map(|folder| Found::in_folder(folder)).collect();
        for (folder, found) in folders.into_iter().zip(found) {
            match (self.sessions.get(&folder), found) {
                (Some(Session::Subagent(old)), Found::Subagent(new))
                    if old.header == new.header =>
                {
                    self.note_change(&old.clone());
                }
                (_, Found::Subagent(new)) => self.set(folder, Some(Session::Subagent(new.into()))),
                (_, Found::TopLevel) => self.set(folder, Some(Session::TopLevel)),
                (_, Found::Nothing) => self.set(folder, Some(Session::Unclear)),
            }
        }
    }

    fn note_change(&mut self, subagent: &Subagent) {
        self.revision += 1;
        if subagent.note_change() {
            let folder = self.family.path_of(&subagent.name);
            self.outdated.extend([OUTPUT, STATUS].map(|name| folder.join(name)));
        }
    }

    fn set(&mut self, folder: PathBuf, session: Option<Session>) {
        if matches!(session, None | Some(Session::TopLevel)) {
            self.unwatch(&folder);
        }
        if let Some(Session::Subagent(old)) = self.sessions.remove(&folder) {
            self.change_family(&old, |family| family.remove(&old));
        }
        if let Some(Session::Subagent(new)) = &session {
            self.change_family(new, |family| family.add(new.clone()));
        }
        self.sessions.extend(session.map(|session| (folder, session)));
    }

    fn change_family(&mut self, subagent: &Subagent, change: impl FnOnce(&mut Family)) {
        // Where it is, and its parent's folder if that exists only for its sake.
        let places = |family: &Family| {
            let is_alone = family.children_of(&subagent.parent).nth(1).is_none();
            let top = (is_alone && family.is_top(&subagent.parent)).then_some(&subagent.parent);
            [Some(family.path_of(&subagent.name)), top.map(PathBuf::from)]
        };
        let before = places(&self.family);
        change(&mut self.family);
        let after = places(&self.family);
        self.revision += 1;
        if self.outdated.len() <= MAX_REPORTS {
            self.outdated.extend(before.into_iter().chain(after).flatten());
        }
    }
}
