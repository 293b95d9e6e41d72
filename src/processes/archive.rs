//! Import and export, of single files and of ZIP files in the plugin's layout.

use std::io::{Cursor, Read, Write};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::analysis::{Analysis, MAX_FILE_BYTES};
use super::disk::Expect;
use super::place::{Library, Place, stem_of};
use super::rules::Catalogues;
use super::{Filter, Processes};
use crate::error::{Code, Context, Error, Result};

/// Both packed and unpacked.
pub const MAX_ARCHIVE_BYTES: usize = 64 << 20;
const MAX_ENTRIES: usize = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Created,
    Overwritten,
    Unchanged,
    /// Another version is in the library, and was kept.
    Exists,
    Invalid,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Imported {
    /// As it was given.
    pub name: String,
    pub id: Option<String>,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

fn too_large(what: &str) -> Error {
    let limits = format!("{MAX_ENTRIES} entries and {} MiB", MAX_ARCHIVE_BYTES >> 20);
    Code::Invalid.because(format!("{what} is over the limit of {limits}")).hint("Split it.")
}

/// Each YAML file's name and content. All are unpacked first, so a bomb imports nothing.
fn unpack(bytes: &[u8]) -> Result<Vec<(String, Result<Vec<u8>>)>> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Code::Invalid.because(format!("cannot unpack it: {cause}"));
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|cause| unreadable(&cause))?;
    if archive.len() > MAX_ENTRIES {
        return Err(too_large("the ZIP file"));
    }
    let (mut files, mut total) = (Vec::new(), 0);
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(|cause| unreadable(&cause))?;
        let name = entry.name().map_err(|cause| unreadable(&cause))?.replace('\\', "/");
        let is_link = entry.is_symlink();
        drop(entry);
        if stem_of(&name).is_none() || name.starts_with("__MACOSX/") {
            continue;
        }
        let mut content = Vec::new();
        let read = match archive.by_index(index) {
            _ if is_link => Err(unreadable(&"it is a symlink")),
            Ok(entry) => {
                let read = entry.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content);
                read.map_err(|cause| unreadable(&cause))
            }
            Err(cause) => Err(unreadable(&cause)),
        };
        total += content.len();
        if total > MAX_ARCHIVE_BYTES {
            return Err(too_large("what the ZIP file unpacks to"));
        }
        files.push((name.trim_start_matches("./").to_owned(), read.map(|_| content)));
    }
    Ok(files)
}

/// An export has a folder for each library. Those go, unless two files would then be one.
fn paths_for<'a>(names: &[&'a str]) -> Vec<&'a str> {
    let below =
        |name: &'a str, library: Library| name.strip_prefix(library.source())?.strip_prefix('/');
    let mine: HashSet<_> = names.iter().filter_map(|name| below(name, Library::My)).collect();
    let path = |name: &&'a str| {
        let builtin =
            below(name, Library::Builtin).map(|it| if mine.contains(it) { name } else { it });
        below(name, Library::My).or(builtin)
    };
    names.iter().map(path).collect::<Option<_>>().unwrap_or_else(|| names.to_vec())
}

impl Processes {
    /// Each file is imported or not by itself.
    pub fn import(&self, name: &str, bytes: &[u8], overwrite: bool) -> Result<Vec<Imported>> {
        let is_zip = name.to_lowercase().ends_with(".zip");
        let files =
            if is_zip { unpack(bytes)? } else { vec![(name.to_owned(), Ok(bytes.to_vec()))] };
        let names: Vec<_> = files.iter().map(|(name, _)| &**name).collect();
        let paths = if is_zip { paths_for(&names) } else { names };
        let catalogues = self.catalog.catalogues();
        let import = |((name, content), path): (&(String, Result<Vec<u8>>), &str)| {
            let place = Place::new(Library::My, path);
            let id = place.as_ref().ok().map(Place::to_string);
            let content = content.as_deref().map_err(Error::clone);
            let (outcome, error) =
                match place.and_then(|it| self.import_one(&it, content?, overwrite, &catalogues)) {
                    Ok(outcome) => (outcome, None),
                    Err(error) if error.code == Code::Conflict => (Outcome::Exists, Some(error)),
                    Err(error) => (Outcome::Invalid, Some(error)),
                };
            Imported { name: name.clone(), id, outcome, error }
        };
        Ok(files.iter().zip(paths).map(import).collect())
    }

    fn import_one(
        &self,
        place: &Place,
        content: &[u8],
        overwrite: bool,
        catalogues: &Catalogues,
    ) -> Result<Outcome> {
        place.stem().ok_or(Code::Invalid.because("its name must end in .yaml, .yml or .zip"))?;
        Analysis::of(content, catalogues).into_valid()?;
        let (expect, outcome) = match self.disk.read(place) {
            Ok(old) if old == content => return Ok(Outcome::Unchanged),
            Ok(_) if overwrite => (Expect::Anything, Outcome::Overwritten),
            _ => (Expect::Nothing, Outcome::Created),
        };
        self.disk.write(place, content, &expect).map(|()| outcome)
    }

    /// One Process's own bytes.
    pub fn export_one(&self, name: &str) -> Result<Vec<u8>> {
        self.disk.read_whole(&self.find(name)?)
    }

    /// A ZIP file of those that are named, or else of all that the filter admits.
    pub fn export(&self, names: &[String], filter: &Filter) -> Result<Vec<u8>> {
        let mut places: Vec<_> = match names {
            [] => self.list(filter).iter().map(|known| known.place.clone()).collect(),
            names => names.iter().map(|name| self.find(name)).collect::<Result<_>>()?,
        };
        places.sort();
        places.dedup();
        if places.is_empty() {
            return Err(Code::NotFound.because("there is nothing to export"));
        }
        let (mut archive, mut total) = (ZipWriter::new(Cursor::new(Vec::new())), 0);
        let now = jiff::ZonedDateTime::now().datetime().try_into().unwrap_or_default();
        let options = SimpleFileOptions::default().last_modified_time(now);
        for place in &places {
            let content = self.disk.read_whole(place)?;
            total += content.len();
            if total > MAX_ARCHIVE_BYTES || places.len() > MAX_ENTRIES {
                return Err(too_large("the export"));
            }
            let name = format!("{}/{}", place.library.source(), place.path());
            archive.start_file(name, options).context("write the ZIP file")?;
            archive.write_all(&content).context("write the ZIP file")?;
        }
        Ok(archive.finish().context("write the ZIP file")?.into_inner())
    }
}
