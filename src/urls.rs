//! Internal URLs as paths.
//!
//! Stock DSH resolves `conflict://3` to `<cwd>/conflict:/3`. So each scheme is an unlisted folder
//! at the top of the mount and of every checkout, and the checkout gives the context.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::{Admission, Change, Entry, Errno, Kind, Provider, Routes};

use crate::checkouts::{Checkout, Checkouts};
use crate::conflicts::Conflicts;
use crate::error::{Code, Result};
use crate::git::path_from;

const SCHEMES: [&str; 4] = ["conflict", "issue", "pr", "agent"];
const FILE_SUFFIX: &str = ":conflicts";

#[derive(Debug, PartialEq, Eq)]
pub struct Url {
    pub scheme: &'static str,
    pub segments: Vec<String>,
    /// What follows `?`.
    pub query: Option<String>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |why: &str| {
            Code::Invalid
                .because(format!("{text:?} {why}"))
                .hint("Use conflict://N, issue://N, pr://N, agent://ID or FILE:conflicts.")
        };
        let (before, rest) =
            text.trim().split_once("://").ok_or_else(|| invalid("is not a URL"))?;
        // Models put a file's name in front, as in `a.txt:conflict://3`.
        let name = before.rsplit(':').next().unwrap_or(before);
        let scheme = SCHEMES
            .into_iter()
            .find(|scheme| scheme.eq_ignore_ascii_case(name))
            .ok_or_else(|| invalid("has an unknown scheme"))?;
        let (path, query) = rest
            .split_once('?')
            .map_or((rest, None), |(path, query)| (path, Some(query.to_owned())));
        let segments: Vec<String> = path.split_terminator('/').map(str::to_owned).collect();
        match segments.iter().any(|segment| matches!(&**segment, "" | "." | "..")) {
            true => Err(invalid("has a part that is empty, . or ..")),
            false => Ok(Self { scheme, segments, query }),
        }
    }
}

/// Serves one scheme. Paths are relative to its folder, and the context is `None` at the mount's top.
pub trait Scheme: Send + Sync {
    /// The tree path of any form of its URLs.
    fn locate(&self, context: Option<&Checkout>, url: &Url) -> Result<PathBuf>;
    fn lookup(&self, context: Option<&Checkout>, path: &Path) -> dsh_vfs_mount::Result<Entry>;
    fn list(&self, context: Option<&Checkout>, path: &Path)
    -> dsh_vfs_mount::Result<Vec<OsString>>;
    fn admit(&self, context: Option<&Checkout>, path: &Path) -> dsh_vfs_mount::Result<Admission>;
    fn apply(
        &self,
        context: Option<&Checkout>,
        path: &Path,
        change: Change<'_>,
    ) -> dsh_vfs_mount::Result<()>;
}

/// Only in its usual spelling, so that each conflict or item has one name.
pub fn number(name: &str) -> Option<u64> {
    name.parse().ok().filter(|number: &u64| *number > 0 && number.to_string() == name)
}

pub fn names(path: &Path) -> dsh_vfs_mount::Result<Vec<&str>> {
    path.iter().map(|name| name.to_str().ok_or(Errno::NOENT.into())).collect()
}

/// Whether a name that is missing in a checkout may be ours.
pub fn is_url_name(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.ends_with(FILE_SUFFIX.as_bytes())
        || name
            .strip_suffix(b":")
            .is_some_and(|name| SCHEMES.iter().any(|scheme| scheme.as_bytes() == name))
}

/// The tree, with the URL names added.
pub struct Urls {
    pub tree: Routes,
    pub checkouts: Arc<Checkouts>,
    pub conflicts: Arc<Conflicts>,
    pub schemes: Vec<(&'static str, Arc<dyn Scheme>)>,
}

impl Urls {
    /// The path in the mount of any URL, for a caller in `cwd`.
    pub fn locate(&self, text: &str, cwd: &Path) -> Result<PathBuf> {
        let in_tree = match text.strip_suffix(FILE_SUFFIX) {
            Some(file) => {
                let absent =
                    || Code::NotFound.because(format!("{file} is no file in a root or a lease"));
                let (checkout, rest) =
                    self.checkouts.holding(&cwd.join(file)).ok_or_else(absent)?;
                self.conflicts.of_file(&checkout, &rest).map_err(|_| absent())?;
                let mut path = checkout.at.join(rest).into_os_string();
                path.push(FILE_SUFFIX);
                path.into()
            }
            None => {
                let url = Url::parse(text)?;
                let unserved = || {
                    Code::NotFound
                        .because(format!("this dsh-vfs does not serve {}:// URLs", url.scheme))
                };
                let context = self.checkouts.holding(cwd).map(|(checkout, _)| checkout);
                self.scheme(url.scheme).ok_or_else(unserved)?.locate(context.as_ref(), &url)?
            }
        };
        Ok(self.checkouts.boundary.mountpoint().join(in_tree))
    }

    fn scheme(&self, name: &str) -> Option<&dyn Scheme> {
        self.schemes.iter().find(|(known, _)| *known == name).map(|(_, scheme)| &**scheme)
    }

    fn route<'a>(&self, path: &'a Path) -> Option<(&dyn Scheme, Option<Checkout>, &'a Path)> {
        path.iter().find(|name| is_url_name(name))?;
        let (context, rest) = self
            .checkouts
            .around(path)
            .map_or((None, path), |(checkout, rest)| (Some(checkout), rest));
        let mut names = rest.iter();
        Some((self.scheme(names.next()?.to_str()?.strip_suffix(':')?)?, context, names.as_path()))
    }
}

impl Provider for Urls {
    fn lookup(&self, path: &Path) -> dsh_vfs_mount::Result<Entry> {
        let file = path.as_os_str().as_encoded_bytes().strip_suffix(FILE_SUFFIX.as_bytes());
        if let Some((checkout, file)) = file.and_then(|file| self.checkouts.around(path_from(file)))
        {
            return self.conflicts.of_file(&checkout, file);
        }
        match self.route(path) {
            Some((.., rest)) if rest.as_os_str().is_empty() => Ok(Entry::FleetingFolder),
            Some((scheme, context, rest)) => scheme.lookup(context.as_ref(), rest),
            None => self.tree.lookup(path),
        }
    }

    fn list(&self, path: &Path) -> dsh_vfs_mount::Result<Vec<OsString>> {
        self.route(path).map_or_else(
            || self.tree.list(path),
            |(scheme, context, rest)| scheme.list(context.as_ref(), rest),
        )
    }

    fn admit(&self, path: &Path, kind: Kind) -> dsh_vfs_mount::Result<Admission> {
        match self.route(path) {
            Some((scheme, context, rest)) => scheme.admit(context.as_ref(), rest),
            // It gets the refusal of any generated file.
            None if path.file_name().is_some_and(is_url_name) => {
                self.tree.admit(Path::new(""), kind)
            }
            None => self.tree.admit(path, kind),
        }
    }

    fn apply(&self, path: &Path, change: Change<'_>) -> dsh_vfs_mount::Result<()> {
        self.route(path).map_or_else(
            || self.tree.apply(path, change),
            |(scheme, context, rest)| scheme.apply(context.as_ref(), rest, change),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Url;

    #[test]
    fn every_scheme_has_one_form() {
        for (text, scheme, segments, query) in [
            ("conflict://3/ours", "conflict", &["3", "ours"][..], None),
            ("src/a.rs:conflict://*", "conflict", &["*"], None),
            (
                " Issue://o/r/?state=closed&limit=3\n",
                "issue",
                &["o", "r"],
                Some("state=closed&limit=3"),
            ),
            ("pr://", "pr", &[], None),
            ("agent://a/b", "agent", &["a", "b"], None),
        ] {
            let (segments, query) =
                (segments.iter().map(ToString::to_string).collect(), query.map(Into::into));
            assert_eq!(Url::parse(text).unwrap(), Url { scheme, segments, query });
        }
        assert!(
            ["3", "http://x", "agent://a//b", "conflict://../x"]
                .iter()
                .all(|text| Url::parse(text).is_err())
        );
    }
}
