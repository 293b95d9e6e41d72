//! `conflicts/` in the tree.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;

use dsh_vfs_mount::{Admission, Change, Document, Entry, Errno, Error, Kind, Provider, Result};

use super::file::{MAX_TEXT_BYTES, Side};
use super::splice::stale;
use super::{Conflicts, render};
use crate::checkouts::Checkout;
use crate::markdown::one_line;
use crate::staging::is_temporary;
use crate::urls::{names, number};

const LISTED: [&str; 5] = ["block", "ours", "theirs", "base", "info.md"];

/// Lets DSH, `sed -i` and editors stage a save. Any other file would only seem to be kept.
pub(super) fn admit_temporary(name: &str) -> Result<Admission> {
    match is_temporary(name) {
        true => Ok(Admission::Scratch),
        false => Err(only_resolutions()),
    }
}

pub(super) fn only_resolutions() -> Error {
    Error::refused(
        Errno::ROFS,
        "only a conflict's `block`, and `all`, can be written",
        "Write the resolution to one of those.",
    )
}

impl Conflicts {
    fn checkout(&self, name: &str) -> Result<Checkout> {
        self.checkouts.named(name).ok_or(Errno::NOENT.into())
    }

    fn overview(&self) -> Document {
        let mut rows = String::new();
        for (checkout, counts) in self.unmerged_checkouts() {
            _ = writeln!(
                rows,
                "- `{}/index.md`: {}",
                checkout.name,
                counts.unwrap_or_else(|error| one_line(error.message))
            );
        }
        for checkout in self.checkouts.all().iter().filter(|checkout| self.has_failures(checkout)) {
            _ = writeln!(
                rows,
                "- `{}/index.md`: a repository could not be examined",
                checkout.name
            );
        }
        let rows = if rows.is_empty() { "There are no conflicts.\n" } else { &rows };
        self.overview.lock().update(format!("# Conflicts\n\n{rows}"))
    }

    /// `index.md` or `all`. It is listed, so it says what went wrong in its text.
    pub(super) fn summary(&self, checkout: &Checkout, name: &str) -> Entry {
        let render = if name == "all" { render::all } else { render::index };
        let document = self
            .current(checkout, |board| board.document(Path::new(name), render(checkout, board)));
        let failure = |error| Document {
            content: format!("{error}\n").into_bytes().into(),
            modified: std::time::UNIX_EPOCH,
        };
        Entry::File(document.unwrap_or_else(failure))
    }

    /// A conflict's folder, or one of its files.
    pub(super) fn part(
        &self,
        checkout: &Checkout,
        number: u64,
        name: Option<&str>,
    ) -> Result<Entry> {
        let board = self.board(checkout)?;
        let mut board = board.lock();
        let Some((listed, index)) = board.find(self, number)? else {
            // A tool that has just resolved it looks again as it clears up.
            let is_news = number <= board.numbers.last && !board.has_resolved(number);
            return Err(if is_news {
                stale(number).with_errno(Errno::NOENT)
            } else {
                Errno::NOENT.into()
            });
        };
        let side = |name| {
            [("base", Side::Base), ("ours", Side::Ours), ("theirs", Side::Theirs)]
                .into_iter()
                .find(|side| side.0 == name)
        };
        let content = match name {
            None => return Ok(Entry::FleetingFolder),
            Some("info.md") => {
                let text = render::info(checkout, &board, &listed, index);
                return Ok(Entry::File(board.document(Path::new(&number.to_string()), text)));
            }
            Some("block") => render::block(checkout, &listed, index),
            Some(name) => match (
                side(name.trim_end_matches(".whole")).ok_or(Errno::NOENT)?.1,
                name.ends_with(".whole"),
            ) {
                (side, false) if !listed.file.blocks.is_empty() => {
                    listed.file.side(index, side).ok_or(Errno::NOENT)?
                }
                (side, _) => {
                    let stage = listed.file.entry.stage(side).ok_or(Errno::NOENT)?;
                    let unread = || {
                        format!(
                            "This is a submodule, or is past {} MiB. Its object is {}.\n",
                            MAX_TEXT_BYTES >> 20,
                            stage.object
                        )
                    };
                    stage.text.as_deref().map_or_else(|| unread().into_bytes(), <[u8]>::to_vec)
                }
            },
        };
        // A number keeps its text, so nothing that happens to other conflicts shows here.
        Ok(Entry::File(Document { content: content.into(), modified: board.numbers.since }))
    }

    /// Refuses a write that cannot succeed, before its bytes arrive.
    pub(super) fn admit_resolution(
        &self,
        checkout: &Checkout,
        number: Option<u64>,
    ) -> Result<Admission> {
        let real = match number {
            Some(number) => self
                .board(checkout)?
                .lock()
                .find(self, number)?
                .ok_or_else(|| stale(number))?
                .0
                .file
                .real
                .clone(),
            None => checkout.view.real().join("all"),
        };
        self.check_writable(checkout, &real)?;
        Ok(Admission::Stored)
    }

    pub(super) fn apply_resolution(
        &self,
        checkout: &Checkout,
        number: Option<u64>,
        change: Change<'_>,
    ) -> Result<()> {
        let Change::Save { content, writer, .. } = change else { return Err(only_resolutions()) };
        Ok(self.resolve(checkout, number, content, writer)?)
    }

    pub(super) fn numbers_of(&self, checkout: &Checkout) -> Vec<OsString> {
        self.current(checkout, |board| {
            board.all_numbers().map(|number| number.to_string().into()).collect()
        })
        .unwrap_or_default()
    }
}

impl Provider for Conflicts {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        match names(path)?[..] {
            [] => Ok(Entry::Folder),
            ["index.md"] => Ok(Entry::File(self.overview())),
            [checkout] => self.checkout(checkout).map(|_| Entry::FleetingFolder),
            [checkout, name @ ("index.md" | "all")] => {
                Ok(self.summary(&self.checkout(checkout)?, name))
            }
            [checkout, name] => {
                self.part(&self.checkout(checkout)?, number(name).ok_or(Errno::NOENT)?, None)
            }
            [checkout, name, part] => {
                self.part(&self.checkout(checkout)?, number(name).ok_or(Errno::NOENT)?, Some(part))
            }
            _ => Err(Errno::NOENT.into()),
        }
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        Ok(match names(path)?[..] {
            [] => self
                .unmerged_checkouts()
                .into_iter()
                .map(|(checkout, _)| checkout.name.into())
                .chain(["index.md".into()])
                .collect(),
            [checkout] => {
                [self.numbers_of(&self.checkout(checkout)?), vec!["index.md".into(), "all".into()]]
                    .concat()
            }
            _ => LISTED.map(Into::into).into(),
        })
    }

    fn admit(&self, path: &Path, _: Kind) -> Result<Admission> {
        match names(path)?[..] {
            [checkout, "all"] => self.admit_resolution(&self.checkout(checkout)?, None),
            [checkout, name, "block"] => self.admit_resolution(
                &self.checkout(checkout)?,
                Some(number(name).ok_or(Errno::NOENT)?),
            ),
            // DSH makes the folder of a conflict that has gone.
            [_, name] if let Some(number) = number(name) => Err(stale(number).into()),
            [_, name] | [_, _, name] => admit_temporary(name),
            _ => Err(only_resolutions()),
        }
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> Result<()> {
        match names(path)?[..] {
            [checkout, "all"] => self.apply_resolution(&self.checkout(checkout)?, None, change),
            [checkout, name, "block"] => self.apply_resolution(
                &self.checkout(checkout)?,
                Some(number(name).ok_or(Errno::NOENT)?),
                change,
            ),
            _ => Err(only_resolutions()),
        }
    }
}
