//! Gives a new lease what git does not: configuration, hooks, included files and dependencies.
//!
//! Every step is best effort, says what it did or skipped, and never overwrites anything.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Leases;
use super::record::{Made, MadeKind};
use super::site::Site;
use crate::error::Result;
use crate::files;
use crate::git::{GitConfig, Repository, path_from, records};
use crate::markdown::counted;
use crate::roots::LEASE_POOL;

const INCLUDE_FILE: &str = ".worktreeinclude";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub step: String,
    pub outcome: Outcome,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// There was nothing to do.
    Absent,
    Skipped,
    Failed,
}

pub(super) type Report = Result<(Outcome, String)>;

pub(super) struct Setup<'a> {
    pub leases: &'a Leases,
    pub site: &'a Site,
    pub lease: &'a Repository,
    pub config: &'a GitConfig,
    pub steps: Vec<Step>,
    pub made: Vec<Made>,
    pub warnings: Vec<String>,
}

impl<'a> Setup<'a> {
    pub fn run(
        leases: &'a Leases,
        site: &'a Site,
        lease: &'a Repository,
        config: &'a GitConfig,
    ) -> Self {
        let mut setup = Self {
            leases,
            site,
            lease,
            config,
            steps: Vec::new(),
            made: Vec::new(),
            warnings: Vec::new(),
        };
        // First, so that no single file is copied into a folder that is then wanted whole.
        for (folder, sharing) in &leases.settings.dependencies {
            setup.step(&folder.to_string_lossy(), |setup| {
                setup.share_dependencies(folder, *sharing)
            });
        }
        setup.step(".dsh", Self::copy_configuration);
        setup.step("hooks", Self::copy_hooks);
        setup.step(INCLUDE_FILE, Self::copy_included);
        setup.step("submodules", |setup| Ok(setup.report_submodules()));
        setup
    }

    fn step(&mut self, name: &str, work: impl FnOnce(&mut Self) -> Report) {
        let (outcome, detail) = work(self).unwrap_or_else(|error| (Outcome::Failed, error.message));
        self.steps.push(Step { step: name.to_owned(), outcome, detail });
    }

    /// Which of these paths a checkout ignores.
    pub fn ignored_in<'p>(
        &self,
        checkout: &Repository,
        paths: impl IntoIterator<Item = &'p PathBuf>,
    ) -> Result<HashSet<PathBuf>> {
        // The prefix keeps a name that starts with a colon from being read as a pattern.
        let input: Vec<u8> = paths
            .into_iter()
            .flat_map(|path| [b"./", path.as_os_str().as_bytes(), b"\0"].concat())
            .collect();
        let ignored = self
            .site
            .git(checkout)
            .args(["check-ignore", "--no-index", "-z", "--stdin"])
            .input(input)
            .answer_bytes()?;
        Ok(records(&ignored.unwrap_or_default())
            .filter_map(|path| Some(path_from(path.strip_prefix(b"./")?).to_owned()))
            .collect())
    }

    /// The parent's untracked files in a folder, ignored or not.
    fn untracked_in(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let pool = format!("--exclude=/{LEASE_POOL}");
        let git = self.site.git(&self.site.parent).args([
            "--literal-pathspecs",
            "ls-files",
            "-z",
            "--others",
            &pool,
            "--",
        ]);
        Ok(records(&git.args([folder]).run()?)
            .map(|path| path_from(path).components().collect())
            .collect())
    }

    /// Whether `path` is free in the lease, and reaching it takes no link.
    pub fn is_vacant(&self, path: &Path) -> bool {
        let target = self.lease.top.join(path);
        target
            .ancestors()
            .find(|above| files::exists(above))
            .is_some_and(|above| above != target && files::is_real_folder(above))
    }

    /// Copies files from the parent, and returns how many were not there yet.
    fn copy(
        &mut self,
        mut paths: Vec<PathBuf>,
        kind: impl Fn(&PathBuf) -> MadeKind,
    ) -> Result<usize> {
        let (from, to) = (&self.site.parent.top, &self.lease.top);
        paths.retain(|path| self.is_vacant(path) && !self.leases.boundary.hides(&from.join(path)));
        // A record holds only text. A file that is not in it is simply never discounted.
        let known = paths.iter().filter(|path| path.to_str().is_some());
        self.made.extend(known.map(|path| Made { path: path.clone(), kind: kind(path) }));
        let copy = |path| files::copy(&from.join(path), &to.join(path), |_, target| target);
        self.site.write("copy files", || paths.iter().try_for_each(copy)).map(|()| paths.len())
    }

    /// Copies a folder's untracked files, and keeps `git add -A` in the lease from staging them.
    fn copy_untracked(&mut self, folder: &Path) -> Result<usize> {
        let (mut paths, rules) = (self.untracked_in(folder)?, folder.join(".gitignore"));
        let may_add_rules = self.is_vacant(&rules);
        paths.retain(|path| self.is_vacant(path));
        if paths.is_empty() {
            return Ok(0);
        }
        let ignored = self.ignored_in(&self.site.parent, &paths)?;
        let count = self.copy(paths.clone(), |path| {
            if ignored.contains(path) { MadeKind::Ignored } else { MadeKind::Untracked }
        })?;
        let hidden = self.ignored_in(self.lease, &paths)?;
        paths.retain(|path| !hidden.contains(path));
        if may_add_rules && !paths.is_empty() {
            let file = self.lease.top.join(&rules);
            let lines = paths
                .iter()
                .chain([&rules])
                .filter_map(|path| path.strip_prefix(folder).ok())
                .map(ignore_rule);
            let text = [files::read_small(&file).unwrap_or_default(), b"\n".into()]
                .into_iter()
                .chain(lines)
                .flatten();
            let text: Vec<u8> = text.collect();
            self.site.write("hide the copies from git", || files::replace(&file, text))?;
            self.made.push(Made { path: rules, kind: MadeKind::Ignored });
        }
        Ok(count)
    }

    fn copy_configuration(&mut self) -> Report {
        let folder = self.site.parent.top.join(".dsh");
        if self
            .leases
            .boundary
            .resolve(self.leases.state.path())
            .is_ok_and(|state| state.starts_with(&folder))
        {
            return Ok((
                Outcome::Skipped,
                "this .dsh is DSH's home, not a project's configuration".into(),
            ));
        }
        let holds_more = std::fs::read_dir(&folder).is_ok_and(|entries| entries.count() > 1);
        Ok(copied(if holds_more { self.copy_untracked(Path::new(".dsh"))? } else { 0 }))
    }

    /// Git shares the setting. A relative folder is looked for in the lease, and may be untracked.
    fn copy_hooks(&mut self) -> Report {
        let top = &self.site.parent.top;
        let setting = self.config.get("core.hookspath");
        let folder =
            setting.map_or(self.site.parent.common_folder.join("hooks"), |folder| top.join(folder));
        if files::exists(&folder.join("post-checkout")) {
            self.warnings
                .push("the post-checkout hook was not run, since the daemon runs no hooks".into());
        }
        let is_plain = |folder: &Path| {
            folder.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        Ok(match setting {
            Some(folder)
                if folder.starts_with(top)
                    && !folder.starts_with(&self.site.parent.common_folder) =>
            {
                (
                    Outcome::Skipped,
                    "core.hooksPath is absolute, so the lease runs the parent's copy of the hooks"
                        .into(),
                )
            }
            Some(folder) if folder.is_absolute() || folder.starts_with("~") => {
                (Outcome::Absent, "they are shared".into())
            }
            Some(folder)
                if folder.starts_with(".git")
                    || !is_plain(folder)
                    || !files::is_real_folder(&top.join(folder)) =>
            {
                (
                    Outcome::Skipped,
                    format!(
                        "core.hooksPath is {}, which is no folder in the lease, so no hook runs there",
                        folder.display()
                    ),
                )
            }
            Some(folder) => copied(self.copy_untracked(
                &folder.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>(),
            )?),
            None => (Outcome::Absent, "they are shared".into()),
        })
    }

    /// Copies what matches the include file, is untracked and is ignored.
    fn copy_included(&mut self) -> Report {
        let parent = &self.site.parent;
        if !parent.top.join(INCLUDE_FILE).is_file() {
            return Ok(copied(0));
        }
        let matching = ["ls-files", "-z", "--others", "--ignored", "--exclude-from", INCLUDE_FILE];
        let matching = self.site.git(parent).args(matching).run()?;
        let mut paths: Vec<PathBuf> =
            records(&matching).map(|path| path_from(path).components().collect()).collect();
        paths.retain(|path| !path.starts_with(LEASE_POOL) && self.is_vacant(path));
        let ignored = self.ignored_in(parent, &paths)?;
        paths.retain(|path| ignored.contains(path));
        Ok(copied(self.copy(paths, |_| MadeKind::Ignored)?))
    }

    fn report_submodules(&self) -> (Outcome, String) {
        match files::exists(&self.lease.top.join(".gitmodules")) {
            true => (
                Outcome::Skipped,
                "they start empty, as with git; run `git submodule update --init` in the lease"
                    .into(),
            ),
            false => (Outcome::Absent, "there are none".into()),
        }
    }
}

fn copied(count: usize) -> (Outcome, String) {
    match count {
        0 => (Outcome::Absent, "there is nothing to copy".into()),
        _ => (Outcome::Done, format!("copied {}", counted(count, "file"))),
    }
}

/// A line of an ignore file that matches exactly this path.
pub(super) fn ignore_rule(path: &Path) -> Vec<u8> {
    let escaped = path.as_os_str().as_bytes().iter().flat_map(|&byte| match byte {
        b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', byte],
        b'\n' | b'\r' => vec![b'?'],
        _ => vec![byte],
    });
    [b'/'].into_iter().chain(escaped).chain([b'\n']).collect()
}
