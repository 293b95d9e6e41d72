//! Locks hold across both sides of the mount.

use std::fs::File;
use std::thread;

use crate::support::{World, eventually, names, read, write};

// https://github.com/mpartel/bindfs/issues/36
#[test]
fn f13_flock_holds_across_both_sides() {
    let (_world, m, b) = World::with_root();
    write(b.join("a"), "");
    for (holder, other) in [(&m, &b), (&b, &m), (&m, &m)] {
        let [holder, other] = [holder, other].map(|side| File::open(side.join("a")).unwrap());
        holder.lock().unwrap();
        assert!(other.try_lock_shared().is_err());
        holder.lock_shared().unwrap();
        other.try_lock_shared().unwrap();
        assert!(other.try_lock().is_err());
        drop(holder);
        eventually(|| other.try_lock().is_ok());
    }
}

// https://github.com/containers/fuse-overlayfs/pull/82
#[test]
fn f14_many_waiters_leave_room_for_the_unlock() {
    let (_world, m, b) = World::with_root();
    write(b.join("count"), "0");
    let holder = File::open(m.join("count")).unwrap();
    holder.lock().unwrap();
    thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| {
                let waiter = File::open(m.join("count")).unwrap();
                waiter.lock().unwrap();
                write(
                    m.join("count"),
                    (read(m.join("count")).parse::<u32>().unwrap() + 1).to_string(),
                );
            });
        }
        thread::sleep(std::time::Duration::from_millis(300));
        write(m.join("other"), "");
        assert_eq!((names(&m).len(), read(m.join("count"))), (2, "0".into()));
        holder.unlock().unwrap();
    });
    assert_eq!(read(b.join("count")), "100");
}

#[test]
fn a_wait_for_a_lock_can_be_interrupted() {
    let (world, m, b) = World::with_root();
    let holder = File::create(b.join("a")).unwrap();
    holder.lock().unwrap();
    assert_eq!(world.sh(&m, "flock --timeout 0.2 --conflict-exit-code 7 a true").code, Some(7));
}

#[test]
fn posix_locks_belong_to_a_process_on_either_side() {
    let (world, m, b) = World::with_root();
    write(b.join("a"), "0123456789");
    let script = "
import fcntl, os, struct, sys
mounted, real = sys.argv[1:]

def is_free(path, start):
    child = os.fork()
    if child == 0:
        probe = struct.pack('hhqqi', fcntl.F_WRLCK, 0, start, 1, 0)
        fd = os.open(path, os.O_RDWR)
        looks_free = struct.unpack_from('h', fcntl.fcntl(fd, fcntl.F_GETLK, probe))[0] == fcntl.F_UNLCK
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, start)
            os._exit(1 if looks_free else 9)
        except BlockingIOError:
            os._exit(9 if looks_free else 0)
    return {0: False, 1: True}[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]

for mine, theirs in [(mounted, real), (real, mounted), (mounted, mounted)]:
    first, second = os.open(mine, os.O_RDWR), os.open(mine, os.O_RDWR)
    fcntl.lockf(first, fcntl.LOCK_EX, 4, 2)
    fcntl.lockf(second, fcntl.LOCK_EX | fcntl.LOCK_NB, 2, 4)
    assert [is_free(theirs, at) for at in (1, 2, 5, 6)] == [True, False, False, True]
    fcntl.lockf(first, fcntl.LOCK_UN, 1, 2)
    assert [is_free(theirs, at) for at in (2, 3)] == [True, False]
    os.close(second)
    assert is_free(theirs, 3)
    os.close(first)";
    world.python(script, &[&m.join("a"), &b.join("a")]).ok();
}

const TWO_WRITERS: &str = "
import os, sqlite3, sys
mode, *paths = sys.argv[1:]
setup = sqlite3.connect(paths[0])
setup.executescript(f'PRAGMA journal_mode={mode}; CREATE TABLE t(n INTEGER PRIMARY KEY, filler)')
setup.close()
for path in paths:
    if os.fork() == 0:
        db = sqlite3.connect(path, timeout=100, isolation_level=None)
        db.execute('PRAGMA synchronous=OFF')
        for _ in range(300):
            db.execute('INSERT INTO t SELECT coalesce(max(n), 0) + 1, randomblob(900) FROM t')
        db.close()
        os._exit(0)
assert all(os.wait()[1] == 0 for _ in paths)
db = sqlite3.connect(paths[0])
print(*db.execute('PRAGMA integrity_check').fetchone(), *db.execute('SELECT count(*) FROM t').fetchone())";

// https://github.com/trapexit/mergerfs/issues/1421
#[test]
fn f12_two_processes_write_a_wal_database() {
    let (world, m, _) = World::with_root();
    assert_eq!(
        world.python(TWO_WRITERS, &["WAL".as_ref(), &m.join("db"), &m.join("db")]).ok(),
        "ok 600\n"
    );
}

#[test]
fn a_database_takes_a_writer_on_each_side() {
    let (world, m, b) = World::with_root();
    assert_eq!(
        world.python(TWO_WRITERS, &["DELETE".as_ref(), &m.join("db"), &b.join("db")]).ok(),
        "ok 600\n"
    );
}
