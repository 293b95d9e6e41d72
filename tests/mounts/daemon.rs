//! Starting, stopping and examining the daemon.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::thread;

use rustix::io::Errno;

use crate::support::{PROGRAM, Ran, World, errno, eventually, has_ended, names, read, write};

#[test]
fn mount_is_safe_to_repeat_even_at_once() {
    let world = World::new();
    write(world.folder("app").join("a"), "text");
    let mount = || world.cli(["mount", "--root", "app", "--json"]).json();
    let answers =
        thread::scope(|scope| [(); 6].map(|()| scope.spawn(mount)).map(|one| one.join().unwrap()));
    assert!(answers.iter().all(|answer| *answer == mount()));
    assert_eq!(answers[0]["mountpoint"], world.mount.to_str().unwrap());
    assert_eq!(names(world.mount.join("roots")), ["app"]);
    assert_eq!(read(world.mount.join("roots/app/a")), "text");
    world.cli(["mount", "elsewhere"]).refused("already mounted on");
    world.cli(["mount", "--foreground"]).refused("already mounted on");
}

#[test]
fn a_shell_that_the_mount_covers_is_told_so() {
    let world = World::new();
    for (folder, is_told) in [("dsh-vfs", true), ("other", false)] {
        let ran = world.sh(&world.folder(folder), "dsh-vfs mount; dsh-vfs unmount");
        assert_eq!((ran.code, ran.stderr.contains("cd \"$PWD\"")), (Some(0), is_told), "{ran:?}");
    }
}

#[test]
fn commands_say_when_nothing_is_mounted() {
    let world = World::new();
    world.cli(["status"]).refused("dsh-vfs mount");
    world.cli(["root", "list"]).refused("not mounted");
    assert_eq!(world.cli(["unmount"]).ok(), "dsh-vfs is not mounted\n");
    assert_eq!(world.cli(["root", "frobnicate"]).code, Some(2));
    world.cli(["mount", "--root", "absent"]).refused("no such folder");
    assert!(!world.is_mounted());
}

#[test]
fn a_mountpoint_that_would_hide_something_is_refused() {
    let world = World::mounted();
    write(world.folder("full").join("a"), "");
    let second = |point| {
        Ran::of(world.command(PROGRAM).env("DSH_VFS_HOME", "second").args(["mount", point]))
    };
    second("full").refused("not empty");
    second("dsh-vfs").refused("another state folder");
    second("second/inside").refused("inside the state folder");
    second("full/a").refused("cannot mount on");
}

// https://github.com/Scille/parsec-cloud/issues/194
#[test]
fn f22_a_start_or_an_unmount_clears_a_dead_mount() {
    let (world, m, _) = World::with_root();
    write(m.join("a"), "kept");
    for command in ["mount", "unmount"] {
        let _inside = File::open(&m).unwrap();
        world.crash();
        eventually(|| errno(fs::read(m.join("a"))) == Some(Errno::NOTCONN));
        world.cli([command]).ok();
        assert_eq!(
            fs::read_to_string(m.join("a")).ok().as_deref(),
            (command == "mount").then_some("kept")
        );
    }
    assert!(!world.is_mounted());
}

// https://github.com/cberner/fuser/issues/407
#[test]
fn f23_every_way_to_stop_is_clean() {
    let world = World::new();
    world.folder("app");
    let outside = if rustix::process::geteuid().is_root() {
        ["umount", "umount -l"]
    } else {
        ["fusermount3 -u", "fusermount3 -uz"]
    };
    for (stop, is_busy) in [
        ("kill -TERM $PID".to_owned(), true),
        ("kill -INT $PID".to_owned(), false),
        ("dsh-vfs unmount".to_owned(), true),
        (format!("until {} dsh-vfs; do sleep 0.05; done", outside[0]), false),
        (format!("{} dsh-vfs", outside[1]), true),
    ] {
        let mut command = world.command(PROGRAM);
        let mut daemon = command
            .args(["mount", "--foreground", "--root", "app"])
            .stdout(File::create(world.home.join("said")).unwrap())
            .spawn()
            .unwrap();
        eventually(|| read(world.home.join("said")).contains("Mounted on"));
        assert!(world.mount.join("roots/app").exists());
        let _inside = is_busy.then(|| File::create(world.mount.join("roots/app/a")).unwrap());
        world.sh(&world.home, &format!("PID={}; {stop}", world.pid().as_raw_pid())).ok();
        assert_eq!(daemon.wait().unwrap().code(), Some(0), "{stop}");
        assert!(!world.is_mounted() && names(&world.mount).is_empty(), "{stop}");
        assert!(!world.state.join("control.sock").exists());
    }
}

#[test]
fn unmount_waits_for_the_daemon_and_keeps_mapped_writes() {
    let (world, m, b) = World::with_root();
    let pid = world.pid();
    write(m.join("a"), "....");
    let script = "
import mmap, os, sys
view = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
view[:] = b'kept'
os.waitpid(os.posix_spawnp('sh', ['sh', '-c', 'dsh-vfs unmount'], os.environ), 0)";
    world.python(script, &[&m.join("a")]).ok();
    assert!(!world.is_mounted());
    eventually(|| has_ended(pid));
    assert_eq!(read(b.join("a")), "kept");
}

#[test]
fn a_daemon_that_has_agreed_to_stop_takes_no_more_calls() {
    let world = World::new();
    let rounds =
        "for _ in $(seq 20); do dsh-vfs mount; dsh-vfs unmount; test ! -e dsh-vfs/roots; done";
    world.sh(&world.home, rounds).ok();
}

#[test]
fn the_daemon_keeps_nothing_of_the_shell_that_started_it() {
    let world = World::new();
    world.sh(&world.home, "(flock 9; dsh-vfs mount) 9> lock 8>&1; flock -n lock true").ok();
}

#[test]
fn state_is_private_and_may_live_on_a_long_path() {
    let world = World::new();
    let state = world.home.join("long".repeat(40)).join("vfs");
    world.folder("app");
    let cli = |args: &[&str]| {
        Ran::of(world.command(PROGRAM).env("DSH_HOME", state.parent().unwrap()).args(args))
    };
    cli(&["mount", "--root", "app"]).ok();
    let mode = |name| state.join(name).metadata().map(|found| found.mode() & 0o777).ok();
    let modes = ["", "roots.json", "control.sock", "daemon.log"].map(mode);
    cli(&["unmount"]).ok();
    assert_eq!(modes, [0o700, 0o600, 0o600, 0o600].map(Some));
}

#[test]
fn config_is_read_as_users_save_it() {
    let world = World::new();
    for config in ["", "# nothing yet\n", "\u{feff}version: 1\r\npassthrough:   False\r\n"] {
        world.configure(config);
        world.sh(&world.home, "dsh-vfs mount; dsh-vfs unmount").ok();
    }
    for (config, cause) in [
        ("pasthrough: true", "unknown field `pasthrough`"),
        ("version: 2", "version 2"),
        ("a: [", "config.yaml"),
    ] {
        world.configure(config);
        world.cli(["mount"]).refused(cause);
    }
}

#[test]
fn doctor_names_the_fix_for_what_is_missing() {
    let world = World::new();
    let checks = |ran: Ran| serde_json::from_str::<Vec<serde_json::Value>>(&ran.stdout).unwrap();
    let healthy = checks(world.cli(["doctor", "--json"]));
    for name in ["/dev/fuse", "fusermount3", "git", "state folder"] {
        assert!(
            healthy.iter().any(|check| check["name"] == name && check["ok"] == true),
            "{healthy:#?}"
        );
    }
    let bare = Ran::of(world.command("env").args(["PATH=/nowhere", PROGRAM, "doctor"]));
    assert!(bare.stdout.contains("fix: Install a recent git"), "{bare:?}");
    bare.refused("checks failed");
}

#[test]
fn completions_are_printed_and_a_closed_pipe_is_no_error() {
    let world = World::new();
    assert!(world.cli(["completions", "zsh"]).ok().contains("#compdef dsh-vfs"));
    world
        .sh(&world.home, "source <(dsh-vfs completions bash); dsh-vfs completions bash | true")
        .ok();
}
