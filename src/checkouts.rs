//! Checkouts: the roots and the leases, named `<root>` and `<root>@<flat-slug>`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{Boundary, View};

use crate::roots::{self, Roots};
use crate::worktrees::{self, Leases};

/// It has a folder named after each checkout.
pub const CONFLICTS_FOLDER: &str = "conflicts";

#[derive(Clone)]
pub struct Checkout {
    pub name: String,
    /// Where it is, from the top of the mount.
    pub at: PathBuf,
    pub view: Arc<View>,
}

pub struct Checkouts {
    pub roots: Arc<Roots>,
    pub leases: Arc<Leases>,
    pub boundary: Arc<Boundary>,
}

impl Checkout {
    fn at((at, view): (PathBuf, Arc<View>)) -> Self {
        let names: Vec<_> = at.iter().skip(1).map(|name| name.to_string_lossy()).collect();
        Self { name: names.join("@"), at, view }
    }
}

impl Checkouts {
    pub fn all(&self) -> Vec<Checkout> {
        self.roots.views().into_iter().chain(self.leases.views()).map(Checkout::at).collect()
    }

    pub fn named(&self, name: &str) -> Option<Checkout> {
        let at = match name.split_once('@') {
            Some((root, slug)) => Path::new(worktrees::FOLDER).join(root).join(slug),
            None => Path::new(roots::FOLDER).join(name),
        };
        self.all().into_iter().find(|checkout| checkout.at == at)
    }

    /// The checkout at or above a path of the tree, and the rest of that path.
    pub fn around<'a>(&self, path: &'a Path) -> Option<(Checkout, &'a Path)> {
        self.all()
            .into_iter()
            .find_map(|checkout| path.strip_prefix(&checkout.at).ok().map(|rest| (checkout, rest)))
    }

    /// The innermost checkout that holds an absolute path, real or in the mount, and the rest of it.
    pub fn holding(&self, path: &Path) -> Option<(Checkout, PathBuf)> {
        let path = self.boundary.resolve(path).ok()?;
        if let Ok(inside) = path.strip_prefix(self.boundary.mountpoint()) {
            let by_name = || {
                Some((
                    self.named(
                        inside.strip_prefix(CONFLICTS_FOLDER).ok()?.iter().next()?.to_str()?,
                    )?,
                    PathBuf::new(),
                ))
            };
            return self
                .around(inside)
                .map(|(checkout, rest)| (checkout, rest.to_owned()))
                .or_else(by_name);
        }
        let holders = self.all().into_iter().filter_map(|checkout| {
            Some((path.strip_prefix(checkout.view.real()).ok()?.to_owned(), checkout))
        });
        holders
            .min_by_key(|(rest, _)| rest.as_os_str().len())
            .map(|(rest, checkout)| (checkout, rest))
    }
}
