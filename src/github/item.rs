//! Fetching one item by its number.

use std::thread::{self, ScopedJoinHandle};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::account::Source;
use super::failure::{Cause, Result, optional};
use super::model::{CheckRuns, Comment, CommitStatuses, Detail, Item, Pull};
use super::names::Repo;
use super::store::Talk;

pub const PULL_RECORD: &str = "pull";
pub const DETAIL_RECORD: &str = "detail";
/// GitHub allows an item 2,500 comments, so this only ends a list that never would.
const MAX_PAGES: usize = 100;

const THREADS_QUERY: &str =
    "query($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) {
    reviewThreads(first: 100, after: $after) {
      pageInfo { hasNextPage endCursor }
      nodes { isResolved comments(first: 1) { nodes { databaseId } } }
    }
  } }
}";

fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Source {
    pub fn fetch_item(&self, number: u64) -> Result<()> {
        let asked = Timestamp::now();
        let item = self.fetch_in_place(number).inspect_err(|failure| {
            let is_listed = self
                .with(|shelf| shelf.standing(number))
                .is_ok_and(|it| it.is_some_and(|it| it.is_listed));
            // While access has lapsed, the whole repository is missing.
            if is_listed
                && matches!(failure.cause, Cause::Missing | Cause::Moved(..))
                && self.fetch_about().is_ok()
            {
                _ = self.change(|shelf| shelf.unlist(number));
            }
        })?;
        let comments = match item.comments {
            0 => Vec::new(),
            _ => self.fetch_comments(number, Talk::Conversation)?,
        };
        let detail = item.pull_request.is_some().then(|| self.fetch_detail(&item)).transpose();
        self.change(|shelf| {
            shelf.put_item(&item, false)?;
            shelf.replace_comments(number, Talk::Conversation, &comments, asked)?;
            if let Ok(Some((detail, threads))) = &detail {
                shelf.put(number, PULL_RECORD, &detail.pull)?;
                shelf.put(number, DETAIL_RECORD, detail)?;
                shelf.replace_comments(number, Talk::Review, threads, asked)?;
            }
            if detail.is_ok() { shelf.note_checked(number, asked) } else { Ok(()) }
        })?;
        detail.map(drop)
    }

    /// A redirect leads to the same item in a renamed repository, or to another after a transfer.
    fn fetch_in_place(&self, number: u64) -> Result<Item> {
        let item: Item = self.fetch_one(number, "item", self.route(format!("/issues/{number}")))?;
        if item.number == 0 {
            return Err(Cause::Unreachable.because("the answer is not an issue"));
        }
        let home =
            Repo::at_end_of(&self.repo.host, &item.repository_url).unwrap_or(self.repo.clone());
        let is_here =
            home.is(&self.repo) || self.fetch_about()?.full_name.eq_ignore_ascii_case(&home.key());
        if is_here && item.number == number {
            return Ok(item);
        }
        let message = format!("it was transferred to {home}#{}", item.number);
        Err(Cause::Moved(home, item.number).because(message))
    }

    pub fn fetch_comments(&self, number: u64, talk: Talk) -> Result<Vec<Comment>> {
        let (name, route) = match talk {
            Talk::Conversation => ("comments", format!("/issues/{number}/comments")),
            Talk::Review => ("threads", format!("/pulls/{number}/comments")),
        };
        self.fetch_list((number, name), &route, MAX_PAGES, Vec::as_slice)
    }

    pub fn fetch_pull(&self, number: u64) -> Result<Pull> {
        self.fetch_one(number, "branches", self.route(format!("/pulls/{number}")))
    }

    /// Also gives the review comments.
    fn fetch_detail(&self, item: &Item) -> Result<(Detail, Vec<Comment>)> {
        let number = item.number;
        thread::scope(|scope| {
            let files = scope.spawn(|| {
                self.fetch_list(
                    (number, "files"),
                    &format!("/pulls/{number}/files"),
                    1,
                    Vec::as_slice,
                )
            });
            let reviews = scope.spawn(|| {
                let route = format!("/pulls/{number}/reviews");
                self.fetch_list((number, "reviews"), &route, MAX_PAGES, Vec::as_slice)
            });
            let threads = scope.spawn(|| {
                let threads = self.fetch_comments(number, Talk::Review)?;
                let can_ask = !threads.is_empty() && self.account.client.has_token();
                Result::Ok((can_ask.then(|| self.fetch_resolved(number)).flatten(), threads))
            });
            let pull = self.fetch_pull(number)?;
            let checks = self.fetch_checks(number, &pull.head.sha)?;
            let (files, reviews) = (optional(joined(files))?, optional(joined(reviews))?);
            let (resolved, threads) = joined(threads)?;
            Ok((Detail { pull, as_of: item.updated_at, files, reviews, checks, resolved }, threads))
        })
    }

    /// A token may be allowed one of the two sorts and not the other.
    fn fetch_checks(&self, number: u64, commit: &str) -> Result<Option<Vec<(String, String)>>> {
        let commit: String = commit.chars().filter(char::is_ascii_alphanumeric).collect();
        let route = |sort| format!("/commits/{commit}/{sort}");
        let runs = self.fetch_list(
            (number, "runs"),
            &route("check-runs"),
            MAX_PAGES,
            |page: &CheckRuns| &page.check_runs,
        );
        let statuses = self.fetch_list(
            (number, "statuses"),
            &route("status"),
            MAX_PAGES,
            |page: &CommitStatuses| &page.statuses,
        );
        let (runs, statuses) = (optional(runs)?, optional(statuses)?);
        if runs.is_none() && statuses.is_none() {
            return Ok(None);
        }
        let gaps = [(runs.is_none(), "check runs"), (statuses.is_none(), "commit statuses")];
        let gaps =
            gaps.into_iter().filter(|gap| gap.0).map(|gap| ("not readable".into(), gap.1.into()));
        let runs =
            runs.into_iter().flatten().map(|run| (run.conclusion.unwrap_or(run.status), run.name));
        let statuses = statuses.into_iter().flatten().map(|status| (status.state, status.context));
        Ok(Some(runs.chain(statuses).chain(gaps).collect()))
    }

    /// The one thing that REST cannot tell. `None` on any failure.
    fn fetch_resolved(&self, number: u64) -> Option<Vec<u64>> {
        let (mut resolved, mut after) = (Vec::new(), Value::Null);
        for _ in 0..MAX_PAGES {
            let Repo { owner, name, .. } = &self.repo;
            let variables = json!({"owner": owner, "name": name, "number": number, "after": after});
            let query = json!({"query": THREADS_QUERY, "variables": variables});
            let answer = self.account.client.graphql(&query).ok()?;
            let threads = answer.pointer("/data/repository/pullRequest/reviewThreads")?;
            let done =
                threads["nodes"].as_array()?.iter().filter(|thread| thread["isResolved"] == true);
            resolved.extend(
                done.filter_map(|thread| thread.pointer("/comments/nodes/0/databaseId")?.as_u64()),
            );
            if threads["pageInfo"]["hasNextPage"] != true {
                return Some(resolved);
            }
            after = threads["pageInfo"]["endCursor"].clone();
        }
        None
    }
}
