//! Conflicts that real git has made.

mod forms;
mod merges;
mod samples;
mod writing;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::io::Errno;

use crate::support::{World, errno, names, read, write};

/// A mounted world whose root `app` is a repository.
struct Repo {
    world: World,
    top: PathBuf,
    /// `conflicts/app` in the mount.
    folder: PathBuf,
}

type Files<'a> = &'a [(&'a str, [&'a [u8]; 3])];

impl Repo {
    fn new() -> Self {
        let (world, _, top) = World::with_root();
        let repo = Self { folder: world.mount.join("conflicts/app"), world, top };
        repo.start_over();
        repo
    }

    fn start_over(&self) {
        self.sh("find . -mindepth 1 -delete; git init -q");
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.world.sh(&self.top, script).ok()
    }

    /// Commits a base, theirs on `topic` and ours on `main`, each made by a script.
    fn diverge_by(&self, [base, ours, theirs]: [&str; 3]) {
        let commit = "git add -A; git commit -q --allow-empty -m";
        self.sh(&format!("{base}\n{commit} base; git switch -qc topic\n{theirs}\n{commit} theirs; git switch -q main\n{ours}\n{commit} ours"));
    }

    /// The same with each file's base, ours and theirs.
    fn diverge(&self, files: Files<'_>) {
        let scripts = [0, 1, 2].map(|side| {
            let folder = self.world.folder(format!("side-{side}"));
            files.iter().for_each(|(name, sides)| write(folder.join(name), sides[side]));
            format!("mv {}/* .", folder.display())
        });
        self.diverge_by(scripts.each_ref().map(String::as_str));
    }

    /// Starts over, and stops in a merge of one file, `f`.
    fn merge(&self, prepare: &str, sides: [&[u8]; 3]) {
        self.start_over();
        self.sh(prepare);
        self.diverge(&[("f", sides)]);
        self.sh("! git merge -q topic");
    }

    /// Stops in a merge with conflicts 1 and 2 in `a` and 3 in `b`.
    fn with_three() -> Self {
        let repo = Self::new();
        let a = ["0", "1", "2"].map(|side| format!("top {side}\nw\nx\ny\nz\nend {side}\n"));
        repo.diverge(&[("a", a.each_ref().map(String::as_bytes)), ("b", [b"0\n", b"1\n", b"2\n"])]);
        repo.sh("! git merge -q topic");
        repo
    }

    fn numbers(&self) -> Vec<u64> {
        let mut numbers: Vec<u64> =
            names(&self.folder).iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort();
        numbers
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        read(self.folder.join(name))
    }

    /// Writes in place. The sync reports a refusal, which Rust's close would drop.
    fn save(&self, name: &str, content: impl AsRef<[u8]>) -> Option<Errno> {
        errno(
            File::create(self.folder.join(name)).and_then(|mut file| {
                file.write_all(content.as_ref()).and_then(|()| file.sync_all())
            }),
        )
    }

    #[track_caller]
    fn resolve(&self, name: &str, content: impl AsRef<[u8]>) {
        assert_eq!(self.save(name, content), None, "{}", self.world.errors());
    }

    #[track_caller]
    fn assert_refused(&self, name: &str, content: &str, reason: &str) {
        let contents = || self.sh("find . -name .git -prune -o -type f -exec cksum {} +");
        let before = contents();
        assert!(self.save(name, content).is_some(), "{content:?} was taken");
        let errors = self.world.errors();
        assert!(
            errors.split("\n## ").nth(1).is_some_and(|latest| latest.contains(reason)),
            "{reason} in {errors}"
        );
        assert_eq!(contents(), before);
    }

    #[track_caller]
    fn assert_file(&self, name: &str, expected: &[u8]) {
        assert_eq!(
            fs::read(self.top.join(name)).unwrap().escape_ascii().to_string(),
            expected.escape_ascii().to_string()
        );
    }

    fn token(&self, name: &str) -> (u64, u64, i64, i64) {
        self.folder
            .join(name)
            .metadata()
            .map(|found| (found.ino(), found.len(), found.mtime_nsec(), found.ctime_nsec()))
            .unwrap()
    }
}
