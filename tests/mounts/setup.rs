//! `dsh-vfs setup`, as far as it needs no DSH.

use crate::support::{World, read, write};

fn snapshot(world: &World) -> String {
    world
        .sh(&world.home, "find . -path ./.dsh/vfs -prune -o -print -type f -exec cksum {} + | sort")
        .ok()
}

#[test]
fn it_is_safe_to_repeat_and_undo_leaves_the_users_files_as_they_were() {
    let patches = [
        None,
        Some("# Mine\n[]\n"),
        Some("\u{feff}- id: a\r\n  config: {root: !!js dshHomePath('x')} # mine\r\n"),
        Some("\u{feff}[ ]\r\n"),
        Some("  - id: a\n    disabled: true\n"),
    ];
    for patch in patches {
        let world = World::new();
        let file = world.folder(".dsh").join("cordis.patch.yml");
        patch.inspect(|patch| write(&file, patch));
        let before = snapshot(&world);
        let said = world.cli(["setup", "--systemd"]).ok();
        assert!(
            said.lines().count() == 7 && said.lines().all(|line| line.starts_with("Wrote /")),
            "{said}"
        );
        assert!(
            read(world.home.join(".dsh/skills/dsh-vfs/SKILL.md"))
                .contains(world.mount.to_str().unwrap())
        );
        assert!(
            read(world.home.join(".config/systemd/user/dsh-vfs.service"))
                .contains("mount --foreground")
        );
        assert_eq!(world.cli(["setup", "--systemd"]).ok(), said.replace("Wrote", "Unchanged"));
        world.cli(["setup", "--no-prompt"]).ok();
        assert_eq!(
            (
                read(&file).matches("dsh-vfs-plugin").count(),
                read(&file).contains("\"prompt\":false")
            ),
            (1, true)
        );
        world.cli(["setup", "--undo"]).ok();
        assert_eq!(snapshot(&world), before);
        assert_eq!(world.cli(["setup", "--undo"]).ok(), "");
    }
}

#[test]
fn what_the_user_wrote_is_kept() {
    let world = World::new();
    let (skill, patch) =
        (world.home.join(".dsh/skills/dsh-vfs/SKILL.md"), world.folder("dotfiles").join("patch"));
    write(&patch, "[{id: a}]\n");
    std::os::unix::fs::symlink(&patch, world.folder(".dsh").join("cordis.patch.yml")).unwrap();
    world.cli(["setup"]).refused("--no-plugin");
    assert!(!skill.exists());
    write(&patch, "[]");
    world.cli(["setup"]).ok();
    write(&patch, read(&patch) + "- id: later\n");
    write(&skill, "Mine");
    for words in [&["setup"][..], &["setup", "--undo"]] {
        assert!(world.cli(words).ok().contains("Kept") && read(&skill) == "Mine");
    }
    assert_eq!(
        serde_yaml::from_str::<serde_json::Value>(&read(&patch)).unwrap(),
        serde_json::json!([{"id": "later"}])
    );
}

#[test]
fn no_edit_of_the_users_leaves_a_file_that_dsh_refuses() {
    let world = World::new();
    let patch = world.home.join(".dsh/cordis.patch.yml");
    world
        .sh(&world.home, "dsh-vfs setup; echo '# - id: a' >> .dsh/*.yml; chmod 664 .dsh/*.yml")
        .ok();
    assert!(
        world
            .sh(&world.home, "dsh-vfs setup --undo; stat -c %a .dsh/*.yml")
            .ok()
            .ends_with("664\n")
    );
    assert_eq!(read(&patch), "[]\n# - id: a\n");

    let own = "- insert:\n  - id: dsh-vfs\n    name: dsh-vfs-plugin\n";
    write(&patch, own);
    world.cli(["setup"]).ok();
    world.cli(["setup", "--undo"]).refused("a row of yours");
    assert!(read(&patch) == own && world.home.join(".dsh/node_modules/dsh-vfs-plugin").exists());
}
