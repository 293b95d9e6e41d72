//! A Process's diagnostics, as compilers print theirs.

use unicode_width::UnicodeWidthStr;

use crate::markdown::one_line;
use crate::processes::{Diagnostics, without_bom};

/// How much of a long line is shown on each side of the caret.
const CONTEXT_CHARACTERS: usize = 60;

/// With a `source`, each diagnostic is followed by its line and a caret.
pub(super) fn lines(file: &str, diagnostics: &Diagnostics, source: Option<&[u8]>) -> Vec<String> {
    let source = source.map(String::from_utf8_lossy).unwrap_or_default();
    let source: Vec<_> = without_bom(&source).lines().collect();
    let mut lines = Vec::new();
    for (severity, found) in diagnostics.with_severities() {
        let number = found.line.or(found.near_line);
        let position: String =
            [number, found.col].iter().flatten().map(|it| format!(":{it}")).collect();
        let path =
            if found.path.is_empty() { String::new() } else { format!(" at {}", found.path) };
        lines.push(format!(
            "{file}{position}: {severity}: {} [{}{path}]",
            found.message, found.code
        ));
        if let Some(number) = number
            && let Some(line) = source.get(number.wrapping_sub(1))
        {
            let indent = || line.chars().take_while(|it| it.is_whitespace()).count();
            let column = found.col.map_or_else(indent, |col| col.saturating_sub(1));
            let start = column.saturating_sub(CONTEXT_CHARACTERS);
            let part = |count| one_line(line.chars().skip(start).take(count).collect::<String>());
            lines.push(format!("{number:>6} | {}", part(column - start + CONTEXT_CHARACTERS)));
            lines.push(format!("{:6} | {}^", "", " ".repeat(part(column - start).width())));
        }
    }
    lines
}
