//! Finds what in a lease would be lost with it. Whatever cannot be checked counts as a change.

use std::path::{Path, PathBuf};
use std::thread;

use super::record::{MadeKind, Record};
use super::site::Site;
use super::{Leases, submodules};
use crate::error::{Context, Result, joined};
use crate::files;
use crate::git::{Git, GitConfig, Repository, path_from, records};
use crate::markdown::counted;

const MAX_PATHS_NAMED: usize = 5;

/// What marks an operation that is under way, in the lease's own git folder.
const OPERATIONS: [(&str, &str); 7] = [
    ("rebase-merge", "a rebase"),
    ("rebase-apply", "a rebase or `git am`"),
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("sequencer", "a series of cherry-picks or reverts"),
    ("BISECT_LOG", "a bisect"),
];

/// Settings that would make git trust a cache over the disk.
pub(super) const EXACT: [(&str, &str); 3] =
    [("core.untrackedCache", "false"), ("core.trustctime", "true"), ("core.checkStat", "default")];

#[derive(Debug, Default)]
pub(super) struct Findings {
    /// Why the lease must be kept.
    pub reasons: Vec<String>,
    /// Ignored files that are new or edited. They do not keep it.
    pub ignored: Vec<String>,
    pub history: History,
}

#[derive(Debug, Default)]
pub(super) struct History {
    pub head: Option<String>,
    pub tip: Option<String>,
    /// Where the refs that only this worktree has are.
    pub private: Vec<String>,
    pub is_branch_elsewhere: bool,
    /// Commits on `HEAD` or the branch that neither the base nor the parent's branch has.
    pub ahead: usize,
    pub stashes: Vec<String>,
}

/// An entry of the index.
pub(super) struct Tracked<'a> {
    flag: u8,
    /// Its mode, object, stage and path, as `update-index` takes them.
    line: &'a [u8],
    pub path: &'a Path,
}

impl<'a> Tracked<'a> {
    pub fn list(git: Git) -> Result<Vec<u8>> {
        git.args(["ls-files", "-v", "--stage", "-z"]).run()
    }

    pub fn parse(index: &'a [u8]) -> impl Iterator<Item = Self> {
        records(index).filter_map(|record| {
            let (&flag, line) = (record.first()?, record.get(2..)?);
            let tab = line.iter().position(|&byte| byte == b'\t')?;
            Some(Self { flag, line, path: path_from(&line[tab + 1..]) })
        })
    }

    pub fn is_submodule(&self) -> bool {
        self.line.starts_with(b"160000")
    }

    /// Whether `git status` takes it on trust. One that a sparse checkout left out is fine.
    fn is_unchecked(&self, top: &Path) -> bool {
        match self.flag {
            b'S' | b's' => files::exists(&top.join(self.path)),
            flag => flag.is_ascii_lowercase(),
        }
    }
}

pub fn name_some<P: AsRef<Path>>(what: &str, paths: &[P]) -> Option<String> {
    let named: Vec<_> =
        paths.iter().take(MAX_PATHS_NAMED).map(|path| path.as_ref().to_string_lossy()).collect();
    let more = paths.len() - named.len();
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    (!paths.is_empty()).then(|| format!("{what}: {}{more}", named.join(", ")))
}

#[derive(Default)]
pub(super) struct Status {
    pub changed: Vec<PathBuf>,
    pub untracked: Vec<PathBuf>,
    pub ignored: Vec<PathBuf>,
}

impl Status {
    /// It never starts git inside a submodule, whose config has not been checked.
    pub fn load(git: Git, options: &[&str]) -> Result<Self> {
        let fixed = ["status", "--porcelain=v1", "-z", "--no-renames", "--ignore-submodules=dirty"];
        let (output, mut status) =
            (git.settings(EXACT).args(fixed).args(options).run_thoroughly()?, Self::default());
        for (code, path) in records(&output).filter_map(|record| record.split_at_checked(3)) {
            let list = match code {
                b"?? " => &mut status.untracked,
                b"!! " => &mut status.ignored,
                _ => &mut status.changed,
            };
            list.push(path_from(path).to_owned());
        }
        Ok(status)
    }
}

impl Leases {
    /// Examines a lease whose identity and config have been checked. Its tree may have been moved.
    pub(super) fn examine(
        &self,
        site: &Site,
        record: &Record,
        checkout: &Repository,
        config: &GitConfig,
    ) -> Result<Findings> {
        let (history, tree) = thread::scope(|scope| {
            let history = scope.spawn(|| load_history(site, record));
            let tree = self.examine_tree(site, checkout, config);
            (joined(history), tree)
        });
        let (history, (mut status, mut reasons)) = (history?, tree?);

        let origin = &record.origin;
        let is_altered =
            |path: &Path| files::altered_since(&checkout.top.join(path), origin.ready, |_| false);
        let made: std::collections::HashMap<_, _> =
            origin.made.iter().map(|made| (&*made.path, made.kind)).collect();
        // Dependencies are too many to look through here. If they were altered, they are kept too.
        let is_setups = |path: &Path| {
            path.ancestors().any(|above| made.get(above) == Some(&MadeKind::Dependencies))
                || made.contains_key(path) && !is_altered(path)
        };
        status.untracked.retain(|path| !made.contains_key(&**path) || is_altered(path));
        // Git names an ignored folder and not its files, of which setup may have copied some.
        let holds_copies = |path: &Path| {
            !made.contains_key(path) && made.keys().any(|copy| copy.starts_with(path))
        };
        status.ignored.retain(|path| !is_setups(path) && (!holds_copies(path) || is_altered(path)));
        // Setup hid these from git. Once one is committed, it is no longer among the ignored.
        let is_work = |path: &mut PathBuf| made.get(&**path) == Some(&MadeKind::Untracked);
        let edited: Vec<_> = status.ignored.extract_if(.., is_work).collect();
        reasons.extend(name_some(
            "edits to files that are untracked in the parent (commit them with `git add -f`)",
            &edited,
        ));
        reasons.extend(name_some(
            "submodules with commits or stashes of their own",
            &submodules::with_own_commits(site, checkout)?,
        ));
        reasons.extend(name_some("uncommitted changes", &status.changed));
        reasons.extend(name_some("untracked files", &status.untracked));
        if history.ahead > 0 {
            let place = if history.head == history.tip {
                record.slug.branch()
            } else {
                format!("HEAD or {}", record.slug.branch())
            };
            reasons.push(format!("{} on {place}", counted(history.ahead, "unmerged commit")));
        }
        Ok(Findings {
            reasons,
            ignored: status
                .ignored
                .iter()
                .map(|path| path.to_string_lossy().into_owned())
                .collect(),
            history,
        })
    }

    /// The status of a checkout, and the reasons to keep it that `git status` does not show.
    pub(super) fn examine_tree(
        &self,
        site: &Site,
        checkout: &Repository,
        config: &GitConfig,
    ) -> Result<(Status, Vec<String>)> {
        let git = || site.git(checkout).with_commands(config);
        let (status, index) = thread::scope(|scope| {
            let index = scope.spawn(|| Tracked::list(git()));
            (Status::load(git(), &["--untracked-files=all", "--ignored=matching"]), joined(index))
        });
        let (status, index) = (status?, index?);
        let is_under_way =
            |(mark, _): &&(&str, &str)| files::exists(&checkout.git_folder.join(mark));
        let operation =
            OPERATIONS.iter().find(is_under_way).map(|(_, name)| format!("{name} is under way"));
        let mut reasons = Vec::from_iter(operation);

        let (mut unchecked, mut submodules) = (Vec::new(), Vec::new());
        for entry in Tracked::parse(&index) {
            if entry.is_submodule() {
                submodules.push(entry);
            } else if entry.is_unchecked(&checkout.top) {
                unchecked.extend([entry.line, b"\0"].concat());
            }
        }
        if !unchecked.is_empty() {
            // An index of just those entries, without their flags.
            let scratch =
                site.write("compare flagged files", || tempfile::tempdir_in(&site.shelf))?;
            let git = || {
                git()
                    .private_index(&scratch.path().join("index"))
                    .settings([("core.ignoreStat", "false"), ("core.sparseCheckout", "false")])
            };
            git().args(["update-index", "-z", "--index-info"]).input(unchecked).run()?;
            git().args(["update-index", "-q", "--refresh"]).run()?;
            let edited = git().args(["diff-files", "--name-only", "-z"]).run()?;
            let edited: Vec<_> = records(&edited).map(path_from).collect();
            reasons.extend(name_some("edits under assume-unchanged or skip-worktree", &edited));
        }
        for submodule in submodules {
            let found = self.examine_submodule(site, checkout, submodule.path)?;
            reasons.extend(
                found
                    .iter()
                    .map(|reason| format!("submodule {}: {reason}", submodule.path.display())),
            );
        }
        Ok((status, reasons))
    }
}

/// Where the lease's `HEAD` and branch are. It needs only the git folders.
pub(super) fn load_history(site: &Site, record: &Record) -> Result<History> {
    let (branch, parent) = (record.slug.branch_ref(), || site.git(&record.parent));
    let refs = parent()
        .args([
            "for-each-ref",
            "--format=%(refname)%00%(objectname)%00%(worktreepath)",
            &branch,
            "refs/stash",
        ])
        .text()?;
    let fields = |name: &str| {
        refs.lines()
            .map(|line| line.split('\0').collect::<Vec<_>>())
            .find(|fields| fields[0] == name)
    };
    let mut history = History::default();
    if let Some([_, tip, place]) = fields(&branch).as_deref() {
        history.tip = Some((*tip).to_owned());
        history.is_branch_elsewhere = !place.is_empty() && Path::new(place) != record.path();
    }
    if files::exists(&record.git_folder.join("HEAD")) {
        let own = Repository { top: record.parent.top.clone(), ..record.checkout() };
        history.head =
            site.git(&own).args(["rev-parse", "--verify", "--quiet", "HEAD"]).answer()?;
        let private = site
            .git(&own)
            .args(["for-each-ref", "--format=%(objectname)", "refs/worktree/"])
            .text()?;
        history.private = private.lines().map(str::to_owned).collect();
    }
    let tips: Vec<_> = history
        .head
        .iter()
        .chain(&history.tip)
        .chain(&history.private)
        .filter(|tip| **tip != record.base)
        .collect();
    if !tips.is_empty() {
        // A detached parent may only be having a look at these commits.
        let current = parent()
            .args(["symbolic-ref", "--quiet", "HEAD"])
            .answer()?
            .filter(|name| *name != branch);
        let merged_into = current
            .map(|name| parent().args(["rev-parse", "--verify", "--quiet", &name]).answer())
            .transpose()?
            .flatten();
        let count = parent().args(["rev-list", "--count"]).args(tips).args(["--not", &record.base]);
        history.ahead =
            count.args(merged_into).args(["--"]).text()?.parse().context("count commits")?;
    }
    if fields("refs/stash").is_some() {
        let stashes = parent()
            .args([
                "log",
                "--walk-reflogs",
                "--no-show-signature",
                "--format=%gd: %gs",
                "refs/stash",
                "--",
            ])
            .text()?;
        let mark = format!("n {}: ", record.slug.branch());
        history.stashes =
            stashes.lines().filter(|line| line.contains(&mark)).map(str::to_owned).collect();
    }
    Ok(history)
}
