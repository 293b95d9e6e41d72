//! Taking a lease away. Its tree and its git folder go into a bin, from which they can come back.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::changes::{Findings, History, load_history};
use super::record::{Cause, MadeKind, Phase, Record, Removal};
use super::site::{Lock, Site};
use super::upkeep::Chore;
use super::{Caller, Lease, Leases, Scope, Slug, identity, users};
use crate::error::{Code, Error, Result};
use crate::files;
use crate::git::{GitConfig, Repository, records};

/// A file that was just closed through the mount stays open in the daemon for a moment.
const CLOSE_PAUSES: [Duration; 3] =
    [Duration::from_millis(2), Duration::from_millis(10), Duration::from_millis(50)];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Released {
    pub slug: Slug,
    pub kept: bool,
    /// `None` where no such lease is known.
    pub path: Option<PathBuf>,
    pub branch: String,
    /// Why it was kept.
    pub reasons: Vec<String>,
    /// What to do about that.
    pub hint: Option<String>,
    /// New or edited ignored files. If the lease is gone, `restore` brings them back.
    pub ignored: Vec<PathBuf>,
    /// Stashes made in the lease. They stay on the repository's one stack.
    pub stashes: Vec<String>,
    /// The branch is still there.
    pub branch_kept: bool,
}

impl Released {
    fn of(slug: &Slug, path: Option<PathBuf>) -> Self {
        let (reasons, ignored, stashes) = Default::default();
        Self {
            slug: slug.clone(),
            kept: false,
            path,
            branch: slug.branch(),
            reasons,
            hint: None,
            ignored,
            stashes,
            branch_kept: false,
        }
    }

    /// The error for a caller that wanted the lease gone.
    pub fn refusal(&self) -> Error {
        let message = format!("the lease {} is kept: {}", self.slug, self.reasons.join("; "));
        Error { hint: self.hint.clone(), ..Code::Conflict.because(message) }
    }
}

pub(super) fn saved_ref(id: &str, name: &str) -> String {
    format!("refs/dsh-vfs/removed/{id}/{name}")
}

/// Marks a lease as in use for as long as the result is kept. It needs no right to write.
pub fn hold(lease: &Lease) -> Option<File> {
    lock_file(&lease.git_folder).filter(|file| file.lock_shared().is_ok())
}

fn lock_file(git_folder: &Path) -> Option<File> {
    dsh_vfs_mount::open_real(git_folder, OFlags::RDONLY | OFlags::DIRECTORY).ok().map(File::from)
}

impl Leases {
    /// Removes the lease unless that would lose work. It is safe to repeat.
    pub fn release(&self, scope: &Scope, slug: &str, caller: Caller) -> Result<Released> {
        let slug = Slug::from_flat(slug)?;
        let Some(record) = self.choose(scope, &slug, Record::is_in_place)? else {
            let earlier = self.choose(scope, &slug, |_| true).ok().flatten();
            return Ok(Released::of(&slug, earlier.map(|record| record.path())));
        };
        let released = self.take_away(&record, Cause::Released, |_| true);
        self.show_changes(caller);
        Ok(released)
    }

    /// Like a release, but a lease that stays is an error. With `discard` its changes go too.
    pub fn remove(&self, scope: &Scope, slug: &str, discard: bool) -> Result<Released> {
        let slug = Slug::from_flat(slug)?;
        let record = self.choose(scope, &slug, Record::is_in_place)?.ok_or_else(|| {
            Code::NotFound
                .because(format!("there is no lease {slug}"))
                .hint("Run `dsh-vfs worktree list`.")
        })?;
        // Only the user can know that a repository is gone for good, and not on a disk that is away.
        let released = if discard
            && !files::exists(&record.path())
            && !files::exists(&record.parent.common_folder)
        {
            self.records.delete(&record.id)?;
            Released::of(&slug, None)
        } else {
            self.take_away(
                &record,
                if discard { Cause::Discarded } else { Cause::Released },
                |_| true,
            )
        };
        self.show_changes(Caller::Api);
        if released.kept { Err(released.refusal()) } else { Ok(released) }
    }

    /// Any failure keeps the lease, and is the reason. `is_due` is asked under the lease's lock.
    pub(super) fn take_away(
        &self,
        record: &Record,
        cause: Cause,
        is_due: impl FnOnce(&Record) -> bool,
    ) -> Released {
        let mut released = Released::of(&record.slug, Some(record.path()));
        let attempt = |released: &mut Released| {
            let site = self.site_of(record)?;
            let lock = site.lock_slug(&record.slug)?;
            match self.settle(&site, &lock, &record.id)? {
                Some(record) if is_due(&record) => {
                    self.examine_and_remove(&site, &lock, record, cause, released)
                }
                Some(_) => Err(Code::Conflict.because("it is in use again")),
                None => Ok(()),
            }
        };
        if let Err(error) = attempt(&mut released) {
            released.reasons.push(error.message);
            released.hint = error.hint;
        }
        released.kept = !released.reasons.is_empty();
        released.branch_kept |= released.kept;
        released
    }

    fn examine_and_remove(
        &self,
        site: &Site,
        lock: &Lock,
        mut record: Record,
        cause: Cause,
        released: &mut Released,
    ) -> Result<()> {
        let _alone = check_locks(&record)?;
        let (findings, examined) = self.findings(site, &record, cause == Cause::Discarded)?;
        let Findings { reasons, ignored, history } = findings;
        (released.reasons, released.ignored, released.stashes) =
            (reasons, ignored, history.stashes.clone());
        if !released.reasons.is_empty() {
            released.hint = Some(how_to_go_on(&record, &history));
            return Ok(());
        }

        // The commits of a lease whose folder was deleted by hand stay on its branch.
        let deletes_branch =
            !history.is_branch_elsewhere && (history.ahead == 0 || cause == Cause::Discarded);
        released.branch_kept = !deletes_branch && history.tip.is_some();
        let History { head, tip, .. } = history;
        let removal = Removal { at: Timestamp::now(), cause, head, tip, deletes_branch };
        let _frozen = self.freeze(&record);
        if cause == Cause::Released {
            check_no_writer(&record.path())?;
        }
        record.phase = Phase::Removing(removal.clone());
        self.records.save(&record)?;

        let moved = self.move_to_bin(site, &record, &removal, examined);
        let settled = self.settle(site, lock, &record.id);
        moved.and(settled).map(drop)
    }

    /// What a lease holds, and if its files were examined, its config and the tick before that.
    pub(super) fn findings(
        &self,
        site: &Site,
        record: &Record,
        history_only: bool,
    ) -> Result<(Findings, Option<(GitConfig, i64)>)> {
        if !files::exists(&record.path()) {
            self.checked_config(&record.parent)?;
            let is_lost = files::exists(&record.git_folder)
                && !identity::is_registered(&self.boundary, &record.checkout());
            if is_lost {
                let moved = Code::Conflict
                    .because("its git folder now belongs to a worktree in another place");
                return Err(moved.hint("Move that back, or remove it with `git worktree remove`."));
            }
            let history = load_history(site, record)?;
            let is_detached = history.ahead > 0
                && history.head.is_some()
                && history.head != history.tip
                && !history_only;
            let reasons = Vec::from_iter(is_detached.then(|| {
                "its folder is gone, and it has commits that are not on its branch".into()
            }));
            return Ok((Findings { reasons, history, ..Findings::default() }, None));
        }
        identity::check(&self.boundary, site, record)?;
        let config = self.checked_config(&record.checkout())?;
        if history_only {
            return Ok((
                Findings { history: load_history(site, record)?, ..Findings::default() },
                None,
            ));
        }
        self.mend_submodules(site, &record.checkout())?;
        let tick = site.next_tick()?;
        Ok((self.examine(site, record, &record.checkout(), &config)?, Some((config, tick))))
    }

    /// Moving the git folder drops the registration, and is the point of no return.
    fn move_to_bin(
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
                    return Err(Code::Conflict.because("it changed while it was being released"));
                }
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
                site.write("put the lease back", || files::move_to(&bin.tree, &record.path()))?;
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
        self.chores.add_for(&record, [Chore::Sift]);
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

/// Refuses a lease that someone else has locked, or that a `worktree run` is using.
fn check_locks(record: &Record) -> Result<Option<File>> {
    if let Ok(reason) = files::read_small(&record.git_folder.join("locked"))
        && !reason.starts_with(record.lock_mark().as_bytes())
    {
        let reason = String::from_utf8_lossy(reason.trim_ascii());
        let refusal = Code::Conflict.because(format!("someone else has locked it: {reason:?}"));
        return Err(refusal.hint("Run `git worktree unlock` on it once they are done."));
    }
    match lock_file(&record.git_folder) {
        Some(file) if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) => {
            Err(Code::Conflict
                .because("a `dsh-vfs worktree run` is using it")
                .hint("Wait for that command to end."))
        }
        file => Ok(file),
    }
}

fn check_no_writer(path: &Path) -> Result<()> {
    let mut pauses = CLOSE_PAUSES.into_iter();
    while let Some(file) = users::file_being_written(path) {
        let refusal = || {
            Code::Conflict
                .because(format!("{} is open for writing", file.display()))
                .hint("Close it, and try again.")
        };
        std::thread::sleep(pauses.next().ok_or_else(refusal)?);
    }
    Ok(())
}

fn how_to_go_on(record: &Record, history: &History) -> String {
    let (slug, top) = (&record.slug, record.parent.top.display());
    let work = match &history.head {
        Some(head) if history.head != history.tip && *head != record.base => head.clone(),
        _ => slug.branch(),
    };
    format!(
        "Commit what is left, run `git merge {work}` in {top}, and release it again. \
         Or the user can run `dsh-vfs worktree remove {slug} --discard`."
    )
}

/// Keeps git from collecting the commits and staged files that only this lease holds on to.
fn save_objects(site: &Site, record: &Record, removal: &Removal) -> Result<()> {
    let git = || site.git(&Repository { top: record.parent.top.clone(), ..record.checkout() });
    let mut kept = vec![("head", removal.head.clone()), ("tip", removal.tip.clone())];
    let is_unexamined =
        removal.cause == Cause::Discarded || !files::exists(&site.bin(&record.id).tree);
    // A damaged index is no reason to refuse a discard.
    if is_unexamined && let Ok(index) = git().args(["ls-files", "--stage", "-z"]).run() {
        let committed = site
            .git(&record.parent)
            .args(["ls-tree", "-r", "-z", "--format=%(objectname)", &record.base])
            .run();
        let committed = committed.unwrap_or_default();
        let committed: std::collections::HashSet<_> = records(&committed).collect();
        let blobs = records(&index)
            .filter(|entry| !entry.starts_with(b"160000"))
            .filter_map(|entry| entry.split(|&byte| byte == b' ').nth(1));
        let staged: std::collections::BTreeSet<_> =
            blobs.filter(|blob| !committed.contains(blob)).collect();
        if !staged.is_empty() {
            let entries = staged
                .into_iter()
                .flat_map(|blob| [b"100644 blob ", blob, b"\t", blob, b"\n"].concat());
            kept.push((
                "staged",
                Some(
                    site.git(&record.parent)
                        .args(["mktree", "--missing"])
                        .input(entries.collect())
                        .text()?,
                ),
            ));
        }
    }
    let is_unchanged =
        kept.iter().all(|(_, object)| object.as_ref().is_none_or(|object| *object == record.base));
    for (name, object) in kept.into_iter().filter(|_| !is_unchanged) {
        object
            .map(|object| {
                site.git(&record.parent)
                    .args(["update-ref", &saved_ref(&record.id, name), &object])
                    .run()
            })
            .transpose()?;
    }
    Ok(())
}

/// Lets go of everything that was kept for a lease.
pub(super) fn empty_bin(site: &Site, id: &str) -> Result<()> {
    let saved = site
        .git(&site.parent)
        .args(["for-each-ref", "--format=%(refname)", &saved_ref(id, "")])
        .text()?;
    saved.lines().try_for_each(|name| {
        site.git(&site.parent).args(["update-ref", "-d", name]).run().map(drop)
    })?;
    site.bin(id).folders.iter().try_for_each(|folder| site.junk(folder))
}
