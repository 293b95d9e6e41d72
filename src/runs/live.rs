//! One run in memory: its stored record, and how far its present session has come.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::record::{Attempt, Heading, Run, Status};
use crate::error::Result;
use crate::headless::{Environment, Progress};

pub struct Live {
    pub folder: PathBuf,
    pub state: Mutex<State>,
    /// Signalled when its driver lets go.
    pub released: Condvar,
}

pub struct State {
    pub run: Run,
    progress: Option<(Reporter, Progress)>,
    /// For a stop, or because the daemon is ending.
    pub is_cancelled: bool,
    /// That of the person who last set it going.
    pub environment: Option<Arc<Environment>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reporter {
    Step,
    Reviewer,
}

impl State {
    /// Nothing changes unless it can be stored.
    pub fn change(&mut self, live: &Live, change: impl FnOnce(&mut Run)) -> Result<()> {
        let mut run = self.run.clone();
        change(&mut run);
        run.add_up();
        run.heading.updated = Timestamp::now();
        Run::store(&live.folder).save(&run)?;
        self.run = run;
        Ok(())
    }

    pub fn heading(&self) -> Heading {
        let mut heading = self.run.heading.clone();
        heading.usage +=
            self.progress.as_ref().map(|(_, progress)| progress.usage).unwrap_or_default();
        heading
    }

    /// With the tokens of the session that is at work.
    pub fn current(&self) -> Run {
        let mut run = Run { heading: self.heading(), ..self.run.clone() };
        match (&self.progress, run.open_attempt()) {
            (Some((Reporter::Step, progress)), Some(attempt)) => attempt.usage += progress.usage,
            (Some((Reporter::Reviewer, progress)), Some(attempt)) => {
                attempt.gate_usage += progress.usage
            }
            _ => {}
        }
        run
    }

    /// What the step that is at work has said so far.
    pub fn output(&self) -> Option<&str> {
        let is_live = |it: &&(Reporter, _)| {
            it.0 == Reporter::Step && self.run.heading.status == Status::Running
        };
        self.progress.as_ref().filter(is_live).map(|(_, progress)| &*progress.output)
    }
}

impl Live {
    pub fn new(folder: PathBuf, run: Run, environment: Option<Arc<Environment>>) -> Arc<Self> {
        let state = Mutex::new(State { run, progress: None, is_cancelled: false, environment });
        Arc::new(Self { folder, state, released: Condvar::new() })
    }

    pub fn folder_of(&self, attempt: &Attempt) -> PathBuf {
        self.folder.join("steps").join(&attempt.folder)
    }

    pub fn snapshots_folder(&self) -> PathBuf {
        self.folder.join("snapshots")
    }

    pub fn stored(&self) -> Run {
        self.state.lock().run.clone()
    }

    pub fn change(&self, change: impl FnOnce(&mut Run)) -> Result<Run> {
        let mut state = self.state.lock();
        state.change(self, change).map(|()| state.run.clone())
    }

    /// A change that takes in the session's result, which then no longer counts as progress.
    pub fn conclude(&self, change: impl FnOnce(&mut Run)) -> Result<()> {
        let mut state = self.state.lock();
        state.progress = None;
        state.change(self, change)
    }

    pub fn is_cancelled(&self) -> bool {
        self.state.lock().is_cancelled
    }

    /// Returns whether the session may go on.
    pub fn note(&self, reporter: Reporter, progress: Progress) -> bool {
        let (mut state, progress) = (self.state.lock(), Some((reporter, progress)));
        if state.progress != progress {
            (state.progress, state.run.heading.updated) = (progress, Timestamp::now());
        }
        !state.is_cancelled
    }

    /// Ends the session that is at work, and waits for the driver.
    pub fn cancel(&self, state: &mut MutexGuard<'_, State>) {
        if state.run.heading.status == Status::Running {
            state.is_cancelled = true;
            self.released.wait_while(state, |state| state.is_cancelled);
        }
    }
}
