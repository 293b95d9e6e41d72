//! The one way to start git: without hooks, prompts or inherited paths, and with a deadline.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use bstr::ByteSlice;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Confinement, GitConfig};
use crate::error::{Code, Context, Result};
use crate::markdown::{one_line, shortened};

const DEADLINE: Duration = Duration::from_secs(600);
const MAX_ERROR_CHARACTERS: usize = 2000;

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
    settings: Vec<(String, String)>,
    input: Option<Vec<u8>>,
    confinement: Option<Confinement>,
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
        // A fetch of missing objects can run a configured command, so it is off unless asked for.
        command.env("GIT_ALLOW_PROTOCOL", "none").stdin(Stdio::null());
        command
            .arg("-C")
            .arg(folder)
            .args(FORCED_SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        Self { command, verb: None, settings: Vec::new(), input: None, confinement: None }
    }

    pub fn confined(self, confinement: Confinement) -> Self {
        Self { confinement: Some(confinement), ..self }
    }

    /// For a step that may run filters or fetch objects. `checked` has passed the trust check.
    pub fn with_commands(mut self, checked: &GitConfig) -> Self {
        self.command.env_remove("GIT_ALLOW_PROTOCOL");
        if checked.filters().next().is_some() {
            self.confinement = self.confinement.map(Confinement::with_scratch);
        }
        self
    }

    pub fn without_filters(self, config: &GitConfig) -> Self {
        let off = [("smudge", ""), ("process", ""), ("required", "false")];
        self.settings(config.filters().flat_map(|name| {
            off.map(|(variable, value)| (format!("filter.{name}.{variable}"), value))
        }))
    }

    pub fn settings<'a>(
        mut self,
        settings: impl IntoIterator<Item = (impl Into<String>, &'a str)>,
    ) -> Self {
        self.settings
            .extend(settings.into_iter().map(|(key, value)| (key.into(), value.to_owned())));
        self
    }

    /// Works on another index than the checkout's own, and keeps that in one file.
    pub fn private_index(self, index: &Path) -> Self {
        self.env("GIT_INDEX_FILE", index).settings([("core.splitIndex", "false")])
    }

    pub fn input(mut self, bytes: Vec<u8>) -> Self {
        self.command.stdin(Stdio::piped());
        Self { input: Some(bytes), ..self }
    }

    /// Has git keep a file open, as its input, for as long as it runs.
    pub fn holding(mut self, file: File) -> Self {
        self.command.stdin(file);
        self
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
    pub fn run(self) -> Result<Vec<u8>> {
        self.run_until(|output| output.status.success()).map(|output| output.stdout)
    }

    /// Also fails if git could not read something, of which it only warns.
    pub fn run_thoroughly(self) -> Result<Vec<u8>> {
        let has_gaps = |said: &[u8]| {
            said.contains_str("could not open directory") || said.contains_str("Permission denied")
        };
        self.run_until(|output| output.status.success() && !has_gaps(&output.stderr))
            .map(|output| output.stdout)
    }

    pub fn text(self) -> Result<String> {
        self.run().map(trimmed)
    }

    /// For a question that git answers with exit code 1 where the answer is none.
    pub fn answer_bytes(self) -> Result<Option<Vec<u8>>> {
        let output = self.run_until(|output| matches!(output.status.code(), Some(0 | 1)))?;
        Ok(output.status.success().then_some(output.stdout))
    }

    pub fn answer(self) -> Result<Option<String>> {
        Ok(self.answer_bytes()?.map(trimmed))
    }

    fn run_until(mut self, is_fine: impl FnOnce(&Output) -> bool) -> Result<Output> {
        let verb = one_line(self.verb.take().unwrap_or_default());
        let output = match self.confinement.take() {
            Some(confinement) => confinement.run(|| self.output()).context("confine git")?,
            None => self.output(),
        }?;
        if is_fine(&output) {
            return Ok(output);
        }
        let said = trimmed(output.stderr).replace('\n', "; ");
        let cause: String = if said.is_empty() {
            output.status.to_string()
        } else {
            shortened(&one_line(said), MAX_ERROR_CHARACTERS)
        };
        Err(Code::Failed.because(format!("git {verb} failed: {cause}")))
    }

    fn output(mut self) -> Result<Output> {
        // Through the environment, since `-c` cannot take a key that holds `=`.
        self.command.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (number, (key, value)) in self.settings.iter().enumerate() {
            self.command
                .env(format!("GIT_CONFIG_KEY_{number}"), key)
                .env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        let child =
            self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn();
        let mut child =
            child.context("start git").map_err(|error| error.hint("Run `dsh-vfs doctor`."))?;
        let (group, (finished, waiting)) = (Pid::from_child(&child), mpsc::channel::<()>());
        thread::scope(|scope| {
            scope.spawn(move || {
                if waiting.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                    _ = kill_process_group(group, Signal::KILL);
                }
            });
            if let Some((mut pipe, input)) = child.stdin.take().zip(self.input) {
                scope.spawn(move || pipe.write_all(&input));
            }
            let output = child.wait_with_output().context("wait for git");
            drop(finished);
            output
        })
    }
}

fn trimmed(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(bytes.trim_ascii()).into_owned()
}
