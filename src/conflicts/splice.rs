//! Writes resolutions into working files. All of a write is checked before any file changes.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Conflicts;
use super::board::{Board, Listed};
use super::file::{ConflictedFile, Side};
use super::numbers::{self, PathNumbers};
use super::resolution::{MAX_EXPANDED_BYTES, check_content, directives, expand, whole_choice};
use super::staged::{Outcome, Staged};
use crate::checkouts::Checkout;
use crate::error::{Code, Context, Error, Result};
use crate::files::{Stamp, stamp};
use crate::git::{GitConfig, path_from};

/// How many of the latest writes can still be replaced by their writer.
const KEPT_COMMITS: usize = 16;
const SYMLINK: u32 = 0o120000;
const SUBMODULE: u32 = 0o160000;

/// A write that we have made, kept so that a later one on the same open file can replace it.
pub struct Commit {
    writer: u64,
    pub resolved: BTreeSet<u64>,
    /// Each file and its numbers before, and its stamp after.
    files: BTreeMap<PathBuf, (Listed, PathNumbers, Stamp)>,
}

pub fn stale(number: u64) -> Error {
    Code::Invalid
        .because(format!(
            "there is no conflict {number}: the number is wrong, or it is resolved, or stale because its text has changed"
        ))
        .hint("Read the checkout's index.md under conflicts/ for the current numbers.")
}

impl Conflicts {
    /// Resolves one conflict, or with no number as a write to `all` says.
    pub(super) fn resolve(
        &self,
        checkout: &Checkout,
        number: Option<u64>,
        content: &[u8],
        writer: u64,
    ) -> Result<()> {
        check_content(content)?;
        let board = self.board(checkout)?;
        // One writer at a time, since nested roots show the same files.
        let (writing, mut board) = (self.writing.lock(), board.lock());
        let earlier = board
            .commits
            .iter()
            .find(|commit| commit.writer == writer)
            .map(|commit| commit.files.clone())
            .unwrap_or_default();
        if let Some(path) =
            earlier.iter().find_map(|(path, (.., after))| (stamp(path) != *after).then_some(path))
        {
            return Err(changed_meanwhile(path));
        }
        let mut files: BTreeMap<PathBuf, Listed> = match number {
            Some(number) => board
                .find(self, number)?
                .into_iter()
                .map(|(listed, _)| (listed.file.real.clone(), listed))
                .collect(),
            None => board.refresh(self).map(|()| board.files.clone())?,
        };
        files.extend(earlier.iter().map(|(path, (before, ..))| (path.clone(), before.clone())));

        let open: BTreeSet<u64> =
            files.values().flat_map(|listed| listed.numbers.iter().copied()).collect();
        let chosen =
            match (number, number.is_none().then(|| directives(content)).transpose()?.flatten()) {
                (Some(number), _) => BTreeMap::from([(number, content)]),
                (None, Some(chosen)) => chosen,
                (None, None) if open.is_empty() => {
                    return Err(Code::Invalid
                        .because("there is no conflict to resolve")
                        .hint("Read index.md."));
                }
                (None, None)
                    if let Some(unclear) = files
                        .values()
                        .find(|listed| listed.file.is_unclear && !listed.numbers.is_empty()) =>
                {
                    let refusal = format!(
                        "conflict {} replaces a whole file that may hold other work",
                        unclear.numbers[0]
                    );
                    return Err(Code::Invalid.because(refusal).hint(
                        "Mend its markers, or write @ours, @theirs or @delete to its own block.",
                    ));
                }
                (None, None) => open.iter().map(|number| (*number, content)).collect(),
            };
        chosen.keys().try_for_each(|number| {
            if open.contains(number) { Ok(()) } else { Err(stale(*number)) }
        })?;
        files.retain(|path, listed| {
            earlier.contains_key(path)
                || listed.numbers.iter().any(|number| chosen.contains_key(number))
        });
        let room = Cell::new(MAX_EXPANDED_BYTES);
        let outcomes = files
            .values()
            .map(|listed| self.plan(checkout, &board, listed, &chosen, &room))
            .collect::<Result<Vec<_>>>()?;

        let mut commit =
            Commit { writer, resolved: chosen.keys().copied().collect(), files: BTreeMap::new() };
        let expected = |listed: &Listed| {
            earlier.get(&listed.file.real).map_or(listed.file.stamp, |(.., after)| *after)
        };
        let staged = files
            .values()
            .zip(outcomes)
            .map(|(listed, outcome)| Staged::new(&listed.file.real, outcome))
            .collect::<Result<Vec<_>>>()?;
        if let Some(listed) =
            files.values().find(|listed| stamp(&listed.file.real) != expected(listed))
        {
            return Err(changed_meanwhile(&listed.file.real));
        }
        let published = files.values().zip(staged).try_for_each(|(listed, staged)| {
            let (real, key) = (&listed.file.real, numbers::key(&listed.file.real));
            staged.publish().context(format_args!("replace {}", real.display()))?;
            let before = earlier
                .get(real)
                .map(|(_, numbers, _)| numbers)
                .or(board.numbers.paths.get(&key))
                .cloned()
                .unwrap_or_default();
            let file = ConflictedFile::load(real.clone(), listed.file.entry.clone());
            let mut after = before.clone();
            after.conflicts.retain(|conflict| !chosen.contains_key(&conflict.number));
            after.settled_as = after.conflicts.is_empty().then(|| numbers::version(&file));
            // Which blocks are gone shows in the file, unless some are alike.
            board.numbers.is_unsaved |= file.whole_because.is_some() || before.has_twins();
            board.numbers.paths.insert(key, after);
            commit.files.insert(real.clone(), (listed.clone(), before, file.stamp));
            board.take_in(file, listed.top.clone());
            Ok(())
        });
        board.commits.retain(|other| other.writer != writer);
        board.commits.truncate(KEPT_COMMITS - 1);
        board.commits.push_front(commit);
        let saved = board.save();
        drop((board, writing));
        // `git add` reads as many bytes as `lstat` tells it, so that must not lag.
        self.changes.report_real_files(files.into_keys().collect());
        published.and(saved)
    }

    fn plan(
        &self,
        checkout: &Checkout,
        board: &Board,
        listed: &Listed,
        chosen: &BTreeMap<u64, &[u8]>,
        room: &Cell<usize>,
    ) -> Result<Outcome> {
        let file = &listed.file;
        self.check_writable(checkout, &file.real)?;
        let about = |number: u64, error: Error| {
            let path = file.real.strip_prefix(checkout.view.real()).unwrap_or(&file.real).display();
            Error { message: format!("conflict {number} in {path}: {error}"), ..error }
        };
        let mut choices = listed
            .numbers
            .iter()
            .enumerate()
            .filter_map(|(index, number)| Some((index, *number, *chosen.get(number)?)));
        if file.blocks.is_empty() {
            let (_, number, content) =
                choices.next().ok_or_else(|| changed_meanwhile(&file.real))?;
            return whole_choice(content)
                .and_then(|side| self.whole_side(board, listed, side))
                .map_err(|error| about(number, error));
        }
        let (mut text, mut end) = (Vec::with_capacity(file.text.len()), 0);
        for (index, number, content) in choices {
            let whole = &file.blocks[index].whole;
            text.extend_from_slice(&file.text[end..whole.start]);
            text.extend(expand(file, index, content, room).map_err(|error| about(number, error))?);
            end = whole.end;
        }
        text.extend_from_slice(&file.text[end..]);
        let mode = file
            .real
            .symlink_metadata()
            .context(format_args!("examine {}", file.real.display()))?
            .permissions();
        Ok(Outcome::File(text, mode))
    }

    /// A side as git would check it out. Choosing one that lacks the file deletes it.
    fn whole_side(
        &self,
        board: &Board,
        Listed { file, top, .. }: &Listed,
        side: Option<Side>,
    ) -> Result<Outcome> {
        let stage = side.and_then(|side| file.entry.stage(side));
        let found = file.real.symlink_metadata().ok();
        if stage.is_some_and(|stage| stage.mode == SUBMODULE)
            || found.as_ref().is_some_and(fs::Metadata::is_dir)
        {
            let refusal = Code::Invalid.because("it is a submodule or a folder");
            return Err(refusal.hint("Put it as it should be with git, and run `git add` on it."));
        }
        let Some(stage) = stage else { return Ok(Outcome::Deleted) };
        let repository =
            &board.repositories.get(top).ok_or_else(|| changed_meanwhile(top))?.repository;
        if stage.mode == SYMLINK {
            return Ok(Outcome::Link(
                path_from(&repository.git().args(["cat-file", "blob", &stage.object]).run()?)
                    .to_owned(),
            ));
        }
        let config = GitConfig::load(repository)?;
        self.trust.check_commands(repository, &config)?;
        let git = repository
            .git()
            .confined(crate::git::Confinement::to(vec![repository.common_folder.clone()]))
            .with_commands(&config);
        let text = git
            .args(["cat-file", "--filters", "--path"])
            .args([&file.entry.path])
            .args([&stage.object])
            .run()?;
        let mode =
            found.filter(fs::Metadata::is_file).map_or(0o644, |found| found.permissions().mode())
                & 0o666;
        let execute = if stage.mode & 0o100 != 0 { (mode & 0o444) >> 2 } else { 0 };
        Ok(Outcome::File(text, Permissions::from_mode(mode | execute)))
    }

    pub(super) fn check_writable(&self, checkout: &Checkout, real: &Path) -> Result<()> {
        if self.boundary.hides(real) || self.boundary.check_move(&checkout.view, real).is_err() {
            let refusal =
                Code::ReadOnly.because(format!("{} is in a read-only root", real.display()));
            return Err(refusal.hint("Ask the user to resolve it, or to run `dsh-vfs root set` on that root with `--writable`."));
        }
        Ok(())
    }
}

fn changed_meanwhile(path: &Path) -> Error {
    Code::Conflict
        .because(format!("{} changed meanwhile, so the block is stale", path.display()))
        .hint("Read it again, and repeat the write.")
}
