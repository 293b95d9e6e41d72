//! Keeps the mount's views of the leases in step with the records and the roots.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{View, ViewSettings};
use parking_lot::Mutex;

use super::record::{Phase, Record};
use super::{Caller, FOLDER, Leases, Slug};
use crate::grafts;
use crate::roots::RootName;

#[derive(Clone)]
pub(super) struct Shown {
    pub record: Record,
    pub view: Arc<View>,
    /// The repository's common git folder, under an unlisted name in the lease.
    pub git_alias: Option<Arc<View>>,
    settings: ViewSettings,
}

/// By the id of the lease.
#[derive(Default)]
pub(super) struct Views(Mutex<HashMap<String, Shown>>);

impl Views {
    /// The lease at or above a path of the tree, and the rest of that path.
    pub fn around<'a>(&self, path: &'a Path) -> Option<(Shown, &'a Path)> {
        self.0.lock().values().find_map(|shown| {
            Some((path.strip_prefix(&shown.settings.at).ok()?, shown))
                .map(|(rest, shown)| (shown.clone(), rest))
        })
    }

    pub fn names_in(&self, folder: &Path) -> Vec<std::ffi::OsString> {
        let shown = self.0.lock();
        let inside =
            shown.values().map(|shown| &shown.settings.at).filter(|at| at.parent() == Some(folder));
        inside.filter_map(|at| at.file_name()).map(ToOwned::to_owned).collect()
    }
}

pub(super) fn tree_path(root: &RootName, slug: &Slug) -> PathBuf {
    Path::new(FOLDER).join(root.as_str()).join(slug.flat())
}

/// Refuses writes to a lease through the mount until it is dropped.
pub(super) struct Frozen<'a> {
    leases: &'a Leases,
    view: Arc<View>,
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.leases.boundary.close_view(&self.view);
    }
}

impl Leases {
    /// Each lease's path in the tree, and its view.
    pub fn views(&self) -> Vec<(PathBuf, Arc<View>)> {
        let mut views: Vec<_> = self
            .views
            .0
            .lock()
            .values()
            .map(|shown| (shown.settings.at.clone(), shown.view.clone()))
            .collect();
        views.sort_by(|one, other| one.0.cmp(&other.0));
        views
    }

    /// A read-only view of a folder binds every other view of it. This one appears nowhere.
    pub(super) fn freeze(&self, record: &Record) -> Frozen<'_> {
        let at = self
            .roots
            .at(&record.root)
            .map(|root| tree_path(&root.name, &record.slug))
            .unwrap_or_default();
        let settings = ViewSettings { at, read_only: true, ..ViewSettings::default() };
        Frozen { leases: self, view: self.boundary.open_view(record.path(), settings) }
    }

    pub(super) fn follow_roots(&self, changed: &[RootName]) {
        self.show_changes(Caller::Api);
        changed
            .iter()
            .for_each(|name| self.changes.report_and_wait(&Path::new(FOLDER).join(name.as_str())));
    }

    /// Opens, updates and closes views. The caller holds no lock that a `mkdir` could wait for.
    pub(super) fn show_changes(&self, caller: Caller) {
        let mut views = self.views.0.lock();
        let (mut before, mut changed) = (std::mem::take(&mut *views), Vec::new());
        // Many leases share few repositories, and each answer takes a pass over the roots.
        let mut homes = HashMap::new();
        // A release that is under way may yet be taken back.
        for record in
            self.records.matching(|record| matches!(record.phase, Phase::Live | Phase::Removing(_)))
        {
            let (root, is_barred) =
                homes.entry((record.root.clone(), record.parent.clone())).or_insert_with(|| {
                    (self.roots.at(&record.root), self.check_access(&record.parent).is_err())
                });
            let Some(root) = root else { continue };
            let read_only = root.read_only || *is_barred;
            let settings = ViewSettings {
                at: tree_path(&root.name, &record.slug),
                read_only,
                ..root.view_settings()
            };
            let alias_settings =
                ViewSettings { at: settings.at.join(grafts::GIT_ALIAS), ..ViewSettings::default() };
            let old = before.remove(&record.id);
            changed.extend(old.is_none().then(|| settings.at.clone()));
            let (old_view, old_alias) =
                old.map_or((None, None), |old| (Some(old.view), old.git_alias));
            let view = self.show(old_view, record.path(), settings.clone());
            let git_alias =
                self.show(old_alias, record.parent.common_folder.clone(), alias_settings);
            if read_only {
                self.boundary.close_view(&git_alias);
            }
            let git_alias = (!read_only).then_some(git_alias);
            views.insert(record.id.clone(), Shown { record, view, git_alias, settings });
        }
        for gone in before.into_values() {
            [Some(gone.view), gone.git_alias]
                .iter()
                .flatten()
                .for_each(|view| self.boundary.close_view(view));
            changed.push(gone.settings.at);
        }
        drop(views);
        // The kernel knows what its own `mkdir` or `rmdir` did.
        if caller != Caller::Tree {
            changed.iter().for_each(|path| self.changes.report_and_wait(path));
        }
    }

    fn show(&self, old: Option<Arc<View>>, real: PathBuf, settings: ViewSettings) -> Arc<View> {
        let Some(view) = old else { return self.boundary.open_view(real, settings) };
        self.boundary.update_view(&view, settings);
        view
    }
}
