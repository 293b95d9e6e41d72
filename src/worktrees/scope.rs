//! Which root, repository and lease a call means, and whether we may work there.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::record::{Phase, Record};
use super::{Leases, Slug, identity};
use crate::error::{Code, Result};
use crate::git::Repository;
use crate::roots::Root;

/// Where a call comes from. A named root wins over the working folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Scope {
    pub root: Option<String>,
    pub cwd: Option<PathBuf>,
}

/// The root that a call means, and the real folder and the lease in it where the caller is.
struct Position {
    root: Root,
    folder: PathBuf,
    lease: Option<Record>,
}

impl Leases {
    fn position(&self, scope: &Scope) -> Result<Option<Position>> {
        let here = scope
            .cwd
            .as_deref()
            .filter(|cwd| cwd.is_absolute())
            .and_then(|cwd| self.position_of(cwd));
        let Some(name) = &scope.root else { return Ok(here) };
        let root = self.roots.named(name)?;
        let inside = here.filter(|here| here.root == root);
        Ok(inside.or(Some(Position { folder: root.path.clone(), root, lease: None })))
    }

    fn position_of(&self, cwd: &Path) -> Option<Position> {
        let cwd = self.boundary.resolve(cwd).ok()?;
        let (named, folder) = match cwd.strip_prefix(self.boundary.mountpoint()) {
            Err(_) => (None, cwd.clone()),
            Ok(inside) => {
                let root = self.roots.named(inside.iter().nth(1)?.to_str()?).ok()?;
                (Some(root.clone()), self.boundary.real_path(inside).unwrap_or(root.path))
            }
        };
        let leases = self
            .records
            .matching(|record| record.phase == Phase::Live && folder.starts_with(record.path()));
        let lease = leases.into_iter().max_by_key(|record| record.parent.top.as_os_str().len());
        let root = lease
            .as_ref()
            .and_then(|lease| self.roots.at(&lease.root))
            .or(named)
            .or_else(|| self.roots.around(&folder))?;
        // A shell that was in a lease when it was released is now somewhere in the git folder.
        let folder = folder.iter().take_while(|name| *name != ".git").collect();
        Some(Position { root, folder, lease })
    }

    /// The root and the repository for a new lease, and the checkout whose `HEAD` is the caller's.
    pub(super) fn locate(&self, scope: &Scope) -> Result<(Root, Repository, Repository)> {
        let Position { root, folder, lease } = self.position(scope)?.ok_or_else(|| {
            Code::Invalid
                .because("the working folder is in no root")
                .hint("Run this inside a root, or give --root NAME.")
        })?;
        if root.read_only {
            return Err(read_only(&root));
        }
        if let Some(lease) = lease {
            identity::check(&self.boundary, &self.site_of(&lease)?, &lease)?;
            return Ok((root, lease.parent.clone(), lease.checkout()));
        }
        let shown = folder.display();
        let parent = Repository::discover(&folder).map_err(|cause| {
            Code::Invalid
                .because(format!("{shown} is in no git checkout ({cause})"))
                .hint("Run this inside a repository.")
        })?;
        if !folder.starts_with(&parent.top) || !parent.git_folder.starts_with(&parent.common_folder)
        {
            let refusal = format!(
                "core.worktree or the git folder of {shown} leads to another checkout, {}",
                parent.top.display()
            );
            return Err(Code::Forbidden.because(refusal).hint("Correct the repository's config."));
        }
        Ok((root, parent.clone(), parent))
    }

    /// A repository's top and git folder must be in writable roots, or as the user last saw them.
    pub(super) fn check_access(&self, repository: &Repository) -> Result<()> {
        for path in [&repository.top, &repository.common_folder] {
            let is_allowed = match self.roots.around(path) {
                Some(root) if root.read_only => return Err(read_only(&root)),
                _ if self.boundary.hides(path) => false,
                Some(_) => true,
                None => self.trust.knows(repository)?,
            };
            if !is_allowed {
                let (top, path) = (repository.top.display(), path.display());
                return Err(Code::Forbidden
                    .because(format!("the repository at {top} needs {path}, which is outside every root"))
                    .hint("The user can add it as a root, or run `dsh-vfs worktree create` there from their own shell."));
            }
        }
        Ok(())
    }

    /// The records in the scope's root. With no root to go by, those of all roots.
    pub(super) fn within(
        &self,
        scope: &Scope,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Vec<Record>> {
        let here = self.position(scope)?;
        // Roots may be nested, or be several folders of one repository.
        let is_near = |record: &Record| {
            here.as_ref().is_none_or(|here| {
                record.root == here.root.path
                    || here.folder.starts_with(&record.parent.top) && scope.root.is_none()
            })
        };
        Ok(self.records.matching(|record| is_wanted(record) && is_near(record)))
    }

    /// The latest record with this slug. It must be clear which root's is meant.
    pub(super) fn choose(
        &self,
        scope: &Scope,
        slug: &Slug,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<Record>> {
        let mut found = self.within(scope, |record| record.slug == *slug && is_wanted(record))?;
        if let Some(here) = self
            .position(scope)?
            .filter(|here| found.iter().any(|record| record.root == here.root.path))
        {
            found.retain(|record| record.root == here.root.path);
        }
        if found.iter().any(|record| record.root != found[0].root) {
            return Err(Code::Invalid
                .because(format!("several roots have a lease {slug}"))
                .hint("Give --root NAME."));
        }
        Ok(found.into_iter().max_by_key(|record| record.removal().map(|removal| removal.at)))
    }
}

fn read_only(root: &Root) -> crate::error::Error {
    Code::ReadOnly
        .because(format!("the root {} is read-only", root.name))
        .hint(format!("The user can run `dsh-vfs root set {} --writable`.", root.name))
}
