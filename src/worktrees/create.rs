//! Acquiring a lease: a new one, or the one that already has the slug.

use std::fs;
use std::path::PathBuf;
use std::thread;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::changes::Status;
use super::chores::Chore;
use super::record::{Origin, Phase, Record};
use super::setup::{Setup, Step};
use super::sift::Sifted;
use super::site::{Lock, Site};
use super::{Caller, Lease, Leases, Scope, Slug, identity, new_id, spares};
use crate::error::{Code, Result, joined};
use crate::files;
use crate::git::pointer;
use crate::git::{GitConfig, Repository};
use crate::markdown::{one_line, shortened};
use crate::roots::Root;

/// In the lease's git folder: its index as checkout left it, which says what can be recycled.
pub(super) const PRISTINE_INDEX: &str = "dsh-vfs-index";
const MAX_OWNER_CHARACTERS: usize = 200;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewLease {
    pub slug: String,
    pub root: Option<String>,
    pub cwd: Option<PathBuf>,
    pub base: Option<String>,
    pub owner: Option<String>,
    /// Leaves files as git stores them, for example as LFS pointers.
    #[serde(default)]
    pub no_filters: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Acquired {
    #[serde(flatten)]
    pub lease: Lease,
    /// It existed already.
    pub resumed: bool,
    pub checkout: Option<Checkout>,
    pub setup: Vec<Step>,
    pub warnings: Vec<String>,
}

/// Where a new lease's files came from.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checkout {
    Fresh,
    Spare,
}

impl Leases {
    pub fn acquire(&self, new: NewLease, caller: Caller) -> Result<Acquired> {
        let slug = Slug::try_from(new.slug.clone())?;
        let _urgent = self.chores.give_way();
        let (root, parent, here) =
            self.locate(&Scope { root: new.root.clone(), cwd: new.cwd.clone() })?;
        if caller == Caller::User {
            self.trust.vouch_for(&parent, &GitConfig::load(&parent)?)?;
        }
        self.check_access(&parent)?;
        let site = Site::open(&parent)?;
        let lock = site.lock_slug(&slug)?;
        // Always after a lock and not before, since an agent could make that wait last.
        let config = self.checked_config(&here)?;

        let acquired = match self.settled(&site, &lock, &root, &slug)? {
            Some(record) => self.resume(&site, record, &root, &new, caller)?,
            None => thread::scope(|scope| {
                let git = site.git(&here).with_commands(&config);
                let left_behind = scope.spawn(|| Status::load(git, &["--untracked-files=normal"]));
                let (now, owner) =
                    (Timestamp::now(), new.owner.as_deref().unwrap_or(caller.name()));
                let record = Record {
                    id: new_id(),
                    base: resolve_base(&site, &here, new.base.as_deref(), &config)?,
                    root: root.path.clone(),
                    parent: parent.clone(),
                    git_folder: PathBuf::new(),
                    owner: shortened(&one_line(owner), MAX_OWNER_CHARACTERS),
                    created: now,
                    acquired: now,
                    phase: Phase::Creating,
                    origin: Origin::default(),
                    slug,
                };
                let mut acquired = self.create(&site, &lock, record, new.no_filters)?;
                let is_left = |status: Status| {
                    !status.changed.is_empty()
                        || status.untracked.iter().any(|path| !path.starts_with(".dsh"))
                };
                if joined(left_behind).is_ok_and(is_left) {
                    acquired.warnings.push(format!(
                        "the uncommitted changes in {} are not carried over",
                        here.top.display()
                    ));
                }
                Result::Ok(acquired)
            })?,
        };
        drop(lock);
        self.show_changes(caller);
        Ok(acquired)
    }

    fn resume(
        &self,
        site: &Site,
        mut record: Record,
        root: &Root,
        new: &NewLease,
        caller: Caller,
    ) -> Result<Acquired> {
        let slug = record.slug.clone();
        if record.parent.top != site.parent.top {
            let refusal = format!(
                "{} already has a lease {slug}, of {}",
                root.name,
                record.parent.top.display()
            );
            return Err(Code::Conflict.because(refusal).hint("Choose another slug."));
        }
        if !files::exists(&record.path()) {
            let refusal = Code::Conflict.because(format!("the folder of the lease {slug} is gone"));
            return Err(refusal.hint(format!(
                "Run `dsh-vfs worktree remove {slug}`. Its commits stay on its branch."
            )));
        }
        identity::check(&self.boundary, site, &record)?;
        if caller == Caller::User {
            self.trust.vouch_for(&record.checkout(), &GitConfig::load(&record.checkout())?)?;
        }
        if self.roots.at(&record.root).is_none() {
            record.root = root.path.clone();
        }
        record.acquired = Timestamp::now();
        self.records.save(&record)?;
        let kept_base = new
            .base
            .as_ref()
            .map(|_| format!("{slug} exists already, and keeps its base {}", record.base));
        let (lease, warnings) = (self.describe(&record), Vec::from_iter(kept_base));
        Ok(Acquired { lease, resumed: true, checkout: None, setup: Vec::new(), warnings })
    }

    fn create(
        &self,
        site: &Site,
        lock: &Lock,
        mut record: Record,
        no_filters: bool,
    ) -> Result<Acquired> {
        check_vacant(site, &record)?;
        self.records.save(&record)?;
        let built = self.build(site, lock, &mut record, no_filters);
        match &built {
            Ok(_) => self.chores.add_for(&record, [Chore::Stock, Chore::Refresh]),
            Err(_) => {
                let undone = self.undo_creation(site, lock, record.clone(), false);
                _ = undone.inspect_err(
                    |error| tracing::warn!(%error, "a failed create is not yet undone"),
                );
            }
        }
        built
    }

    fn build(
        &self,
        site: &Site,
        lock: &Lock,
        record: &mut Record,
        no_filters: bool,
    ) -> Result<Acquired> {
        self.register(site, lock, record)?;
        let lease = record.checkout();
        // A conditional include can give the lease other settings than its parent.
        let config = self.checked_config(&lease)?;
        let recipe = (!no_filters).then(|| spares::recipe(&lease, &config));
        let held = recipe
            .as_ref()
            .map(|recipe| self.find_spare(site, record, recipe))
            .transpose()?
            .flatten();

        // That may have waited for a lock.
        let config =
            if held.as_ref() == Some(&record.base) { config } else { self.checked_config(&lease)? };
        // Several checkouts at once fill the cores already.
        let workers = if self.chores.creates_under_way() > 1 { "1" } else { "0" };
        let git = site
            .git_under(lock, &lease)?
            .with_commands(&config)
            .settings([("checkout.workers", workers)]);
        match &held {
            Some(commit) if *commit == record.base => {}
            _ if no_filters => spares::check_out(git.without_filters(&config), &record.base)?,
            _ => spares::check_out(git, &record.base)?,
        }
        let (index, pristine) =
            (lease.git_folder.join("index"), lease.git_folder.join(PRISTINE_INDEX));
        // Git replaces an index and never changes one, so a second name is a snapshot.
        let recipe =
            site.write("keep the index", || fs::hard_link(index, pristine)).ok().and(recipe);

        let Setup { steps, made, warnings, .. } = Setup::run(self, site, &lease, &config);
        let ready = site.next_tick()?;
        (record.origin, record.phase) = (Origin { ready, made, recipe, no_filters }, Phase::Live);
        self.records.save(record)?;
        let checkout = Some(if held.is_some() { Checkout::Spare } else { Checkout::Fresh });
        Ok(Acquired {
            lease: self.describe(record),
            resumed: false,
            checkout,
            setup: steps,
            warnings,
        })
    }

    /// Makes the branch, the lease's git folder and an empty tree. `--no-track` leaves the shared
    /// config alone.
    fn register(&self, site: &Site, lock: &Lock, record: &mut Record) -> Result<()> {
        let reason = format!("{} held by {}", record.lock_mark(), record.owner);
        let add = [
            "worktree",
            "add",
            "--no-checkout",
            "--lock",
            "--reason",
            &reason,
            "--no-track",
            "-b",
            &record.slug.branch(),
            "--",
        ];
        let registry = site.lock_registry()?;
        site.git_under(lock, &site.parent)?
            .args(add)
            .args([record.path()])
            .args([&record.base])
            .run()?;
        drop(registry);
        let git_folder = pointer::follow(&self.boundary, &record.path().join(".git"));
        let registry = site.parent.common_folder.join("worktrees");
        record.git_folder =
            git_folder.filter(|folder| folder.parent() == Some(&registry)).ok_or_else(|| {
                Code::Conflict.because(format!(
                    "git put the lease's git folder outside {}",
                    registry.display()
                ))
            })?;
        Ok(())
    }

    /// Takes a spare that is ready, or that is being made, or that a released lease can become.
    fn find_spare(&self, site: &Site, record: &Record, recipe: &str) -> Result<Option<String>> {
        let take = || site.take_spare(&record.id, &record.checkout(), &record.base, recipe);
        if let Some(commit) = take()? {
            return Ok(Some(commit));
        }
        let stock = site.lock_stock()?;
        if !site.has_spare(recipe) {
            let is_like = |old: &Record| {
                old.parent == site.parent && old.origin.recipe.as_deref() == Some(recipe)
            };
            let released = self.records.matching(|old| old.removal().is_some() && is_like(old));
            released
                .iter()
                .rev()
                .take(self.settings.spares)
                .any(|old| matches!(self.sift(site, &stock, &old.id), Ok(Sifted::BecameSpare)));
        }
        take()
    }
}

fn resolve_base(
    site: &Site,
    here: &Repository,
    revision: Option<&str>,
    config: &GitConfig,
) -> Result<String> {
    let commit = format!("{}^{{commit}}", revision.unwrap_or("HEAD"));
    let git = site.git(here).with_commands(config).args([
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        &commit,
    ]);
    let found = git.answer()?.filter(|found| found.bytes().all(|byte| byte.is_ascii_hexdigit()));
    found.ok_or_else(|| match revision {
        Some(revision) => Code::Invalid
            .because(format!("{revision:?} names no commit"))
            .hint("Give a branch, a tag or a commit as --base."),
        None => Code::Conflict
            .because(format!("{} has no commit to start from", here.top.display()))
            .hint("Make a first commit."),
    })
}

/// An existing folder or branch is never taken over, so a failed create may undo both.
fn check_vacant(site: &Site, record: &Record) -> Result<()> {
    let (path, slug) = (record.path(), &record.slug);
    if files::exists(&path) {
        let refusal = Code::Conflict
            .because(format!("{} exists, and is not a lease of ours", path.display()));
        return Err(refusal.hint("Choose another slug, or move it away."));
    }
    let taken = site
        .git(&site.parent)
        .args(["for-each-ref", "--count=1", "--format=%(refname:lstrip=2)", &slug.branch_ref()])
        .text()?;
    match taken.is_empty() {
        true => Ok(()),
        false => Err(Code::Conflict
            .because(format!("the branch {taken} exists already"))
            .hint("Choose another slug, or merge that branch and delete it.")),
    }
}
