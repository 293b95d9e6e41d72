//! Real tools inside a root.

use std::path::Path;

use crate::support::{Ran, World, read, settle};

// https://github.com/sandbox0-ai/sandbox0/issues/609
#[test]
fn f7_git_clones_commits_and_checks() {
    let (world, m, b) = World::with_root();
    let source = "git init -q; for n in $(seq 1500); do seq $n > $n.txt; done
        head -c 8M /dev/urandom > large; git add -A; git commit -qm first";
    world.sh(&world.folder("source"), source).ok();
    let script = "git clone -q --no-local ~/source clone; cd clone
        echo more >> 1.txt; git mv 2.txt two.txt; git status --short
        git commit -qam second; git gc -q; git fsck --strict; git status --short";
    assert_eq!(world.sh(&m, script).ok(), " M 1.txt\nR  2.txt -> two.txt\n");
    assert_eq!(
        world.sh(&b, "cd clone; git fsck --strict; git status --short; git log --format=%s").ok(),
        "second\nfirst\n"
    );
}

// https://github.com/seaweedfs/seaweedfs/issues/3351
#[test]
fn f9_a_committed_symlink_is_clean() {
    let (world, m, _) = World::with_root();
    let script = "git init -q; touch target; ln -s target near; ln -s ~/app/target far; ln -s /bin/sh program
        git add -A; git commit -qm links; touch -h near far program; git status --short; stat -c %s near";
    assert_eq!(world.sh(&m, script).ok(), "6\n");
}

// https://github.com/koding/koding/issues/11064
#[test]
fn f10_f11_git_status_rereads_nothing_from_either_side() {
    let (world, m, b) = World::with_root();
    // Git passes whatever it reads through this filter, which leaves a line each time.
    let setup = "git init -q; echo '*.txt filter=count' > .gitattributes; git config filter.count.clean 'echo >> ~/reads; cat'
        mkdir d; for n in $(seq 20); do echo $n > d/$n.txt; done";
    world.sh(&b, setup).ok();
    settle();
    world.sh(&m, "git add -A; git commit -qm first; test -s ~/reads; : > ~/reads").ok();
    for round in 0..3 {
        for side in [&b, &m] {
            assert_eq!(world.sh(side, "git status --short").ok(), "");
        }
        if round == 1 {
            world.sh(&world.home, "dsh-vfs unmount; dsh-vfs mount").ok();
        }
    }
    assert_eq!(read(world.home.join("reads")), "");
}

// https://github.com/Azure/azure-storage-fuse/issues/1060
#[test]
fn f6_saving_by_rename_works_in_a_root() {
    let (world, m, b) = World::with_root();
    world.sh(&m, "echo one > a; sed -i s/one/two/ a; sed s/two/three/ a > a.tmp; mv a.tmp a").ok();
    assert_eq!(read(b.join("a")), "three\n");
}

#[test]
fn cargo_builds_and_rebuilds() {
    let (world, m, _) = World::with_root();
    // The toolchain itself, since rustup's launchers need the real home.
    let cargo = std::env::var("CARGO").unwrap();
    let script = r#"
        PATH=$1:$PATH; cd "$2"
        cargo new -q hello; cd hello; cargo run -q --offline
        sed -i s/world/again/ ~/app/hello/src/main.rs; cargo run -q --offline"#;
    let mut bash = world.command("bash");
    bash.args(["-euc", script, "bash"]).arg(Path::new(&cargo).parent().unwrap()).arg(m);
    assert_eq!(Ran::of(&mut bash).ok(), "Hello, world!\nHello, again!\n");
}
