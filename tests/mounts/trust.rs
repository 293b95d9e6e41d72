//! The set of roots is the boundary, and only the user moves it.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use rustix::fs::{Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use serde_json::json;

use crate::support::{World, errno, names, read, write};

/// Calls the API as any program could, and returns the status code.
pub fn call(world: &World, request: &str, proof: &str, body: &serde_json::Value) -> String {
    world.request(request, proof, body.to_string().as_bytes()).0.to_string()
}

#[test]
fn a_change_needs_a_fresh_proof() {
    let (world, ..) = World::with_root();
    let new_root = json!({"path": world.folder("other")});
    assert_eq!(call(&world, "GET /api/roots", "", &json!(null)), "200");
    for request in [
        "POST /api/roots",
        "PATCH /api/roots/app",
        "DELETE /api/roots/app",
        "POST /api/import-roots",
        "POST /api/unmount",
    ] {
        for guess in ["", "../roots.json"] {
            assert_eq!(call(&world, request, guess, &new_root), "403", "{request}");
        }
    }
    // The recipe in docs/api.md.
    let prove = || {
        world
            .sh(&world.state, r#"touch "proofs/$(printf %s secret | sha256sum | cut -c -64)""#)
            .ok()
    };
    prove();
    assert_eq!(
        call(&world, "POST /api/roots", &names(world.state.join("proofs"))[0], &new_root),
        "403"
    );
    assert_eq!(call(&world, "POST /api/roots", "secret", &new_root), "200");
    assert_eq!(call(&world, "DELETE /api/roots/app", "secret", &new_root), "403");
    prove();
    assert_eq!(call(&world, "POST /api/roots", "secret", &json!({"path": 5})), "400");
}

// https://github.com/tursodatabase/agentfs/issues/167
#[test]
fn f19_the_mount_and_the_state_folder_never_appear_in_a_root() {
    let world = World::mounted();
    let (m, _) = world.add_root(".", &["--name", "home"]);
    assert_eq!(world.sh(&m, "find . | sort").ok(), ".\n./.dsh\n./.gitconfig\n");
    for hidden in ["dsh-vfs", ".dsh/vfs"] {
        assert_eq!(errno(m.join(hidden).metadata()), Some(Errno::NOENT));
        assert_eq!(errno(fs::create_dir(m.join(hidden))), Some(Errno::ACCESS));
        assert_eq!(errno(fs::rename(m.join(".gitconfig"), m.join(hidden))), Some(Errno::ACCESS));
    }
    symlink(&world.state, m.join("absolute")).unwrap();
    symlink(".dsh/vfs", m.join("relative")).unwrap();
    assert_eq!(errno(fs::write(m.join("absolute/proofs/x"), "")), Some(Errno::ACCESS));
    assert_eq!(errno(fs::write(m.join("relative/proofs/x"), "")), Some(Errno::NOENT));
}

// https://github.com/trapexit/mergerfs/issues/1040
#[test]
fn f20_the_mount_and_the_state_folder_cannot_be_roots() {
    let (world, m, _) = World::with_root();
    fs::create_dir(m.join("inner")).unwrap();
    symlink(&world.mount, world.home.join("link")).unwrap();
    for path in
        ["dsh-vfs", "dsh-vfs/roots/app/inner", "link", "link/roots", ".dsh/vfs", ".dsh/vfs/proofs"]
    {
        world.cli(["root", "add", path]).refused("inside the mount or the state folder");
    }
}

#[test]
fn what_leads_to_a_protected_folder_cannot_be_moved() {
    let world = World::new();
    world.sh(&world.home, "mkdir -p dotfiles/dsh mounts spare; ln -s dotfiles/dsh .dsh; dsh-vfs mount mounts/tree").ok();
    let (m, _) = world.add_root(".", &["--name", "home"]);
    world.add_root("shelf/docs", &["--read-only"]);
    for pinned in [".dsh", "dotfiles", "dotfiles/dsh", "mounts", "shelf"] {
        assert_eq!(
            errno(fs::rename(m.join(pinned), m.join("moved"))),
            Some(Errno::BUSY),
            "{pinned}"
        );
    }
    assert_eq!(errno(fs::remove_file(m.join(".dsh"))), Some(Errno::BUSY));
    assert_eq!(errno(fs::rename(m.join(".gitconfig"), m.join(".dsh"))), Some(Errno::BUSY));
    assert_eq!(errno(fs::remove_dir(m.join("mounts"))), Some(Errno::BUSY));
    fs::rename(m.join("spare"), m.join("shelf/spare")).unwrap();
}

#[test]
fn a_read_only_root_is_read_only_through_every_root_around_it() {
    let (world, outer, b) = World::with_root();
    let (inner, _) = world.add_root("app/docs", &["--read-only"]);
    world.sh(&b, "mkdir docs/d; echo text > docs/a; touch free").ok();
    let before = world.sh(&b, "ls -lR --full-time docs").ok();
    for folder in [inner, outer.join("docs")] {
        let (file, new) = (folder.join("a"), folder.join("new"));
        let open =
            |path, flags| rustix::fs::open(path, flags, Mode::RUSR).map(drop).map_err(Into::into);
        for (what, outcome) in [
            ("write", fs::write(&file, "")),
            ("update", open(&file, OFlags::RDWR)),
            ("truncate on open", open(&file, OFlags::RDONLY | OFlags::TRUNC)),
            ("truncate", nix::unistd::truncate(&file, 0).map_err(Into::into)),
            ("create", fs::write(&new, "")),
            ("tmpfile", open(&folder, OFlags::TMPFILE | OFlags::WRONLY)),
            ("mkdir", fs::create_dir(&new)),
            ("symlink", symlink("a", &new)),
            ("link", fs::hard_link(&file, &new)),
            ("unlink", fs::remove_file(&file)),
            ("rmdir", fs::remove_dir(folder.join("d"))),
            ("rename out", fs::rename(&file, outer.join("taken"))),
            ("rename in", fs::rename(outer.join("free"), &file)),
            ("chmod", rustix::fs::chmod(&file, Mode::RWXU).map_err(Into::into)),
            ("touch", File::open(&file).unwrap().set_modified(std::time::SystemTime::now())),
            (
                "xattr",
                rustix::fs::setxattr(&file, "user.a", b"", XattrFlags::empty()).map_err(Into::into),
            ),
        ] {
            assert_eq!(errno(outcome), Some(Errno::ROFS), "{what} in {folder:?}");
        }
        assert!(fs::hard_link(&file, outer.join("alias")).is_err());
        assert_eq!(read(&file), "text\n");
    }
    symlink(b.join("docs/a"), outer.join("link")).unwrap();
    assert_eq!(errno(fs::write(outer.join("link"), "")), Some(Errno::ROFS));
    assert_eq!(world.sh(&b, "ls -lR --full-time docs").ok(), before);
    assert!(world.errors().contains("read-only root"));
}

#[test]
fn a_link_works_only_where_it_ends_in_a_root_or_at_a_program() {
    let (world, m, _) = World::with_root();
    world.add_root("vendor", &["--name", "lib"]);
    let setup = "mkdir lib; echo private > lib/a; echo shared > vendor/a; cd app
        ln -s ../vendor/a sibling; ln -s ~/vendor/a absolute; ln -s /bin/sh program
        ln -s ../lib/a decoy; ln -s ~/lib/a outside; ln -s outside chain; ln -s ~/lib/new dangling";
    world.sh(&world.home, setup).ok();
    assert_eq!(
        world.sh(&m, "cat sibling absolute; ./program -c 'echo ran'").ok(),
        "shared\nshared\nran\n"
    );
    for link in ["decoy", "outside", "chain", "dangling"] {
        assert_eq!(errno(fs::write(m.join(link), "")), Some(Errno::ACCESS), "{link}");
    }
    assert!(world.errors().contains("--follow-links"));
    world.cli(["root", "set", "app", "--follow-links"]).ok();
    assert_eq!(world.sh(&m, "cat decoy outside chain").ok(), "private\n".repeat(3));
    assert_eq!(names(world.home.join("lib")), ["a"]);
}

#[test]
fn the_daemon_follows_no_link_that_takes_a_folders_place() {
    let (world, m, b) = World::with_root();
    let (inner, _) = world.add_root("app/inner", &[]);
    write(world.folder("private").join("a"), "private");
    fs::create_dir(m.join("d")).unwrap();
    let held = [&m.join("d"), &inner].map(|folder| File::open(folder).unwrap());
    world.sh(&b, "rmdir d inner; ln -s ~/private d; ln -s ~/private inner").ok();
    for folder in &held {
        for (name, flags) in [("a", OFlags::RDONLY), ("new", OFlags::CREATE | OFlags::WRONLY)] {
            assert!(rustix::fs::openat(folder, name, flags, Mode::RUSR).is_err());
        }
    }
    assert!(fs::read(inner.join("a")).is_err());
    assert_eq!(world.cli(["root", "list", "--json"]).json()[1]["status"], "missing");
}

#[test]
fn a_removed_root_is_closed_to_a_shell_inside_it() {
    let (world, m, b) = World::with_root();
    write(m.join("a"), "text");
    let script = "cat a; dsh-vfs root remove app > /dev/null; cat a || echo ' closed'; touch b || echo closed";
    assert_eq!(world.sh(&m, script).ok(), "text closed\nclosed\n");
    assert_eq!(names(b), ["a"]);
}

#[test]
fn root_add_names_tracked_links_and_runs_nothing_from_the_repository() {
    let world = World::mounted();
    let setup = "git init -q; ln -s /etc/passwd out; ln -s .git/HEAD near; git add -A; git commit -qm links
        git config core.fsmonitor 'touch ~/ran'; git config filter.x.clean 'touch ~/ran'; echo '* filter=x' > .gitattributes
        printf '#!/bin/sh\\ntouch ~/ran' > .git/hooks/post-index-change; chmod +x .git/hooks/*";
    world.sh(&world.folder("app"), setup).ok();
    let added = world.cli(["root", "add", "app", "--json"]);
    assert!(
        added.stderr.contains("--follow-links") && added.stderr.ends_with("\n  out\n"),
        "{added:?}"
    );
    assert_eq!(added.json()["refused_links"], json!(["out"]));
    assert!(!world.home.join("ran").exists());
}

#[test]
fn a_link_in_a_root_cannot_choose_the_next_root() {
    let world = World::new();
    let mount = "dsh-vfs mount --root app --root app/sub";
    world.sh(&world.home, &format!("mkdir -p app/sub private; {mount}")).ok();
    world
        .sh(&world.mount, "cd roots/app; rmdir sub; ln -s ~/private sub; ln -s ~/private other")
        .ok();
    world.sh(&world.home, mount).ok();
    world.cli(["root", "add", "app/other"]).refused("a link that an agent can change");
    assert_eq!(names(world.mount.join("roots")), ["app"]);
}

#[test]
fn git_stores_the_real_text_of_a_refused_or_redirected_link() {
    let (world, m, _) = World::with_root();
    world.add_root("docs", &["--name", "manual", "--read-only"]);
    let script =
        "git init -q; ln -s /dev/null a; ln -s ../docs/x b; ln -s ../nowhere c; ln -s ~/docs d
        git add -A; for link in a b c d; do git show :$link; echo; done";
    assert_eq!(
        world.sh(&m, script).ok(),
        format!("/dev/null\n../docs/x\n../nowhere\n{}/docs\n", world.home.display())
    );
    world.sh(&m, "ln -s ../manual/x decoy; git add decoy || exit 1").refused("Permission denied");
}
