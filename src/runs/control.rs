//! What a person can do to a run.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::flow::{Decision, Stage};
use super::record::{Frozen, Heading, Run, Status, word};
use super::{Runs, Shown};
use crate::error::{Code, Context, Error, Result};
use crate::headless::Variables;
use crate::processes::Definition;

const MAX_REASON_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Pause,
    Resume,
    Stop,
    Retry,
    Skip,
    Approve,
    Reject,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Control {
    pub action: Command,
    /// For a retry or a skip. It defaults to the step that the run has come to.
    pub step: Option<String>,
    /// For a gate. The step is told why it was rejected.
    pub reason: Option<String>,
    /// As the caller saw it. If the run has moved on since, the call is refused.
    pub revision: Option<String>,
    #[serde(default)]
    pub environment: Variables,
}

fn misfit(run: &Run, action: Command) -> Error {
    let (id, status) = (&run.heading.id, word(run.heading.status));
    let why = run.message.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    let error =
        Code::Conflict.because(format!("cannot {} {id}, which is {status}{why}", word(action)));
    match run.choices() {
        [] => error,
        choices => error.hint(format!("You can {} it.", choices.join(" or "))),
    }
}

/// Changes a run that nobody drives.
fn apply(run: &mut Run, process: &Definition, control: &Control) -> Result<()> {
    let step = || match &control.step {
        None => Ok(run.flow.step),
        Some(id) => process.steps.iter().position(|step| step.id == *id).ok_or_else(|| {
            let ids = process.steps.iter().take(50).map(|step| step.id.clone());
            Code::NotFound.because(format!("the run has no step {id:?}")).details(ids)
        }),
    };
    let status = run.heading.status;
    let decision = match control.action {
        Command::Pause if matches!(status, Status::Queued | Status::Paused) => None,
        Command::Resume if matches!(status, Status::Queued | Status::Paused) => None,
        Command::Pause | Command::Resume => return Err(misfit(run, control.action)),
        Command::Retry | Command::Skip if status == Status::Done && control.step.is_none() => {
            return Err(misfit(run, control.action).hint("Name a step."));
        }
        Command::Stop => Some(Decision::Stop),
        Command::Approve => Some(Decision::Approve),
        Command::Reject => Some(Decision::Reject),
        Command::Retry => Some(Decision::Retry(step()?)),
        Command::Skip => Some(Decision::Skip(step()?)),
    };
    let (before, cap) = (run.clone(), run.flow.cap(process, run.heading.usage.total_tokens));
    if decision.is_some_and(|decision| !run.decide(process, decision, control.reason.clone())) {
        return Err(misfit(run, control.action));
    }
    if let (Some(cap), Stage::Entering, Some(_)) = (cap, run.flow.stage, before.ending) {
        let cause = format!(
            "no further step can run: {}",
            before.failure(process, cap).unwrap_or_default()
        );
        return Err(Code::Conflict.because(cause).hint("Raise the limit, and start a new run."));
    }
    run.rest(
        process,
        if control.action == Command::Pause { Status::Paused } else { Status::Queued },
    );
    if status != Status::Queued {
        run.queued = Timestamp::now();
    }
    Ok(())
}

impl Runs {
    pub fn control(self: &Arc<Self>, id: &str, mut control: Control) -> Result<Shown> {
        if control.reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
            return Err(Code::Invalid.because("the reason is longer than 16 KiB"));
        }
        let live = self.find(id)?;
        let mut plan = self.plan(&live)?;
        let mut state = live.state.lock();
        if control.revision.as_ref().is_some_and(|seen| *seen != state.run.revision()) {
            return Err(Code::Conflict.because("the run has moved on").hint("Look at it again."));
        }
        match (state.run.heading.status, control.action) {
            (Status::Running, Command::Pause | Command::Resume) => {
                state.change(&live, |run| run.pausing = control.action == Command::Pause)?;
            }
            (Status::Running, Command::Stop) => {
                state.change(&live, |run| run.stopping = true)?;
                live.cancel(&mut state);
            }
            (Status::Running, action) => return Err(misfit(&state.run, action)),
            _ => {
                let mut changed = state.run.clone();
                apply(&mut changed, &plan.definition, &control)?;
                // A retry is often for a key that was wrong, so it takes the caller's.
                let is_new = state.run.ending.is_some() && !control.environment.is_empty();
                if changed.heading.status == Status::Queued
                    && (is_new || state.environment.is_none())
                {
                    let callers = std::mem::take(&mut control.environment);
                    let environment = self.environment(callers, Some(&changed.workspace))?;
                    plan.frozen.environment = environment.fingerprint(&changed.heading.id);
                    Frozen::store(&live.folder).save(&plan.frozen)?;
                    state.environment = Some(Arc::new(environment));
                }
                let has_ended = changed.ending.is_some();
                state.change(&live, |run| *run = changed)?;
                if has_ended {
                    let kept = self.clear_up(&live, &state.run);
                    state.change(&live, |run| {
                        run.lease.iter_mut().for_each(|lease| lease.kept = kept)
                    })?;
                }
            }
        }
        drop(state);
        self.schedule();
        Ok(self.shown(&live))
    }

    /// Deletes the record of a run that has ended. Its workspace and its lease are left alone.
    pub fn delete(&self, id: &str) -> Result<Heading> {
        let live = self.find(id)?;
        let mut table = self.table();
        let state = live.state.lock();
        if state.run.ending.is_none() {
            return Err(Code::Conflict
                .because(format!("{id} has not ended"))
                .hint("Stop it first."));
        }
        std::fs::remove_file(live.folder.join("run.json")).context("delete the run")?;
        table.runs.retain(|_, other| !Arc::ptr_eq(other, &live));
        crate::files::delete(&live.folder).context("delete the run")?;
        Ok(state.heading())
    }
}
