use std::fs;

use super::{Scene, broken, process};
use crate::support::{names, read, write};

fn zip(scene: &Scene, entries: &str) {
    let script = format!(
        "import zipfile\ngood = open('good').read()\nlink = zipfile.ZipInfo('link.yaml')\n\
         link.external_attr = 0o120777 << 16\n\
         with zipfile.ZipFile('in.zip', 'w', zipfile.ZIP_DEFLATED) as z:\n  \
         for name, text in {entries}: z.writestr(name, text)"
    );
    write(scene.world.home.join("good"), process("good"));
    scene.world.python(&script, &[]).ok();
}

#[test]
fn export_then_import_gives_identical_bytes() {
    let (from, to) = (Scene::new(), Scene::new());
    let odd = format!("\u{feff}{}", process("周报").replace('\n', "\r\n").trim_end());
    from.plant("processes/深/周报.yml", &odd);
    from.plant("processes/twin.yaml", process("mine"));
    from.plant("bundled/processes/twin.yaml", process("theirs"));
    from.plant("bundled/processes/s/b.yaml", process("b"));
    let archive = to.world.home.join("all.zip");
    from.cli(&format!("export -o {}", archive.display())).ok();
    from.cli(&format!("export -o {}", archive.display())).refused("--overwrite");
    assert!(to.sh("python3 -m zipfile -l all.zip").ok().contains("user/深/周报.yml"));
    to.cli("import all.zip").ok();
    let stored = ["深/周报.yml", "twin.yaml", "bundled/twin.yaml", "s/b.yaml"]
        .map(|it| read(to.real.join(it)));
    assert_eq!(stored, [odd.clone(), process("mine"), process("theirs"), process("b")]);
    assert_eq!(to.cli("import all.zip").ok().matches("Unchanged").count(), 4);
    assert_eq!(from.cli("export 周报").ok(), odd);
}

#[test]
fn each_file_of_a_folder_is_imported_by_itself() {
    let scene = Scene::new();
    let folder = scene.world.folder("in/sub").parent().unwrap().to_owned();
    for (name, text) in [
        ("sub/a.yml", process("a")),
        ("b.yaml", broken("b")),
        ("c.yaml", process("c")),
        ("x.txt", "".into()),
    ] {
        write(folder.join(name), text);
    }
    scene.plant("processes/c.yaml", process("mine"));
    let ran = scene.cli("import in");
    assert_eq!(ran.stdout, "Invalid: my/b.yaml\nExists: my/c.yaml\nCreated: my/sub/a.yml\n");
    ran.refused("line 11");
    assert_eq!(read(scene.real.join("c.yaml")), process("mine"));
    assert_eq!(scene.cli("import in/c.yaml --overwrite").ok(), "Overwritten: my/c.yaml\n");
    scene.cli("import in/x.txt").refused("must end in");
    scene.cli("import absent.yaml").refused("No such file");
}

#[test]
fn a_zip_cannot_lead_out_of_the_library() {
    let scene = Scene::new();
    let bad = format!(
        "'../up.yaml', '{}/abs.yaml', 'a/../../b.yaml', '..\\\\w.yaml', '.d/h.yaml', link",
        scene.world.home.display()
    );
    zip(
        &scene,
        &format!("[(name, good) for name in [{bad}, './fine.yaml', '__MACOSX/._fine.yaml']]"),
    );
    let ran = scene.cli("import in.zip");
    assert_eq!((ran.stdout.matches("Invalid").count(), ran.code), (6, Some(1)), "{ran:?}");
    assert_eq!(
        (names(&scene.real), names(scene.world.home.join(".ntd"))),
        (vec!["fine.yaml".into()], vec!["processes".into()])
    );
    assert!(!scene.world.home.join("abs.yaml").exists());
}

#[test]
fn zip_bombs_and_broken_archives_import_nothing() {
    let scene = Scene::new();
    for (entries, cause) in [
        ("[('a.yaml', good + '#' * 100_000_000)]", "larger than 1 MiB"),
        ("[(f'{n}.yaml', good + '#' * 1_000_000) for n in range(80)]", "over the limit"),
        ("[(f'{n}.yaml', '') for n in range(20_001)]", "over the limit"),
    ] {
        zip(&scene, entries);
        scene.cli("import in.zip").refused(cause);
    }
    write(scene.world.home.join("in.zip"), "not a zip");
    scene.cli("import in.zip").refused("cannot unpack");
    assert!(fs::read_dir(&scene.my).unwrap().next().is_none());
}
