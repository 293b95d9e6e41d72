//! Splits a released lease into what must be kept for `restore` and what git can make again.
//! The latter becomes a spare, or is deleted.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::changes::Tracked;
use super::create::PRISTINE_INDEX;
use super::record::{Cause, MadeKind, Record};
use super::site::{Bin, Lock, Site};
use super::{Leases, spares};
use crate::error::{Context, Result};
use crate::files;

#[derive(Default)]
struct Sorted {
    /// New, or touched since checkout. Even a clean file can hold more than its filter lets through.
    extras: Vec<PathBuf>,
    /// Dependencies that are as setup left them.
    copies: Vec<PathBuf>,
    has_odd_folders: bool,
    disk_bytes: u64,
}

pub(super) enum Sifted {
    BecameSpare,
    /// It stays whole for now.
    StillInUse,
    NoSpare,
}

impl Leases {
    /// A lease that is not fit for this stays whole.
    pub(super) fn sift(&self, site: &Site, stock: &Lock, id: &str) -> Result<Sifted> {
        let is_released = |record: &Record| {
            record.removal().is_some_and(|removal| removal.cause == Cause::Released)
        };
        let (Some(record), bin) = (self.records.get(id).filter(is_released), site.bin(id)) else {
            return Ok(Sifted::NoSpare);
        };
        let pristine = bin.git_folder.join(PRISTINE_INDEX);
        if !(files::exists(&bin.tree) && files::exists(&pristine))
            || files::exists(&bin.git_folder.join("modules"))
        {
            return Ok(Sifted::NoSpare);
        }
        if self.approaches(&record, Some(&bin.tree)).may_be_in_use() {
            return Ok(Sifted::StillInUse);
        }
        let config = self.checked_config(&site.parent)?;
        let list = |index: &Path| {
            Tracked::list(site.git(&site.parent).with_commands(&config).private_index(index))
        };
        let (first, last) = (list(&pristine)?, list(&bin.git_folder.join("index"))?);
        let sorted = sort(&record, &bin, &first, &last).context("look through a released lease")?;

        // From here on, `restore` puts the extras over a fresh checkout.
        let bench = site.workbench(stock)?;
        site.write("set a released lease aside", || {
            sorted.extras.iter().try_for_each(|path| {
                files::move_to(&bin.tree.join(path), &bin.extras.join(path))
            })?;
            files::move_to(&bin.tree, &bench.tree())?;
            files::delete(&bin.git_folder.join("index"))?;
            fs::rename(&pristine, bench.index())
                .or_else(|_| files::copy(&pristine, &bench.index(), |_, target| target))
        })?;
        let is_wanted = !sorted.has_odd_folders
            && site.spares().len() < self.settings.spares
            && self.may_stock(site, sorted.disk_bytes)
            && record.origin.recipe == Some(spares::recipe(&site.parent, &config));
        let recycle = || {
            sorted.copies.iter().try_for_each(|path| site.junk(&bench.tree().join(path)))?;
            site.finish_spare(stock, &bench, &record.base, &config)
        };
        let sifted =
            if is_wanted && recycle().is_ok() { Sifted::BecameSpare } else { Sifted::NoSpare };
        site.junk(&bench.0).map(|()| sifted)
    }
}

/// `first` and `last` are the index after checkout and at release. Git makes again only what both hold.
fn sort(record: &Record, bin: &Bin, first: &[u8], last: &[u8]) -> io::Result<Sorted> {
    let (mut tracked, mut folders) = (HashSet::new(), HashSet::new());
    let at_release: Option<HashSet<_>> =
        (first != last).then(|| Tracked::parse(last).map(|entry| entry.path).collect());
    for entry in Tracked::parse(first)
        .filter(|entry| at_release.as_ref().is_none_or(|paths| paths.contains(entry.path)))
    {
        tracked.insert(entry.path);
        let above = entry.path.ancestors().skip(usize::from(!entry.is_submodule()));
        above.take_while(|folder| folders.insert(*folder)).count();
    }
    // Setup's other copies are kept, since the parent's may be gone by the time of a restore.
    let dependencies = record.origin.made.iter().filter(|made| made.kind == MadeKind::Dependencies);
    let made: HashSet<&Path> = dependencies.map(|made| &*made.path).collect();
    let made_folders: HashSet<&Path> =
        made.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    let ready = record.origin.ready;
    // The bin's own folder shows what a new folder looks like here.
    let plain = bin.folders[0].symlink_metadata()?;
    let is_odd = |path: &Path, folder: &Metadata| {
        let attributes = |path: &Path| rustix::fs::llistxattr(path, &mut [0; 0]).ok();
        (folder.mode(), folder.gid()) != (plain.mode(), plain.gid())
            || attributes(path) != attributes(&bin.folders[0])
    };

    let has_odd_folders = is_odd(&bin.tree, &bin.tree.symlink_metadata()?);
    let sorted = Mutex::new(Sorted { has_odd_folders, ..Sorted::default() });
    files::walk(&bin.tree, |path, metadata| {
        let (full, is_touched) = (|| bin.tree.join(path), files::ctime(metadata) >= ready);
        if metadata.is_dir() && folders.contains(path) {
            sorted.lock().has_odd_folders |= is_touched && is_odd(&full(), metadata);
            return Ok(true);
        } else if !metadata.is_dir() && tracked.contains(path) && !is_touched {
            sorted.lock().disk_bytes += metadata.blocks() * 512;
        } else if path == Path::new(".git")
            || made.contains(path) && !files::altered_since(&full(), ready, |_| false)
        {
            sorted.lock().copies.push(path.to_owned());
        } else if metadata.is_dir() && made_folders.contains(path) {
            // Looked into, so that only what differs from setup's copies is kept.
            sorted.lock().copies.push(path.to_owned());
            return Ok(true);
        } else {
            sorted.lock().extras.push(path.to_owned());
        }
        Ok(false)
    })?;
    Ok(sorted.into_inner())
}
