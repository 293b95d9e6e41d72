//! Does what a run's flow calls for, one session at a time, and stores each result before it goes on.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::flow::{Event, Stage};
use super::live::{Live, Reporter};
use super::prompts::Prompts;
use super::record::{Artifact, Attempt, Frozen, HANDLER, OUTPUT, PATCH, PROMPT, Run, Verdict};
use super::snapshots::Snapshots;
use super::{Runs, verdict};
use crate::error::{Code, Context, Result};
use crate::headless::{Environment, Outcome, Progress, Session, Task};
use crate::markdown::shortened;
use crate::processes::{Definition, Gate, Header, Step};
use crate::state::{create_private_folder, write_durably};

const MAX_ARTIFACTS: usize = 200;
const REVIEW_TRIES: usize = 2;

/// A run's frozen Process.
pub struct Plan {
    pub frozen: Frozen,
    pub header: Header,
    pub definition: Definition,
    /// The run's folder in the mount.
    pub mount_path: PathBuf,
}

impl Plan {
    /// Real files have `{process_name}` in their artifacts' paths.
    pub fn with_process_name(&self, text: &str) -> String {
        let most = super::prompts::MAX_FILLED_BYTES / self.header.name.len().max(1);
        text.replacen("{process_name}", &self.header.name, most)
    }

    pub fn output_path(&self, attempt: &Attempt) -> String {
        self.mount_path.join("steps").join(&attempt.folder).join(OUTPUT).display().to_string()
    }
}

pub struct Driver<'a> {
    runs: &'a Runs,
    live: &'a Live,
    plan: &'a Plan,
    workspace: PathBuf,
    snapshots: Result<Snapshots>,
}

impl<'a> Driver<'a> {
    pub fn new(runs: &'a Runs, live: &'a Live, plan: &'a Plan) -> Self {
        let workspace = live.stored().workspace;
        let real = runs
            .real_path(&workspace)
            .ok_or(Code::Failed.because("the workspace is no real folder"));
        let snapshots = real.and_then(|real| Snapshots::open(live.snapshots_folder(), real));
        Self { runs, live, plan, workspace, snapshots }
    }

    /// Returns when the run waits, has ended, or is to pause or stop.
    pub fn drive(&mut self, environment: &Environment) -> Result<()> {
        let definition = &self.plan.definition;
        while !self.live.is_cancelled() {
            let run = self.live.stored();
            let mut flow = run.flow.clone();
            if flow.stage == Stage::Entering && run.pausing {
                break;
            }
            flow.enter(definition, run.heading.usage.total_tokens);
            let (id, rework) = match flow.stage {
                Stage::Working => (&*definition.steps[flow.step].id, flow.rework_of(flow.step)),
                Stage::Handling(_) => (HANDLER, 0),
                Stage::Judging(gate) => {
                    self.judge(&definition.steps[flow.step], gate, environment)?;
                    continue;
                }
                _ => return self.live.change(|run| run.flow = flow).map(drop),
            };
            let before =
                self.snapshots.as_mut().map_err(|error| error.clone()).and_then(Snapshots::start);
            let run = self.live.change(|run| {
                (run.flow, run.heading.step) = (flow, id.into());
                let attempt = run.begin(id, rework);
                attempt.artifacts_note =
                    before.as_ref().err().map(|why| format!("there is no patch: {why}"));
                attempt.before = before.ok();
            })?;
            self.work(&run, environment)?;
        }
        Ok(())
    }

    /// Takes up what the sessions of a daemon that died have left.
    pub fn recover(&mut self) -> Result<()> {
        let mut run = self.live.stored();
        let stage = run.flow.stage;
        let Some(attempt) = run.open_attempt() else { return Ok(()) };
        let folder = self.live.folder_of(attempt);
        match (stage, folder.join(format!("review-{}", attempt.reviews))) {
            (Stage::Judging(_), review) if review.exists() => {
                self.count_review(&Session::at(review).recover())
            }
            (Stage::Working | Stage::Handling(_), _) => {
                self.conclude(attempt, Session::at(folder.join("work")).recover(), true)
            }
            _ => Ok(()),
        }
    }

    fn report_of(&self, attempt: &Attempt) -> String {
        fs::read_to_string(self.live.folder_of(attempt).join(OUTPUT)).unwrap_or_default()
    }

    fn prompts<T>(&self, run: &Run, write: impl FnOnce(Prompts<'_>) -> T) -> T {
        write(Prompts { plan: self.plan, run, report_of: &|attempt| self.report_of(attempt) })
    }

    fn task<'b>(&'b self, run: &'b Run, prompt: &'b str, time_limit: Duration) -> Task<'b> {
        let step = self.plan.definition.steps.get(run.flow.step);
        let own =
            step.filter(|it| !it.model.is_empty() && !matches!(run.flow.stage, Stage::Handling(_)));
        Task {
            prompt,
            workspace: &self.workspace,
            is_read_only: matches!(run.flow.stage, Stage::Judging(_)),
            model: own.map(|step| &*step.model).or(run.model.as_deref()),
            time_limit,
        }
    }

    fn work(&mut self, run: &Run, environment: &Environment) -> Result<()> {
        let Some(attempt) = run.attempts.last() else { return Ok(()) };
        let prompt = self.prompts(run, |prompts| match run.flow.stage {
            Stage::Handling(ending) => prompts.handler(ending),
            _ => prompts.step(run.flow.step),
        });
        let folder = self.live.folder_of(attempt);
        create_private_folder(&folder)?;
        fs::write(folder.join(PROMPT), &prompt).context("keep the prompt")?;
        let task = self.task(run, &prompt, self.runs.settings.step_timeout);
        let outcome = Session::at(folder.join("work"))
            .run(&task, environment, |progress| self.live.note(Reporter::Step, progress));
        self.conclude(attempt, outcome, self.live.is_cancelled())
    }

    fn conclude(
        &mut self,
        attempt: &Attempt,
        outcome: Outcome,
        was_interrupted: bool,
    ) -> Result<()> {
        let folder = self.live.folder_of(attempt);
        create_private_folder(&folder)?;
        write_durably(&folder.join(OUTPUT), outcome.progress.output.as_bytes())
            .context("keep the report")?;
        let (artifacts, note) = self.artifacts(attempt, &outcome, &folder.join(PATCH));
        let event = match outcome.error {
            None => Event::Passed,
            Some(_) if was_interrupted => Event::Undecided,
            Some(_) => Event::Failed,
        };
        let store = |run: &mut Run| {
            if let Some(attempt) = run.open_attempt() {
                (attempt.usage, attempt.error) = (outcome.progress.usage, outcome.error);
                (attempt.artifacts, attempt.artifacts_note) = (artifacts, note);
            }
            run.take(&self.plan.definition, event);
        };
        self.live.conclude(store)
    }

    /// Files that git ignores are still named if DSH's file tools wrote them.
    fn artifacts(
        &mut self,
        attempt: &Attempt,
        outcome: &Outcome,
        patch: &Path,
    ) -> (Vec<Artifact>, Option<String>) {
        let (mut found, mut note) = (Vec::new(), attempt.artifacts_note.clone());
        let mut top = self.workspace.clone();
        let mut others: Vec<_> =
            outcome.progress.files.iter().map(|file| self.workspace.join(file)).collect();
        if let Ok(snapshots) = &mut self.snapshots {
            match attempt.before.as_ref().map(|before| snapshots.compare(before, patch)) {
                Some(Ok(changed)) => found = changed,
                Some(Err(why)) => note = Some(format!("there is no patch: {why}")),
                None => {}
            }
            note = note.or(snapshots.omission().map(|what| format!("the patch leaves out {what}")));
            let is_new = |file: &&PathBuf| {
                let modified = file.symlink_metadata().and_then(|it| it.modified()).ok();
                modified.and_then(|it| it.try_into().ok()) >= Some(attempt.started)
            };
            others = others.iter().filter_map(|file| self.runs.real_path(file)).collect();
            others.extend(snapshots.too_large.iter().filter(is_new).cloned());
            top.clone_from(&snapshots.top);
        }
        for path in others.iter().filter_map(|file| file.strip_prefix(&top).ok()?.to_str()) {
            if found.iter().all(|known| known.path != path) && top.join(path).exists() {
                found.push(Artifact { path: path.into(), additions: None, deletions: None });
            }
        }
        if found.len() > MAX_ARTIFACTS {
            note = Some(format!(
                "the patch has {} files, of which {MAX_ARTIFACTS} are listed",
                found.len()
            ));
            found.truncate(MAX_ARTIFACTS);
        }
        (found, note)
    }

    fn judge(&self, step: &Step, index: usize, environment: &Environment) -> Result<()> {
        let gate = &step.gates[index];
        let mut verdict = Verdict {
            name: gate.name.clone(),
            kind: gate.kind.clone(),
            passed: None,
            score: None,
            min_score: (gate.kind == Gate::REVIEW).then(|| gate.threshold()),
            reason: String::new(),
        };
        (verdict.passed, verdict.reason) = match &*gate.kind {
            Gate::REVIEW => match self.review(step, gate, environment)? {
                _ if self.live.is_cancelled() => return Ok(()),
                Ok((score, reason)) => {
                    verdict.score = Some(score);
                    (Some(f64::from(score) >= gate.threshold()), reason)
                }
                Err(why) => (None, format!("the reviewer gave no verdict in two tries: {why}")),
            },
            Gate::ARTIFACT => self.find_artifacts(step, gate),
            Gate::APPROVAL => (None, "it asks for a person's approval".into()),
            other => (None, format!("only a person can judge a gate of the type {other:?}")),
        };
        let event = verdict
            .passed
            .map_or(Event::Undecided, |it| if it { Event::Passed } else { Event::Failed });
        self.live.conclude(|run| {
            run.open_attempt().into_iter().for_each(|attempt| attempt.gates.push(verdict.clone()));
            run.take(&self.plan.definition, event);
        })
    }

    /// The score and its reason, or why there is none.
    fn review(
        &self,
        step: &Step,
        gate: &Gate,
        environment: &Environment,
    ) -> Result<std::result::Result<(u8, String), String>> {
        let time_limit =
            gate.timeout_secs.map_or(self.runs.settings.review_timeout, Duration::from_secs);
        let mut answer = Err(String::new());
        for tries in 0..REVIEW_TRIES {
            let run = self.live.stored();
            let Some(attempt) =
                run.attempts.last().filter(|_| answer.is_err() && !self.live.is_cancelled())
            else {
                break;
            };
            let prompt =
                self.prompts(&run, |prompts| prompts.review(step, gate, attempt, tries > 0));
            let session = Session::at(
                self.live.folder_of(attempt).join(format!("review-{}", attempt.reviews)),
            );
            let task = self.task(&run, &prompt, time_limit);
            let outcome = session
                .run(&task, environment, |progress| self.live.note(Reporter::Reviewer, progress));
            self.count_review(&outcome)?;
            let Progress { output, is_remark, .. } = outcome.progress;
            answer = match outcome.error {
                Some(error) => Err(error),
                None if is_remark => Err("it ended without an answer".into()),
                None => verdict::read(&output, &self.report_of(attempt))
                    .ok_or_else(|| format!("it answered {:?}", shortened(&output, 200))),
            };
        }
        Ok(answer)
    }

    fn count_review(&self, outcome: &Outcome) -> Result<()> {
        self.live.conclude(|run| {
            if let Some(attempt) = run.open_attempt() {
                attempt.gate_usage += outcome.progress.usage;
                attempt.reviews += 1;
            }
        })
    }

    /// A gate that names no artifact asks for all of the step's.
    fn find_artifacts(&self, step: &Step, gate: &Gate) -> (Option<bool>, String) {
        let named =
            step.artifacts.iter().filter(|it| gate.artifact.is_empty() || it.name == gate.artifact);
        let paths: Vec<_> = named.map(|it| self.plan.with_process_name(&it.path)).collect();
        if paths.is_empty() || paths.iter().any(String::is_empty) {
            return (None, format!("the step has no artifact {:?} with a path", gate.artifact));
        }
        let workspace = self.runs.real_path(&self.workspace);
        let is_there = |path: &String| {
            let (given, boundary) = (self.workspace.join(path), &self.runs.boundary);
            let is_inside = |real: &PathBuf| match &workspace {
                Some(workspace) => real.starts_with(workspace) && real != workspace,
                None => boundary.shows(real),
            };
            self.runs.real_path(&given).filter(is_inside).is_some_and(|real| real.exists())
        };
        match paths.iter().find(|path| !is_there(path)) {
            Some(path) => (Some(false), format!("{path} is not in the workspace")),
            None => (Some(true), format!("{} is there", paths.join(", "))),
        }
    }
}
