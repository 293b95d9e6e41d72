//! Roots: the folders that the user has added, and so the boundary of what an agent can reach.
//!
//! `roots.json` is the truth. Each change reads it, writes it, and only then takes effect.

mod import;
mod name;
mod tree;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{Boundary, Changes, LinkVerdict, View, ViewSettings};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

pub use self::import::{Imported, PLUGIN_FILE};
pub use self::name::RootName;
use crate::error::{Code, Error, Result};
use crate::git::{GitConfig, Repository, Trust};
use crate::state::{StateFolder, Store};

/// The folder in the tree that holds the roots.
pub const FOLDER: &str = "roots";
/// Where a repository keeps its leases. Unlisted, so that a glob does not walk each one twice.
pub const LEASE_POOL: &str = ".dsh/worktrees";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    pub name: RootName,
    /// Absolute, and without symlinks when it was added.
    pub path: PathBuf,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub follow_links: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Missing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub root: Root,
    pub status: Status,
    pub mount_path: PathBuf,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRoot {
    pub path: PathBuf,
    pub name: Option<String>,
    #[serde(default)]
    pub read_only: bool,
    #[serde(default)]
    pub follow_links: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Added {
    #[serde(flatten)]
    pub listed: Listed,
    /// Tracked symlinks that cannot be read through the mount.
    pub refused_links: Vec<PathBuf>,
    /// Tracked symlinks that read differently through the mount.
    pub redirected_links: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RootEdit {
    pub name: Option<String>,
    /// Counted from 1.
    pub position: Option<usize>,
    pub read_only: Option<bool>,
    pub follow_links: Option<bool>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    roots: Vec<Root>,
}

#[derive(Clone)]
struct Live {
    root: Root,
    view: Arc<View>,
}

pub struct Roots {
    /// Locked for the whole of a change.
    store: Mutex<Store<Stored>>,
    live: RwLock<Vec<Live>>,
    boundary: Arc<Boundary>,
    changes: Changes,
    trust: Arc<Trust>,
    followers: Mutex<Vec<Follower>>,
}

/// Hears of each change, with the names that came or went.
type Follower = Box<dyn Fn(&[RootName]) + Send>;

impl Root {
    fn tree_path(&self) -> PathBuf {
        Path::new(FOLDER).join(self.name.as_str())
    }

    pub fn view_settings(&self) -> ViewSettings {
        let Self { read_only, follow_links, .. } = *self;
        ViewSettings { at: self.tree_path(), read_only, follow_links, unlisted: Some(LEASE_POOL) }
    }
}

fn open_store(state: &StateFolder) -> Store<Stored> {
    Store::new(state.join("roots.json"), 1)
}

fn load(store: &Store<Stored>) -> Result<Vec<Root>> {
    let roots = store.load()?.roots;
    let (mut names, mut paths) = (HashSet::new(), HashSet::new());
    for Root { name, path, .. } in &roots {
        if !path.is_absolute() || path.iter().any(|part| part == "..") {
            return Err(
                store.damaged(format!("the path of {name} is not absolute, or holds \"..\""))
            );
        } else if !(names.insert(name) && paths.insert(path)) {
            return Err(store.damaged(format!("the name or the path of {name} is there twice")));
        }
    }
    Ok(roots)
}

fn unknown(name: &str) -> Error {
    Code::NotFound
        .because(format!("there is no root named {name:?}"))
        .hint("Run `dsh-vfs root list`.")
}

fn position(roots: &[Root], name: &str) -> Result<usize> {
    roots.iter().position(|root| root.name.as_str() == name).ok_or_else(|| unknown(name))
}

fn unused_name(roots: &[Root], wish: String) -> Result<RootName> {
    let name = RootName::try_from(wish)?;
    match roots.iter().find(|root| root.name == name) {
        None => Ok(name),
        Some(root) => Err(Code::Conflict
            .because(format!("{name} is already the name of {}", root.path.display()))
            .hint("Choose another name.")),
    }
}

fn check_unused_path(roots: &[Root], path: &Path) -> Result<()> {
    match roots.iter().find(|root| root.path == path) {
        None => Ok(()),
        Some(Root { name, .. }) => Err(Code::Conflict
            .because(format!("{} is already the root {name}", path.display()))
            .hint(format!(
                "Change it with `dsh-vfs root set {name}` or `dsh-vfs root rename {name}`."
            ))),
    }
}

fn derive_name(roots: &[Root], wish: &str) -> RootName {
    let taken: HashSet<_> = roots.iter().map(|root| &root.name).collect();
    RootName::derive(wish, |name| taken.contains(name))
}

fn folder_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl Roots {
    pub fn open(
        state: &StateFolder,
        boundary: Arc<Boundary>,
        changes: Changes,
        trust: Arc<Trust>,
    ) -> Result<Self> {
        let store = open_store(state);
        let stored = load(&store)?;
        let roots = Self {
            store: Mutex::new(store),
            live: RwLock::default(),
            boundary,
            changes,
            trust,
            followers: Mutex::default(),
        };
        roots.go_live(stored);
        Ok(roots)
    }

    /// Reads the stored roots without a daemon.
    pub fn load_stored(state: &StateFolder) -> Result<Vec<Root>> {
        load(&open_store(state))
    }

    pub fn list(&self) -> Vec<Listed> {
        let live = self.live.read().clone();
        live.iter().map(|live| self.describe(live)).collect()
    }

    pub fn add(&self, new: NewRoot) -> Result<Added> {
        let path = self.resolve(&new.path, "add")?;
        if let Err(cause) = std::fs::read_dir(&path) {
            let message = format!("cannot add {}: {cause}", new.path.display());
            return Err(Code::Invalid
                .because(message)
                .hint("Give a folder that exists and that you can read."));
        }
        let name = self.change(|roots| {
            check_unused_path(roots, &path)?;
            let name = match new.name {
                Some(wish) => unused_name(roots, wish)?,
                None => derive_name(roots, folder_name(&path)),
            };
            roots.push(Root {
                name: name.clone(),
                path,
                read_only: new.read_only,
                follow_links: new.follow_links,
            });
            Ok(name)
        })?;
        Ok(self.welcome(&self.find(name.as_str())?))
    }

    pub fn edit(&self, name: &str, edit: RootEdit) -> Result<Listed> {
        let name = self.change(|roots| {
            let index = position(roots, name)?;
            let mut root = roots.remove(index);
            if let Some(wish) = edit.name {
                root.name = unused_name(roots, wish)?;
            }
            root.read_only = edit.read_only.unwrap_or(root.read_only);
            root.follow_links = edit.follow_links.unwrap_or(root.follow_links);
            let (place, last) = (edit.position.unwrap_or(index + 1), roots.len() + 1);
            if !(1..=last).contains(&place) {
                let refusal = Code::Invalid.because(format!("there is no position {place}"));
                return Err(refusal.hint(format!("Give a number from 1 to {last}.")));
            }
            roots.insert(place - 1, root.clone());
            Ok(root.name)
        })?;
        Ok(self.describe(&self.find(name.as_str())?))
    }

    pub fn remove(&self, name: &str) -> Result<Root> {
        self.change(|roots| Ok(roots.remove(position(roots, name)?)))
    }

    pub fn on_change(&self, follower: impl Fn(&[RootName]) + Send + 'static) {
        self.followers.lock().push(Box::new(follower));
    }

    /// Each root's path in the tree, and its view.
    pub fn views(&self) -> Vec<(PathBuf, Arc<View>)> {
        self.live.read().iter().map(|live| (live.root.tree_path(), live.view.clone())).collect()
    }

    pub fn named(&self, name: &str) -> Result<Root> {
        self.find(name).map(|live| live.root)
    }

    pub fn at(&self, path: &Path) -> Option<Root> {
        self.around(path).filter(|root| root.path == path)
    }

    /// The innermost root that holds a real path.
    pub fn around(&self, path: &Path) -> Option<Root> {
        let live = self.live.read();
        let around = live.iter().map(|live| &live.root).filter(|root| path.starts_with(&root.path));
        around.max_by_key(|root| root.path.as_os_str().len()).cloned()
    }

    /// A read-only root that holds a real path, or lies inside it.
    pub fn read_only_overlapping(&self, path: &Path) -> Option<Root> {
        let is_inside = |root: &&Root| root.read_only && root.path.starts_with(path);
        let inside = self.live.read().iter().map(|live| &live.root).find(is_inside).cloned();
        inside.or_else(|| self.around(path).filter(|root| root.read_only))
    }

    fn find(&self, name: &str) -> Result<Live> {
        let live = self.live.read().iter().find(|live| live.root.name.as_str() == name).cloned();
        live.ok_or_else(|| unknown(name))
    }

    /// The real path of a folder that the user wants to `verb`, and that agents will then reach.
    pub fn resolve(&self, given: &Path, verb: &str) -> Result<PathBuf> {
        let invalid =
            |why: &str| Code::Invalid.because(format!("cannot {verb} {}: {why}", given.display()));
        if !given.is_absolute() {
            return Err(invalid("the path is not absolute"));
        }
        // Even if a link has taken its place.
        if self.at(given).is_some() {
            return Ok(given.to_owned());
        }
        let is_writable = |path: &Path| self.around(path).is_some_and(|root| !root.read_only);
        let mut planted = None;
        let note_link = |step: &Path| {
            if step.parent().is_some_and(is_writable)
                && !self.boundary.hides(step)
                && step.is_symlink()
            {
                planted = Some(step.to_owned());
            }
        };
        let path =
            self.boundary.trace(given, note_link).map_err(|cause| invalid(&cause.to_string()))?;
        if let Some(link) = planted.filter(|_| !is_writable(&path) && self.at(&path).is_none()) {
            let refusal = invalid(&format!(
                "it leads through {}, a link that an agent can change",
                link.display()
            ));
            return Err(refusal.hint(format!("If you mean {}, give that path.", path.display())));
        }
        if self.boundary.hides(&path) {
            let refusal = invalid("it is inside the mount or the state folder");
            return Err(
                refusal.hint("Give the folder's real path. `dsh-vfs root list` shows those.")
            );
        }
        match path.to_str() {
            Some(_) => Ok(path),
            None => {
                Err(invalid("its path is not valid UTF-8").hint("Add a folder above it instead."))
            }
        }
    }

    fn is_present(&self, view: &View) -> bool {
        !self.boundary.hides(view.real()) && view.is_present()
    }

    fn describe(&self, Live { root, view }: &Live) -> Listed {
        let status = if self.is_present(view) { Status::Ok } else { Status::Missing };
        Listed {
            root: root.clone(),
            status,
            mount_path: self.boundary.mountpoint().join(root.tree_path()),
        }
    }

    /// Records the repository that the user has just pointed at, and finds its awkward links.
    fn welcome(&self, live: &Live) -> Added {
        let mut added = Added {
            listed: self.describe(live),
            refused_links: Vec::new(),
            redirected_links: Vec::new(),
            warnings: Vec::new(),
        };
        let Ok(repository) = Repository::discover(&live.root.path) else { return added };
        let vouched = GitConfig::load(&repository)
            .and_then(|config| self.trust.vouch_for(&repository, &config));
        let links = repository.tracked_links();
        let failures = [vouched.err(), links.as_ref().err().cloned()].into_iter().flatten();
        added.warnings.extend(
            failures.map(|error| format!("its repository was not fully examined: {error}")),
        );
        for link in links.unwrap_or_default() {
            let (Ok(name), Ok(target)) = (link.strip_prefix(&live.root.path), link.read_link())
            else {
                continue;
            };
            let name = PathBuf::from(name.to_string_lossy().into_owned());
            match self.boundary.judge_link(&live.view, &link, &target) {
                LinkVerdict::Unchanged => {}
                LinkVerdict::Redirected(_) => added.redirected_links.push(name),
                LinkVerdict::Refused => added.refused_links.push(name),
            }
        }
        added
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Root>) -> Result<T>) -> Result<T> {
        let store = self.store.lock();
        let mut stored = Stored { roots: load(&store)? };
        let outcome = edit(&mut stored.roots)?;
        store.save(&stored)?;
        let changed = self.go_live(stored.roots);
        changed
            .iter()
            .for_each(|name| self.changes.report_and_wait(&Path::new(FOLDER).join(name.as_str())));
        self.followers.lock().iter().for_each(|follower| follower(&changed));
        Ok(outcome)
    }

    /// Makes the views match `roots`, and returns the names that came or went.
    fn go_live(&self, roots: Vec<Root>) -> Vec<RootName> {
        let mut live = self.live.write();
        let mut before: HashMap<_, _> =
            live.drain(..).map(|old| (old.root.path.clone(), old)).collect();
        let mut changed = Vec::new();
        for root in roots {
            let view = match before.remove(&root.path) {
                Some(old) if old.root == root => old.view,
                Some(old) => {
                    self.boundary.update_view(&old.view, root.view_settings());
                    if old.root.name != root.name {
                        changed.extend([old.root.name, root.name.clone()]);
                    }
                    old.view
                }
                None => {
                    changed.push(root.name.clone());
                    self.boundary.open_view(root.path.clone(), root.view_settings())
                }
            };
            live.push(Live { root, view });
        }
        for gone in before.into_values() {
            self.boundary.close_view(&gone.view);
            changed.push(gone.root.name);
        }
        changed
    }
}
