//! Changes behind the mount show through it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::process::{Signal, kill_process};

use crate::support::{World, eventually, names, read, settle, write};

fn replace(path: &Path, content: &str) {
    let staged = path.with_extension("new");
    write(&staged, content);
    fs::rename(staged, path).unwrap();
}

/// Reads as DSH does: exactly as many bytes as `fstat` gives.
fn read_by_size(path: &Path) -> String {
    let mut file = File::open(path).unwrap();
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn size(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.len())
}

#[test]
fn an_open_straight_after_an_outside_rewrite_is_never_stale() {
    let (_world, m, b) = World::with_root();
    for round in 0..20_000_usize {
        // Some rounds keep the size, and the others move it both ways across pages.
        let content = format!("{round:07}\n").repeat(1 + round / 3 * 7919 % 1500);
        match round / 50 % 2 {
            0 => write(b.join("a"), &content),
            _ => replace(&b.join("a"), &content),
        }
        let seen = match round % 5 {
            0 => fs::copy(m.join("a"), m.join("copy")).map(|_| read(b.join("copy"))).unwrap(),
            1 | 2 => read_by_size(&m.join("a")),
            _ => read(m.join("a")),
        };
        assert!(seen == content, "round {round}: {} bytes for {}", seen.len(), content.len());
    }
}

#[test]
fn an_open_straight_after_a_rewrite_of_a_cached_file_is_never_stale() {
    let (_world, m, b) = World::with_root();
    let files: Vec<_> = (0..2000).map(|n| n.to_string()).collect();
    files.iter().for_each(|name| write(b.join(name), "old ".repeat(2000)));
    settle();
    for (n, name) in files.iter().enumerate() {
        assert_eq!(read(m.join(name)).len(), 8000);
        let content = "new ".repeat([2000, 10, 5000][n % 3]);
        match n % 2 {
            0 => write(b.join(name), &content),
            _ => replace(&b.join(name), &content),
        }
        assert!(read_by_size(&m.join(name)) == content, "file {name}");
    }
}

#[test]
fn a_file_that_is_always_being_replaced_always_opens() {
    let (_world, m, b) = World::with_root();
    write(b.join("a"), "0");
    let is_done = AtomicBool::new(false);
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            for version in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                replace(&b.join("a"), &u64::to_string(&version));
            }
        });
        let versions: Result<Vec<_>, _> =
            (0..5000).map(|_| fs::read_to_string(m.join("a"))).collect();
        is_done.store(true, Ordering::Relaxed);
        versions
    });
    assert!(outcome.unwrap().iter().map(|text| text.parse::<u64>().unwrap()).is_sorted());
}

#[test]
fn a_name_never_opens_the_file_that_moved_away_from_it() {
    let (_world, m, b) = World::with_root();
    write(b.join("log"), "0");
    for round in 1..2000 {
        fs::rename(b.join("log"), b.join(format!("log.{round}"))).unwrap();
        write(b.join("log"), round.to_string());
        assert_eq!(read(m.join(format!("log.{round}"))), (round - 1).to_string());
        assert_eq!(read(m.join("log")), round.to_string());
    }
}

#[test]
fn a_path_never_opens_a_file_in_the_folder_that_moved_away_from_it() {
    let (world, m, b) = World::with_root();
    for round in 0..2000 {
        write(world.folder("app/build").join("a"), round.to_string());
        // Around the time that the watcher takes.
        thread::sleep(std::time::Duration::from_micros(round % 20 * 60));
        assert_eq!(read(m.join("build/a")), round.to_string());
        fs::rename(b.join("build"), b.join(round.to_string())).unwrap();
    }
}

// https://github.com/libfuse/libfuse/issues/416
#[test]
fn f1_listings_and_attributes_follow() {
    let (_world, m, b) = World::with_root();
    fs::create_dir(b.join("d")).unwrap();
    let (m, b) = (m.join("d"), b.join("d"));
    for round in 1..300 {
        assert!(!m.join("a").exists());
        write(b.join("a"), "");
        eventually(|| size(&m.join("a")) == Some(0) && names(&m) == ["a"]);
        write(b.join("a"), "x".repeat(round));
        eventually(|| size(&m.join("a")) == Some(round as u64));
        fs::remove_file(b.join("a")).unwrap();
        let modified = |folder: &Path| folder.metadata().unwrap().modified().unwrap();
        eventually(|| {
            !m.join("a").exists() && names(&m).is_empty() && modified(&m) == modified(&b)
        });
    }
}

// https://github.com/libfuse/libfuse/issues/864
#[test]
fn f2_a_file_that_stays_open_follows_appends_and_cuts() {
    let (world, m, b) = World::with_root();
    write(b.join("a"), "first");
    settle();
    let file = File::open(m.join("a")).unwrap();
    let shows = |text: &str| {
        let mut buffer = [0; 100];
        file.read_at(&mut buffer, 0).is_ok_and(|length| &buffer[..length] == text.as_bytes())
    };
    assert!(shows("first"));
    world.sh(&b, "printf ' second' >> a").ok();
    eventually(|| shows("first second"));
    world.sh(&b, "truncate -s 3 a").ok();
    eventually(|| shows("fir"));
}

// https://github.com/anthropics/claude-code/issues/52581
#[test]
fn f3_rewrites_from_either_side_are_never_cut_or_padded() {
    let (_world, m, b) = World::with_root();
    for (round, length) in
        [10, 9000, 3, 70_000, 4096, 0, 5].into_iter().cycle().take(70).enumerate()
    {
        let content = (round % 10).to_string().repeat(length);
        write([&m, &b][round % 2].join("a"), &content);
        assert!(read(m.join("a")) == content && read(b.join("a")) == content);
    }
}

// https://github.com/trapexit/mergerfs/issues/974
#[test]
fn f15_a_watch_on_the_mount_hears_only_changes_made_through_it() {
    let (_world, m, b) = World::with_root();
    let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watcher, &m, WatchFlags::CREATE).unwrap();
    write(b.join("outside"), "");
    write(m.join("inside"), "");
    let mut buffer = [std::mem::MaybeUninit::uninit(); 1024];
    let mut events = inotify::Reader::new(&watcher, &mut buffer);
    assert_eq!(events.next().unwrap().file_name(), Some(c"inside"));
    assert!(events.next().is_err());
}

// https://github.com/seaweedfs/seaweedfs/pull/9110
#[test]
fn f21_churn_on_both_sides_never_stalls() {
    let (world, m, b) = World::with_root();
    let script = "
import os, shutil, sys
os.chdir(sys.argv[1])
me = sys.argv[2]
for n in range(1500):
    open(me, 'w').write(str(n))
    os.link(me, me + '.link')
    shutil.copyfile(me + '.link', me + '.copy')
    assert open(me + '.copy').read() == str(n)
    os.rename(me + '.link', 'shared')
    os.unlink(me)
    os.listdir('.')";
    thread::scope(|scope| {
        for (side, name) in [(&m, "m1"), (&m, "m2"), (&b, "b1"), (&b, "b2")] {
            scope.spawn(|| world.python(script, &[side, Path::new(name)]).ok());
        }
    });
    eventually(|| names(&m) == names(&b));
}

#[test]
fn a_change_through_another_hard_link_shows_at_once() {
    let (world, m, b) = World::with_root();
    write(world.home.join("elsewhere"), "one");
    fs::hard_link(world.home.join("elsewhere"), b.join("a")).unwrap();
    settle();
    assert_eq!(read(m.join("a")), "one");
    write(world.home.join("elsewhere"), "three");
    assert_eq!((size(&m.join("a")), read(m.join("a"))), (Some(5), "three".into()));
}

#[test]
fn a_change_shows_in_every_root_around_it() {
    let (world, outer, _) = World::with_root();
    let (inner, _) = world.add_root("app/inner", &[]);
    write(inner.join("a"), "one");
    assert_eq!(read(outer.join("inner/a")), "one");
    write(outer.join("inner/a"), "three");
    assert_eq!(read(inner.join("a")), "three");
    assert_ne!(inner.metadata().unwrap().ino(), outer.join("inner").metadata().unwrap().ino());
    fs::remove_file(inner.join("a")).unwrap();
    eventually(|| names(outer.join("inner")).is_empty());
}

#[test]
fn a_shell_follows_its_folder_when_that_moves() {
    let (world, m, b) = World::with_root();
    let script = format!(
        "mkdir -p a/deep; cd a/deep; echo text > file
         for n in $(seq 30); do mv {m}/a {m}/z; mv {m}/z {m}/a; /bin/pwd > /dev/null; done
         mv {b}/a {b}/b
         until cat file 2> /dev/null; do sleep 0.01; done
         echo more > new",
        m = m.display(),
        b = b.display()
    );
    assert_eq!(world.sh(&m, &script).ok(), "text\n");
    assert_eq!(read(b.join("b/deep/new")), "more\n");
}

#[test]
fn a_folder_made_again_outside_is_watched_again() {
    let (_world, m, b) = World::with_root();
    for round in 0..200 {
        let name = format!("{}", round % 3);
        fs::create_dir(b.join("d")).unwrap();
        eventually(|| m.join("d").exists() && !m.join("d").join(&name).exists());
        write(b.join("d").join(&name), "");
        eventually(|| m.join("d").join(&name).exists() && names(m.join("d")) == [name.clone()]);
        fs::remove_dir_all(b.join("d")).unwrap();
    }
}

#[test]
fn nothing_stays_stale_when_the_event_queue_overflows() {
    let (world, m, b) = World::with_root();
    world.sh(&b, "mkdir quiet busy; echo old > quiet/a; touch quiet/gone busy/1 busy/2").ok();
    assert_eq!((names(m.join("quiet")).len(), names(m.join("busy")).len()), (2, 2));
    assert!(!m.join("quiet/new").exists());

    let (pid, queue) = (world.pid(), read("/proc/sys/fs/inotify/max_queued_events"));
    kill_process(pid, Signal::STOP).unwrap();
    for n in 0..queue.trim().parse::<usize>().unwrap() {
        write(b.join(["busy/1", "busy/2"][n % 2]), "x");
    }
    world.sh(&b, "echo longer > quiet/a; mv quiet/gone quiet/new").ok();
    kill_process(pid, Signal::CONT).unwrap();

    let exists = |name| m.join("quiet").join(name).exists();
    eventually(|| size(&m.join("quiet/a")) == Some(7) && exists("new") && !exists("gone"));
    eventually(|| names(m.join("quiet")) == ["a", "new"]);
    assert!(read(world.state.join("daemon.log")).contains("overflowed"));
}

#[test]
fn a_change_by_path_never_hits_the_file_that_had_the_name() {
    let (_world, m, b) = World::with_root();
    for round in 0..300 {
        write(m.join("log"), "old");
        let _held = File::open(m.join("log")).unwrap();
        fs::rename(b.join("log"), b.join("log.1")).unwrap();
        write(b.join("log"), "new");
        thread::sleep(std::time::Duration::from_micros(round % 20 * 60));
        nix::unistd::truncate(&m.join("log"), 1).unwrap();
        assert_eq!([read(b.join("log.1")), read(b.join("log"))], ["old", "n"]);
    }
}

/// A file lease holds the open up between its walk and its request, as a starved machine does.
#[test]
fn a_stalled_open_never_overwrites_the_file_that_had_the_name() {
    let (world, m, b) = World::with_root();
    write(b.join("log"), "old");
    let script = "import fcntl, os, pathlib, signal, sys, threading, time
mounted, real = map(pathlib.Path, sys.argv[1:])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
held = os.open(mounted, os.O_RDONLY)
fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_RDLCK)
writing = threading.Thread(target=mounted.write_text, args=['written'])
writing.start()
assert signal.sigtimedwait([signal.SIGIO], 20)
real.rename(real.with_suffix('.1'))
real.write_text('new')
time.sleep(2)
os.close(held)
writing.join()";
    world.python(script, &[&m.join("log"), &b.join("log")]).ok();
    assert_eq!([read(b.join("log.1")), read(b.join("log"))], ["old", "written"]);
}

#[test]
fn what_was_moved_outside_a_while_ago_can_be_changed_in_every_way() {
    let (world, m, b) = World::with_root();
    let script = r#"mkdir a; echo one > f; cd a; exec 3< ../f
        mv ~/app/a ~/app/b; mv ~/app/f ~/app/g; sleep 2
        for n in 1 2 3; do
            echo $n > new; mkdir d; ln new d/hard; ln -s new link; mv new d/moved; rm -r link d
            echo $n >> ../g; echo $n >> /dev/fd/3
        done
        touch last"#;
    world.sh(&m, script).ok();
    nix::unistd::truncate(&m.join("g"), 8).unwrap();
    assert_eq!((names(b.join("b")), &*read(b.join("g"))), (vec!["last".to_owned()], "one\n1\n1\n"));
}

#[test]
fn a_folder_that_is_swapped_outside_always_opens_and_never_lists_as_empty() {
    let (world, m, b) = World::with_root();
    world.sh(&b, "mkdir live next; touch live/kept next/kept").ok();
    for round in 0..1000 {
        let name = round.to_string();
        write(b.join("next").join(&name), "");
        write(b.join("next/kept"), &name);
        let (cwd, exchange) = (rustix::fs::CWD, rustix::fs::RenameFlags::EXCHANGE);
        rustix::fs::renameat_with(cwd, b.join("next"), cwd, b.join("live"), exchange).unwrap();
        thread::sleep(std::time::Duration::from_micros(round % 20 * 60));
        match round % 3 {
            0 => assert_eq!(read(m.join("live").join(&name)), ""),
            1 => assert_eq!(read(m.join("live/kept")), name),
            _ => assert!(names(m.join("live")).contains(&"kept".to_owned())),
        }
    }
}

#[test]
fn a_folder_that_is_moved_out_of_sight_gives_an_error_and_not_an_empty_listing() {
    let (world, m, _) = World::with_root();
    world
        .sh(&m, "mkdir a; touch a/file; cd a; mv ~/app/a ~/away; sleep 0.1; ls")
        .refused("Stale file handle");
}

#[test]
fn a_file_stays_current_when_one_of_its_names_goes() {
    let (world, m, _) = World::with_root();
    let script = "mkdir d; printf 1 > a; stat a > /dev/null; ln a d/b; mv ~/app/d ~/away; printf 123 > ~/app/a; stat -c '%s %h' a";
    assert_eq!(world.sh(&m, script).ok(), "3 2\n");
}

#[test]
fn an_open_sees_writes_to_a_mapping_whose_file_was_closed() {
    let (world, m, _) = World::with_root();
    write(m.join("a"), "a");
    let script = "
import ctypes, os, sys, time
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
fd = os.open(sys.argv[1], os.O_RDWR)
page = libc.mmap(None, 1, 3, 1, fd, 0)
os.close(fd)
for letter in b'bc':
    ctypes.memset(page, letter, 1)
    time.sleep(2.2)
    print(open(sys.argv[1]).read())";
    assert_eq!(world.python(script, &[&m.join("a")]).ok(), "b\nc\n");
}
