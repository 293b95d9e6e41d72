//! A root behaves like the folder behind it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags, RenameFlags, SeekFrom, XattrFlags};
use rustix::io::Errno;

use crate::support::{World, errno, names, read, settle, write};

#[test]
fn hard_links_share_one_node() {
    let (_world, m, b) = World::with_root();
    write(m.join("a"), "one");
    fs::hard_link(m.join("a"), m.join("b")).unwrap();
    write(m.join("b"), "two");
    let [first, second, real] =
        [m.join("a"), m.join("b"), b.join("a")].map(|p| p.metadata().unwrap());
    assert_eq!((first.ino(), first.nlink()), (second.ino(), 2));
    assert_eq!(first.ino() as u32, real.ino() as u32);

    fs::remove_file(m.join("a")).unwrap();
    let [left, real] = [m.join("b"), b.join("b")].map(|path| path.metadata().unwrap());
    assert_eq!((left.nlink(), left.ctime_nsec()), (1, real.ctime_nsec()));
    assert_eq!(read(m.join("b")), "two");
}

#[test]
fn rename_takes_its_flags() {
    let (_world, m, b) = World::with_root();
    write(m.join("file"), "text");
    fs::create_dir_all(m.join("folder/inner")).unwrap();
    let rename =
        |flags| rustix::fs::renameat_with(CWD, m.join("file"), CWD, m.join("folder"), flags);
    assert_eq!(rename(RenameFlags::NOREPLACE), Err(Errno::EXIST));
    rename(RenameFlags::EXCHANGE).unwrap();
    write(m.join("file/inner/new"), "deep");
    assert_eq!(
        (read(m.join("folder")), read(b.join("file/inner/new"))),
        ("text".into(), "deep".into())
    );
}

#[test]
fn moving_between_roots_copies() {
    let (world, m, b) = World::with_root();
    let (other, other_backing) = world.add_root("other", &[]);
    write(m.join("a"), "text");
    assert_eq!(errno(fs::rename(m.join("a"), other.join("a"))), Some(Errno::XDEV));
    assert_eq!(errno(fs::hard_link(m.join("a"), other.join("a"))), Some(Errno::XDEV));
    world.sh(&m, "mv a ../other/").ok();
    assert_eq!((names(b).len(), read(other_backing.join("a"))), (0, "text".into()));
}

#[test]
fn extended_attributes_reach_the_real_file() {
    let (_world, m, b) = World::with_root();
    let (file, real, mut buffer) = (m.join("a"), b.join("a"), [0; 64]);
    write(&file, "");
    rustix::fs::setxattr(&file, "user.colour", b"green", XattrFlags::CREATE).unwrap();
    assert_eq!(
        rustix::fs::setxattr(&file, "user.colour", b"", XattrFlags::CREATE),
        Err(Errno::EXIST)
    );
    for path in [&file, &real] {
        let length = rustix::fs::getxattr(path, "user.colour", &mut buffer).unwrap();
        assert_eq!(&buffer[..length], b"green");
    }
    assert_eq!(rustix::fs::getxattr(&file, "user.colour", &mut [0; 2]), Err(Errno::RANGE));
    let length = rustix::fs::listxattr(&file, &mut buffer).unwrap();
    assert!(buffer[..length].ends_with(b"user.colour\0"));
    rustix::fs::removexattr(&file, "user.colour").unwrap();
    assert_eq!(rustix::fs::getxattr(&real, "user.colour", &mut buffer), Err(Errno::NODATA));
}

#[test]
fn the_callers_umask_applies_unless_a_default_acl_does() {
    let (world, m, _) = World::with_root();
    fs::create_dir(m.join("shared")).unwrap();
    // Version 2, then owner, group and others, each with every permission.
    let entries = [1u8, 4, 32].map(|tag| [tag, 0, 7, 0, 255, 255, 255, 255]);
    let acl = [&[2, 0, 0, 0], entries.as_flattened()].concat();
    rustix::fs::setxattr(m.join("shared"), "system.posix_acl_default", &acl, XattrFlags::empty())
        .unwrap();
    let script =
        "umask 0; touch a; mkdir b; umask 077; touch c shared/d; stat -c %a a b c shared/d";
    assert_eq!(world.sh(&m, script).ok(), "666\n777\n600\n666\n");
}

#[test]
fn mapped_writes_and_plain_writes_see_each_other() {
    let (world, m, b) = World::with_root();
    write(m.join("a"), [b'.'; 8192]);
    let script = "
import mmap, os, sys
fd = os.open(sys.argv[1], os.O_RDWR)
view = mmap.mmap(fd, 0)
view[:4] = b'map!'
assert os.pread(fd, 4, 0) == b'map!'
os.pwrite(fd, b'call', 4096)
assert view[4096:4100] == b'call'
view[8188:] = b'last'
view.flush()
with open(sys.argv[1], 'rb') as other:
    assert mmap.mmap(other.fileno(), 0, prot=mmap.PROT_READ)[-4:] == b'last'";
    world.python(script, &[&m.join("a")]).ok();
    assert_eq!(read(b.join("a")).replace('.', ""), "map!calllast");
}

#[test]
fn space_can_be_allocated_punched_sought_and_copied() {
    const MIB: u64 = 1 << 20;
    let (_world, m, b) = World::with_root();
    let file = File::create_new(m.join("a")).unwrap();
    rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, 2 * MIB).unwrap();
    assert_eq!(b.join("a").metadata().unwrap().len(), 2 * MIB);
    file.write_all_at(&vec![b'x'; 2 * MIB as usize], 0).unwrap();
    rustix::fs::fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, MIB)
        .unwrap();
    file.sync_all().unwrap();
    File::open(&m).unwrap().sync_all().unwrap();
    assert_eq!(rustix::fs::seek(&file, SeekFrom::Data(0)), Ok(MIB));

    let copy = File::create(m.join("b")).unwrap();
    assert_eq!(rustix::fs::copy_file_range(&file, Some(&mut (MIB - 2)), &copy, None, 5), Ok(5));
    assert_eq!(read(b.join("b")), "\0\0xxx");
    assert_eq!(
        rustix::fs::statvfs(&m).unwrap().f_blocks,
        rustix::fs::statvfs(&b).unwrap().f_blocks
    );
}

#[test]
fn an_open_file_outlives_its_name() {
    let (_world, m, b) = World::with_root();
    for side in [&m, &b] {
        let mut file = File::create_new(m.join("a")).unwrap();
        fs::remove_file(side.join("a")).unwrap();
        file.write_all(b"still here").unwrap();
        file.set_len(5).unwrap();
        rustix::fs::fchmod(&file, Mode::from_raw_mode(0o600)).unwrap();
        let metadata = file.metadata().unwrap();
        assert_eq!((metadata.len(), metadata.nlink(), metadata.mode() & 0o777), (5, 0, 0o600));
        assert_eq!(read(format!("/proc/self/fd/{}", file.as_raw_fd())), "still");
        assert!(names(&b).is_empty());
    }
}

#[test]
fn a_nameless_file_can_be_linked_in() {
    let (_world, m, b) = World::with_root();
    let fd =
        rustix::fs::open(&m, OFlags::TMPFILE | OFlags::WRONLY, Mode::from_raw_mode(0o644)).unwrap();
    rustix::io::write(&fd, b"text").unwrap();
    let path = format!("/proc/self/fd/{}", fd.as_raw_fd());
    rustix::fs::linkat(CWD, path, CWD, m.join("a"), AtFlags::SYMLINK_FOLLOW).unwrap();
    assert_eq!(read(b.join("a")), "text");
}

#[test]
fn any_name_and_any_depth_work() {
    let (world, m, b) = World::with_root();
    for name in [&b"\xff\xfe"[..], b"a\nb", &[b'n'; 255]].map(OsStr::from_bytes) {
        write(m.join(name), "text");
        assert_eq!(read(b.join(name)), "text");
        assert!(fs::read_dir(&m).unwrap().any(|entry| entry.unwrap().file_name() == name));
    }
    assert_eq!(errno(File::create(m.join("n".repeat(256)))), Some(Errno::NAMETOOLONG));
    let script = "
import os, sys
os.chdir(sys.argv[1])
for _ in range(50):
    os.mkdir('d' * 200)
    os.chdir('d' * 200)
open('leaf', 'w').write('deep')
print(open('leaf').read())";
    assert_eq!(world.python(script, &[&m]).ok(), "deep\n");
}

#[test]
fn times_links_pipes_and_sockets_work() {
    let (world, m, b) = World::with_root();
    let epoch = SystemTime::UNIX_EPOCH;
    for time in [epoch + Duration::new(9_000_000_000, 123), epoch - Duration::new(1000, 500)] {
        File::create(m.join("a")).unwrap().set_modified(time).unwrap();
        assert_eq!(
            [&m, &b].map(|side| side.join("a").metadata().unwrap().modified().unwrap()),
            [time; 2]
        );
    }
    symlink("a", m.join("link")).unwrap();
    world.sh(&m, "touch -h -d @5 link").ok();
    assert_eq!(b.join("link").symlink_metadata().unwrap().mtime(), 5);
    assert_ne!(b.join("a").metadata().unwrap().mtime(), 5);

    assert_eq!(world.sh(&m, "mkfifo pipe; echo through > pipe & cat pipe").ok(), "through\n");
    let _listener = UnixListener::bind(m.join("socket")).unwrap();
    UnixStream::connect(m.join("socket")).unwrap();
}

#[test]
fn appends_from_both_sides_all_survive() {
    let (_world, m, b) = World::with_root();
    write(b.join("log"), "");
    let mut files =
        [&m, &b].map(|side| File::options().append(true).open(side.join("log")).unwrap());
    for _ in 0..200 {
        files[0].write_all(b"m").and_then(|()| files[1].write_all(b"b")).unwrap();
    }
    assert_eq!(read(m.join("log")), "mb".repeat(200));
}

#[test]
fn a_listing_stays_whole_while_its_folder_changes() {
    let (_world, m, b) = World::with_root();
    let stable: BTreeSet<_> = (0..3000).map(|n| format!("stable-{n}")).collect();
    stable.iter().for_each(|name| write(b.join(name), ""));
    (0..3000).for_each(|n| write(b.join(format!("doomed-{n}")), ""));
    let mut seen = Vec::new();
    for (n, entry) in fs::read_dir(&m).unwrap().enumerate() {
        seen.push(entry.unwrap().file_name().into_string().unwrap());
        let side = if n % 2 == 0 { &m } else { &b };
        if n < 3000 {
            fs::rename(side.join(format!("doomed-{n}")), side.join(format!("new-{n}"))).unwrap();
        }
    }
    seen.retain(|name| name.starts_with("stable"));
    seen.sort();
    assert!(seen.iter().eq(&stable));
}

#[test]
fn a_folder_can_be_made_again_while_the_old_one_is_held() {
    let (_world, m, b) = World::with_root();
    let mut held = Vec::new();
    for round in 0..50 {
        fs::create_dir(m.join("d")).unwrap();
        write(m.join("d/a"), round.to_string());
        assert_eq!(read(b.join("d/a")), round.to_string());
        held.push(File::open(m.join("d")).unwrap());
        fs::remove_dir_all(m.join("d")).unwrap();
    }
}

#[test]
fn permissions_are_those_of_the_real_folder() {
    let (world, m, b) = World::with_root();
    let script = "
        mkdir shut blind; touch shut/a blind/a secret; cat shut/a secret; ls shut
        chmod 000 shut secret; chmod 400 blind
        for try in 'cat secret' 'stat shut/a' 'ls shut' 'ls blind' 'cat blind/a' 'touch blind/b'; do
            $try > /dev/null 2>&1 && echo yes || echo no
        done
        chmod 700 shut blind; rm -rf shut blind secret";
    assert_eq!(world.sh(&m, script).ok(), world.sh(&b, script).ok());
}

#[test]
fn large_settled_files_can_be_open_in_every_way_at_once() {
    let (_world, m, b) = World::with_root();
    for (name, size) in [("small", 5000), ("large", 3 << 20)] {
        write(b.join(name), vec![b'.'; size]);
    }
    settle();
    for name in ["small", "large"] {
        let (mut reader, mut start) = (File::open(m.join(name)).unwrap(), [0; 3]);
        reader.read_exact(&mut start).unwrap();
        File::options().write(true).open(m.join(name)).unwrap().write_all(b"new").unwrap();
        reader.read_exact_at(&mut start, 0).unwrap();
        assert_eq!(&start, b"new");
        assert_eq!(read(m.join(name)), read(b.join(name)));
    }
}

// https://github.com/strukto-ai/mirage/issues/1032
#[test]
fn f4_a_shorter_overwrite_leaves_no_tail() {
    let (world, m, b) = World::with_root();
    assert_eq!(world.sh(&m, "printf %021d 0 > a; printf abc > a; cat a").ok(), "abc");
    assert_eq!(read(b.join("a")), "abc");
}

// https://github.com/trapexit/mergerfs/issues/626
#[test]
fn f8_a_read_only_mode_does_not_bind_the_creator() {
    let (_world, m, b) = World::with_root();
    let mut file =
        File::options().write(true).create_new(true).mode(0o444).open(m.join("pack")).unwrap();
    file.write_all(b"objects")
        .and_then(|()| file.set_len(3))
        .and_then(|()| file.sync_all())
        .unwrap();
    assert_eq!(read(b.join("pack")), "obj");
}

#[test]
fn a_running_program_cannot_be_truncated() {
    let (world, m, b) = World::with_root();
    let script = "
import errno, os, shutil, subprocess, sys
program = shutil.copy('/bin/sleep', sys.argv[1])
child = subprocess.Popen([program, '10'])
for access in os.O_WRONLY, os.O_RDWR, os.O_RDONLY:
    try: os.open(program, access | os.O_TRUNC)
    except OSError as error: print(errno.errorcode[error.errno])
child.kill()";
    assert_eq!(world.python(script, &[&m]).ok(), "ETXTBSY\n".repeat(3));
    assert!(fs::read(b.join("sleep")).unwrap() == fs::read("/bin/sleep").unwrap());
}
