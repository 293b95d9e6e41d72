//! The folder that every contender works on.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::{run, work};

const CUT_TO_BYTES: u64 = 2000;

fn copy_whole(corpus: &Path, copy: &Path) {
    run(Command::new("cp")
        .args(["-R", "--no-target-directory", "--"])
        .arg(corpus.canonicalize().unwrap())
        .arg(copy));
    run(Command::new("rm").arg("-rf").arg(copy.join(".git")));
    // Rules that ignore everything, as in some source packages, would leave nothing to search.
    _ = fs::remove_file(copy.join(".gitignore"));
}

/// Fills numbered folders with the starts of the corpus's files, until there are `count`.
fn repeat(corpus: &Path, copy: &Path, count: usize) {
    let find = [".", "-name", ".git*", "-prune", "-o", "-type", "f", "-print0"];
    let found = run(Command::new("find").args(find).current_dir(corpus));
    let mut names: Vec<_> =
        found.split(|&byte| byte == 0).filter(|name| !name.is_empty()).collect();
    names.sort();
    for (index, name) in
        names.iter().cycle().take(count).map(|name| OsStr::from_bytes(name)).enumerate()
    {
        let target = copy.join((index / names.len()).to_string()).join(name);
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        let mut start = File::open(corpus.join(name)).unwrap().take(CUT_TO_BYTES);
        io::copy(&mut start, &mut File::create(target).unwrap()).unwrap();
    }
}

/// Copies the corpus and makes it a repository, with every file committed. Returns their number.
pub fn prepare(corpus: &Path, copy: &Path, files: Option<usize>) -> usize {
    match files {
        Some(count) => repeat(corpus, copy, count),
        None => copy_whole(corpus, copy),
    }
    for step in ["init", "add --all --force", "commit --message corpus"] {
        run(work::git(copy).args(step.split(' ')));
    }
    run(work::git(copy).args(["repack", "-d", "--window=0"]));
    run(&mut Command::new("sync"));
    // Git and dsh-vfs both distrust a file that has only just changed.
    thread::sleep(Duration::from_secs(3));
    run(work::git(copy).args(["ls-files", "-z"])).iter().filter(|&&byte| byte == 0).count()
}
