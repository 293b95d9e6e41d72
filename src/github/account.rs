//! One host and token: its client, its cache, and the fetches that fill it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::failure::Result;
use super::jobs::{Job, Jobs, Task};
use super::model::About;
use super::names::Repo;
use super::store::{Shelf, Store};
use super::sync;
use crate::state::GitHubSettings;

pub const PAGE_SIZE: usize = 100;
const ABOUT_RECORD: &str = "about";
/// For this long after a fetch, a search may still be reading a repository.
const IN_USE: Duration = Duration::from_secs(60);

pub struct Account {
    pub client: Client,
    pub store: Store,
    pub jobs: Jobs,
    pub settings: GitHubSettings,
}

/// A repository, as one account sees it.
#[derive(Clone)]
pub struct Source {
    pub account: Arc<Account>,
    pub repo: Repo,
    pub key: String,
}

/// A page, with the ETag that revalidates it.
#[derive(Serialize, Deserialize)]
struct Tagged<T> {
    target: String,
    etag: Option<String>,
    next: Option<String>,
    page: T,
}

impl Account {
    pub fn new(client: Client, store: Store, settings: GitHubSettings) -> Self {
        Self { client, store, jobs: Jobs::default(), settings }
    }

    /// For how much longer a check holds. One in the future means that the clock was set back.
    pub fn time_left(&self, checked: Timestamp) -> Option<Duration> {
        self.settings.max_age.checked_sub(Timestamp::now().duration_since(checked).try_into().ok()?)
    }
}

impl Source {
    pub fn new(account: Arc<Account>, repo: Repo) -> Self {
        Self { account, key: repo.key(), repo }
    }

    pub fn with<T>(&self, work: impl FnOnce(&Shelf<'_>) -> rusqlite::Result<T>) -> Result<T> {
        self.account.store.with(&self.key, work)
    }

    pub fn change<T>(&self, work: impl FnOnce(&Shelf<'_>) -> rusqlite::Result<T>) -> Result<T> {
        self.account.store.change(&self.key, work)
    }

    /// A path in the API.
    pub fn route(&self, rest: impl std::fmt::Display) -> String {
        format!("/repos/{}{rest}", self.repo)
    }

    pub fn start(&self, task: Task) -> Arc<Job> {
        let source = self.clone();
        self.account.jobs.start(self.key.clone(), task, self.account.settings.max_age, move || {
            let Account { store, jobs, settings, .. } = &*source.account;
            store.make_room(|repo| jobs.is_busy(repo, IN_USE.min(settings.max_age)))?;
            match task {
                Task::About => source.fetch_about().map(drop),
                Task::Sync(kind) => sync::run(&source, kind),
                Task::Item(number) => source.fetch_item(number),
                Task::Diff(number) => source.fetch_diff(number),
            }
        })
    }

    pub fn about(&self) -> Option<About> {
        let tagged = self.with(|shelf| shelf.get::<Tagged<About>>(0, &page_name(ABOUT_RECORD, 0)));
        tagged.ok().flatten().map(|tagged| tagged.page)
    }

    pub fn fetch_about(&self) -> Result<About> {
        self.fetch_one(0, ABOUT_RECORD, self.route(""))
    }

    /// A fork's upstream, as far as is known.
    pub fn upstream(&self) -> Option<Repo> {
        Repo::at_end_of(&self.repo.host, &self.about()?.parent?.full_name)
    }

    /// Gets one object with an ETag, which is kept as the record `name` of item `number`.
    pub fn fetch_one<T>(&self, number: u64, name: &str, target: String) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        Ok(self.fetch_page(number, &page_name(name, 0), target, |_| 0)?.page)
    }

    /// Gets a list with ETags. `entries` takes them out of a page.
    pub fn fetch_list<P, T: Clone>(
        &self,
        (number, name): (u64, &str),
        route: &str,
        most_pages: usize,
        entries: fn(&P) -> &[T],
    ) -> Result<Vec<T>>
    where
        P: Serialize + DeserializeOwned,
    {
        let (mut all, mut next) =
            (Vec::new(), Some(self.route(format!("{route}?per_page={PAGE_SIZE}"))));
        for index in 0..most_pages {
            let Some(target) = next else { break };
            let tagged = self
                .fetch_page(number, &page_name(name, index), target, |page| entries(page).len())?;
            all.extend_from_slice(entries(&tagged.page));
            next = tagged.next;
        }
        Ok(all)
    }

    fn fetch_page<T: Serialize + DeserializeOwned>(
        &self,
        number: u64,
        name: &str,
        target: String,
        length: impl Fn(&T) -> usize,
    ) -> Result<Tagged<T>> {
        // A full last page keeps its ETag when another page comes after it.
        let kept = self.with(|shelf| shelf.get::<Tagged<T>>(number, name))?.filter(|kept| {
            kept.target == target && (kept.next.is_some() || length(&kept.page) < PAGE_SIZE)
        });
        let client = &self.account.client;
        let reply = match kept {
            Some(kept) => match client.get_if_changed(&target, kept.etag.as_deref())? {
                Some(reply) => reply,
                None => return Ok(kept),
            },
            None => client.get(&target)?,
        };
        let tagged = Tagged { page: reply.json()?, target, etag: reply.etag, next: reply.next };
        self.with(|shelf| shelf.put(number, name, &tagged))?;
        Ok(tagged)
    }
}

fn page_name(name: &str, index: usize) -> String {
    format!("{name} page {index}")
}
