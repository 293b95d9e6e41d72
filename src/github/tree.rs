//! `issues/` and `prs/` in the tree, and their URLs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dsh_vfs_mount::{Admission, Change, Entry, Errno, Error, Provider, Result};

use super::GitHub;
use super::account::Source;
use super::address::{Address, INCOMPLETE, INDEX, Part, folder_of, path_of_url};
use super::failure::Cause;
use super::jobs::Task;
use super::names::{Kind, Repo, host_folder};
use super::readers::Need;
use crate::checkouts::Checkout;
use crate::error::{self, Code};
use crate::urls::{Scheme, Url, names};

/// How many repositories' syncs a walk starts ahead of itself.
const MAX_STARTED_AHEAD: usize = 16;

pub struct Folder {
    pub(super) github: Arc<GitHub>,
    pub(super) kind: Kind,
}

fn read_only() -> Error {
    Error::refused(
        Errno::ROFS,
        "issues and pull requests are read-only here",
        "Change them on GitHub, for instance with `gh`.",
    )
}

impl Folder {
    fn address(&self, path: &Path) -> Result<Address> {
        Address::parse(self.kind, &self.github.hosts.default, &names(path)?)
    }

    /// A listed repository always opens, and so does any other that cannot be asked about.
    fn find(&self, source: &Source) -> Result<()> {
        let github = &self.github;
        if source.about().is_some()
            || github.listed().iter().any(|listed| listed.repo.is(&source.repo))
        {
            return Ok(());
        }
        let need = Need { has_copy: false, is_shared: false };
        match github.readers.wait(source, Task::About, need, || false) {
            Err(failure) if matches!(failure.cause, Cause::Missing | Cause::Interrupted) => {
                Err(failure.into())
            }
            _ => Ok(()),
        }
    }

    fn list_repo(&self, source: &Source) -> Result<Vec<OsString>> {
        let (github, kind) = (&self.github, self.kind);
        let is_stale = |source: &Source| source.time_left(kind).is_none();
        let folders_in_a_row = github.readers.note_listing();
        if is_stale(source) {
            // A walk takes the repositories in turn, and they must fill side by side to be in time.
            let listed = if folders_in_a_row > 1 { github.listed() } else { Vec::new() };
            if listed.iter().any(|other| other.repo.is(&source.repo)) {
                for other in listed.iter().filter(|other| is_stale(other)).take(MAX_STARTED_AHEAD) {
                    other.start(Task::Sync(kind));
                }
            }
            let need = Need { has_copy: source.checked(kind).is_some(), is_shared: true };
            github.wait_for_listing(source, Task::Sync(kind), need, || !is_stale(source))?;
        }
        // In this order, so that a fill that ends in between is not taken for whole.
        let incomplete = source.checked(kind).is_none().then_some(INCOMPLETE.into());
        let items = source.with(|shelf| shelf.listed(kind)).unwrap_or_default();
        let files = items.into_iter().map(|(number, ..)| format!("{number}.md").into());
        Ok(files.chain([INDEX.into()]).chain(incomplete).collect())
    }

    fn list_diff(&self, source: &Source, number: u64) -> Result<Vec<OsString>> {
        let need = Need { has_copy: false, is_shared: false };
        if source.diff_time_left(number).is_none() {
            self.github.wait_for_listing(source, Task::Diff(number), need, || false)?;
        }
        let (diff, _) = self.github.diff(source, number)?;
        let parts = (1..=diff.outline.sections.len()).map(|index| index.to_string().into());
        Ok(parts.chain([INDEX.into(), "all".into()]).collect())
    }

    /// The path below this folder of a URL.
    fn path_of(
        &self,
        context: Option<&Checkout>,
        segments: &[&str],
        query: Option<&str>,
    ) -> Result<PathBuf> {
        let host = &self.github.hosts.default;
        path_of_url(self.kind, segments, query, host, || {
            Ok(folder_of(&self.github.meant(context)?, host))
        })
    }

    /// As [`Self::path_of`], for a path in the scheme's folder.
    fn path_of_names(&self, context: Option<&Checkout>, path: &Path) -> Result<PathBuf> {
        let text = path.to_str().ok_or(Errno::NOENT)?;
        let (path, query) =
            text.split_once('?').map_or((text, None), |(path, query)| (path, Some(query)));
        self.path_of(context, &path.split_terminator('/').collect::<Vec<_>>(), query)
    }
}

/// GitHub ignores case, so remotes can spell one name in several ways.
fn distinct(names: impl Iterator<Item = String>) -> Vec<OsString> {
    let mut names: Vec<_> = names.collect();
    names.sort_by_key(|name| name.to_ascii_lowercase());
    names.dedup_by(|one, other| one.eq_ignore_ascii_case(other));
    names.into_iter().map(Into::into).collect()
}

impl Provider for Folder {
    fn lookup(&self, path: &Path) -> Result<Entry> {
        let (github, kind) = (&self.github, self.kind);
        let (repo, part) = match self.address(path)? {
            Address::Host(host) | Address::Owner(host, _) if host == github.hosts.default => {
                return Ok(Entry::Folder);
            }
            Address::Host(host) | Address::Owner(host, _) => {
                return Ok(github.hosts.account(&host).map(|_| Entry::Folder)?);
            }
            Address::Repo(repo, part) => (repo, part),
        };
        let source = github.source(repo)?;
        match part {
            Part::Folder => self.find(&source).map(|()| Entry::Folder),
            Part::Index(filter) => github.index(&source, kind, filter),
            Part::Incomplete => Ok(GitHub::incomplete(&source, kind)),
            Part::Item { number, with_comments } => {
                github.item(&source, kind, number, with_comments)
            }
            Part::Pull(number) => github.pull_folder(&source, number),
            Part::Diff(number, path) => github.diff_part(&source, number, &path),
        }
    }

    fn list(&self, path: &Path) -> Result<Vec<OsString>> {
        let github = &self.github;
        let repos =
            || Result::Ok(github.listed_with_upstreams()?.into_iter().map(|source| source.repo));
        match self.address(path)? {
            Address::Host(host) => {
                Ok(distinct(repos()?.filter_map(|repo| match repo.host == host {
                    true => Some(repo.owner),
                    false => path.as_os_str().is_empty().then(|| host_folder(&repo.host)),
                })))
            }
            Address::Owner(host, owner) => {
                let is_theirs =
                    |repo: &Repo| repo.host == host && repo.owner.eq_ignore_ascii_case(&owner);
                Ok(distinct(repos()?.filter(is_theirs).map(|repo| repo.name)))
            }
            Address::Repo(repo, Part::Folder) => self.list_repo(&github.source(repo)?),
            Address::Repo(_, Part::Pull(_)) => Ok(vec!["diff".into()]),
            Address::Repo(repo, Part::Diff(number, path)) if path.is_empty() => {
                self.list_diff(&github.source(repo)?, number)
            }
            Address::Repo(..) => Ok(Vec::new()),
        }
    }

    fn admit(&self, _: &Path, _: dsh_vfs_mount::Kind) -> Result<Admission> {
        Err(read_only())
    }

    fn apply(&self, _: &Path, _: Change<'_>) -> Result<()> {
        Err(read_only())
    }
}

impl Scheme for Folder {
    fn locate(&self, context: Option<&Checkout>, url: &Url) -> error::Result<PathBuf> {
        let segments: Vec<_> = url.segments.iter().map(String::as_str).collect();
        let path = self.path_of(context, &segments, url.query.as_deref())?;
        let repo = match self.address(&path) {
            Ok(Address::Repo(repo, _)) => repo,
            Err(error) if error.refusal().is_some() => return Err(error.into()),
            _ => {
                let scheme = url.scheme;
                return Err(Code::Invalid
                    .because("that names no repository, and no item's number")
                    .hint(format!(
                        "Use {scheme}://N, {scheme}://OWNER/REPO or {scheme}://OWNER/REPO/N."
                    )));
            }
        };
        self.find(&self.github.source(repo).map_err(Error::from)?)?;
        Provider::lookup(self, &path)?;
        Ok(Path::new(self.kind.folder()).join(path))
    }

    fn lookup(&self, context: Option<&Checkout>, path: &Path) -> Result<Entry> {
        // The checkout's remotes can change at any moment.
        Ok(match Provider::lookup(self, &self.path_of_names(context, path)?)? {
            Entry::SteadyFile(document, _) => Entry::SteadyFile(document, Duration::ZERO),
            entry => entry,
        })
    }

    fn list(&self, context: Option<&Checkout>, path: &Path) -> Result<Vec<OsString>> {
        Provider::list(self, &self.path_of_names(context, path)?)
    }

    fn admit(&self, _: Option<&Checkout>, _: &Path) -> Result<Admission> {
        Err(read_only())
    }

    fn apply(&self, _: Option<&Checkout>, _: &Path, _: Change<'_>) -> Result<()> {
        Err(read_only())
    }
}
