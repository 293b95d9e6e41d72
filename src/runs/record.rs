//! What is stored of a run, in its folder: `frozen.json`, `run.json` and `steps/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::flow::{Decision, Ending, Event, Flow, Stage, UNATTENDED_EXECUTIONS, Wait};
use crate::error::Result;
use crate::headless::Fingerprint;
use crate::processes::{Analysis, Definition};
use crate::session_log::Usage;
use crate::state::Store;

const VERSION: u64 = 1;
pub const HANDLER: &str = "abnormal_handler";
pub const PROMPT: &str = "prompt.md";
pub const OUTPUT: &str = "output.md";
pub const PATCH: &str = "changes.patch";
const MAX_NAME_CHARACTERS: usize = 40;

/// What the run was started with.
#[derive(Serialize, Deserialize)]
pub struct Frozen {
    pub yaml: String,
    pub input: String,
    /// The texts of the specs and templates that the Process names.
    pub references: BTreeMap<String, String>,
    /// That of whoever last gave the run its environment.
    #[serde(flatten)]
    pub environment: Fingerprint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Paused,
    Awaiting,
    Done,
    Stopped,
    Failed,
}

/// Enough for a list.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Heading {
    pub id: String,
    pub status: Status,
    /// The Process's id.
    pub process: String,
    pub title: String,
    /// The id of the step that it has come to.
    pub step: String,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub usage: Usage,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    #[serde(flatten)]
    pub heading: Heading,
    /// Why it waits, is paused or has failed, and what a person can do.
    pub message: Option<String>,
    pub ending: Option<Ending>,
    /// It pauses once the step and its gates are over.
    pub pausing: bool,
    /// A stop has been asked for, and holds even if the daemon dies first.
    pub stopping: bool,
    pub workspace: PathBuf,
    pub lease: Option<RunLease>,
    pub model: Option<String>,
    /// Its place in the queue.
    pub queued: Timestamp,
    pub flow: Flow,
    pub attempts: Vec<Attempt>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunLease {
    pub slug: String,
    pub branch: String,
    /// The folder that it was made from.
    pub source: PathBuf,
    /// Once the run has ended: whether it held work, and so is still there.
    pub kept: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptStatus {
    Running,
    Awaiting,
    Done,
    GateFailed,
    Failed,
    Skipped,
    Abandoned,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub step: String,
    pub status: AttemptStatus,
    /// Its name in `steps/`.
    pub folder: String,
    /// How often this step's gates had failed before.
    pub rework: u64,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub usage: Usage,
    pub gate_usage: Usage,
    /// How many reviewers' sessions are counted in `gate_usage`.
    pub reviews: usize,
    pub gates: Vec<Verdict>,
    pub artifacts: Vec<Artifact>,
    /// What the patch leaves out, and why.
    pub artifacts_note: Option<String>,
    pub error: Option<String>,
    /// The snapshot of the workspace at its start.
    pub before: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// `None` until a person decides.
    pub passed: Option<bool>,
    pub score: Option<u8>,
    pub min_score: Option<f64>,
    pub reason: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Artifact {
    pub path: String,
    /// `None` for a binary file, and for one that is not in the patch.
    pub additions: Option<u64>,
    pub deletions: Option<u64>,
}

/// The word that JSON has for a status.
pub fn word(status: impl Serialize) -> String {
    serde_json::to_value(status)
        .ok()
        .and_then(|it| Some(it.as_str()?.to_owned()))
        .unwrap_or_default()
}

impl Frozen {
    pub fn store(folder: &Path) -> Store<Self> {
        Store::new(folder.join("frozen.json"), VERSION)
    }

    pub fn analysis(&self) -> Result<Analysis> {
        Analysis::of(self.yaml.as_bytes(), &Default::default()).into_valid()
    }
}

impl Status {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

impl Attempt {
    fn is_open(&self) -> bool {
        matches!(self.status, AttemptStatus::Running | AttemptStatus::Awaiting)
    }

    fn close(&mut self, status: AttemptStatus) {
        (self.status, self.finished) = (status, Some(Timestamp::now()));
    }
}

impl Run {
    pub fn store(folder: &Path) -> Store<Self> {
        Store::new(folder.join("run.json"), VERSION)
    }

    pub fn open_attempt(&mut self) -> Option<&mut Attempt> {
        self.attempts.last_mut().filter(|attempt| attempt.is_open())
    }

    pub fn begin(&mut self, step: &str, rework: u64) -> &mut Attempt {
        let is_plain = |it: &char| it.is_alphanumeric() || "-_".contains(*it);
        let name: String = step.chars().filter(is_plain).take(MAX_NAME_CHARACTERS).collect();
        self.attempts.push_mut(Attempt {
            step: step.into(),
            status: AttemptStatus::Running,
            folder: format!("{:03}-{name}", self.attempts.len() + 1),
            rework,
            started: Timestamp::now(),
            finished: None,
            usage: Usage::default(),
            gate_usage: Usage::default(),
            reviews: 0,
            gates: Vec::new(),
            artifacts: Vec::new(),
            artifacts_note: None,
            error: None,
            before: None,
        })
    }

    /// Moves the flow, and the open attempt with it.
    pub fn take(&mut self, process: &Definition, event: Event) {
        let was_a_gate = matches!(self.flow.stage, Stage::Judging(_));
        self.flow.take(process, event);
        self.follow(event, was_a_gate);
    }

    fn follow(&mut self, event: Event, was_a_gate: bool) {
        let stage = self.flow.stage;
        let Some(attempt) = self.open_attempt() else { return };
        match (stage, event) {
            (Stage::Judging(_), _) => attempt.status = AttemptStatus::Running,
            (Stage::Waiting(Wait::Gate(_)), _) => attempt.status = AttemptStatus::Awaiting,
            (_, Event::Passed) => attempt.close(AttemptStatus::Done),
            (_, Event::Failed) if was_a_gate => attempt.close(AttemptStatus::GateFailed),
            (_, Event::Failed) => attempt.close(AttemptStatus::Failed),
            (_, Event::Undecided) => attempt.close(AttemptStatus::Abandoned),
        }
    }

    /// Returns whether the decision fits the stage.
    pub fn decide(
        &mut self,
        process: &Definition,
        decision: Decision,
        reason: Option<String>,
    ) -> bool {
        if !self.flow.decide(process, decision) {
            return false;
        }
        let passed = decision == Decision::Approve;
        if passed || decision == Decision::Reject {
            if let Some(verdict) = self.open_attempt().and_then(|attempt| attempt.gates.last_mut())
            {
                let plain = if passed { "a person approved it" } else { "a person rejected it" };
                (verdict.passed, verdict.reason) = (Some(passed), reason.unwrap_or(plain.into()));
            }
            self.follow(if passed { Event::Passed } else { Event::Failed }, true);
        } else {
            self.open_attempt().into_iter().for_each(|it| it.close(AttemptStatus::Abandoned));
        }
        if let Decision::Skip(step) = decision {
            self.begin(&process.steps[step].id, self.flow.rework_of(step))
                .close(AttemptStatus::Skipped);
        }
        true
    }

    pub fn add_up(&mut self) {
        self.heading.usage = Usage::default();
        for attempt in &self.attempts {
            self.heading.usage += attempt.usage;
            self.heading.usage += attempt.gate_usage;
        }
    }

    /// Sets the status of a run that nobody drives, which is `otherwise` if it has work to do.
    pub fn rest(&mut self, process: &Definition, otherwise: Status) {
        if std::mem::take(&mut self.stopping) {
            self.decide(process, Decision::Stop, None);
        }
        self.ending = if let Stage::Ended(ending) = self.flow.stage { Some(ending) } else { None };
        self.heading.status = match (self.ending, self.flow.stage) {
            (Some(Ending::Done), _) => Status::Done,
            (Some(Ending::Stopped), _) => Status::Stopped,
            (Some(_), _) => Status::Failed,
            (None, Stage::Waiting(_)) => Status::Awaiting,
            (None, _) => otherwise,
        };
        if let Some(step) = process.steps.get(self.flow.step) {
            self.heading.step.clone_from(&step.id);
        }
        (self.pausing, self.message) = (false, self.explain(process));
    }

    pub fn failure(&self, process: &Definition, ending: Ending) -> Option<String> {
        let last = self.attempts.iter().rfind(|attempt| attempt.step != HANDLER);
        let limit =
            |key, limit: Option<u64>| Some(format!("it has reached {key}, which is {}", limit?));
        match ending {
            Ending::CappedStep => limit("max_step_executions", process.max_step_executions),
            Ending::CappedToken => limit("max_total_tokens", process.max_total_tokens),
            Ending::Failed => {
                Some(format!("the step {} failed: {}", last?.step, last?.error.as_ref()?))
            }
            Ending::Done if last?.status == AttemptStatus::GateFailed => Some(format!(
                "a gate of {} failed, and on_gate_fail ends the run there",
                last?.step
            )),
            Ending::Done | Ending::Stopped => None,
        }
    }

    fn explain(&self, process: &Definition) -> Option<String> {
        let step = &process.steps.get(self.flow.step)?.id;
        Some(match self.flow.stage {
            Stage::Ended(ending) => self.failure(process, ending)?,
            Stage::Waiting(Wait::Gate(_)) => {
                let Verdict { name, reason, .. } = self.attempts.last()?.gates.last()?;
                format!("the gate {name:?} of {step} waits: {reason}")
            }
            Stage::Waiting(Wait::ReworkExhausted) => format!("{step} has used up its max_rework"),
            Stage::Waiting(Wait::BreakOnFailure) => {
                format!("a gate of {step} failed, and the flow breaks there")
            }
            Stage::Waiting(Wait::BreakOnSuccess) => {
                format!("{step} is done, and the flow breaks there")
            }
            Stage::Waiting(Wait::Unattended) => {
                format!(
                    "over {UNATTENDED_EXECUTIONS} steps have run in a row, and the Process sets no limit"
                )
            }
            _ => return None,
        })
    }

    /// Changes whenever a decision could come to mean something else.
    pub fn revision(&self) -> String {
        let gates = self.attempts.last().map_or(0, |attempt| attempt.gates.len());
        format!("{}.{gates}.{}", self.attempts.len(), self.queued.as_microsecond())
    }

    /// The commands that a person may want now.
    pub fn choices(&self) -> &'static [&'static str] {
        match (self.heading.status, self.flow.stage) {
            (Status::Queued | Status::Running, _) => &["pause", "stop"],
            (Status::Paused, _) => &["resume", "skip", "stop"],
            (_, Stage::Waiting(Wait::Gate(_))) => &["approve", "reject", "stop"],
            (_, Stage::Waiting(Wait::BreakOnSuccess | Wait::Unattended)) => {
                &["approve", "retry", "stop"]
            }
            (_, Stage::Waiting(_)) => &["retry", "skip", "stop"],
            (_, Stage::Ended(Ending::Failed | Ending::Stopped)) => &["retry", "skip"],
            _ => &[],
        }
    }
}
