//! Makes sure that a lease's folder is still that lease, from the files that tie it to git.
//!
//! Without its `.git` file, git would answer for the parent, and could call the lease clean.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use dsh_vfs_mount::Boundary;

use super::record::Record;
use super::site::Site;
use crate::error::{Code, Result};
use crate::files;
use crate::git::Repository;
use crate::git::pointer::{follow, git_file_text};

/// The two files that point at each other, each with where it should lead and its text.
fn ties(Repository { top, git_folder, .. }: &Repository) -> [(PathBuf, PathBuf, Vec<u8>); 2] {
    let git_file = top.join(".git");
    let back = [git_file.as_os_str().as_bytes(), b"\n"].concat();
    [
        (git_file.clone(), git_folder.clone(), git_file_text(git_folder)),
        (git_folder.join("gitdir"), git_file, back),
    ]
}

/// Puts back real paths where git, run through the mount, has written paths in the mount.
pub(super) fn mend(boundary: &Boundary, site: &Site, record: &Record) -> Result<()> {
    for (file, _, text) in ties(&record.checkout()) {
        if follow(boundary, &file).is_some_and(|end| end.starts_with(boundary.mountpoint())) {
            site.write("mend the lease's registration", || files::replace(&file, text))?;
        }
    }
    Ok(())
}

pub(super) fn is_registered(boundary: &Boundary, checkout: &Repository) -> bool {
    let [_, (back, git_file, _)] = ties(checkout);
    follow(boundary, &back) == Some(git_file)
        && follow(boundary, &checkout.git_folder.join("commondir")).as_ref()
            == Some(&checkout.common_folder)
}

pub(super) fn is_intact(boundary: &Boundary, checkout: &Repository) -> bool {
    follow(boundary, &checkout.top.join(".git")).as_ref() == Some(&checkout.git_folder)
        && is_registered(boundary, checkout)
}

pub(super) fn check(boundary: &Boundary, site: &Site, record: &Record) -> Result<()> {
    mend(boundary, site, record)?;
    if is_intact(boundary, &record.checkout()) {
        return Ok(());
    }
    let (path, git_folder) = (record.path(), record.git_folder.display());
    Err(Code::Conflict
        .because(format!("{} is no longer tied to its git folder {git_folder}: its .git file or that folder has changed", path.display()))
        .hint(format!("Run `git worktree repair` in {}, or move the lease's folder away yourself.", record.parent.top.display())))
}

/// Makes sure that the parent's git folder is still there, and leads to no other repository.
pub(super) fn check_parent(boundary: &Boundary, parent: &Repository) -> Result<()> {
    let Repository { top, git_folder, common_folder } = parent;
    let leads_home = |folder: &PathBuf| match folder.join("commondir") {
        file if files::exists(&file) => follow(boundary, &file).as_ref() == Some(common_folder),
        _ => folder == common_folder,
    };
    if [top, git_folder, common_folder].iter().any(|folder| !files::is_real_folder(folder)) {
        let refusal =
            Code::Conflict.because(format!("its repository is no longer at {}", top.display()));
        Err(refusal.hint("Move the repository back. If it is gone for good, the user can remove the lease with --discard."))
    } else if !(leads_home(git_folder) && leads_home(common_folder)) {
        let refusal = format!(
            "the lease is no longer tied to its repository: commondir in {} leads elsewhere",
            git_folder.display()
        );
        Err(Code::Forbidden.because(refusal).hint("Remove or correct that file."))
    } else {
        Ok(())
    }
}
