//! What an agent writes to resolve conflicts, and the bytes that it stands for.

use std::cell::{Cell, LazyCell};
use std::collections::{BTreeMap, HashSet};

use bstr::ByteSlice;

use super::file::{ConflictedFile, Side};
use super::markers::{BOM, Marker, marker, without_bom, without_ending};
use crate::error::{Code, Error, Result};

const TOKENS: [&str; 5] = ["@ours", "@theirs", "@base", "@both", "@delete"];
/// For one write. Tokens can be repeated, and `all` repeats its content for each conflict.
pub const MAX_EXPANDED_BYTES: usize = 256 << 20;
/// What a line counts for at least, so that many short ones are bounded in time too.
const LINE_BYTES: usize = 32;

fn invalid(message: impl Into<String>, hint: &str) -> Error {
    Code::Invalid.because(message).hint(hint)
}

/// Refuses content that is surely not what its writer meant.
pub fn check_content(content: &[u8]) -> Result<()> {
    let is_heading = |line: &[u8]| {
        let parts = line.strip_prefix(b"## ").and_then(|rest| rest.split_once_str(": `"));
        parts.is_some_and(|(number, rest)| {
            number.iter().all(u8::is_ascii_digit) && rest.contains_str("`, lines ")
        })
    };
    Err(if without_bom(content).is_empty() {
        invalid(
            "the resolution is empty",
            "Write the text to keep, or a line such as @ours. Write @delete to keep nothing.",
        )
    } else if content.contains(&0) {
        invalid("the resolution holds NUL bytes, as UTF-16 does", "Save it as UTF-8.")
    } else if content.lines().any(is_heading) {
        invalid(
            "the resolution is an edited copy of `all`",
            "Edit each conflict's own block, or write lines such as `3: @theirs`.",
        )
    } else {
        return Ok(());
    })
}

fn is_token(line: &[u8]) -> bool {
    TOKENS.iter().any(|token| token.as_bytes() == line.trim_ascii_end())
}

/// The token that a word is, or is one typing slip away from.
fn token_near(word: &[u8]) -> Option<&'static str> {
    let is_near = |token: &&str| match word.starts_with(b"@") {
        true => {
            word.len().abs_diff(token.len()) <= 1
                && strsim::osa_distance(&word.to_str_lossy().to_lowercase(), token) <= 1
        }
        false => word.eq_ignore_ascii_case(&token.as_bytes()[1..]),
    };
    TOKENS.into_iter().find(is_near)
}

/// Refuses content that has nothing but tokens and slips for them. A line that a side holds is no slip.
fn check_for_slips(content: &[u8], is_held: impl Fn(&[u8]) -> bool) -> Result<()> {
    let lines = || without_bom(content).lines().filter(|line| !line.trim_ascii().is_empty());
    let meant = |line: &[u8]| {
        let mut words = line.trim_ascii_end().split_str(" ").map(token_near);
        words.next()?.filter(|_| words.all(|word| word.is_some()))
    };
    if lines().all(|line| meant(line).is_some())
        && let Some(line) = lines().find(|line| !is_token(line) && !is_held(line))
        && let Some(token) = meant(line)
    {
        return Err(invalid(
            format!("{:?} may be a token or literal text", line.as_bstr()),
            &format!(
                "Write {token} on a line of its own for the token. For that text, edit the file itself."
            ),
        ));
    }
    Ok(())
}

/// Whether a line names conflicts by number and ends in a token, however it is punctuated.
fn looks_like_a_directive(line: &[u8]) -> bool {
    let Some((numbers, word)) = line.trim_ascii().rsplit_once_str("@") else { return false };
    numbers.iter().any(u8::is_ascii_digit)
        && !numbers.iter().any(u8::is_ascii_alphabetic)
        && TOKENS.iter().any(|token| word.eq_ignore_ascii_case(&token.as_bytes()[1..]))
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
    if !lines.iter().any(|line| {
        looks_like_a_directive(line)
            || parts(line).is_some_and(|(_, token)| token.starts_with(b"@"))
    }) {
        // `1: text` alone is far more likely a mistaken directive than text for every conflict.
        if lines.is_empty() || !lines.iter().all(|line| parts(line).is_some()) {
            return Ok(None);
        }
    }
    let mut chosen = BTreeMap::new();
    for line in lines {
        let hint = "Write only lines such as `3: @theirs`. Literal text for one conflict goes into its own block.";
        let directive = parts(line).filter(|(_, token)| is_token(token));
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

/// The bytes that take a block's place. They are taken out of `room`.
pub fn expand(
    file: &ConflictedFile,
    index: usize,
    content: &[u8],
    room: &Cell<usize>,
) -> Result<Vec<u8>> {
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
        let too_large = || {
            let message = format!("the resolutions come to over {} MiB", MAX_EXPANDED_BYTES >> 20);
            invalid(message, "Resolve fewer conflicts at once, or edit the file itself.")
        };
        room.set(room.get().checked_sub(piece.len().max(LINE_BYTES)).ok_or_else(too_large)?);
        if !(bytes.is_empty() || bytes.ends_with(b"\n") || piece.is_empty()) {
            bytes.extend_from_slice(ending);
        }
        has_bom |= is_first && (brings_bom || piece.starts_with(BOM));
        bytes.extend_from_slice(if is_first { without_bom(piece) } else { piece });
        Ok(())
    };
    let held = LazyCell::new(|| {
        let lines = [&ours, &theirs].map(|side| without_bom(side).lines_with_terminator());
        lines.into_iter().flatten().map(without_ending).collect::<HashSet<_>>()
    });
    check_for_slips(content, |line| held.contains(line))?;
    // A marker that a side already holds is not added by keeping it.
    let check = |lines: &[u8], sizes: &[usize]| {
        let is_marker = |line: &&[u8]| {
            sizes
                .iter()
                .any(|size| marker(line, *size).is_some_and(|kind| kind != Marker::Separator))
        };
        let is_new = |line: &&[u8]| !held.contains(without_ending(line));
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
    // After a rename onto an added file, a side holds a conflict of its own, with longer markers.
    let keep = |side: &[u8]| {
        let is_opener = |line| marker(line, file.marker_size + 1) == Some(Marker::Opener);
        match file.entry.stage(Side::Base).is_none() && side.lines_with_terminator().any(is_opener)
        {
            true => Err(invalid(
                "that side holds conflict markers of its own",
                "Write the lines to keep as literal text.",
            )),
            false => Ok(()),
        }
    };
    let separator = vec![b'='; file.marker_size];
    let (first, second) = (&file.text[block.ours.clone()], &file.text[block.theirs.clone()]);
    if without_bom(content).lines().eq(first.lines().chain([&separator[..]]).chain(second.lines()))
    {
        return Err(invalid(
            "the result would hold the conflict marker between the sides",
            "Remove that line too, or write @both.",
        ));
    } else if without_bom(content).trim_ascii().lines().all(looks_like_a_directive)
        && !content.trim_ascii().is_empty()
    {
        return Err(invalid(
            "a numbered directive is for `all`",
            "Write just the token, such as @theirs.",
        ));
    }
    let content =
        if without_bom(content).trim_ascii() == b"@delete" { b"@delete" } else { content };
    for line in without_bom(content).lines_with_terminator().map(without_ending) {
        // An indented token is literal, but spaces after one cannot be seen.
        match if is_token(line) { line.trim_ascii_end() } else { line } {
            b"@ours" => keep(&ours).and_then(|()| add(&ours, false))?,
            b"@theirs" => keep(&theirs).and_then(|()| add(&theirs, false))?,
            b"@both" => [&ours, &theirs]
                .iter()
                .try_for_each(|side| keep(side).and_then(|()| add(side, false)))?,
            b"@delete" if content == b"@delete" => add(b"", ours.starts_with(BOM))?,
            b"@base" => {
                let base = side(Side::Base)?;
                // After a criss-cross merge, the base holds a conflict of its own.
                check(&base, &[file.marker_size, file.marker_size + 2])?;
                add(&base, false)?;
            }
            literal => {
                check(literal, &[file.marker_size])?;
                add(&[literal, ending].concat(), ours.starts_with(BOM))?;
            }
        }
    }
    Ok(if has_bom { [BOM, &bytes].concat() } else { bytes })
}
