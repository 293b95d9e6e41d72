//! Changes single values in a file's text, and leaves every other byte alone.

use std::ops::Range;

use saphyr_parser::Marker;
use serde_json::{Value as Json, json};

use super::analysis::without_bom;
use super::definition::{FLOW_KEYS, target_of};
use super::yaml::{self, Node, Value};
use crate::error::{Code, Error, Result};

struct Editor<'a> {
    text: &'a str,
    /// Where each character starts, and the index of each line's first.
    characters: Vec<usize>,
    line_starts: Vec<usize>,
    splices: Vec<(Range<usize>, String)>,
    /// What the text must mean afterwards.
    expected: Json,
}

fn by_hand() -> Error {
    Code::Invalid
        .because("this file's YAML cannot be changed here without changing something else")
        .hint("Make the change in an editor.")
}

fn meaning(node: &Node<'_>) -> Json {
    match &node.value {
        Value::List(items) => items.iter().map(meaning).collect(),
        Value::Map(pairs) => pairs.iter().map(|pair| (&*pair.key, meaning(&pair.node))).collect(),
        Value::Text(text) => json!(text),
        _ => json!([node.spelled()]),
    }
}

/// A string as YAML, in the quotes of the value that it replaces if it needs none of its own.
fn spelling(value: &str, old: &str) -> String {
    let is_word = value.chars().all(|it| it.is_alphanumeric() || " -_.:".contains(it))
        && value.starts_with(char::is_alphanumeric)
        && !value.ends_with([':', ' '])
        && !value.contains(": ");
    match old.chars().next() {
        Some('\'') if is_word => format!("'{value}'"),
        Some('"') => json!(value).to_string(),
        _ if is_word && yaml::resolve(value, true).is_none() => value.into(),
        _ => json!(value).to_string(),
    }
}

/// A span can take in the comment after a quoted scalar, and the line breaks after a block.
fn length_of_scalar(spanned: &str) -> usize {
    let bytes = spanned.as_bytes();
    let mut at = 1;
    while let (Some(quote @ (b'"' | b'\'')), Some(rest)) = (bytes.first(), bytes.get(at..)) {
        at += match (quote, rest) {
            (b'"', [b'\\', ..]) | (b'\'', [b'\'', b'\'', ..]) => 2,
            _ if rest.first() == Some(quote) => return at + 1,
            _ => 1,
        };
    }
    spanned.trim_end().len()
}

fn edit(
    whole: &str,
    change: impl FnOnce(&mut Editor<'_>, &Node<'_>) -> Result<()>,
) -> Result<String> {
    let text = without_bom(whole);
    let root = yaml::parse(text).ok().flatten().ok_or_else(by_hand)?;
    let characters = text.char_indices().map(|(at, _)| at).collect();
    let breaks = text.chars().zip(1..).filter(|(character, _)| *character == '\n');
    let line_starts = [0].into_iter().chain(breaks.map(|(_, next)| next)).collect();
    let mut editor =
        Editor { text, characters, line_starts, splices: Vec::new(), expected: meaning(&root) };
    change(&mut editor, &root)?;
    // A value that aliases share is changed once.
    editor.splices.sort_by_key(|(range, _)| range.start);
    editor.splices.dedup();
    let (mut edited, mut copied) = (whole[..whole.len() - text.len()].to_owned(), 0);
    for (range, new) in editor.splices {
        edited.extend([text.get(copied..range.start).ok_or_else(by_hand)?, &new]);
        copied = range.end;
    }
    edited += &text[copied..];
    let after = yaml::parse(without_bom(&edited)).ok().flatten().as_ref().map(meaning);
    if after == Some(editor.expected) { Ok(edited) } else { Err(by_hand()) }
}

impl Editor<'_> {
    fn offset(&self, at: Marker) -> usize {
        let start = self.line_starts.get(at.line().wrapping_sub(1));
        start
            .and_then(|start| self.characters.get(start + at.col()))
            .map_or(self.text.len(), |it| *it)
    }

    /// `pointer` is the map's own, as in JSON.
    fn set(&mut self, map: &Node<'_>, pointer: &str, key: &str, value: &str) -> Result<()> {
        let expected = self.expected.pointer_mut(pointer).and_then(Json::as_object_mut);
        expected.ok_or_else(by_hand)?.insert(key.into(), value.into());
        let splice = match map.pairs().iter().find(|pair| pair.key == key) {
            Some(pair) => {
                let span = pair.node.span;
                if span.is_empty() {
                    let after_key = self.offset(pair.key_span.end);
                    let at = after_key + self.text[after_key..].find(':').ok_or_else(by_hand)? + 1;
                    (at..at, format!(" {}", spelling(value, "")))
                } else {
                    let start = self.offset(span.start);
                    let old = self.text.get(start..self.offset(span.end)).ok_or_else(by_hand)?;
                    let header =
                        old.lines().next().filter(|it| it.starts_with(['|', '>'])).unwrap_or("");
                    let comment = header.find(" #").map_or("", |at| &header[at..]);
                    (start..start + length_of_scalar(old), spelling(value, old) + comment)
                }
            }
            None => {
                // Before the second key, which puts a guid below the name.
                let next = map.pairs().get(1).or(map.pairs().first()).ok_or_else(by_hand)?;
                let at = self.offset(next.key_span.start);
                let is_inline = self.text[self.offset(map.span.start)..].starts_with('{');
                let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
                let indent = " ".repeat(next.key_span.start.col());
                let separator = if is_inline { ", ".into() } else { format!("{newline}{indent}") };
                (at..at, format!("{key}: {}{separator}", spelling(value, "")))
            }
        };
        self.splices.push(splice);
        Ok(())
    }
}

/// Sets keys under `process`.
pub fn set_header(text: &str, values: &[(&str, &str)]) -> Result<String> {
    edit(text, |editor, root| {
        let process = root.get("process").ok_or_else(by_hand)?;
        values.iter().try_for_each(|(key, value)| editor.set(process, "/process", key, value))
    })
}

/// Gives a step another id, also in every jump to it.
pub fn rename_step(text: &str, old: &str, new: &str) -> Result<String> {
    if new.is_empty() || target_of(new) != Some(new) {
        return Err(Code::Invalid
            .because(format!("{new:?} cannot be a step's id"))
            .hint("Avoid next, end, break, goto: and outer spaces."));
    }
    edit(text, |editor, root| {
        let phases = root.get("phases").map_or(&[][..], Node::items);
        let steps = phases.iter().enumerate().flat_map(|(outer, phase)| {
            let steps = phase.get("links").map_or(&[][..], Node::items).iter().enumerate();
            steps.map(move |(inner, step)| (format!("/phases/{outer}/links/{inner}"), step))
        });
        let steps: Vec<_> = steps.collect();
        let has_id = |map: &Node<'_>, id| map.get("id").and_then(Node::text) == Some(id);
        if !steps.iter().any(|(_, step)| has_id(step, old)) {
            return Err(Code::NotFound.because(format!("no step has the id {old:?}")));
        }
        if old != new && phases.iter().chain(steps.iter().map(|it| it.1)).any(|it| has_id(it, new))
        {
            return Err(Code::Conflict.because(format!("a step or a phase has the id {new:?}")));
        }
        for (pointer, step) in steps {
            if has_id(step, old) {
                editor.set(step, &pointer, "id", new)?;
            }
            for key in FLOW_KEYS {
                if let Some(value) = step.get(key).and_then(Node::text)
                    && target_of(value) == Some(old)
                    && let Some(prefix) = value.trim().strip_suffix(old)
                {
                    editor.set(step, &pointer, key, &format!("{prefix}{new}"))?;
                }
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::{rename_step, set_header};

    #[test]
    fn a_header_is_set_however_it_is_written() {
        for (before, after) in [
            (
                "process:\n  name: a # c\n  x: 好\n",
                "process:\n  name: 新 # c\n  guid: g\n  x: 好\n",
            ),
            ("\u{feff}process:\r\n  name: 'a'", "\u{feff}process:\r\n  guid: g\r\n  name: '新'"),
            ("process: {好: 1, name: \"a\"}", "process: {好: 1, guid: g, name: \"新\"}"),
            (
                "process:\n  name: 'a''b' # '\n  guid: \"\\\"\" # \"",
                "process:\n  name: '新' # '\n  guid: \"g\" # \"",
            ),
            ("process:\n  guid: # c\n  name: a\n", "process:\n  guid: g # c\n  name: 新\n"),
            (
                "process:\n  name: > # c\n    a\n\n  guid: ~\n",
                "process:\n  name: 新 # c\n\n  guid: g\n",
            ),
        ] {
            assert_eq!(set_header(before, &[("name", "新"), ("guid", "g")]).unwrap(), after);
        }
    }

    #[test]
    fn a_value_stays_text() {
        for value in
            ["007", "1e3", "null", "no", "a: b", "a #b", "[a]", "*a", "a\nb: c", "'", "a, b"]
        {
            for before in ["process:\n  name: a", "process: {name: 'a'}"] {
                let after = set_header(before, &[("name", value)]).unwrap();
                let read: serde_json::Value = serde_yaml::from_str(&after).unwrap();
                assert_eq!(read["process"]["name"], value);
            }
        }
    }

    #[test]
    fn a_shared_value_is_not_changed_for_its_other_users() {
        assert!(set_header("process: {name: &n a, display_name: *n}", &[("name", "b")]).is_err());
    }

    #[test]
    fn a_step_is_renamed_with_its_references_only() {
        let text = |id: &str| {
            format!(
                "phases:\n- id: a\n  links:\n  - id: {id} # a\n    prompt: a\n    on_gate_fail: goto:{id}\n  \
                 - {{id: aa, on_success: \"goto: {id}\", on_rating_fail: {id}, on_gate_fail: aa}}\n"
            )
        };
        assert_eq!(rename_step(&text("a"), "a", "b").unwrap(), text("b"));
        for new in ["aa", "end", "goto:x", " b", ""] {
            assert!(rename_step(&text("a"), "a", new).is_err());
        }
    }
}
