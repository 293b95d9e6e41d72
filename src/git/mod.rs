//! Running git on repositories that an agent can write to.

mod command;
mod config;
mod confinement;
pub mod pointer;
mod trust;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use self::command::Git;
pub use self::config::GitConfig;
pub use self::confinement::Confinement;
pub use self::trust::Trust;
use crate::error::{Code, Result};

/// Where a checkout's parts are, as real paths.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Repository {
    /// The top of the working tree, which `core.worktree` can move.
    pub top: PathBuf,
    /// This checkout's own git folder.
    pub git_folder: PathBuf,
    /// The git folder that all worktrees share.
    pub common_folder: PathBuf,
}

pub fn path_from(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The records of `-z` output.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

impl Repository {
    /// Finds the checkout around a folder.
    pub fn discover(folder: &Path) -> Result<Self> {
        let parts = ["--show-toplevel", "--git-dir", "--git-common-dir"];
        let output =
            Git::within(folder).args(["rev-parse", "--path-format=absolute"]).args(parts).run()?;
        match output.split(|&byte| byte == b'\n').map(path_from).collect::<Vec<_>>()[..] {
            [top, git_folder, common_folder, _] => Ok(Self {
                top: top.into(),
                git_folder: git_folder.into(),
                common_folder: common_folder.into(),
            }),
            _ => Err(Code::Invalid
                .because(format!("the repository at {folder:?} has a line break in its path"))),
        }
    }

    /// Git on exactly this checkout, whatever its `.git` file says by then.
    pub fn git(&self) -> Git {
        Git::within(&self.top).env("GIT_DIR", &self.git_folder).env("GIT_WORK_TREE", &self.top)
    }

    /// The symlinks in the index, as real paths.
    pub fn tracked_links(&self) -> Result<Vec<PathBuf>> {
        let index = self.git().args(["ls-files", "--stage", "--sparse", "-z"]).run()?;
        let links = records(&index).filter(|record| record.starts_with(b"120000 "));
        let names = links.filter_map(|record| record.splitn(2, |&byte| byte == b'\t').nth(1));
        Ok(names.map(|name| self.top.join(path_from(name))).collect())
    }
}
