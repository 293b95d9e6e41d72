//! Follows a run on stderr: a line for each attempt, and on a terminal what is happening now.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::output::note;
use super::process::route;
use crate::api::Client;
use crate::error::{Code, Result};
use crate::markdown::one_line;
use crate::runs::{Shown, attempt_line, word};

const PAUSE: Duration = Duration::from_millis(50);
/// For a daemon that has died to come back.
const PATIENCE: Duration = Duration::from_secs(5);

/// It shows only on a terminal.
pub(super) fn spinner(message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    let bar = ProgressBar::new_spinner().with_message(message);
    bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

pub(super) fn follow(client: &Client, mut shown: Shown) -> Result<Shown> {
    let id = shown.run.heading.id.clone();
    if shown.run.heading.status.is_active() {
        note(format_args!(
            "Following {id}. After Ctrl-C it goes on; `dsh-vfs run stop {id}` ends it."
        ));
    }
    let finished =
        |shown: &Shown| shown.run.attempts.iter().take_while(|it| it.finished.is_some()).count();
    let (bar, mut told, mut heard) = (spinner(""), finished(&shown), Instant::now());
    loop {
        for attempt in shown.run.attempts.iter().take(finished(&shown)).skip(told) {
            bar.suspend(|| {
                note(attempt_line(attempt));
                attempt.gates.iter().for_each(|verdict| note(format_args!("  {}", verdict.line())));
            });
            told += 1;
        }
        let heading = &shown.run.heading;
        if !heading.status.is_active() {
            bar.finish_and_clear();
            return Ok(shown);
        }
        let said =
            shown.output.as_deref().and_then(|it| it.trim_end().lines().last()).unwrap_or_default();
        let (status, step, tokens) =
            (word(heading.status), &heading.step, heading.usage.total_tokens);
        bar.set_message(one_line(format!("{status}, {step}, {tokens} tokens  {said}")));
        std::thread::sleep(PAUSE);
        match client.get(&route("runs", &id)) {
            Err(error) if error.code == Code::NotMounted && heard.elapsed() < PATIENCE => {}
            answer => (shown, heard) = (answer?, Instant::now()),
        }
    }
}
