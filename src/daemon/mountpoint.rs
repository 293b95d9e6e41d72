//! Makes a folder ready to be mounted on.

use std::fs;
use std::path::Path;

use dsh_vfs_mount::{Occupant, clear_dead_mount, occupant, resolve_path};

use crate::error::{Code, Context, Result};
use crate::state::StateFolder;
use crate::{conflicts, processes, roots, worktrees};

/// Empty files that lie under the mount, where it has writable folders. While a dead mount is being
/// replaced, a `mkdir -p` would otherwise succeed there, and what followed would be hidden.
const BLOCKERS: [&str; 4] =
    [roots::FOLDER, worktrees::FOLDER, conflicts::FOLDER, processes::FOLDER];

fn is_blocker(path: &Path) -> bool {
    BLOCKERS.iter().any(|name| path.ends_with(name))
        && path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == 0)
}

pub(super) fn has_blockers(mountpoint: &Path) -> bool {
    BLOCKERS.iter().any(|name| is_blocker(&mountpoint.join(name)))
}

pub(super) fn place_blockers(mountpoint: &Path) {
    BLOCKERS.iter().for_each(|name| _ = fs::File::create_new(mountpoint.join(name)));
}

pub fn remove_blockers(mountpoint: &Path) {
    if occupant(mountpoint).is_ok_and(|found| found == Occupant::None) {
        let paths = BLOCKERS.map(|name| mountpoint.join(name));
        paths.iter().filter(|path| is_blocker(path)).for_each(|path| _ = fs::remove_file(path));
    }
}

pub(super) fn prepare(state: &StateFolder, given: &Path) -> Result<()> {
    let what = format!("mount on {}", given.display());
    let refuse = |why: &str, hint: &str| {
        Err(Code::Conflict.because(format!("cannot {what}: {why}")).hint(hint))
    };
    let path = resolve_path(given).context(&what)?;
    if path.starts_with(resolve_path(state.path()).context(&what)?) {
        return refuse("it is inside the state folder", "Choose another mountpoint.");
    }
    match occupant(&path).context(&what)? {
        Occupant::None => {}
        Occupant::Dead => clear_dead_mount(&path).context(&what)?,
        Occupant::Live => {
            return refuse(
                "a daemon with another state folder serves it",
                "Unmount that one, or choose another mountpoint.",
            );
        }
        Occupant::Foreign => {
            return refuse("another filesystem is mounted there", "Choose another mountpoint.");
        }
    }
    if path.exists() && !path.is_dir() {
        return refuse("it is not a folder", "Choose another mountpoint.");
    }
    fs::create_dir_all(&path).context(&what)?;
    match fs::read_dir(&path).context(&what)?.flatten().find(|entry| !is_blocker(&entry.path())) {
        None => Ok(()),
        Some(_) => refuse(
            "it is not empty, and the mount would hide its files",
            "Move them away, or choose another mountpoint.",
        ),
    }
}
