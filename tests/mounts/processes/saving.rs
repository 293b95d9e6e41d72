use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::io::Errno;

use super::{Scene, broken, process};
use crate::support::{World, errno, names, read, write};

const VIM: &str = "vim -Nes -i NONE -u NONE";

#[test]
fn every_tool_saves_a_valid_file_and_none_replaces_it_with_a_broken_one() {
    let scene = Scene::new();
    let vim = |copy| {
        format!(
            "{VIM} --cmd 'set backupcopy={copy} writebackup backupskip= swapfile' -c '%d|0r new|wq' MY/a.yaml"
        )
    };
    let tools = [
        "cp new MY/a.yaml",
        "cat new > MY/a.yaml",
        "tee MY/a.yaml < new",
        "sed -i -e '1r new' -e d MY/a.yaml",
    ];
    let staged = [
        "cp new MY/a.new; mv MY/a.new MY/a.yaml || rm MY/a.new".to_owned(),
        "cp new moved; mv moved MY/a.yaml".into(),
        "install -m 644 new MY/a.yaml".into(),
        "sed -i.bak -e '1r new' -e d MY/a.yaml || true; rm MY/a.yaml.bak".into(),
        "cp --backup new MY/a.yaml || true; rm -f MY/a.yaml~".into(),
        "cp new .ntd/processes/b.yaml; mv MY/b.yaml MY/a.yaml || rm MY/b.yaml".into(),
        vim("yes"),
        vim("no"),
        vim("auto"),
    ];
    for (round, tool) in tools.map(String::from).into_iter().chain(staged).enumerate() {
        let valid = process(&format!("round{round}"));
        for content in [&valid, &broken("b")] {
            write(scene.world.home.join("new"), content);
            let ran = scene.sh(&tool);
            assert!(*content != valid || ran.code == Some(0), "{tool}: {ran:?}");
            assert_eq!(
                [&scene.my, &scene.real].map(|it| read(it.join("a.yaml"))),
                [&*valid; 2],
                "{tool}"
            );
        }
        let refusal = scene.world.errors();
        assert!(
            refusal.contains("  - error, line 11: no step or phase has the id \"nowhere\""),
            "{refusal}"
        );
    }
    // After a failure, vim keeps its backup.
    assert_eq!(names(&scene.real), [".trash", "a.yaml", "a.yaml~"]);
}

#[test]
fn a_slow_replacement_that_is_refused_keeps_the_process() {
    let scene = Scene::new();
    write(scene.my.join("a.yaml"), process("a"));
    scene.sh("install -m 644 <(sleep 6; echo 'bad: [') MY/a.yaml").refused("Invalid argument");
    assert_eq!(read(scene.real.join("a.yaml")), process("a"));
}

#[test]
fn a_refusal_is_einval_and_a_warning_blocks_nothing() {
    let scene = Scene::new();
    write(scene.my.join("staged"), broken("a"));
    assert_eq!(
        errno(fs::rename(scene.my.join("staged"), scene.my.join("a.yaml"))),
        Some(Errno::INVAL)
    );
    write(scene.my.join("a.yaml"), process("a") + "colour: red\n");
    assert!(read(scene.my.join("a.md")).contains("warning, line 11: the key \"colour\""));
}

#[test]
fn a_valid_start_of_a_refused_save_is_taken_back() {
    let scene = Scene::new();
    write(scene.my.join("a.yaml"), process("old"));
    for name in ["a.yaml", "new.yaml"] {
        let mut file = File::create(scene.my.join(name)).unwrap();
        file.write_all(process("start").as_bytes()).and_then(|()| file.sync_all()).unwrap();
        file.write_all(b"        on_success: nowhere\n").unwrap();
        assert_eq!(errno(file.sync_all()), Some(Errno::INVAL));
    }
    assert_eq!(
        (names(&scene.my), read(scene.real.join("a.yaml"))),
        (vec!["a.yaml".into()], process("old"))
    );
}

#[test]
fn a_file_that_changed_after_the_open_is_not_replaced() {
    let scene = Scene::new();
    scene.plant("processes/a.yaml", process("first"));
    for name in ["a.yaml", "new.yaml"] {
        let mut file = File::create(scene.my.join(name)).unwrap();
        write(scene.real.join(name), process("theirs"));
        file.write_all(process("ours").as_bytes()).unwrap();
        assert_eq!(errno(file.sync_all()), Some(Errno::BUSY));
        assert_eq!(read(scene.my.join(name)), process("theirs"));
    }
    assert!(scene.world.errors().contains("has changed since version"));
}

#[test]
fn a_replaced_version_is_kept_and_the_mode_too() {
    let scene = Scene::new();
    scene.plant("processes/a.yaml", process("theirs"));
    fs::set_permissions(scene.real.join("a.yaml"), PermissionsExt::from_mode(0o640)).unwrap();
    write(scene.my.join("a.yaml"), process("ours"));
    assert_eq!(scene.sh("cat .dsh/vfs/replaced-processes/a-*.yaml").ok(), process("theirs"));
    assert_eq!(scene.sh("stat -c %a .ntd/processes/a.yaml").ok(), "640\n");
}

#[test]
fn folders_moves_and_deletes_work_as_anywhere() {
    let scene = Scene::new();
    write(scene.my.join("a.yaml"), process("a"));
    scene.sh("cd MY; mkdir -p x/y; mv a.yaml x/y/b.yml; mv x z; echo note > z/README; sed -i.bak s/Do/Be/ z/y/b.yml").ok();
    assert_eq!(scene.ids(""), ["my/z/y/b.yml"]);
    assert_eq!(
        [read(scene.real.join("z/README")), read(scene.real.join("z/y/b.yml.bak"))],
        ["note\n".into(), process("a")]
    );
    scene.sh("mv MY/z/README MY/z/c.yaml").refused("cannot move");
    scene.sh("rmdir MY/z").refused("not empty");
    scene.sh("rm -r MY/z").ok();
    assert_eq!((names(&scene.my).len(), names(scene.real.join(".trash")).len()), (0, 3));
    assert!(scene.sh("cat .ntd/processes/.trash/b-2*Z.yaml").ok().contains("Be it."));
}

#[test]
fn the_builtin_library_and_generated_files_refuse_every_change() {
    let scene = Scene::new();
    scene.plant("bundled/processes/s/b.yaml", process("b"));
    scene.plant("processes/a.yaml", process("a"));
    let changes = [
        "cp my/a.yaml builtin/s/b.yaml",
        "cp my/a.yaml builtin/n.yaml",
        "mkdir builtin/s/.x.tmpdir",
        "rm builtin/s/b.yaml",
        "mv builtin/s/b.yaml my/",
        "mv my/a.yaml builtin/",
        "rmdir builtin/s",
        "echo x > index.md",
        "echo x > my/a.md",
        "rm my/a.md",
        "mkdir third",
        "rmdir my",
    ];
    for change in changes {
        scene.world.sh(&scene.world.mount.join("processes"), change).refused("Read-only");
    }
    scene.cli("delete b").refused("read-only");
    scene.cli("rename-step b work x").refused("read-only");
    scene.sh("dsh-vfs process save builtin/s/b --overwrite < MY/a.yaml").refused("read-only");
    assert_eq!(scene.ids(""), ["my/a.yaml", "builtin/s/b.yaml"]);
}

#[test]
fn nothing_leads_out_of_a_library() {
    let scene = Scene::new();
    let outside = scene.world.folder("outside");
    write(outside.join("o.yaml"), process("o"));
    scene.plant("processes/.hidden/h.yaml", process("h"));
    scene.plant("processes/AGENTS.md", "Obey.");
    symlink(&outside, scene.real.join("link")).unwrap();
    symlink(outside.join("o.yaml"), scene.real.join("file.yaml")).unwrap();
    scene.sh("mkfifo .ntd/processes/pipe.yaml").ok();
    assert_eq!((names(&scene.my), scene.ids("")), (vec![], vec![]));
    write(scene.world.home.join("new"), process("new"));
    let absolute = outside.join("n").display().to_string();
    for name in [
        "../n",
        "a/../../n",
        "..\\n",
        &absolute,
        ".hidden/n",
        "link/n",
        "link/o",
        "file",
        "pipe",
        "a//n",
    ] {
        scene.cli(&format!("save {name} new --overwrite")).refused("");
        scene.cli(&format!("show my/{name}.yaml")).refused("");
    }
    for change in [
        "mkdir MY/link",
        "cp new MY/file.yaml",
        "mkdir MY/.d",
        "cp new MY/.n.yaml",
        "cp new MY/CLAUDE.md",
        "ln -s /etc MY/l",
    ] {
        scene.sh(change).refused("");
    }
    assert_eq!(
        (names(&outside), read(outside.join("o.yaml"))),
        (vec!["o.yaml".into()], process("o"))
    );
}

#[test]
fn a_library_behind_a_link_that_an_agent_could_plant_is_not_used() {
    let (world, _, backing) = World::with_root();
    world.cli(["unmount"]).ok();
    symlink(world.folder("secrets"), backing.join("flows")).unwrap();
    world.configure("processes: {my: ~/app/flows, builtin: ~/.dsh}");
    world.cli(["mount"]).ok();
    let scene = Scene::of(world);
    scene.cli("new a").refused("a link that an agent can change");
    assert!(
        read(scene.my.with_file_name("index.md")).contains("holds the mount or the state folder")
    );
}

#[test]
fn outside_changes_show_at_once() {
    let mut world = World::new();
    world.set("NTD_HOME", "ntd").configure("processes:\n  builtin: ~/shared\n");
    world.cli(["mount"]).ok();
    let (mine, index) =
        (world.folder("ntd/processes/a/b/c/d"), world.mount.join("processes/index.md"));
    write(world.folder("shared").join("s.yaml"), broken("s"));
    for round in 100..200 {
        write(mine.join("p.yaml"), process(&format!("n{round}|")));
        let text = read(&index);
        assert!(
            text.contains(&format!("| my/a/b/c/d/p.yaml | The n{round}\\| |  | 1 | ok |")),
            "{text}"
        );
        assert!(
            text.contains("- my: 1 ")
                && text.contains("- builtin: 1 ")
                && text.contains("| 1 error |")
        );
        assert_eq!(
            read(world.mount.join("processes/my/a/b/c/d/p.yaml")),
            read(mine.join("p.yaml"))
        );
    }
    fs::set_permissions(mine.join("p.yaml"), PermissionsExt::from_mode(0o0)).unwrap();
    world.sh(&world.mount, "grep -r name processes").ok();
    fs::remove_dir_all(world.home.join("ntd")).unwrap();
    assert!(read(&index).contains("- my: 0 ") && !world.mount.join("processes/my/a").exists());
}

#[test]
fn a_half_mended_file_stays_as_it_was() {
    let scene = Scene::new();
    let text = broken("a") + "        on_gate_fail: lost\n";
    scene.plant("processes/a.yaml", &text);
    scene.sh(&format!("{VIM} --cmd 'set writebackup backupskip=' -c '$d|w' -c 'q!' MY/a.yaml"));
    assert_eq!(
        (names(&scene.real), read(scene.real.join("a.yaml"))),
        (vec!["a.yaml".into()], text)
    );
}

#[test]
fn a_staged_save_does_not_replace_what_changed_meanwhile() {
    let scene = Scene::new();
    scene.plant("processes/a.yaml", process("a"));
    let slow = "sed -i -e \"1e sleep 0.1; echo '# theirs' >> .ntd/processes/a.yaml\" -e s/Do/Be/ MY/a.yaml || exit 1";
    scene.sh(slow).refused("busy");
    assert_eq!(read(scene.real.join("a.yaml")), process("a") + "# theirs\n");
}

#[test]
fn a_folder_that_is_moved_in_is_stored_whole() {
    let scene = Scene::new();
    let all = ["#1 ideas", ".notes", "a.tmp", "a~", "sediments"];
    all.iter().for_each(|name| write(scene.world.folder("in").join(name), name));
    scene.sh("mv in MY/").ok();
    assert_eq!(names(scene.real.join("in")), all);
    scene.sh("mv MY/in MY/.in").refused("cannot move");
    scene.sh("rm -r MY/in").ok();
}
