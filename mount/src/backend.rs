//! The operations that the FUSE adapter asks of the mirror and of the virtual tree.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{BackingId, FileAttr, FileType, FopenFlags, INodeNo, TimeOrNow};
use rustix::fs::{OFlags, RenameFlags, StatVfs};
use rustix::io::Errno;

use crate::Result;

/// How long the kernel may cache what we watch. It bounds only the changes that raise no event.
pub(crate) const WATCHED: Duration = Duration::from_secs(3600);

/// A node's number, which is also its `st_ino`.
///
/// The low 32 bits of a mirrored node are those of the backing inode, which is all that git's
/// index keeps. The bits above tell views and files apart, and say who serves the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(pub u64);

impl NodeId {
    pub const TOP: Self = Self(1);
    const VIRTUAL: u64 = 1 << 62;
    const LOCAL: u64 = 1 << 61;
    const REMOTE: u64 = 1 << 60;
    const HASH: u64 = Self::REMOTE - 1;

    pub fn of_virtual(hash: u64) -> Self {
        Self(Self::VIRTUAL | hash & Self::HASH)
    }

    pub fn of_backing(hash: u64, inode: u64, is_local: bool) -> Self {
        let class = if is_local { Self::LOCAL } else { Self::REMOTE };
        Self(class | hash << 32 & Self::HASH | inode & u64::from(u32::MAX))
    }

    /// The next number to try when this one is taken.
    pub fn next(self) -> Self {
        Self(self.0 & !Self::HASH | (self.0 + (1 << 32)) & Self::HASH)
    }

    pub fn is_virtual(self) -> bool {
        self.0 & (Self::LOCAL | Self::REMOTE) == 0
    }

    /// Whether the node is on a local filesystem: one that answers at once and can be watched.
    pub fn is_local(self) -> bool {
        self.0 & Self::LOCAL != 0
    }
}

/// What the kernel is told of a node, and for how long it may rely on that.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Told {
    pub attr: FileAttr,
    pub attr_ttl: Duration,
    pub entry_ttl: Duration,
}

impl Told {
    /// A number and a kind, with nothing to cache.
    pub fn bare(id: NodeId, kind: FileType) -> Self {
        let time = SystemTime::UNIX_EPOCH;
        let attr = FileAttr {
            ino: INodeNo(id.0),
            size: 0,
            blocks: 0,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind,
            perm: 0,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        };
        Self { attr, attr_ttl: Duration::ZERO, entry_ttl: Duration::ZERO }
    }

    /// A missing name, which the kernel caches when it comes as node 0.
    pub fn missing() -> Self {
        Self { entry_ttl: WATCHED, ..Self::bare(NodeId(0), FileType::RegularFile) }
    }

    /// A listed name that cannot be examined. The kernel lists the top's number but never links it.
    pub fn name_only(kind: FileType) -> Self {
        Self::bare(NodeId::TOP, kind)
    }
}

/// One reply to a listing.
pub(crate) trait Page {
    fn is_empty(&self) -> bool;
    fn has_room_for(&self, name: &OsStr) -> bool;
    fn add(&mut self, name: &OsStr, offset: u64, told: &Told);
}

/// An open file, as the kernel names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileRef {
    pub node: NodeId,
    pub handle: u64,
}

/// A request to open or create a file.
pub(crate) struct Opening<'a> {
    pub flags: OFlags,
    /// The calling thread.
    pub caller: u32,
    /// The caller may not keep set-id bits on a file that it truncates.
    pub drops_set_id: bool,
    /// Hands a backing file to the kernel for passthrough.
    pub register: &'a dyn Fn(BorrowedFd<'_>) -> io::Result<BackingId>,
}

impl Opening<'_> {
    pub fn is_writable(&self) -> bool {
        self.flags.intersects(OFlags::WRONLY | OFlags::RDWR)
    }

    pub fn changes_file(&self) -> bool {
        self.is_writable() || self.flags.contains(OFlags::TRUNC)
    }
}

pub(crate) struct Opened {
    pub handle: u64,
    pub flags: FopenFlags,
    pub passthrough: Option<Arc<BackingId>>,
}

/// The permissions that a caller asks for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NewMode {
    pub mode: u32,
    pub umask: u32,
}

/// Something to create, other than a file that is opened at once.
pub(crate) enum NewNode {
    Folder(NewMode),
    Special(NewMode, u32),
    Symlink(PathBuf),
    HardLink(NodeId),
}

#[derive(Debug, Default)]
pub(crate) struct AttrChange {
    pub handle: Option<u64>,
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<TimeOrNow>,
    pub mtime: Option<TimeOrNow>,
    pub drops_set_id: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Writing {
    /// `None` appends.
    pub offset: Option<u64>,
    pub drops_set_id: bool,
}

pub(crate) enum XattrOp {
    Get(OsString),
    List,
    Set(OsString, Vec<u8>, u32),
    Remove(OsString),
}

/// One side of the mount. The defaults suit the virtual tree. None answers `ENOSYS`, since the
/// kernel would then stop sending that operation for the whole mount.
pub(crate) trait Backend: Send + Sync {
    fn lookup(&self, parent: NodeId, name: &OsStr) -> Result<Told>;
    fn forget(&self, node: NodeId, lookups: u64);
    fn list(&self, folder: NodeId, offset: u64, page: &mut dyn Page) -> Result<()>;
    fn attributes(&self, node: NodeId) -> Result<Told>;
    fn change_attributes(&self, node: NodeId, change: &AttrChange) -> Result<Told>;
    fn read_link(&self, node: NodeId) -> Result<PathBuf>;

    fn make(&self, parent: NodeId, name: &OsStr, new: &NewNode) -> Result<Told>;
    fn remove(&self, parent: NodeId, name: &OsStr, kind: crate::Kind) -> Result<()>;
    fn rename(
        &self,
        from: (NodeId, &OsStr),
        to: (NodeId, &OsStr),
        flags: RenameFlags,
    ) -> Result<()>;

    fn open(&self, node: NodeId, opening: &Opening<'_>) -> Result<Opened>;
    /// Without a name, the file is an `O_TMPFILE`.
    fn create(
        &self,
        parent: NodeId,
        name: Option<&OsStr>,
        mode: NewMode,
        opening: &Opening<'_>,
    ) -> Result<(Told, Opened)>;
    fn read(&self, file: FileRef, offset: u64, size: usize) -> Result<Vec<u8>>;
    fn write(&self, file: FileRef, bytes: &[u8], writing: Writing) -> Result<usize>;
    fn flush(&self, file: FileRef, lock_owner: u64, caller: u32) -> Result<()>;
    fn release(&self, file: FileRef) -> Result<()>;

    fn sync(&self, _node: NodeId, _handle: Option<u64>, _data_only: bool) -> Result<()> {
        Ok(())
    }

    fn usage(&self, _node: NodeId) -> Result<StatVfs> {
        // What is saved in virtual files ends up on the user's disk, and editors check for room.
        Ok(rustix::fs::statvfs(std::env::home_dir().as_deref().unwrap_or(Path::new("/")))?)
    }

    fn xattr(&self, _node: NodeId, op: &XattrOp) -> Result<Vec<u8>> {
        match op {
            XattrOp::List => Ok(Vec::new()),
            XattrOp::Get(_) | XattrOp::Remove(_) => Err(Errno::NODATA.into()),
            XattrOp::Set(..) => Err(Errno::NOTSUP.into()),
        }
    }

    fn allocate(&self, _file: FileRef, _offset: u64, _length: u64, _mode: u32) -> Result<()> {
        Err(Errno::NOTSUP.into())
    }

    /// Finds the next data or hole.
    fn seek(&self, _file: FileRef, _offset: u64, _wants_hole: bool) -> Result<u64> {
        Err(Errno::INVAL.into())
    }

    /// On `EXDEV` the kernel copies by reading and writing.
    fn copy(&self, _from: (FileRef, u64), _to: (FileRef, u64), _length: usize) -> Result<usize> {
        Err(Errno::XDEV.into())
    }
}
