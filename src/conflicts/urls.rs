//! `conflict://` and `<file>:conflicts`.
//!
//! These are files of their own and not links into `conflicts/`, since DSH's sandbox refuses a
//! write through a link that leaves the workspace.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use dsh_vfs_mount::{Admission, Change, Entry, Errno, Result};

use super::tree::{admit_temporary, only_resolutions};
use super::{Conflicts, FOLDER, render};
use crate::checkouts::Checkout;
use crate::error::{self, Code};
use crate::urls::{Scheme, Url, names, number};

/// The conflict that a name in `conflict:` means. `None` is all of them.
fn target(path: &Path) -> Result<Option<u64>> {
    match names(path)?[..] {
        ["*"] => Ok(None),
        [name] => number(name).map(Some).ok_or(Errno::NOENT.into()),
        _ => Err(Errno::NOENT.into()),
    }
}

impl Conflicts {
    /// Away from any checkout, a number works only if one checkout can be meant.
    fn meant(&self, context: Option<&Checkout>) -> error::Result<Checkout> {
        if let Some(checkout) = context {
            return Ok(checkout.clone());
        }
        let mut unmerged: Vec<_> =
            self.unmerged_checkouts().into_iter().map(|(checkout, _)| checkout).collect();
        let names: Vec<_> = unmerged.iter().map(|checkout| checkout.name.clone()).collect();
        match unmerged.pop() {
            Some(only) if unmerged.is_empty() => Ok(only),
            Some(_) => Err(Code::Invalid
                .because(format!("several checkouts have conflicts: {}", names.join(", ")))
                .hint("Use conflicts/<checkout>/<N>/block.")),
            None => Err(Code::Invalid
                .because("no checkout has conflicts")
                .hint("Read conflicts/index.md.")),
        }
    }

    /// The text of `<file>:conflicts`, for a path in a checkout.
    pub fn of_file(&self, checkout: &Checkout, path: &Path) -> Result<Entry> {
        let real = checkout.view.real().join(path);
        let exists = !self.boundary.hides(&real)
            && real.symlink_metadata().is_ok_and(|found| !found.is_dir());
        let document = self.current(checkout, |board| {
            let text = match board.files.get(&real) {
                Some(listed) if listed.numbers.is_empty() => {
                    "Its conflicts are resolved. It is ready for `git add`.\n".into()
                }
                Some(listed) => format!(
                    "{}\nEach is `conflict://N`, or `{FOLDER}/{}/N/block`.\n",
                    render::file_summary(checkout, listed),
                    checkout.name
                ),
                None => {
                    let modified = real
                        .symlink_metadata()
                        .and_then(|found| found.modified())
                        .ok()
                        .filter(|_| exists)?;
                    return Some(dsh_vfs_mount::Document {
                        content: b"It has no conflicts.\n"[..].into(),
                        modified,
                    });
                }
            };
            Some(board.document(&real, text))
        })?;
        document.map(Entry::File).ok_or(Errno::NOENT.into())
    }
}

impl Scheme for Conflicts {
    fn locate(&self, context: Option<&Checkout>, url: &Url) -> error::Result<PathBuf> {
        let invalid = || {
            Code::Invalid
                .because("that is not a conflict's URL")
                .hint("Use conflict://N, conflict://N/ours (or theirs, base) or conflict://*.")
        };
        let (number, part) = match (
            url.segments.iter().map(String::as_str).collect::<Vec<_>>().as_slice(),
            &url.query,
        ) {
            (["*"], None) => (None, "all"),
            ([], None) => (None, "index.md"),
            ([name], None) => (Some(number(name).ok_or_else(invalid)?), "block"),
            ([name, part], None) => (Some(number(name).ok_or_else(invalid)?), *part),
            _ => return Err(invalid()),
        };
        let checkout = self.meant(context)?;
        let folder = Path::new(FOLDER).join(&checkout.name);
        let Some(number) = number else { return Ok(folder.join(part)) };
        self.board(&checkout)?
            .lock()
            .find(self, number)?
            .ok_or_else(|| super::splice::stale(number))?;
        let absent = |_| {
            Code::NotFound
                .because(format!("conflict {number} has no {part:?}"))
                .hint(format!("Read conflict://{number}/info.md."))
        };
        self.part(&checkout, number, Some(part)).map_err(absent)?;
        Ok(folder.join(number.to_string()).join(part))
    }

    fn lookup(&self, context: Option<&Checkout>, path: &Path) -> Result<Entry> {
        let number = target(path)?;
        let checkout =
            self.meant(context).map_err(|error| match self.unmerged_checkouts().is_empty() {
                true => Errno::NOENT.into(),
                false => error.with_errno(Errno::NOENT),
            })?;
        number.map_or_else(
            || Ok(self.summary(&checkout, "all")),
            |number| self.part(&checkout, number, Some("block")),
        )
    }

    fn list(&self, context: Option<&Checkout>, _: &Path) -> Result<Vec<OsString>> {
        Ok(self.meant(context).map(|checkout| self.numbers_of(&checkout)).unwrap_or_default())
    }

    fn admit(&self, context: Option<&Checkout>, path: &Path) -> Result<Admission> {
        match target(path) {
            Ok(number) => self.admit_resolution(&self.meant(context)?, number),
            Err(_) => admit_temporary(path.to_str().unwrap_or_default()),
        }
    }

    fn apply(&self, context: Option<&Checkout>, path: &Path, change: Change<'_>) -> Result<()> {
        self.apply_resolution(
            &self.meant(context)?,
            target(path).map_err(|_| only_resolutions())?,
            change,
        )
    }
}
