//! `processes/` in the tree. Only YAML files are validated; any other file is kept as it is.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use dsh_vfs_mount::{
    Admission, Change, Document, Entry, Errno, Error, Kind, MAX_SAVE_BYTES, Provider, Result,
};
use parking_lot::Mutex;

use super::catalog::children;
use super::disk::check_writable;
use super::place::{Library, Place};
use super::saves::Saves;
use super::{Filter, Processes, render};
use crate::staging::is_editors_own;
use crate::urls::names;

const INDEX: &str = "index.md";

pub struct Folder {
    processes: Arc<Processes>,
    index: Mutex<Document>,
    saves: Saves,
}

fn generated() -> Error {
    let reason = "this is generated from the libraries, and cannot be changed";
    Error::refused(Errno::ROFS, reason, "Write a .yaml file in processes/my/.")
}

fn split(path: &Path) -> Result<(Library, Vec<&str>)> {
    let mut names = names(path)?;
    let library = Library::ALL.into_iter().find(|it| names.first() == Some(&it.name()));
    Ok((library.ok_or(Errno::NOENT)?, names.split_off(1)))
}

fn place_of(path: &Path) -> Result<Place> {
    match split(path)? {
        (library, names) if names.is_empty() => Ok(Place::top(library)),
        (library, names) => Ok(Place::new(library, &names.join("/"))?),
    }
}

impl Folder {
    pub fn new(processes: Arc<Processes>) -> Self {
        Self {
            saves: Saves::new(processes.clone()),
            processes,
            index: Mutex::new(Document::new("")),
        }
    }

    /// A file that cannot be read whole is left out, since `mv` would take a notice for its content.
    fn stored(&self, place: &Place) -> Result<Entry> {
        let folder = self.processes.disk.open(&place.parent()).or(Err(Errno::NOENT))?;
        match folder.examine(place.name()).or(Err(Errno::NOENT))? {
            found if found.is_dir() && !place.is_hidden() => Ok(Entry::FleetingFolder),
            found if found.is_file() && found.len() <= MAX_SAVE_BYTES as u64 => {
                let (bytes, found) =
                    folder.read(place.name(), MAX_SAVE_BYTES).or(Err(Errno::NOENT))?;
                Ok(Entry::File(Document { content: bytes.into(), modified: found.modified()? }))
            }
            _ => Err(Errno::NOENT.into()),
        }
    }

    /// The Process that a `.md` name explains, and its content.
    fn explained(&self, place: &Place) -> Option<(Place, Document)> {
        let stem = place.name().strip_suffix(".md")?;
        ["yaml", "yml", "YAML", "YML"].into_iter().find_map(|ending| {
            let process = place.parent().join(&format!("{stem}.{ending}")).ok()?;
            self.stored(&process).ok()?.into_document().map(|file| (process, file))
        })
    }

    /// The place of something that is to be written or removed.
    fn writable(&self, path: &Path) -> Result<Place> {
        let (library, names) = split(path).map_err(|_| generated())?;
        check_writable(library)?;
        let place = if names.is_empty() { Err(generated()) } else { place_of(path) }?;
        match self.explained(&place).is_some() && self.stored(&place).is_err() {
            true => Err(generated()),
            false => Ok(place),
        }
    }
}

impl Provider for Folder {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        let processes = &self.processes;
        match &names(path)?[..] {
            [] => return Ok(Entry::Folder),
            [INDEX] => {
                let text = render::index(&processes.list(&Filter::default()), &processes.disk);
                return Ok(Entry::File(self.index.lock().update(text)));
            }
            _ => {}
        }
        let place = place_of(path).or(Err(Errno::NOENT))?;
        if place.path().is_empty() {
            return Ok(Entry::Folder);
        }
        self.stored(&place).or_else(|absent| {
            let (process, Document { content, modified }) = self.explained(&place).ok_or(absent)?;
            let text = render::overview(&process.to_string(), &processes.validate(&content));
            Ok(Entry::File(Document { content: text.into_bytes().into(), modified }))
        })
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        if path.as_os_str().is_empty() {
            return Ok([INDEX, Library::My.name(), Library::Builtin.name()].map(Into::into).into());
        }
        let place = place_of(path)?;
        let Ok(folder) = self.processes.disk.open(&place) else { return Ok(Vec::new()) };
        Ok(children(&folder, &place).map(|(child, ..)| child.name().into()).collect())
    }

    fn admit(&self, path: &Path, kind: Kind) -> Result<Admission> {
        let (library, names) = split(path).map_err(|_| generated())?;
        check_writable(library)?;
        let is_scratch = names.last().is_some_and(|name| match kind {
            Kind::Folder => crate::staging::is_dshs_folder(name),
            Kind::File => is_editors_own(name),
        });
        match is_scratch {
            true => Ok(Admission::Scratch),
            false if kind == Kind::Folder => {
                Ok(self.writable(path)?.join("inside").map(|_| Admission::Stored)?)
            }
            false => {
                self.saves.note_begun(self.writable(path)?);
                Ok(Admission::Stored)
            }
        }
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> Result<()> {
        let (place, disk) = (self.writable(path)?, &self.processes.disk);
        match change {
            Change::Save { content, writer, basis } => {
                self.saves.save(&place, content, writer, basis)
            }
            Change::CreateFolder => Ok(disk.make_folder(&place).map(drop)?),
            Change::Remove(Kind::File) => self.saves.remove(&place),
            Change::Remove(Kind::Folder) => Ok(disk.remove_folder(&place)?),
            Change::Rename(to) => self.saves.rename(&place, &self.writable(to)?),
        }
    }
}
