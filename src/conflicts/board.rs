//! One checkout's conflicts. Each use checks the disk first, and rereads only what has changed.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dsh_vfs_mount::Document;

use super::Conflicts;
use super::discovery::Discovery;
use super::file::ConflictedFile;
use super::index::{self, Merge};
use super::numbers::{self, Numbers};
use super::splice::Commit;
use crate::error::Result;
use crate::files::{Stamp, stamp};
use crate::git::Repository;
use crate::state::Store;

/// A change within this time of the last may leave a file's times as they are.
const CLOCK_TICK: Duration = Duration::from_millis(20);

pub struct Watched {
    pub repository: Repository,
    git_stamp: Option<u64>,
    stamps: Vec<Stamp>,
    pub merge: Merge,
}

/// An unmerged file, with the number of each of its conflicts.
#[derive(Clone)]
pub struct Listed {
    pub file: Arc<ConflictedFile>,
    pub numbers: Vec<u64>,
    /// The key of its repository.
    pub top: PathBuf,
    is_racy: bool,
}

pub struct Board {
    real: PathBuf,
    store: Store<Numbers>,
    pub numbers: Numbers,
    discovery: Discovery,
    pub repositories: BTreeMap<PathBuf, Watched>,
    /// What could not be examined.
    pub failures: Vec<String>,
    pub files: BTreeMap<PathBuf, Listed>,
    owners: HashMap<u64, PathBuf>,
    pub commits: VecDeque<Commit>,
    /// The last rendering of each document whose text can change.
    documents: HashMap<PathBuf, Document>,
}

impl Board {
    pub fn open(real: PathBuf, store: Store<Numbers>) -> Result<Self> {
        let (numbers, (discovery, repositories, failures, files, owners, commits, documents)) =
            (store.load()?, Default::default());
        Ok(Self {
            real,
            store,
            numbers,
            discovery,
            repositories,
            failures,
            files,
            owners,
            commits,
            documents,
        })
    }

    pub fn document(&mut self, name: &Path, text: impl AsRef<[u8]>) -> Document {
        self.documents.entry(name.to_owned()).or_insert_with(|| Document::new(&text)).update(text)
    }

    /// Brings everything up to date.
    pub fn refresh(&mut self, conflicts: &Conflicts) -> Result<()> {
        let mut before = std::mem::take(&mut self.repositories);
        self.failures.clear();
        for top in self.discovery.tops(&conflicts.boundary, &self.real).to_vec() {
            match self.watch(conflicts, &top, before.remove(&top)) {
                Ok(watched) => self.repositories.extend(watched.map(|watched| (top, watched))),
                Err(error) => self.failures.push(format!("{}: {error}", top.display())),
            }
        }
        self.begin_anew_if_over();

        let mut before = std::mem::take(&mut self.files);
        let unmerged = self.repositories.iter().flat_map(|(top, watched)| {
            watched.merge.unmerged.iter().map(move |entry| {
                (watched.repository.top.join(&entry.path), (top.clone(), entry.clone()))
            })
        });
        for (real, (top, entry)) in unmerged.collect::<BTreeMap<_, _>>() {
            match before
                .remove(&real)
                .filter(|old| Arc::ptr_eq(&old.file.entry, &entry) && old.is_current())
            {
                Some(current) => drop(self.files.insert(real, current)),
                None => self.take_in(ConflictedFile::load(real, entry), top),
            }
        }
        self.save()
    }

    fn watch(
        &self,
        conflicts: &Conflicts,
        top: &Path,
        known: Option<Watched>,
    ) -> Result<Option<Watched>> {
        let holder = top.ancestors().find(|folder| crate::files::exists(&folder.join(".git")));
        let Some(holder) = holder else { return Ok(None) };
        let git_stamp = stamp(&holder.join(".git")).map(|(inode, ..)| inode);
        let mut watched = match known
            .filter(|known| known.git_stamp == git_stamp && known.repository.top == holder)
        {
            Some(known) => known,
            None => Watched {
                repository: conflicts.open_repository(top, holder)?,
                git_stamp,
                stamps: Vec::new(),
                merge: Merge::default(),
            },
        };
        let stamps = index::stamps(&watched.repository);
        if watched.stamps != stamps {
            (watched.merge, watched.stamps) =
                (Merge::load(&watched.repository, &self.real, &watched.merge)?, stamps);
        }
        Ok(Some(watched))
    }

    /// Numbers start at 1 again once no merge that they were given out in is still under way.
    fn begin_anew_if_over(&mut self) {
        let mut merges = BTreeSet::new();
        let mut goes_on = !self.failures.is_empty();
        for Watched { repository, merge, .. } in self.repositories.values() {
            let key = format!("{}: {}", repository.top.display(), merge.operation.key);
            let unmarked = format!("{}: ", repository.top.display());
            let is_known = |entry: &Arc<index::Unmerged>| {
                let known =
                    self.numbers.paths.get(&numbers::key(&repository.top.join(&entry.path)));
                known.is_some_and(|known| known.objects == entry.objects())
            };
            // Git writes its mark after the index, so we may have seen this merge without it.
            goes_on |= key != unmarked && self.numbers.merges.contains(&key)
                || self.numbers.merges.contains(&unmarked) && merge.unmerged.iter().any(is_known);
            merges.extend((!merge.unmerged.is_empty() || key != unmarked).then_some(key));
        }
        if !goes_on && self.numbers.last > 0 {
            self.numbers = Numbers { is_unsaved: true, ..Numbers::default() };
            (self.files, self.owners, self.commits, self.documents) = Default::default();
        }
        if self.failures.is_empty() && self.numbers.merges != merges {
            (self.numbers.merges, self.numbers.is_unsaved) =
                (merges, self.numbers.is_unsaved || self.numbers.last > 0);
        }
    }

    pub fn take_in(&mut self, file: ConflictedFile, top: PathBuf) {
        let numbers = self.numbers.assign(&file);
        self.owners.extend(numbers.iter().map(|number| (*number, file.real.clone())));
        let changed = file
            .stamp
            .map(|(.., time)| SystemTime::UNIX_EPOCH + Duration::from_nanos(time.unsigned_abs()));
        let is_racy = changed.is_some_and(|time| file.begun < time + CLOCK_TICK);
        self.files
            .insert(file.real.clone(), Listed { file: Arc::new(file), numbers, top, is_racy });
    }

    /// A number is shown only once it is on disk.
    pub fn save(&mut self) -> Result<()> {
        if self.numbers.is_unsaved {
            self.store.save(&self.numbers)?;
            self.numbers.is_unsaved = false;
        }
        Ok(())
    }

    /// The file that holds a conflict now, and its place there. It checks no other file.
    pub fn find(&mut self, conflicts: &Conflicts, number: u64) -> Result<Option<(Listed, usize)>> {
        let listed = self.owners.get(&number).and_then(|real| self.files.get(real)).cloned();
        let is_same_merge = |listed: &Listed| {
            self.repositories
                .get(&listed.top)
                .is_some_and(|watched| watched.stamps == index::stamps(&watched.repository))
        };
        match listed.filter(is_same_merge) {
            Some(listed) if listed.is_current() => {}
            Some(Listed { file, top, .. }) => {
                self.take_in(ConflictedFile::load(file.real.clone(), file.entry.clone()), top)
            }
            None => self.refresh(conflicts)?,
        }
        self.save()?;
        let listed = self.owners.get(&number).and_then(|real| self.files.get(real));
        Ok(listed.and_then(|listed| Some((listed.clone(), listed.place_of(number)?))))
    }

    /// Whether one of our latest writes resolved this conflict.
    pub fn has_resolved(&self, number: u64) -> bool {
        self.commits.iter().any(|commit| commit.resolved.contains(&number))
    }

    pub fn all_numbers(&self) -> impl Iterator<Item = u64> {
        self.files.values().flat_map(|listed| listed.numbers.iter().copied())
    }
}

impl Listed {
    fn is_current(&self) -> bool {
        !self.is_racy && self.file.stamp == stamp(&self.file.real)
    }

    pub fn place_of(&self, number: u64) -> Option<usize> {
        // They ascend unless the file has been edited.
        self.numbers
            .binary_search(&number)
            .ok()
            .or_else(|| self.numbers.iter().position(|other| *other == number))
    }
}
