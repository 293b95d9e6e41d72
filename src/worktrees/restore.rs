//! Bringing a removed lease back. Each step can be repeated, so a crash only delays it.

use std::fs;
use std::io;
use std::path::Path;

use jiff::Timestamp;

use super::bin::empty_bin;
use super::create::{Acquired, PRISTINE_INDEX};
use super::record::{Cause, Phase, Record, Removal};
use super::setup::Setup;
use super::site::{Lock, Site};
use super::{Caller, Leases, Scope, Slug, spares};
use crate::error::{Code, Result};
use crate::files;
use crate::git::Repository;
use crate::git::pointer;

/// A restore that a crash cut short counts as not yet made.
fn removal_of(record: &Record) -> Option<&Removal> {
    match &record.phase {
        Phase::Restoring(removal) => Some(removal),
        _ => record.removal(),
    }
}

impl Leases {
    /// Restores the latest removed lease with this slug, or the one with this id.
    pub fn restore(&self, scope: &Scope, slug: &str, id: Option<&str>) -> Result<Acquired> {
        let slug = Slug::from_flat(slug)?;
        let removed =
            |record: &Record| removal_of(record).is_some() && id.is_none_or(|id| id == record.id);
        let was_live = |record: &Record| {
            removed(record) && removal_of(record).is_some_and(|r| r.cause != Cause::Interrupted)
        };
        let record = self.choose(scope, &slug, was_live)?.or(self.choose(scope, &slug, removed)?);
        let unknown = || {
            Code::NotFound
                .because(format!("there is no removed lease {slug}"))
                .hint("Run `dsh-vfs worktree list --removed`.")
        };
        let record = record.ok_or_else(unknown)?;
        let site = self.site_of(&record)?;
        self.checked_config(&record.parent)?;
        let lock = site.lock_slug(&slug)?;
        let stock = site.lock_stock()?;
        let mut record = self.records.get(&record.id).ok_or_else(unknown)?;
        let removal = removal_of(&record).ok_or_else(unknown)?.clone();
        if !record.is_halfway() {
            self.check_restorable(&site, &record, &removal)?;
        }

        record.phase = Phase::Restoring(removal.clone());
        self.records.save(&record)?;
        drop(stock);
        let restored = self.finish_restoring(&site, &lock, record, &removal);
        drop(lock);
        self.show_changes(Caller::Api);
        let mut restored = restored?;
        if id.is_none() && matches!(self.choose(scope, &slug, was_live), Ok(Some(_))) {
            restored.warnings.push(format!(
                "this is the latest {slug}. `dsh-vfs worktree list --removed` has the --id of an earlier one"
            ));
        }
        Ok(restored)
    }

    fn check_restorable(&self, site: &Site, record: &Record, removal: &Removal) -> Result<()> {
        let (slug, path) = (&record.slug, record.path());
        let is_rival = |other: &Record| {
            other.is_in_place()
                && other.slug == *slug
                && (other.root == record.root || other.path() == path)
        };
        let tip = site
            .git(&site.parent)
            .args(["rev-parse", "--verify", "--quiet", &slug.branch_ref()])
            .answer()?;
        let (message, hint) = if !self.records.matching(is_rival).is_empty() {
            (
                format!("there is a lease {slug} again"),
                "Release that one, and restore this one by its --id.",
            )
        } else if let Some(taken) =
            [&path, &record.git_folder].into_iter().find(|path| files::exists(path))
        {
            (format!("{} is in the way", taken.display()), "Move it away.")
        } else if tip.is_some() && tip != removal.tip {
            (
                format!("the branch {} exists again, at another commit", slug.branch()),
                "Rename that branch.",
            )
        } else if !files::exists(&site.bin(&record.id).git_folder.join("HEAD")) {
            (
                format!("what was kept of {slug} is gone from {}", site.shelf.display()),
                "Create the lease afresh.",
            )
        } else {
            return Ok(());
        };
        Err(Code::Conflict.because(message).hint(hint))
    }

    /// A restore that fails is taken back, so that it blocks nothing and can be tried again.
    pub(super) fn finish_restoring(
        &self,
        site: &Site,
        lock: &Lock,
        record: Record,
        removal: &Removal,
    ) -> Result<Acquired> {
        let restored = self.put_back(site, lock, record.clone(), removal);
        if restored.is_err() && !files::exists(&record.path().join(".git")) {
            let (bin, registry) = (site.bin(&record.id), site.lock_registry()?);
            if !files::exists(&bin.git_folder) {
                site.write("drop the registration", || {
                    files::move_to(&record.git_folder, &bin.git_folder)
                })?;
            }
            drop(registry);
            self.settle_removal(site, lock, record, removal.clone())?;
        }
        restored
    }

    fn put_back(
        &self,
        site: &Site,
        lock: &Lock,
        mut record: Record,
        removal: &Removal,
    ) -> Result<Acquired> {
        let (bin, lease, branch) =
            (site.bin(&record.id), record.checkout(), record.slug.branch_ref());
        let parent = || site.git_under(lock, &site.parent);
        if let Some(tip) = &removal.tip
            && parent()?.args(["rev-parse", "--verify", "--quiet", &branch]).answer()?.is_none()
        {
            parent()?.args(["update-ref", &branch, tip, ""]).run()?;
        }
        if files::exists(&bin.git_folder) {
            let _registry = site.lock_registry()?;
            site.write("register the lease", || {
                files::move_to(&bin.git_folder, &lease.git_folder)
            })?;
        }
        let detached = detach_if_overtaken(site, lock, &record, removal)?;
        let needs_files = !files::exists(&bin.tree) && !files::exists(&lease.top);
        if needs_files {
            self.check_out_again(site, lock, &record, removal)?;
        }
        site.write("put the lease back", || {
            if files::exists(&bin.tree) {
                merge_into(&bin.extras, &bin.tree)?;
                files::move_to(&bin.tree, &lease.top)?;
            }
            files::delete(&lease.git_folder.join(PRISTINE_INDEX))
        })?;

        let (mut steps, mut warnings) = (Vec::new(), Vec::new());
        if needs_files {
            // Setup overwrites nothing, so it lists only its own copies and not what came back.
            let (config, made);
            config = self.checked_config(&lease)?;
            Setup { steps, warnings, made, .. } = Setup::run(self, site, &lease, &config);
            record.origin.made = made;
            record.origin.ready = site.next_tick()?;
        }
        warnings.extend(detached);
        (record.phase, record.acquired, record.origin.recipe) =
            (Phase::Live, Timestamp::now(), None);
        self.records.save(&record)?;
        empty_bin(site, &record.id)?;
        Ok(Acquired {
            lease: self.describe(&record),
            resumed: true,
            checkout: None,
            setup: steps,
            warnings,
        })
    }

    /// Writes the tracked files into the bin, from the index if that was kept.
    fn check_out_again(
        &self,
        site: &Site,
        lock: &Lock,
        record: &Record,
        removal: &Removal,
    ) -> Result<()> {
        let tree = site.bin(&record.id).tree;
        let staged = Repository { top: tree.with_extension("new"), ..record.checkout() };
        site.junk(&staged.top)?;
        site.write("restore the lease", || {
            fs::create_dir_all(&staged.top)?;
            files::delete(&staged.git_folder.join("index.lock"))?;
            files::replace(&staged.top.join(".git"), pointer::git_file_text(&staged.git_folder))
        })?;
        let config = self.checked_config(&staged)?;
        let git = site.git_under(lock, &staged)?.with_commands(&config);
        let git = if record.origin.no_filters { git.without_filters(&config) } else { git };
        match files::exists(&staged.git_folder.join("index")) {
            true => drop(git.args(["checkout-index", "--all", "--index"]).run()?),
            false => spares::check_out(git, removal.head.as_ref().unwrap_or(&record.base))?,
        }
        site.write("restore the lease", || files::move_to(&staged.top, &tree))
    }
}

/// The lease may have been on a branch that has since moved on, or been checked out elsewhere. Its
/// files would then look like a revert of that work. Returns what to tell the caller.
fn detach_if_overtaken(
    site: &Site,
    lock: &Lock,
    record: &Record,
    removal: &Removal,
) -> Result<Option<String>> {
    let git =
        || site.git_under(lock, &Repository { top: site.parent.top.clone(), ..record.checkout() });
    let branch = git()?.args(["symbolic-ref", "--quiet", "HEAD"]).answer()?;
    let Some((branch, head)) = branch.zip(removal.head.as_ref()) else { return Ok(None) };
    let worktrees = site.git(&site.parent).args(["worktree", "list", "--porcelain"]).text()?;
    let users =
        worktrees.lines().filter(|line| line.strip_prefix("branch ") == Some(&branch)).count();
    if users < 2
        && git()?.args(["rev-parse", "--verify", "--quiet", "HEAD"]).answer()?.as_ref()
            == Some(head)
    {
        return Ok(None);
    }
    git()?.args(["update-ref", "--no-deref", "HEAD", head]).run()?;
    Ok(Some(format!(
        "{branch} has moved or is checked out elsewhere, so HEAD is detached where it was"
    )))
}

/// Moves everything in `from` to the same place in `to`, over what git has checked out there.
fn merge_into(from: &Path, to: &Path) -> io::Result<()> {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    if !is_folder(from) {
        return Ok(());
    }
    files::walk(from, |path, metadata| {
        let target = to.join(path);
        if metadata.is_dir() && is_folder(&target) {
            return Ok(true);
        }
        files::delete(&target).and_then(|()| fs::rename(from.join(path), target)).map(|()| false)
    })
}
