//! Making sure that a session's processes end. DSH starts each command in a session of its own,
//! so its process group is not all of them.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, getppid, kill_process, kill_process_group,
    set_parent_process_death_signal, waitid,
};

use crate::error::{Code, Context, Result};

/// A variable that every process of a session inherits. DSH strips those named `DSH_*`.
pub const MARK: &str = "VFS_HEADLESS_SESSION";
/// For DSH to flush its log.
const GRACE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(20);

/// Becomes `command` in `folder`, and has it told to end when the daemon dies. The folder may be
/// in the mount, which a process must not enter while it still shares the daemon's descriptors.
pub fn attend(daemon: i32, folder: &Path, command: &[OsString]) -> Result<Infallible> {
    set_parent_process_death_signal(Some(Signal::TERM)).context("follow the daemon")?;
    let (program, arguments) = command
        .split_first()
        .filter(|_| getppid() == Pid::from_raw(daemon))
        .ok_or(Code::Failed.because("the daemon has ended"))?;
    std::env::set_current_dir(folder).context(format_args!("enter {}", folder.display()))?;
    Err(Command::new(program).args(arguments).exec())
        .context(format_args!("run {}", program.display()))
}

/// It leaves the child unreaped, so that its id still names its group.
pub fn has_exited(child: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(child), options), Ok(None))
}

pub fn end_group(leader: Pid) {
    _ = kill_process_group(leader, Signal::KILL);
}

fn marked(session: &Path) -> Vec<Pid> {
    let mark = [MARK.as_bytes(), b"=", session.as_os_str().as_bytes()].concat();
    let is_marked = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let variables = fs::read(entry.path().join("environ")).ok()?;
        variables.split(|byte| *byte == 0).any(|variable| variable == mark).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(is_marked).collect()
}

pub fn end_all(session: &Path) {
    let (start, mut left) = (Instant::now(), marked(session));
    left.iter().for_each(|pid| _ = kill_process(*pid, Signal::TERM));
    while !left.is_empty() {
        std::thread::sleep(PAUSE);
        left = marked(session);
        let waited = start.elapsed();
        if waited > GRACE {
            left.iter().for_each(|pid| _ = kill_process(*pid, Signal::KILL));
        }
        if waited > 2 * GRACE {
            break;
        }
    }
}
