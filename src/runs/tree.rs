//! `runs/` in the tree.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use dsh_vfs_mount::{
    Admission, Change, Document, Entry, Errno, Error, Kind, MAX_SAVE_BYTES, Provider, Result,
};
use parking_lot::Mutex;

use super::live::Live;
use super::record::{Frozen, OUTPUT, PATCH, PROMPT};
use super::{Runs, render};
use crate::markdown::document;
use crate::urls::names;

const INDEX: &str = "index.md";
const RUN_ENTRIES: [&str; 5] = ["status.md", "run.json", "process.yaml", "input.md", "steps"];

pub struct Folder {
    runs: Arc<Runs>,
    index: Mutex<Document>,
}

fn read_only() -> Error {
    let remedy = "Only the user can start or steer a run, with `dsh-vfs run` in their own shell.";
    Error::refused(Errno::ROFS, "runs cannot be changed through the tree", remedy)
}

impl Runs {
    fn exactly(&self, id: &str) -> Result<Arc<Live>> {
        self.table().runs.get(id).cloned().ok_or(Errno::NOENT.into())
    }

    /// One of an attempt's files, which is empty until it has been written.
    pub fn attempt_file(&self, id: &str, folder: &str, name: &str) -> Result<Document> {
        let live = self.exactly(id)?;
        let state = live.state.lock();
        let index = state.run.attempts.iter().position(|attempt| attempt.folder == folder);
        let index =
            index.filter(|_| [PROMPT, OUTPUT, PATCH].contains(&name)).ok_or(Errno::NOENT)?;
        if let Some(output) =
            state.output().filter(|_| name == OUTPUT && index + 1 == state.run.attempts.len())
        {
            return Ok(document(output, state.run.heading.updated));
        }
        let (attempt, mut content) = (&state.run.attempts[index], Vec::new());
        let (path, started) = (live.folder_of(attempt).join(name), attempt.started);
        drop(state);
        let Ok((found, mut file)) = File::open(&path).and_then(|file| Ok((file.metadata()?, file)))
        else {
            return Ok(document("", started));
        };
        if found.len() > MAX_SAVE_BYTES as u64 || file.read_to_end(&mut content).is_err() {
            content = format!(
                "This is too large to show here, or cannot be read. It is at {}.\n",
                path.display()
            )
            .into();
        }
        Ok(Document { content: content.into(), modified: found.modified()? })
    }
}

impl Folder {
    pub fn new(runs: Arc<Runs>) -> Self {
        Self { runs, index: Mutex::new(Document::new("")) }
    }

    fn of_run(&self, live: &Live, name: &str) -> Result<Document> {
        let shown = self.runs.shown(live);
        let frozen = |part: fn(Frozen) -> String| {
            let text = Frozen::store(&live.folder)
                .load_if_present()
                .map(|it| it.map(part).unwrap_or_default());
            document(text.unwrap_or_else(|error| error.message), shown.run.heading.created)
        };
        let updated = shown.run.heading.updated;
        Ok(match name {
            "status.md" => document(render::status_page(&shown), updated),
            "run.json" => {
                document(serde_json::to_string_pretty(&shown).unwrap_or_default() + "\n", updated)
            }
            "process.yaml" => frozen(|frozen| frozen.yaml),
            "input.md" => frozen(|frozen| frozen.input),
            _ => return Err(Errno::NOENT.into()),
        })
    }
}

impl Provider for Folder {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        let runs = &self.runs;
        let document = match names(path)?[..] {
            [] => return Ok(Entry::Folder),
            [INDEX] => {
                let damaged = runs.table().damaged.clone();
                self.index.lock().update(render::index(&runs.list(), &damaged))
            }
            [id] | [id, "steps"] => return runs.exactly(id).map(|_| Entry::Folder),
            [id, name] if RUN_ENTRIES.contains(&name) => self.of_run(&*runs.exactly(id)?, name)?,
            [id, "steps", folder] => {
                let is_known = runs
                    .exactly(id)?
                    .state
                    .lock()
                    .run
                    .attempts
                    .iter()
                    .any(|it| it.folder == folder);
                return if is_known { Ok(Entry::Folder) } else { Err(Errno::NOENT.into()) };
            }
            [id, "steps", folder, name] => runs.attempt_file(id, folder, name)?,
            _ => return Err(Errno::NOENT.into()),
        };
        Ok(Entry::File(document))
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        Ok(match names(path)?[..] {
            [] => self.runs.table().runs.keys().map(Into::into).chain([INDEX.into()]).collect(),
            [_] => RUN_ENTRIES.map(Into::into).into(),
            [id, _] => self
                .runs
                .exactly(id)?
                .state
                .lock()
                .run
                .attempts
                .iter()
                .map(|it| (&it.folder).into())
                .collect(),
            _ => [PROMPT, OUTPUT, PATCH].map(Into::into).into(),
        })
    }

    fn admit(&self, _: &Path, _: Kind) -> Result<Admission> {
        Err(read_only())
    }

    fn apply(&self, _: &Path, _: Change<'_>) -> Result<()> {
        Err(read_only())
    }
}
