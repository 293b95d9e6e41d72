//! What a repository's index and git folder say about a merge.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;

use super::file::{MAX_TEXT_BYTES, Side};
use crate::error::{Code, Result};
use crate::files::{self, Stamp, stamp};
use crate::git::{Repository, path_from, records};

const DEFAULT_MARKER_SIZE: usize = 7;
/// The most of one repository's stages that is held in memory.
const MAX_STAGE_BYTES: u64 = 512 << 20;
const HEADS: [&str; 4] = ["MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];

#[derive(Debug, Clone, Default)]
pub struct Stage {
    pub mode: u32,
    pub object: String,
    /// `None` past the size limits.
    pub text: Option<Arc<[u8]>>,
}

#[derive(Debug, Default)]
pub struct Unmerged {
    /// From the repository's top.
    pub path: PathBuf,
    stages: [Option<Stage>; 3],
    pub marker_size: usize,
    pub merges_as_binary: bool,
    pub has_driver: bool,
}

impl Unmerged {
    pub fn stage(&self, side: Side) -> Option<&Stage> {
        self.stages[side as usize].as_ref()
    }

    pub fn text(&self, side: Side) -> Option<&[u8]> {
        self.stage(side)?.text.as_deref()
    }

    pub fn are_plain_files(&self) -> bool {
        self.stages[1..].iter().flatten().all(|stage| stage.mode & 0o170000 == 0o100000)
    }

    pub fn objects(&self) -> Vec<String> {
        self.stages
            .iter()
            .map(|stage| stage.as_ref().map(|stage| stage.object.clone()).unwrap_or_default())
            .collect()
    }

    /// In the words of `git status`.
    pub fn kind(&self) -> &'static str {
        match self.stages.each_ref().map(Option::is_some) {
            [true, true, true] => "both modified",
            [false, true, true] => "both added",
            [true, true, false] => "deleted by them",
            [true, false, true] => "deleted by us",
            [false, true, false] => "added by us",
            [false, false, true] => "added by them",
            [_, false, false] => "both deleted",
        }
    }
}

#[derive(Debug, Default)]
pub struct Operation {
    pub name: &'static str,
    pub ours: String,
    pub theirs: String,
    /// Tells this merge from the next. Empty where git leaves no mark, as after a stash pop.
    pub key: String,
}

#[derive(Debug, Default)]
pub struct Merge {
    pub operation: Operation,
    pub unmerged: Vec<Arc<Unmerged>>,
}

/// Changes whenever [`Merge::load`] could answer differently.
pub fn stamps(repository: &Repository) -> Vec<Stamp> {
    ["index", "reftable"]
        .iter()
        .chain(&HEADS)
        .map(|name| stamp(&repository.git_folder.join(name)))
        .collect()
}

impl Merge {
    /// None of this runs a command from the repository's config. Only paths below `within` count.
    pub fn load(repository: &Repository, within: &Path, earlier: &Self) -> Result<Self> {
        let listing = repository.git().args(["ls-files", "--unmerged", "-z"]).run()?;
        let mut by_path: BTreeMap<&Path, Unmerged> = BTreeMap::new();
        for (fields, path) in records(&listing).filter_map(|record| record.split_once_str("\t")) {
            let (fields, path) = (fields.to_str_lossy(), path_from(path));
            // An agent can write the index, and git does not check the paths that it reads there.
            let is_plain = path.is_relative()
                && path.iter().all(|name| name != ".." && !name.eq_ignore_ascii_case(".git"));
            if let [mode, object, stage @ ("1" | "2" | "3")] =
                fields.split(' ').collect::<Vec<_>>()[..]
                && is_plain
                && repository.top.join(path).starts_with(within)
            {
                let entry = by_path
                    .entry(path)
                    .or_insert_with(|| Unmerged { path: path.into(), ..Unmerged::default() });
                let mode = u32::from_str_radix(mode, 8).unwrap_or_default();
                entry.stages[usize::from(stage.as_bytes()[0] - b'1')] =
                    Some(Stage { mode, object: object.into(), text: None });
            }
        }
        let mut unmerged: Vec<_> = by_path.into_values().collect();
        let has_mark = HEADS.iter().any(|name| files::exists(&repository.git_folder.join(name)));
        if unmerged.is_empty() && !has_mark {
            return Ok(Self::default());
        }
        load_attributes(repository, &mut unmerged)?;
        load_texts(repository, &mut unmerged, earlier)?;
        let operation = load_operation(repository)?;
        if unmerged.is_empty() && operation.key.is_empty() {
            return Ok(Self::default());
        }
        Ok(Self { operation, unmerged: unmerged.into_iter().map(Arc::new).collect() })
    }
}

fn load_attributes(repository: &Repository, unmerged: &mut [Unmerged]) -> Result<()> {
    let paths = unmerged
        .iter()
        .flat_map(|entry| [entry.path.as_os_str().as_encoded_bytes(), b"\0"].concat());
    let answers = repository
        .git()
        .args(["check-attr", "-z", "--stdin", "conflict-marker-size", "merge"])
        .input(paths.collect())
        .run()?;
    let answers: Vec<_> = answers.split(|&byte| byte == 0).collect();
    for (entry, answer) in unmerged.iter_mut().zip(answers.chunks_exact(6)) {
        entry.marker_size = answer[2]
            .to_str_lossy()
            .parse()
            .ok()
            .filter(|size| (1..=MAX_TEXT_BYTES as usize).contains(size))
            .unwrap_or(DEFAULT_MARKER_SIZE);
        entry.merges_as_binary = matches!(answer[5], b"unset" | b"binary");
        entry.has_driver = !matches!(answer[5], b"unspecified" | b"set" | b"text");
    }
    Ok(())
}

fn lines<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
    names.into_iter().flat_map(|name| [name, "\n"]).collect::<String>().into_bytes()
}

fn load_texts(repository: &Repository, unmerged: &mut [Unmerged], earlier: &Merge) -> Result<()> {
    let known = earlier.unmerged.iter().flat_map(|entry| entry.stages.iter().flatten());
    let mut texts: HashMap<String, Arc<[u8]>> =
        known.filter_map(|stage| Some((stage.object.clone(), stage.text.clone()?))).collect();
    let mut stages: Vec<&mut Stage> =
        unmerged.iter_mut().flat_map(|entry| entry.stages.iter_mut().flatten()).collect();
    let wanted = stages.iter().filter(|stage| stage.mode != 0o160000).map(|stage| &*stage.object);
    let sizes = repository
        .git()
        .args(["cat-file", "--batch-check=%(objectname) %(objectsize)"])
        .input(lines(wanted))
        .text()?;

    let mut total = 0;
    let mut missing: Vec<(&str, u64)> = sizes
        .lines()
        .filter_map(|line| Some((line.split_once(' ')?.0, line.split_once(' ')?.1.parse().ok()?)))
        .collect();
    missing.retain(|(object, size)| {
        total += if *size <= MAX_TEXT_BYTES { *size } else { 0 };
        *size <= MAX_TEXT_BYTES && total <= MAX_STAGE_BYTES && !texts.contains_key(*object)
    });
    let contents = repository
        .git()
        .args(["cat-file", "--batch="])
        .input(lines(missing.iter().map(|(object, _)| *object)))
        .run()?;
    let mut rest = &contents[..];
    // Each comes between an empty heading and a line break.
    for (object, size) in missing {
        let (text, later) = rest
            .split_at_checked(size as usize + 2)
            .ok_or(Code::Failed.because("git cat-file gave too little"))?;
        texts.insert(object.to_owned(), text[1..text.len() - 1].into());
        rest = later;
    }
    stages.iter_mut().for_each(|stage| stage.text = texts.get(&stage.object).cloned());
    Ok(())
}

fn load_operation(repository: &Repository) -> Result<Operation> {
    let heads = repository
        .git()
        .args(["cat-file", "--batch-check=%(objectname)"])
        .input(lines(HEADS))
        .text()?;
    let heads: Vec<_> =
        heads.lines().map(|line| Some(line).filter(|line| !line.contains(' '))).collect();
    let read = |name: &str| {
        files::read_small(&repository.git_folder.join(name))
            .ok()
            .map(|text| text.trim_ascii().to_str_lossy().into_owned())
    };
    let name_of = |commit: &str| {
        let refs = [
            "for-each-ref",
            "--count=1",
            "--format=%(refname:short)",
            "--points-at",
            commit,
            "refs/heads",
            "refs/remotes",
            "refs/tags",
        ];
        let name = repository.git().args(refs).text().ok().filter(|name| !name.is_empty());
        name.unwrap_or_else(|| format!("commit {}", commit.chars().take(12).collect::<String>()))
    };
    let branch = || {
        let name = repository.git().args(["symbolic-ref", "--quiet", "--short", "HEAD"]).answer();
        name.ok().flatten().unwrap_or("the detached HEAD".into())
    };
    let rebase = ["rebase-merge", "rebase-apply"].iter().find_map(|folder| {
        read(&format!("{folder}/onto")).zip(read(&format!("{folder}/head-name")))
    });
    let (name, ours, theirs) = match (&heads[..], rebase) {
        ([Some(other), ..], _) => ("merge", branch(), name_of(other)),
        (_, Some((onto, own))) => {
            ("rebase", name_of(&onto), own.trim_start_matches("refs/heads/").to_owned())
        }
        ([_, _, Some(picked), _], _) => ("cherry-pick", branch(), name_of(picked)),
        ([.., Some(reverted)], _) => {
            ("revert", branch(), format!("the undoing of {}", name_of(reverted)))
        }
        _ if files::exists(&repository.git_folder.join("rebase-apply")) => {
            ("git am", branch(), "the patch".into())
        }
        _ => (
            "stash pop, or another merge that leaves no mark",
            branch(),
            "the stashed or incoming changes".into(),
        ),
    };
    // A finished rebase can leave its mark behind.
    let is_current = |head: &&str| *head != "REBASE_HEAD" || name == "rebase";
    let marks = HEADS.iter().zip(&heads).filter(|(head, _)| is_current(head)).filter_map(
        |(head, commit)| {
            Some(format!(
                "{} {:?}",
                (*commit)?,
                stamp(&repository.git_folder.join(head)).map(|(.., time)| time)
            ))
        },
    );
    Ok(Operation { name, ours, theirs, key: marks.collect() })
}
