//! Answers go to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use crate::error::{Context, Error, Result};
use crate::markdown::one_line;

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the answer as JSON, or as the lines that `lines` makes of it.
    pub fn answer<T: Serialize, L: IntoIterator<Item = String>>(
        self,
        answer: &T,
        lines: impl FnOnce(&T) -> L,
    ) -> Result<()> {
        let text: String = match self.json {
            true => serde_json::to_string_pretty(answer).context("print the answer")? + "\n",
            false => lines(answer).into_iter().map(|line| one_line(line) + "\n").collect(),
        };
        print(text.as_bytes())
    }
}

/// A reader that has had enough, such as `head`, is no failure.
pub(super) fn print(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("print the answer"),
    }
}

pub(super) fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", one_line(text.to_string()));
}

pub(super) fn report(error: &Error) {
    note(format_args!("error: {error}"));
    error.details.iter().for_each(|detail| note(format_args!("  {detail}")));
    if let Some(hint) = &error.hint {
        note(format_args!("hint: {hint}"));
    }
}

/// Lines whose columns line up.
pub(super) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
