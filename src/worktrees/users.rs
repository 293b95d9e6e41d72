//! Which processes are using a lease, as far as `/proc` shows.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::git::path_from;

fn processes() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_bytes().iter().all(u8::is_ascii_digit))
        .map(|entry| entry.path())
}

fn descriptors(process: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(process.join("fd")).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn without_note(path: &Path) -> &Path {
    path.as_os_str().as_bytes().strip_suffix(b" (deleted)").map_or(path, path_from)
}

/// A file below `folder` that is open for writing. One that was opened through the mount shows
/// among the daemon's own descriptors.
pub(super) fn file_being_written(folder: &Path) -> Option<PathBuf> {
    processes().flat_map(|process| descriptors(&process)).find_map(|link| {
        let target = link.read_link().ok().filter(|target| without_note(target) == target)?;
        let file = target.strip_prefix(folder).ok()?;
        // The link's own mode gives the descriptor's.
        (link.symlink_metadata().ok()?.mode() & 0o200 != 0).then(|| file.to_owned())
    })
}

/// The paths by which a lease can be reached.
pub(super) struct Approaches<'a> {
    pub real: Vec<PathBuf>,
    pub mountpoint: &'a Path,
    pub flat_slug: String,
    pub created: Timestamp,
}

impl Approaches<'_> {
    /// In the mount it goes by the slug alone, since roots can be renamed and nested.
    fn include(&self, path: &Path) -> bool {
        let path = without_note(path);
        let in_mount = |rest: &Path| {
            rest.iter().skip_while(|name| *name != "worktrees").any(|name| *name == *self.flat_slug)
        };
        self.real.iter().any(|folder| path.starts_with(folder))
            || path.strip_prefix(self.mountpoint).is_ok_and(in_mount)
    }

    /// Whether some process has a working folder, a descriptor or a mapping inside.
    pub fn are_in_use(&self) -> bool {
        processes().any(|process| {
            let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
            let folders = threads.map(|thread| thread.path().join("cwd"));
            let mut links =
                folders.chain(descriptors(&process)).filter_map(|link| link.read_link().ok());
            let maps = fs::read(process.join("maps")).unwrap_or_default();
            let mapped = |line: &[u8]| {
                line.iter()
                    .position(|&byte| byte == b'/')
                    .is_some_and(|at| self.include(path_from(&line[at..])))
            };
            links.any(|target| self.include(&target))
                || maps.split(|&byte| byte == b'\n').any(mapped)
        })
    }

    /// Also counts a process of this user that we cannot look into, if it is younger than the lease.
    pub fn may_be_in_use(&self) -> bool {
        let is_closed = |process: &PathBuf| {
            process
                .join("cwd")
                .read_link()
                .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
        };
        self.are_in_use()
            || processes()
                .filter(is_closed)
                .any(|process| self.is_ours_and_younger(&process) == Some(true))
    }

    fn is_ours_and_younger(&self, process: &Path) -> Option<bool> {
        let text =
            |name| Some(String::from_utf8_lossy(&fs::read(process.join(name)).ok()?).into_owned());
        let uid: u32 =
            text("status")?.split_once("\nUid:")?.1.split_whitespace().next()?.parse().ok()?;
        let stat = text("stat")?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let (state, ticks): (_, u64) = (fields.next()?, fields.nth(18)?.parse().ok()?);
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime).tv_sec;
        let age = uptime - (ticks / rustix::param::clock_ticks_per_second()) as i64;
        let is_younger = age <= Timestamp::now().duration_since(self.created).as_secs() + 1;
        Some(state != "Z" && uid == rustix::process::getuid().as_raw() && is_younger)
    }
}
