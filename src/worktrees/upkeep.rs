//! What is done in the background: stocking up, deleting, the sweep, and recovery after a crash.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::bin::empty_bin;
use super::chores::Chore;
use super::create::PRISTINE_INDEX;
use super::record::{Cause, MadeKind, Phase, Record};
use super::release::Released;
use super::sift::Sifted;
use super::site::Site;
use super::{Caller, Leases, Scope, identity, spares};
use crate::error::{Context, Result};
use crate::files;
use crate::state::Sharing;

/// How long a removed lease can be restored, and how long an unused spare is kept.
pub const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);
const TIDY_INTERVAL: Duration = Duration::from_secs(3600);
/// Their waits double, and come to about three minutes. After that, each tidy tries again.
const SIFT_RETRIES: u8 = 12;

fn log_failure(what: &str, record: &Record, outcome: Result<()>) {
    _ = outcome.inspect_err(|error| tracing::warn!(lease = %record.slug, %error, "cannot {what}"));
}

impl Leases {
    pub fn start_upkeep(self: &Arc<Self>) -> Result<()> {
        let leases = self.clone();
        let thread = std::thread::Builder::new().name("leases".into()).spawn(move || {
            let sweep_interval =
                Some(leases.settings.sweep_interval).filter(|interval| !interval.is_zero());
            let after = |interval| Instant::now().checked_add(interval);
            let (mut next_tidy, mut next_sweep) = (Instant::now(), sweep_interval.and_then(after));
            loop {
                if let Some((chore, id)) =
                    leases.chores.next(next_sweep.map_or(next_tidy, |sweep| sweep.min(next_tidy)))
                {
                    leases.records.get(&id).inspect(|record| {
                        log_failure("do a chore", record, leases.do_chore(chore, record))
                    });
                } else if Instant::now() >= next_tidy {
                    leases.tidy();
                    next_tidy = Instant::now() + TIDY_INTERVAL;
                } else {
                    let swept = leases.sweep(&Scope::default(), None).unwrap_or_default();
                    swept
                        .iter()
                        .filter(|lease| !lease.kept)
                        .for_each(|lease| tracing::info!(lease = %lease.slug, "swept"));
                    next_sweep = sweep_interval.and_then(after);
                }
            }
        });
        thread.map(drop).context("start the upkeep of leases")
    }

    /// Releases the `agent-*` leases that nobody has used for `max_age`, and reports on each.
    pub fn sweep(&self, scope: &Scope, max_age: Option<Duration>) -> Result<Vec<Released>> {
        let max_age = max_age.unwrap_or(self.settings.sweep_max_age);
        let cutoff = Timestamp::now().checked_sub(max_age).unwrap_or(Timestamp::UNIX_EPOCH);
        let tick = i64::try_from(cutoff.as_nanosecond()).unwrap_or(0);
        let is_abandoned = |record: &Record| {
            let is_newer =
                |path: &Path| files::exists(path) && files::altered_since(path, tick, |_| false);
            record.acquired <= cutoff
                && !self.approaches(record, None).are_in_use()
                && !is_newer(&record.git_folder.join("logs/HEAD"))
                && !is_newer(&record.path())
        };
        let _no_visits = self.chores.visiting.lock();
        let mut abandoned =
            self.within(scope, |record| record.phase == Phase::Live && record.slug.is_an_agents())?;
        abandoned.retain(is_abandoned);
        let swept = abandoned
            .iter()
            .map(|record| self.take_away(record, Cause::Released, is_abandoned))
            .collect();
        self.show_changes(Caller::Api);
        Ok(swept)
    }

    fn do_chore(&self, chore: Chore, record: &Record) -> Result<()> {
        let site = self.site_of(record)?;
        match chore {
            // Without a recipe its user chose to skip filters, and a spare would run them.
            Chore::Stock if record.origin.recipe.is_none() => {}
            Chore::Stock => {
                self.stock_spare(&site, &record.base)?;
                self.chores.add_for(record, [Chore::Refresh]);
                let copied = record.origin.made.iter().filter(|made| {
                    made.kind == MadeKind::Dependencies
                        && self.settings.dependencies.get(&made.path) == Some(&Sharing::Clone)
                });
                copied
                    .into_iter()
                    .try_for_each(|made| self.stock_dependencies(&site, &made.path))?;
            }
            Chore::Refresh => {
                if record.phase == Phase::Live {
                    let _visit = self.chores.visiting.lock();
                    // It fails if the lease is released meanwhile, and costs only speed.
                    _ = self.refresh_index(&site, record);
                }
                site.refresh_spares(&self.checked_config(&site.parent)?);
            }
            Chore::Sift { retries } => match self.sift(&site, &site.lock_stock()?, &record.id)? {
                Sifted::BecameSpare => self.chores.add_for(record, [Chore::Refresh]),
                Sifted::StillInUse if retries < SIFT_RETRIES => {
                    self.chores.add_for(record, [Chore::Sift { retries: retries + 1 }]);
                }
                Sifted::StillInUse | Sifted::NoSpare => {}
            },
        }
        site.empty_junk()
    }

    /// Refreshes our own copy of the index. It replaces the lease's only if git has not done so,
    /// and takes git's lock just for that moment, so that no command in the lease finds it locked.
    fn refresh_index(&self, site: &Site, record: &Record) -> Result<()> {
        let lease = record.checkout();
        let [index, lock, pristine] =
            ["index", "index.lock", PRISTINE_INDEX].map(|name| lease.git_folder.join(name));
        let before = pristine.symlink_metadata().context("find the index")?;
        let is_racy = before.mtime() <= record.origin.ready / 1_000_000_000
            && before.mtime() >= record.created.as_second() - 2;
        if !is_racy || !identity::is_intact(&self.boundary, &lease) {
            return Ok(());
        }
        spares::refresh(site.git(&lease).with_commands(&self.checked_config(&lease)?), &pristine)?;
        let is_unchanged = || {
            index.symlink_metadata().is_ok_and(|now| {
                (now.ino(), now.modified().ok()) == (before.ino(), before.modified().ok())
            })
        };
        site.write("refresh the index", || {
            if !is_unchanged() {
                return Ok(());
            }
            fs::hard_link(&pristine, &lock)?;
            if is_unchanged() { fs::rename(&lock, &index) } else { fs::remove_file(&lock) }
        })
    }

    /// Finishes what a crash left half done, and lets go of what has had its time.
    fn tidy(&self) {
        for record in self.records.matching(Record::is_halfway) {
            let settle = || {
                let site = self.site_of(&record)?;
                self.settle(&site, &site.lock_slug(&record.slug)?, &record.id).map(drop)
            };
            log_failure("recover", &record, settle());
        }
        self.show_changes(Caller::Api);
        for record in self.records.matching(|record| record.removal().is_some()) {
            let is_over =
                record.removal().is_some_and(|removal| removal.at + KEPT_FOR < Timestamp::now());
            // A disk that is away for now must not cost a lease its record.
            if files::is_real_folder(&record.parent.common_folder)
                && self.check_access(&record.parent).is_ok()
            {
                log_failure(
                    "tidy",
                    &record,
                    if is_over {
                        self.expire(&record)
                    } else {
                        self.do_chore(Chore::Sift { retries: 0 }, &record)
                    },
                );
            } else if is_over
                && record.parent.top.parent().is_some_and(files::has_entries)
                && !files::exists(&record.parent.top)
            {
                log_failure("forget", &record, self.records.delete(&record.id));
            }
        }
    }

    fn expire(&self, record: &Record) -> Result<()> {
        let site = self.site_of(record)?;
        self.checked_config(&site.parent)?;
        let stock = site.lock_stock()?;
        if self.records.get(&record.id).is_some_and(|now| now.phase == record.phase) {
            empty_bin(&site, &record.id)?;
            self.records.delete(&record.id)?;
        }
        let is_recent = |other: &Record| {
            other.parent.common_folder == site.parent.common_folder
                && other.acquired + KEPT_FOR > Timestamp::now()
        };
        if self.records.matching(is_recent).is_empty() {
            ["spares", "dependencies"]
                .iter()
                .try_for_each(|name| site.junk(&site.yard.join(name)))?;
        }
        drop(stock);
        site.empty_junk()
    }

    /// Leaves every lease fit to be used without the mount.
    pub fn mend_all(&self) {
        for record in self
            .records
            .matching(|record| record.phase == Phase::Live && files::exists(&record.path()))
        {
            let mend = || {
                let site = self.site_of(&record)?;
                identity::check(&self.boundary, &site, &record)?;
                self.mend_submodules(&site, &record.checkout())
            };
            log_failure("check", &record, mend());
        }
    }
}
