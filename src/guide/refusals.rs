//! `errors.md`. A tool shows only an errno, so the reason has to be somewhere an agent can read.

use std::collections::VecDeque;
use std::fmt::Write;

use dsh_vfs_mount::Refusal;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::markdown::{code, one_line};

const KEPT: usize = 50;

#[derive(Default)]
pub struct Refusals(Mutex<VecDeque<(Timestamp, Refusal)>>);

impl Refusals {
    pub fn record(&self, refusal: &Refusal) {
        let mut latest = self.0.lock();
        latest.retain(|(_, earlier)| earlier != refusal);
        latest.truncate(KEPT - 1);
        latest.push_front((Timestamp::now(), refusal.clone()));
    }

    pub fn render(&self) -> String {
        let latest = self.0.lock();
        let mut text = String::from("# Refusals, newest first\n");
        if latest.is_empty() {
            text.push_str("\nNothing has been refused.\n");
        }
        for (time, Refusal { path, reason, details, remedy }) in latest.iter() {
            _ = write!(
                text,
                "\n## {}\n\n- When: {time:.0}\n- Why: {}\n",
                code(path),
                one_line(reason)
            );
            details.iter().for_each(|detail| _ = writeln!(text, "  - {}", one_line(detail)));
            _ = writeln!(text, "- What to do: {}", one_line(remedy));
        }
        text
    }
}
