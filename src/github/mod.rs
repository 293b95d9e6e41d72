//! GitHub's issues and pull requests as files.
//!
//! Every file is rendered from a cache on disk, which fetches fill in the background. A reader
//! waits for a fetch only so long, and then gets what there is, marked as old or incomplete.

mod account;
mod address;
mod client;
mod diff;
mod documents;
mod failure;
mod hosts;
mod item;
mod jobs;
mod limits;
mod model;
mod names;
mod patch;
mod readers;
mod remotes;
mod render;
mod status;
mod store;
mod sync;
mod tree;

use std::path::PathBuf;
use std::sync::Arc;

use dsh_vfs_mount::{Document, Errno, Error, Result, SizedLru};
use parking_lot::Mutex;

use self::account::Source;
use self::diff::Diff;
use self::documents::Rendering;
use self::failure::Cause;
use self::hosts::Hosts;
use self::jobs::Task;
pub use self::names::Kind;
use self::names::Repo;
use self::readers::{Need, Readers};
use self::remotes::{Remote, Remotes};
pub use self::status::HostStatus;
use self::tree::Folder;
use crate::checkouts::{Checkout, Checkouts};
use crate::roots::Status;
use crate::state::{GitHubSettings, StateFolder};

const RENDERED_BYTES: usize = 16 << 20;
const DIFF_BYTES: usize = 32 << 20;

/// The store's file, the repository, the number and the commits.
type DiffKey = (PathBuf, String, u64, String);

pub struct GitHub {
    checkouts: Arc<Checkouts>,
    hosts: Hosts,
    remotes: Remotes,
    readers: Readers,
    /// Each with the revision of the store that it was made from.
    rendered: Mutex<SizedLru<Rendering, (u64, Document)>>,
    diffs: Mutex<SizedLru<DiffKey, Arc<Diff>>>,
}

impl GitHub {
    pub fn new(state: &StateFolder, settings: GitHubSettings, checkouts: Arc<Checkouts>) -> Self {
        Self {
            checkouts,
            hosts: Hosts::new(state.join("github"), settings, tokio::runtime::Handle::current()),
            remotes: Remotes::default(),
            readers: Readers::default(),
            rendered: Mutex::new(SizedLru::new(RENDERED_BYTES)),
            diffs: Mutex::new(SizedLru::new(DIFF_BYTES)),
        }
    }

    /// `issues/` or `prs/`, with its URL scheme.
    pub fn folder(self: &Arc<Self>, kind: Kind) -> Arc<Folder> {
        Arc::new(Folder { github: self.clone(), kind })
    }

    fn source(&self, repo: Repo) -> failure::Result<Source> {
        Ok(Source::new(self.hosts.account(&repo.host)?, repo))
    }

    /// As an absolute path, which works from any workspace.
    fn folder_of(&self, kind: Kind, repo: &Repo) -> PathBuf {
        let below = address::folder_of(repo, &self.hosts.default);
        self.checkouts.boundary.mountpoint().join(kind.folder()).join(below)
    }

    fn remotes_of_roots(&self) -> impl Iterator<Item = Vec<Remote>> {
        let present =
            self.checkouts.roots.list().into_iter().filter(|listed| listed.status == Status::Ok);
        present.map(|listed| self.remotes.of(&listed.root.path, &self.hosts))
    }

    fn sources_of_remotes(&self) -> Vec<Source> {
        self.remotes_of_roots()
            .flatten()
            .filter_map(|remote| self.source(remote.repo).ok())
            .collect()
    }

    /// The remotes' repositories, and the upstreams that are known so far.
    fn listed(&self) -> Vec<Source> {
        let mut listed = self.sources_of_remotes();
        let upstreams: Vec<_> = listed.iter().filter_map(Source::upstream).collect();
        listed.extend(upstreams.into_iter().filter_map(|repo| self.source(repo).ok()));
        listed
    }

    fn listed_with_upstreams(&self) -> Result<Vec<Source>> {
        let mut unknown = self.sources_of_remotes();
        unknown.retain(|source| source.about().is_none());
        unknown.iter().for_each(|source| _ = source.start(Task::About));
        for source in &unknown {
            self.learn_about(source, true)?;
        }
        Ok(self.listed())
    }

    fn learn_about(&self, source: &Source, is_shared: bool) -> Result<()> {
        match source.about() {
            Some(_) => Ok(()),
            None => self.wait_for_listing(
                source,
                Task::About,
                Need { has_copy: true, is_shared },
                || false,
            ),
        }
    }

    /// A listing goes on with what there is, unless its reader has given up.
    fn wait_for_listing(
        &self,
        source: &Source,
        task: Task,
        need: Need,
        is_done: impl Fn() -> bool,
    ) -> Result<()> {
        match self.readers.wait(source, task, need, is_done) {
            Err(failure) if failure.cause == Cause::Interrupted => Err(failure.into()),
            _ => Ok(()),
        }
    }

    /// The repository of a URL that names none.
    fn meant(&self, context: Option<&Checkout>) -> Result<Repo> {
        let candidates = match context {
            Some(checkout) => vec![self.remotes.of(checkout.view.real(), &self.hosts)],
            None => self.remotes_of_roots().collect(),
        };
        let mut meant = Vec::<Repo>::new();
        for Remote { repo, is_chosen } in
            candidates.into_iter().filter_map(|all| all.into_iter().next())
        {
            let source = self.source(repo)?;
            if !is_chosen && !readers::is_listing() {
                self.learn_about(&source, false)?;
            }
            let keeps_its_own = is_chosen || source.about().is_none_or(|about| about.has_issues);
            let repo = source.upstream().filter(|_| !keeps_its_own).unwrap_or(source.repo);
            if !meant.iter().any(|other| other.is(&repo)) {
                meant.push(repo);
            }
        }
        let reason = match &meant[..] {
            [only] => return Ok(only.clone()),
            [] if context.is_some() => "this checkout has no remote on a known GitHub host".into(),
            [] => "no root has a remote on a known GitHub host".into(),
            several => {
                let names: Vec<_> = several.iter().map(Repo::to_string).collect();
                format!("several repositories could be meant: {}", names.join(", "))
            }
        };
        Err(Error::refused(
            Errno::NOENT,
            reason,
            "Name the repository, as in issue://OWNER/REPO/N.",
        ))
    }
}
