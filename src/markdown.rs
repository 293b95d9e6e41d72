//! Keeps other people's text from becoming markup, or terminal control.

/// Escapes control characters, so that the text stays on its line.
pub fn one_line(text: impl AsRef<std::ffi::OsStr>) -> String {
    let text = text.as_ref().to_string_lossy();
    if !text.contains(char::is_control) {
        return text.into_owned();
    }
    let mut line = String::new();
    for character in text.chars() {
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}

/// At most this many characters, of which the last says if there were more.
pub fn shortened(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most.saturating_sub(1)).chain(['…']).collect(),
        None => text.into(),
    }
}

/// A number with its noun, whose plural ends in `s`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A table's cell that the text cannot end.
pub fn cell(text: &str) -> String {
    one_line(text.replace('\n', " ").replace('\\', r"\\").replace('|', r"\|"))
}

/// A code span that the text cannot end.
pub fn code(text: impl AsRef<std::ffi::OsStr>) -> String {
    let text = one_line(text);
    let longest_run = longest_backtick_run(&text);
    let (fence, padding) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// A code block that the text cannot end.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(longest_backtick_run(text).max(2) + 1);
    format!("{fence}\n{text}{}{fence}\n", if text.ends_with('\n') { "" } else { "\n" })
}

/// Somebody's prose, after an empty line. It is fenced if a line of it could pass for one of our
/// headings, or could open a block that swallows them.
pub fn passage(text: &str) -> String {
    let clean = |line: &str| line.split('\t').map(one_line).collect::<Vec<_>>().join("\t") + "\n";
    let text: String = text.trim_end().lines().map(clean).collect();
    let is_markup = |line: &str| {
        let line = line.trim_start();
        ["#", "```", "~~~", "<", "="].iter().any(|sign| line.starts_with(sign))
            || !line.is_empty() && line.trim_end().bytes().all(|byte| byte == b'-')
    };
    match text.lines().any(is_markup) {
        true => format!("\n{}", fenced(&text)),
        false if text.is_empty() => text,
        false => format!("\n{text}"),
    }
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

/// A generated file that is as old as what it describes.
pub fn document(text: impl AsRef<[u8]>, modified: jiff::Timestamp) -> dsh_vfs_mount::Document {
    dsh_vfs_mount::Document {
        content: text.as_ref().into(),
        modified: modified.try_into().unwrap_or(std::time::UNIX_EPOCH),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_code_span_holds_backticks_and_line_breaks() {
        assert_eq!(super::code("a"), "`a`");
        assert_eq!(super::code("a``\n# b"), r"``` a``\n# b ```");
    }
}
