//! `agents/` in the tree, and `agent://`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dsh_vfs_mount::{Admission, Change, Entry, Errno, Error, Kind, Provider, Result};

use super::render::{INDEX, OUTPUT, STATUS};
use super::subagent::Subagent;
use super::{Agents, FOLDER};
use crate::checkouts::Checkout;
use crate::error::{self, Code};
use crate::urls::{Scheme, Url, names};

/// Every change is reported, so this only bounds a report that was lost.
const TRUSTED: Duration = Duration::from_secs(3600);
const SEE_THE_INDEX: &str = "agents/index.md lists the sub-agents.";

/// What a line of ids leads to.
struct Reached {
    /// `None` for a top-level session.
    subagent: Option<Arc<Subagent>>,
    is_watched: bool,
    /// The line starts at a top-level session, so it is the path that changes are reported for.
    is_listed: bool,
}

fn read_only() -> Error {
    Error::refused(
        Errno::ROFS,
        "sub-agents' outputs are read from DSH's logs, and cannot be changed",
        "Copy the file into a root, and change the copy.",
    )
}

fn no_options() -> Error {
    Error::refused(
        Errno::INVAL,
        "agent:// takes no options, such as ?q=",
        "Read agent://ID whole, or grep it.",
    )
}

/// A query may hold slashes, so any name can be the one with the `?`.
fn names_without_options(path: &Path) -> Result<Vec<&str>> {
    let names = names(path)?;
    if names.iter().any(|name| name.contains('?')) { Err(no_options()) } else { Ok(names) }
}

impl Agents {
    fn reach(&self, ids: &[&str]) -> Result<Reached> {
        let catalog = self.current();
        let subagent = catalog.family.follow(ids).map_err(|reason| match ids.last() {
            // Tools probe folders for `.gitignore`, `AGENTS.md` and the like.
            Some(name) if name.contains('.') => Errno::NOENT.into(),
            _ => Error::refused(Errno::NOENT, reason, SEE_THE_INDEX),
        })?;
        Ok(Reached {
            subagent: subagent.cloned(),
            is_watched: catalog.revision().is_some(),
            is_listed: ids.first().is_some_and(|first| catalog.family.is_top(first)),
        })
    }

    fn children(&self, ids: &[&str]) -> Vec<OsString> {
        let catalog = self.current();
        match ids.last() {
            Some(id) => catalog.family.children_of(id).map(Into::into).collect(),
            None => catalog.family.tops().map(Into::into).collect(),
        }
    }
}

impl Provider for Agents {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        match &names_without_options(path)?[..] {
            [] => Ok(Entry::Folder),
            [INDEX] => Ok(Entry::SteadyFile(self.index()?, Duration::ZERO)),
            [ids @ .., file @ (OUTPUT | STATUS)] if !ids.is_empty() => {
                let Reached { subagent, is_watched, is_listed } = self.reach(ids)?;
                let shown = subagent.ok_or(Errno::NOENT)?.shown(is_watched);
                let document = if *file == OUTPUT { &shown.output } else { &shown.status };
                let lifetime = if is_watched && is_listed { TRUSTED } else { Duration::ZERO };
                Ok(Entry::SteadyFile(document.clone(), lifetime))
            }
            ids => Ok(match self.reach(ids)? {
                Reached { is_watched: true, is_listed: true, .. } => Entry::SteadyFolder,
                _ => Entry::FleetingFolder,
            }),
        }
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        let ids = names(path)?;
        let files: &[&str] = match ids.is_empty() {
            true => &[INDEX],
            // A search that is under way must not fail on a folder that has just gone.
            false if self.reach(&ids).is_ok_and(|it| it.subagent.is_some()) => &[OUTPUT, STATUS],
            false => &[],
        };
        Ok(self.children(&ids).into_iter().chain(files.iter().map(Into::into)).collect())
    }

    fn admit(&self, _: &Path, _: Kind) -> Result<Admission> {
        Err(read_only())
    }

    fn apply(&self, _: &Path, _: Change<'_>) -> Result<()> {
        Err(read_only())
    }
}

impl Scheme for Agents {
    fn locate(&self, _: Option<&Checkout>, url: &Url) -> error::Result<PathBuf> {
        if url.query.as_deref().is_some_and(|query| !matches!(query, "" | "q=")) {
            return Err(no_options().into());
        }
        let ids: Vec<_> = url.segments.iter().map(String::as_str).collect();
        let Some(last) = ids.last() else { return Ok(Path::new(FOLDER).join(INDEX)) };
        let family = &self.current().family;
        let found = family.follow(&ids);
        let found = found.map_err(|reason| Code::NotFound.because(reason).hint(SEE_THE_INDEX))?;
        let folder = Path::new(FOLDER).join(family.path_of(last));
        Ok(if found.is_some() { folder.join(OUTPUT) } else { folder })
    }

    fn lookup(&self, _: Option<&Checkout>, path: &Path) -> Result<Entry> {
        let Reached { subagent, is_watched, .. } = self.reach(&names_without_options(path)?)?;
        Ok(subagent.map_or(Entry::FleetingFolder, |subagent| {
            Entry::SteadyFile(subagent.shown(is_watched).output.clone(), Duration::ZERO)
        }))
    }

    fn list(&self, _: Option<&Checkout>, path: &Path) -> Result<Vec<OsString>> {
        let ids = names(path)?;
        Ok(if ids.is_empty() { self.current().family.names() } else { self.children(&ids) })
    }

    fn admit(&self, _: Option<&Checkout>, _: &Path) -> Result<Admission> {
        Err(read_only())
    }

    fn apply(&self, _: Option<&Checkout>, _: &Path, _: Change<'_>) -> Result<()> {
        Err(read_only())
    }
}
