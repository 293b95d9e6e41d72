//! Who may cause requests, and how long they wait.
//!
//! The kernel shows a search and a read by name alike, as opens. They are told apart by what the
//! process did before: a search has listed the folder.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dsh_vfs_mount::Caller;
use lru::LruCache;
use parking_lot::Mutex;

use super::account::Source;
use super::failure::{Cause, Result};
use super::jobs::Task;

const WALKERS: [&str; 14] = [
    "rg", "grep", "ugrep", "ag", "ack", "find", "bfs", "fd", "fdfind", "ls", "du", "tree", "tar",
    "rsync",
];
const ITEMS_IN_A_ROW: usize = 30;
const ITEMS_AFTER_A_LISTING: usize = 3;
/// A longer pause between two reads ends a row. A walker's lasts for as long as it may run.
const ROW_GAP: Duration = Duration::from_secs(2);
const WALK_GAP: Duration = Duration::from_secs(300);
const REMEMBERED_PROCESSES: NonZero<usize> = NonZero::new(1024).unwrap();

const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// DSH gives a search this long, and listings share one `LONGEST_WAIT` of it.
const SEARCH_LIMIT: Duration = Duration::from_secs(30);
/// For how long a host may say nothing, if there is an old copy to show and if there is none.
const SILENCE_WITH_A_COPY: Duration = Duration::from_secs(5);
const SILENCE_WITHOUT: Duration = Duration::from_secs(9);
/// What a new fetch gets even so, since the host may be back.
const SHORTEST_WAIT: Duration = Duration::from_millis(500);
/// What a search gets for its first repository, though others have used the shared time up.
const FIRST_FOLDERS_WAIT: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(25);
/// Each holds a thread of the pool that the rest of the mount needs too.
const MAX_WAITERS: usize = 128;

/// One process's reads in a row.
struct Row {
    allowance: usize,
    gap: Duration,
    last_read: Instant,
    /// One read looks its name up several times.
    granted: Option<(String, u64)>,
    folders: usize,
}

pub struct Readers {
    rows: Mutex<LruCache<u32, Row>>,
    /// The stretches of time in which a listing was waiting.
    waited: Mutex<VecDeque<(Instant, Instant)>>,
    waiters: AtomicUsize,
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub struct Need {
    pub has_copy: bool,
    pub is_shared: bool,
}

impl Default for Readers {
    fn default() -> Self {
        Self {
            rows: Mutex::new(LruCache::new(REMEMBERED_PROCESSES)),
            waited: Mutex::default(),
            waiters: 0.into(),
        }
    }
}

/// Whether this lookup only describes an entry of a listing, which has done its waiting.
pub fn is_listing() -> bool {
    Caller::current().is_some_and(|caller| caller.is_listing)
}

impl Readers {
    fn with_row<T>(&self, caller: Caller, work: impl FnOnce(&mut Row) -> T) -> T {
        let (process, now) = (caller.process(), Instant::now());
        let new = || Row {
            allowance: ITEMS_IN_A_ROW,
            gap: ROW_GAP,
            last_read: now,
            granted: None,
            folders: 0,
        };
        let mut rows = self.rows.lock();
        let row = rows.get_or_insert_mut(process, new);
        if row.last_read.elapsed() > row.gap {
            *row = new();
        }
        row.last_read = now;
        work(row)
    }

    /// Returns how many repositories the caller has now listed in a row.
    pub fn note_listing(&self) -> usize {
        let Some(caller) = Caller::current() else { return 0 };
        let is_walker = caller.program().is_some_and(|program| WALKERS.contains(&&*program));
        self.with_row(caller, |row| {
            (row.allowance, row.gap) = match is_walker {
                true => (0, WALK_GAP),
                false => (row.allowance.min(ITEMS_AFTER_A_LISTING), ROW_GAP),
            };
            row.folders += 1;
            row.folders
        })
    }

    /// Keeps a row going through a wait, which is no pause of the reader's.
    fn note_waiting(&self, caller: Caller) {
        if let Some(row) = self.rows.lock().get_mut(&caller.process()) {
            row.last_read = Instant::now();
        }
    }

    /// Whether the caller reads this item by name, and so may have it fetched.
    pub fn may_fetch(&self, source: &Source, number: u64) -> bool {
        let Some(caller) = Caller::current() else { return true };
        let item = Some((source.key.clone(), number));
        !caller.is_listing
            && self.with_row(caller, |row| {
                if row.granted != item && row.allowance > 0 {
                    (row.allowance, row.granted) = (row.allowance - 1, item.clone());
                }
                row.granted == item
            })
    }

    /// Has a task done, and waits until it ends or `is_done`, or for as long as `need` allows.
    pub fn wait(
        &self,
        source: &Source,
        task: Task,
        need: Need,
        is_done: impl Fn() -> bool,
    ) -> Result<()> {
        let (job, caller) = (source.start(task), Caller::current());
        let silence = if need.has_copy { SILENCE_WITH_A_COPY } else { SILENCE_WITHOUT };
        let has_room = self.waiters.fetch_add(1, Ordering::Relaxed) < MAX_WAITERS;
        let folders = caller.and_then(|it| Some(self.rows.lock().peek(&it.process())?.folders));
        let (is_first, mut patience) = (folders == Some(1), Duration::ZERO);
        let outcome = loop {
            let start = Instant::now();
            let outcome = job.outcome(patience);
            let is_spent = need.is_shared
                && self.spend(start, patience) + TICK > LONGEST_WAIT
                && !(is_first && job.started.elapsed() < FIRST_FOLDERS_WAIT);
            let is_silent = source
                .account
                .client
                .silent_since
                .lock()
                .is_some_and(|since| since.elapsed() > silence);
            let limit = if is_silent { SHORTEST_WAIT } else { LONGEST_WAIT };
            if let Some(outcome) = outcome {
                break outcome;
            } else if is_done() {
                break Ok(());
            } else if is_spent || !has_room || job.started.elapsed() > limit {
                break Err(pending(is_silent));
            } else if caller.is_some_and(Caller::is_interrupted) {
                break Err(Cause::Interrupted.because("the wait was interrupted"));
            }
            patience = TICK;
        };
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        caller.filter(|_| !patience.is_zero()).inspect(|caller| self.note_waiting(*caller));
        outcome
    }

    /// Books a wait from `start` until now, and returns how much of the shared time is gone.
    fn spend(&self, start: Instant, patience: Duration) -> Duration {
        let (mut waited, now) = (self.waited.lock(), Instant::now());
        waited.retain(|(_, end)| now - *end < SEARCH_LIMIT);
        match waited.back_mut() {
            _ if patience.is_zero() => {}
            Some((_, end)) if *end + TICK >= start => *end = now,
            _ => waited.push_back((start, now)),
        }
        waited.iter().map(|(start, end)| *end - *start).sum()
    }
}

pub fn pending(is_silent: bool) -> super::failure::Failure {
    Cause::Pending.because(if is_silent {
        "GitHub does not answer"
    } else {
        "it is still being fetched"
    })
}
