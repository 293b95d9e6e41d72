//! fuser's reply types behind the few shapes that the adapter needs.

use std::ffi::OsStr;

use fuser::{
    Errno, FileHandle, Generation, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectoryPlus,
    ReplyEmpty, ReplyEntry, ReplyLock, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr,
};
use rustix::fs::StatVfs;

use crate::backend::{Opened, Page, Told};

/// A node's number is never given to another file while the kernel knows it.
const GENERATION: Generation = Generation(0);
/// The size of the kernel's `fuse_direntplus` before the name.
const LISTED_ENTRY_BYTES: usize = 152;

pub(super) trait Reply: Send + 'static {
    type Answer;
    fn send(self, answer: Self::Answer);
    fn fail(self, errno: Errno);
}

macro_rules! reply {
    ($reply:ty, |$this:ident, $answer:tt: $type:ty| $send:expr) => {
        impl Reply for $reply {
            type Answer = $type;

            fn send(self, $answer: $type) {
                let $this = self;
                $send
            }

            fn fail(self, errno: Errno) {
                self.error(errno);
            }
        }
    };
}

reply!(ReplyEmpty, |reply, (): ()| reply.ok());
reply!(ReplyData, |reply, bytes: Vec<u8>| reply.data(&bytes));
reply!(ReplyWrite, |reply, count: usize| reply.written(count as u32));
reply!(ReplyLseek, |reply, offset: u64| reply.offset(offset as i64));
reply!(ReplyAttr, |reply, told: Told| reply.attr(&told.attr_ttl, &told.attr));
reply!(ReplyEntry, |reply, told: Told| {
    reply.entry_with_ttls(&told.attr_ttl, &told.entry_ttl, &told.attr, GENERATION)
});
reply!(ReplyLock, |reply, (mode, start, end, process): (i32, u64, u64, u32)| {
    reply.locked(start, end, mode, process)
});
reply!(ReplyOpen, |reply, opened: Opened| match &opened.passthrough {
    Some(backing) => reply.opened_passthrough(FileHandle(opened.handle), opened.flags, backing),
    None => reply.opened(FileHandle(opened.handle), opened.flags),
});
reply!(ReplyCreate, |reply, (told, opened): (Told, Opened)| {
    let (ttl, handle) = (told.attr_ttl.min(told.entry_ttl), FileHandle(opened.handle));
    match &opened.passthrough {
        Some(backing) => {
            reply.created_passthrough(&ttl, &told.attr, GENERATION, handle, opened.flags, backing)
        }
        None => reply.created(&ttl, &told.attr, GENERATION, handle, opened.flags),
    }
});
reply!(ReplyStatfs, |reply, usage: StatVfs| {
    let StatVfs { f_blocks, f_bfree, f_bavail, f_files, f_ffree, .. } = usage;
    let [block, name, fragment] =
        [usage.f_bsize, usage.f_namemax, usage.f_frsize].map(|n| n as u32);
    reply.statfs(f_blocks, f_bfree, f_bavail, f_files, f_ffree, block, name, fragment)
});
// With no room, the caller asks only for the size.
reply!(ReplyXattr, |reply, (bytes, room): (Vec<u8>, u32)| match room {
    0 => reply.size(bytes.len() as u32),
    _ if bytes.len() > room as usize => reply.error(Errno::ERANGE),
    _ => reply.data(&bytes),
});

pub(super) struct Listing {
    reply: ReplyDirectoryPlus,
    is_empty: bool,
}

impl Listing {
    pub fn new(reply: ReplyDirectoryPlus) -> Self {
        Self { reply, is_empty: true }
    }

    fn error(self, errno: Errno) {
        self.reply.error(errno);
    }
}

reply!(Listing, |listing, (): ()| listing.reply.ok());

impl Page for Listing {
    fn is_empty(&self) -> bool {
        self.is_empty
    }

    fn has_room_for(&self, name: &OsStr) -> bool {
        (LISTED_ENTRY_BYTES + name.len()).next_multiple_of(8) <= self.reply.remaining_capacity()
    }

    fn add(&mut self, name: &OsStr, offset: u64, told: &Told) {
        let Told { attr, attr_ttl, entry_ttl } = told;
        self.reply.add_with_ttls(attr.ino, offset, name, attr_ttl, entry_ttl, attr, GENERATION);
        self.is_empty = false;
    }
}
