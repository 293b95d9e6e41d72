//! Our row in DSH's `cordis.patch.yml`. Every other byte of that file stays as it is.

use std::path::{Path, PathBuf};

use serde_yaml::Value;

use super::{Action, Done, PLUGIN};
use crate::error::{Code, Context, Result};
use crate::files;
use crate::state::read_with_bom;

const BOM: &str = "\u{feff}";
/// Ends the line that is ours.
const MARK: &str = " # dsh-vfs setup";
/// An empty list cannot be added to, so it is commented out meanwhile.
const SET_ASIDE: &str = "# before dsh-vfs setup: ";

pub struct Change {
    path: PathBuf,
    before: String,
    after: String,
}

fn rows_in(text: &str) -> Option<usize> {
    match serde_yaml::from_str(text).ok()? {
        Value::Null => Some(0),
        Value::Sequence(rows) => Some(rows.len()),
        _ => None,
    }
}

fn without_ours(text: &str) -> String {
    let is_theirs = |line: &&str| !line.trim_end().ends_with(MARK);
    let theirs: String = text.split_inclusive('\n').filter(is_theirs).collect();
    match rows_in(&theirs) {
        Some(0) => theirs.replacen(SET_ASIDE, "", 1),
        _ => theirs,
    }
}

/// Whether the user has made our row their own, by rewriting it without the mark.
fn loads_the_plugin(text: &str) -> bool {
    let rows: Vec<Value> = serde_yaml::from_str(text).unwrap_or_default();
    let inserted = rows.iter().filter_map(|row| row.get("insert")?.as_sequence());
    inserted.flatten().any(|entry| entry.get("name").is_some_and(|name| name == PLUGIN))
}

fn with_ours(theirs: &str, row: &serde_json::Value) -> Option<String> {
    let count = rows_in(theirs)?;
    let set_aside = |line: &str| {
        if count == 0 && line.trim_start().starts_with('[') {
            format!("{SET_ASIDE}{line}")
        } else {
            line.into()
        }
    };
    let kept: String = theirs.split_inclusive('\n').map(set_aside).collect();
    let newline = if theirs.contains("\r\n") { "\r\n" } else { "\n" };
    let first = theirs.lines().find(|line| line.trim_start().starts_with("- ")).unwrap_or_default();
    let indent = &first[..first.len() - first.trim_start().len()];
    let gap = if kept.is_empty() || kept.ends_with('\n') { "" } else { newline };
    Some(format!("{kept}{gap}{indent}- {row}{MARK}{newline}"))
        .filter(|all| rows_in(all) == Some(count + 1))
}

impl Change {
    /// With no row, ours is taken out.
    pub fn plan(path: &Path, row: Option<serde_json::Value>) -> Result<Self> {
        // It may be a link into the user's dotfiles.
        let (is_link, path) = (path.is_symlink(), path.canonicalize().unwrap_or(path.to_owned()));
        let before = read_with_bom(&path)?.unwrap_or_default();
        let (bom, text) = before.split_at(if before.starts_with(BOM) { BOM.len() } else { 0 });
        let theirs = without_ours(text);
        let is_blank = serde_yaml::from_str(&theirs).is_ok_and(|all: Value| all.is_null());
        let after = match row {
            Some(_) if loads_the_plugin(&theirs) => theirs,
            None if loads_the_plugin(&theirs) => {
                let message = format!("a row of yours in {} loads {PLUGIN}", path.display());
                return Err(Code::Conflict
                    .because(message)
                    .hint("Remove that row first. Nothing was changed."));
            }
            // DSH refuses a file with no list.
            None if is_blank
                && theirs != text
                && (is_link || !theirs.is_empty() || !bom.is_empty()) =>
            {
                format!("[]\n{theirs}")
            }
            None => theirs,
            Some(row) if before.contains(&format!("- {row}{MARK}")) => text.to_owned(),
            Some(row) => with_ours(&theirs, &row).ok_or_else(|| {
                Code::Invalid
                    .because(format!(
                        "{} is not a list with a row on each `- ` line",
                        path.display()
                    ))
                    .hint("Write it that way, or use --no-plugin. Nothing was changed.")
            })?,
        };
        Ok(Self { path, after: format!("{bom}{after}"), before })
    }

    pub fn apply(&self) -> Result<Option<Done>> {
        let action = match &*self.after {
            after if after == self.before && !after.contains(MARK) => return Ok(None),
            after if after == self.before => Ok(Action::Unchanged),
            "" => std::fs::remove_file(&self.path).map(|()| Action::Removed),
            after => files::replace(&self.path, after).map(|()| Action::Wrote),
        };
        let action = action.context(format_args!("write {}", self.path.display()))?;
        Ok(Some(Done { action, path: self.path.clone() }))
    }
}
