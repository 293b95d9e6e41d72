//! Reads DSH's session logs: JSON lines, plain or in zstd frames, that only ever grow.

mod lines;
mod rows;
mod summary;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use self::lines::Reading;
pub use self::rows::{Header, Usage};
pub use self::summary::Summary;
use crate::files::ctime;

/// One session, as far as its log has been read.
pub struct Log {
    folder: PathBuf,
    reading: Reading,
    place: Option<Place>,
    /// The file's size and ctime.
    last_seen: (u64, i64),
    /// Why the last reading stopped short.
    fault: Option<String>,
}

/// Tells a file that has grown from one that was replaced or rewritten.
#[derive(PartialEq)]
struct Place {
    inode: u64,
    last_bytes: [u8; 32],
}

impl Place {
    fn of(file: &File, inode: u64, offset: u64) -> io::Result<Self> {
        let mut last_bytes = [0; 32];
        let length = offset.min(last_bytes.len() as u64);
        file.read_at(&mut last_bytes[..length as usize], offset - length)?;
        Ok(Self { inode, last_bytes })
    }
}

/// The format generation of a log's name, and whether it is compressed.
pub fn generation(name: &str) -> Option<(u64, bool)> {
    let plain = name.strip_suffix(".zstd");
    let version = match plain.unwrap_or(name).strip_prefix("session")?.strip_suffix(".jsonl")? {
        "" => 0,
        version => version.strip_prefix(".v")?.parse().ok()?,
    };
    Some((version, plain.is_some()))
}

/// The folders in a sessions root, each for one workspace, or those of the sessions in one of them.
pub fn folders_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(folders.map(|entry| entry.path()).collect())
}

impl Log {
    /// `folder` is the session's own. Nothing is read yet.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, reading: Reading::default(), place: None, last_seen: (0, 0), fault: None }
    }

    /// `None` until the log's first line is whole.
    pub fn header_in(folder: &Path) -> Result<Option<Header>, String> {
        let mut log = Self::new(folder.to_owned());
        log.read(true);
        match (log.summary().header.clone(), log.damage()) {
            (None, Some(damage)) => Err(damage.to_owned()),
            (header, _) => Ok(header),
        }
    }

    /// Reads what was appended since the last call.
    pub fn catch_up(&mut self) {
        self.read(false);
    }

    pub fn summary(&self) -> &Summary {
        &self.reading.summary
    }

    /// Why the summary may lack something. A torn tail is no damage.
    pub fn damage(&self) -> Option<&str> {
        self.fault.as_deref().or(self.summary().damage.as_deref())
    }

    fn read(&mut self, only_header: bool) {
        self.fault = match self.read_newest(only_header) {
            Err(error) if error.kind() != ErrorKind::NotFound => Some(error.to_string()),
            _ => None,
        };
    }

    /// DSH leaves older generations beside the one that it writes.
    fn read_newest(&mut self, only_header: bool) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        let log = |entry: fs::DirEntry| {
            let (version, is_compressed) = generation(entry.file_name().to_str()?)?;
            let is_begun = version == 0 || entry.metadata().ok()?.len() > 0;
            is_begun.then(|| ((version, is_compressed), entry.file_name()))
        };
        let newest = entries.filter_map(log).max();
        let ((_, is_compressed), name) = newest.ok_or(ErrorKind::NotFound)?;
        let mut options = File::options();
        options.read(true).custom_flags(O_NONBLOCK | O_NOFOLLOW);
        let file = options.open(self.folder.join(name))?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let place = |reading: &Reading| Place::of(&file, metadata.ino(), reading.offset);
        let (before, now) = (self.last_seen, (metadata.len(), ctime(&metadata)));
        self.last_seen = now;
        let is_rewritten = before.0 == now.0 && before.1 != now.1;
        if self.place.take() != Some(place(&self.reading)?) || is_rewritten {
            self.reading = Reading::default();
        }
        let outcome = self.reading.advance(&file, metadata.len(), is_compressed, only_header);
        if !only_header {
            self.place = Some(place(&self.reading)?);
        }
        outcome
    }
}

#[cfg(test)]
mod tests;
