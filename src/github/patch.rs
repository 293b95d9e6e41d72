//! Git's unified diff, as far as needed to cut it into files.

use std::fmt::Write;
use std::ops::Range;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

const HEADER: &[u8] = b"diff --git ";
const ESCAPES: [(u8, u8); 7] =
    [(b'a', 7), (b'b', 8), (b't', 9), (b'n', 10), (b'v', 11), (b'f', 12), (b'r', 13)];

/// One file's part of a diff.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    pub range: Range<usize>,
    pub path: String,
    pub old_path: Option<String>,
    pub kind: String,
    pub added: u64,
    pub removed: u64,
    /// Why it has no lines.
    pub gap: Option<String>,
}

/// A line of a hunk starts with a sign, so it is never taken for a header.
pub fn split(text: &[u8]) -> Vec<Section> {
    let (mut sections, mut offset, mut is_in_hunks) = (Vec::<Section>::new(), 0, false);
    for whole in text.lines_with_terminator() {
        let line = whole.strip_suffix(b"\n").unwrap_or(whole);
        if let Some(paths) = line.strip_prefix(HEADER) {
            // Without a rename, which has lines of its own, the two halves name one path.
            let path = unquote(&paths[paths.len().div_ceil(2)..]);
            let path = path.strip_prefix("b/").unwrap_or(&path).to_owned();
            sections.push(Section {
                range: offset..offset,
                path,
                kind: "modified".into(),
                ..Section::default()
            });
            is_in_hunks = false;
        }
        offset += whole.len();
        let Some(section) = sections.last_mut() else { continue };
        section.range.end = offset;
        match line.first() {
            Some(b'@') => is_in_hunks = true,
            Some(b'+') if is_in_hunks => section.added += 1,
            Some(b'-') if is_in_hunks => section.removed += 1,
            _ if is_in_hunks => {}
            _ => section.read_header(line),
        }
    }
    sections
}

impl Section {
    fn read_header(&mut self, line: &[u8]) {
        match line.splitn_str(3, " ").collect::<Vec<_>>()[..] {
            [b"new", b"file", _] => self.kind = "added".into(),
            [b"deleted", b"file", _] => self.kind = "deleted".into(),
            [b"rename" | b"copy", b"from", path] => self.old_path = Some(unquote(path)),
            [b"rename", b"to", path] => (self.kind, self.path) = ("renamed".into(), unquote(path)),
            [b"copy", b"to", path] => (self.kind, self.path) = ("copied".into(), unquote(path)),
            [b"Binary", b"files", _] | [b"GIT", b"binary", _] => self.gap = Some("binary".into()),
            _ => {}
        }
    }
}

fn unquote(text: &[u8]) -> String {
    let Some(mut rest) = text.strip_prefix(b"\"").and_then(|text| text.strip_suffix(b"\"")) else {
        return text.to_str_lossy().into_owned();
    };
    let mut bytes = Vec::new();
    loop {
        let (byte, later) = match rest {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', later @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), later)
            }
            [b'\\', sign, later @ ..] => (
                ESCAPES.iter().find(|escape| escape.0 == *sign).map_or(*sign, |escape| escape.1),
                later,
            ),
            [byte, later @ ..] => (*byte, later),
            [] => return bytes.to_str_lossy().into_owned(),
        };
        bytes.push(byte);
        rest = later;
    }
}

/// A path as git accepts it in a header.
pub fn quote(path: &str) -> String {
    let is_special = |sign: char| sign.is_ascii_control() || matches!(sign, '"' | '\\');
    if !path.contains(is_special) {
        return path.into();
    }
    let mut quoted = String::from('"');
    for sign in path.chars() {
        match is_special(sign) {
            true => _ = write!(quoted, "\\{:03o}", u32::from(sign)),
            false => quoted.push(sign),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_path_survives_a_header(path in "(?s)[ -~\t\n\u{e9}\u{4e2d}]{1,20}") {
            let [old, new] = ["a/", "b/"].map(|side| super::quote(&format!("{side}{path}")));
            let sections = super::split(format!("diff --git {old} {new}\n").as_bytes());
            prop_assert_eq!(&sections[0].path, &path);
        }

        #[test]
        fn sections_cover_any_text_after_the_first_header(rest in "(diff --git |rename to |\"|\\\\|[0-9@+ \n-]){0,40}") {
            let text = format!("diff --git {rest}");
            let parts: String = super::split(text.as_bytes()).into_iter().map(|part| &text[part.range]).collect();
            prop_assert_eq!(parts, text);
        }
    }
}
