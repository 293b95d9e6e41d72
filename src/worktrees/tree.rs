//! `worktrees/` in the tree: `mkdir` acquires a lease, and `rmdir` releases it.

use std::ffi::OsString;
use std::path::Path;

use dsh_vfs_mount::{Admission, Change, Entry, Errno, Error, Kind, Provider, Result};

use super::views::Shown;
use super::{Caller, FOLDER, Leases, NewLease, Scope, identity};
use crate::grafts::{self, GIT_ALIAS};
use crate::roots::Status;

/// The root and the flat slug of `<root>/<flat-slug>`.
fn lease_name(path: &Path) -> Result<(Option<String>, String)> {
    match path.iter().map(|name| name.to_string_lossy().into_owned()).collect::<Vec<_>>().as_slice()
    {
        [root, slug] if !crate::staging::is_dshs_folder(slug) => {
            Ok((Some(root.clone()), slug.replace('+', "/")))
        }
        [_, _, _, ..] => Err(grafts::git_file_is_ours()),
        _ => Err(only_leases()),
    }
}

fn only_leases() -> Error {
    Error::refused(
        Errno::ROFS,
        "worktrees/ holds only leases",
        "Run `mkdir worktrees/<root>/<slug>` to get one, and write inside it.",
    )
}

impl Leases {
    /// Git's folder lies outside a sandbox's workspace, so `.git` leads to it through the lease.
    fn git_entry(
        &self,
        Shown { record, view, git_alias, .. }: Shown,
        path: &Path,
    ) -> Result<Entry> {
        match git_alias {
            Some(alias) if path == Path::new(GIT_ALIAS) => Ok(Entry::Mirror(alias)),
            Some(_)
                if path == Path::new(".git")
                    && identity::is_intact(&self.boundary, &record.checkout()) =>
            {
                let name = record.git_folder.file_name().unwrap_or_default();
                grafts::git_file(
                    &view.real().join(path),
                    &Path::new(GIT_ALIAS).join("worktrees").join(name),
                )
            }
            _ => grafts::graft(&self.boundary, &view, path),
        }
    }
}

impl Provider for Leases {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        let is_root = |name: &str| self.roots.named(name).is_ok();
        match self.views.around(&Path::new(FOLDER).join(path)) {
            Some((shown, rest)) if !rest.as_os_str().is_empty() => self.git_entry(shown, rest),
            Some((shown, _)) if shown.view.is_present() => Ok(Entry::Mirror(shown.view)),
            None if path.to_str().is_some_and(|name| name.is_empty() || is_root(name)) => {
                Ok(Entry::Folder)
            }
            _ => Err(Errno::NOENT.into()),
        }
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        if !path.as_os_str().is_empty() {
            return Ok(self.views.names_in(&Path::new(FOLDER).join(path)));
        }
        let present = self.roots.list().into_iter().filter(|listed| listed.status == Status::Ok);
        Ok(present.map(|listed| listed.root.name.as_str().into()).collect())
    }

    fn admit(&self, path: &Path, kind: Kind) -> Result<Admission> {
        lease_name(path)?;
        if kind == Kind::Folder { Ok(Admission::Stored) } else { Err(only_leases()) }
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> Result<()> {
        let (root, slug) = lease_name(path)?;
        match change {
            Change::CreateFolder => {
                self.acquire(NewLease { root, slug, ..NewLease::default() }, Caller::Tree)?;
                Ok(())
            }
            Change::Remove(_) => {
                match self.release(&Scope { root, cwd: None }, &slug, Caller::Tree)? {
                    released if released.kept => {
                        Err(released.refusal().with_errno(Errno::NOTEMPTY))
                    }
                    _ => Ok(()),
                }
            }
            _ => Err(only_leases()),
        }
    }
}
