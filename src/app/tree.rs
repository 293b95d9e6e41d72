//! The whole tree: the features' folders, with the URL names added.
//!
//! Stock DSH resolves `conflict://3` to `<cwd>/conflict:/3`. So each scheme is an unlisted folder
//! at the top of the mount and of every checkout, and the checkout gives the context.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{Admission, Change, Entry, Graft, Kind, Provider, Routes};

use crate::checkouts::{Checkout, Checkouts};
use crate::conflicts::Conflicts;
use crate::error::{Code, Result};
use crate::git::path_from;
use crate::grafts::GIT_ALIAS;
use crate::urls::{SCHEMES, Scheme, Url};

const FILE_SUFFIX: &str = ":conflicts";

/// Whether a name that is missing in a checkout may be ours.
fn is_url_name(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.ends_with(FILE_SUFFIX.as_bytes())
        || name
            .strip_suffix(b":")
            .is_some_and(|name| SCHEMES.iter().any(|scheme| scheme.as_bytes() == name))
}

pub fn graft_of(name: &OsStr) -> Option<Graft> {
    if is_url_name(name) {
        return Some(Graft::WhereMissing);
    }
    match name.to_str()? {
        ".git" => Some(Graft::OverFile),
        GIT_ALIAS => Some(Graft::WhereMissing),
        _ => None,
    }
}

/// The tree, with the URL names added.
pub struct Tree {
    pub routes: Routes,
    pub checkouts: Arc<Checkouts>,
    pub conflicts: Arc<Conflicts>,
    pub schemes: Vec<(&'static str, Arc<dyn Scheme>)>,
}

impl Tree {
    /// The path in the mount of any URL, for a caller in `cwd`.
    pub fn locate(&self, text: &str, cwd: &Path) -> Result<PathBuf> {
        let in_tree = match text.strip_suffix(FILE_SUFFIX) {
            Some(file) => {
                let absent =
                    || Code::NotFound.because(format!("{file} is no file in a root or a lease"));
                let (checkout, rest) =
                    self.checkouts.holding(&cwd.join(file)).ok_or_else(absent)?;
                self.conflicts.of_file(&checkout, &rest).map_err(|_| absent())?;
                let mut path = checkout.at.join(rest).into_os_string();
                path.push(FILE_SUFFIX);
                path.into()
            }
            None => {
                let url = Url::parse(text)?;
                let unserved = || {
                    Code::NotFound
                        .because(format!("this dsh-vfs does not serve {}:// URLs", url.scheme))
                };
                let context = self.checkouts.holding(cwd).map(|(checkout, _)| checkout);
                self.scheme(url.scheme).ok_or_else(unserved)?.locate(context.as_ref(), &url)?
            }
        };
        Ok(self.checkouts.boundary.mountpoint().join(in_tree))
    }

    fn scheme(&self, name: &str) -> Option<&dyn Scheme> {
        self.schemes.iter().find(|(known, _)| *known == name).map(|(_, scheme)| &**scheme)
    }

    fn route<'a>(&self, path: &'a Path) -> Option<(&dyn Scheme, Option<Checkout>, &'a Path)> {
        path.iter().find(|name| is_url_name(name))?;
        let (context, rest) = self
            .checkouts
            .around(path)
            .map_or((None, path), |(checkout, rest)| (Some(checkout), rest));
        let mut names = rest.iter();
        Some((self.scheme(names.next()?.to_str()?.strip_suffix(':')?)?, context, names.as_path()))
    }
}

impl Provider for Tree {
    fn lookup(&self, path: &Path) -> dsh_vfs_mount::Result<Entry> {
        let file = path.as_os_str().as_encoded_bytes().strip_suffix(FILE_SUFFIX.as_bytes());
        if let Some((checkout, file)) = file.and_then(|file| self.checkouts.around(path_from(file)))
        {
            return self.conflicts.of_file(&checkout, file);
        }
        match self.route(path) {
            Some((.., rest)) if rest.as_os_str().is_empty() => Ok(Entry::FleetingFolder),
            Some((scheme, context, rest)) => scheme.lookup(context.as_ref(), rest),
            None => self.routes.lookup(path),
        }
    }

    fn list(&self, path: &Path) -> dsh_vfs_mount::Result<Vec<OsString>> {
        self.route(path).map_or_else(
            || self.routes.list(path),
            |(scheme, context, rest)| scheme.list(context.as_ref(), rest),
        )
    }

    fn admit(&self, path: &Path, kind: Kind) -> dsh_vfs_mount::Result<Admission> {
        match self.route(path) {
            Some((scheme, context, rest)) => scheme.admit(context.as_ref(), rest),
            // It gets the refusal of any generated file.
            None if path.file_name().is_some_and(is_url_name) => {
                self.routes.admit(Path::new(""), kind)
            }
            None => self.routes.admit(path, kind),
        }
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> dsh_vfs_mount::Result<()> {
        self.route(path).map_or_else(
            || self.routes.apply(path, change),
            |(scheme, context, rest)| scheme.apply(context.as_ref(), rest, change),
        )
    }
}
