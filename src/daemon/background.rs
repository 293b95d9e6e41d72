//! Starting the daemon as a process of its own, and hearing how that went.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::RawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{Daemon, log};
use crate::error::{Code, Context, Result};
use crate::state::StateFolder;

/// Returns once a daemon serves the state folder, or with the reason why none could start.
pub fn spawn(state: &StateFolder, mountpoint: &Path) -> Result<()> {
    state.create()?;
    let mut command = Command::new(std::env::current_exe().context("find this program")?);
    command.arg("serve").arg(mountpoint).env("DSH_VFS_HOME", state.path());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log::open(state)?);
    let mut child = command.spawn().context("start the daemon")?;
    let mut line = String::new();
    if let Some(report) = child.stdout.take() {
        BufReader::new(report).read_line(&mut line).context("hear from the daemon")?;
    }
    serde_json::from_str(&line).unwrap_or_else(|_| {
        Err(Code::Failed
            .because("the daemon ended while starting")
            .hint(format!("See {}.", state.log().display())))
    })
}

/// The other side of [`spawn`].
pub fn serve_in_background(state: StateFolder, mountpoint: &Path) -> Result<()> {
    _ = rustix::process::setsid();
    close_inherited_descriptors();
    let started = Daemon::start(state, mountpoint, Some(0));
    let report =
        serde_json::to_string(&started.as_ref().map(|_| ())).context("report the start")?;
    _ = writeln!(std::io::stdout(), "{report}");
    started?.map_or(Ok(()), Daemon::run)
}

/// Holding a script's pipes or lock files would keep that script waiting for ever.
fn close_inherited_descriptors() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        _ = nix::unistd::close(descriptor);
    }
}
