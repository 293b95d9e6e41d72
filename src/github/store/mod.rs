//! One token's cache on disk: a SQLite file, so that a page and the note of how far a sync has
//! come are stored together or not at all.

mod items;
mod room;

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::items::{Standing, Talk};
use super::failure::{Cause, Failure, Result};
use crate::state::create_private_folder;

const VERSION: u32 = 1;
const FILES_FOR_A_HOST: usize = 3;
const PAGE_BYTES: u64 = 4096;

/// Numbers every state of every store, so that what is rendered from one is known to be current.
static REVISIONS: AtomicU64 = AtomicU64::new(0);

pub struct Store {
    pub path: PathBuf,
    connection: Mutex<Connection>,
    most_bytes: u64,
    revision: AtomicU64,
    is_damaged: AtomicBool,
}

/// One repository's part of the store.
pub struct Shelf<'a> {
    connection: &'a Connection,
    repo: &'a str,
}

type Sql<T> = rusqlite::Result<T>;

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn time(row: &Row<'_>, column: usize) -> Sql<Timestamp> {
    Ok(Timestamp::from_millisecond(row.get(column)?).unwrap_or_default())
}

fn to_json(value: &impl Serialize) -> Sql<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

/// From the first column.
fn from_json<T: DeserializeOwned>(row: &Row<'_>) -> Sql<T> {
    serde_json::from_slice(row.get_ref(0)?.as_bytes()?)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

/// The stores in a folder, each with its host.
pub fn files(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some((name.strip_suffix(".sqlite")?.rsplit_once('-')?.0.to_owned(), entry.path()))
    })
}

pub fn delete(path: &Path) {
    for extension in ["sqlite", "sqlite-wal", "sqlite-shm"] {
        _ = fs::remove_file(path.with_extension(extension));
    }
}

fn connect(
    path: &Path,
    most_bytes: u64,
) -> std::result::Result<Connection, Box<dyn std::error::Error>> {
    // SQLite gives its other files the mode of this one. The time says which token is the latest.
    File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)?
        .set_modified(std::time::SystemTime::now())?;
    let connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(64);
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => connection.execute_batch(include_str!("schema.sql"))?,
        VERSION => {}
        other => return Err(format!("it has format version {other}").into()),
    }
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;
         PRAGMA journal_size_limit = 4194304; PRAGMA max_page_count = {}",
        (most_bytes / PAGE_BYTES).max(1)
    ))?;
    Ok(connection)
}

impl Store {
    pub fn open(folder: &Path, host: &str, identity: &str, most_bytes: u64) -> Result<Self> {
        create_private_folder(folder).map_err(|error| Cause::Cache.because(error.message))?;
        let path = folder.join(format!("{host}-{identity}.sqlite"));
        let connection = connect(&path, most_bytes).or_else(|error| {
            tracing::warn!(path = %path.display(), %error, "starting this cache afresh");
            delete(&path);
            connect(&path, most_bytes)
        });
        let connection = connection
            .map_err(|error| Cause::Cache.because(format!("cannot open the cache: {error}")))?;
        let mut others: Vec<_> =
            files(folder).filter(|file| file.0 == host && file.1 != path).collect();
        others.sort_by_key(|(_, path)| path.metadata().and_then(|found| found.modified()).ok());
        others.iter().rev().skip(FILES_FOR_A_HOST - 1).for_each(|(_, path)| delete(path));
        Ok(Self {
            path,
            connection: Mutex::new(connection),
            most_bytes,
            revision: REVISIONS.fetch_add(1, Ordering::Relaxed).into(),
            is_damaged: false.into(),
        })
    }

    pub fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    /// Reads, or writes a record that no document shows.
    pub fn with<T>(&self, repo: &str, work: impl FnOnce(&Shelf<'_>) -> Sql<T>) -> Result<T> {
        work(&Shelf { connection: &self.connection.lock(), repo })
            .map_err(|error| self.failure(&error))
    }

    /// Changes what documents show, whole or not at all.
    pub fn change<T>(&self, repo: &str, work: impl FnOnce(&Shelf<'_>) -> Sql<T>) -> Result<T> {
        self.with(repo, |shelf| {
            let transaction = shelf.connection.unchecked_transaction()?;
            let outcome = work(shelf)?;
            transaction.commit()?;
            self.revision.store(REVISIONS.fetch_add(1, Ordering::Relaxed), Ordering::Release);
            Ok(outcome)
        })
    }

    fn failure(&self, error: &rusqlite::Error) -> Failure {
        let is_damaged = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => {
                return Cause::Cache.because("the disk is full, or github.cache_size is too small");
            }
            Some(code) => matches!(code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase),
            None => matches!(error, rusqlite::Error::FromSqlConversionFailure(..)),
        };
        self.is_damaged.fetch_or(is_damaged, Ordering::Relaxed);
        Cause::Cache.because(format!("the cache failed: {error}"))
    }

    /// The repositories that have been fetched from.
    pub fn repos(&self) -> Result<Vec<String>> {
        self.with("", |shelf| shelf.rows("SELECT DISTINCT repo FROM records", [], |row| row.get(0)))
    }
}

impl Shelf<'_> {
    fn run(&self, sql: &str, values: impl Params) -> Sql<usize> {
        self.connection.prepare_cached(sql)?.execute(values)
    }

    fn row<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: fn(&Row<'_>) -> Sql<T>,
    ) -> Sql<Option<T>> {
        self.connection.prepare_cached(sql)?.query_row(values, read).optional()
    }

    fn rows<T>(&self, sql: &str, values: impl Params, read: fn(&Row<'_>) -> Sql<T>) -> Sql<Vec<T>> {
        self.connection.prepare_cached(sql)?.query_map(values, read)?.collect()
    }

    /// A record of an item, or with number 0 of the repository.
    pub fn get<T: DeserializeOwned>(&self, number: u64, name: &str) -> Sql<Option<T>> {
        let sql = "SELECT json FROM records WHERE repo = ? AND number = ? AND name = ?";
        self.row(sql, (self.repo, number, name), from_json)
    }

    pub fn put(&self, number: u64, name: &str, value: &impl Serialize) -> Sql<()> {
        let values = (self.repo, number, name, now(), to_json(value)?);
        self.run("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", values).map(drop)
    }

    pub fn diff<T: DeserializeOwned>(&self, number: u64) -> Sql<Option<(T, Vec<u8>)>> {
        let sql = "SELECT json, text FROM diffs WHERE repo = ? AND number = ?";
        self.row(sql, (self.repo, number), |row| Ok((from_json(row)?, row.get(1)?)))
    }

    pub fn put_diff(&self, number: u64, outline: &impl Serialize, text: &[u8]) -> Sql<()> {
        let values = (self.repo, number, now(), to_json(outline)?, text);
        self.run("REPLACE INTO diffs VALUES (?, ?, ?, ?, ?)", values).map(drop)
    }
}
