//! Internal URLs, and what a feature implements to serve them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use dsh_vfs_mount::{Admission, Change, Entry, Errno};

use crate::checkouts::Checkout;
use crate::error::{Code, Result};

pub const SCHEMES: [&str; 4] = ["conflict", "issue", "pr", "agent"];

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
