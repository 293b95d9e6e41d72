//! `roots/` in the tree. A missing root is left out, so that it breaks no search.

use std::ffi::OsString;
use std::path::Path;

use dsh_vfs_mount::{Admission, Change, Entry, Errno, Error, Kind, Provider, Result};

use super::{Roots, Status};

fn users_only() -> Error {
    Error::refused(
        Errno::ROFS,
        "roots/ holds only the folders that the user has added",
        "Write inside a root, or ask the user to run `dsh-vfs root add PATH`.",
    )
}

impl Provider for Roots {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        if path.as_os_str().is_empty() {
            return Ok(Entry::Folder);
        }
        let live = path.to_str().and_then(|name| self.find(name).ok());
        let present = live.filter(|live| self.is_present(&live.view));
        Ok(Entry::Mirror(present.ok_or(Errno::NOENT)?.view))
    }

    fn list(&self, _: &Path) -> Result<Vec<OsString>> {
        let present = self.list().into_iter().filter(|listed| listed.status == Status::Ok);
        Ok(present.map(|listed| listed.root.name.as_str().into()).collect())
    }

    fn admit(&self, _: &Path, _: Kind) -> Result<Admission> {
        Err(users_only())
    }

    fn apply(&self, _: &Path, _: Change<'_>) -> Result<()> {
        Err(users_only())
    }
}
