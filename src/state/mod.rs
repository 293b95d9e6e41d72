//! The state folder, and the files in it.

mod config;
mod store;

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use self::config::{Config, GitHubSettings, RunSettings, Sharing, WorktreeSettings};
pub use self::store::{Store, read_text, read_with_bom, write_durably};
use crate::error::{Code, Context, Result};

#[derive(Debug, Clone)]
pub struct StateFolder(PathBuf);

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn user_home() -> Result<PathBuf> {
    std::env::home_dir().ok_or(Code::Failed.because("there is no home folder").hint("Set HOME."))
}

/// Where other programs keep what we read.
#[derive(Debug, Clone)]
pub struct Homes {
    pub dsh: PathBuf,
    pub ntd: PathBuf,
}

impl Homes {
    pub fn from_environment() -> Result<Self> {
        let home = |name, usual: &str| match variable(name) {
            Some(given) => absolute(&given),
            None => absolute(&user_home()?.join(usual)),
        };
        Ok(Self { dsh: home("DSH_HOME", ".dsh")?, ntd: home("NTD_HOME", ".ntd")? })
    }
}

pub fn default_mountpoint() -> Result<PathBuf> {
    absolute(&user_home()?.join("dsh-vfs"))
}

/// For a path that no shell has seen.
pub fn expand_home(given: &Path) -> Result<PathBuf> {
    match given.strip_prefix("~") {
        Ok(below) => Ok(user_home()?.iter().chain(below).collect()),
        Err(_) if given.is_absolute() => Ok(given.to_owned()),
        Err(_) => {
            Err(Code::Invalid.because(format!("{given:?} is not absolute: start it with / or ~/")))
        }
    }
}

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).context(format_args!("locate {path:?}"))
}

pub fn create_private_folder(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o700)))
        .context(format_args!("create the private folder {}", path.display()))
}

impl StateFolder {
    pub fn from_environment() -> Result<Self> {
        match variable("DSH_VFS_HOME") {
            Some(ours) => absolute(&ours).map(Self),
            None => Ok(Self(Homes::from_environment()?.dsh.join("vfs"))),
        }
    }

    #[cfg(test)]
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn log(&self) -> PathBuf {
        self.join("daemon.log")
    }

    pub fn create(&self) -> Result<()> {
        create_private_folder(&self.0)
    }
}
