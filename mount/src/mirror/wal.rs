//! Keeps a SQLite database in WAL mode to one side of the mount at a time.
//!
//! Its users share a mapping of the `-shm` file, and each holds a shared lock on one byte of that.
//! Without passthrough our mapping is other memory than the real file's, so a user on each side
//! would corrupt the database. We therefore hold that byte exclusively while we have any user.

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_UNLCK, F_WRLCK};
use rustix::io::Errno;

use super::Mirror;
use super::files::Handle;
use super::locks::{Blocking, blocking, range};
use super::nodes::Node;
use crate::Result;
use crate::backend::FileRef;

/// SQLite's "dead man switch", `UNIX_SHM_DMS`.
const WAL_CLAIM: u64 = 128;
/// The byte that our users lock in its place, among themselves.
pub(super) const OUR_WAL_CLAIM: u64 = 1 << 40;
/// The lock owner that holds the real one.
const THIS_SIDE: u64 = u64::MAX;

impl Mirror {
    pub(super) fn is_claim_on_wal(&self, file: FileRef, handle: &Handle, bytes: [u64; 2]) -> bool {
        let passes_through =
            |node: &Node| node.open.as_ref().is_some_and(|it| it.passthrough.is_some());
        bytes == [WAL_CLAIM; 2]
            && handle.place.path.as_os_str().as_encoded_bytes().ends_with(b"-shm")
            && !self.nodes.lock().get(file.node).is_ok_and(passes_through)
    }

    /// Lasts until our last user has closed the file. SQLite on the side that comes second then
    /// waits, or reports that the database is locked.
    pub(super) fn claim_wal_for_this_side(&self, file: FileRef, handle: &Handle) -> Result<()> {
        let fd = self.descriptor_of(THIS_SIDE, file, handle)?;
        let claimed = fcntl(&fd, FcntlArg::F_OFD_SETLK(&range(F_WRLCK, WAL_CLAIM, WAL_CLAIM)));
        // It also fails for a file that we may only read.
        claimed.map(drop).map_err(|_| Errno::AGAIN.into())
    }

    /// Any user on the other side counts as an exclusive one.
    pub(super) fn blocking_claim_on_wal(
        &self,
        owner: u64,
        file: FileRef,
        handle: &Handle,
        mode: i32,
    ) -> Result<Blocking> {
        let holder = |owner, mode, byte| {
            blocking(&*self.descriptor_of(owner, file, handle)?, mode, byte, byte)
        };
        let (mode, .., process) = match holder(THIS_SIDE, F_WRLCK, WAL_CLAIM)? {
            (F_UNLCK, ..) => holder(owner, mode, OUR_WAL_CLAIM)?,
            (_, start, end, process) => (F_WRLCK, start, end, process),
        };
        Ok((mode, WAL_CLAIM, WAL_CLAIM, process))
    }
}
