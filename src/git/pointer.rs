//! The one-line files by which git's folders point at each other, such as a `.git` file.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dsh_vfs_mount::Boundary;

use super::path_from;
use crate::files;

/// The path as it is written there.
pub fn read(file: &Path) -> Option<PathBuf> {
    let bytes = files::read_small(file).ok()?;
    Some(path_from(bytes.strip_prefix(b"gitdir: ").unwrap_or(&bytes).trim_ascii_end()).to_owned())
}

/// Where it leads.
pub fn follow(boundary: &Boundary, file: &Path) -> Option<PathBuf> {
    boundary.resolve(&file.parent()?.join(read(file)?)).ok()
}

pub fn git_file_text(git_folder: &Path) -> Vec<u8> {
    [b"gitdir: ", git_folder.as_os_str().as_bytes(), b"\n"].concat()
}
