//! Everyday programs, in a root and in a lease.

use std::path::{Path, PathBuf};

use crate::support::{Ran, World};

/// A repository as a root, and a lease of it: each one's path in the mount and on disk.
fn places() -> (World, [(PathBuf, PathBuf); 2]) {
    let (world, mounted, backing) = World::with_root();
    world.sh(&backing, "git init -q; seq 9 > a; git add a; git commit -qm first").ok();
    world.sh(&mounted, "dsh-vfs worktree create l").ok();
    let lease = (world.mount.join("worktrees/app/l"), backing.join(".dsh/worktrees/l"));
    (world, [(mounted, backing), lease])
}

fn works_everywhere(script: &str) {
    let (world, places) = places();
    places.iter().for_each(|(mounted, _)| _ = world.sh(mounted, script).ok());
}

#[test]
fn git_rebases_and_collects_garbage() {
    works_everywhere(
        "git checkout -qb \"topic-$(basename \"$PWD\")\"
         for n in 1 2 3; do echo $n > f$n; git add f$n; git commit -qm $n; done
         git rebase -q --onto HEAD~3 HEAD~2; test ! -e f1 -a -e f3
         git gc -q --prune=now; git fsck --no-dangling; test -z \"$(git status --short)\"",
    );
}

#[test]
fn tar_rsync_and_vim_keep_every_attribute() {
    works_everywhere(
        "mkdir -p s/d; seq 99999 > s/d/f; ln s/d/f s/hard; ln -s d/f s/link; truncate -s 9M s/sparse; chmod 751 s/d
         touch -d 2001-02-03 s/d/f s/d; describe() { (cd $1; find . -mindepth 1 -printf '%p %y %m %n %l %TY\\n' | sort); }
         mkdir t; tar -cS -C s . | tar -xp -C t; rsync -aHS s/ r
         for copy in t r; do diff -r s $copy; diff <(describe s) <(describe $copy); done
         test -z \"$(rsync -aHi s/ r)\"
         vim -Nes -i NONE -u NONE --cmd 'set writebackup backupskip= swapfile' -c '2,$d|wq' s/hard; test \"$(cat s/d/f)\" = 1",
    );
}

/// Moves money between two rows, and counts the transfers that were committed.
const WRITER: &str = "
import sqlite3, sys, time
done, end = 0, time.time() + 2
while time.time() < end or not done:
    try:
        db = sqlite3.connect(sys.argv[1], timeout=20, isolation_level=None)
        db.execute('pragma synchronous = off')
        for _ in range(50):
            db.execute('begin immediate')
            assert db.execute('select sum(n) from money').fetchone() == (0,)
            db.execute('update money set n = n + 2 * id - 1')
            db.execute('insert into log values (randomblob(900))')
            db.execute('commit')
            done += 1
    except sqlite3.OperationalError as refusal:
        assert 'lock' in str(refusal), refusal
    db.close()
    time.sleep(0.005)
print(done)";

fn check_two_writers(world: &World, journal: &str, real: &Path, sides: [&Path; 2]) {
    let sql = |script: &str| {
        let program = format!("import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); {script}");
        world.python(&program, &[&real.join("db")]).ok()
    };
    let tables =
        "create table money (id, n); insert into money values (0, 0), (1, 0); create table log (x)";
    sql(&format!("db.executescript('pragma journal_mode = {journal}; {tables}')"));
    let write = |side: &Path| {
        let ran = world.python(WRITER, &[&side.join("db")]);
        ran.stdout
            .trim()
            .parse::<u64>()
            .unwrap_or_else(|_| panic!("{journal} in {sides:?}: {ran:?}"))
    };
    let done: u64 = std::thread::scope(|scope| {
        sides
            .map(|side| scope.spawn(move || write(side)))
            .into_iter()
            .map(|it| it.join().unwrap())
            .sum()
    });
    let found = sql(
        "print(*db.execute('select *, (select max(n) from money), (select count(*) from log) from pragma_integrity_check').fetchone())",
    );
    assert_eq!(found, format!("ok {done} {done}\n"), "{journal} in {sides:?}");
    world.sh(real, "rm db*").ok();
}

#[test]
fn sqlite_is_right_with_two_writers_on_any_sides() {
    for passthrough in [true, false] {
        let (world, [(root, real), (lease, real_lease)]) = places();
        world.configure(&format!("passthrough: {passthrough}"));
        world.sh(&world.home, "dsh-vfs unmount; dsh-vfs mount").ok();
        for journal in ["delete", "wal"] {
            check_two_writers(&world, journal, &real, [&root, &root]);
            check_two_writers(&world, journal, &real, [&root, &real]);
            check_two_writers(
                &world,
                journal,
                &real_lease,
                [&lease, &root.join(".dsh/worktrees/l")],
            );
        }
    }
}

#[test]
fn a_read_only_root_refuses_a_wal_database_that_is_in_use_outside() {
    let world = World::new();
    world.configure("passthrough: false");
    world.cli(["mount"]).ok();
    let (mounted, real) = world.add_root("app", &["--read-only"]);
    let script = "
import sqlite3, subprocess, sys
db = sqlite3.connect(sys.argv[1]); db.executescript('pragma journal_mode = wal; create table t (x)')
reader = 'import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute(\"select * from t\")'
subprocess.run([sys.executable, '-c', reader, sys.argv[2]])";
    let said = world.python(script, &[&real.join("db"), &mounted.join("db")]).stderr;
    assert!(said.contains("OperationalError") && said.contains("lock"), "{said}");
}

#[test]
fn a_full_disk_is_a_clear_error_and_harms_nothing_else() {
    let world = World::new();
    let script = "
        mkdir -p small app .dsh/vfs .ntd; for disk in small .dsh/vfs .ntd; do mount -t tmpfs -o size=256k none $disk; done
        dsh-vfs mount --root small --root app; trap 'dsh-vfs unmount' EXIT; cd dsh-vfs
        dsh-vfs process new a; cp processes/my/a.yaml ~/kept
        fails() { ! said=$(\"$@\" 2>&1) && grep -q 'No space left' <<< \"$said\" || { echo \"$*: $said\"; false; }; }
        fails cp /dev/zero roots/small/full; fails cp /dev/zero ~/.ntd/full
        fails sed -i s/Main/Other/ processes/my/a.yaml; fails dsh-vfs process new b
        fails cp /dev/zero ~/.dsh/vfs/full; fails dsh-vfs root rename app other
        cmp processes/my/a.yaml ~/kept; echo fine > roots/app/a; grep fine ~/app/a
        rm roots/small/full; echo fine > roots/small/a";
    Ran::of(world.command("unshare").args(["--map-root-user", "--mount", "bash", "-euc", script]))
        .ok();
}
