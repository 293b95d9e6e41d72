//! Examining and creating real files.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use fuser::{FileAttr, FileType, INodeNo};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{AtFlags, Mode, RawDir, Statx, StatxFlags, StatxTimestamp};
use rustix::io::Result;

use crate::backend::{NewMode, NodeId};
use crate::listing::Name;

pub(super) fn read_names(folder: impl AsFd) -> Result<Vec<Name>> {
    let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
    let mut entries = RawDir::new(folder, &mut buffer);
    let mut names = Vec::new();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let text = OsStr::from_bytes(entry.file_name().to_bytes());
        if text != "." && text != ".." {
            names.push(Name::new(text.to_owned(), kind_of(entry.file_type())));
        }
    }
    Ok(names)
}

/// Runs `create` under the caller's umask, which the backing filesystem then applies, or ignores
/// where a default ACL says so.
pub(super) fn with_umask<T>(new: NewMode, create: impl FnOnce(Mode) -> Result<T>) -> Result<T> {
    // The umask is shared between threads until one splits off. Doing so again costs nothing.
    if unshare(CloneFlags::CLONE_FS).is_err() {
        return create(Mode::from_raw_mode(new.mode & !new.umask));
    }
    let ours = rustix::process::umask(Mode::from_raw_mode(new.umask));
    let created = create(Mode::from_raw_mode(new.mode));
    rustix::process::umask(ours);
    created
}

/// The result of `statx` on a real file.
#[derive(Clone, Copy)]
pub(super) struct Stat(Statx);

/// What makes a real file that file. Inode numbers alone are reused at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub inode: u64,
    /// A digest of the mount, the device, the kind and the time of birth.
    pub origin: u64,
}

/// Enough of a file's attributes to see that it changed, and to describe it once it is gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Summary {
    size: u64,
    mtime_nanos: i64,
    ctime_nanos: i64,
    uid: u32,
    gid: u32,
    mode: u16,
}

impl Stat {
    pub fn of(fd: impl AsFd) -> Result<Self> {
        Self::query(fd, OsStr::new(""), AtFlags::EMPTY_PATH)
    }

    /// Examines `name` in a folder, or with no name the folder itself. From a local folder this
    /// takes what the kernel has cached, so that a hung mount on that name cannot stall us.
    pub fn at(folder: impl AsFd, name: &OsStr, from_local: bool) -> Result<Self> {
        let sync = if from_local { AtFlags::STATX_DONT_SYNC } else { AtFlags::empty() };
        Self::query(folder, name, AtFlags::EMPTY_PATH | sync)
    }

    fn query(fd: impl AsFd, name: &OsStr, flags: AtFlags) -> Result<Self> {
        let flags = flags | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        rustix::fs::statx(fd, name, flags, wanted).map(Self)
    }

    pub fn mount_id(&self) -> u64 {
        self.0.stx_mnt_id
    }

    pub fn device(&self) -> u64 {
        rustix::fs::makedev(self.0.stx_dev_major, self.0.stx_dev_minor)
    }

    pub fn inode(&self) -> u64 {
        self.0.stx_ino
    }

    pub fn birth_nanos(&self) -> i64 {
        nanos(self.0.stx_btime)
    }

    pub fn size(&self) -> u64 {
        self.0.stx_size
    }

    pub fn mode(&self) -> Mode {
        Mode::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn kind(&self) -> FileType {
        kind_of_mode(self.0.stx_mode)
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn is_mountpoint(&self) -> bool {
        self.0.stx_attributes.contains(rustix::fs::StatxAttributes::MOUNT_ROOT)
    }

    /// Whether it can change under a name that we do not watch.
    pub fn has_other_links(&self) -> bool {
        !self.is_folder() && self.0.stx_nlink != 1
    }

    pub fn changed_within(&self, span: Duration) -> bool {
        time(self.0.stx_ctime).elapsed().ok().is_none_or(|age| age < span)
    }

    pub fn summary(&self) -> Summary {
        let Statx { stx_size: size, stx_uid: uid, stx_gid: gid, stx_mode: mode, .. } = self.0;
        let (mtime_nanos, ctime_nanos) = (nanos(self.0.stx_mtime), nanos(self.0.stx_ctime));
        Summary { size, mtime_nanos, ctime_nanos, uid, gid, mode }
    }

    pub fn attr(&self, id: NodeId) -> FileAttr {
        let stat = &self.0;
        FileAttr {
            blocks: stat.stx_blocks,
            atime: time(stat.stx_atime),
            mtime: time(stat.stx_mtime),
            ctime: time(stat.stx_ctime),
            nlink: stat.stx_nlink,
            rdev: rustix::fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor) as u32,
            blksize: stat.stx_blksize,
            ..self.summary().attr(id)
        }
    }
}

impl Summary {
    /// The attributes of a file that has no name left.
    pub fn attr(&self, id: NodeId) -> FileAttr {
        let from_nanos = |nanos: i64| since_epoch(0, nanos.max(0).unsigned_abs());
        FileAttr {
            ino: INodeNo(id.0),
            size: self.size,
            blocks: self.size.div_ceil(512),
            atime: from_nanos(self.mtime_nanos),
            mtime: from_nanos(self.mtime_nanos),
            ctime: from_nanos(self.ctime_nanos),
            crtime: SystemTime::UNIX_EPOCH,
            kind: kind_of_mode(self.mode),
            perm: self.mode & 0o7777,
            nlink: 0,
            uid: self.uid,
            gid: self.gid,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }
}

fn nanos(stamp: StatxTimestamp) -> i64 {
    stamp.tv_sec.wrapping_mul(1_000_000_000).wrapping_add(stamp.tv_nsec.into())
}

fn time(stamp: StatxTimestamp) -> SystemTime {
    since_epoch(stamp.tv_sec, stamp.tv_nsec.into())
}

fn since_epoch(seconds: i64, nanos: u64) -> SystemTime {
    let (epoch, whole) = (SystemTime::UNIX_EPOCH, Duration::from_secs(seconds.unsigned_abs()));
    let second = if seconds < 0 { epoch.checked_sub(whole) } else { epoch.checked_add(whole) };
    second.and_then(|second| second.checked_add(Duration::from_nanos(nanos))).unwrap_or(epoch)
}

fn kind_of_mode(mode: u16) -> FileType {
    kind_of(rustix::fs::FileType::from_raw_mode(mode.into()))
}

fn kind_of(kind: rustix::fs::FileType) -> FileType {
    use rustix::fs::FileType as Real;
    match kind {
        Real::Directory => FileType::Directory,
        Real::Symlink => FileType::Symlink,
        Real::Fifo => FileType::NamedPipe,
        Real::Socket => FileType::Socket,
        Real::CharacterDevice => FileType::CharDevice,
        Real::BlockDevice => FileType::BlockDevice,
        Real::RegularFile | Real::Unknown => FileType::RegularFile,
    }
}
