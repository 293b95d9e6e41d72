//! Makes a folder ready to be mounted on.

use std::fs;
use std::path::Path;

use dsh_vfs_mount::{Occupant, clear_dead_mount, occupant, resolve_path};

use crate::error::{Code, Context, Result};
use crate::state::StateFolder;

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
    match fs::read_dir(&path).context(&what)?.next() {
        None => Ok(()),
        Some(_) => refuse(
            "it is not empty, and the mount would hide its files",
            "Move them away, or choose another mountpoint.",
        ),
    }
}
