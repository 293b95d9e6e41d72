//! `roots/` in the tree. A missing root is left out, so that it breaks no search.

use std::ffi::OsString;
use std::path::Path;

use dsh_vfs_mount::{Admission, Change, Entry, Errno, Error, Kind, Provider, Result};

use super::{Roots, Status};
use crate::grafts;

fn users_only() -> Error {
    Error::refused(
        Errno::ROFS,
        "roots/ holds only the folders that the user has added",
        "Write inside a root, or ask the user to run `dsh-vfs root add PATH`.",
    )
}

impl Provider for Roots {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        let mut names = path.iter();
        let Some(name) = names.next() else { return Ok(Entry::Folder) };
        let view = name.to_str().and_then(|name| self.find(name).ok()).ok_or(Errno::NOENT)?.view;
        match names.as_path() {
            rest if !rest.as_os_str().is_empty() => grafts::graft(&self.boundary, &view, rest),
            _ if self.is_present(&view) => Ok(Entry::Mirror(view)),
            _ => Err(Errno::NOENT.into()),
        }
    }

    fn list(&self, _: &Path) -> Result<Vec<OsString>> {
        let present = self.list().into_iter().filter(|listed| listed.status == Status::Ok);
        Ok(present.map(|listed| listed.root.name.as_str().into()).collect())
    }

    fn admit(&self, path: &Path, _: Kind) -> Result<Admission> {
        Err(if path.iter().count() > 1 { grafts::git_file_is_ours() } else { users_only() })
    }

    fn apply(&self, _: &Path, _: Change<'_>) -> Result<()> {
        Err(users_only())
    }
}
