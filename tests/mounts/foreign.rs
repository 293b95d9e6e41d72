//! Another FUSE filesystem inside a root. It raises no events, and can hang or die.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use fuser::{
    BackgroundSession, Errno, FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo,
    ReplyAttr, ReplyDirectory, ReplyEntry, Request,
};
use parking_lot::Mutex;

use crate::support::{World, eventually, names, read, write};

/// One folder, with one empty file.
struct State {
    file: &'static str,
    is_dead: bool,
}

/// Holding the lock makes it hang.
struct Foreign(Arc<Mutex<State>>);

impl Foreign {
    fn mount(point: &Path) -> (BackgroundSession, Arc<Mutex<State>>) {
        let state = Arc::new(Mutex::new(State { file: "first", is_dead: false }));
        (fuser::spawn_mount(Self(state.clone()), point, &fuser::Config::default()).unwrap(), state)
    }

    fn file(&self) -> Result<&'static str, Errno> {
        let state = self.0.lock();
        if state.is_dead { Err(Errno::ENOTCONN) } else { Ok(state.file) }
    }
}

fn attributes(ino: INodeNo) -> FileAttr {
    let like = FileAttr::try_from(&Path::new("/").metadata().unwrap()).unwrap();
    let kind = if ino == INodeNo::ROOT { FileType::Directory } else { FileType::RegularFile };
    FileAttr { ino, kind, size: 0, mtime: SystemTime::UNIX_EPOCH, ..like }
}

impl Filesystem for Foreign {
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.file() {
            Ok(file) if name == file => {
                reply.entry(&Duration::ZERO, &attributes(INodeNo(2)), Generation(0))
            }
            other => reply.error(other.err().unwrap_or(Errno::ENOENT)),
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.file() {
            Ok(_) => reply.attr(&Duration::ZERO, &attributes(ino)),
            Err(errno) => reply.error(errno),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        match self.file() {
            Ok(file) if offset == 0 => _ = reply.add(INodeNo(2), 1, FileType::RegularFile, file),
            Ok(_) => {}
            Err(errno) => return reply.error(errno),
        }
        reply.ok();
    }
}

// https://github.com/mpartel/bindfs/issues/54
#[test]
fn f24_a_nested_mount_that_hangs_or_dies_harms_nothing_else() {
    let (world, m, b) = World::with_root();
    let (other, _) = world.add_root("other", &[]);
    write(world.folder("app/nested").join("covered"), "");
    assert_eq!(names(m.join("nested")), ["covered"]);
    let (session, state) = Foreign::mount(&b.join("nested"));
    eventually(|| m.join("nested/first").exists());
    assert_eq!(names(m.join("nested")), ["first"]);
    let check_the_rest = |text: &str| {
        for folder in [&m, &other] {
            write(folder.join(text), text);
            assert_eq!(read(folder.join(text)), text);
        }
        write(b.join(format!("{text}-outside")), "");
        eventually(|| names(&m).contains(&format!("{text}-outside")));
    };

    thread::scope(|scope| {
        let hang = state.lock();
        for _ in 0..40 {
            scope.spawn(|| m.join("nested").metadata().unwrap());
        }
        thread::sleep(Duration::from_millis(200));
        check_the_rest("hung");
        drop(hang);
    });
    state.lock().is_dead = true;
    assert_ne!(world.sh(&m, "ls nested").code, Some(0));
    check_the_rest("dead");

    drop(session);
    eventually(|| m.join("nested/covered").exists());
}

#[test]
fn a_root_that_raises_no_events_is_never_cached() {
    let world = World::mounted();
    let (_session, state) = Foreign::mount(&world.folder("remote"));
    let (m, _) = world.add_root("remote", &[]);
    for (file, gone) in [("first", "second"), ("second", "first"), ("first", "second")] {
        state.lock().file = file;
        assert!(m.join(file).exists() && !m.join(gone).exists());
        assert_eq!(names(&m), [file]);
    }
    state.lock().is_dead = true;
    assert_eq!(world.cli(["root", "list", "--json"]).json()[0]["status"], "missing");
    world.sh(&world.mount, "grep -r Roots .").ok();
}

#[test]
fn a_root_that_hangs_counts_as_missing_until_it_answers() {
    let (world, ..) = World::with_root();
    let (_session, state) = Foreign::mount(&world.folder("remote"));
    let (m, _) = world.add_root("remote", &[]);
    let hang = state.lock();
    assert!(read(world.mount.join("AGENTS.md")).contains("(missing now)"));
    assert_eq!(names(world.mount.join("roots")), ["app"]);
    world.cli(["root", "rename", "app", "other"]).ok();
    drop(hang);
    eventually(|| m.join("first").exists());
}
