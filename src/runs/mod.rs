//! Runs of Processes: each step is a fresh DSH, and gates decide where the flow goes next.

mod control;
mod driver;
mod flow;
mod generate;
mod live;
mod prompts;
mod queue;
mod record;
mod render;
mod snapshots;
mod tree;
mod verdict;
mod workspace;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use dsh_vfs_mount::Boundary;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::control::{Command, Control};
use self::driver::Plan;
use self::flow::Flow;
pub use self::generate::{Generate, Generated};
use self::live::Live;
use self::queue::Table;
use self::record::Frozen;
pub use self::record::{Heading, Run, Status, word};
pub use self::render::{attempt_line, status_page};
pub use self::tree::Folder;
use crate::error::{Code, Context, Result};
use crate::headless::{Environment, Variables};
use crate::markdown::shortened;
use crate::processes::{Definition, Header, Processes};
use crate::roots::Roots;
use crate::state::{Homes, RunSettings, StateFolder, create_private_folder};
use crate::worktrees::Leases;

pub const FOLDER: &str = "runs";
pub const MAX_INPUT_BYTES: usize = 1 << 20;
const IF_DAMAGED: &str = "Repair that file, or upgrade dsh-vfs. To be rid of the run, unmount and delete the file's folder.";
const MAX_TITLE_CHARACTERS: usize = 60;

pub struct Runs {
    state: StateFolder,
    folder: PathBuf,
    settings: RunSettings,
    dsh_home: PathBuf,
    boundary: Arc<Boundary>,
    roots: Arc<Roots>,
    processes: Arc<Processes>,
    leases: Arc<Leases>,
    table: OnceLock<Mutex<Table>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    pub process: String,
    pub workspace: PathBuf,
    #[serde(default)]
    pub input: String,
    #[serde(default)]
    pub worktree: bool,
    pub model: Option<String>,
    /// Added to the daemon's own, for DSH.
    #[serde(default)]
    pub environment: Variables,
}

#[derive(Serialize, Deserialize)]
pub struct Shown {
    #[serde(flatten)]
    pub run: Run,
    pub mount_path: PathBuf,
    /// The commands that fit it now.
    pub choices: Vec<String>,
    pub revision: String,
    /// What the step that is at work has said so far.
    pub output: Option<String>,
}

#[derive(Serialize)]
pub struct Outline {
    pub input: String,
    #[serde(flatten)]
    pub header: Header,
    pub definition: Definition,
}

impl Runs {
    pub fn new(
        state: &StateFolder,
        settings: RunSettings,
        homes: &Homes,
        boundary: Arc<Boundary>,
        roots: Arc<Roots>,
        processes: Arc<Processes>,
        leases: Arc<Leases>,
    ) -> Self {
        let (folder, dsh_home, table) = (state.join(FOLDER), homes.dsh.clone(), OnceLock::new());
        Self {
            state: state.clone(),
            folder,
            settings,
            dsh_home,
            boundary,
            roots,
            processes,
            leases,
            table,
        }
    }

    fn environment(&self, callers: Variables, workspace: Option<&Path>) -> Result<Environment> {
        let workspace = workspace.and_then(|folder| self.real_path(folder));
        Environment::new(&self.settings.command, callers, &self.dsh_home, workspace.as_deref())
    }

    fn mount_path(&self, live: &Live) -> PathBuf {
        self.boundary.mountpoint().join(FOLDER).join(live.folder.file_name().unwrap_or_default())
    }

    fn plan(&self, live: &Live) -> Result<Plan> {
        let store = Frozen::store(&live.folder);
        let frozen =
            store.load_if_present().and_then(|it| it.ok_or_else(|| store.damaged("it is missing")));
        let frozen = frozen.map_err(|error| error.hint(IF_DAMAGED))?;
        let analysis = frozen.analysis()?;
        let (header, definition) = (analysis.header, analysis.definition);
        Ok(Plan { frozen, header, definition, mount_path: self.mount_path(live) })
    }

    pub fn start(self: &Arc<Self>, new: NewRun) -> Result<Shown> {
        if new.input.len() > MAX_INPUT_BYTES {
            return Err(Code::Invalid
                .because("the input is larger than 1 MiB")
                .hint("Put it in a file, and name that."));
        }
        let (process, yaml, analysis) = self.processes.for_a_run(&new.process)?;
        let first = analysis
            .definition
            .steps
            .first()
            .ok_or(Code::Invalid.because(format!("{process} has no steps")))?;
        let environment = self.environment(new.environment, Some(&new.workspace))?;
        let workspace = self.checked_workspace(&new.workspace)?;

        let id = format!("run-{:08x}", getrandom::u32().context("choose an id")?);
        let (folder, now) = (self.folder.join(&id), Timestamp::now());
        // Before our folder exists, or the run could be loaded as one that a crash has left.
        drop(self.table());
        create_private_folder(&self.folder)?;
        let (workspace, lease) = match new.worktree {
            true => self.lease_for(&id, workspace).map(|(inside, lease)| (inside, Some(lease)))?,
            false => self.check_writable(&workspace).map(|()| (workspace, None))?,
        };
        let line = new
            .input
            .lines()
            .find(|line| !line.trim().is_empty())
            .unwrap_or(analysis.header.title());
        let heading = Heading {
            status: Status::Queued,
            title: shortened(line.trim(), MAX_TITLE_CHARACTERS),
            step: first.id.clone(),
            created: now,
            updated: now,
            usage: Default::default(),
            id: id.clone(),
            process,
        };
        let (model, flow) = (new.model.filter(|model| !model.trim().is_empty()), Flow::default());
        let run = Run {
            heading,
            message: None,
            ending: None,
            pausing: false,
            stopping: false,
            workspace,
            lease,
            model,
            queued: now,
            flow,
            attempts: Vec::new(),
        };
        let references = self.processes.references(&analysis.definition);
        let frozen = Frozen {
            yaml,
            input: new.input,
            references,
            environment: environment.fingerprint(&id),
        };
        std::fs::create_dir(&folder).context("make the run's folder")?;
        Frozen::store(&folder).save(&frozen)?;
        Run::store(&folder).save(&run)?;
        std::fs::File::open(&self.folder)
            .and_then(|all| all.sync_all())
            .context("store the run")?;

        let live = Live::new(folder, run, Some(Arc::new(environment)));
        self.table().runs.insert(id, live.clone());
        self.schedule();
        Ok(self.shown(&live))
    }

    /// Newest first.
    pub fn list(&self) -> Vec<Heading> {
        let all: Vec<_> = self.table().runs.values().cloned().collect();
        let mut headings: Vec<_> = all.iter().map(|live| live.state.lock().heading()).collect();
        headings.sort_by_key(|heading| Reverse(heading.created));
        headings
    }

    /// Takes an id, or the start of only one, with or without `run-`.
    fn find(&self, given: &str) -> Result<Arc<Live>> {
        let (table, start) =
            (self.table(), format!("run-{}", given.trim().trim_start_matches("run-")));
        let found: Vec<_> =
            table.runs.iter().filter(|(id, _)| id.starts_with(&start) && start != "run-").collect();
        match (&found[..], table.damaged.get(&start)) {
            (_, Some(why)) => Err(Code::Failed.because(why).hint(IF_DAMAGED)),
            ([(_, only)], _) => Ok(Arc::clone(only)),
            ([], _) => Err(Code::NotFound
                .because(format!("there is no run {given:?}"))
                .hint("See `dsh-vfs run list`.")),
            (several, _) => Err(Code::Invalid
                .because(format!("{given:?} could mean several runs"))
                .details(several.iter().take(20).map(|(id, _)| id.to_string()))),
        }
    }

    fn shown(&self, live: &Live) -> Shown {
        let state = live.state.lock();
        let choices = state.run.choices().iter().map(ToString::to_string).collect();
        Shown {
            run: state.current(),
            mount_path: self.mount_path(live),
            choices,
            revision: state.run.revision(),
            output: state.output().map(Into::into),
        }
    }

    pub fn show(&self, id: &str) -> Result<Shown> {
        Ok(self.shown(&*self.find(id)?))
    }

    pub fn outline(&self, id: &str) -> Result<Outline> {
        let Plan { frozen, header, definition, .. } = self.plan(&*self.find(id)?)?;
        Ok(Outline { input: frozen.input, header, definition })
    }
}
