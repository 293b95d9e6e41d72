//! `errors.md`. A tool shows only an errno, so the reason has to be somewhere an agent can read.

use std::collections::VecDeque;
use std::fmt::Write;
use std::path::Path;

use dsh_vfs_mount::Refusal;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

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

    pub fn as_json(&self, mountpoint: &Path) -> Vec<Value> {
        let describe = |(time, Refusal { path, reason, details, remedy }): &(
            Timestamp,
            Refusal,
        )| {
            let (path, details) =
                (mountpoint.join(path), details.iter().map(one_line).collect::<Vec<_>>());
            json!({"time": time, "path": path.to_string_lossy(), "reason": one_line(reason), "details": details, "remedy": remedy})
        };
        self.0.lock().iter().map(describe).collect()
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
