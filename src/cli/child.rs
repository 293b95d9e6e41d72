//! Runs the user's command as if we were not in between.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use nix::libc::{SI_KERNEL, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::output::note;
use crate::error::{Context, Result};

/// Catches signals from its creation on, so that none can end us before we have cleaned up.
pub(super) struct Supervisor(SignalsInfo<WithRawSiginfo>);

impl Supervisor {
    pub fn new() -> Result<Self> {
        // A signal that `nohup` or a shell has us ignore must stay ignored for the command too.
        let ignored = dsh_vfs_mount::process_status(std::process::id(), "SigIgn:")
            .and_then(|mask| u64::from_str_radix(&mask, 16).ok());
        let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2].into_iter();
        let passed_on = passed_on.filter(|signal| ignored.unwrap_or(0) & 1 << (signal - 1) == 0);
        SignalsInfo::new(passed_on.chain([SIGCHLD])).map(Self).context("catch signals")
    }

    /// Returns the exit code that a shell would give.
    pub fn run(&mut self, command: &[OsString], folder: &Path) -> ExitCode {
        let Some((program, arguments)) = command.split_first() else { return ExitCode::from(2) };
        if let Some(early) = self.0.pending().find(|signal| signal.si_signo != SIGCHLD) {
            return ExitCode::from(128 + early.si_signo as u8);
        }
        let mut child = match Command::new(program)
            .args(arguments)
            .current_dir(folder)
            .env("PWD", folder)
            .spawn()
        {
            Ok(child) => child,
            Err(cause) => {
                note(format_args!("error: cannot run {}: {cause}", program.display()));
                return ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        };
        let status = loop {
            if let Some(ended) = child.try_wait().transpose() {
                break ended;
            }
            // The terminal sends Ctrl-C to the command itself, and twice would mean "force".
            let is_from_terminal =
                |code, signal| code == SI_KERNEL && [SIGINT, SIGQUIT].contains(&signal);
            let signals = self.0.wait().filter(|info| {
                info.si_signo != SIGCHLD && !is_from_terminal(info.si_code, info.si_signo)
            });
            for signal in signals.filter_map(|info| Signal::from_named_raw(info.si_signo)) {
                _ = kill_process(Pid::from_child(&child), signal);
            }
        };
        let code = status
            .ok()
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        ExitCode::from(code.unwrap_or(1) as u8)
    }
}
