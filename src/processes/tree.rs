//! `processes/` in the tree. Only YAML files are validated; any other file is kept as it is.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use dsh_vfs_mount::{
    Admission, Basis, Change, Document, Entry, Errno, Error, Kind, MAX_SAVE_BYTES, Provider, Result,
};
use lru::LruCache;
use parking_lot::Mutex;

use super::analysis::{MAX_FILE_BYTES, hash_of};
use super::catalog::children;
use super::disk::{Expect, check_writable};
use super::place::{Library, Place, stem_of};
use super::{Filter, Processes, render};
use crate::staging::is_temporary;
use crate::urls::names;

const INDEX: &str = "index.md";
const REMEMBERED_WRITERS: NonZero<usize> = NonZero::new(16).unwrap();

pub struct Folder {
    processes: Arc<Processes>,
    index: Mutex<Document>,
    /// What each open file's earlier saves have left on disk.
    writers: Mutex<LruCache<u64, Expect>>,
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

fn expectation(basis: Basis<'_>) -> Expect {
    match basis {
        Basis::Unknown => Expect::Anything,
        Basis::Nothing => Expect::Nothing,
        Basis::Content(bytes) => Expect::Version(hash_of(bytes)),
    }
}

impl Folder {
    pub fn new(processes: Arc<Processes>) -> Self {
        let writers = Mutex::new(LruCache::new(REMEMBERED_WRITERS));
        Self { processes, index: Mutex::new(Document::new("")), writers }
    }

    fn stored(&self, place: &Place) -> Result<Entry> {
        let folder = self.processes.disk.open(&place.parent()).or(Err(Errno::NOENT))?;
        let found = folder.examine(place.name()).or(Err(Errno::NOENT))?;
        let notice = |text: String| format!("# This file cannot be shown: {text}.\n").into_bytes();
        let (content, found) = match folder.read(place.name(), MAX_SAVE_BYTES) {
            _ if found.is_dir() => return Ok(Entry::FleetingFolder),
            _ if !found.is_file() => return Err(Errno::NOENT.into()),
            Ok((bytes, found)) if bytes.len() <= MAX_SAVE_BYTES => (bytes, found),
            Ok(_) => (notice(format!("it is larger than {} MiB", MAX_SAVE_BYTES >> 20)), found),
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Errno::NOENT.into()),
            Err(error) => (notice(error.to_string()), found),
        };
        let modified = found.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        Ok(Entry::File(Document { content: content.into(), modified }))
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

    fn check_content(&self, place: &Place, content: &[u8]) -> Result<()> {
        match place.stem() {
            _ if content.len() > MAX_FILE_BYTES => {
                let reason = "a file in a library holds at most 1 MiB [too_large]";
                Err(Error::refused(Errno::FBIG, reason, "Keep large files under roots/."))
            }
            Some(_) => Ok(self.processes.validate(content).into_valid().map(drop)?),
            None => Ok(()),
        }
    }

    fn save(&self, place: &Place, content: &[u8], writer: u64, basis: Basis<'_>) -> Result<()> {
        let disk = &self.processes.disk;
        let earlier = self.writers.lock().get(&writer).cloned();
        if let Err(refusal) = self.check_content(place, content) {
            // What this writer has saved so far was only the start of what is refused now.
            let undone = earlier.map(|earlier| match basis {
                Basis::Content(original) => disk.write(place, original, &earlier),
                Basis::Nothing => disk.trash(place, &earlier).map(drop),
                Basis::Unknown => Ok(()),
            });
            if matches!(undone, Some(Ok(()))) {
                self.writers.lock().pop(&writer);
            }
            return Err(refusal);
        }
        disk.write(place, content, &earlier.unwrap_or(expectation(basis)))?;
        if !matches!(basis, Basis::Unknown) {
            self.writers.lock().put(writer, Expect::Version(hash_of(content)));
        }
        Ok(())
    }

    fn rename(&self, from: &Place, to: &Place) -> Result<()> {
        if let Entry::File(file) = self.stored(from)?
            && from.stem().is_none()
        {
            self.check_content(to, &file.content)?;
        }
        Ok(self.processes.disk.rename(from, to, true)?)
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
            Kind::Folder => name.starts_with('.') && name.ends_with(".tmpdir"),
            Kind::File => is_temporary(name) && stem_of(name).is_none(),
        });
        match is_scratch {
            true => Ok(Admission::Scratch),
            false => self.writable(path).map(|_| Admission::Stored),
        }
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> Result<()> {
        let (place, disk) = (self.writable(path)?, &self.processes.disk);
        match change {
            Change::Save { content, writer, basis } => self.save(&place, content, writer, basis),
            Change::CreateFolder => Ok(disk.make_folder(&place).map(drop)?),
            Change::Remove(Kind::File) => Ok(disk.trash(&place, &Expect::Anything).map(drop)?),
            Change::Remove(Kind::Folder) => Ok(disk.remove_folder(&place)?),
            Change::Rename(to) => self.rename(&place, &self.writable(to)?),
        }
    }
}
