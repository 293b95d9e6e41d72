//! Filling a folder from the repository-wide lists, and keeping it current.
//!
//! Every list is read with its latest update first. A *pass* reads the lists as far as the folder
//! reaches, and is the only way to see that something has gone. Between passes, each list is
//! *followed*: asked with `since` and an ETag, and read back to the last update that we have.
//! Pull requests are issues too, so their sync only adds branches and review comments.

use std::collections::HashMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::account::{PAGE_SIZE, Source};
use super::client::Reply;
use super::failure::{Cause, Result, optional};
use super::item::PULL_RECORD;
use super::jobs::Task;
use super::model::{Comment, Item, Pull};
use super::names::Kind;
use super::store::Talk;

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// An update can show in a list a little after its own time.
const OVERLAP: SignedDuration = SignedDuration::from_secs(60);
/// Past this, a pass is cheaper, and can be resumed.
const MAX_FOLLOWED_PAGES: usize = 30;
pub const MAX_REVIEW_PAGES: usize = 100;
/// A longer pass leaves a reserve of the quota.
const SHORT_PASS_REQUESTS: usize = 100;
/// A busy repository's count of open items is often a moment ahead of ours.
const CHECKS_BETWEEN_RECOUNTS: u32 = 10;
const MAX_GIVEN_UP: usize = 3;
const THREADS_RECORD: &str = "has old threads";

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Progress {
    /// `None` until the folder is filled.
    pub checked: Option<Timestamp>,
    /// The last pass stopped short of the oldest review comments.
    pub lacks_old_threads: bool,
    passed: Timestamp,
    recounted: Timestamp,
    closed_items: usize,
    /// By how much GitHub's count of open items exceeded ours after the last pass.
    open_gap: Option<i64>,
    cursors: [Cursor; 2],
    pass: Option<Pass>,
    /// The last pass read the review comments of the pull requests that were opened since.
    threads_from: Option<Timestamp>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
struct Cursor {
    /// We have everything up to this update.
    mark: Option<Timestamp>,
    since: Option<Timestamp>,
    etag: Option<String>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
struct Pass {
    start: Timestamp,
    stage: Stage,
    next: Option<String>,
    requests: usize,
    /// What bounds the stage: closed items, or pages.
    spent: usize,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Recent,
    Open,
    Comments,
    CatchUp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum List {
    Items = 0,
    Comments = 1,
}

/// What one page held.
#[derive(Default)]
struct Page {
    updates: Vec<Timestamp>,
    closed: usize,
    /// The item of each comment that we did not have.
    news: Vec<u64>,
}

impl Page {
    fn newest(&self) -> Option<Timestamp> {
        self.updates.iter().max().copied()
    }

    fn oldest(&self) -> Option<Timestamp> {
        self.updates.iter().min().copied()
    }
}

impl Source {
    pub fn progress(&self, kind: Kind) -> Result<Progress> {
        Ok(self.with(|shelf| shelf.get(0, kind.folder()))?.unwrap_or_default())
    }

    /// When a folder was last known to be whole and current.
    pub fn checked(&self, kind: Kind) -> Option<Timestamp> {
        let checked = |kind| {
            let progress = self.progress(kind).ok()?;
            progress.checked.filter(|_| progress.closed_items == self.account.settings.closed_items)
        };
        match kind {
            Kind::Issue => checked(kind),
            Kind::Pull => checked(kind).min(checked(Kind::Issue)),
        }
    }

    pub fn time_left(&self, kind: Kind) -> Option<Duration> {
        self.account.time_left(self.checked(kind)?)
    }
}

pub fn run(source: &Source, kind: Kind) -> Result<()> {
    if kind == Kind::Pull && source.time_left(Kind::Issue).is_none() {
        let issues = source.start(Task::Sync(Kind::Issue));
        while issues.outcome(Duration::from_millis(50)).transpose()?.is_none()
            && source.time_left(Kind::Issue).is_none()
        {}
    }
    Sync { source, kind, progress: source.progress(kind)?, has_repeated: false }.run()
}

struct Sync<'a> {
    source: &'a Source,
    kind: Kind,
    progress: Progress,
    has_repeated: bool,
}

impl Sync<'_> {
    fn run(&mut self) -> Result<()> {
        let settings = &self.source.account.settings;
        if self.progress.closed_items != settings.closed_items {
            self.progress.closed_items = settings.closed_items;
            (self.progress.checked, self.progress.pass) = (None, None);
        }
        if self.progress.checked.is_some()
            && let Some(asked) = self.catch_up()?
        {
            let since = |time| asked.duration_since(time);
            let may_recount = since(self.progress.recounted).unsigned_abs()
                >= settings.max_age.saturating_mul(CHECKS_BETWEEN_RECOUNTS);
            if may_recount && self.open_gap()? != self.progress.open_gap {
                self.progress.recounted = asked;
                self.progress.pass.get_or_insert(Pass { start: asked, ..Pass::default() });
            } else {
                // Readers go on, and a pass that is due runs behind them.
                self.progress.checked = Some(asked);
                self.save()?;
                if self.progress.pass.is_none() && since(self.progress.passed) < DAY {
                    return Ok(());
                }
            }
        }
        while !self.pass()? {}
        Ok(())
    }

    fn save(&self) -> Result<()> {
        self.source.with(|shelf| shelf.put(0, self.kind.folder(), &self.progress))
    }

    fn talk(&self) -> Talk {
        if self.kind == Kind::Pull { Talk::Review } else { Talk::Conversation }
    }

    fn route(&self, list: List, state: &str) -> String {
        let items = if self.kind == Kind::Pull { "pulls" } else { "issues" };
        let order = format!("sort=updated&direction=desc&per_page={PAGE_SIZE}");
        self.source.route(match list {
            List::Items => format!("/{items}?state={state}&{order}"),
            List::Comments => format!("/{items}/comments?{order}"),
        })
    }

    fn has_since(&self, list: List) -> bool {
        (list, self.kind) != (List::Items, Kind::Pull)
    }

    fn open_gap(&self) -> Result<Option<i64>> {
        let about = (self.kind == Kind::Issue).then(|| optional(self.source.fetch_about()));
        let Some(about) = about.transpose()?.flatten() else { return Ok(None) };
        Ok(Some(about.open_issues_count - self.source.with(|shelf| shelf.count_open())?))
    }

    fn store(&self, list: List, reply: &Reply) -> Result<Page> {
        let mut page = Page::default();
        match (list, self.kind) {
            (List::Items, Kind::Issue) => {
                let items: Vec<Item> = reply.json()?;
                page.updates.extend(items.iter().map(|item| item.updated_at));
                page.closed = items.iter().filter(|item| !item.is_open()).count();
                self.source
                    .change(|shelf| items.iter().try_for_each(|item| shelf.put_item(item, true)))?;
            }
            (List::Items, Kind::Pull) => {
                let pulls: Vec<Pull> = reply.json()?;
                page.updates.extend(pulls.iter().map(|pull| pull.updated_at));
                self.source.change(|shelf| {
                    pulls.iter().try_for_each(|pull| shelf.put(pull.number, PULL_RECORD, pull))
                })?;
            }
            (List::Comments, _) => {
                let comments: Vec<Comment> = reply.json()?;
                page.updates.extend(comments.iter().map(|comment| comment.updated_at));
                self.source.change(|shelf| {
                    for comment in &comments {
                        // No count would show that a review comment came before its item did.
                        if let Some(number) = comment.number()
                            && (self.kind == Kind::Pull || shelf.standing(number)?.is_some())
                            && shelf.put_comment(number, self.talk(), comment)?
                        {
                            page.news.push(number);
                        }
                    }
                    Ok(())
                })?;
            }
        }
        Ok(page)
    }

    /// Returns the time up to which the folder is current, or `None` if it must be filled afresh.
    fn catch_up(&mut self) -> Result<Option<Timestamp>> {
        let asked = Timestamp::now();
        if !(self.follow(List::Items)? && self.follow(List::Comments)?) {
            self.progress =
                Progress { closed_items: self.progress.closed_items, ..Progress::default() };
            self.save()?;
            return self.source.change(|shelf| shelf.drop_comments(self.talk())).map(|()| None);
        }
        self.repair()?;
        Ok(Some(asked))
    }

    /// Returns whether it got back to the mark.
    fn follow(&mut self, list: List) -> Result<bool> {
        let client = &self.source.account.client;
        let has_since = self.has_since(list);
        let mut cursor = self.progress.cursors[list as usize].clone();
        // Its ETag also changes with the repository's stars, and the issues tell if there is news.
        if !has_since {
            let pulls = self.source.with(|shelf| shelf.listed(Kind::Pull))?;
            if pulls.iter().map(|pull| pull.2).max() <= cursor.mark {
                return Ok(true);
            }
        }
        loop {
            let since = cursor.since.map(|since| format!("&since={since:.0}"));
            let target = self.route(list, "all") + &since.unwrap_or_default();
            let Some(mut reply) = client.get_if_changed(&target, cursor.etag.as_deref())? else {
                return Ok(true);
            };
            let (mark, mut count) = (cursor.mark, 0);
            cursor.etag = reply.etag.clone();
            for pages in 1.. {
                let page = self.store(list, &reply)?;
                (cursor.mark, count) = (cursor.mark.max(page.newest()), count + page.updates.len());
                match reply.next.filter(|_| page.oldest() > mark) {
                    Some(_) if pages == MAX_FOLLOWED_PAGES => return Ok(false),
                    Some(next) => reply = client.get(&next)?,
                    None => break,
                }
            }
            // An ETag belongs to one URL. So `since` moves only once the answer has grown, and
            // the new URL is asked at once, which lets the next check be a 304.
            let later = overlapping(cursor.mark);
            let moves = has_since && count > PAGE_SIZE / 2 && later > cursor.since;
            if moves {
                (cursor.since, cursor.etag) = (later, None);
            }
            if list == List::Items && self.kind == Kind::Issue {
                self.trim()?;
            }
            self.progress.cursors[list as usize] = cursor.clone();
            self.save()?;
            if !moves {
                return Ok(true);
            }
        }
    }

    fn trim(&self) -> Result<()> {
        self.source.change(|shelf| shelf.unlist_closed_past(self.progress.closed_items))
    }

    /// Fetches the comments of each item whose count is off: one was deleted, or was never read.
    fn repair(&self) -> Result<()> {
        if self.kind == Kind::Pull {
            return self.fetch_old_threads();
        }
        let miscounted = self.source.with(|shelf| shelf.miscounted())?;
        let (requests, mut given_up) = (miscounted.len(), 0);
        for number in miscounted.into_keys() {
            self.check_reserve(requests)?;
            let asked = Timestamp::now();
            let comments = match self.source.fetch_comments(number, Talk::Conversation) {
                Err(failure) if failure.cause == Cause::Missing => None,
                // One item that GitHub fails on says so in its own file, and holds up no other.
                Err(_) if given_up < MAX_GIVEN_UP && self.source.fetch_about().is_ok() => {
                    given_up += 1;
                    continue;
                }
                comments => Some(comments?),
            };
            self.source.change(|shelf| match comments {
                Some(all) => shelf.replace_comments(number, Talk::Conversation, &all, asked),
                None => shelf.unlist(number),
            })?;
        }
        Ok(())
    }

    /// For a pull request from before the last pass's reach that has been revived.
    fn fetch_old_threads(&self) -> Result<()> {
        let Some(reach) = self.progress.threads_from else { return Ok(()) };
        for number in self.source.with(|shelf| shelf.pulls_lacking(THREADS_RECORD, reach))? {
            let asked = Timestamp::now();
            let threads = optional(self.source.fetch_comments(number, Talk::Review))?;
            self.source.change(|shelf| {
                shelf.replace_comments(
                    number,
                    Talk::Review,
                    &threads.unwrap_or_default(),
                    asked,
                )?;
                shelf.put(number, THREADS_RECORD, &true)
            })?;
        }
        Ok(())
    }

    fn check_reserve(&self, requests: usize) -> Result<()> {
        match requests > SHORT_PASS_REQUESTS {
            true => self.source.account.client.limits.lock().check_reserve(),
            false => Ok(()),
        }
    }

    /// Starts or resumes a pass. Returns whether it came to its end.
    fn pass(&mut self) -> Result<bool> {
        let mut pass = self
            .progress
            .pass
            .clone()
            .unwrap_or(Pass { start: Timestamp::now(), ..Pass::default() });
        let mut lacking = None;
        while pass.stage != Stage::CatchUp {
            self.check_reserve(pass.requests)?;
            let then = self.step(&mut pass, &mut lacking)?;
            if then != pass.stage {
                (pass.stage, pass.next, pass.spent) = (then, None, 0);
            }
            self.progress.pass = Some(pass.clone());
            self.save()?;
        }
        // This can take long, so it comes before the lists are followed as well as after.
        self.repair()?;
        let Some(asked) = self.catch_up()? else { return Ok(false) };
        if self.kind == Kind::Issue {
            let has_gone = self.source.change(|shelf| {
                shelf.drop_unlisted(pass.start.checked_sub(DAY).unwrap_or_default())?;
                let before = shelf.count_open()?;
                shelf.unlist_unseen(pass.start)?;
                Ok(shelf.count_open()? < before)
            })?;
            // It was no false alarm, so the next one need not wait.
            if has_gone {
                self.progress.recounted = Timestamp::default();
            }
        }
        let gap = self.open_gap()?;
        // An item that is closed during a pass shifts the pages, and another is passed over.
        if gap > self.progress.open_gap.or(Some(0))
            && !std::mem::replace(&mut self.has_repeated, true)
        {
            self.progress.pass = Some(Pass { stage: Stage::Open, ..pass });
            return Ok(false);
        }
        self.progress.open_gap = gap;
        (self.progress.checked, self.progress.passed, self.progress.pass) =
            (Some(asked), asked, None);
        self.source.change(|shelf| shelf.put(0, self.kind.folder(), &self.progress)).map(|()| true)
    }

    /// Reads one page of a pass, and returns the stage that follows.
    fn step(&mut self, pass: &mut Pass, lacking: &mut Option<HashMap<u64, i64>>) -> Result<Stage> {
        let list = if pass.stage == Stage::Comments { List::Comments } else { List::Items };
        let first = self.route(list, if pass.stage == Stage::Open { "open" } else { "all" });
        if (list, self.kind) == (List::Comments, Kind::Issue) && lacking.is_none() {
            self.trim()?;
            let mut miscounted = self.source.with(|shelf| shelf.miscounted())?;
            miscounted.retain(|_, count| *count > 0);
            *lacking = Some(miscounted);
        }
        let reply = match self.source.account.client.get(pass.next.as_ref().unwrap_or(&first)) {
            // GitHub cuts very deep paging off, and a stored link may have expired.
            Err(failure) if failure.cause == Cause::Unavailable && pass.next.is_some() => {
                self.progress.lacks_old_threads = self.kind == Kind::Pull;
                if list == List::Comments {
                    return Ok(Stage::CatchUp);
                }
                self.progress.pass = None;
                return self.save().and(Err(failure));
            }
            reply => reply?,
        };
        let page = self.store(list, &reply)?;
        let since = overlapping(page.newest()).filter(|_| self.has_since(list));
        let cursor = &mut self.progress.cursors[list as usize];
        if pass.next.is_none() && pass.stage != Stage::Open && cursor.mark.is_none() {
            *cursor = Cursor { mark: page.newest(), since, etag: None };
        }
        pass.requests += 1;
        if reply.next.is_some() && reply.next == pass.next {
            return Err(Cause::Unreachable.because("GitHub's pages go in a circle"));
        }
        pass.next = reply.next.filter(|_| !page.updates.is_empty());
        let is_last = pass.next.is_none();
        Ok(match pass.stage {
            Stage::Recent | Stage::Open if is_last => Stage::Comments,
            Stage::Recent => match self.is_past_the_closed(pass, &page)? {
                true => Stage::Open,
                false => Stage::Recent,
            },
            Stage::Comments => {
                let has_enough = match lacking {
                    Some(lacking) => has_enough_comments(pass, &page, lacking),
                    None => self.has_enough_threads(pass, &page)?,
                };
                if has_enough || is_last { Stage::CatchUp } else { Stage::Comments }
            }
            same => same,
        })
    }

    fn is_past_the_closed(&self, pass: &mut Pass, page: &Page) -> Result<bool> {
        if self.kind == Kind::Issue {
            pass.spent += page.closed;
            return Ok(pass.spent >= self.progress.closed_items);
        }
        let pulls = self.source.with(|shelf| shelf.listed(Kind::Pull))?;
        let oldest = pulls.iter().filter(|pull| !pull.1).map(|pull| pull.2).min();
        Ok(oldest.is_none() || page.oldest() < oldest)
    }

    fn has_enough_threads(&mut self, pass: &mut Pass, page: &Page) -> Result<bool> {
        pass.spent += 1;
        let first = self.source.with(|shelf| shelf.first_pull_created())?;
        let is_whole = pass.next.is_none() || first.is_none() || page.oldest() < first;
        if !is_whole && pass.spent < MAX_REVIEW_PAGES {
            return Ok(false);
        }
        self.progress.lacks_old_threads = !is_whole;
        self.progress.threads_from = pass.next.as_ref().map(|_| first.unwrap_or(pass.start));
        let reach = page.oldest().filter(|_| pass.next.is_some()).unwrap_or(Timestamp::MIN);
        self.source.change(|shelf| shelf.drop_unseen_comments(Talk::Review, reach, pass.start))?;
        Ok(true)
    }
}

fn overlapping(mark: Option<Timestamp>) -> Option<Timestamp> {
    mark?.checked_sub(OVERLAP).ok()
}

/// Older pages are mostly about closed items that are not listed. So paging ends once such pages
/// have cost as much as asking for each remaining item will.
fn has_enough_comments(pass: &mut Pass, page: &Page, lacking: &mut HashMap<u64, i64>) -> bool {
    let mut useful = 0;
    for number in &page.news {
        if let Some(count) = lacking.get_mut(number) {
            (*count, useful) = (*count - 1, useful + 1);
            if *count == 0 {
                lacking.remove(number);
            }
        }
    }
    pass.spent += usize::from(useful < PAGE_SIZE / 10);
    lacking.len() <= pass.spent
}
