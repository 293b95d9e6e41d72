//! Keeps the store within its size.

use jiff::Timestamp;

use super::{PAGE_BYTES, Shelf, Sql, Store};
use crate::github::diff::DIFF_RECORD;
use crate::github::failure::Result;

const TABLES: [&str; 4] = ["items", "comments", "records", "diffs"];

impl Shelf<'_> {
    /// Drops the unlisted items that were last seen before a time, and what belonged to them.
    pub fn drop_unlisted(&self, before: Timestamp) -> Sql<()> {
        let values = (self.repo, before.as_millisecond());
        self.run("DELETE FROM items WHERE repo = ? AND is_listed = 0 AND seen < ?", values)?;
        // A diff and its record go together, when room is needed.
        for (table, kept) in
            [("comments", "0".into()), ("records", format!("name = '{DIFF_RECORD}'"))]
        {
            let sql = format!(
                "DELETE FROM {table} WHERE repo = ?1 AND number > 0 AND seen < ?2 AND NOT {kept}
                 AND number NOT IN (SELECT number FROM items WHERE repo = ?1)"
            );
            self.run(&sql, values)?;
        }
        Ok(())
    }

    fn used_bytes(&self) -> Sql<u64> {
        let sql =
            "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count";
        Ok(self.row(sql, [], |row| row.get::<_, u64>(0))?.unwrap_or(0) * PAGE_BYTES)
    }
}

impl Store {
    /// Frees a quarter of the store if it can, from repositories that nothing is fetching into.
    pub fn make_room(&self, is_busy: impl Fn(&str) -> bool) -> Result<()> {
        let is_crowded = |shelf: &Shelf<'_>| Sql::Ok(shelf.used_bytes()? > self.most_bytes / 4 * 3);
        if !self.with("", is_crowded)? {
            return Ok(());
        }
        self.change("", |shelf| {
            let sql = "SELECT repo, number FROM diffs ORDER BY seen";
            let diffs =
                shelf.rows(sql, [], |row| Ok((row.get::<_, String>(0)?, row.get::<_, u64>(1)?)))?;
            for (repo, number) in diffs {
                if is_crowded(shelf)? {
                    shelf
                        .run("DELETE FROM diffs WHERE repo = ? AND number = ?", (&repo, number))?;
                    let sql = "DELETE FROM records WHERE repo = ? AND number = ? AND name = ?";
                    shelf.run(sql, (&repo, number, DIFF_RECORD))?;
                }
            }
            let sql = "SELECT repo FROM records GROUP BY repo ORDER BY max(seen)";
            for repo in shelf.rows(sql, [], |row| row.get::<_, String>(0))? {
                if is_crowded(shelf)? && !is_busy(&repo) {
                    for table in TABLES {
                        shelf.run(&format!("DELETE FROM {table} WHERE repo = ?"), [&repo])?;
                    }
                }
            }
            shelf.rows("PRAGMA incremental_vacuum", [], |_| Ok(())).map(drop)
        })
    }
}
