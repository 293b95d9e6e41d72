//! A sleeping process that mounts the tree again if the daemon dies.
//!
//! It waits for the end of a pipe that only the daemon holds, and then becomes the next daemon.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::instance::is_zombie;
use super::{Daemon, Instance, log};
use crate::error::{Code, Context, Result};
use crate::state::{Homes, StateFolder};

/// A daemon that lives for less has died early.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// In a row. After those, another start is unlikely to help.
const MAX_EARLY_DEATHS: u32 = 20;
/// A killed daemon keeps the pipe while one of its threads is stuck in the kernel.
const CHECK_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

/// Starts an heir, and another whenever that one ends.
pub fn appoint(
    state: &StateFolder,
    homes: &Homes,
    mountpoint: &Path,
    early_deaths: u32,
) -> Result<()> {
    // This path still works once an upgrade has replaced the program.
    let mut command = Command::new("/proc/self/exe");
    command.arg("inherit").args([std::process::id(), early_deaths].map(|it| it.to_string()));
    command.arg(mountpoint).env("DSH_VFS_HOME", state.path());
    command.env("DSH_HOME", &homes.dsh).env("NTD_HOME", &homes.ntd);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log::open(state)?);
    let mut heir = command.spawn().context("start the daemon's heir")?;
    let keep_one = move || loop {
        // `wait` would close it.
        let _pipe = heir.stdin.take();
        _ = heir.wait();
        thread::sleep(SHORTEST_LIFE);
        match command.spawn() {
            Ok(next) => heir = next,
            Err(error) => tracing::warn!(%error, "cannot start the daemon's heir"),
        }
    };
    thread::Builder::new().name("heir".into()).spawn(keep_one).map(drop).context("start a thread")
}

pub fn inherit(
    state: StateFolder,
    daemon: u32,
    early_deaths: u32,
    mountpoint: &Path,
) -> Result<()> {
    _ = rustix::thread::set_name(c"dsh-vfs");
    let (start, pipe) = (Instant::now(), std::io::stdin());
    let has_closed = || poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&CHECK_PAUSE)) == Ok(1);
    while !has_closed() && !is_zombie(daemon) {}
    if !Instance::was_cut_short(&state, daemon) {
        return Ok(());
    }
    let early_deaths = if start.elapsed() < SHORTEST_LIFE { early_deaths + 1 } else { 0 };
    // Asked again under the lock, since `mount` or `unmount` may have come first.
    match Instance::claim(&state)?.filter(|_| Instance::was_cut_short(&state, daemon)) {
        Some(_) if early_deaths == MAX_EARLY_DEATHS => Err(Code::Failed
            .because(format!("the daemon died as it started, {MAX_EARLY_DEATHS} times in a row"))),
        Some(instance) => Daemon::start_as(instance, state, mountpoint, Some(early_deaths))?.run(),
        None => Ok(()),
    }
}
