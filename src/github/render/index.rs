//! A folder's `index.md`.

use std::fmt::Write;

use jiff::Timestamp;

use super::{date, joined, state};
use crate::github::account::{PAGE_SIZE, Source};
use crate::github::address::{Filter, MAX_LIMIT};
use crate::github::failure::Result;
use crate::github::item::PULL_RECORD;
use crate::github::model::{Item, Pull};
use crate::github::names::Kind;
use crate::github::sync::MAX_REVIEW_PAGES;
use crate::markdown::{code, one_line};

impl Filter {
    fn admits(&self, item: &Item, pull: Option<&Pull>) -> bool {
        // A `+` is a space in a URL, and itself in a label such as `c++`.
        let is = |wanted: &str, name: &str| {
            [wanted.to_owned(), wanted.replace('+', " ")]
                .iter()
                .any(|form| form.to_lowercase() == name.to_lowercase())
        };
        (self.state != "merged" || item.merged_at(pull).is_some())
            && self
                .author
                .as_ref()
                .is_none_or(|author| is(author.trim_start_matches('@'), item.user.name()))
            && self
                .label
                .as_ref()
                .is_none_or(|wanted| item.labels.iter().any(|label| is(wanted, &label.name)))
    }

    fn heading(&self) -> String {
        let by = self.author.as_ref().map(|author| format!(", by {}", code(author)));
        let with = self.label.as_ref().map(|label| format!(", with the label {}", code(label)));
        format!("State {}{}{}", self.state, by.unwrap_or_default(), with.unwrap_or_default())
    }
}

fn row(item: &Item, pull: Option<&Pull>) -> String {
    let labels = joined(item.labels.iter().map(|label| &*label.name));
    format!(
        "- #{} {} ({}, {}, {}){}\n",
        item.number,
        one_line(&item.title),
        state(item, pull),
        one_line(item.user.name()),
        date(item.updated_at),
        if labels.is_empty() { labels } else { format!(" [{labels}]") }
    )
}

/// The text, and the last update of any item.
pub fn render(source: &Source, kind: Kind, filter: &Filter) -> Result<(String, Timestamp)> {
    let listed = source.with(|shelf| shelf.listed(kind))?;
    let open = listed.iter().filter(|(_, is_open, _)| *is_open).count();
    let mut text = format!(
        "# {}: {}\n\n{open} open and {} closed are here, each as `<N>.md`. The folder lists every open one, and of the closed \
         those among the repository's {} most recently updated. Any other number opens by name.\n",
        source.repo,
        kind.plural(),
        listed.len() - open,
        source.account.settings.closed_items
    );
    if kind == Kind::Pull {
        text += "A search covers reviews, files and checks only of those that have been read by name.\n";
        if source.progress(kind)?.lacks_old_threads {
            _ = writeln!(
                text,
                "It covers at most the newest {} review comments.",
                MAX_REVIEW_PAGES * PAGE_SIZE
            );
        }
    }
    if !source.account.client.has_token() {
        text += "There is no token, so only public repositories work, with few requests. The user can set GH_TOKEN or log in with gh.\n";
    }
    let mut rows = Vec::new();
    for (number, is_open, _) in &listed {
        if rows.len() > filter.limit {
            break;
        } else if filter.state == "all" || *is_open == (filter.state == "open") {
            let (item, pull) = source
                .with(|shelf| Ok((shelf.item(*number)?, shelf.get(*number, PULL_RECORD)?)))?;
            let item = item.filter(|item| filter.admits(item, pull.as_ref()));
            rows.extend(item.map(|item| row(&item, pull.as_ref())));
        }
    }
    _ = write!(text, "\n## {}, newest first\n\n", filter.heading());
    text.extend(rows.iter().take(filter.limit).map(String::as_str));
    match rows.len() {
        0 => text += "None.\n",
        count if count > filter.limit => {
            _ = writeln!(text, "- and more, past the limit of {}", filter.limit)
        }
        _ => {}
    }
    let states = if kind == Kind::Pull { "closed|merged|all" } else { "closed|all" };
    _ = writeln!(
        text,
        "\nOther lists: `index.md?state={states}&limit={MAX_LIMIT}&author=NAME&label=NAME`"
    );
    Ok((text, listed.iter().map(|(.., updated)| *updated).max().unwrap_or_default()))
}
