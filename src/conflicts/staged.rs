//! Replaces working files in two steps, so that all are on disk before the first one changes.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use dsh_vfs_mount::{open_real, path_of};
use rustix::fs::OFlags;

use crate::error::{Context, Result};

pub enum Outcome {
    File(Vec<u8>, Permissions),
    Link(PathBuf),
    Deleted,
}

/// Like `create_dir_all`, but it follows no link.
fn create_folders(folder: &Path) -> io::Result<()> {
    let Some((above, name)) =
        folder.parent().zip(folder.file_name()).filter(|_| !crate::files::exists(folder))
    else {
        return Ok(());
    };
    create_folders(above)?;
    Ok(rustix::fs::mkdirat(
        open_real(above, OFlags::PATH | OFlags::DIRECTORY)?,
        name,
        0o777.into(),
    )?)
}

/// A file's next content, on disk beside it. Its folder is reached without following a link.
pub struct Staged {
    next: Option<tempfile::TempPath>,
    target: PathBuf,
    _folder: Option<std::os::fd::OwnedFd>,
}

impl Staged {
    pub fn new(real: &Path, outcome: Outcome) -> Result<Self> {
        let stage = || -> io::Result<Self> {
            if !matches!(outcome, Outcome::Deleted) {
                create_folders(real.parent().unwrap_or(real))?;
            }
            let folder =
                match open_real(real.parent().unwrap_or(real), OFlags::PATH | OFlags::DIRECTORY) {
                    Err(rustix::io::Errno::NOENT) if matches!(outcome, Outcome::Deleted) => {
                        return Ok(Self { next: None, target: PathBuf::new(), _folder: None });
                    }
                    folder => folder?,
                };
            let (place, mut builder) = (PathBuf::from(path_of(&folder)), tempfile::Builder::new());
            builder.prefix(".dsh-vfs-");
            let next = match outcome {
                Outcome::Deleted => None,
                Outcome::Link(target) => {
                    Some(builder.make_in(&place, |path| symlink(&target, path))?.into_temp_path())
                }
                Outcome::File(text, mode) => {
                    let mut file = builder.tempfile_in(&place)?;
                    file.write_all(&text)?;
                    file.as_file().set_permissions(mode)?;
                    file.as_file().sync_data()?;
                    Some(file.into_temp_path())
                }
            };
            Ok(Self {
                next,
                target: place.join(real.file_name().unwrap_or_default()),
                _folder: Some(folder),
            })
        };
        stage().context(format_args!("write beside {}", real.display()))
    }

    pub fn publish(self) -> io::Result<()> {
        match self.next {
            Some(next) => Ok(next.persist(&self.target)?),
            None if crate::files::exists(&self.target) => fs::remove_file(&self.target),
            None => Ok(()),
        }
    }
}
