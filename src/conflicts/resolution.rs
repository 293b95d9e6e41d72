//! What an agent writes to resolve conflicts, and the bytes that it stands for.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::file::{ConflictedFile, Side};
use super::markers::{self, BOM, Marker, marker, without_bom, without_ending};
use crate::error::{Code, Error, Result};

const TOKENS: [&str; 5] = ["@ours", "@theirs", "@base", "@both", "@delete"];

fn invalid(message: impl Into<String>, hint: &str) -> Error {
    Code::Invalid.because(message).hint(hint)
}

pub fn check_not_empty(content: &[u8]) -> Result<()> {
    match without_bom(content).is_empty() {
        true => Err(invalid(
            "the resolution is empty",
            "Write the text to keep, or a line such as @ours. Write @delete to keep nothing.",
        )),
        false => Ok(()),
    }
}

/// The directives in a write to `all`. `None` if it has none, and so is one content for every conflict.
pub fn directives(content: &[u8]) -> Result<Option<BTreeMap<u64, &[u8]>>> {
    let lines: Vec<_> = without_bom(content)
        .lines()
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty())
        .collect();
    let parts = |line| -> Option<(u64, &[u8])> {
        let line: &[u8] = line;
        let (number, rest) = line.split_at(line.find_byteset(":=")?);
        let number =
            number.strip_prefix(b"#").unwrap_or(number).trim_ascii().to_str().ok()?.parse().ok()?;
        Some((number, rest[1..].trim_ascii()))
    };
    if !lines.iter().any(|line| parts(line).is_some_and(|(_, token)| token.starts_with(b"@"))) {
        // `1: text` alone is far more likely a mistaken directive than text for every conflict.
        if lines.is_empty() || !lines.iter().all(|line| parts(line).is_some()) {
            return Ok(None);
        }
    }
    let mut chosen = BTreeMap::new();
    for line in lines {
        let hint = "Write only lines such as `3: @theirs`. Literal text for one conflict goes into its own block.";
        let directive =
            parts(line).filter(|(_, token)| TOKENS.iter().any(|known| known.as_bytes() == *token));
        let (number, token) = directive
            .ok_or_else(|| invalid(format!("{:?} is not a directive", line.as_bstr()), hint))?;
        if chosen.insert(number, token).is_some() {
            return Err(invalid(
                format!("conflict {number} is given twice"),
                "Give each number once.",
            ));
        }
    }
    Ok(Some(chosen))
}

/// The side that a conflict without blocks is resolved to, or `None` to delete the file.
pub fn whole_choice(content: &[u8]) -> Result<Option<Side>> {
    match without_bom(content).trim_ascii() {
        b"@ours" => Ok(Some(Side::Ours)),
        b"@theirs" => Ok(Some(Side::Theirs)),
        b"@delete" => Ok(None),
        _ => Err(invalid("it is a conflict of the whole file", "Write @ours, @theirs or @delete.")),
    }
}

/// The bytes that take a block's place.
pub fn expand(file: &ConflictedFile, index: usize, content: &[u8]) -> Result<Vec<u8>> {
    let block = &file.blocks[index];
    let ending: &[u8] =
        if file.text[..block.ours.start].ends_with(b"\r\n") { b"\r\n" } else { b"\n" };
    let side = |side| {
        file.side(index, side).ok_or_else(|| {
            invalid(
                "it has no base of its own",
                "Use @ours, @theirs or literal text. base.whole is the whole base file.",
            )
        })
    };
    let (ours, theirs) = (side(Side::Ours)?, side(Side::Theirs)?);
    let is_first = block.whole.start == 0;
    let (mut bytes, mut has_bom) = (Vec::new(), false);
    let mut add = |piece: &[u8], brings_bom: bool| {
        if !(bytes.is_empty() || bytes.ends_with(b"\n") || piece.is_empty()) {
            bytes.extend_from_slice(ending);
        }
        has_bom |= is_first && (brings_bom || piece.starts_with(BOM));
        bytes.extend_from_slice(if is_first { without_bom(piece) } else { piece });
    };
    // A marker that a side already holds is not added by keeping it.
    let check = |lines: &[u8], sizes: &[usize]| {
        let is_marker = |line: &&[u8]| {
            sizes
                .iter()
                .any(|size| marker(line, *size).is_some_and(|kind| kind != Marker::Separator))
        };
        let is_new =
            |line: &&[u8]| !markers::occurs_in(&ours, line) && !markers::occurs_in(&theirs, line);
        match lines.lines_with_terminator().filter(is_marker).find(is_new) {
            Some(line) => Err(invalid(
                format!(
                    "the result would hold the conflict marker {:?}",
                    without_ending(line).as_bstr()
                ),
                "Write only the lines to keep, without the markers.",
            )),
            None => Ok(()),
        }
    };
    for line in without_bom(content).lines_with_terminator().map(without_ending) {
        match line {
            b"@ours" => add(&ours, false),
            b"@theirs" => add(&theirs, false),
            b"@both" => [&ours, &theirs].iter().for_each(|side| add(side, false)),
            b"@delete" if without_bom(content).trim_ascii() == line => {
                add(b"", ours.starts_with(BOM))
            }
            b"@base" => {
                let base = side(Side::Base)?;
                // After a criss-cross merge, the base holds a conflict of its own.
                check(&base, &[file.marker_size, file.marker_size + 2])?;
                add(&base, false);
            }
            literal => {
                check(literal, &[file.marker_size])?;
                add(&[literal, ending].concat(), ours.starts_with(BOM));
            }
        }
    }
    Ok(if has_bom { [BOM, &bytes].concat() } else { bytes })
}
