//! Markdown of items, lists and diffs. What people wrote on GitHub stays text in it.

pub mod index;
pub mod item;

use std::fmt::Write;

use jiff::Timestamp;

use super::diff::Outline;
use super::model::{Item, Pull};
use crate::markdown::{code, one_line};

fn date(time: Timestamp) -> impl std::fmt::Display {
    time.strftime("%Y-%m-%d %H:%MZ")
}

fn joined<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    one_line(texts.into_iter().collect::<Vec<_>>().join(", "))
}

fn state(item: &Item, pull: Option<&Pull>) -> String {
    let is_draft =
        item.draft || pull.is_some_and(|pull| pull.draft && pull.updated_at >= item.updated_at);
    one_line(match &*item.state_reason {
        _ if item.merged_at(pull).is_some() => "merged".into(),
        _ if is_draft => format!("{} draft", item.state),
        "" => item.state.clone(),
        reason => format!("{} ({})", item.state, reason.replace('_', " ")),
    })
}

/// One file's line in a list of changes.
fn change(path: &str, old_path: Option<&str>, kind: &str, (added, removed): (u64, u64)) -> String {
    let from = old_path.map(|old| format!(" from {}", code(old))).unwrap_or_default();
    format!("{} {}{from} +{added} -{removed}", code(path), one_line(kind))
}

pub fn diff_index(title: &str, outline: &Outline) -> String {
    let mut text = format!("# Diff of {title}\n\n");
    outline.cuts.iter().for_each(|cut| _ = writeln!(text, "> {cut}.\n"));
    _ = writeln!(
        text,
        "{} files in {}. Beside this file, `all` is the whole diff, and a number or `<path>.diff` is one file's.\n",
        outline.sections.len(),
        one_line(&outline.commits)
    );
    for (index, part) in outline.sections.iter().enumerate() {
        let line =
            change(&part.path, part.old_path.as_deref(), &part.kind, (part.added, part.removed));
        let gap = part.gap.as_ref().map(|gap| format!(" ({gap})")).unwrap_or_default();
        _ = writeln!(text, "{}. {line}{gap}", index + 1);
    }
    text
}
