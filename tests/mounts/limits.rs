//! Few descriptors, and few inotify watches.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread;

use rustix::io::Errno;

use crate::support::{Ran, World, errno, eventually, names, read, write};

fn with_descriptors(limit: u32) -> (World, PathBuf, PathBuf) {
    let world = World::new();
    world.sh(&world.home, &format!("ulimit -n {limit}; dsh-vfs mount")).ok();
    let (mounted, backing) = world.add_root("app", &[]);
    (world, mounted, backing)
}

// https://github.com/libfuse/libfuse/issues/1131
// https://github.com/cloudflare/artifact-fs/issues/24 (F11) is timed by the benchmark.
#[test]
fn f16_known_files_cost_no_descriptors() {
    let (world, m, b) = with_descriptors(1024);
    for folder in 0..2000 {
        let folder = b.join(folder.to_string());
        fs::create_dir(&folder).unwrap();
        (0..50).for_each(|file| write(folder.join(file.to_string()), ""));
    }
    assert_eq!(world.sh(&m, "find . -type f -size 0 | wc -l").ok(), "100000\n");
}

// https://github.com/superradcompany/microsandbox/pull/1157
#[test]
fn f17_listings_stay_whole_at_the_descriptor_limit() {
    let (world, m, b) = with_descriptors(256);
    (0..400).for_each(|n| write(world.folder(b.join("d")).join(n.to_string()), ""));
    write(b.join("a"), "");
    let held: Vec<File> = (0..256).map_while(|_| File::open(m.join("a")).ok()).collect();
    assert_eq!(errno(File::open(m.join("a"))), Some(Errno::NFILE));
    assert_eq!(names(m.join("d")).len(), 400);
    assert!(world.errors().contains("ulimit"));
    drop(held);
    eventually(|| File::open(m.join("a")).is_ok());
}

// https://github.com/ejc3/fcvm/pull/656
#[test]
fn f18_closes_keep_up_with_many_threads() {
    let (world, m, b) = with_descriptors(1024);
    (0..16).for_each(|n| write(b.join(n.to_string()), n.to_string()));
    crate::support::settle();
    let descriptors = format!("/proc/{}/fd", world.pid().as_raw_pid());
    thread::scope(|scope| {
        for start in 0..256 {
            let (m, files) = (&m, (start..start + 100).map(|n| (n % 16).to_string()));
            scope.spawn(move || files.for_each(|name| assert_eq!(read(m.join(&name)), name)));
        }
    });
    eventually(|| names(&descriptors).len() < 40);
}

#[test]
fn what_cannot_be_watched_is_not_cached() {
    let world = World::new();
    // With no wait between a change and its check, any caching would show.
    let script = "
        echo 0 > /proc/sys/user/max_inotify_watches
        mkdir -p app/d; dsh-vfs mount --root app > /dev/null; trap 'dsh-vfs unmount > /dev/null' EXIT
        m=dsh-vfs/roots/app/d
        for n in $(seq 100); do
            [ ! -e $m/a ]; [ -z \"$(ls $m)\" ]
            : > app/d/a;       [ -e $m/a ]; [ ! -s $m/a ]; [ \"$(ls $m)\" = a ]
            echo $n > app/d/a; [ -s $m/a ]; [ \"$(< $m/a)\" = $n ]
            rm app/d/a
        done
        dsh-vfs doctor || true";
    let mut unshare = world.command("unshare");
    let report = Ran::of(unshare.args(["--map-root-user", "--mount", "bash", "-euc", script])).ok();
    assert!(report.contains("sysctl fs.inotify.max_user_watches="), "{report}");
    assert!(read(world.state.join("daemon.log")).contains("out of inotify watches"));
}
