//! Moves a lease's tree and git folder into its bin, in steps that a crash cannot make unsafe.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;

use super::changes::{History, load_history};
use super::chores::Chore;
use super::record::{Cause, MadeKind, Phase, Record, Removal};
use super::site::{Lock, Site};
use super::{Leases, new_id};
use crate::error::{Code, Error, Result};
use crate::files;
use crate::git::{GitConfig, Repository, records};

fn saved_ref(id: &str, name: &str) -> String {
    format!("refs/dsh-vfs/removed/{id}/{name}")
}

fn changed_meanwhile() -> Error {
    Code::Conflict.because("it changed while it was being released").hint("Try again.")
}

impl Leases {
    /// Moving the git folder drops the registration, and is the point of no return.
    pub(super) fn move_to_bin(
        &self,
        site: &Site,
        record: &Record,
        removal: &Removal,
        examined: Option<(GitConfig, i64)>,
    ) -> Result<()> {
        let (path, bin) = (record.path(), site.bin(&record.id));
        if let Some((config, since)) = examined {
            // Writes by the real path cannot be stopped, but they show in the times. Dependencies
            // are ignored files, which the bin keeps whatever happens to them.
            let dependencies =
                record.origin.made.iter().filter(|made| made.kind == MadeKind::Dependencies);
            let dependencies: Vec<_> = dependencies.map(|made| &*made.path).collect();
            site.write("move the lease", || files::move_to(&path, &bin.tree))?;
            if files::altered_since(&bin.tree, since, |path| dependencies.contains(&path)) {
                let moved = Repository { top: bin.tree.clone(), ..record.checkout() };
                let has_submodules = files::exists(&record.git_folder.join("modules"));
                if has_submodules
                    || !self.examine(site, record, &moved, &config)?.reasons.is_empty()
                {
                    return Err(changed_meanwhile());
                }
            }
            // A commit changes no file in the tree.
            let now = load_history(site, record)?;
            if (&now.head, &now.tip) != (&removal.head, &removal.tip) {
                return Err(changed_meanwhile());
            }
        } else if files::exists(&path) {
            site.write("move the lease", || files::move_to(&path, &bin.tree))?;
        }
        save_objects(site, record, removal)?;
        let _registry = site.lock_registry()?;
        site.write("drop the registration", || match files::exists(&record.git_folder) {
            true => files::move_to(&record.git_folder, &bin.git_folder),
            false => fs::create_dir_all(&bin.git_folder),
        })
    }

    /// Completes a removal that has passed the point of no return, or else takes it back.
    pub(super) fn settle_removal(
        &self,
        site: &Site,
        lock: &Lock,
        mut record: Record,
        removal: Removal,
    ) -> Result<()> {
        let bin = site.bin(&record.id);
        if !files::exists(&bin.git_folder) {
            if files::exists(&bin.tree) {
                // A program that was still running may have made the folder again.
                let (path, aside) = (record.path(), site.pool.join(format!("@stray-{}", new_id())));
                site.write("put the lease back", || {
                    files::exists(&path).then(|| files::move_to(&path, &aside)).transpose()?;
                    files::move_to(&bin.tree, &path)
                })?;
            }
            record.phase = Phase::Live;
            self.records.save(&record)?;
            return empty_bin(site, &record.id);
        }
        if let Some(tip) = removal.tip.as_ref().filter(|_| removal.deletes_branch) {
            // Only if it is still where we saw it.
            let deleted = site
                .git_under(lock, &site.parent)?
                .args(["update-ref", "-d", &record.slug.branch_ref(), tip])
                .run();
            _ = deleted
                .inspect_err(|error| tracing::warn!(%error, "a lease's branch is left in place"));
        }
        record.phase = Phase::Removed(removal);
        self.records.save(&record)?;
        self.chores.add_for(&record, [Chore::Sift { retries: 0 }]);
        Ok(())
    }

    /// Takes back a create that failed or was cut short. After a crash someone may have found the
    /// folder and worked in it, so then it goes into a bin.
    pub(super) fn undo_creation(
        &self,
        site: &Site,
        lock: &Lock,
        mut record: Record,
        keeps_files: bool,
    ) -> Result<()> {
        let (path, bin) = (record.path(), site.bin(&record.id));
        let registry = site.lock_registry()?;
        let is_ours = |folder: &PathBuf| {
            files::read_small(&folder.join("locked"))
                .is_ok_and(|reason| reason.starts_with(record.lock_mark().as_bytes()))
        };
        let registered = fs::read_dir(site.parent.common_folder.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten();
        let git_folder = registered.map(|entry| entry.path()).find(is_ours);
        site.write("undo the lease", || {
            // Git registers before it makes the folder, so any other folder there is not ours.
            if let Some(git_folder) = &git_folder {
                files::exists(&path).then(|| files::move_to(&path, &bin.tree)).transpose()?;
                files::move_to(git_folder, &bin.git_folder)?;
            }
            let branch_lock =
                site.parent.common_folder.join(format!("{}.lock", record.slug.branch_ref()));
            if keeps_files { files::delete(&branch_lock) } else { Ok(()) }
        })?;
        drop(registry);
        site.junk(&site.claimed_spare(&record.id).0)?;

        record.git_folder = git_folder.unwrap_or(record.git_folder);
        let History { tip, is_branch_elsewhere, .. } = load_history(site, &record)?;
        let deletes_branch = tip.as_ref() == Some(&record.base) && !is_branch_elsewhere;
        let removal = Removal {
            at: Timestamp::now(),
            cause: Cause::Interrupted,
            head: tip.clone(),
            tip,
            deletes_branch,
        };
        let is_worth_keeping =
            keeps_files && files::exists(&bin.tree) && record.git_folder.is_absolute();
        site.write("undo the lease", || fs::create_dir_all(&bin.git_folder))?;
        let id = record.id.clone();
        self.settle_removal(site, lock, record, removal)?;
        if !is_worth_keeping {
            empty_bin(site, &id)?;
            self.records.delete(&id)?;
        }
        Ok(())
    }
}

/// Keeps git from collecting the commits and staged files that only this lease holds on to.
fn save_objects(site: &Site, record: &Record, removal: &Removal) -> Result<()> {
    let git = || site.git(&Repository { top: record.parent.top.clone(), ..record.checkout() });
    let mut kept: BTreeSet<_> = removal.head.iter().chain(&removal.tip).cloned().collect();
    let private = git()
        .args(["for-each-ref", "--format=%(objectname)", "refs/worktree/", "refs/bisect/"])
        .text();
    let visited =
        git().args(["rev-list", "--walk-reflogs", "--max-count=200", "HEAD", "--"]).text();
    kept.extend(
        [private, visited].iter().flatten().flat_map(|objects| objects.lines()).map(str::to_owned),
    );
    let is_unexamined =
        removal.cause == Cause::Discarded || !files::exists(&site.bin(&record.id).tree);
    // A damaged index is no reason to refuse a discard.
    if is_unexamined && let Ok(index) = git().args(["ls-files", "--stage", "-z"]).run() {
        let committed = site
            .git(&record.parent)
            .args(["ls-tree", "-r", "-z", "--format=%(objectname)", &record.base])
            .run();
        let committed = committed.unwrap_or_default();
        let committed: HashSet<_> = records(&committed).collect();
        let blobs = records(&index)
            .filter(|entry| !entry.starts_with(b"160000"))
            .filter_map(|entry| entry.split(|&byte| byte == b' ').nth(1));
        let staged: BTreeSet<_> = blobs.filter(|blob| !committed.contains(blob)).collect();
        if !staged.is_empty() {
            let entries = staged
                .into_iter()
                .flat_map(|blob| [b"100644 blob ", blob, b"\t", blob, b"\n"].concat());
            kept.insert(
                site.git(&record.parent)
                    .args(["mktree", "--missing"])
                    .input(entries.collect())
                    .text()?,
            );
        }
    }
    let updates =
        kept.iter().map(|object| format!("update {} {object}\n", saved_ref(&record.id, object)));
    update_refs(site, updates.collect())
}

fn update_refs(site: &Site, commands: String) -> Result<()> {
    site.git(&site.parent)
        .args(["update-ref", "--stdin"])
        .input(commands.into_bytes())
        .run()
        .map(drop)
}

/// Lets go of everything that was kept for a lease.
pub(super) fn empty_bin(site: &Site, id: &str) -> Result<()> {
    let saved = site
        .git(&site.parent)
        .args(["for-each-ref", "--format=%(refname)", &saved_ref(id, "")])
        .text()?;
    update_refs(site, saved.lines().map(|name| format!("delete {name}\n")).collect())?;
    site.bin(id).folders.iter().try_for_each(|folder| site.junk(folder))
}
