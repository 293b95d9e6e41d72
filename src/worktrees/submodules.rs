//! Submodules in a lease. Their repositories live in the lease's git folder, and go with it.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Leases;
use super::changes::{Tracked, name_some};
use super::site::Site;
use crate::error::{Context, Result};
use crate::files;
use crate::git::pointer;
use crate::git::{GitConfig, Repository};

impl Leases {
    /// The submodule at `path`, if its `.git` file leads into this checkout's own git folder.
    fn submodule(&self, outer: &Repository, path: &Path) -> Option<Repository> {
        let top = outer.top.join(path);
        let git_folder = pointer::follow(&self.boundary, &top.join(".git"))?;
        let is_own = git_folder.starts_with(outer.git_folder.join("modules"))
            && files::is_real_folder(&git_folder);
        (is_own && !files::exists(&git_folder.join("commondir"))).then(|| Repository {
            top,
            common_folder: git_folder.clone(),
            git_folder,
        })
    }

    /// The reasons to keep a submodule.
    pub(super) fn examine_submodule(
        &self,
        site: &Site,
        outer: &Repository,
        path: &Path,
    ) -> Result<Vec<String>> {
        // `git status` says nothing of files in the folder of one that was never initialised.
        if !files::has_entries(&outer.top.join(path)) {
            return Ok(Vec::new());
        }
        let Some(submodule) = self.submodule(outer, path) else {
            return Ok(vec!["its folder holds files that are not its checkout".into()]);
        };
        let config = GitConfig::load(&submodule)?;
        self.trust.check_commands(
            &Repository { common_folder: site.parent.common_folder.clone(), ..submodule.clone() },
            &config,
        )?;
        let (status, mut reasons) = self.examine_tree(site, &submodule, &config)?;
        reasons.extend(name_some("uncommitted changes", &status.changed));
        reasons.extend(name_some("untracked files", &status.untracked));
        Ok(reasons)
    }

    /// A submodule that was initialised through the mount has paths that are right only there.
    /// Real, absolute ones are right from both sides.
    pub(super) fn mend_submodules(&self, site: &Site, outer: &Repository) -> Result<()> {
        if !files::exists(&outer.git_folder.join("modules")) {
            return Ok(());
        }
        let index = Tracked::list(site.git(outer))?;
        for entry in Tracked::parse(&index).filter(Tracked::is_submodule) {
            let git_file = outer.top.join(entry.path).join(".git");
            if self.submodule(outer, entry.path).is_none()
                && let Some(git_folder) =
                    pointer::read(&git_file).and_then(|written| meant(outer, &written))
            {
                site.write("mend a submodule", || {
                    files::replace(&git_file, pointer::git_file_text(&git_folder))
                })?;
            }
            let Some(submodule) = self.submodule(outer, entry.path) else { continue };
            let config = GitConfig::load(&submodule)?;
            let top = config
                .get("core.worktree")
                .and_then(|top| self.boundary.resolve(&submodule.git_folder.join(top)).ok());
            if top.is_some_and(|top| top != submodule.top) {
                site.git(&submodule)
                    .args(["config", "core.worktree"])
                    .args([&submodule.top])
                    .run()?;
            }
            self.mend_submodules(site, &submodule)?;
        }
        Ok(())
    }
}

/// The folder among the checkout's modules that a path written from elsewhere ends in.
fn meant(outer: &Repository, written: &Path) -> Option<PathBuf> {
    let names: Vec<_> = written.iter().collect();
    let is_start = |pair: &[&std::ffi::OsStr]| {
        Some(pair[0]) == outer.git_folder.file_name() && pair[1] == "modules"
    };
    let rest = &names[names.windows(2).position(is_start)? + 1..];
    Some(outer.git_folder.join(PathBuf::from_iter(rest)))
        .filter(|folder| files::is_real_folder(folder))
}

/// Names the submodules whose commits exist only in the lease's git folder. That goes by their
/// repositories alone, since one outlives `git submodule deinit`, and a merged gitlink brings no objects.
pub(super) fn with_own_commits(site: &Site, lease: &Repository) -> Result<Vec<PathBuf>> {
    let (modules, found) = (lease.git_folder.join("modules"), Mutex::new(Vec::new()));
    let is_repository =
        |folder: &Path| files::exists(&folder.join("HEAD")) && folder.join("objects").is_dir();
    if files::exists(&modules) {
        let visit = |path: &Path, _: &Metadata| {
            let is_inside_one =
                path.parent().is_some_and(|above| is_repository(&modules.join(above)));
            let is_wanted = !is_inside_one || path.ends_with("modules");
            found
                .lock()
                .extend((is_wanted && is_repository(&modules.join(path))).then(|| path.to_owned()));
            Ok(is_wanted)
        };
        files::walk(&modules, visit).context("look through the lease's submodules")?;
    }
    let git = |folder: PathBuf| {
        site.git(&Repository {
            top: folder.clone(),
            common_folder: folder.clone(),
            git_folder: folder,
        })
    };
    let mut names = Vec::new();
    for name in found.into_inner() {
        let stash = git(modules.join(&name))
            .args(["rev-parse", "--verify", "--quiet", "refs/stash"])
            .answer()?;
        let own = git(modules.join(&name))
            .args(["rev-list", "HEAD", "--branches"])
            .args(stash)
            .args(["--not", "--remotes", "--"])
            .run()?;
        // The parent's copy of the submodule may have been given them.
        let parents = || {
            git(site.parent.git_folder.join("modules").join(&name))
                .args(["cat-file", "--batch-check"])
        };
        if !own.is_empty()
            && parents().input(own).text().ok().is_none_or(|answers| answers.contains("missing"))
        {
            names.push(name);
        }
    }
    Ok(names)
}
