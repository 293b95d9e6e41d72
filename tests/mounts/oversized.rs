//! Endless and huge inputs, at each way in, under a cap on time and memory.

use std::fs::File;
use std::path::Path;

use crate::support::logs::Log;
use crate::support::{Ran, World, eventually, read};

/// Far more than the cap on memory, and more than a disk reads before the deadline. It takes no space.
fn inflate(path: impl AsRef<Path>) {
    let file = File::options().create(true).append(true).open(path).unwrap();
    file.set_len(1 << 40).unwrap();
}

fn capped(world: &World, script: &str) -> Ran {
    world.sh(&world.home, &format!("ulimit -d 1000000 -t 60; timeout 60 bash -c '{script}'"))
}

#[test]
fn a_huge_setting_or_state_file_is_refused() {
    for name in ["config.yaml", "roots.json"] {
        let world = World::new();
        inflate(world.folder(".dsh/vfs").join(name));
        capped(&world, "dsh-vfs mount").refused("16 MiB");
    }
}

#[test]
fn an_endless_input_to_a_command_or_a_save_is_refused() {
    let world = World::mounted();
    inflate(world.home.join("huge.json"));
    inflate(world.folder(".dsh").join("cordis.patch.yml"));
    for (script, cause) in [
        ("dsh-vfs root import huge.json", "16 MiB"),
        ("dsh-vfs setup", "16 MiB"),
        ("dsh-vfs process save a /dev/zero", "MiB"),
        ("dsh-vfs process import /dev/zero", "MiB"),
        ("dsh-vfs run start bug-fix --input - < /dev/zero", "MiB"),
        ("cat /dev/zero > dsh-vfs/processes/my/a.yaml", "File too large"),
        ("truncate -s 1T dsh-vfs/processes/my/b.yaml", "File too large"),
    ] {
        capped(&world, script).refused(cause);
    }
    assert!(world.peak_bytes() < 200 << 20);
}

#[test]
fn a_huge_file_behind_the_mount_is_not_read() {
    let world = World::new();
    world.stop_a_merge_in("app");
    inflate(world.home.join("app/c"));
    inflate(world.folder(".ntd/processes").join("huge.yaml"));
    inflate(Log::answered(&world.home, "a", "p", "answer").path);
    world.sh(&world.home, "dsh-vfs mount --root app").ok();
    assert!(read(world.mount.join("conflicts/app/1/info.md")).contains("16 MiB"));
    assert!(read(world.mount.join("processes/index.md")).contains("huge.yaml"));
    capped(&world, "dsh-vfs process validate .ntd/processes/huge.yaml >&2").refused("too_large");
    eventually(|| read(world.mount.join("agents/p/a/status.json")).contains("damaged"));
    assert!(world.peak_bytes() < 200 << 20);
}
