//! The queue of background work on leases. It gives way to creates, which callers wait for.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::record::Record;

/// The longest that a steady stream of creates can hold a chore up.
const MOST_DELAY: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Chore {
    /// Makes a spare, and ready copies of the dependencies.
    Stock,
    Refresh,
    Sift {
        retries: u8,
    },
}

impl Chore {
    fn delay(self) -> Duration {
        Duration::from_millis(match self {
            // The processes that used the lease may still be ending.
            Self::Sift { retries } => 20 << retries,
            // Leases come in bursts, which should have the machine to themselves.
            Self::Stock => 100,
            // Git compares times in whole seconds.
            Self::Refresh => 1100,
        })
    }
}

#[derive(Default)]
pub(super) struct Chores {
    due: Mutex<Vec<(Instant, Chore, String)>>,
    added: Condvar,
    urgent: AtomicUsize,
    /// Held while a chore's git is in a lease, where the sweep would take it for a user.
    pub visiting: Mutex<()>,
}

impl Chores {
    pub fn add_for(&self, record: &Record, chores: impl IntoIterator<Item = Chore>) {
        self.due.lock().extend(
            chores
                .into_iter()
                .map(|chore| (Instant::now() + chore.delay(), chore, record.id.clone())),
        );
        self.added.notify_one();
    }

    pub fn give_way(&self) -> Urgent<'_> {
        self.urgent.fetch_add(1, Ordering::Relaxed);
        Urgent(self)
    }

    pub fn creates_under_way(&self) -> usize {
        self.urgent.load(Ordering::Relaxed)
    }

    /// Waits for the next chore, but not past `limit`.
    pub fn next(&self, limit: Instant) -> Option<(Chore, String)> {
        let mut due = self.due.lock();
        while Instant::now() < limit {
            let delay = if self.creates_under_way() > 0 { MOST_DELAY } else { Duration::ZERO };
            match due
                .iter()
                .map(|(time, ..)| *time + delay)
                .enumerate()
                .min_by_key(|(_, time)| *time)
            {
                Some((index, time)) if time <= Instant::now() => {
                    return Some(due.remove(index)).map(|(_, chore, id)| (chore, id));
                }
                first => drop(
                    self.added
                        .wait_until(&mut due, first.map_or(limit, |(_, time)| time.min(limit))),
                ),
            }
        }
        None
    }
}

/// A create that is under way.
pub(super) struct Urgent<'a>(&'a Chores);

impl Drop for Urgent<'_> {
    fn drop(&mut self) {
        let _due = self.0.due.lock();
        self.0.urgent.fetch_sub(1, Ordering::Relaxed);
        self.0.added.notify_one();
    }
}
