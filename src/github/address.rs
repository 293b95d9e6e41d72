//! What a path under `issues/` or `prs/` names, and the path that a URL stands for.

use std::path::{Path, PathBuf};

use dsh_vfs_mount::{Errno, Error, Result};
use percent_encoding::percent_decode_str;

use super::names::{self, Kind, Repo};
use crate::urls::number;

pub const INDEX: &str = "index.md";
pub const INCOMPLETE: &str = "INCOMPLETE.md";
const DEFAULT_LIMIT: usize = 30;
pub const MAX_LIMIT: usize = 100;
/// GitHub's numbers are 32-bit.
const MAX_NUMBER: u64 = i32::MAX as u64;

#[derive(Debug, PartialEq, Eq)]
pub enum Address {
    /// A host's owners. The default host's folder is the top.
    Host(String),
    Owner(String, String),
    Repo(Repo, Part),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Part {
    Folder,
    Index(Filter),
    Incomplete,
    Item {
        number: u64,
        with_comments: bool,
    },
    /// The folder that holds `diff`.
    Pull(u64),
    /// A path in `diff`, which is empty for that folder.
    Diff(u64, String),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Filter {
    pub state: &'static str,
    pub limit: usize,
    pub author: Option<String>,
    pub label: Option<String>,
}

fn invalid(reason: String, remedy: &str) -> Error {
    Error::refused(Errno::INVAL, reason, remedy)
}

fn item_number(text: &str) -> Option<u64> {
    number(text).filter(|number| *number <= MAX_NUMBER)
}

fn option(query: &str, name: &str) -> Option<String> {
    let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let (_, value) = pairs.into_iter().find(|(key, _)| *key == name)?;
    Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
}

impl Filter {
    fn parse(kind: Kind, query: &str) -> Result<Self> {
        let states = &["open", "closed", "all", "merged"][..if kind == Kind::Pull { 4 } else { 3 }];
        let wanted = option(query, "state").unwrap_or("open".into());
        let state =
            states.iter().find(|state| state.eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
                invalid(
                    format!("{wanted:?} is not a state of {}", kind.plural()),
                    &format!("Use {}.", states.join(", ")),
                )
            })?;
        let limit = match option(query, "limit") {
            None => DEFAULT_LIMIT,
            Some(text)
                if text.bytes().all(|byte| byte.is_ascii_digit())
                    && text.bytes().any(|byte| byte != b'0') =>
            {
                text.parse().unwrap_or(MAX_LIMIT).min(MAX_LIMIT)
            }
            Some(text) => {
                return Err(invalid(
                    format!("the limit {text:?} is not a positive integer"),
                    "Use 1 to 100.",
                ));
            }
        };
        let [author, label] =
            ["author", "label"].map(|name| option(query, name).filter(|text| !text.is_empty()));
        if author.as_deref() == Some("@me") {
            return Err(invalid("@me is not known here".into(), "Give the login."));
        }
        Ok(Self { state, limit, author, label })
    }
}

impl Part {
    fn parse(kind: Kind, names: &[&str]) -> Result<Self> {
        let number = |text| item_number(text).ok_or(Error::from(Errno::NOENT));
        match (names, kind) {
            ([], _) => Ok(Self::Folder),
            ([name], _) => match name.split_once('?').unwrap_or((name, "")) {
                (INDEX, query) => Filter::parse(kind, query).map(Self::Index),
                (INCOMPLETE, "") => Ok(Self::Incomplete),
                (file, query) if let Some(stem) = file.strip_suffix(".md") => {
                    let comments = option(query, "comments").map(|value| value.to_lowercase());
                    let with_comments = !matches!(comments.as_deref(), Some("0" | "false"));
                    Ok(Self::Item { number: number(stem)?, with_comments })
                }
                _ if kind == Kind::Pull => number(name).map(Self::Pull),
                _ => Err(Errno::NOENT.into()),
            },
            ([name, "diff", rest @ ..], Kind::Pull) => {
                Ok(Self::Diff(number(name)?, rest.join("/")))
            }
            _ => Err(Errno::NOENT.into()),
        }
    }
}

impl Address {
    pub fn parse(kind: Kind, default_host: &str, names: &[&str]) -> Result<Self> {
        let (host, names) = match names {
            [first, rest @ ..] if first.contains('.') => {
                (names::host(first).ok_or(Errno::NOENT)?, rest)
            }
            _ => (default_host.to_owned(), names),
        };
        match names {
            [] => Ok(Self::Host(host)),
            [owner] if names::is_owner(owner) => Ok(Self::Owner(host, (*owner).into())),
            [owner, name, rest @ ..] => {
                let repo = Repo::new(&host, owner, name).ok_or(Errno::NOENT)?;
                Ok(Self::Repo(repo, Part::parse(kind, rest)?))
            }
            _ => Err(Errno::NOENT.into()),
        }
    }
}

/// A repository's folder, below `issues/` or `prs/`.
pub fn folder_of(repo: &Repo, default_host: &str) -> PathBuf {
    let host =
        if repo.host == default_host { String::new() } else { names::host_folder(&repo.host) };
    Path::new(&host).join(&repo.owner).join(&repo.name)
}

/// The path below `issues/` or `prs/` of a URL's segments. `context` gives the repository's folder
/// for one that names none.
pub fn path_of_url(
    kind: Kind,
    segments: &[&str],
    query: Option<&str>,
    default_host: &str,
    context: impl FnOnce() -> Result<PathBuf>,
) -> Result<PathBuf> {
    let is_numeric =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_file = |name: &str| {
        matches!(name, INDEX | INCOMPLETE) || is_numeric(name.strip_suffix(".md").unwrap_or(name))
    };
    let is_host = |name: &str| name.contains('.') || name.eq_ignore_ascii_case(default_host);
    let (folder, rest) = match segments {
        [] => (context()?, segments),
        [name] if is_file(name) => (context()?, segments),
        [name, "diff", ..] if is_numeric(name) => (context()?, segments),
        [host, rest @ ..]
            if is_host(host)
                || matches!(rest, [_, name, number, ..] if *name != "diff" && !is_numeric(name) && is_numeric(number)) =>
        {
            let (names, rest) = rest.split_at(rest.len().min(2));
            (
                std::iter::once(&*names::host_folder(host)).chain(names.iter().copied()).collect(),
                rest,
            )
        }
        _ => {
            let (names, rest) = segments.split_at(segments.len().min(2));
            (names.iter().collect(), rest)
        }
    };
    let options = query.map(|query| format!("?{}", query.replace('/', "%2F"))).unwrap_or_default();
    Ok(folder.join(match rest {
        [] if query.is_none() => return Ok(folder),
        [] => format!("{INDEX}{options}"),
        [name] if item_number(name).is_some() => format!("{name}.md{options}"),
        [name] if name.ends_with(".md") => format!("{name}{options}"),
        [name, ..] if item_number(name).is_none() => {
            return Err(match name.starts_with('.') {
                true => Errno::NOENT.into(),
                false => Error::refused(
                    Errno::NOENT,
                    format!("{name:?} is not an item's number"),
                    "Use a positive integer.",
                ),
            });
        }
        [_, "diff", ..] if kind == Kind::Issue => {
            return Err(invalid("an issue has no diff".into(), "Use pr://N/diff."));
        }
        [number, "diff"] => format!("{number}/diff/{INDEX}"),
        _ => rest.join("/"),
    }))
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{Address, Kind, path_of_url};
    use crate::urls::{Url, names};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_url_leads_out_of_its_folder(
            text in "(a:)?(pr|Issue)://(/|/|\\.|\\.md|o|diff|index|0|7|9{20}|h\\.io|%2[eF]|[?&=:% \u{4e2d}]|state|limit){0,12}",
        ) {
            let Ok(url) = Url::parse(&text) else { return Ok(()) };
            let segments: Vec<_> = url.segments.iter().map(String::as_str).collect();
            for kind in [Kind::Issue, Kind::Pull] {
                let path = path_of_url(kind, &segments, url.query.as_deref(), "github.com", || Ok("o/r".into()));
                let Ok(path) = path else { continue };
                prop_assert!(path.components().all(|part| matches!(part, Component::Normal(_))), "{path:?}");
                _ = Address::parse(kind, "github.com", &names(&path).unwrap());
            }
        }
    }
}
