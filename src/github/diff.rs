//! A pull request's diff: downloaded once for its commits, and cut into files.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::account::{PAGE_SIZE, Source};
use super::client::MAX_REPLY_BYTES;
use super::failure::{Cause, Result};
use super::item::PULL_RECORD;
use super::model::{ChangedFile, Pull};
use super::patch::{self, Section};

pub const DIFF_RECORD: &str = "diff";
/// GitHub lists no more.
const MAX_LISTED_FILES: usize = 3000;
const TRIES_AMID_PUSHES: usize = 3;

/// Which diff is stored.
#[derive(Serialize, Deserialize)]
pub struct DiffCheck {
    pub commits: String,
    pub checked: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outline {
    pub commits: String,
    pub modified: Timestamp,
    pub sections: Vec<Section>,
    /// How it falls short of git's own diff.
    pub cuts: Vec<String>,
}

pub struct Diff {
    pub outline: Outline,
    pub text: Vec<u8>,
}

impl Source {
    pub fn stored_diff(&self, number: u64) -> Result<Option<DiffCheck>> {
        self.with(|shelf| shelf.get(number, DIFF_RECORD))
    }

    /// `None` also once a later push is known.
    pub fn diff_time_left(&self, number: u64) -> Option<Duration> {
        let DiffCheck { commits, checked } = self.stored_diff(number).ok()??;
        let pull = self.with(|shelf| shelf.get::<Pull>(number, PULL_RECORD)).ok()?;
        self.account
            .time_left(checked)
            .filter(|_| pull.is_none_or(|pull| pull.commits() == commits))
    }

    pub fn fetch_diff(&self, number: u64) -> Result<()> {
        let stored = self.stored_diff(number)?.map(|check| check.commits);
        let mut downloaded: Option<Diff> = None;
        // The diff's URL names no commit, so the commits are read before and after it.
        for _ in 0..=TRIES_AMID_PUSHES {
            let checked = Timestamp::now();
            let pull = self.fetch_pull(number)?;
            let commits = pull.commits();
            downloaded.take_if(|diff| diff.outline.commits != commits);
            if downloaded.is_none() && stored.as_ref() != Some(&commits) {
                downloaded = Some(self.download(number, &pull)?);
                continue;
            }
            return self.change(|shelf| {
                if let Some(Diff { outline, text }) = &downloaded {
                    shelf.put_diff(number, outline, text)?;
                }
                shelf.put(number, PULL_RECORD, &pull)?;
                shelf.put(number, DIFF_RECORD, &DiffCheck { commits, checked })
            });
        }
        Err(Cause::Pending.because("commits keep arriving during the download"))
    }

    fn download(&self, number: u64, pull: &Pull) -> Result<Diff> {
        let mut diff = match self.account.client.get_diff(&self.route(format!("/pulls/{number}"))) {
            Ok(reply) => {
                let outline = Outline { sections: patch::split(&reply.body), ..Outline::default() };
                Diff { outline, text: reply.body.into() }
            }
            Err(refusal) if refusal.cause == Cause::Unavailable => {
                let (files, is_oversized) = self.fetch_files(number)?;
                rebuild(&files, cuts(&refusal.message, files.len(), is_oversized, pull))
            }
            Err(failure) => return Err(failure),
        };
        (diff.outline.commits, diff.outline.modified) = (pull.commits(), pull.updated_at);
        Ok(diff)
    }

    /// Also says whether patches were dropped for their size.
    fn fetch_files(&self, number: u64) -> Result<(Vec<ChangedFile>, bool)> {
        let (mut files, mut bytes) = (Vec::new(), 0);
        let mut next = Some(self.route(format!("/pulls/{number}/files?per_page={PAGE_SIZE}")));
        while let Some(target) = next.filter(|_| files.len() < MAX_LISTED_FILES) {
            let reply = self.account.client.get(&target)?;
            let page: Vec<ChangedFile> = reply.json()?;
            next = reply.next.filter(|_| !page.is_empty());
            for mut file in page {
                bytes += file.patch.as_ref().map_or(0, String::len);
                file.patch.take_if(|_| bytes > MAX_REPLY_BYTES);
                files.push(file);
            }
        }
        Ok((files, bytes > MAX_REPLY_BYTES))
    }
}

fn cuts(refusal: &str, listed: usize, is_oversized: bool, pull: &Pull) -> Vec<String> {
    let mut cuts =
        vec![format!("Rebuilt from the list of files, without file modes, since {refusal}")];
    if listed < pull.changed_files {
        cuts.push(format!(
            "GitHub lists only {listed} of the {} changed files",
            pull.changed_files
        ));
    }
    if is_oversized {
        cuts.push(format!("Patches past the first {} MiB are left out", MAX_REPLY_BYTES >> 20));
    }
    cuts
}

/// GitHub's patches are hunks without headers.
fn rebuild(files: &[ChangedFile], cuts: Vec<String>) -> Diff {
    let mut text: String = cuts.iter().map(|cut| format!("# {cut}\n")).collect();
    let mut sections = Vec::new();
    for file in files {
        let start = text.len();
        let old_path = file.previous_filename.as_ref().unwrap_or(&file.filename);
        let [old, new] = [("a/", old_path), ("b/", &file.filename)]
            .map(|(side, path)| patch::quote(&format!("{side}{path}")));
        _ = writeln!(text, "diff --git {old} {new}");
        let (from, to) = (patch::quote(old_path), patch::quote(&file.filename));
        let (kind, header, old, new) = match &*file.status {
            "added" => ("added", "new file mode 100644\n".into(), "/dev/null", &*new),
            "removed" => ("deleted", "deleted file mode 100644\n".into(), &*old, "/dev/null"),
            "renamed" => ("renamed", format!("rename from {from}\nrename to {to}\n"), &*old, &*new),
            "copied" => ("copied", format!("copy from {from}\ncopy to {to}\n"), &*old, &*new),
            _ => ("modified", String::new(), &*old, &*new),
        };
        text += &header;
        match &file.patch {
            Some(hunks) => {
                _ = writeln!(
                    text,
                    "--- {old}\n+++ {new}\n{}",
                    hunks.strip_suffix('\n').unwrap_or(hunks)
                )
            }
            None => text += "# No patch: the file is binary, too large or unchanged\n",
        }
        sections.push(Section {
            range: start..text.len(),
            path: file.filename.clone(),
            old_path: file.previous_filename.clone(),
            kind: kind.into(),
            added: file.additions,
            removed: file.deletions,
            gap: file.patch.is_none().then(|| "no patch".into()),
        });
    }
    Diff { outline: Outline { sections, cuts, ..Outline::default() }, text: text.into_bytes() }
}
