//! Checkouts that are ready to become a lease. Git knows nothing of them.
//!
//! A spare is used only if it was made by the same recipe and nothing has touched it since.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::changes::EXACT;
use super::site::{Lock, Site};
use super::{Leases, new_id};
use crate::error::Result;
use crate::files;
use crate::git::{Git, GitConfig, Repository, path_from, records};

const LABEL_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Label {
    version: u64,
    commit: String,
    recipe: String,
    tick: i64,
}

/// A folder with a `tree`, its `index` and a label.
pub(super) struct Spare(pub PathBuf);

impl Spare {
    pub fn tree(&self) -> PathBuf {
        self.0.join("tree")
    }

    pub fn index(&self) -> PathBuf {
        self.0.join("index")
    }

    fn label(&self) -> Option<Label> {
        let label =
            serde_json::from_slice(&files::read_small(&self.0.join("label.json")).ok()?).ok();
        label.filter(|label: &Label| {
            label.version == LABEL_VERSION
                && label.commit.bytes().all(|byte| byte.is_ascii_hexdigit())
        })
    }
}

/// A digest of everything besides the commit that decides what a checkout writes.
pub(super) fn recipe(checkout: &Repository, config: &GitConfig) -> String {
    let mut digest = Sha256::new();
    // Git sets these for the parent alone.
    let shapes = |key: &str| {
        ["core.", "filter.", "index.", "lfs.", "attr."]
            .iter()
            .any(|section| key.starts_with(section))
            && !["core.bare", "core.worktree"].contains(&key)
    };
    config
        .settings()
        .filter(|(key, _)| shapes(key))
        .for_each(|(_, whole)| digest.update([whole, b"\0"].concat()));
    let home = std::env::home_dir().unwrap_or_default();
    let configuration =
        std::env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    let users = config
        .get("core.attributesfile")
        .map(|file| file.strip_prefix("~").map_or(file.to_owned(), |rest| home.join(rest)));
    for file in [
        checkout.git_folder.join("info/sparse-checkout"),
        checkout.common_folder.join("info/attributes"),
        users.unwrap_or(configuration.join("git/attributes")),
    ] {
        let content =
            file.canonicalize().and_then(|file| files::read_small(&file)).unwrap_or_default();
        digest.update(Sha256::digest(content));
    }
    // The umask, which git applies to every file.
    digest.update(dsh_vfs_mount::process_status(std::process::id(), "Umask:").unwrap_or_default());
    hex::encode(digest.finalize())
}

/// Makes the tree match the commit. A split index would not be whole.
pub(super) fn check_out(git: Git, commit: &str) -> Result<()> {
    let settings = [("core.splitIndex", "false")];
    git.settings(EXACT)
        .settings(settings)
        .args(["read-tree", "--reset", "-u", "--no-recurse-submodules", commit])
        .run()
        .map(drop)
}

/// Git rereads every file that is as new as its index. Refreshing later spares the next status that.
pub(super) fn refresh(git: Git, index: &Path) -> Result<()> {
    let refresh = [
        "update-index",
        "-q",
        "--unmerged",
        "--ignore-submodules",
        "--refresh",
        "--force-write-index",
    ];
    git.private_index(index).settings(EXACT).args(refresh).run().map(drop)
}

impl Site {
    pub fn spares(&self) -> Vec<Spare> {
        fs::read_dir(self.yard.join("spares"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| Spare(entry.path()))
            .collect()
    }

    pub fn has_spare(&self, recipe: &str) -> bool {
        self.spares().iter().any(|spare| spare.label().is_some_and(|label| label.recipe == recipe))
    }

    /// An empty place to make a spare in. Whatever is there was left by a crash.
    pub fn workbench(&self, _stock: &Lock) -> Result<Spare> {
        let bench = Spare(self.yard.join("workbench"));
        self.junk(&bench.0)?;
        self.write("prepare a spare", || fs::create_dir(&bench.0)).map(|()| bench)
    }

    fn git_in_spare(&self, stock: &Lock, spare: &Spare, config: &GitConfig) -> Result<Git> {
        let checkout = Repository { top: spare.tree(), ..self.parent.clone() };
        Ok(self.git_under(stock, &checkout)?.with_commands(config).private_index(&spare.index()))
    }

    /// Completes what is on the workbench from `commit`, and puts it among the spares.
    pub fn finish_spare(
        &self,
        stock: &Lock,
        bench: &Spare,
        commit: &str,
        config: &GitConfig,
    ) -> Result<()> {
        check_out(
            self.git_in_spare(stock, bench, config)?.settings([("checkout.workers", "0")]),
            commit,
        )?;
        let (commit, recipe) = (commit.to_owned(), recipe(&self.parent, config));
        self.write("put a spare in stock", || {
            let label = Label {
                version: LABEL_VERSION,
                commit,
                recipe,
                tick: files::next_tick(&self.yard)?,
            };
            files::replace(&bench.0.join("label.json"), serde_json::to_vec(&label)?)?;
            files::move_to(&bench.0, &self.yard.join("spares").join(new_id()))
        })
    }

    pub fn refresh_spares(&self, config: &GitConfig) {
        for spare in self.spares() {
            let made = spare.label().map_or(i64::MIN, |label| label.tick);
            if spare.index().metadata().is_ok_and(|index| files::ctime(&index) < made) {
                // Without the lock, so that no create waits for it. It fails if one takes the spare.
                let checkout = Repository { top: spare.tree(), ..self.parent.clone() };
                _ = refresh(self.git(&checkout).with_commands(config), &spare.index());
            }
        }
    }

    pub fn claimed_spare(&self, id: &str) -> Spare {
        Spare(self.yard.join("claimed").join(id))
    }

    /// Moves a fitting spare into the lease's empty folder, and returns the commit that it holds.
    pub fn take_spare(
        &self,
        id: &str,
        lease: &Repository,
        base: &str,
        recipe: &str,
    ) -> Result<Option<String>> {
        let labelled = self.spares().into_iter().filter_map(|spare| Some((spare.label()?, spare)));
        let mut fitting: Vec<_> = labelled.filter(|(label, _)| label.recipe == recipe).collect();
        fitting.sort_by_key(|(label, _)| label.commit != base);
        for (label, spare) in fitting {
            // One rename, so only one create can get it.
            let (stocked, spare) = (spare, self.claimed_spare(id));
            if self.write("claim a spare", || files::move_to(&stocked.0, &spare.0)).is_err() {
                continue;
            }
            let tree = spare.tree();
            let is_sound = !files::altered_since(&tree, label.tick, |_| false)
                && (label.commit == base || self.same_attributes(&label.commit, base));
            let moved_in = is_sound.then(|| {
                self.write("move a spare into place", || {
                    let index = lease.git_folder.join("index");
                    fs::rename(spare.index(), &index)
                        .or_else(|_| files::copy(&spare.index(), &index, |_, target| target))?;
                    fs::copy(lease.top.join(".git"), tree.join(".git"))?;
                    fs::remove_file(lease.top.join(".git"))?;
                    fs::rename(&tree, &lease.top)
                })
            });
            self.junk(&spare.0)?;
            if let Some(moved_in) = moved_in {
                return moved_in.map(|()| Some(label.commit));
            }
        }
        Ok(None)
    }

    /// A switch rewrites only the files that differ, and other attributes could change any file.
    fn same_attributes(&self, one: &str, other: &str) -> bool {
        let differing =
            ["diff-tree", "-r", "--name-only", one, other, "--", ":(glob)**/.gitattributes"];
        self.git(&self.parent).args(differing).text().is_ok_and(|names| names.is_empty())
    }
}

impl Leases {
    /// Whether this much may be kept ready: within the bound, and leaving the disk ten times as much.
    pub(super) fn may_stock(&self, site: &Site, bytes: u64) -> bool {
        let free = rustix::fs::statvfs(&site.yard).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        self.settings.spares > 0
            && bytes <= self.settings.spare_max_size.as_u64()
            && bytes * 10 <= free
    }

    /// Makes a spare unless one is ready.
    pub(super) fn stock_spare(&self, site: &Site, commit: &str) -> Result<()> {
        let config = self.checked_config(&site.parent)?;
        let recipe = recipe(&site.parent, &config);
        if site.has_spare(&recipe) || !self.may_stock(site, tracked_bytes(site)?) {
            return Ok(());
        }
        let stock = site.lock_stock()?;
        if site.has_spare(&recipe) {
            return Ok(());
        }
        let config = self.checked_config(&site.parent)?;
        site.spares().iter().try_for_each(|outdated| site.junk(&outdated.0))?;
        let bench = site.workbench(&stock)?;
        site.write("prepare a spare", || fs::create_dir(bench.tree()))?;
        site.finish_spare(&stock, &bench, commit, &config)
            .or_else(|error| site.junk(&bench.0).and(Err(error)))
    }
}

/// What the parent's checkout takes on disk, which a spare will take too.
fn tracked_bytes(site: &Site) -> Result<u64> {
    let names = site.git(&site.parent).args(["ls-files", "--sparse", "-z"]).run()?;
    let found = records(&names)
        .filter_map(|name| site.parent.top.join(path_from(name)).symlink_metadata().ok());
    Ok(found.map(|file| file.blocks() * 512).sum())
}
