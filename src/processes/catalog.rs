//! The list of all Processes. Each use looks at the folders, and reads only the files that changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::analysis::{Analysis, MAX_FILE_BYTES};
use super::definition::Header;
use super::disk::{Disk, Folder};
use super::place::{Library, Place};
use super::rules::Catalogues;
use crate::files::ctime;
use crate::markdown::shortened;
use crate::state::Homes;

/// A file can change again within one tick of its disk's clock, and keep its times.
const TICK_NANOSECONDS: i64 = 50_000_000;
const COARSE_TICK_NANOSECONDS: i64 = 2_000_000_000;
const MAX_DESCRIPTION_CHARACTERS: usize = 160;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Row {
    pub id: String,
    pub library: Library,
    #[serde(flatten)]
    pub header: Header,
    pub hash: String,
    pub errors: usize,
    pub warnings: usize,
    pub size: u64,
    pub modified: Option<Timestamp>,
}

pub struct Known {
    pub place: Place,
    pub row: Row,
    /// In lower case, with the whole description.
    pub searched: String,
    /// `None` if it could miss a change.
    stamp: Option<(u64, u64, i64)>,
}

pub struct Catalog {
    experts: [PathBuf; 2],
    skills: [PathBuf; 2],
    known: Mutex<(Catalogues, HashMap<Place, Arc<Known>>)>,
}

fn stamp(found: &Metadata) -> (u64, u64, i64) {
    (found.ino(), found.len(), ctime(found))
}

/// The folders and files that a library shows in a folder, and whether each is a folder.
pub fn children<'a>(
    folder: &Folder,
    place: &'a Place,
) -> impl Iterator<Item = (Place, bool, std::fs::DirEntry)> + use<'a> {
    folder.entries().into_iter().flatten().filter_map(|entry| {
        let kind = entry.file_type().ok().filter(|kind| kind.is_dir() || kind.is_file())?;
        let child = place.join(entry.file_name().to_str()?).ok();
        Some((child.filter(|it| kind.is_file() || !it.is_hidden())?, kind.is_dir(), entry))
    })
}

impl Known {
    fn read(folder: &Folder, place: Place, catalogues: &Catalogues) -> Option<Self> {
        let now = Timestamp::now().as_nanosecond();
        let (analysis, found) = match folder.read(place.name(), MAX_FILE_BYTES) {
            Ok((bytes, found)) => (Analysis::of(&bytes, catalogues), Some(found)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return None,
            Err(error) => (Analysis::unreadable(&error), None),
        };
        let is_settled = |found: &&Metadata| {
            let tick =
                if found.ctime_nsec() == 0 { COARSE_TICK_NANOSECONDS } else { TICK_NANOSECONDS };
            now - i128::from(ctime(found)) > tick.into()
        };
        let Analysis { mut header, hash, diagnostics, .. } = analysis;
        if header.name.is_empty() {
            header.name = place.stem().unwrap_or_default().into();
        }
        let texts = [place.path(), &header.name, &header.display_name, &header.description];
        let searched = texts.join("\n").to_lowercase();
        header.description = shortened(&header.description, MAX_DESCRIPTION_CHARACTERS);
        let modified = found.as_ref().and_then(|found| found.modified().ok());
        let row = Row {
            id: place.to_string(),
            library: place.library,
            header,
            hash,
            errors: diagnostics.errors.len(),
            warnings: diagnostics.warnings.len(),
            size: found.as_ref().map_or(0, Metadata::len),
            modified: modified.and_then(|time: SystemTime| time.try_into().ok()),
        };
        Some(Self { place, row, searched, stamp: found.as_ref().filter(is_settled).map(stamp) })
    }
}

impl Catalog {
    pub fn new(homes: &Homes) -> Self {
        let both = |name| [homes.dsh.join(name), homes.ntd.join("bundled").join(name)];
        Self { experts: both("experts"), skills: both("skills"), known: Mutex::default() }
    }

    pub fn catalogues(&self) -> Catalogues {
        let names = |folders: &[PathBuf; 2]| {
            let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| !it.is_file()));
            let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
            // Ours alone is no catalogue, and must not make every other name unknown.
            names.filter(|name| !name.starts_with('.') && name != env!("CARGO_PKG_NAME")).collect()
        };
        Catalogues { experts: names(&self.experts), skills: names(&self.skills) }
    }

    /// `my` first, and each library in the order of its paths.
    pub fn scan(&self, disk: &Disk) -> Vec<Arc<Known>> {
        let (catalogues, known) = &mut *self.known.lock();
        let now = self.catalogues();
        if *catalogues != now {
            (*catalogues, *known) = (now, HashMap::default());
        }
        let walk = Walk { disk, catalogues, known };
        let mut all: Vec<_> =
            Library::ALL.into_iter().flat_map(|it| walk.below(&Place::top(it))).collect();
        all.sort_unstable_by(|one, other| one.place.cmp(&other.place));
        let is_known =
            |it: &Arc<Known>| known.get(&it.place).is_some_and(|old| Arc::ptr_eq(old, it));
        if all.len() != known.len() || !all.iter().all(is_known) {
            *known = all.iter().map(|it| (it.place.clone(), it.clone())).collect();
        }
        all
    }
}

struct Walk<'a> {
    disk: &'a Disk,
    catalogues: &'a Catalogues,
    known: &'a HashMap<Place, Arc<Known>>,
}

impl Walk<'_> {
    fn below(&self, place: &Place) -> Vec<Arc<Known>> {
        let Ok(folder) = self.disk.open(place) else { return Vec::new() };
        let (folders, files): (Vec<_>, Vec<_>) =
            children(&folder, place).partition(|child| child.1);
        let file = |(place, _, entry): (Place, bool, std::fs::DirEntry)| {
            place.stem()?;
            let is_current = |old: &&Arc<Known>| {
                old.stamp.is_some() && old.stamp == entry.metadata().ok().as_ref().map(stamp)
            };
            let old = self.known.get(&place).filter(is_current).cloned();
            old.or_else(|| Known::read(&folder, place, self.catalogues).map(Arc::new))
        };
        let mut found: Vec<_> = files.into_par_iter().filter_map(file).collect();
        found.par_extend(folders.into_par_iter().flat_map_iter(|(place, ..)| self.below(&place)));
        found
    }
}
