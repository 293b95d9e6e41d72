//! Walking, copying and deleting trees. Nothing here follows a link that it meets.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use dsh_vfs_mount::open_real;
use rayon::prelude::*;
use rustix::fs::{CWD, OFlags, RenameFlags};

const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;
/// Walks recurse, and a path holds at most this many folders.
const STACK_BYTES: usize = 2048 * 8192;

/// Runs `work` with threads of its own, which inherit the caller's confinement and may wait.
pub fn in_parallel<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES).build();
    pool.map_err(io::Error::other)?.install(work)
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether it is a folder, with no symlink on the way to it.
pub fn is_real_folder(path: &Path) -> bool {
    open_real(path, OFlags::PATH | OFlags::DIRECTORY).is_ok()
}

pub fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// Reads the start of a file that an agent could have swapped for a link or a pipe.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) =
        (File::from(open_real(path, OFlags::RDONLY | OFlags::NONBLOCK)?), Vec::new());
    file.take(MAX_SMALL_FILE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

/// Replaces a file in one step, keeping its mode.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let old = path.symlink_metadata().ok().filter(Metadata::is_file);
    let mut builder = tempfile::Builder::new();
    let staged = builder.permissions(Permissions::from_mode(0o666));
    let staged = staged.tempfile_in(path.parent().unwrap_or(path))?;
    old.map_or(Ok(()), |old| staged.as_file().set_permissions(old.permissions()))?;
    io::Write::write_all(&mut staged.as_file(), content.as_ref())?;
    staged.persist(path).map(drop).map_err(|failed| failed.error)
}

/// Renames, making the folders that `to` needs, and never over anything.
pub fn move_to(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Network filesystems lack the flag.
        Err(rustix::io::Errno::INVAL) if !exists(to) => fs::rename(from, to),
        moved => Ok(moved?),
    }
}

pub fn ctime(metadata: &Metadata) -> i64 {
    metadata.ctime().saturating_mul(1_000_000_000).saturating_add(metadata.ctime_nsec())
}

/// Enough of a file's attributes to see that it has changed. `None` if it is missing.
pub type Stamp = Option<(u64, u64, i64)>;

pub fn stamp(path: &Path) -> Stamp {
    path.symlink_metadata().ok().map(|found| (found.ino(), found.len(), ctime(&found)))
}

fn mtime(metadata: &Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec())
}

/// A time by the disk's own clock that is after every change so far, and not after any later one.
pub fn next_tick(folder: &Path) -> io::Result<i64> {
    let clock = tempfile::tempfile_in(folder)?;
    let start = ctime(&clock.metadata()?);
    // FAT counts in steps of two seconds.
    for _ in 0..25_000 {
        clock.set_permissions(Permissions::from_mode(0o600))?;
        match ctime(&clock.metadata()?) {
            now if now != start => return Ok(now),
            _ => std::thread::sleep(Duration::from_micros(200)),
        }
    }
    Err(io::Error::other("this filesystem does not keep the time of a change"))
}

/// Visits everything below `top` on several threads, with its path from there. `visit` says
/// whether to go into a folder.
pub fn walk(
    top: &Path,
    visit: impl Fn(&Path, &Metadata) -> io::Result<bool> + Sync,
) -> io::Result<()> {
    in_parallel(|| walk_from(top, Path::new(""), &visit))
}

fn walk_from(
    top: &Path,
    folder: &Path,
    visit: &(impl Fn(&Path, &Metadata) -> io::Result<bool> + Sync),
) -> io::Result<()> {
    let mut folders = Vec::new();
    for entry in fs::read_dir(top.join(folder))?.collect::<io::Result<Vec<_>>>()? {
        let (path, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
        if visit(&path, &metadata)? && metadata.is_dir() {
            folders.push(path);
        }
    }
    folders.par_iter().try_for_each(|folder| walk_from(top, folder, visit))
}

/// Whether anything at or below `top` has changed since a tick, or cannot be examined.
/// Moving a folder sets its own ctime, so for `top` only a change of its entries counts.
pub fn altered_since(top: &Path, tick: i64, skips: impl Fn(&Path) -> bool + Sync) -> bool {
    let visit = |path: &Path, metadata: &Metadata| match skips(path) {
        true => Ok(false),
        false if ctime(metadata) >= tick => Err(io::ErrorKind::Interrupted.into()),
        false => Ok(true),
    };
    match top.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => mtime(&metadata) >= tick || walk(top, visit).is_err(),
        Ok(metadata) => ctime(&metadata) >= tick,
        Err(_) => true,
    }
}

/// What a tree holds, as far as its attributes tell.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Survey {
    pub digest: u64,
    pub disk_bytes: u64,
}

pub fn survey(top: &Path) -> io::Result<Survey> {
    use std::hash::BuildHasher;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    let (digest, disk_bytes) = (AtomicU64::new(0), AtomicU64::new(0));
    walk(top, |path, metadata| {
        let stamp = (path, metadata.ino(), ctime(metadata), metadata.len());
        digest.fetch_add(foldhash::quality::FixedState::default().hash_one(stamp), Relaxed);
        disk_bytes.fetch_add(metadata.blocks() * 512, Relaxed);
        Ok(true)
    })?;
    Ok(Survey { digest: digest.into_inner(), disk_bytes: disk_bytes.into_inner() })
}

/// Copies a file, a link or a whole folder to a new name, with modes and times. Where the disk can
/// share blocks between files, the copy does. `retarget` may change where a link leads.
pub fn copy(
    from: &Path,
    to: &Path,
    retarget: impl Fn(&Path, std::path::PathBuf) -> std::path::PathBuf + Sync,
) -> io::Result<()> {
    let copy_one = |from: &Path, to: &Path, metadata: &Metadata| {
        if metadata.is_symlink() {
            symlink(retarget(from, from.read_link()?), to)?;
        } else if metadata.is_dir() {
            fs::create_dir(to)?;
            fs::set_permissions(to, Permissions::from_mode(metadata.mode() | 0o700))?;
        } else if metadata.is_file() {
            let mut source = File::from(open_real(from, OFlags::RDONLY | OFlags::NONBLOCK)?);
            let mut target = File::options().write(true).create_new(true).mode(0o600).open(to)?;
            io::copy(&mut source, &mut target)?;
            target.set_permissions(metadata.permissions())?;
            target.set_modified(metadata.modified()?)?;
        }
        Ok(true)
    };
    let metadata = from.symlink_metadata()?;
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    copy_one(from, to, &metadata)?;
    match metadata.is_dir() {
        true => walk(from, |path, metadata| copy_one(&from.join(path), &to.join(path), metadata)),
        false => Ok(()),
    }
}

/// Deletes whatever is at `path`, also from folders that are write-protected.
pub fn delete(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(metadata) if !metadata.is_dir() => fs::remove_file(path),
        _ => fs::remove_dir_all(path).or_else(|_| {
            // By descriptor, since a change of mode is not confined.
            let unlock = |folder: &Path| {
                let folder = open_real(folder, OFlags::PATH | OFlags::DIRECTORY)?;
                fs::set_permissions(dsh_vfs_mount::path_of(&folder), Permissions::from_mode(0o700))
                    .map(|()| true)
            };
            unlock(path)?;
            walk(
                path,
                |below, metadata| {
                    if metadata.is_dir() { unlock(&path.join(below)) } else { Ok(false) }
                },
            )?;
            fs::remove_dir_all(path)
        }),
    }
}
