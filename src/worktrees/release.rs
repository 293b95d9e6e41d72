//! Decides whether a lease may be taken away, and tells the caller why not.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use dsh_vfs_mount::Boundary;
use jiff::Timestamp;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::changes::{Findings, History, load_history};
use super::record::{Cause, Phase, Record, Removal};
use super::site::{Lock, Site};
use super::{Caller, Lease, Leases, Scope, Slug, identity, users};
use crate::error::{Code, Error, Result};
use crate::files;
use crate::git::GitConfig;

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
    pub ignored: Vec<String>,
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
            let hint = earlier.as_ref().map(|_| "It was removed earlier.".to_owned());
            return Ok(Released {
                hint,
                ..Released::of(&slug, earlier.map(|record| record.path()))
            });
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
            Released {
                hint: Some("Its repository is gone, so it is now forgotten.".into()),
                ..Released::of(&slug, None)
            }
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
        // `git worktree repair` in this lease ties the others to it.
        for sibling in self
            .records
            .matching(|other| other.phase == Phase::Live && other.parent == record.parent)
        {
            identity::mend(&self.boundary, site, &sibling)?;
        }
        let _frozen = self.freeze(&record);
        if cause == Cause::Released {
            check_no_writer(&self.boundary, &record.path())?;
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
                .because("a run or a `dsh-vfs worktree run` is using it")
                .hint("Wait for that to end. `dsh-vfs run stop ID` ends a run."))
        }
        file => Ok(file),
    }
}

fn check_no_writer(boundary: &Boundary, path: &Path) -> Result<()> {
    let mut pauses = CLOSE_PAUSES.into_iter();
    let changing = || {
        let busy = Code::Conflict.because("a change to it is under way").hint("Try again.");
        boundary.is_changing(path).then_some(busy)
    };
    let writing = || {
        let open = format!("{} is open for writing", users::file_being_written(path)?.display());
        Some(Code::Conflict.because(open).hint("Close it, and try again."))
    };
    // In this order, since an open that is under way ends as an open file.
    while let Some(refusal) = changing().or_else(writing) {
        std::thread::sleep(pauses.next().ok_or(refusal)?);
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
