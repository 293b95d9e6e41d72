//! The FUSE adapter: it unpacks each request and passes it to the mirror or the virtual tree.

mod crew;
mod dispatch;
mod replies;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use fuser::{
    BsdFileFlags, CopyFileRangeFlags, FileHandle, Filesystem, INodeNo, InitFlags, KernelConfig,
    LockOwner, OpenFlags, Owner, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectoryPlus, ReplyEmpty,
    ReplyEntry, ReplyLock, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr, Request,
    RequestId, TimeOrNow, WriteFlags,
};
use nix::libc;
use rustix::fs::{OFlags, RenameFlags};
use rustix::io::Errno;

pub(crate) use self::crew::Crew;
pub(crate) use self::dispatch::Server;
use self::replies::Listing;
use crate::backend::{AttrChange, FileRef, NewMode, NewNode, NodeId, Opening, Writing, XattrOp};
use crate::kernel::Kernel;
use crate::mirror::{Lock, LockKind};
use crate::{Caller, Kind};

/// The most that the kernel sends in one request unless an administrator raises it.
const MAX_WRITE_BYTES: u32 = 1 << 20;
/// Closes are background requests. With few allowed, they lag until descriptors run out.
const MAX_BACKGROUND_REQUESTS: u16 = 4096;

const REQUIRED: InitFlags = InitFlags::FUSE_DO_READDIRPLUS
    .union(InitFlags::FUSE_NO_OPENDIR_SUPPORT)
    .union(InitFlags::FUSE_AUTO_INVAL_DATA)
    .union(InitFlags::FUSE_ATOMIC_O_TRUNC)
    .union(InitFlags::FUSE_PARALLEL_DIROPS)
    .union(InitFlags::FUSE_POSIX_LOCKS)
    .union(InitFlags::FUSE_FLOCK_LOCKS)
    .union(InitFlags::FUSE_POSIX_ACL)
    .union(InitFlags::FUSE_DONT_MASK)
    .union(InitFlags::FUSE_HANDLE_KILLPRIV_V2);

pub(crate) struct Adapter {
    pub server: Arc<Server>,
    pub kernel: Arc<Kernel>,
    pub wants_passthrough: bool,
}

fn node(ino: INodeNo) -> NodeId {
    NodeId(ino.0)
}

fn file(ino: INodeNo, handle: FileHandle) -> FileRef {
    FileRef { node: node(ino), handle: handle.0 }
}

fn open_flags(flags: i32) -> OFlags {
    OFlags::from_bits_retain(flags as u32)
}

impl Adapter {
    fn make(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new: NewNode,
        reply: ReplyEntry,
    ) {
        let (parent, name) = (node(parent), name.to_owned());
        let source = if let NewNode::HardLink(source) = new { source } else { parent };
        self.server.serve_path(request.pid(), [parent, source], reply, move |side, _| {
            side.make(parent, &name, &new)
        });
    }

    fn remove(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        kind: Kind,
        reply: ReplyEmpty,
    ) {
        let (parent, name) = (node(parent), name.to_owned());
        self.server.serve_path(request.pid(), [parent], reply, move |side, _| {
            side.remove(parent, &name, kind)
        });
    }

    fn create_file(
        &self,
        request: &Request,
        parent: INodeNo,
        name: Option<&OsStr>,
        mode: NewMode,
        flags: i32,
        reply: ReplyCreate,
    ) {
        let (parent, name, caller) = (node(parent), name.map(OsStr::to_owned), request.pid());
        self.server.serve_path(caller, [parent], reply, move |side, reply| {
            let register = &|fd: std::os::fd::BorrowedFd<'_>| reply.open_backing(fd);
            let opening =
                Opening { flags: open_flags(flags), caller, drops_set_id: false, register };
            side.create(parent, name.as_deref(), mode, &opening)
        });
    }

    fn read_xattr(&self, ino: INodeNo, op: XattrOp, room: u32, reply: ReplyXattr) {
        self.server.serve(node(ino), reply, move |side, _| Ok((side.xattr(node(ino), &op)?, room)));
    }

    fn change_xattr(&self, request: &Request, ino: INodeNo, op: XattrOp, reply: ReplyEmpty) {
        self.server.serve_path(request.pid(), [node(ino)], reply, move |side, _| {
            side.xattr(node(ino), &op).map(drop)
        });
    }
}

impl Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        config.add_capabilities(REQUIRED).map_err(|missing| {
            io::Error::other(format!("the kernel lacks {missing:?}; Linux 5.16 or later is needed"))
        })?;
        let maps_direct = config.add_capabilities(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP).is_ok();
        self.kernel.maps_direct_files.store(maps_direct, Ordering::Relaxed);
        let passes_through = self.wants_passthrough
            && config.add_capabilities(InitFlags::FUSE_PASSTHROUGH).is_ok()
            && config.set_max_stack_depth(1).is_ok();
        self.kernel.passes_through.store(passes_through, Ordering::Relaxed);
        _ = config.set_max_write(MAX_WRITE_BYTES);
        _ = config.set_max_background(MAX_BACKGROUND_REQUESTS);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), fuser::Errno> {
        self.server.lock_waits.lock().remove(&request);
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.server.look_up(node(parent), name.to_owned(), request.pid(), reply);
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.server.backend(node(ino)).forget(node(ino), lookups);
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let id = node(ino);
        self.server.serve_from_memory(id, true, reply, move |side, _| side.attributes(id));
    }

    /// Declined for good, so that the kernel answers `statx` from its cache.
    fn statx(
        &self,
        _: &Request,
        _: INodeNo,
        _: Option<FileHandle>,
        _: u32,
        _: fuser::StatxMask,
        reply: fuser::ReplyStatx,
    ) {
        reply.error(fuser::Errno::ENOSYS);
    }

    fn setattr(
        &self,
        request: &Request,
        ino: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        drops_set_id: bool,
        reply: ReplyAttr,
    ) {
        let handle = handle.map(|handle| handle.0);
        let change = AttrChange { handle, mode, uid, gid, size, atime, mtime, drops_set_id };
        self.server.serve_path(request.pid(), [node(ino)], reply, move |side, _| {
            side.change_attributes(node(ino), &change)
        });
    }

    /// Aside, since judging a link can lead onto any filesystem.
    fn readlink(&self, request: &Request, ino: INodeNo, reply: ReplyData) {
        let (mirror, caller) = (self.server.mirror.clone(), request.pid());
        self.server.serve_aside(node(ino), reply, move |side, _| {
            Ok(mirror
                .for_path(caller, &[node(ino)], || side.read_link(node(ino)))?
                .into_os_string()
                .into_vec())
        });
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        device: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, parent, name, NewNode::Special(NewMode { mode, umask }, device), reply);
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, parent, name, NewNode::Folder(NewMode { mode, umask }), reply);
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        self.make(request, parent, name, NewNode::Symlink(target.to_owned()), reply);
    }

    fn link(
        &self,
        request: &Request,
        ino: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        self.make(request, parent, name, NewNode::HardLink(node(ino)), reply);
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, parent, name, Kind::File, reply);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.remove(request, parent, name, Kind::Folder, reply);
    }

    fn rename(
        &self,
        request: &Request,
        from: INodeNo,
        old: &OsStr,
        to: INodeNo,
        new: &OsStr,
        flags: fuser::RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let (from, old, to, new) = (node(from), old.to_owned(), node(to), new.to_owned());
        let flags = RenameFlags::from_bits_retain(flags.bits());
        self.server.serve_path(request.pid(), [from, to], reply, move |side, _| {
            match from.is_virtual() == to.is_virtual() {
                true => side.rename((from, &old), (to, &new), flags),
                false => Err(Errno::XDEV.into()),
            }
        });
    }

    fn open(
        &self,
        request: &Request,
        ino: INodeNo,
        flags: OpenFlags,
        drops_set_id: bool,
        reply: ReplyOpen,
    ) {
        let only_reads = flags.0 & (libc::O_ACCMODE | libc::O_TRUNC) == libc::O_RDONLY;
        if node(ino).is_virtual()
            && only_reads
            && let Some(opened) = self.server.tree.open_recent(node(ino))
        {
            return self.server.serve_here(node(ino), reply, |_, _| Ok(opened));
        }
        let caller = request.pid();
        self.server.serve_path(caller, [node(ino)], reply, move |side, reply| {
            let register = &|fd: std::os::fd::BorrowedFd<'_>| reply.open_backing(fd);
            side.open(
                node(ino),
                &Opening { flags: open_flags(flags.0), caller, drops_set_id, register },
            )
        });
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        self.create_file(request, parent, Some(name), NewMode { mode, umask }, flags, reply);
    }

    fn tmpfile(
        &self,
        request: &Request,
        parent: INodeNo,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        self.create_file(request, parent, None, NewMode { mode, umask }, flags, reply);
    }

    fn read(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.server.serve_from_memory(node(ino), true, reply, move |side, _| {
            side.read(file(ino, handle), offset, size as usize)
        });
    }

    fn write(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let appends = flags.0 & libc::O_APPEND != 0 && !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let drops_set_id = how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        let (file, writing) =
            (file(ino, handle), Writing { offset: (!appends).then_some(offset), drops_set_id });
        if file.node.is_local() {
            return self
                .server
                .serve_here(file.node, reply, |side, _| side.write(file, bytes, writing));
        }
        let bytes = bytes.to_vec();
        self.server.serve_aside(file.node, reply, move |side, _| side.write(file, &bytes, writing));
    }

    fn flush(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        let caller = request.pid();
        self.server
            .serve(node(ino), reply, move |side, _| side.flush(file(ino, handle), owner.0, caller));
    }

    fn release(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let only_read = node(ino).is_virtual() && !self.server.tree.is_writing(handle.0);
        self.server.serve_from_memory(node(ino), only_read, reply, move |side, _| {
            side.release(file(ino, handle))
        });
    }

    fn fsync(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.server.serve_aside(node(ino), reply, move |side, _| {
            side.sync(node(ino), Some(handle.0), data_only)
        });
    }

    /// Declined for good: the kernel then opens folders, and lists them from its cache, by itself.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(fuser::Errno::ENOSYS);
    }

    fn readdirplus(
        &self,
        request: &Request,
        ino: INodeNo,
        _: FileHandle,
        offset: u64,
        reply: ReplyDirectoryPlus,
    ) {
        let caller = request.pid();
        let is_past_the_end = offset == crate::listing::END;
        self.server.serve_from_memory(
            node(ino),
            is_past_the_end,
            Listing::new(reply),
            move |side, page| Caller::serve(caller, true, || side.list(node(ino), offset, page)),
        );
    }

    fn fsyncdir(
        &self,
        _: &Request,
        ino: INodeNo,
        _: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        self.server
            .serve_aside(node(ino), reply, move |side, _| side.sync(node(ino), None, data_only));
    }

    fn statfs(&self, _: &Request, ino: INodeNo, reply: ReplyStatfs) {
        self.server.serve(node(ino), reply, move |side, _| side.usage(node(ino)));
    }

    fn setxattr(
        &self,
        request: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        self.change_xattr(
            request,
            ino,
            XattrOp::Set(name.to_owned(), value.to_vec(), flags as u32),
            reply,
        );
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        self.read_xattr(ino, XattrOp::Get(name.to_owned()), room, reply);
    }

    fn listxattr(&self, _: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        self.read_xattr(ino, XattrOp::List, room, reply);
    }

    fn removexattr(&self, request: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.change_xattr(request, ino, XattrOp::Remove(name.to_owned()), reply);
    }

    fn getlk(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        mode: i32,
        _: u32,
        reply: ReplyLock,
    ) {
        let mirror = self.server.mirror.clone();
        let lock = Lock { mode, kind: LockKind::Range { owner: owner.0, start, end } };
        self.server
            .serve(node(ino), reply, move |_, _| mirror.blocking_lock(file(ino, handle), lock));
    }

    fn setlk(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        mode: i32,
        _: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let lock = Lock { mode, kind: LockKind::Range { owner: owner.0, start, end } };
        self.server.lock(request.request_id(), file(ino, handle), lock, waits, reply);
    }

    fn flock(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: LockOwner,
        mode: i32,
        _: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let lock = Lock { mode, kind: LockKind::WholeFile };
        self.server.lock(request.request_id(), file(ino, handle), lock, waits, reply);
    }

    fn fallocate(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        self.server.serve(node(ino), reply, move |side, _| {
            side.allocate(file(ino, handle), offset, length, mode as u32)
        });
    }

    fn lseek(
        &self,
        _: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let wants_hole = whence == libc::SEEK_HOLE;
        self.server.serve(node(ino), reply, move |side, _| {
            side.seek(file(ino, handle), offset as u64, wants_hole)
        });
    }

    fn copy_file_range(
        &self,
        _: &Request,
        from: INodeNo,
        from_handle: FileHandle,
        from_offset: u64,
        to: INodeNo,
        to_handle: FileHandle,
        to_offset: u64,
        length: u64,
        _: CopyFileRangeFlags,
        reply: ReplyWrite,
    ) {
        let (from, to) = ((file(from, from_handle), from_offset), (file(to, to_handle), to_offset));
        let length = length.min(u32::MAX.into()) as usize;
        let is_quick = to.0.node.is_local() && length <= MAX_WRITE_BYTES as usize;
        let copy = move |side: &dyn crate::backend::Backend, _: &mut ReplyWrite| {
            side.copy(from, to, length)
        };
        match is_quick {
            true => self.server.serve(from.0.node, reply, copy),
            false => self.server.serve_aside(from.0.node, reply, copy),
        }
    }
}
