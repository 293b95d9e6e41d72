//! Random operations, through the mount and behind it, against a plain folder as the model.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::fs::{CWD, RenameFlags};

use crate::support::{World, comes_true, names};

const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Debug, Clone)]
enum Operation {
    Write(PathBuf, u8, usize),
    CreateNew(PathBuf),
    Append(PathBuf, u8),
    Patch(PathBuf, u64, u8),
    Truncate(PathBuf, u64),
    Read(PathBuf),
    Chmod(PathBuf, u32),
    Mkdir(PathBuf),
    Rmdir(PathBuf),
    Unlink(PathBuf),
    Rename(PathBuf, PathBuf, RenameFlags),
    Link(PathBuf, PathBuf),
    Symlink(PathBuf, PathBuf),
    /// Opens a file and keeps it, whatever becomes of its name.
    Hold(PathBuf),
    WriteHeld(u8),
}

fn operations() -> impl Strategy<Value = Operation> {
    use Operation::*;
    let of_depth = |depth| prop::collection::vec(prop::sample::select(&NAMES[..]), depth);
    let path = || {
        prop_oneof![5 => of_depth(1), 4 => of_depth(2), 1 => of_depth(3)]
            .prop_map(PathBuf::from_iter)
    };
    let flags = vec![
        RenameFlags::empty(),
        RenameFlags::empty(),
        RenameFlags::NOREPLACE,
        RenameFlags::EXCHANGE,
    ];
    prop_oneof![
        3 => (path(), any::<u8>(), 0..10_000_usize).prop_map(|(p, byte, length)| Write(p, byte, length)),
        1 => path().prop_map(CreateNew),
        1 => (path(), any::<u8>()).prop_map(|(p, byte)| Append(p, byte)),
        1 => (path(), 0..10_000_u64, any::<u8>()).prop_map(|(p, at, byte)| Patch(p, at, byte)),
        1 => (path(), 0..10_000_u64).prop_map(|(p, size)| Truncate(p, size)),
        2 => path().prop_map(Read),
        1 => (path(), prop::sample::select(&[0o500, 0o700, 0o755][..])).prop_map(|(p, mode)| Chmod(p, mode)),
        4 => path().prop_map(Mkdir),
        1 => path().prop_map(Rmdir),
        2 => path().prop_map(Unlink),
        4 => (path(), path(), prop::sample::select(flags)).prop_map(|(from, to, flags)| Rename(from, to, flags)),
        2 => (path(), path()).prop_map(|(from, to)| Link(from, to)),
        1 => (path(), path()).prop_map(|(target, at)| Symlink(target, at)),
        1 => path().prop_map(Hold),
        1 => any::<u8>().prop_map(WriteHeld),
    ]
}

fn apply(
    operation: &Operation,
    top: &Path,
    held: &mut Option<File>,
) -> Result<Vec<u8>, Option<i32>> {
    let writable = |path| File::options().read(true).write(true).open(top.join(path));
    let done: io::Result<()> = match operation {
        Operation::Read(path) => {
            return fs::read(top.join(path)).map_err(|error| error.raw_os_error());
        }
        Operation::Write(path, byte, length) => fs::write(top.join(path), vec![*byte; *length]),
        Operation::CreateNew(path) => File::create_new(top.join(path)).map(drop),
        Operation::Append(path, byte) => File::options()
            .append(true)
            .open(top.join(path))
            .and_then(|mut file| file.write_all(&[*byte; 99])),
        Operation::Patch(path, at, byte) => {
            writable(path).and_then(|file| file.write_all_at(&[*byte; 9], *at))
        }
        Operation::Truncate(path, size) => {
            nix::unistd::truncate(&top.join(path), *size as i64).map_err(Into::into)
        }
        Operation::Chmod(path, mode) => {
            fs::set_permissions(top.join(path), Permissions::from_mode(*mode))
        }
        Operation::Mkdir(path) => fs::create_dir(top.join(path)),
        Operation::Rmdir(path) => fs::remove_dir(top.join(path)),
        Operation::Unlink(path) => fs::remove_file(top.join(path)),
        Operation::Rename(from, to, flags) => {
            rustix::fs::renameat_with(CWD, top.join(from), CWD, top.join(to), *flags)
                .map_err(Into::into)
        }
        Operation::Link(from, to) => fs::hard_link(top.join(from), top.join(to)),
        Operation::Symlink(target, at) => symlink(target, top.join(at)),
        Operation::Hold(path) => writable(path).map(|file| *held = Some(file)),
        Operation::WriteHeld(byte) => {
            held.as_mut().map_or(Ok(()), |file| file.write_all(&[*byte; 700]))
        }
    };
    done.map(|()| Vec::new()).map_err(|error| error.raw_os_error())
}

/// Describes everything below `top`. It asks for missing names too, so that those get cached.
fn survey<T>(
    top: &Path,
    describe: impl Fn(&Path, fs::Metadata) -> T,
) -> BTreeMap<PathBuf, (Vec<String>, T)> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![PathBuf::new()]);
    while let Some(path) = pending.pop() {
        let full = top.join(&path);
        let Ok(metadata) = full.symlink_metadata() else { continue };
        let entries =
            fs::read_dir(&full).ok().filter(|_| metadata.is_dir()).into_iter().flatten().flatten();
        let mut listing: Vec<_> =
            entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        listing.sort();
        pending.extend(NAMES.iter().filter(|_| metadata.is_dir()).map(|name| path.join(name)));
        found.insert(path, (listing, describe(&full, metadata)));
    }
    found
}

/// What the kernel caches. It opens no file, since an open would correct a stale node.
fn attributes(_: &Path, found: fs::Metadata) -> impl PartialEq + std::fmt::Debug + use<> {
    (
        found.ino() as u32,
        found.mode(),
        found.nlink(),
        found.len(),
        found.modified().ok(),
        found.ctime_nsec(),
    )
}

fn contents(path: &Path, found: fs::Metadata) -> impl PartialEq + std::fmt::Debug + use<> {
    (
        found.mode(),
        found.nlink(),
        path.read_link().ok(),
        found.is_file().then(|| fs::read(path).unwrap()),
    )
}

#[test]
fn random_operations_match_a_plain_folder() {
    let (world, m, b) = World::with_root();
    let setting =
        |name, default| std::env::var(name).map_or(default, |value: String| value.parse().unwrap());
    let config = Config {
        cases: setting("MODEL_CASES", 100) as u32,
        rng_seed: RngSeed::Fixed(setting("MODEL_SEED", 1)),
        max_shrink_time: 60_000,
        failure_persistence: None,
        ..Config::default()
    };
    let steps = prop::collection::vec((operations(), any::<bool>()), 1..120);
    let outcome = TestRunner::new(config).run(&steps, |steps| {
        let case = names(&b).len().to_string();
        let (model, mounted, backing) =
            (world.folder(format!("model/{case}")), m.join(&case), b.join(&case));
        fs::create_dir(&mounted).unwrap();
        let (mut held_in_model, mut held) = (None, None);
        let mut is_held_behind = false;
        for (operation, is_behind) in &steps {
            let expected = apply(operation, &model, &mut held_in_model);
            let actual = apply(operation, if *is_behind { &backing } else { &mounted }, &mut held);
            prop_assert!(actual == expected, "{operation:?} gave {actual:?}, not {expected:?}");

            is_held_behind |= *is_behind && matches!(operation, Operation::Hold(_));
            let may_lag =
                *is_behind || is_held_behind && matches!(operation, Operation::WriteHeld(_));
            let both = || (survey(&mounted, attributes), survey(&backing, attributes));
            let agree = || matches!(both(), (shown, real) if shown == real);
            prop_assert!(
                if may_lag { comes_true(agree) } else { agree() },
                "after {operation:?}: {:#?}",
                both()
            );
        }
        prop_assert!(survey(&mounted, contents) == survey(&model, contents));
        prop_assert!(survey(&backing, contents) == survey(&model, contents));
        Ok(())
    });
    world.sh(&world.home, "chmod -R u+rwx app model").ok();
    outcome.unwrap();
}
