//! Submodules in a lease. Their repositories live in the lease's git folder, and go with it.

use std::path::{Path, PathBuf};

use super::Leases;
use super::changes::{Tracked, name_some};
use super::site::Site;
use crate::error::Result;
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
        entry: &Tracked<'_>,
    ) -> Result<Vec<String>> {
        // `git status` says nothing of files in the folder of one that was never initialised.
        if !files::has_entries(&outer.top.join(entry.path)) {
            return Ok(Vec::new());
        }
        let Some(submodule) = self.submodule(outer, entry.path) else {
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
        let own = [
            "rev-list",
            "--max-count=1",
            "--ignore-missing",
            "HEAD",
            "--branches",
            "refs/stash",
            "--not",
            "--remotes",
            entry.object,
            "--",
        ];
        if !site.git(&submodule).args(own).text()?.is_empty() {
            reasons.push("it has commits or stashes of its own".into());
        }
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
