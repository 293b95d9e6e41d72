//! The save mechanism, with a provider that stores `*.txt` and refuses the word "bad".

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{
    Admission, Boundary, Change, Changes, Document, Entry, Errno, Error, Kind, MAX_SAVE_BYTES,
    Mount, MountConfig, Provider, Result,
};
use parking_lot::Mutex;

use crate::support::{World, errno, eventually, names, read, write};

#[derive(Default)]
struct Notes {
    entries: Mutex<BTreeMap<PathBuf, Entry>>,
    /// Each save that was offered, with its writer.
    offered: Mutex<Vec<(String, u64)>>,
    refusals: Mutex<Vec<PathBuf>>,
}

impl Provider for Notes {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        assert_ne!(path, Path::new("panic"), "a provider's fault");
        self.entries.lock().get(path).cloned().ok_or(Errno::NOENT.into())
    }

    fn list(&self, folder: &Path) -> Result<Vec<OsString>> {
        let entries = self.entries.lock();
        let inside = entries.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.map(|path| path.file_name().unwrap().to_owned()).collect())
    }

    fn admit(&self, path: &Path, kind: Kind) -> Result<Admission> {
        match (path.extension().and_then(|ending| ending.to_str()), kind) {
            (Some("locked"), _) => Err(Error::refused(Errno::ROFS, "locked", "Do not.")),
            (Some("txt"), Kind::File) | (None, Kind::Folder) => Ok(Admission::Stored),
            _ => Ok(Admission::Scratch),
        }
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> Result<()> {
        let mut entries = self.entries.lock();
        match change {
            Change::Save { content, writer, .. } => {
                let text = String::from_utf8_lossy(content).into_owned();
                self.offered.lock().push((text.clone(), writer));
                match text.as_str() {
                    text if text.contains("bad") => {
                        return Err(Error::refused(Errno::INVAL, "bad", "Be good."));
                    }
                    "consume" => entries.remove(path),
                    _ => entries.insert(path.into(), Entry::File(Document::new(content))),
                };
            }
            Change::CreateFolder => drop(entries.insert(path.into(), Entry::Folder)),
            Change::Remove(_) => drop(entries.remove(path)),
            Change::Rename(to) => {
                let moved = |old: PathBuf| {
                    old.strip_prefix(path)
                        .map_or(old.clone(), |rest| to.iter().chain(rest).collect())
                };
                *entries = std::mem::take(&mut *entries)
                    .into_iter()
                    .map(|(old, entry)| (moved(old), entry))
                    .collect();
            }
        }
        Ok(())
    }
}

struct Served {
    notes: Arc<Notes>,
    mount: Mount,
    _runtime: tokio::runtime::Runtime,
    world: World,
}

impl Served {
    fn new() -> Self {
        let (world, notes, runtime) =
            (World::new(), Arc::new(Notes::default()), tokio::runtime::Runtime::new().unwrap());
        notes
            .entries
            .lock()
            .insert("a.txt".into(), Entry::File(Document::new("the first text, long\n")));
        let listener = notes.clone();
        let mount = Mount::start(MountConfig {
            boundary: Arc::new(
                Boundary::new(&world.folder("dsh-vfs"), &world.folder("private")).unwrap(),
            ),
            provider: notes.clone(),
            graft_of: |_| None,
            changes: Changes::default(),
            on_refusal: Arc::new(move |refusal| {
                listener.refusals.lock().push(refusal.path.clone())
            }),
            passthrough: false,
            runtime: runtime.handle().clone(),
        });
        Self { notes, mount: mount.unwrap(), _runtime: runtime, world }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.world.mount.join(name)
    }

    /// Runs a script, and returns the contents that the provider was offered.
    fn saves_of(&self, script: &str) -> Vec<String> {
        self.notes.offered.lock().clear();
        self.world.sh(&self.world.mount, script).ok();
        self.notes.offered.lock().iter().map(|(text, _)| text.clone()).collect()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.mount.unmount().unwrap();
    }
}

#[test]
fn f4_f6_each_way_of_saving_hands_over_whole_contents_once() {
    let served = Served::new();
    write(served.world.home.join("source"), "copied\n");
    for (script, expected) in [
        ("printf abc > a.txt", "abc"),
        ("echo def >> a.txt", "abcdef\n"),
        ("printf X | dd of=a.txt bs=1 seek=1 conv=notrunc", "aXcdef\n"),
        ("sed -i s/X/b/ a.txt", "abcdef\n"),
        ("echo teed | tee a.txt", "teed\n"),
        ("cp -p ~/source a.txt", "copied\n"),
        ("{ echo a; /bin/echo b; echo c; } > a.txt", "a\nb\nc\n"),
        ("echo moved > a.tmp; mv a.tmp a.txt", "moved\n"),
        ("mv a.txt a.txt~; echo edited > a.txt; grep moved a.txt~; rm a.txt~", "edited\n"),
        ("rm a.txt; echo new > a.txt", "new\n"),
    ] {
        assert_eq!(served.saves_of(script), [expected], "{script}");
        assert_eq!(read(served.path("a.txt")), expected);
        assert_eq!(served.path("a.txt").metadata().unwrap().len(), expected.len() as u64);
        assert_eq!(names(served.path("")), ["a.txt"]);
    }
}

#[test]
fn a_staged_file_is_published_by_rename_or_by_link() {
    let served = Served::new();
    let stage = "mkdir .s.tmpdir; chmod 700 .s.tmpdir; printf $text > .s.tmpdir/f.txt; chmod 600 .s.tmpdir/f.txt; sync .s.tmpdir/f.txt";
    let replace = format!("{stage}; mv -T .s.tmpdir/f.txt a.txt; rmdir .s.tmpdir");
    let create = format!(
        "{stage}; ln .s.tmpdir/f.txt b.txt; if rmdir .s.tmpdir; then false; fi; rm -r .s.tmpdir"
    );
    assert_eq!(
        served.saves_of(&format!("text=one; {replace}; text=two; {create}")),
        ["one", "two"]
    );
    assert_eq!([read(served.path("a.txt")), read(served.path("b.txt"))], ["one", "two"]);
    served.saves_of(&format!("text=consume; rm b.txt; {replace}; {create}"));
    assert!(names(served.path("")).is_empty());
}

#[test]
fn later_writes_on_a_handle_replace_its_earlier_commit() {
    let served = Served::new();
    let script = "exec 3> a.txt; echo one >&3; echo two >&3; exec 3>&-; echo other > a.txt";
    assert_eq!(served.saves_of(script), ["one\n", "one\ntwo\n", "other\n"]);
    let writers: Vec<_> = served.notes.offered.lock().iter().map(|(_, writer)| *writer).collect();
    assert!(writers[0] == writers[1] && writers[1] != writers[2]);
}

#[test]
fn what_the_opener_never_flushes_is_saved_at_the_last_close() {
    let served = Served::new();
    served.saves_of(": > a.txt; touch b.txt");
    eventually(|| read(served.path("a.txt")).is_empty() && served.notes.entries.lock().len() == 2);
}

#[test]
fn a_refused_save_changes_nothing_and_gives_its_reason() {
    let served = Served::new();
    let token =
        || served.path("a.txt").metadata().map(|m| (m.ino(), m.len(), m.mtime_nsec())).unwrap();
    let before = token();
    let sh = |script| served.world.sh(&served.world.mount, script);
    for script in
        ["echo bad | tee a.txt", "echo bad | tee new.txt", "sed -i s/first/bad/ a.txt || exit 1"]
    {
        sh(script).refused("Invalid argument");
    }
    sh("echo > a.locked").refused("Read-only file system");
    sh("ln -s a.txt b.txt").refused("Permission denied");

    let mut file = File::create(served.path("a.txt")).unwrap();
    assert_eq!(errno(file.write_all(&vec![b'x'; MAX_SAVE_BYTES + 1])), Some(Errno::FBIG));
    assert_eq!(errno(file.sync_all()), Some(Errno::FBIG));
    drop(file);

    assert_eq!((token(), read(served.path("a.txt"))), (before, "the first text, long\n".into()));
    assert_eq!(names(served.path("")), ["a.txt"]);
    let refused = served.notes.refusals.lock().clone();
    assert_eq!(refused[..5], ["a.txt", "new.txt", "a.txt", "a.locked", "b.txt"].map(PathBuf::from));
}

#[test]
fn a_reader_keeps_the_version_that_it_opened() {
    let served = Served::new();
    let reader = File::open(served.path("a.txt")).unwrap();
    served.saves_of("echo new > a.txt");
    assert_eq!(std::io::read_to_string(reader).unwrap(), "the first text, long\n");
}

#[test]
fn folders_can_be_made_moved_and_made_again() {
    let served = Served::new();
    let script = "mkdir one; mv a.txt one/; mv one two; mkdir one; echo b > two/b.txt; rmdir one; mkdir one; echo c > one/c.txt";
    served.saves_of(script);
    let found = served.world.sh(&served.world.mount, "find . -type f | sort").ok();
    assert_eq!(found, "./one/c.txt\n./two/a.txt\n./two/b.txt\n");
}

#[test]
fn a_panic_in_a_provider_fails_one_request() {
    let served = Served::new();
    assert_eq!(errno(fs::metadata(served.path("panic"))), Some(Errno::IO));
    assert_eq!(names(served.path("")), ["a.txt"]);
}
