//! Reading and changing the libraries' folders. No symlink in them is followed, and no version of
//! a file is replaced without a copy.

use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use dsh_vfs_mount::{MAX_SAVE_BYTES, open_real};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::fs::{CWD, OFlags, RenameFlags, renameat_with};

use super::analysis::{MAX_FILE_BYTES, hash_of};
use super::place::{Library, Place, STAGED};
use crate::error::{Code, Context, Error, Result};
use crate::files::move_to;
use crate::state::create_private_folder;

const TRASH: &str = ".trash";
const KEPT_VERSIONS: usize = 500;

pub struct Disk {
    /// Without symlinks, or the reason why that library cannot be used.
    pub roots: [Result<PathBuf>; 2],
    /// Holds the versions that saves have replaced.
    pub replaced: PathBuf,
    pub changing: Mutex<()>,
}

/// What a change expects to find.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Expect {
    Nothing,
    Version(String),
    Anything,
}

/// An open folder. Its entries are reached through the descriptor, whatever is moved meanwhile.
pub struct Folder(File);

impl Folder {
    fn open(path: &Path) -> io::Result<Self> {
        let opened = open_real(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        Ok(Self(opened.into()))
    }

    fn entry(&self, name: &str) -> PathBuf {
        format!("{}/{name}", dsh_vfs_mount::path_of(&self.0)).into()
    }

    pub fn entries(&self) -> io::Result<impl Iterator<Item = DirEntry> + use<>> {
        Ok(fs::read_dir(self.entry(""))?.flatten())
    }

    pub fn examine(&self, name: &str) -> io::Result<Metadata> {
        self.entry(name).symlink_metadata()
    }

    fn child(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.0, name, flags, rustix::fs::Mode::empty())?.into())
    }

    fn make_child(&self, name: &str) -> io::Result<Self> {
        match fs::create_dir(self.entry(name)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => self.child(name).map(Self),
        }
    }

    /// Reads at most `limit` bytes and one more, which shows that a file is too large.
    pub fn read(&self, name: &str, limit: usize) -> io::Result<(Vec<u8>, Metadata)> {
        let file = self.child(name)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::with_capacity(limit.min(metadata.len() as usize) + 1);
        file.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| (bytes, metadata))
    }

    fn current(&self, name: &str) -> io::Result<Option<(Vec<u8>, Metadata)>> {
        match self.read(name, MAX_SAVE_BYTES) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok((bytes, _)) if bytes.len() > MAX_SAVE_BYTES => Err(ErrorKind::FileTooLarge.into()),
            read => read.map(Some),
        }
    }
}

/// A time as the plugin puts it in a name.
fn stamped(place: &Place, attempt: usize) -> String {
    let time = format!("{:.3}", Timestamp::now()).replace([':', '.'], "-");
    let again = if attempt > 0 { format!("-{attempt}") } else { String::new() };
    match place.stem() {
        Some(stem) => format!("{stem}-{time}{again}.yaml"),
        None => format!("{}-{time}{again}", place.name()),
    }
}

/// Calls `place_at` with fresh names until one is free.
fn with_free_name(place: &Place, place_at: impl Fn(&str) -> io::Result<()>) -> io::Result<String> {
    let mut attempt = 0;
    loop {
        let name = stamped(place, attempt);
        match place_at(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
            outcome => return outcome.map(|()| name),
        }
    }
}

fn outdated(place: &Place, expect: &Expect, found: Option<&[u8]>) -> Option<Error> {
    let cause = match (expect, found.map(hash_of)) {
        (Expect::Nothing, Some(now)) => format!("{place} exists already, as version {now}"),
        (Expect::Version(base), None) => format!("{place} has been removed since version {base}"),
        (Expect::Version(base), Some(now)) if !base.eq_ignore_ascii_case(&now) => {
            format!("{place} has changed since version {base}, and is now version {now}")
        }
        _ => return None,
    };
    let hint = match expect {
        Expect::Nothing => {
            "Choose another name, or replace it with `dsh-vfs process save --overwrite`."
        }
        _ => "Read it again and redo your change, or overwrite it.",
    };
    Some(Code::Conflict.because(cause).hint(hint))
}

pub fn check_writable(library: Library) -> Result<()> {
    match library {
        Library::My => Ok(()),
        Library::Builtin => Err(Code::ReadOnly
            .because("the builtin library is read-only")
            .hint("Copy the Process into processes/my/, and change the copy.")),
    }
}

impl Disk {
    pub fn root(&self, library: Library) -> Result<&Path> {
        self.roots[library as usize].as_deref().map_err(Error::clone)
    }

    pub fn open(&self, folder: &Place) -> io::Result<Folder> {
        let root = self.root(folder.library).or(Err(ErrorKind::NotFound))?;
        Folder::open(&root.join(folder.path()))
    }

    /// As much as validation needs.
    pub fn read(&self, place: &Place) -> Result<Vec<u8>> {
        self.read_up_to(place, MAX_FILE_BYTES)
    }

    pub fn read_whole(&self, place: &Place) -> Result<Vec<u8>> {
        let bytes = self.read_up_to(place, MAX_SAVE_BYTES)?;
        let too_large = || Code::Invalid.because(format!("{place} is larger than 16 MiB"));
        if bytes.len() > MAX_SAVE_BYTES { Err(too_large()) } else { Ok(bytes) }
    }

    fn read_up_to(&self, place: &Place, limit: usize) -> Result<Vec<u8>> {
        match self.open(&place.parent()).and_then(|folder| folder.read(place.name(), limit)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(Code::NotFound.because(format!("{place} does not exist")))
            }
            read => read.map(|(bytes, _)| bytes).context(format_args!("read {place}")),
        }
    }

    /// Opens a folder of `my`, and makes what is missing of it.
    pub fn make_folder(&self, folder: &Place) -> Result<Folder> {
        check_writable(folder.library)?;
        folder.join("inside")?;
        let root = self.root(folder.library)?;
        let start = root.ancestors().find(|above| crate::files::exists(above)).unwrap_or(root);
        let missing = root.strip_prefix(start).unwrap_or(root).iter().filter_map(|it| it.to_str());
        let mut names = missing.chain(folder.path().split_terminator('/'));
        let made =
            Folder::open(start).and_then(|top| names.try_fold(top, |it, name| it.make_child(name)));
        made.context(format_args!("make the folder {folder}"))
    }

    pub fn write(&self, place: &Place, content: &[u8], expect: &Expect) -> Result<()> {
        let _one_at_a_time = self.changing.lock();
        let folder = self.make_folder(&place.parent())?;
        let what = format_args!("write {place}");
        let old = folder.current(place.name()).context(what)?;
        let old_bytes = old.as_ref().map(|old| &old.0[..]);
        if let Some(conflict) = outdated(place, expect, old_bytes) {
            return Err(conflict);
        }
        if old_bytes == Some(content) {
            return Ok(());
        }
        old_bytes.map(|bytes| self.keep(place, bytes)).transpose()?;
        let found = replace(&folder, place.name(), content, old.as_ref()).context(what)?;
        let before = old_bytes.map_or(Expect::Nothing, |bytes| Expect::Version(hash_of(bytes)));
        outdated(place, &before, found.as_deref()).map_or(Ok(()), Err)
    }

    fn keep(&self, place: &Place, content: &[u8]) -> Result<()> {
        create_private_folder(&self.replaced)?;
        let save = |name: &str| File::create_new(self.replaced.join(name))?.write_all(content);
        with_free_name(place, save).context(format_args!("keep the old version of {place}"))?;
        let mut all: Vec<_> =
            fs::read_dir(&self.replaced).into_iter().flatten().flatten().collect();
        if all.len() > 2 * KEPT_VERSIONS {
            all.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
            all[..all.len() - KEPT_VERSIONS].iter().for_each(|old| _ = fs::remove_file(old.path()));
        }
        Ok(())
    }

    /// Returns where the file is now.
    pub fn trash(&self, place: &Place, expect: &Expect) -> Result<PathBuf> {
        let _one_at_a_time = self.changing.lock();
        let top = self.make_folder(&Place::top(place.library))?;
        if let Some(conflict) = outdated(place, expect, Some(&self.read(place)?)) {
            return Err(conflict);
        }
        let moved = self.open(&place.parent()).and_then(|folder| {
            let trash = top.make_child(TRASH)?;
            with_free_name(place, |name| move_to(&folder.entry(place.name()), &trash.entry(name)))
        });
        let name = moved.context(format_args!("move {place} to the trash"))?;
        Ok(self.root(place.library)?.join(TRASH).join(name))
    }

    /// For an editor's leftovers, which would only litter the trash.
    pub fn discard(&self, place: &Place) -> Result<()> {
        let _one_at_a_time = self.changing.lock();
        self.keep(place, &self.read_whole(place)?)?;
        let folder = self.make_folder(&place.parent())?;
        fs::remove_file(folder.entry(place.name())).context(format_args!("remove {place}"))
    }

    /// Moves a file or a folder. If it `replaces` a file, a copy of that is kept.
    pub fn rename(&self, from: &Place, to: &Place, replaces: bool) -> Result<()> {
        let _one_at_a_time = self.changing.lock();
        let (source, target) = (self.make_folder(&from.parent())?, self.make_folder(&to.parent())?);
        let (old, new) = (source.entry(from.name()), target.entry(to.name()));
        let is_file = new.symlink_metadata().is_ok_and(|found| found.is_file());
        if is_file
            && let Some((bytes, _)) =
                target.current(to.name()).context(format_args!("read {to}"))?
        {
            if let Some(conflict) =
                outdated(to, &Expect::Nothing, Some(&bytes)).filter(|_| !replaces)
            {
                return Err(conflict);
            }
            self.keep(to, &bytes)?;
        }
        let moved = if replaces && (is_file || old.is_dir()) {
            fs::rename(old, new)
        } else {
            move_to(&old, &new)
        };
        moved.context(format_args!("move {from} to {to}"))
    }

    pub fn remove_folder(&self, place: &Place) -> io::Result<()> {
        fs::remove_dir(self.open(&place.parent())?.entry(place.name()))
    }
}

/// Replaces `old` only, and returns what it found there. Other programs take no lock, so the two
/// files are swapped, and swapped back if the one that comes out is not the expected one.
fn replace(
    folder: &Folder,
    name: &str,
    content: &[u8],
    old: Option<&(Vec<u8>, Metadata)>,
) -> io::Result<Option<Vec<u8>>> {
    let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let mut staged =
        tempfile::Builder::new().prefix(STAGED).permissions(usual).tempfile_in(folder.entry(""))?;
    staged.write_all(content)?;
    old.map(|(_, old)| staged.as_file().set_permissions(old.permissions())).transpose()?;
    staged.as_file().sync_all()?;
    let target = folder.entry(name);
    let swap = || renameat_with(CWD, staged.path(), CWD, &target, RenameFlags::EXCHANGE);
    let bytes_of = |name| folder.current(name).map(|found| found.map(|(bytes, _)| bytes));
    let found = match old.map(|(bytes, _)| (bytes, swap())) {
        None => match move_to(staged.path(), &target) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bytes_of(name)?,
            moved => moved.map(|()| None)?,
        },
        Some((_, Err(rustix::io::Errno::NOENT))) => None,
        // Network filesystems cannot swap.
        Some((bytes, Err(rustix::io::Errno::INVAL))) => {
            fs::rename(staged.path(), &target).map(|()| Some(bytes.clone()))?
        }
        Some((bytes, swapped)) => {
            swapped?;
            let found = bytes_of(&staged.path().file_name().unwrap_or_default().to_string_lossy());
            if !found.as_ref().is_ok_and(|found| found.as_ref() == Some(bytes)) {
                swap()?;
            }
            found?
        }
    };
    folder.0.sync_all().map(|()| found)
}
