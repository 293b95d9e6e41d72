//! Changes that come through the tree. Tools save in several steps, and when the last is refused,
//! the earlier ones are taken back.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use dsh_vfs_mount::{Basis, Caller, Errno, Error, Result, process_status};
use lru::LruCache;
use parking_lot::Mutex;

use super::Processes;
use super::analysis::{MAX_FILE_BYTES, hash_of};
use super::disk::Expect;
use super::place::Place;
use crate::staging::is_temporary;

const REMEMBERED: NonZero<usize> = NonZero::new(16).unwrap();
/// These remove a file only to make room for another.
const REPLACERS: [&str; 3] = ["mv", "cp", "install"];
/// The steps of one save are no further apart, unless one of those is still at it.
const ONE_SAVE: Duration = Duration::from_secs(5);

pub struct Saves {
    processes: Arc<Processes>,
    /// What each open file's earlier saves have left on disk.
    writers: Mutex<LruCache<u64, Expect>>,
    displaced: Mutex<LruCache<Place, Displaced>>,
    /// When each temporary file was begun.
    staged: Mutex<LruCache<Place, SystemTime>>,
}

/// A Process that has just been removed or moved away.
#[derive(Clone)]
struct Displaced {
    content: Vec<u8>,
    at: Instant,
    makes_room: bool,
    /// The process that removed it.
    remover: Option<u32>,
}

fn is_a_replacer(process: u32) -> bool {
    process_status(process, "Name:").is_some_and(|name| REPLACERS.contains(&&*name))
}

impl Saves {
    pub fn new(processes: Arc<Processes>) -> Self {
        let (writers, displaced) = (LruCache::new(REMEMBERED), LruCache::new(REMEMBERED));
        Self {
            processes,
            writers: writers.into(),
            displaced: displaced.into(),
            staged: LruCache::new(REMEMBERED).into(),
        }
    }

    pub fn note_begun(&self, place: Place) {
        if is_temporary(place.name()) && !place.name().ends_with('~') {
            self.staged.lock().put(place, SystemTime::now());
        }
    }

    fn displaced(&self, place: &Place) -> Option<Displaced> {
        let displaced = self.displaced.lock().get(place).cloned();
        displaced.filter(|it| it.at.elapsed() < ONE_SAVE || it.remover.is_some_and(is_a_replacer))
    }

    fn note_displaced(
        &self,
        place: &Place,
        content: Vec<u8>,
        makes_room: bool,
        remover: Option<u32>,
    ) {
        if place.stem().is_some() {
            self.displaced
                .lock()
                .put(place.clone(), Displaced { content, at: Instant::now(), makes_room, remover });
        }
    }

    /// An editor may put its backup back, even if that had errors.
    fn check(&self, place: &Place, content: &[u8]) -> Result<()> {
        match place.stem() {
            _ if content.len() > MAX_FILE_BYTES => {
                let reason = "a file in a library holds at most 1 MiB [too_large]";
                Err(Error::refused(Errno::FBIG, reason, "Keep large files under roots/."))
            }
            Some(_) if self.displaced(place).is_none_or(|old| old.content != content) => {
                Ok(self.processes.validate(content).into_valid().map(drop)?)
            }
            _ => Ok(()),
        }
    }

    fn bring_back(&self, place: &Place) {
        if let Some(old) = self.displaced(place).filter(|old| old.makes_room) {
            _ = self.processes.disk.write(place, &old.content, &Expect::Nothing);
        }
    }

    pub fn save(&self, place: &Place, content: &[u8], writer: u64, basis: Basis<'_>) -> Result<()> {
        let disk = &self.processes.disk;
        let earlier = self.writers.lock().get(&writer).cloned();
        if let Err(refusal) = self.check(place, content) {
            // What this writer has saved so far was only the start of what is refused now.
            let undone = earlier.map(|earlier| match basis {
                Basis::Content(original) => disk.write(place, original, &earlier),
                Basis::Nothing => disk.trash(place, &earlier).map(drop),
                Basis::Unknown => Ok(()),
            });
            if matches!(undone, Some(Ok(()))) {
                self.writers.lock().pop(&writer);
            }
            self.bring_back(place);
            return Err(refusal);
        }
        let expect = earlier.unwrap_or_else(|| match (basis, self.displaced(place)) {
            (Basis::Unknown, _) => Expect::Anything,
            (Basis::Content(bytes), _) => Expect::Version(hash_of(bytes)),
            // An earlier part of this save was refused, and brought it back.
            (Basis::Nothing, Some(old)) if disk.read(place).is_ok() => {
                Expect::Version(hash_of(&old.content))
            }
            (Basis::Nothing, _) => Expect::Nothing,
        });
        disk.write(place, content, &expect)?;
        if !matches!(basis, Basis::Unknown) {
            self.writers.lock().put(writer, Expect::Version(hash_of(content)));
        }
        Ok(())
    }

    pub fn remove(&self, place: &Place) -> Result<()> {
        let disk = &self.processes.disk;
        let content = disk.read(place)?;
        let remover = Caller::current().map(Caller::process);
        let makes_room = remover.is_some_and(is_a_replacer);
        let is_a_copy =
            self.displaced(place).is_some_and(|old| old.makes_room && old.content == content);
        match place.stem().is_none() && is_temporary(place.name()) || is_a_copy {
            true => disk.discard(place)?,
            false => drop(disk.trash(place, &Expect::Anything)?),
        }
        self.note_displaced(place, content, makes_room, remover);
        Ok(())
    }

    pub fn rename(&self, from: &Place, to: &Place) -> Result<()> {
        let disk = &self.processes.disk;
        let examine =
            |it: &Place| disk.open(&it.parent()).and_then(|folder| folder.examine(it.name()));
        let (source, target) = (examine(from)?, examine(to).ok());
        if source.is_dir() {
            to.join("inside")?;
            return Ok(disk.rename(from, to, true)?);
        }
        let content = disk.read(from)?;
        if to.stem().is_some() && (from.stem().is_none() || target.is_some()) {
            self.check(to, &content).inspect_err(|_| self.bring_back(to))?;
        }
        let begun = self.staged.lock().pop(from);
        if let (Some(begun), Some(Ok(changed))) = (begun, target.map(|it| it.modified()))
            && changed > begun
            && changed.elapsed().is_ok()
        {
            let reason = format!("{to} has changed since this save began");
            return Err(Error::refused(
                Errno::BUSY,
                reason,
                "Read it again, and redo your change.",
            ));
        }
        disk.rename(from, to, true)?;
        self.note_displaced(from, content, to.path().starts_with(from.path()), None);
        Ok(())
    }
}
