//! The kernel's list of mounts, which can be read without touching any of them.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

pub(crate) const PATH: &str = "/proc/self/mountinfo";
/// Our name in the mount table.
pub(crate) const SOURCE: &str = "dsh-vfs";

/// Filesystems where inotify reports every change, under the name that was looked up.
/// Network, FUSE and case-folding ones are absent on purpose.
const WATCHABLE: &[&str] = &[
    "bcachefs", "btrfs", "erofs", "ext2", "ext3", "ext4", "f2fs", "jfs", "nilfs2", "overlay",
    "ramfs", "squashfs", "tmpfs", "xfs", "zfs",
];

/// One line of the table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct MountRow {
    pub id: u64,
    /// The device's major and minor numbers.
    pub device: (u32, u32),
    pub point: PathBuf,
    pub filesystem: String,
    pub source: OsString,
}

impl MountRow {
    pub fn is_ours(&self) -> bool {
        self.source == SOURCE && self.filesystem.starts_with("fuse")
    }

    pub fn is_watchable(&self) -> bool {
        WATCHABLE.contains(&self.filesystem.as_str())
    }
}

/// Whether inotify reports every change in a folder.
pub fn is_watchable(folder: &Path) -> bool {
    let (Ok(found), Ok(rows)) = (statx(CWD, folder, AtFlags::empty(), StatxFlags::MNT_ID), load())
    else {
        return false;
    };
    rows.iter().any(|row| row.id == found.stx_mnt_id && row.is_watchable())
}

/// Reads the table. Of several mounts on one point, the visible one comes last.
pub(crate) fn load() -> io::Result<Vec<MountRow>> {
    Ok(std::fs::read(PATH)?.split(|&byte| byte == b'\n').filter_map(parse_row).collect())
}

fn parse_row(line: &[u8]) -> Option<MountRow> {
    let text = |field| str::from_utf8(field).ok();
    let mut fields = line.split(|&byte| byte == b' ');
    let id = text(fields.next()?)?.parse().ok()?;
    let (major, minor) = text(fields.nth(1)?)?.split_once(':')?;
    let point = unescape(fields.nth(1)?).into();
    let mut fields = fields.skip_while(|field| *field != b"-").skip(1);
    Some(MountRow {
        id,
        device: (major.parse().ok()?, minor.parse().ok()?),
        point,
        filesystem: text(fields.next()?)?.to_owned(),
        source: unescape(fields.next()?),
    })
}

/// The kernel writes a space, tab, newline or backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> OsString {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | (digit & 7)));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_with_optional_fields_and_escapes_parses() {
        let row = parse_row(br"36 35 0:52 / /a\040b\134c rw shared:1 - fuse.x dsh-vfs rw").unwrap();
        assert_eq!((row.id, row.device), (36, (0, 52)));
        assert_eq!(row.point, PathBuf::from(r"/a b\c"));
        assert_eq!((row.filesystem.as_str(), row.source.to_str()), ("fuse.x", Some("dsh-vfs")));
        assert!(!row.is_watchable());
    }
}
