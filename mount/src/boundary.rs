//! Which real paths the mount may show and change. Every such rule is decided here.
//!
//! Rules compare absolute paths without symlinks, which is how the mirror opens everything.

use std::hash::BuildHasher;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use foldhash::HashSet;
use parking_lot::RwLock;
use rustix::io::Errno;

use crate::presence::Presence;
use crate::under_way::UnderWay;
use crate::{Error, Result, links};

/// One showing of a real folder in the tree.
#[derive(Debug)]
pub struct View {
    real: PathBuf,
    pub(crate) key: u64,
    /// `None` once the view is closed.
    settings: RwLock<Option<ViewSettings>>,
    /// Shared by our own changes of names, from the system call until the node table agrees.
    /// Whoever must see disk and table in step takes it exclusively.
    pub(crate) settling: RwLock<()>,
    presence: Presence,
}

/// How a folder is shown.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ViewSettings {
    /// Where it appears, from the top of the mount.
    pub at: PathBuf,
    /// Refuses changes, also through any view around this one.
    pub read_only: bool,
    /// Allows links that lead out of every view.
    pub follow_links: bool,
    /// Paths that end in this open by name, but are not listed.
    pub unlisted: Option<&'static str>,
}

impl View {
    /// The real folder.
    pub fn real(&self) -> &Path {
        &self.real
    }

    /// Whether the folder can be listed now. A symlink in its place does not count, nor does a
    /// filesystem that hangs.
    pub fn is_present(&self) -> bool {
        self.presence.check(&self.real)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.settings.read().is_some()
    }

    pub(crate) fn settings(&self) -> Result<ViewSettings> {
        self.settings.read().clone().ok_or(Errno::STALE.into())
    }

    /// Where a real path below the folder appears, from the top of the mount.
    pub(crate) fn tree_path(&self, real: &Path) -> PathBuf {
        let mut path = self.settings().map(|settings| settings.at).unwrap_or_default();
        path.extend(real.strip_prefix(&self.real).unwrap_or(real));
        path
    }
}

/// The set of views, and the paths that no view may reveal or move.
#[derive(Debug)]
pub struct Boundary {
    mountpoint: PathBuf,
    private: PathBuf,
    /// Device and inode of the private folder, which a bind mount can show under another path.
    private_inode: (u64, u64),
    /// Each folder and link on the way to those two, as the user spells them.
    approaches: HashSet<PathBuf>,
    /// Programs that store the text of links and do not follow them.
    pub(crate) link_readers: &'static [&'static str],
    views: RwLock<Views>,
    pub(crate) under_way: UnderWay,
}

#[derive(Debug, Default)]
struct Views {
    all: Vec<Arc<View>>,
    read_only: Vec<PathBuf>,
}

impl Boundary {
    /// Starts with no views. Both paths are absolute, exist, and never appear inside a view.
    pub fn new(mountpoint: &Path, private: &Path) -> io::Result<Self> {
        let mut approaches = HashSet::default();
        let mut trace = |path| {
            links::walk(PathBuf::new(), path, None, &mut |step| {
                approaches.insert(step.to_owned());
            })
        };
        let (mountpoint, private) = (trace(mountpoint)?, trace(private)?);
        let metadata = fs::metadata(&private)?;
        let private_inode = (metadata.dev(), metadata.ino());
        Ok(Self {
            mountpoint,
            private,
            private_inode,
            approaches,
            link_readers: &[],
            views: RwLock::default(),
            under_way: UnderWay::default(),
        })
    }

    /// Names the programs that store the text of links and do not follow them.
    pub fn with_link_readers(self, link_readers: &'static [&'static str]) -> Self {
        Self { link_readers, ..self }
    }

    /// The real path of the mountpoint.
    pub fn mountpoint(&self) -> &Path {
        &self.mountpoint
    }

    /// Resolves the symlinks in an absolute path, without entering the mount.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.trace(path, |_| ())
    }

    /// Like [`Self::resolve`], and tells `visit` of each folder and link on the way.
    pub fn trace(&self, path: &Path, mut visit: impl FnMut(&Path)) -> io::Result<PathBuf> {
        Ok(links::walk(PathBuf::new(), path, Some(&self.mountpoint), &mut visit)?)
    }

    /// Whether a resolved path is, or is inside, the mountpoint or the private folder.
    pub fn hides(&self, real: &Path) -> bool {
        real.starts_with(&self.mountpoint) || real.starts_with(&self.private)
    }

    /// Whether the mountpoint or the private folder is inside a resolved path.
    pub fn holds_hidden(&self, real: &Path) -> bool {
        self.mountpoint.starts_with(real) || self.private.starts_with(real)
    }

    /// The quick form of [`Self::hides`], for a name in a folder that is itself shown.
    pub(crate) fn hides_entry(&self, real: &Path) -> bool {
        [&self.mountpoint, &self.private].iter().any(|path| path.as_os_str() == real.as_os_str())
    }

    pub(crate) fn hides_inode(&self, device: u64, inode: u64) -> bool {
        self.private_inode == (device, inode)
    }

    /// Adds a view of a resolved path. The folder need not exist.
    pub fn open_view(&self, real: PathBuf, settings: ViewSettings) -> Arc<View> {
        let key = foldhash::quality::FixedState::default().hash_one((&real, &settings.at));
        let settings = RwLock::new(Some(settings));
        let view = Arc::new(View {
            real,
            key,
            settings,
            settling: RwLock::default(),
            presence: Presence::default(),
        });
        self.change_views(|all| all.push(view.clone()));
        view
    }

    /// Changes a view's settings for every later request.
    pub fn update_view(&self, view: &View, settings: ViewSettings) {
        // Callers update all their views at each change, and one change looks at every view.
        if view.settings.read().as_ref() != Some(&settings) {
            self.change_views(|_| *view.settings.write() = Some(settings));
        }
    }

    /// Ends access through a view. Only files that are already open stay usable.
    pub fn close_view(&self, view: &Arc<View>) {
        self.change_views(|all| {
            if view.settings.write().take().is_some_and(|settings| settings.read_only) {
                self.under_way.note_end(&view.real);
            }
            all.retain(|other| !Arc::ptr_eq(other, view));
        });
    }

    fn change_views(&self, change: impl FnOnce(&mut Vec<Arc<View>>)) {
        let mut views = self.views.write();
        change(&mut views.all);
        let read_only = |view: &&Arc<View>| view.settings().is_ok_and(|found| found.read_only);
        views.read_only = views.all.iter().filter(read_only).map(|v| v.real.clone()).collect();
    }

    pub(crate) fn views(&self) -> Vec<Arc<View>> {
        self.views.read().all.clone()
    }

    /// Whether some view shows a resolved path.
    pub fn shows(&self, real: &Path) -> bool {
        !self.hides(real) && self.view_around(real).is_some()
    }

    /// The real path behind a path from the top of the mount.
    pub fn real_path(&self, in_tree: &Path) -> Option<PathBuf> {
        let behind = |view: &Arc<View>| {
            let rest = in_tree.strip_prefix(view.settings().ok()?.at).ok()?;
            Some((rest.as_os_str().len(), view.real.iter().chain(rest).collect()))
        };
        self.views.read().all.iter().filter_map(behind).min().map(|(_, real)| real)
    }

    /// The innermost view that shows a resolved path.
    pub(crate) fn view_around(&self, real: &Path) -> Option<Arc<View>> {
        let views = self.views.read();
        let around = views.all.iter().filter(|view| real.starts_with(&view.real));
        around.max_by_key(|view| view.real.as_os_str().len()).cloned()
    }

    pub(crate) fn is_read_only(&self, view: &View, real: &Path) -> bool {
        let shut = |folder: &PathBuf| folder.starts_with(&view.real) && real.starts_with(folder);
        self.views.read().read_only.iter().any(shut)
    }

    /// Whether a request is changing something in a folder now.
    pub fn is_changing(&self, folder: &Path) -> bool {
        self.under_way.has_any_in(folder)
    }

    /// Refuses to create or change `real` through `view` where that is not allowed.
    pub(crate) fn check_write(&self, view: &View, real: &Path) -> Result<()> {
        let refusal = if !view.is_open() {
            return Err(Errno::STALE.into());
        } else if self.is_read_only(view, real) {
            Error::refused(
                Errno::ROFS,
                "it is in a read-only root",
                "Write elsewhere, or ask the user to run `dsh-vfs root set` on that root with `--writable`.",
            )
        } else if self.hides_entry(real) {
            Error::refused(
                Errno::ACCESS,
                "this name is the mountpoint or the state folder of dsh-vfs",
                "Use another name.",
            )
        } else {
            return Ok(());
        };
        Err(refusal.at(&view.tree_path(real)))
    }

    /// Also refuses to rename, replace or remove what a protected path leads through.
    pub fn check_move(&self, view: &View, real: &Path) -> Result<()> {
        self.check_write(view, real)?;
        let holds = |folder: &PathBuf| folder.starts_with(real);
        if self.approaches.contains(real) || self.views.read().read_only.iter().any(holds) {
            let refusal = Error::refused(
                Errno::BUSY,
                "it holds a read-only root, the mountpoint or the state folder of dsh-vfs",
                "Leave it in place, or ask the user to move it outside the mount.",
            );
            return Err(refusal.at(&view.tree_path(real)));
        }
        Ok(())
    }
}
