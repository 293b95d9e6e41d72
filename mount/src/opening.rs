//! Opening real files, without ever following a symlink.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::{Errno, Result};

/// The longest path that one system call takes.
const MAX_PATH_BYTES: usize = 4095;

/// Opens an absolute path of any length, and fails on a symlink anywhere but at the end of an
/// `O_PATH`. No descriptor of a root is kept, so a replaced root is seen at once and its disk can
/// be unmounted.
pub fn open_real(path: &Path, flags: OFlags) -> Result<OwnedFd> {
    open_from(CWD, path.as_os_str().as_bytes(), flags)
}

pub(crate) fn open_child(folder: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    open_from(folder.as_fd(), name.as_bytes(), OFlags::PATH)
}

fn open_from(start: BorrowedFd<'_>, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    let open = |start, path, flags| {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat2(start, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    if path.len() <= MAX_PATH_BYTES {
        return open(start, path, flags);
    }
    let cut = path[..MAX_PATH_BYTES].iter().rposition(|&b| b == b'/').ok_or(Errno::NAMETOOLONG)?;
    let midway = open(start, &path[..cut], OFlags::PATH | OFlags::DIRECTORY)?;
    open_from(midway.as_fd(), &path[cut + 1..], flags)
}

/// A path to exactly the file that `fd` holds, for calls that take no `O_PATH` descriptor.
pub fn path_of(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

pub(crate) fn reopen(fd: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::open(path_of(fd), flags | OFlags::CLOEXEC, Mode::empty())
}
