//! One issue or pull request.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use jiff::Timestamp;

use super::{change, date, joined, state};
use crate::github::item::{DETAIL_RECORD, PULL_RECORD};
use crate::github::model::{Branch, Comment, Detail, Item, Pull, Review};
use crate::github::names::Repo;
use crate::github::store::{Shelf, Talk};
use crate::markdown::{code, one_line, passage};

/// Everything that the store has of one item.
pub struct Whole {
    pub item: Item,
    comments: Vec<Comment>,
    has_all_comments: bool,
    pull: Option<Pull>,
    detail: Option<Detail>,
    threads: Vec<Comment>,
}

impl Whole {
    pub fn load(shelf: &Shelf<'_>, number: u64) -> rusqlite::Result<Option<Self>> {
        let Some(item) = shelf.item(number)? else { return Ok(None) };
        let comments = shelf.comments(number, Talk::Conversation)?;
        let has_all_comments = comments.len() >= item.comments
            || shelf.standing(number)?.is_some_and(|standing| standing.is_counted);
        let mut whole = Self {
            item,
            comments,
            has_all_comments,
            pull: None,
            detail: None,
            threads: Vec::new(),
        };
        if whole.item.pull_request.is_some() {
            whole.pull = shelf.get(number, PULL_RECORD)?;
            whole.detail = shelf.get(number, DETAIL_RECORD)?;
            whole.threads = shelf.comments(number, Talk::Review)?;
        }
        Ok(Some(whole))
    }

    /// `folder` is the repository's, as an absolute path.
    pub fn render(&self, repo: &Repo, folder: &Path, with_comments: bool) -> String {
        let Self { item, detail, .. } = self;
        let mut text = format!("# {repo}#{}: {}\n\n", item.number, one_line(&item.title));
        self.write_facts(&mut text, folder);
        match detail {
            None if item.pull_request.is_some() => {
                text +=
                    "\n> Read this file by name for its merge state, files, checks and reviews.\n";
            }
            Some(detail) if detail.as_of < item.updated_at => {
                text += "\n> Its merge state, files, checks and reviews are old. Read this file by name for the latest.\n";
            }
            _ => {}
        }
        text += &passage(&item.body);
        if let Some(detail) = detail {
            write_files(&mut text, detail);
            write_checks(&mut text, detail.checks.as_deref());
        }
        if with_comments {
            detail.iter().for_each(|detail| write_reviews(&mut text, detail.reviews.as_deref()));
            self.write_threads(&mut text);
            self.write_comments(&mut text);
        }
        text
    }

    fn write_facts(&self, text: &mut String, folder: &Path) {
        let (item, pull) = (&self.item, self.pull.as_ref());
        let mut fact = |name: &str, value: String| {
            if !value.is_empty() {
                _ = writeln!(text, "- {name}: {value}");
            }
        };
        let dated =
            |time: Option<Timestamp>| time.map(|time| date(time).to_string()).unwrap_or_default();
        fact("State", state(item, pull));
        fact("Author", one_line(item.user.name()));
        fact("Created", dated(Some(item.created_at)));
        fact("Updated", dated(Some(item.updated_at)));
        match item.merged_at(pull) {
            Some(time) => fact("Merged", dated(Some(time))),
            None => fact("Closed", dated(item.closed_at.filter(|_| !item.is_open()))),
        }
        fact("Labels", joined(item.labels.iter().map(|label| &*label.name)));
        fact("Assignees", joined(item.assignees.iter().map(|user| user.name())));
        fact("Milestone", joined(item.milestone.iter().map(|milestone| &*milestone.title)));
        if let Some(Pull { head, base, .. }) = pull {
            let owner =
                |branch: &Branch| branch.label.split_once(':').map(|(owner, _)| owner.to_owned());
            let is_from_a_fork = owner(head).is_some() && owner(head) != owner(base);
            let name = if is_from_a_fork { &head.label } else { &head.r#ref };
            let commit: String = head.sha.chars().take(12).collect();
            fact(
                "Branches",
                format!("{} at {} into {}", code(name), one_line(commit), code(&base.r#ref)),
            );
        }
        if let Some(detail) = self.detail.as_ref().filter(|_| item.is_open()) {
            fact("Merge state", one_line(&detail.pull.mergeable_state));
        }
        if item.pull_request.is_some() {
            fact("Diff", code(folder.join(format!("{}/diff/index.md", item.number))));
        }
        fact("URL", one_line(&item.html_url));
    }

    fn write_comments(&self, text: &mut String) {
        if !self.has_all_comments {
            let (have, all) = (self.comments.len(), self.item.comments);
            _ = write!(
                text,
                "\n## Comments\n\n> Incomplete: {have} of {all} are fetched so far.\n"
            );
        } else if !self.comments.is_empty() {
            *text += "\n## Comments\n";
        }
        self.comments.iter().for_each(|comment| write_comment(text, "###", comment));
    }

    fn write_threads(&self, text: &mut String) {
        // A reply names its thread's first comment, and here also counts if it names a later one.
        let mut first_of = BTreeMap::new();
        let mut threads = BTreeMap::<u64, Vec<&Comment>>::new();
        for comment in &self.threads {
            let parent = comment.in_reply_to_id.unwrap_or(comment.id);
            let first = first_of.get(&parent).copied().unwrap_or(parent);
            first_of.insert(comment.id, first);
            threads.entry(first).or_default().push(comment);
        }
        let mut threads: Vec<_> =
            threads.values().filter_map(|thread| Some((*thread.first()?, thread))).collect();
        threads.sort_by_key(|(first, _)| (&first.path, first.line.or(first.original_line)));
        let resolved = self.detail.as_ref().and_then(|detail| detail.resolved.as_ref());
        if !threads.is_empty() {
            *text += "\n## Review threads\n";
            if resolved.is_none() {
                *text += "\n> Which of these are resolved is not known.\n";
            }
        }
        for (first, thread) in threads {
            let line = first.line.or(first.original_line).map(|line| format!(":{line}"));
            let is_resolved =
                resolved.map(|ids| thread.iter().any(|comment| ids.contains(&comment.id)));
            let notes = [
                is_resolved.map(|is_resolved| if is_resolved { "resolved" } else { "unresolved" }),
                (first.line.is_none() && line.is_some()).then_some("outdated"),
                (first.side == "LEFT").then_some("old side"),
            ];
            let notes: String = notes.iter().flatten().map(|note| format!(", {note}")).collect();
            _ = writeln!(
                text,
                "\n### {}{notes}",
                code(format!("{}{}", first.path, line.unwrap_or_default()))
            );
            thread.iter().for_each(|comment| write_comment(text, "####", comment));
        }
    }
}

fn write_comment(text: &mut String, level: &str, Comment { user, created_at, body, .. }: &Comment) {
    _ = write!(
        text,
        "\n{level} {}, {}\n{}",
        one_line(user.name()),
        date(*created_at),
        passage(body)
    );
}

const WITHHELD: &str = "> GitHub would not give them.\n";

fn write_files(text: &mut String, Detail { pull, files, .. }: &Detail) {
    _ = write!(
        text,
        "\n## Files: {}, +{} -{}\n\n",
        pull.changed_files, pull.additions, pull.deletions
    );
    let Some(files) = files else { return *text += WITHHELD };
    for file in files {
        let counts = (file.additions, file.deletions);
        _ = writeln!(
            text,
            "- {}",
            change(&file.filename, file.previous_filename.as_deref(), &file.status, counts)
        );
    }
    if files.len() < pull.changed_files {
        _ = writeln!(text, "- and {} more: see the diff", pull.changed_files - files.len());
    }
}

fn write_checks(text: &mut String, checks: Option<&[(String, String)]>) {
    *text += "\n## Checks\n\n";
    let Some(checks) = checks else { return *text += WITHHELD };
    let mut by_outcome = BTreeMap::<&str, Vec<&str>>::new();
    checks.iter().for_each(|(outcome, name)| by_outcome.entry(outcome).or_default().push(name));
    if by_outcome.is_empty() {
        *text += "None.\n";
    }
    for (outcome, names) in by_outcome {
        _ = writeln!(text, "- {}: {}", one_line(outcome), joined(names));
    }
}

fn write_reviews(text: &mut String, reviews: Option<&[Review]>) {
    let Some(reviews) = reviews else { return *text += &format!("\n## Reviews\n\n{WITHHELD}") };
    // Each reply in a thread makes an empty review.
    let telling =
        reviews.iter().filter(|review| review.state != "COMMENTED" || !review.body.is_empty());
    for (index, Review { user, state, submitted_at, body }) in telling.enumerate() {
        let verdict = one_line(state.to_lowercase().replace('_', " "));
        let when = submitted_at.map(|time| format!(", {}", date(time))).unwrap_or_default();
        *text += if index == 0 { "\n## Reviews\n" } else { "" };
        _ = write!(text, "\n### {}{when}: {verdict}\n{}", one_line(user.name()), passage(body));
    }
}
