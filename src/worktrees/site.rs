//! A repository that we may make leases in, and our own places inside it.
//!
//! Everything here is writable by an agent, who could plant a link anywhere. So each write, ours
//! or git's, is confined to the pool and the git folder.

use std::fs::{self, File, TryLockError};
use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dsh_vfs_mount::open_real;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags};

use super::Slug;
use crate::error::{Code, Context, Result};
use crate::files;
use crate::git::{Confinement, Git, Repository};
use crate::roots::LEASE_POOL;

/// Slugs share this many lock files, so that those do not pile up.
const SLUG_LOCKS: u64 = 256;
/// Longer than the slowest checkout that git is allowed.
const LOCK_PATIENCE: Duration = Duration::from_secs(900);

pub(super) struct Site {
    pub parent: Repository,
    pub pool: PathBuf,
    /// Ours, in the common git folder, where no search and no `git clean` goes.
    pub shelf: PathBuf,
    /// Where whole trees are put: the shelf, unless that is on another mount than the pool.
    pub yard: PathBuf,
    confinement: Confinement,
}

/// A lock between threads and between processes. Git gets it as its input, so that a git which
/// outlives a killed daemon still holds it.
pub(super) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// Makes `name` in `parent` unless it is there, and refuses anything but a real folder.
fn ensure_folder(parent: &Path, name: &str) -> Result<PathBuf> {
    let path = parent.join(name);
    let made = open_real(parent, OFlags::PATH | OFlags::DIRECTORY)
        .and_then(|parent| rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o777)));
    match made {
        _ if files::is_real_folder(&path) => Ok(path),
        Err(cause) if cause != rustix::io::Errno::EXIST => {
            Err(cause).context(format_args!("create {}", path.display()))
        }
        _ => Err(Code::Conflict
            .because(format!(
                "{} is a symlink or a file, and leases need a real folder there",
                path.display()
            ))
            .hint("Move it away.")),
    }
}

impl Site {
    /// The caller has checked that the repository is ours to use.
    pub fn open(parent: &Repository) -> Result<Self> {
        let pool = LEASE_POOL
            .split('/')
            .try_fold(parent.top.clone(), |above, name| ensure_folder(&above, name))?;
        let shelf = ensure_folder(&parent.common_folder, "dsh-vfs")?;
        ensure_folder(&shelf, "locks")?;
        let mount_of = |path| {
            rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID)
                .map(|s| (s.stx_mnt_id, s.stx_dev_major, s.stx_dev_minor))
        };
        // No slug holds an `@`.
        let yard = if mount_of(&pool) == mount_of(&shelf) {
            shelf.clone()
        } else {
            ensure_folder(&pool, "@dsh-vfs")?
        };
        let confinement = Confinement::to(vec![pool.clone(), parent.common_folder.clone()]);
        let site = Self { parent: parent.clone(), pool, shelf, yard, confinement };
        let ignore = site.pool.join(".gitignore");
        if !files::exists(&ignore) {
            site.write("hide the pool from git", || files::replace(&ignore, "*\n"))?;
        }
        Ok(site)
    }

    /// Changes files, and can do so only inside the pool and the git folder.
    pub fn write<T: Send>(
        &self,
        what: &str,
        change: impl FnOnce() -> io::Result<T> + Send,
    ) -> Result<T> {
        self.confinement.run(change).and_then(|changed| changed).context(what)
    }

    pub fn next_tick(&self) -> Result<i64> {
        self.write("read the disk's clock", || files::next_tick(&self.yard))
    }

    pub fn git(&self, checkout: &Repository) -> Git {
        checkout.git().confined(self.confinement.clone())
    }

    /// Git for a step that must be over before anyone else takes the lock.
    pub fn git_under(&self, lock: &Lock, checkout: &Repository) -> Result<Git> {
        Ok(self.git(checkout).holding(lock.0.try_clone().context("share a lock with git")?))
    }

    /// Held for the whole of any change to a lease. It comes before the other two.
    pub fn lock_slug(&self, slug: &Slug) -> Result<Lock> {
        self.lock(
            &(foldhash::quality::FixedState::default().hash_one(slug) % SLUG_LOCKS).to_string(),
        )
    }

    /// Held while spares are made and while removed leases are touched.
    pub fn lock_stock(&self) -> Result<Lock> {
        self.lock("stock")
    }

    /// Held while a worktree is registered or dropped, since git fails on one that is half there.
    pub fn lock_registry(&self) -> Result<Lock> {
        self.lock("registry")
    }

    fn lock(&self, name: &str) -> Result<Lock> {
        let folder = self.shelf.join("locks");
        let what = format!("lock {}", folder.join(name).display());
        let flags =
            OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = open_real(&folder, OFlags::PATH)
            .and_then(|folder| rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o666)));
        let (file, start) = (File::from(file.context(&what)?), Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Lock(file)),
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_PATIENCE => {}
                Err(cause) => return Err(cause).context(what),
            }
            std::thread::sleep(
                (start.elapsed() / 50).clamp(Duration::from_micros(500), Duration::from_millis(50)),
            );
        }
    }

    /// Where the parts of a removed lease are kept.
    pub fn bin(&self, id: &str) -> Bin {
        let (trees, git) =
            (self.yard.join("removed").join(id), self.shelf.join("removed").join(id));
        Bin {
            tree: trees.join("tree"),
            extras: trees.join("extras"),
            git_folder: git.join("git"),
            folders: [trees, git],
        }
    }

    /// Takes something out of the way at once. [`Self::empty_junk`] deletes it.
    pub fn junk(&self, path: &Path) -> Result<()> {
        if !files::exists(path) {
            return Ok(());
        }
        let place = self.yard.join("junk").join(super::new_id());
        self.write("clear away files", || {
            files::move_to(path, &place).or_else(|_| files::delete(path))
        })
    }

    pub fn empty_junk(&self) -> Result<()> {
        let entries = || fs::read_dir(self.yard.join("junk")).into_iter().flatten();
        // Every entry is tried, whatever became of the others.
        self.write("delete old files", || {
            entries().map(|entry| files::delete(&entry?.path())).fold(Ok(()), io::Result::and)
        })
    }
}

pub(super) struct Bin {
    /// The whole working tree, until it is sifted.
    pub tree: PathBuf,
    /// What git and setup cannot make again, once it is.
    pub extras: PathBuf,
    pub git_folder: PathBuf,
    pub folders: [PathBuf; 2],
}
