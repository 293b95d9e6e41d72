//! The files at the top of the tree that tell an agent how to use it.

mod refusals;

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use dsh_vfs_mount::{Document, Entry, Provider};
use parking_lot::Mutex;

pub use self::refusals::Refusals;
use crate::markdown::code;
use crate::roots::{Listed, Status};

/// Leases and conflicts repeat what is in the roots, and would double a search's matches.
pub const IGNORE: &str = "/worktrees/\n/conflicts/\n";

/// DSH loads at most 64 KiB of instructions, the project's own included.
const MAX_ROOTS_SHOWN: usize = 100;

/// A read-only file that is rendered afresh at each lookup.
struct LiveFile<F> {
    render: F,
    last: Mutex<Document>,
}

pub fn live_file(render: impl Fn() -> String + Send + Sync + 'static) -> Arc<dyn Provider> {
    Arc::new(LiveFile { render, last: Mutex::new(Document::new("")) })
}

impl<F: Fn() -> String + Send + Sync> Provider for LiveFile<F> {
    fn lookup(&self, _: &Path) -> dsh_vfs_mount::Result<Entry> {
        let text = (self.render)();
        Ok(Entry::File(self.last.lock().update(text)))
    }
}

/// `AGENTS.md`. DSH loads it as instructions, so it holds nothing that an agent wrote.
pub fn instructions(roots: &[Listed]) -> String {
    let mut rows = String::new();
    for Listed { root, status, .. } in roots.iter().take(MAX_ROOTS_SHOWN) {
        let note = match (status, root.read_only) {
            (Status::Missing, _) => " (missing now)",
            (Status::Ok, true) => " (read-only)",
            (Status::Ok, false) => "",
        };
        _ = writeln!(rows, "- `roots/{}/` is {}{note}", root.name, code(&root.path));
    }
    match roots.len() {
        0 => rows.push_str("There are none yet.\n"),
        count if count > MAX_ROOTS_SHOWN => {
            _ = writeln!(rows, "- and {} more: list `roots/`", count - MAX_ROOTS_SHOWN);
        }
        _ => {}
    }
    include_str!("instructions.md").replacen("{roots}\n", &rows, 1)
}
