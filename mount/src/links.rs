//! What a symlink in a view reads as. The kernel does the following, so this is the only control.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use crate::caller::program_of;
use crate::{Boundary, View};

/// The kernel's own limit on links in one path.
const MAX_LINKS: u32 = 40;

/// How a link appears through the mount.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkVerdict {
    /// With the text it has on disk.
    Unchanged,
    /// With another text, because its own would lead elsewhere or around a read-only root.
    Redirected(PathBuf),
    /// Not at all, because it leads out of every view.
    Refused,
}

/// Resolves `path` from the folder `at` as the kernel would, and tells `visit` of each step.
/// Missing names, and those below `opaque`, are taken as plain folders.
pub(crate) fn walk(
    at: PathBuf,
    path: &Path,
    opaque: Option<&Path>,
    visit: &mut dyn FnMut(&Path),
) -> Result<PathBuf, Errno> {
    Walk { opaque, visit, links_left: MAX_LINKS }.resolve(at, path)
}

/// Resolves the symlinks in an absolute path. Unlike `canonicalize` it takes a missing name, or a
/// dead mount, as it is.
pub fn resolve_path(path: &Path) -> std::io::Result<PathBuf> {
    Ok(walk(PathBuf::new(), path, None, &mut |_| ())?)
}

struct Walk<'a> {
    opaque: Option<&'a Path>,
    visit: &'a mut dyn FnMut(&Path),
    links_left: u32,
}

impl Walk<'_> {
    fn resolve(&mut self, mut at: PathBuf, path: &Path) -> Result<PathBuf, Errno> {
        for part in path.components() {
            match part {
                Component::ParentDir => _ = at.pop(),
                Component::CurDir => continue,
                _ => at.push(part),
            }
            (self.visit)(&at);
            let is_opaque = self.opaque.is_some_and(|folder| at.starts_with(folder));
            if !is_opaque && let Ok(target) = at.read_link() {
                self.links_left = self.links_left.checked_sub(1).ok_or(Errno::LOOP)?;
                at.pop();
                at = self.resolve(at, &target)?;
            }
        }
        Ok(at)
    }
}

/// Takes `..` by the text alone. `None` if that could differ from the kernel's way, or leaves `at`.
fn join_plainly(at: &Path, target: &Path) -> Option<PathBuf> {
    let mut joined = at.to_owned();
    let mut has_descended = false;
    for part in target.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if !has_descended && joined.pop() => {}
            Component::Normal(name) => {
                joined.push(name);
                has_descended = true;
            }
            _ => return None,
        }
    }
    Some(joined)
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

impl Boundary {
    /// Judges the link at the real path `link`, whose text is `target`.
    pub fn judge_link(&self, view: &View, link: &Path, target: &Path) -> LinkVerdict {
        let folder = link.parent().unwrap_or(link);
        // The kernel stays in this view, and asks again at any further link.
        let inside = folder.strip_prefix(view.real()).ok();
        if inside.and_then(|inside| join_plainly(inside, target)).is_some() {
            return LinkVerdict::Unchanged;
        }
        let mut stays = target.is_relative();
        let mut visit = |step: &Path| stays &= step.starts_with(view.real());
        let end = walk(folder.to_owned(), target, Some(self.mountpoint()), &mut visit);
        match end {
            _ if stays => LinkVerdict::Unchanged,
            Ok(end) => self.judge_departure(view, folder, target, end),
            Err(_) if target.is_absolute() => LinkVerdict::Unchanged,
            Err(_) => LinkVerdict::Refused,
        }
    }

    /// Whether a caller that only stores links may have this one's real text. Were it to follow the
    /// link after all, that text must lead to the right file or to none.
    pub(crate) fn may_see_link_as_it_is(
        &self,
        caller: Option<u32>,
        view: &View,
        link: &Path,
        target: &Path,
    ) -> bool {
        let is_reader =
            caller.and_then(program_of).is_some_and(|name| self.link_readers.contains(&&*name));
        let (top, link) = (view.tree_path(view.real()), view.tree_path(link));
        let leads_nowhere = |end: PathBuf| {
            top.parent().is_some_and(|siblings| end.starts_with(siblings) && end != siblings)
                && self.real_path(&end).is_none()
        };
        is_reader
            && (target.is_absolute()
                || link
                    .parent()
                    .and_then(|folder| join_plainly(folder, target))
                    .is_some_and(leads_nowhere))
    }

    /// Judges a link in `folder` that leaves its view on the way to `end`.
    fn judge_departure(
        &self,
        view: &View,
        folder: &Path,
        target: &Path,
        end: PathBuf,
    ) -> LinkVerdict {
        let by_real_path = |end| match target.is_absolute() {
            true => LinkVerdict::Unchanged,
            false => LinkVerdict::Redirected(end),
        };
        if end.starts_with(self.mountpoint()) {
            return by_real_path(end);
        }
        if self.hides(&end) {
            return LinkVerdict::Refused;
        }
        let Some(home) = self.view_around(&end) else {
            let is_allowed = view.settings().is_ok_and(|set| set.follow_links) || is_program(&end);
            return if is_allowed { by_real_path(end) } else { LinkVerdict::Refused };
        };
        let in_tree = home.tree_path(&end);
        let is_right_as_it_is = match target.is_absolute() {
            true => !self.is_read_only(&home, &end),
            false => join_plainly(&view.tree_path(folder), target).as_ref() == Some(&in_tree),
        };
        match is_right_as_it_is {
            true => LinkVerdict::Unchanged,
            false => LinkVerdict::Redirected(self.mountpoint().join(in_tree)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::ViewSettings;

    #[test]
    fn links_are_judged_by_where_they_end() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for folder in ["mnt", "state", "app/sub", "lib", "vendor", "docs", "other"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        symlink("..", top.join("app/sub/up")).unwrap();
        let boundary = Boundary::new(&top.join("mnt"), &top.join("state")).unwrap();
        let show = |folder: &str, name: &str, read_only| {
            let at = Path::new("roots").join(name);
            boundary
                .open_view(top.join(folder), ViewSettings { at, read_only, ..Default::default() })
        };
        let app = show("app", "app", false);
        show("lib", "lib", false);
        show("vendor", "other", false);
        show("docs", "docs", true);

        let judge = |target: &Path| boundary.judge_link(&app, &top.join("app/sub/link"), target);
        let redirected = |path: &str| LinkVerdict::Redirected(top.join("mnt/roots").join(path));
        for (target, expected) in [
            ("../file".into(), LinkVerdict::Unchanged),
            ("gone/../file".into(), LinkVerdict::Unchanged),
            ("../../lib/file".into(), LinkVerdict::Unchanged),
            ("../../vendor/file".into(), redirected("other/file")),
            ("../../other/file".into(), LinkVerdict::Refused),
            ("up/../other/file".into(), LinkVerdict::Refused),
            (top.join("lib/file"), LinkVerdict::Unchanged),
            (top.join("docs/file"), redirected("docs/file")),
            (top.join("mnt/roots/lib"), LinkVerdict::Unchanged),
            (top.join("mnt/../other"), LinkVerdict::Refused),
            (top.join("state"), LinkVerdict::Refused),
            ("/bin/sh".into(), LinkVerdict::Unchanged),
            ("/etc/passwd".into(), LinkVerdict::Refused),
        ] {
            let target: PathBuf = target;
            assert_eq!(judge(&target), expected, "{target:?}");
        }
    }
}
