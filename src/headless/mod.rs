//! One task for a fresh `dsh --profile headless`.
//!
//! Its exit code misleads, so the outcome is read from its logs, for which it gets a root of its own.

mod environment;
mod processes;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::json;

pub use self::environment::{Environment, Fingerprint, Variables};
pub use self::processes::attend;
use crate::error::{Context, Result};
use crate::markdown::shortened;
use crate::session_log::{Log, Usage, folders_in};
use crate::state::{create_private_folder, read_text};

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const MAX_COMPLAINT_CHARACTERS: usize = 1000;

pub struct Task<'a> {
    pub prompt: &'a str,
    pub workspace: &'a Path,
    pub is_read_only: bool,
    pub model: Option<&'a str>,
    /// Zero is no limit.
    pub time_limit: Duration,
}

/// How far a session has come, with its sub-agents.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Progress {
    pub output: String,
    /// The output was said on the way, and not at the end.
    pub is_remark: bool,
    pub usage: Usage,
    pub files: BTreeSet<String>,
}

pub struct Outcome {
    pub progress: Progress,
    /// `None` if its turn was completed.
    pub error: Option<String>,
}

pub struct Session {
    folder: PathBuf,
    logs: BTreeMap<PathBuf, Log>,
}

impl Session {
    /// The folder holds its logs, and is also what its processes are known by.
    pub fn at(folder: PathBuf) -> Self {
        Self { folder, logs: BTreeMap::new() }
    }

    /// `goes_on` hears of the progress often, and ends the session by returning false.
    pub fn run(
        mut self,
        task: &Task<'_>,
        environment: &Environment,
        mut goes_on: impl FnMut(Progress) -> bool,
    ) -> Outcome {
        let mut attend = || {
            let mut child = self.command(task, environment)?.spawn().context("start DSH")?;
            let (pid, start) = (Pid::from_child(&child), Instant::now());
            let handle = pidfd_open(pid, PidfdFlags::empty()).ok();
            let cut_short = loop {
                let mut ends: Vec<_> =
                    handle.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
                _ = poll(&mut ends, Some(&TICK));
                if processes::has_exited(pid) {
                    break None;
                } else if !goes_on(self.progress()) {
                    break Some("it was stopped".to_owned());
                } else if !task.time_limit.is_zero() && start.elapsed() > task.time_limit {
                    let limit = humantime_serde::re::humantime::format_duration(task.time_limit);
                    break Some(format!("it passed its time limit of {limit}"));
                }
            };
            processes::end_all(&self.folder);
            processes::end_group(pid);
            let status = child.wait().context("wait for DSH")?;
            Result::Ok(cut_short.ok_or(status))
        };
        let ended = attend();
        let mut outcome = self.outcome();
        outcome.error = outcome.error.map(|logged| match ended {
            Err(error) => error.message,
            Ok(Ok(cut_short)) => cut_short,
            Ok(Err(_)) if self.top().is_some_and(|log| log.summary().ending.is_some()) => logged,
            Ok(Err(status)) => {
                format!("DSH ended ({status}) before its turn did{}", self.complaint())
            }
        });
        outcome
    }

    /// For a session whose daemon is gone: ends what is left of it, and reads how far it came.
    pub fn recover(mut self) -> Outcome {
        processes::end_all(&self.folder);
        self.outcome()
    }

    fn command(&self, task: &Task<'_>, environment: &Environment) -> Result<Command> {
        create_private_folder(&self.folder)?;
        let file = |name| self.folder.join(name);
        // An argument could hold only 128 KiB, and other users could read it.
        let mut patch = vec![
            json!({"id": "headless-runner", "config": {"task": task.prompt}}),
            json!({"id": "session-persistence-jsonl", "config": {"root": file("logs")}}),
            json!({"id": "settings", "config": {"path": file("settings.json"), "watch": false}}),
        ];
        // A step could have written its reviewer's instructions.
        let instructions =
            ["agent-instructions", "skill-filesystem"].into_iter().filter(|_| task.is_read_only);
        patch.extend(
            instructions.chain(["session-title-llm"]).map(|id| json!({"id": id, "disabled": true})),
        );
        let settings = environment.settings(task.model)?;
        fs::write(file("patch.yml"), json!(patch).to_string())
            .and_then(|()| fs::write(file("settings.json"), settings.to_string()))
            .context("write DSH's configuration")?;
        let mode = if task.is_read_only { "read-only" } else { "workspace-write" };
        let mut command = Command::new("/proc/self/exe");
        command.arg("attend").arg(std::process::id().to_string()).arg(task.workspace);
        command.arg("--").arg(&environment.program).args(&environment.arguments);
        command.args(["--profile", "headless", "--patch"]).arg(file("patch.yml"));
        command.arg("The task is in the patch.");
        command.env_clear().envs(&environment.variables).env("DSH_PERMISSION_MODE", mode);
        command.env("PWD", task.workspace).env(processes::MARK, &self.folder).process_group(0);
        let errors = File::create(file("stderr")).context("keep DSH's messages")?;
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors);
        Ok(command)
    }

    fn top(&self) -> Option<&Log> {
        self.logs
            .values()
            .find(|log| log.summary().header.as_ref().is_some_and(|it| !it.is_subagent()))
    }

    fn progress(&mut self) -> Progress {
        let workspaces = folders_in(&self.folder.join("logs")).unwrap_or_default();
        for folder in workspaces.iter().flat_map(|it| folders_in(it).unwrap_or_default()) {
            self.logs.entry(folder.clone()).or_insert_with(|| Log::new(folder)).catch_up();
        }
        let mut progress = Progress::default();
        for summary in self.logs.values().map(Log::summary) {
            progress.usage += summary.usage;
            progress.files.extend(summary.files.iter().cloned());
        }
        if let Some(summary) = self.top().map(Log::summary) {
            let is_streaming = summary.ending.is_none() && !summary.streamed.is_empty();
            progress.is_remark = summary.is_remark;
            progress.output = match is_streaming {
                true => summary.streamed.clone(),
                false => summary.output().text.to_string(),
            };
        }
        progress
    }

    fn outcome(&mut self) -> Outcome {
        ["patch.yml", "settings.json"]
            .iter()
            .for_each(|it| _ = fs::remove_file(self.folder.join(it)));
        let progress = self.progress();
        let error = match self.top().and_then(|log| log.summary().ending.as_ref()) {
            Some(ending) if ending.reason == "completed" => None,
            Some(ending) => Some(match &ending.error {
                Some(error) => {
                    format!("the model failed: {}", shortened(error, MAX_COMPLAINT_CHARACTERS))
                }
                None => format!("DSH's turn ended as {}", ending.reason),
            }),
            None => Some("it was interrupted".into()),
        };
        Outcome { progress, error }
    }

    fn complaint(&self) -> String {
        let said = read_text(&self.folder.join("stderr")).ok().flatten().unwrap_or_default();
        let said = shortened(said.trim(), MAX_COMPLAINT_CHARACTERS);
        if said.is_empty() { said } else { format!(": {said}") }
    }
}
