//! The names in a root or a lease that are ours to answer, in place of the disk.

use std::path::Path;

use dsh_vfs_mount::{Boundary, Document, Entry, Errno, Error, Result, View};

use crate::git::pointer;

/// In a lease, an unlisted name for the repository's common git folder.
pub const GIT_ALIAS: &str = ".dsh-git";

/// A `.git` file whose relative path leaves the checkout would lead astray in the tree, so it is
/// shown with the real path.
pub fn graft(boundary: &Boundary, view: &View, path: &Path) -> Result<Entry> {
    let file = view.real().join(path);
    let is_relative =
        path.ends_with(".git") && pointer::read(&file).is_some_and(|written| written.is_relative());
    let end = is_relative.then(|| pointer::follow(boundary, &file)).flatten();
    let outside =
        end.filter(|end| !end.starts_with(view.real()) && !boundary.hides(end) && end.is_dir());
    git_file(&file, &outside.ok_or(Errno::NOENT)?)
}

/// Stands in for the real `.git` file, and leads to `git_folder`.
pub fn git_file(real: &Path, git_folder: &Path) -> Result<Entry> {
    let modified = real.symlink_metadata()?.modified()?;
    Ok(Entry::File(Document { content: pointer::git_file_text(git_folder).into(), modified }))
}

pub fn git_file_is_ours() -> Error {
    Error::refused(
        Errno::ROFS,
        "this .git file is shown with a path that works in the tree, and differs from the real one",
        "Leave it as it is. The user can change the real file.",
    )
}
