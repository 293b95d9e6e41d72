//! The one way to start git: without hooks, prompts or inherited paths, and with a deadline.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::error::{Code, Context, Result};
use crate::markdown::one_line;

const DEADLINE: Duration = Duration::from_secs(600);

/// An agent can write hooks and name an fsmonitor, and neither may run outside its sandbox.
const FORCED_SETTINGS: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"];

/// The variables that say how the user set git up. Other `GIT_*` ones describe a single command.
const KEPT_VARIABLES: [&str; 4] =
    ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"];
const KEPT_PREFIXES: [&str; 3] = ["GIT_SSH", "GIT_SSL_", "GIT_LFS_"];

pub struct Git {
    command: Command,
    verb: Option<OsString>,
}

impl Git {
    pub fn within(folder: &Path) -> Self {
        let mut command = Command::new("git");
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            let is_kept = KEPT_VARIABLES.contains(&&*name)
                || KEPT_PREFIXES.iter().any(|p| name.starts_with(p));
            if name.starts_with("GIT_") && !is_kept {
                command.env_remove(name);
            }
        }
        command.env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0").env("LC_ALL", "C");
        command
            .arg("-C")
            .arg(folder)
            .args(FORCED_SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        Self { command, verb: None }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        for arg in args {
            self.verb.get_or_insert_with(|| arg.as_ref().to_owned());
            self.command.arg(arg);
        }
        self
    }

    /// Returns what git printed, and fails unless it succeeded.
    pub fn run(mut self) -> Result<Vec<u8>> {
        let verb = one_line(self.verb.take().unwrap_or_default());
        let output = self.output()?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr).trim().replace('\n', "; ");
        let cause = if said.is_empty() { output.status.to_string() } else { one_line(said) };
        Err(Code::Failed.because(format!("git {verb} failed: {cause}")))
    }

    fn output(mut self) -> Result<Output> {
        let command =
            self.command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.process_group(0).spawn();
        let child =
            child.context("start git").map_err(|error| error.hint("Run `dsh-vfs doctor`."))?;
        let (group, (finished, waiting)) = (Pid::from_child(&child), mpsc::channel::<()>());
        thread::scope(|scope| {
            scope.spawn(move || {
                if waiting.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                    _ = kill_process_group(group, Signal::KILL);
                }
            });
            let output = child.wait_with_output().context("wait for git");
            drop(finished);
            output
        })
    }
}
