//! Fetches run on threads of their own, so that they outlive a reader who stops waiting, and so
//! that readers of one thing share one fetch.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::failure::{Cause, Failure, Result};
use super::names::Kind;

const MAX_RUNNING: usize = 64;
const MAX_REMEMBERED: usize = 1024;
/// One read looks a name up several times, and must not ask each time.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Task {
    About,
    Sync(Kind),
    Item(u64),
    Diff(u64),
}

pub struct Job {
    pub started: Instant,
    ended: Mutex<Option<(Instant, Result<()>)>>,
    end: Condvar,
}

/// The latest job of each repository and task.
#[derive(Default)]
pub struct Jobs(Mutex<HashMap<(String, Task), Arc<Job>>>);

impl Job {
    /// `None` if it still runs after this long.
    pub fn outcome(&self, patience: Duration) -> Option<Result<()>> {
        let mut ended = self.ended.lock();
        if ended.is_none() && !patience.is_zero() {
            self.end.wait_for(&mut ended, patience);
        }
        ended.as_ref().map(|(_, outcome)| outcome.clone())
    }

    fn is_running(&self) -> bool {
        self.ended.lock().is_none()
    }

    fn finish(&self, outcome: Result<()>) {
        *self.ended.lock() = Some((Instant::now(), outcome));
        self.end.notify_all();
    }

    /// Whether it still speaks for its task. An item can appear at any moment, and a repository
    /// that is missing or closed to us seldom does.
    fn stands(&self, task: Task, max_age: Duration) -> bool {
        match (&*self.ended.lock(), task) {
            (None, _) => true,
            (Some((_, Ok(()))), _) => false,
            (
                Some((end, Err(Failure { cause: Cause::Missing | Cause::Denied, .. }))),
                Task::About | Task::Sync(_),
            ) => end.elapsed() < max_age,
            (Some((end, Err(_))), _) => end.elapsed() < RETRY_PAUSE.min(max_age),
        }
    }
}

impl Jobs {
    pub fn latest(&self, repo: &str, task: Task) -> Option<Arc<Job>> {
        self.0.lock().get(&(repo.to_owned(), task)).cloned()
    }

    /// Whether a job for the repository is running, or started after `since`.
    pub fn is_busy(&self, repo: &str, since: Duration) -> bool {
        let is_live = |job: &Job| job.is_running() || job.started.elapsed() < since;
        self.0.lock().iter().any(|((other, _), job)| other == repo && is_live(job))
    }

    /// Starts a job, unless one is running or has only just failed.
    pub fn start(
        &self,
        repo: String,
        task: Task,
        max_age: Duration,
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Arc<Job> {
        let (mut all, key) = (self.0.lock(), (repo, task));
        if let Some(job) = all.get(&key).filter(|job| job.stands(task, max_age)) {
            return job.clone();
        }
        let job =
            Arc::new(Job { started: Instant::now(), ended: Mutex::default(), end: Condvar::new() });
        if all.len() >= MAX_REMEMBERED {
            all.retain(|_, job| job.is_running());
        }
        let running = job.clone();
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(work));
            running.finish(outcome.unwrap_or(Err(Cause::Cache.because("the fetch broke down"))));
        };
        if all.values().filter(|job| job.is_running()).count() >= MAX_RUNNING
            || std::thread::Builder::new().name("github".into()).spawn(run).is_err()
        {
            job.finish(Err(Cause::Pending.because("too many fetches are under way")));
        }
        all.insert(key, job.clone());
        job
    }
}
