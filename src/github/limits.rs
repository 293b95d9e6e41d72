//! When a host may be asked: its rate limits, and pauses after it could not be reached.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::failure::{Cause, Failure, Result};

/// GitHub allows 900 a minute, and the user's other tools draw on that too.
const REQUESTS_A_MINUTE: usize = 800;
const MINUTE: Duration = Duration::from_secs(60);
/// Quotas are hourly.
const LONGEST_LIMIT: Duration = Duration::from_secs(3600);
const LONGEST_OFFLINE_PAUSE: Duration = Duration::from_secs(16);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Quota {
    pub limit: u64,
    pub remaining: u64,
    pub reset: Timestamp,
}

#[derive(Default)]
pub struct Limits {
    pub quota: Option<Quota>,
    /// By the wall clock, which also runs while the machine sleeps.
    pause: Option<(Timestamp, Failure)>,
    failures_in_a_row: u32,
    sent: VecDeque<Instant>,
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}

fn after(time: Duration) -> Timestamp {
    Timestamp::now().saturating_add(time).unwrap_or(Timestamp::MAX)
}

fn quota(headers: &HeaderMap) -> Option<Quota> {
    let reset = number(headers, "x-ratelimit-reset")
        .and_then(|reset| Timestamp::from_second(reset.try_into().ok()?).ok());
    Some(Quota {
        limit: number(headers, "x-ratelimit-limit").unwrap_or_default(),
        remaining: number(headers, "x-ratelimit-remaining")?,
        reset: reset.unwrap_or(Timestamp::MAX).min(after(LONGEST_LIMIT)),
    })
}

impl Limits {
    pub fn pause(&self) -> Option<&Failure> {
        self.pause.as_ref().filter(|(end, _)| Timestamp::now() < *end).map(|(_, why)| why)
    }

    /// Books a request, and says when it may be sent.
    pub fn book(&mut self) -> Result<Instant> {
        if let Some(why) = self.pause() {
            return Err(why.clone());
        }
        let oldest = (self.sent.len() == REQUESTS_A_MINUTE).then(|| self.sent.pop_front());
        let turn =
            oldest.flatten().map_or(Instant::now(), |sent| Instant::now().max(sent + MINUTE));
        self.sent.push_back(turn);
        Ok(turn)
    }

    fn backoff(&mut self, first: Duration, longest: Duration) -> Timestamp {
        self.failures_in_a_row += 1;
        after((first * (1 << (self.failures_in_a_row - 1).min(10))).min(longest))
    }

    /// Pauses after a failure that every request would meet.
    pub fn note_failure(&mut self, why: Failure) -> Failure {
        if self.pause().is_none() {
            let end = self.backoff(Duration::from_secs(1), LONGEST_OFFLINE_PAUSE);
            self.pause = Some((end, why.clone()));
        }
        why
    }

    /// Takes note of a reply, and fails if it announces a limit. `said` is its message.
    pub fn note_reply(
        &mut self,
        status: StatusCode,
        headers: &HeaderMap,
        said: &str,
    ) -> Result<()> {
        let quota = quota(headers);
        self.quota = quota.or(self.quota);
        let is_refusal = matches!(status.as_u16(), 403 | 429);
        let end = match (number(headers, "retry-after"), quota) {
            (Some(seconds), _) if is_refusal => {
                after(Duration::from_secs(seconds).min(LONGEST_LIMIT))
            }
            (_, Some(Quota { remaining: 0, reset, .. })) if is_refusal => {
                reset.max(after(Duration::from_secs(1)))
            }
            _ if status == 429 || is_refusal && said.to_lowercase().contains("rate limit") => {
                match &self.pause {
                    Some((end, _)) if self.pause().is_some() => (*end).max(after(MINUTE)),
                    _ => self.backoff(MINUTE, LONGEST_LIMIT),
                }
            }
            _ => {
                if status != 401 {
                    self.failures_in_a_row = 0;
                }
                return Ok(());
            }
        };
        let why = Cause::RateLimited.because(format!("GitHub's rate limit holds until {end:.0}"));
        self.pause = Some((end, why.clone()));
        Err(why)
    }

    /// Fails while the rest of the quota should be left to the user's other tools.
    pub fn check_reserve(&self) -> Result<()> {
        match self.quota {
            Some(Quota { limit, remaining, reset })
                if remaining < limit / 10 && Timestamp::now() < reset =>
            {
                Err(Cause::RateLimited.because(format!(
                    "the last tenth of the rate limit is left to other tools until {reset:.0}"
                )))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_past_a_minutes_share_are_put_off() {
        let (mut limits, start) = (Limits::default(), Instant::now());
        let turns: Vec<_> = (0..=REQUESTS_A_MINUTE).map(|_| limits.book().unwrap()).collect();
        assert!(turns[REQUESTS_A_MINUTE - 1] < start + MINUTE);
        assert!(turns[REQUESTS_A_MINUTE] >= start + MINUTE);
    }

    #[test]
    fn a_limit_with_no_end_waits_a_minute_and_then_twice_that() {
        let mut limits = Limits::default();
        for minutes in [1, 2, 4] {
            let start = Timestamp::now();
            let noted = limits.note_reply(StatusCode::TOO_MANY_REQUESTS, &HeaderMap::new(), "");
            assert!(noted.is_err() && limits.book().is_err());
            assert_eq!(limits.pause.take().unwrap().0.duration_since(start).as_mins(), minutes);
        }
    }
}
