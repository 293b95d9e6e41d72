//! Where a run's steps work: a folder of the user's, or a lease of its own.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::Runs;
use super::live::Live;
use super::record::{Run, RunLease};
use crate::error::{Code, Context, Result};
use crate::files;
use crate::roots::LEASE_POOL;
use crate::worktrees::{self, Caller, Lease, NewLease, Scope};

impl Runs {
    /// Where a path leads on disk. `None` for a virtual one.
    pub(super) fn real_path(&self, path: &Path) -> Option<PathBuf> {
        let resolved = self.boundary.resolve(path).ok()?;
        match resolved.strip_prefix(self.boundary.mountpoint()) {
            Ok(in_tree) => self.boundary.resolve(&self.boundary.real_path(in_tree)?).ok(),
            Err(_) => Some(resolved),
        }
    }

    pub(super) fn checked_workspace(&self, given: &Path) -> Result<PathBuf> {
        let refusal = |why: &str| {
            Code::Invalid.because(format!("{} cannot be the workspace: {why}", given.display()))
        };
        if !given.is_absolute() {
            return Err(refusal("it is not an absolute path"));
        }
        let workspace = self.boundary.resolve(given).ok().filter(|it| it.is_dir());
        let workspace = workspace.ok_or_else(|| refusal("there is no such folder"))?;
        let state = self.boundary.resolve(self.state.path()).context("locate the state folder")?;
        match state.starts_with(&workspace) || workspace.starts_with(&state) {
            true => {
                Err(refusal("a step could write to the state folder, and so approve its own gates")
                    .hint("Start the run in a project, or give --workspace."))
            }
            false => Ok(workspace),
        }
    }

    /// DSH's sandbox lets a step write to its whole workspace. Only the mount can refuse a part.
    pub(super) fn check_writable(&self, workspace: &Path) -> Result<()> {
        let is_real = !workspace.starts_with(self.boundary.mountpoint());
        match self.roots.read_only_overlapping(workspace).filter(|_| is_real) {
            None => Ok(()),
            Some(root) => Err(Code::ReadOnly
                .because(format!("a step in {} could write to the read-only root {}", workspace.display(), root.name))
                .hint("Give the workspace by its path in the tree, where that root stays read-only. `dsh-vfs root add` puts it there.")),
        }
    }

    /// The folder of a lease that answers to the one it was made from.
    fn workspace_in(&self, lease: &Lease, source: &Path) -> PathBuf {
        let (top, source) =
            (lease.mount_path.as_ref().unwrap_or(&lease.path), self.real_path(source));
        let repository = lease.path.ancestors().nth(Path::new(LEASE_POOL).iter().count() + 1);
        let inside =
            source.as_ref().zip(repository).and_then(|(it, around)| it.strip_prefix(around).ok());
        top.iter()
            .chain(
                inside
                    .filter(|it| files::is_real_folder(&lease.path.join(it)))
                    .into_iter()
                    .flatten(),
            )
            .collect()
    }

    /// The run's lease, which is made if there is none, and its workspace in that.
    fn acquire(&self, slug: &str, source: &Path, caller: Caller) -> Result<(PathBuf, Lease)> {
        let (cwd, owner) = (Some(source.to_owned()), Some("run".into()));
        let new = NewLease { slug: slug.into(), cwd, owner, ..NewLease::default() };
        let lease = self.leases.acquire(new, caller)?.lease;
        Ok((self.workspace_in(&lease, source), lease))
    }

    pub(super) fn lease_for(&self, id: &str, source: PathBuf) -> Result<(PathBuf, RunLease)> {
        let (inside, lease) =
            self.acquire(id, &source, Caller::User).map_err(|error| match error.code {
                Code::Invalid => {
                    error.hint("A worktree needs a workspace that is a git checkout in a root.")
                }
                _ => error,
            })?;
        Ok((inside, RunLease { slug: id.into(), branch: lease.branch, source, kept: None }))
    }

    /// A new lease would lack what the earlier steps made.
    fn check_still_there(&self, RunLease { slug, source, .. }: &RunLease) -> Result<()> {
        let leases = self.leases.list_quickly(&Scope { root: None, cwd: Some(source.clone()) })?;
        if leases.iter().any(|lease| lease.slug.to_string() == *slug) {
            return Ok(());
        }
        Err(Code::Conflict.because("its lease is gone").hint(format!(
            "In {}, run `dsh-vfs worktree restore {slug}` to have the earlier steps' work back, \
             or `dsh-vfs worktree create {slug}` to do without. Then resume the run.",
            source.display()
        )))
    }

    /// Roots and leases may have changed while the run was at rest.
    pub(super) fn hold_workspace(&self, live: &Live) -> Result<Option<File>> {
        let run = live.stored();
        let Some(own) = run.lease else {
            return self.check_writable(&run.workspace).map(|()| None);
        };
        if !run.attempts.is_empty() && own.kept != Some(false) {
            self.check_still_there(&own)?;
        }
        let (inside, lease) = self.acquire(&own.slug, &own.source, Caller::Api)?;
        live.change(|run| {
            (run.workspace, run.lease) = (inside, Some(RunLease { kept: None, ..own }))
        })?;
        Ok(worktrees::hold(&lease))
    }

    /// For a run that has ended. Returns whether its lease, if it has one, was kept.
    pub(super) fn clear_up(&self, live: &Live, run: &Run) -> Option<bool> {
        _ = files::delete(&live.snapshots_folder());
        let lease = run.lease.clone()?;
        let scope = Scope { root: None, cwd: Some(lease.source) };
        let Ok(released) = self.leases.release(&scope, &lease.slug, Caller::Api) else {
            return Some(true);
        };
        // What git ignores is no work to a lease, but it may be the very thing that the run made.
        let made_some = !released.kept && !released.ignored.is_empty();
        Some(released.kept || made_some && self.leases.restore(&scope, &lease.slug, None).is_ok())
    }
}
