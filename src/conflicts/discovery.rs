//! Finds the folders in a checkout that hold a `.git`, and notices new ones without a walk.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dsh_vfs_mount::Boundary;

use crate::files::{self, Stamp, stamp};

/// How deep repositories are looked for: outside any, and inside one.
const DEPTH: usize = 4;
const DEPTH_IN_A_REPOSITORY: usize = 2;
const MAX_FOLDERS: usize = 20_000;
const RECHECK: Duration = Duration::from_millis(50);

struct Folder {
    stamp: Stamp,
    has_git: bool,
    below: Vec<PathBuf>,
}

#[derive(Default)]
pub struct Discovery {
    folders: foldhash::HashMap<PathBuf, Folder>,
    tops: Vec<PathBuf>,
    checked: Option<Instant>,
}

fn read_folder(path: &Path, stamp: Stamp) -> Folder {
    let mut folder = Folder { stamp, has_git: false, below: Vec::new() };
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let name = entry.file_name();
        folder.has_git |= name == ".git";
        if name == ".gitmodules" {
            let text =
                String::from_utf8_lossy(&files::read_small(&entry.path()).unwrap_or_default())
                    .into_owned();
            let values = text.lines().filter_map(|line| {
                line.trim().strip_prefix("path")?.trim_start().strip_prefix('=')
            });
            let inside = values.map(|value| path.join(value.trim().trim_matches('"')));
            folder.below.extend(inside.filter(|inside| {
                inside.starts_with(path) && inside != path && inside.iter().all(|name| name != "..")
            }));
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !name.as_encoded_bytes().starts_with(b".")
            && name != "node_modules"
        {
            folder.below.push(entry.path());
        }
    }
    folder
}

impl Discovery {
    /// The checkout's own top comes first, since it may lie inside a repository.
    pub fn tops(&mut self, boundary: &Boundary, top: &Path) -> &[PathBuf] {
        if self.checked.is_some_and(|checked| checked.elapsed() < RECHECK) {
            return &self.tops;
        }
        let mut before = std::mem::take(&mut self.folders);
        let mut pending = std::collections::VecDeque::from([(top.to_owned(), DEPTH)]);
        self.tops = vec![top.to_owned()];
        while let Some((path, depth)) =
            pending.pop_front().filter(|_| self.folders.len() < MAX_FOLDERS)
        {
            if boundary.hides(&path) || self.folders.contains_key(&path) {
                continue;
            }
            let now = stamp(&path);
            let folder = before
                .remove(&path)
                .filter(|folder| folder.stamp == now)
                .unwrap_or_else(|| read_folder(&path, now));
            let depth = if folder.has_git { DEPTH_IN_A_REPOSITORY } else { depth };
            pending.extend(
                depth
                    .checked_sub(1)
                    .into_iter()
                    .flat_map(|depth| folder.below.iter().map(move |below| (below.clone(), depth))),
            );
            self.tops.extend((folder.has_git && path != top).then(|| path.clone()));
            self.folders.insert(path, folder);
        }
        self.checked = Some(Instant::now());
        &self.tops
    }
}
