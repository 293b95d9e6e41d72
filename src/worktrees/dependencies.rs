//! Gives a lease the parent's installed dependencies.
//!
//! A link would let `npm ci` in the lease empty the parent's folder, and hard links share writes.
//! So the default is a copy. It shares blocks where the disk can, and the next is made ahead.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

use super::record::{Made, MadeKind};
use super::setup::{Outcome, Report, Setup, ignore_rule};
use super::site::Site;
use super::{Leases, new_id};
use crate::error::Result;
use crate::files;
use crate::state::Sharing;

impl Site {
    /// Holds the ready copy of a folder, under the digest of the original and its own tick.
    fn ready_copies(&self, folder: &Path) -> PathBuf {
        let key = Sha256::digest(self.parent.top.join(folder).as_os_str().as_bytes());
        self.yard.join("dependencies").join(hex::encode(&key[..8]))
    }

    /// The ready copy that matches the original and that nobody has touched.
    fn ready_copy(&self, folder: &Path, original: files::Survey) -> Option<PathBuf> {
        let entry = fs::read_dir(self.ready_copies(folder)).ok()?.next()?.ok()?;
        let name = entry.file_name().into_string().ok()?;
        let tick = name.strip_prefix(&format!("{:x}-", original.digest))?.parse().ok()?;
        Some(entry.path()).filter(|copy| !files::altered_since(copy, tick, |_| false))
    }

    fn copy_dependencies(&self, folder: &Path, to: &Path) -> Result<()> {
        let top = &self.parent.top;
        // A link that names the parent's files outright would let the lease change them.
        let retarget =
            |link: &Path, target: PathBuf| match (link.strip_prefix(top), target.strip_prefix(top))
            {
                (Ok(link), Ok(inside)) => {
                    link.iter().skip(1).map(|_| "..".as_ref()).chain(inside).collect()
                }
                _ => target,
            };
        self.write("copy dependencies", || files::copy(&top.join(folder), to, retarget))
    }
}

impl Leases {
    /// Makes the copy that the next lease will take.
    pub(super) fn stock_dependencies(&self, site: &Site, folder: &Path) -> Result<()> {
        let Ok(original) = files::survey(&site.parent.top.join(folder)) else { return Ok(()) };
        if site.ready_copy(folder, original).is_some() {
            return Ok(());
        }
        site.junk(&site.ready_copies(folder))?;
        if !self.may_stock(site, original.disk_bytes) {
            return Ok(());
        }
        // If we are cut short, it goes with the rest of the junk.
        let staged = site.yard.join("junk").join(new_id());
        site.copy_dependencies(folder, &staged)?;
        site.write("put dependencies in stock", || {
            let name = format!("{:x}-{}", original.digest, files::next_tick(&site.yard)?);
            files::move_to(&staged, &site.ready_copies(folder).join(name))
        })
    }
}

impl Setup<'_> {
    pub fn share_dependencies(&mut self, folder: &Path, sharing: Sharing) -> Report {
        let (source, target) = (self.site.parent.top.join(folder), self.lease.top.join(folder));
        // Asking about a file inside also honours an ignore file in the folder, as a virtualenv has.
        let probe = folder.join("any-file");
        let skipped = |why: &str| Ok((Outcome::Skipped, why.to_owned()));
        if !files::exists(&source) {
            return Ok((Outcome::Absent, "the parent has none".into()));
        } else if sharing == Sharing::None {
            return skipped("config.yaml turns it off");
        } else if !files::is_real_folder(&source) {
            return skipped("it is not a real folder in the parent");
        } else if !self.is_vacant(folder) {
            return skipped("the lease has its own");
        } else if self.ignored_in(&self.site.parent, [&probe])?.is_empty() {
            return skipped("git does not ignore it in the parent");
        }
        let shared = match sharing {
            Sharing::Link => self.link(folder, &source, &target),
            _ => self.copy_whole(folder, &source, &target, &probe),
        };
        if shared.is_err() {
            self.site.junk(&target)?;
        }
        shared.inspect(|_| {
            self.made.push(Made { path: folder.to_owned(), kind: MadeKind::Dependencies })
        })
    }

    fn link(&mut self, folder: &Path, source: &Path, target: &Path) -> Report {
        self.site.write("link dependencies", || {
            fs::create_dir_all(target.parent().unwrap_or(target))?;
            symlink(source, target)
        })?;
        // `node_modules/` does not match a link, and git reads only the shared exclude file.
        if self.ignored_in(self.lease, [&folder.to_owned()])?.is_empty() {
            let _registry = self.site.lock_registry()?;
            self.add_rule(
                &self.site.parent.common_folder.join("info/exclude"),
                &ignore_rule(folder),
            )?;
        }
        self.warnings.push(format!(
            "{} is a link, so deleting or reinstalling it changes the parent's, and an editable install runs the parent's code",
            folder.display()
        ));
        Ok((Outcome::Done, "linked to the parent's".into()))
    }

    fn copy_whole(
        &mut self,
        folder: &Path,
        source: &Path,
        target: &Path,
        probe: &PathBuf,
    ) -> Report {
        let is_stocked = files::has_entries(&self.site.ready_copies(folder));
        let ready =
            is_stocked.then(|| self.site.ready_copy(folder, files::survey(source).ok()?)).flatten();
        if ready.is_none_or(|ready| {
            self.site.write("take dependencies", || files::move_to(&ready, target)).is_err()
        }) {
            self.site.copy_dependencies(folder, target)?;
        }
        if self.ignored_in(self.lease, [probe])?.is_empty() {
            self.add_rule(&target.join(".gitignore"), b"*\n")?;
        }
        if files::exists(&target.join("pyvenv.cfg")) {
            self.relocate_virtualenv(target)?;
            return Ok((
                Outcome::Done,
                "copied, with its scripts and editable installs pointed at the lease".into(),
            ));
        }
        Ok((Outcome::Done, "copied".into()))
    }

    fn add_rule(&self, file: &Path, rule: &[u8]) -> Result<()> {
        self.site.write("hide dependencies from git", || {
            fs::create_dir_all(file.parent().unwrap_or(file))?;
            let mut rules = File::options()
                .append(true)
                .create(true)
                .custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK)
                .open(file)?;
            rules.write_all(&[b"\n", rule].concat())
        })
    }

    /// A virtualenv names its own place in its scripts, and the project's in editable installs.
    /// Left so, `pip` in the lease would change the parent's, and tests would run its code.
    fn relocate_virtualenv(&self, venv: &Path) -> Result<()> {
        let (old, new) =
            (self.site.parent.top.as_os_str().as_bytes(), self.lease.top.as_os_str().as_bytes());
        let entries = |folder: PathBuf| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let packages =
            entries(venv.join("lib")).flat_map(|python| entries(python.join("site-packages")));
        let names_paths = |file: &PathBuf| {
            let name = file.file_name().unwrap_or_default().as_bytes();
            name.ends_with(b".pth")
                || name.ends_with(b".egg-link")
                || name.find("editable").is_some()
        };
        for file in entries(venv.join("bin")).chain(packages.filter(names_paths)) {
            let is_whole_text = |text: &Vec<u8>| {
                !text.contains(&0)
                    && file.metadata().is_ok_and(|all| all.len() == text.len() as u64)
            };
            let Some(text) = files::read_small(&file).ok().filter(is_whole_text) else { continue };
            let moved = replace_path(&text, old, new);
            if moved != text {
                self.site.write("relocate the virtualenv", || files::replace(&file, moved))?;
            }
        }
        Ok(())
    }
}

/// Replaces a path where it is whole or starts a longer one, so `/src/app` but not `/src/apple`.
fn replace_path(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut pieces = text.split_str(old);
    let mut moved = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let is_whole = piece.first().is_none_or(|next| b"/'\"\n\r: ".contains(next));
        moved.extend([if is_whole { new } else { old }, piece].concat());
    }
    moved
}
