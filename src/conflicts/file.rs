//! One unmerged path: its stages, and the conflicts that its working file still holds.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use dsh_vfs_mount::open_real;
use rustix::fs::OFlags;

use super::base;
use super::index::Unmerged;
use super::markers::{self, Block, without_bom, without_ending};
use crate::files::{Stamp, stamp};

/// A larger file or stage gets whole-file choices only.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;
/// Git takes a file for binary if it has a NUL this early.
const BINARY_PROBE_BYTES: usize = 8000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Base,
    Ours,
    Theirs,
}

pub struct ConflictedFile {
    pub real: PathBuf,
    pub entry: Arc<Unmerged>,
    pub stamp: Stamp,
    /// A time before it was stamped and read.
    pub begun: SystemTime,
    pub text: Vec<u8>,
    pub marker_size: usize,
    pub blocks: Vec<Block>,
    /// Why it can be resolved only as a whole, if so.
    pub whole_because: Option<String>,
    /// That is because of its markers, so it may hold resolutions and merged changes too.
    pub is_unclear: bool,
    recovered_bases: OnceLock<Vec<Option<Vec<u8>>>>,
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let (file, mut text) =
        (File::from(open_real(path, OFlags::RDONLY | OFlags::NONBLOCK)?), Vec::new());
    if file.metadata()?.len() <= MAX_TEXT_BYTES {
        file.take(MAX_TEXT_BYTES).read_to_end(&mut text)?;
    }
    Ok(text)
}

impl ConflictedFile {
    pub fn load(real: PathBuf, entry: Arc<Unmerged>) -> Self {
        let (begun, stamp) = (SystemTime::now(), stamp(&real));
        let (text, failure) =
            read(&real).map_or_else(|error| (Vec::new(), Some(error)), |text| (text, None));
        let marker_size = entry.marker_size;
        let mut file = Self {
            real,
            entry,
            stamp,
            begun,
            text,
            marker_size,
            blocks: Vec::new(),
            whole_because: None,
            is_unclear: false,
            recovered_bases: OnceLock::new(),
        };
        file.whole_because = match failure {
            Some(error) if stamp.is_some() && file.entry.are_plain_files() => {
                Some(format!("it cannot be read: {error}"))
            }
            _ => file.find_blocks(),
        };
        file
    }

    /// Returns why there are none to offer, unless that is because all are resolved.
    fn find_blocks(&mut self) -> Option<String> {
        let entry = self.entry.clone();
        let is_binary = |bytes: &[u8]| bytes.iter().take(BINARY_PROBE_BYTES).any(|byte| *byte == 0);
        let [base, ours, theirs] =
            [Side::Base, Side::Ours, Side::Theirs].map(|side| entry.stage(side));
        let sides = entry.text(Side::Ours).zip(entry.text(Side::Theirs));
        let is_too_large = self.stamp.is_some_and(|(_, size, _)| size > MAX_TEXT_BYTES)
            || [ours, theirs].iter().flatten().any(|stage| stage.text.is_none());
        if !entry.are_plain_files() {
            return Some("it is a symlink or a submodule".into());
        } else if is_too_large {
            return Some(format!(
                "it is past the size limit of {} MiB for blocks",
                MAX_TEXT_BYTES >> 20
            ));
        } else if is_binary(&self.text)
            || entry.merges_as_binary
            || sides.is_some_and(|(a, b)| is_binary(a) || is_binary(b))
        {
            return Some("it is binary, or UTF-16".into());
        }
        // A file that both sides renamed has longer markers, which are in its one stage too.
        let may_be_renamed = sides.is_none() && base.is_none();
        let base = entry.text(Side::Base).unwrap_or_default();
        self.marker_size += usize::from(may_be_renamed);
        let parsed = (sides.is_some() || may_be_renamed)
            .then(|| markers::parse(&self.text, self.marker_size, sides.map(Into::into), base));
        let mut parsed = parsed.unwrap_or_default();
        if parsed.blocks.is_empty()
            && !parsed.is_unclear
            && let Some(sides) = sides.map(Into::into)
            && let Some(size) = markers::size_in_use(&self.text, sides)
        {
            let blocks = markers::parse(&self.text, size, Some(sides), base).blocks;
            if !blocks.is_empty() {
                (parsed.blocks, self.marker_size) = (blocks, size);
            }
        }
        self.is_unclear = parsed.is_unclear;
        if parsed.is_unclear {
            return Some("its markers are incomplete, can be read in several ways, or are in a style of jj's".into());
        }
        self.blocks = parsed.blocks;
        match ours.zip(theirs) {
            _ if !self.blocks.is_empty() => None,
            None => Some(entry.kind().into()),
            Some(_) if self.text.is_empty() => Some("the working file is missing or empty".into()),
            Some(_) if entry.has_driver && entry.text(Side::Ours) == Some(&self.text) => {
                Some("its merge driver left ours as it was".into())
            }
            Some((ours, theirs)) => {
                (ours.object == theirs.object).then(|| "the sides differ in mode only".into())
            }
        }
    }

    /// A side's exact bytes. Only the base can be unknown.
    pub fn side(&self, index: usize, side: Side) -> Option<Vec<u8>> {
        let block = &self.blocks[index];
        let range = match side {
            Side::Ours => &block.ours,
            Side::Theirs => &block.theirs,
            Side::Base if block.base.is_none() => return self.recovered_base(index),
            Side::Base => block.base.as_ref()?,
        };
        let lines = &self.text[range.clone()];
        // Git adds a line ending before the next marker where the stage ends without one.
        let last_line = |bytes: &[u8]| {
            bytes.rsplit(|byte| *byte == b'\n').next().map(|line| without_bom(line).to_vec())
        };
        let lacks_ending = block.whole.end == self.text.len()
            && self.entry.text(side).is_some_and(|stage| {
                !stage.ends_with(b"\n")
                    && !stage.is_empty()
                    && last_line(stage) == last_line(without_ending(lines))
            });
        Some(if lacks_ending { without_ending(lines) } else { lines }.to_vec())
    }

    fn recovered_base(&self, index: usize) -> Option<Vec<u8>> {
        let stages = [
            self.entry.text(Side::Base)?,
            self.entry.text(Side::Ours)?,
            self.entry.text(Side::Theirs)?,
        ];
        let base = self
            .recovered_bases
            .get_or_init(|| base::recover(&self.text, &self.blocks, stages))[index]
            .clone();
        // Lines that were deleted next to the block would look like a part of its base.
        let is_affordable =
            self.blocks.len().saturating_mul(self.text.len()) <= markers::SEARCH_BUDGET;
        base.filter(|_| {
            !is_affordable
                || markers::has_original_context(
                    &self.text,
                    &self.blocks[index],
                    [stages[1], stages[2]],
                )
        })
    }
}
