//! Numbers for conflicts. While a merge lasts, one never comes to mean another conflict.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::file::ConflictedFile;

const CONTEXT_LINES: usize = 3;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Numbered {
    pub number: u64,
    /// Digests of the block, and of the lines around it.
    text: u64,
    context: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PathNumbers {
    pub objects: Vec<String>,
    /// In the order of the file.
    pub conflicts: Vec<Numbered>,
    /// The version of the file that we resolved it to. That one is no conflict of the whole file.
    pub settled_as: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Numbers {
    pub since: SystemTime,
    pub last: u64,
    /// The merges that they were given out in.
    pub merges: BTreeSet<String>,
    pub paths: BTreeMap<String, PathNumbers>,
    #[serde(skip)]
    pub is_unsaved: bool,
}

impl Default for Numbers {
    fn default() -> Self {
        Self {
            since: SystemTime::now(),
            last: 0,
            merges: BTreeSet::new(),
            paths: BTreeMap::new(),
            is_unsaved: false,
        }
    }
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let sum = parts.into_iter().fold(Sha256::new(), Digest::chain_update).finalize();
    sum[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

pub fn key(real: &std::path::Path) -> String {
    real.as_os_str().as_encoded_bytes().escape_ascii().to_string()
}

/// Changes whenever the working file is written, even with the same bytes.
pub fn version(file: &ConflictedFile) -> u64 {
    digest([format!("{:?}", file.stamp).as_bytes()])
}

fn fingerprints(file: &ConflictedFile, is_settled: bool) -> Vec<Numbered> {
    if file.whole_because.is_some() && !is_settled {
        // A text that was too large to read goes by its attributes.
        let text = if file.text.is_empty() { version(file) } else { digest([&file.text[..]]) };
        return vec![Numbered { number: 0, text, context: 0 }];
    }
    let fingerprint = |block: &super::markers::Block| {
        let before =
            file.text[..block.whole.start].lines_with_terminator().rev().take(CONTEXT_LINES);
        let after = file.text[block.whole.end..].lines_with_terminator().take(CONTEXT_LINES);
        Numbered {
            number: 0,
            text: digest([&file.text[block.whole.clone()]]),
            context: digest(before.chain(after)),
        }
    };
    file.blocks.iter().map(fingerprint).collect()
}

fn group<K: std::hash::Hash + Eq>(
    conflicts: &[Numbered],
    key: impl Fn(&Numbered) -> K,
) -> HashMap<K, Vec<usize>> {
    let mut groups: HashMap<K, Vec<usize>> = HashMap::new();
    conflicts
        .iter()
        .enumerate()
        .for_each(|(index, conflict)| groups.entry(key(conflict)).or_default().push(index));
    groups
}

/// Passes numbers on between conflicts that are alike, where as many are left as there were.
fn carry_over<K: std::hash::Hash + Eq>(
    old: &[Numbered],
    new: &mut [Numbered],
    key: impl Fn(&Numbered) -> K,
) {
    let before = group(old, &key);
    let taken: BTreeSet<_> = new.iter().map(|conflict| conflict.number).collect();
    for (key, now) in group(new, &key) {
        for (was, is) in before
            .get(&key)
            .filter(|before| before.len() == now.len())
            .into_iter()
            .flatten()
            .zip(now)
        {
            if new[is].number == 0 && !taken.contains(&old[*was].number) {
                new[is].number = old[*was].number;
            }
        }
    }
}

impl PathNumbers {
    pub fn has_twins(&self) -> bool {
        group(&self.conflicts, |conflict| conflict.text).len() < self.conflicts.len()
    }
}

impl Numbers {
    /// The numbers of a file's conflicts as it is now.
    pub fn assign(&mut self, file: &ConflictedFile) -> Vec<u64> {
        let (known, objects) =
            (self.paths.entry(key(&file.real)).or_default(), file.entry.objects());
        if known.objects != objects {
            *known = PathNumbers { objects, ..PathNumbers::default() };
        }
        let mut conflicts = fingerprints(file, known.settled_as == Some(version(file)));
        carry_over(&known.conflicts, &mut conflicts, |conflict| (conflict.text, conflict.context));
        carry_over(&known.conflicts, &mut conflicts, |conflict| conflict.text);
        for conflict in conflicts.iter_mut().filter(|conflict| conflict.number == 0) {
            self.last += 1;
            (conflict.number, self.is_unsaved) = (self.last, true);
        }
        known.conflicts = conflicts;
        known.conflicts.iter().map(|conflict| conflict.number).collect()
    }
}
