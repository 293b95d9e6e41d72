//! A sleeping process that mounts the tree again if the daemon dies.
//!
//! It waits for the end of a pipe that only the daemon holds, and then becomes the next daemon.

use std::io::Read;
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

use super::{Daemon, Instance, open_log};
use crate::error::{Context, Result};
use crate::state::{Homes, StateFolder};

/// So that a daemon which dies at every start does not take a whole core.
const SHORTEST_LIFE: Duration = Duration::from_millis(100);

/// The pipe must stay open for as long as this process lives.
pub fn appoint(
    state: &StateFolder,
    homes: &Homes,
    mountpoint: &Path,
) -> Result<Option<ChildStdin>> {
    // This path still works once an upgrade has replaced the program.
    let mut command = Command::new("/proc/self/exe");
    command.arg("inherit").arg(std::process::id().to_string()).arg(mountpoint);
    command
        .env("DSH_VFS_HOME", state.path())
        .env("DSH_HOME", &homes.dsh)
        .env("NTD_HOME", &homes.ntd);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(open_log(state)?);
    Ok(command.spawn().context("start the daemon's heir")?.stdin)
}

pub fn inherit(state: StateFolder, daemon: u32, mountpoint: &Path) -> Result<()> {
    _ = rustix::thread::set_name(c"dsh-vfs");
    let start = Instant::now();
    _ = std::io::stdin().read_to_end(&mut Vec::new());
    if !Instance::was_cut_short(&state, daemon) {
        return Ok(());
    }
    std::thread::sleep(SHORTEST_LIFE.saturating_sub(start.elapsed()));
    // Asked again under the lock, since `mount` or `unmount` may have come first.
    match Instance::claim(&state)?.filter(|_| Instance::was_cut_short(&state, daemon)) {
        Some(instance) => Daemon::start_as(instance, state, mountpoint, true)?.run(),
        None => Ok(()),
    }
}
