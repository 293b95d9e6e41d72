//! Reading and writing through an open backing file.

use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::fs::{FallocateFlags, Mode, SeekFrom};
use rustix::io::ReadWriteFlags;

use super::backing::Stat;
use super::files::Handle;
use crate::Result;
use crate::backend::Writing;
use crate::opening::path_of;

impl Handle {
    /// Reads all that is there, since the kernel takes a short answer for the file's end.
    pub fn read(&self, offset: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(size);
        while bytes.len() < size {
            let position = offset + bytes.len() as u64;
            if rustix::io::pread(&self.fd, spare_capacity(&mut bytes), position)? == 0 {
                break;
            }
        }
        bytes.truncate(size);
        Ok(bytes)
    }

    pub fn write(&self, bytes: &[u8], writing: Writing) -> Result<usize> {
        if writing.drops_set_id {
            drop_set_id(self.fd.as_fd())?;
        }
        // The file is not opened with `O_APPEND`, since mapped pages are written through it too.
        Ok(match writing.offset {
            Some(offset) => rustix::io::pwrite(&self.fd, bytes, offset),
            None => {
                rustix::io::pwritev2(&self.fd, &[IoSlice::new(bytes)], 0, ReadWriteFlags::APPEND)
            }
        }?)
    }

    pub fn allocate(&self, offset: u64, length: u64, mode: u32) -> Result<()> {
        Ok(rustix::fs::fallocate(&self.fd, FallocateFlags::from_bits_retain(mode), offset, length)?)
    }

    pub fn seek(&self, offset: u64, wants_hole: bool) -> Result<u64> {
        let from = if wants_hole { SeekFrom::Hole(offset) } else { SeekFrom::Data(offset) };
        Ok(rustix::fs::seek(&self.fd, from)?)
    }

    pub fn copy(&self, mut from: u64, target: &Self, mut to: u64, length: usize) -> Result<usize> {
        Ok(rustix::fs::copy_file_range(
            &self.fd,
            Some(&mut from),
            &target.fd,
            Some(&mut to),
            length,
        )?)
    }
}

/// Clears set-id bits for a caller with less privilege than ours. For an ordinary daemon the
/// backing filesystem does it.
pub(super) fn drop_set_id(fd: BorrowedFd<'_>) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let mode = Stat::of(fd)?.mode();
    let set_id = if mode.contains(Mode::XGRP) { Mode::SUID | Mode::SGID } else { Mode::SUID };
    if mode.intersects(set_id) {
        rustix::fs::chmod(path_of(fd), mode - set_id)?;
    }
    Ok(())
}
