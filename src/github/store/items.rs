//! Items and their comments in the store.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{Shelf, Sql, from_json, now, time, to_json};
use crate::github::model::{Comment, Item};
use crate::github::names::Kind;

/// What decides whether an item is fetched again.
#[derive(Debug, Clone, Copy)]
pub struct Standing {
    pub kind: Kind,
    pub is_listed: bool,
    pub is_counted: bool,
    pub checked: Timestamp,
}

/// The two sorts of comment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Talk {
    Conversation = 0,
    Review = 1,
}

impl Shelf<'_> {
    pub fn standing(&self, number: u64) -> Sql<Option<Standing>> {
        let sql = "SELECT is_pull, is_listed, is_counted, checked FROM items WHERE repo = ? AND number = ?";
        self.row(sql, (self.repo, number), |row| {
            let (kind, checked) = (Kind::of(row.get(0)?), time(row, 3)?);
            Ok(Standing { kind, is_listed: row.get(1)?, is_counted: row.get(2)?, checked })
        })
    }

    pub fn item(&self, number: u64) -> Sql<Option<Item>> {
        self.row(
            "SELECT json FROM items WHERE repo = ? AND number = ?",
            (self.repo, number),
            from_json,
        )
    }

    /// Keeps the later of two versions, since a sync and a read by name can cross.
    pub fn put_item(&self, item: &Item, is_from_a_list: bool) -> Sql<()> {
        let sql = "INSERT INTO items VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 0, 0, ?9, ?10)
            ON CONFLICT DO UPDATE SET
                is_counted = is_counted AND updated = ?6 AND comments = ?7,
                checked = iif(updated = ?6, checked, 0),
                is_pull = ?3, is_open = ?4, updated = ?6, comments = ?7, json = ?10
            WHERE updated <= ?6";
        let [created, updated] = [item.created_at, item.updated_at].map(Timestamp::as_millisecond);
        let (is_pull, json) = (item.pull_request.is_some(), to_json(item)?);
        let (repo, number) = (self.repo, item.number);
        let values = (
            repo,
            number,
            is_pull,
            item.is_open(),
            created,
            updated,
            item.comments,
            false,
            now(),
            json,
        );
        self.run(sql, values)?;
        let sql =
            "UPDATE items SET is_listed = is_listed OR ?, seen = ? WHERE repo = ? AND number = ?";
        self.run(sql, (is_from_a_list, now(), repo, number)).map(drop)
    }

    pub fn note_checked(&self, number: u64, when: Timestamp) -> Sql<()> {
        let values = (when.as_millisecond(), self.repo, number);
        self.run("UPDATE items SET checked = ? WHERE repo = ? AND number = ?", values).map(drop)
    }

    /// Its row stays for a while, since a search may have listed it and not yet opened it.
    pub fn unlist(&self, number: u64) -> Sql<()> {
        let sql = "UPDATE items SET is_listed = 0, checked = 0 WHERE repo = ? AND number = ?";
        self.run(sql, (self.repo, number)).map(drop)
    }

    pub fn unlist_unseen(&self, since: Timestamp) -> Sql<()> {
        let sql = "UPDATE items SET is_listed = 0, checked = 0 WHERE repo = ? AND is_listed = 1 AND seen < ?";
        self.run(sql, (self.repo, since.as_millisecond())).map(drop)
    }

    pub fn unlist_closed_past(&self, bound: usize) -> Sql<()> {
        let sql = "UPDATE items SET is_listed = 0 WHERE rowid IN (
            SELECT rowid FROM items WHERE repo = ? AND is_listed = 1 AND is_open = 0
            ORDER BY updated DESC, number DESC LIMIT -1 OFFSET ?)";
        self.run(sql, (self.repo, bound)).map(drop)
    }

    /// Each one's number, whether it is open, and its last update. The newest come first.
    pub fn listed(&self, kind: Kind) -> Sql<Vec<(u64, bool, Timestamp)>> {
        let sql = "SELECT number, is_open, updated FROM items INDEXED BY listed
            WHERE repo = ? AND is_listed = 1 AND is_pull = ? ORDER BY number DESC";
        self.rows(sql, (self.repo, kind == Kind::Pull), |row| {
            Ok((row.get(0)?, row.get(1)?, time(row, 2)?))
        })
    }

    pub fn count_open(&self) -> Sql<i64> {
        let sql = "SELECT count(*) FROM items WHERE repo = ? AND is_listed = 1 AND is_open = 1";
        self.row(sql, [self.repo], |row| row.get(0)).map(Option::unwrap_or_default)
    }

    /// When the oldest listed pull request was opened.
    pub fn first_pull_created(&self) -> Sql<Option<Timestamp>> {
        let sql = "SELECT created FROM items WHERE repo = ? AND is_listed = 1 AND is_pull ORDER BY created LIMIT 1";
        self.row(sql, [self.repo], |row| time(row, 0))
    }

    /// The listed pull requests that were opened before a time, and have no record of this name.
    pub fn pulls_lacking(&self, record: &str, before: Timestamp) -> Sql<Vec<u64>> {
        let sql = "SELECT number FROM items WHERE repo = ?1 AND is_listed = 1 AND is_pull AND created < ?2
            AND NOT EXISTS (SELECT 1 FROM records WHERE repo = ?1 AND number = items.number AND name = ?3)";
        self.rows(sql, (self.repo, before.as_millisecond(), record), |row| row.get(0))
    }

    /// The listed items that do not have the comments they should, each with how many it lacks.
    pub fn miscounted(&self) -> Sql<HashMap<u64, i64>> {
        let sql = "SELECT number, comments - (
                SELECT count(*) FROM comments WHERE repo = ?1 AND is_review = 0 AND number = items.number
            ) AS lacking FROM items INDEXED BY listed
            WHERE repo = ?1 AND is_listed = 1 AND NOT is_counted AND lacking != 0";
        self.rows(sql, [self.repo], |row| Ok((row.get(0)?, row.get(1)?))).map(HashMap::from_iter)
    }

    pub fn comments(&self, number: u64, talk: Talk) -> Sql<Vec<Comment>> {
        let sql =
            "SELECT json FROM comments WHERE repo = ? AND is_review = ? AND number = ? ORDER BY id";
        self.rows(sql, (self.repo, talk as u8, number), from_json)
    }

    /// Says whether it is new.
    pub fn put_comment(&self, number: u64, talk: Talk, comment: &Comment) -> Sql<bool> {
        let (updated, json) = (comment.updated_at.as_millisecond(), to_json(comment)?);
        let values = (self.repo, talk as u8, number, comment.id, updated, now(), &json);
        if self.run("INSERT OR IGNORE INTO comments VALUES (?, ?, ?, ?, ?, ?, ?)", values)? > 0 {
            return Ok(true);
        }
        let sql = "UPDATE comments SET updated = max(updated, ?5), seen = ?6, json = iif(updated > ?5, json, ?7)
            WHERE repo = ?1 AND is_review = ?2 AND number = ?3 AND id = ?4";
        self.run(sql, values).map(|_| false)
    }

    /// Takes an item's whole list, as it was asked for at `asked`.
    pub fn replace_comments(
        &self,
        number: u64,
        talk: Talk,
        all: &[Comment],
        asked: Timestamp,
    ) -> Sql<()> {
        let sql =
            "DELETE FROM comments WHERE repo = ? AND is_review = ? AND number = ? AND seen <= ?";
        self.run(sql, (self.repo, talk as u8, number, asked.as_millisecond()))?;
        all.iter().try_for_each(|comment| self.put_comment(number, talk, comment).map(drop))?;
        let sql = "UPDATE items SET is_counted = is_counted OR ? WHERE repo = ? AND number = ?";
        self.run(sql, (talk == Talk::Conversation, self.repo, number)).map(drop)
    }

    /// Drops the comments updated after `reach` that a pass from `start` on did not meet.
    pub fn drop_unseen_comments(&self, talk: Talk, reach: Timestamp, start: Timestamp) -> Sql<()> {
        let sql =
            "DELETE FROM comments WHERE repo = ? AND is_review = ? AND updated > ? AND seen < ?";
        self.run(sql, (self.repo, talk as u8, reach.as_millisecond(), start.as_millisecond()))
            .map(drop)
    }

    pub fn drop_comments(&self, talk: Talk) -> Sql<()> {
        self.run("UPDATE items SET is_counted = 0, checked = 0 WHERE repo = ?", [self.repo])?;
        self.run("DELETE FROM comments WHERE repo = ? AND is_review = ?", (self.repo, talk as u8))
            .map(drop)
    }
}
