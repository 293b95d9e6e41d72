//! The jobs that are timed.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::contenders::Mounted;
use crate::run;

const REPEATS: usize = 3;
const SMALL_FILES: usize = 5000;
const BLOCK_BYTES: usize = 1 << 20;
const BLOCKS: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    FirstGrep,
    Grep,
    Glob,
    Find,
    GitStatus,
    CreateFiles,
    WriteGibibyte,
    ReadGibibyte,
    Build,
}

/// How long a job took, and a digest of its answer.
type Sample = (Duration, u64);

pub fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command
        .current_dir(folder)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1");
    command.args([
        "-c",
        "user.name=Benchmark",
        "-c",
        "user.email=benchmark@example.invalid",
        "-c",
        "gc.auto=0",
    ]);
    command
}

pub fn timed<T>(job: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = job();
    (start.elapsed(), result)
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Times a command, and digests its lines in any order. ripgrep's totals hold times of their own.
fn sample(command: &mut Command) -> Sample {
    let (time, output) = timed(|| run(command));
    let text = String::from_utf8_lossy(&output);
    (
        time,
        text.lines()
            .filter(|line| !line.contains("\"elapsed\":"))
            .map(digest)
            .fold(0, u64::wrapping_add),
    )
}

/// Runs once to warm the caches, and then for the record.
fn repeated(command: &mut Command) -> Vec<Sample> {
    run(command);
    (0..REPEATS).map(|_| sample(command)).collect()
}

impl Work {
    pub const ALL: [Self; 9] = [
        Self::FirstGrep,
        Self::Grep,
        Self::Glob,
        Self::Find,
        Self::GitStatus,
        Self::CreateFiles,
        Self::WriteGibibyte,
        Self::ReadGibibyte,
        Self::Build,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::FirstGrep => "first grep",
            Self::Grep => "repeated grep",
            Self::Glob => "repeated glob",
            Self::Find => "repeated find",
            Self::GitStatus => "repeated git status",
            Self::CreateFiles => "create 5,000 files",
            Self::WriteGibibyte => "write 1 GiB",
            Self::ReadGibibyte => "read 1 GiB",
            Self::Build => "cargo build",
        }
    }

    pub fn measure(self, mounted: &Mounted, rg: &Path) -> Vec<Sample> {
        let command = |program: &Path, args: &[&str]| {
            let mut command = Command::new(program);
            command.current_dir(&mounted.folder).args(args);
            command
        };
        // The flags are those of DSH's grep and glob tools.
        let mut grep = command(rg, &["--no-config", "--json", "--regexp=deadlock"]);
        let glob = [
            "--no-config",
            "--files",
            "--glob=*.*",
            "--sort=modified",
            "--no-ignore",
            "--hidden",
            "--glob=!.git",
        ];
        match self {
            Self::FirstGrep => vec![sample(&mut grep)],
            Self::Grep => repeated(&mut grep),
            Self::Glob => repeated(&mut command(rg, &glob)),
            Self::Find => repeated(&mut command(
                "find".as_ref(),
                &[".", "-name", ".git", "-prune", "-o", "-print"],
            )),
            Self::GitStatus => {
                // An index each, so that a peer with other inode numbers does not reread every file.
                let index = mounted.scratch.join("index");
                fs::copy(mounted.backing.join(".git/index"), &index).unwrap();
                repeated(
                    git(&mounted.folder)
                        .env("GIT_INDEX_FILE", index)
                        .args(["status", "--porcelain"]),
                )
            }
            _ => vec![self.measure_in_new_folder(mounted)],
        }
    }

    /// The files go on a fresh path each time, and are checked from the backing folder.
    fn measure_in_new_folder(self, mounted: &Mounted) -> Sample {
        let made = tempfile::tempdir_in(&mounted.folder).unwrap();
        let (folder, backing) =
            (made.path(), mounted.backing.join(made.path().file_name().unwrap()));
        run(&mut Command::new("sync"));
        match self {
            Self::CreateFiles => {
                let (time, ()) = timed(|| create_files(folder));
                let sizes = (0..SMALL_FILES)
                    .map(|n| fs::metadata(backing.join(small_name(n))).unwrap().len());
                (time, sizes.sum())
            }
            Self::Build => {
                let mut copy = Command::new("cp");
                copy.current_dir(env!("CARGO_MANIFEST_DIR"));
                run(copy
                    .args(["-R", "Cargo.toml", "Cargo.lock", "mount", "src", "tests"])
                    .arg(&backing));
                let mut cargo = Command::new(env!("CARGO"));
                cargo.current_dir(folder).env("CARGO_TARGET_DIR", "target");
                sample(cargo.args(["build", "--offline", "--quiet", "--package=dsh-vfs-mount"]))
            }
            Self::WriteGibibyte => {
                touch_free_memory(&backing);
                (timed(|| write_blocks(&folder.join("big"))).0, read_blocks(&backing.join("big")))
            }
            _ => {
                write_blocks(&backing.join("big"));
                run(&mut Command::new("sync"));
                std::thread::sleep(Duration::from_secs(2));
                touch_free_memory(&backing);
                timed(|| read_blocks(&folder.join("big")))
            }
        }
    }
}

/// A virtual machine hands idle memory back to its host, and whoever needs it next pays for that.
fn touch_free_memory(folder: &Path) {
    let spares = ["spare-1", "spare-2"].map(|name| folder.join(name));
    spares.iter().for_each(|spare| write_blocks(spare));
    spares.iter().for_each(|spare| fs::remove_file(spare).unwrap());
}

fn small_name(number: usize) -> String {
    format!("{}/{number}.txt", number / 100)
}

fn create_files(folder: &Path) {
    for number in 0..SMALL_FILES {
        if number % 100 == 0 {
            fs::create_dir(folder.join((number / 100).to_string())).unwrap();
        }
        fs::write(folder.join(small_name(number)), [b'x'; 1000]).unwrap();
    }
}

fn write_blocks(path: &Path) {
    let (mut file, mut block) = (File::create(path).unwrap(), vec![7; BLOCK_BYTES]);
    for number in 0..BLOCKS {
        block[..8].copy_from_slice(&(number as u64).to_le_bytes());
        file.write_all(&block).unwrap();
    }
}

fn read_blocks(path: &Path) -> u64 {
    let (mut file, mut block) = (File::open(path).unwrap(), vec![0; BLOCK_BYTES]);
    (0..BLOCKS).fold(0, |sum, _| {
        file.read_exact(&mut block).unwrap();
        digest((sum, &block[..8], block.last()))
    })
}
