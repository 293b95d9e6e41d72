//! `output.md`, `status.json` and `index.md`.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dsh_vfs_mount::Document;
use jiff::Timestamp;
use serde::Serialize;

use super::FOLDER;
use crate::markdown::{code, one_line, shortened};
use crate::session_log::{Header, Log, Usage};
use crate::state::read_text;

pub const INDEX: &str = "index.md";
pub const OUTPUT: &str = "output.md";
pub const STATUS: &str = "status.json";
const MAX_LABEL_CHARACTERS: usize = 200;

pub struct Shown {
    pub output: Document,
    pub status: Document,
    /// Its row of the index, from the time to the label.
    row: String,
}

#[derive(Serialize)]
struct Status<'a> {
    id: &'a str,
    label: Option<&'a str>,
    state: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    parent: Option<&'a str>,
    depth: Option<u64>,
    provider: Option<&'a str>,
    mode: Option<&'a str>,
    cwd: Option<&'a str>,
    turns: u64,
    created_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    usage: Usage,
    files: &'a BTreeSet<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_more_files: bool,
    #[serde(skip_serializing_if = "str::is_empty")]
    partial_output: &'a str,
}

fn timestamp(milliseconds: i64) -> Option<Timestamp> {
    Timestamp::from_millisecond(milliseconds).ok().filter(|_| milliseconds > 0)
}

impl Shown {
    pub fn of(header: &Header, log: &Log) -> Self {
        let (summary, damage) = (log.summary(), log.damage());
        let ending = summary.ending.as_ref();
        let status = Status {
            id: &header.id,
            label: summary.label.as_deref(),
            state: match (damage, ending) {
                (Some(_), _) => "damaged",
                (None, Some(ending)) => &ending.reason,
                (None, None) => "unfinished",
            },
            error: damage.or(ending.and_then(|ending| ending.error.as_deref())),
            parent: header.parent_session.as_deref(),
            depth: header.delegation_depth,
            provider: summary.provider.as_deref(),
            mode: summary.mode.as_deref(),
            cwd: header.cwd.as_deref(),
            turns: summary.turns,
            created_at: timestamp(header.created_at),
            updated_at: timestamp(summary.updated.unwrap_or(header.created_at)),
            ended_at: ending.and_then(|ending| timestamp(ending.time?)),
            usage: summary.usage,
            files: &summary.files,
            has_more_files: summary.has_more_files,
            partial_output: &summary.streamed,
        };
        let document = |text: Arc<str>, time: Option<i64>| {
            let time = timestamp(time.unwrap_or(header.created_at)).map(Timestamp::as_millisecond);
            let since = Duration::from_millis(time.unwrap_or(0).unsigned_abs());
            Document { content: text.into(), modified: SystemTime::UNIX_EPOCH + since }
        };
        let mut said = summary.output();
        if let Some(why) = damage {
            let warning = "> This sub-agent's log is damaged, so its answer may be missing";
            said.text = format!("{warning}: {why}.\n\n{}", said.text).into();
        }
        let label = shortened(status.label.unwrap_or(""), MAX_LABEL_CHARACTERS);
        let started = status.created_at.map_or("no time".into(), |time| format!("{time:.0}"));
        let label = if label.is_empty() { "no label".into() } else { code(label) };
        let json = serde_json::to_string_pretty(&status).unwrap_or_default();
        Self {
            row: format!("{started} {}, {label}", one_line(status.state)),
            output: document(said.text, said.time),
            status: document((json + "\n").into(), summary.updated),
        }
    }
}

/// Takes each sub-agent's time of creation, its path and its files.
pub fn index(
    mut rows: Vec<(i64, &PathBuf, Arc<Shown>)>,
    dsh_home: &Path,
    fault: Option<ErrorKind>,
) -> String {
    let mut text = format!("# Sub-agents: {}\n\n", rows.len());
    let sessions = code(dsh_home.join("sessions"));
    if uses_sqlite(dsh_home) {
        text += "DSH seems to keep its sessions in SQLite, which dsh-vfs does not read.\n\n";
    }
    _ = match fault {
        _ if !rows.is_empty() => writeln!(
            text,
            "Newest first. Each folder has the answer in `{OUTPUT}`, and the rest in `{STATUS}`. \
             A sub-agent that is `unfinished` is still running, or was killed.\n"
        ),
        Some(ErrorKind::NotFound) if !dsh_home.exists() => writeln!(
            text,
            "There is no DSH home at {}. If it is elsewhere, mount again with `DSH_HOME` set.",
            code(dsh_home)
        ),
        Some(kind) if kind != ErrorKind::NotFound => {
            writeln!(text, "{sessions} cannot be read: {kind}.")
        }
        _ => writeln!(
            text,
            "No sub-agent has a log in {sessions}. Only DSH's default JSONL logs are read."
        ),
    };
    rows.sort_unstable_by_key(|(created, path, _)| (Reverse(*created), *path));
    for (_, path, shown) in rows {
        _ = writeln!(text, "- {}: `{FOLDER}/{}/{OUTPUT}`", shown.row, path.display());
    }
    text
}

/// The backend is opt-in: a patch of DSH's configuration names it, and a path for its file.
fn uses_sqlite(dsh_home: &Path) -> bool {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten();
    let profiles = entries(&dsh_home.join("profiles")).map(|profile| profile.path());
    let names_it = |folder: PathBuf| {
        let patch = read_text(&folder.join("cordis.patch.yml")).ok().flatten().unwrap_or_default();
        let mut settings = patch.lines().filter(|line| !line.trim_start().starts_with('#'));
        settings.any(|line| line.contains("session-persistence-sqlite"))
    };
    profiles.chain([dsh_home.to_owned()]).any(names_it)
}
