//! Collects the samples, and prints medians and ratios as a Markdown table.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use crate::contenders::Contender;

#[derive(Default)]
pub struct Results {
    rows: Vec<(&'static str, BTreeMap<Contender, Vec<Duration>>)>,
    answers: HashMap<&'static str, u64>,
    /// The daemon's bytes when idle, and its further bytes for each file.
    memory: Vec<(u64, u64)>,
    /// How long each outside change took to show.
    pub lags: Vec<Duration>,
}

pub fn median<T: Ord + Copy>(samples: impl IntoIterator<Item = T>) -> Option<T> {
    let mut samples: Vec<T> = samples.into_iter().collect();
    samples.sort();
    samples.get(samples.len() / 2).copied()
}

pub fn milliseconds(time: Duration) -> String {
    let digits = if time < Duration::from_millis(1) { 2 } else { 1 };
    format!("{:.digits$}", time.as_secs_f64() * 1e3)
}

impl Results {
    pub fn add_time(&mut self, row: &'static str, contender: Contender, time: Duration) {
        if self.rows.iter().all(|(name, _)| *name != row) {
            self.rows.push((row, BTreeMap::new()));
        }
        let (_, times) = self.rows.iter_mut().find(|(name, _)| *name == row).unwrap();
        times.entry(contender).or_default().push(time);
    }

    pub fn check_answer(&mut self, row: &'static str, contender: Contender, answer: u64) {
        let first = *self.answers.entry(row).or_insert(answer);
        assert_eq!(first, answer, "{} gave another answer to {row:?}", contender.name());
    }

    pub fn add_memory(&mut self, idle: u64, per_file: u64) {
        self.memory.push((idle, per_file));
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = Contender::available().map(Contender::name).collect();
        writeln!(f, "| ms | {} | dsh-vfs ÷ native | best peer ÷ dsh-vfs |", names.join(" | "))?;
        writeln!(f, "|---|{}", "--:|".repeat(names.len() + 2))?;
        for (row, times) in &self.rows {
            let ms = |contender| {
                Some(median(times.get(&contender)?.iter().copied())?.as_secs_f64() * 1e3)
            };
            let cell = |value: Option<f64>, digits| {
                value.map_or(String::new(), |value| format!("{value:.digits$}"))
            };
            let cells: Vec<_> =
                Contender::available().map(|contender| cell(ms(contender), 1)).collect();
            let peer = [Contender::Bindfs, Contender::Mergerfs]
                .into_iter()
                .filter_map(ms)
                .reduce(f64::min);
            let ratio = |over: Option<f64>, under: Option<f64>| {
                cell(over.zip(under).map(|(a, b)| a / b), 2)
            };
            let (ours, native) = (ms(Contender::Ours), ms(Contender::Native));
            writeln!(
                f,
                "| {row} | {} | {} | {} |",
                cells.join(" | "),
                ratio(ours, native),
                ratio(peer, ours)
            )?;
        }
        let mut lags = self.lags.clone();
        lags.sort();
        if let [Some(half), Some(most)] =
            [50, 99].map(|percent| lags.get(lags.len() * percent / 100))
        {
            let count = lags.len();
            writeln!(
                f,
                "\nLag of stat and listings over {count} outside changes: {half:.2?} at p50, {most:.2?} at p99"
            )?;
        }
        let (idle, per_file) = (self.memory.iter().map(|m| m.0), self.memory.iter().map(|m| m.1));
        match median(idle).zip(median(per_file)) {
            Some((idle, per_file)) => write!(
                f,
                "\nDaemon memory: {:.1} MB idle, and {per_file} bytes more for each file",
                idle as f64 / 1e6
            ),
            None => Ok(()),
        }
    }
}
