//! Which runs are driven, and what becomes of one when its driver lets go or its daemon has died.

use std::collections::BTreeMap;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;

use super::Runs;
use super::driver::{Driver, Plan};
use super::flow::Stage;
use super::live::Live;
use super::record::{Run, Status};
use crate::error::{Code, Context, Error, Result};
use crate::files;
use crate::headless::Environment;

#[derive(Default)]
pub struct Table {
    pub runs: BTreeMap<String, Arc<Live>>,
    /// Why each of the other folders cannot be read.
    pub damaged: BTreeMap<String, String>,
    driven: usize,
    is_closing: bool,
}

impl Runs {
    /// Loads the runs at the first call. It is locked before any of them.
    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        self.table.get_or_init(|| Mutex::new(self.load())).lock()
    }

    fn load(&self) -> Table {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let load = |name: &String| Run::store(&self.folder.join(name)).load_if_present();
        let loaded: Vec<_> = names.par_iter().map(load).collect();
        let mut table = Table::default();
        for (name, loaded) in names.into_iter().zip(loaded) {
            match loaded {
                Ok(Some(run)) => {
                    let live = Live::new(self.folder.join(&name), run, None);
                    self.recover(&live);
                    table.runs.insert(name, live);
                }
                Ok(None) => {}
                Err(error) => _ = table.damaged.insert(name, error.message),
            }
        }
        table
    }

    /// It goes on by itself only with the environment that it had.
    fn recover(&self, live: &Live) {
        let run = live.stored();
        if !run.heading.status.is_active() {
            return;
        }
        let recovered = self.plan(live).and_then(|plan| {
            Driver::new(self, live, &plan).recover()?;
            let earlier = &plan.frozen.environment;
            let environment = self.environment(earlier.kept(), Some(&run.workspace)).ok();
            let environment = environment.filter(|it| it.matches(earlier, &run.heading.id));
            let is_lost = environment.is_none();
            let goes_on = !is_lost && !run.pausing;
            live.state.lock().environment = environment.map(Arc::new);
            live.change(|run| {
                run.rest(&plan.definition, if goes_on { Status::Queued } else { Status::Paused });
                if is_lost && run.heading.status == Status::Paused {
                    run.message =
                        Some("the daemon ended, and has lost your shell's environment".into());
                }
            })?;
            let run = live.stored();
            if let Some(kept) = run.ending.is_some().then(|| self.clear_up(live, &run)).flatten() {
                live.change(|run| run.lease.iter_mut().for_each(|it| it.kept = Some(kept)))?;
            }
            Ok(())
        });
        if let Err(error) = recovered {
            let run = &mut live.state.lock().run;
            (run.heading.status, run.message) = (Status::Paused, Some(error.message));
        }
    }

    /// Takes up the runs that a crash has interrupted.
    pub fn start_upkeep(self: &Arc<Self>) -> Result<()> {
        self.delete_unfinished_generations();
        let runs = self.clone();
        let thread = std::thread::Builder::new().name("runs".into());
        match files::has_entries(&self.folder) {
            true => thread.spawn(move || runs.schedule()).map(drop).context("start a thread"),
            false => Ok(()),
        }
    }

    /// Gives the runs that have waited longest a driver each.
    pub(super) fn schedule(self: &Arc<Self>) {
        let mut table = self.table();
        while table.driven < self.settings.at_once.get() && !table.is_closing {
            let queued = |live: &Arc<Live>| {
                let run = &live.state.lock().run;
                (run.heading.status == Status::Queued).then(|| (run.queued, live.clone()))
            };
            let Some((_, live)) = table.runs.values().filter_map(queued).min_by_key(|it| it.0)
            else {
                return;
            };
            let mut state = live.state.lock();
            if state.run.heading.status != Status::Queued {
                continue;
            }
            let (runs, driven) = (self.clone(), live.clone());
            let Ok(_) =
                std::thread::Builder::new().name("run".into()).spawn(move || runs.drive(&driven))
            else {
                return;
            };
            state.run.heading.status = Status::Running;
            table.driven += 1;
        }
    }

    fn drive(self: &Arc<Self>, live: &Live) {
        let plan = self.plan(live);
        let drive = || {
            let plan = plan.as_ref().map_err(Clone::clone)?;
            let environment = live.state.lock().environment.clone();
            let environment: Arc<Environment> =
                environment.ok_or(Code::Failed.because("it needs to be resumed"))?;
            let _held = self.hold_workspace(live)?;
            let mut driver = Driver::new(self, live, plan);
            driver.recover()?;
            driver.drive(&environment)
        };
        let driven = catch_unwind(AssertUnwindSafe(drive))
            .unwrap_or(Err(Code::Failed.because("its driver broke down")));
        self.let_go(live, plan.as_ref().ok(), driven);
        self.table().driven -= 1;
        self.schedule();
    }

    fn let_go(&self, live: &Live, plan: Option<&Plan>, driven: Result<()>) {
        let run = live.stored();
        let has_ended = run.stopping || matches!(run.flow.stage, Stage::Ended(_));
        let kept = has_ended.then(|| self.clear_up(live, &run)).flatten();
        let mut state = live.state.lock();
        let was_cancelled = std::mem::take(&mut state.is_cancelled);
        let rest = |run: &mut Run| {
            run.heading.status = Status::Paused;
            // A pause can have been taken back at the last moment.
            let goes_on = driven.is_ok() && !was_cancelled && !run.pausing;
            if let Some(plan) = plan {
                run.rest(&plan.definition, if goes_on { Status::Queued } else { Status::Paused });
            }
            run.lease.iter_mut().for_each(|lease| lease.kept = kept);
            let unmounted = was_cancelled.then(|| "the tree was unmounted".into());
            if run.heading.status == Status::Paused {
                let with_hint = |error: &Error| match &error.hint {
                    Some(hint) => format!("{error}. {hint}"),
                    None => error.to_string(),
                };
                run.message = driven.as_ref().err().map(with_hint).or(unmounted);
            }
        };
        if let Err(error) = state.change(live, rest) {
            (state.run.heading.status, state.run.message) = (Status::Paused, Some(error.message));
        }
        live.released.notify_all();
    }

    /// Pauses whatever is at work, since the daemon is ending.
    pub fn close(&self) {
        let mut table = self.table();
        table.is_closing = true;
        let all: Vec<_> = table.runs.values().cloned().collect();
        drop(table);
        all.par_iter().for_each(|live| live.cancel(&mut live.state.lock()));
    }
}
