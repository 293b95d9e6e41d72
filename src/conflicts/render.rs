//! The documents about conflicts. All are UTF-8, so that DSH can read them whatever the files hold.

use std::fmt::Write;
use std::path::Path;

use bstr::ByteSlice;

use super::FOLDER;
use super::board::{Board, Listed, Watched};
use super::file::Side;
use crate::checkouts::Checkout;
use crate::markdown::{code, fenced, one_line};

const CONTEXT_LINES: usize = 5;
const WHOLE_HELP: &str = "Write @ours, @theirs or @delete. A side that lacks the file deletes it.";
const HELP: &str = "To resolve conflict N, read `N/block` (or `conflict://N`) and write the lines to keep in its place. \
A line that is just `@ours`, `@theirs`, `@base` or `@both` stands for that side. `N/ours`, `N/theirs`, `N/base` and \
`N/info.md` tell more. `all` (or `conflict://*`) takes one text for every conflict, or lines such as `3: @theirs`. \
Nothing is staged: run `git add` afterwards.";

fn name(checkout: &Checkout, listed: &Listed) -> String {
    code(listed.file.real.strip_prefix(checkout.view.real()).unwrap_or(&listed.file.real))
}

fn place(listed: &Listed, index: usize) -> String {
    match (listed.file.blocks.get(index), &listed.file.whole_because) {
        (Some(block), _) => format!("lines {}-{}", block.lines.0, block.lines.1),
        (None, because) => {
            format!("the whole file, because {}", because.as_deref().unwrap_or_default())
        }
    }
}

fn sides(Watched { merge, .. }: &Watched) -> String {
    let (ours, theirs) = (code(&merge.operation.ours), code(&merge.operation.theirs));
    let (swap_ours, swap_theirs) = match merge.operation.name {
        "rebase" => (", which you are rebasing onto", ", your own work: a rebase swaps the sides"),
        _ => ("", ""),
    };
    format!(
        "- Operation: {}\n- ours: {ours}{swap_ours}\n- theirs: {theirs}{swap_theirs}\n",
        merge.operation.name
    )
}

pub fn counts(board: &Board) -> String {
    let files = board.files.values().filter(|listed| !listed.numbers.is_empty()).count();
    format!(
        "{} left in {files} of {} unmerged files",
        board.all_numbers().count(),
        board.files.len()
    )
}

pub fn file_summary(checkout: &Checkout, listed: &Listed) -> String {
    let mut text = format!("### {} ({})\n\n", name(checkout, listed), listed.file.entry.kind());
    for (index, number) in listed.numbers.iter().enumerate() {
        _ = writeln!(text, "- {number}: {}", place(listed, index));
    }
    text
}

pub fn index(checkout: &Checkout, board: &Board) -> String {
    let mut text = format!("# Conflicts in {}\n\n", checkout.name);
    match board.files.is_empty() {
        true if !board.failures.is_empty() => {}
        true => text.push_str("There are no conflicts.\n"),
        false => _ = writeln!(text, "{}.\n\n{HELP}", counts(board)),
    }
    for (top, watched) in
        board.repositories.iter().filter(|(_, watched)| !watched.merge.operation.name.is_empty())
    {
        let inside = top.strip_prefix(checkout.view.real()).unwrap_or(top);
        _ = write!(
            text,
            "\n## In {}\n\n{}",
            code(checkout.at.iter().chain(inside).collect::<std::path::PathBuf>()),
            sides(watched)
        );
        let (ready, left): (Vec<_>, Vec<_>) = board
            .files
            .values()
            .filter(|listed| listed.top == *top)
            .partition(|listed| listed.numbers.is_empty());
        left.iter().for_each(|listed| _ = write!(text, "\n{}", file_summary(checkout, listed)));
        if !ready.is_empty() {
            text.push_str("\n### Ready for `git add`\n\n");
            ready.iter().for_each(|listed| _ = writeln!(text, "- {}", name(checkout, listed)));
        }
    }
    board
        .failures
        .iter()
        .for_each(|failure| _ = writeln!(text, "\nNot examined: {}", one_line(failure)));
    text
}

/// The block with its markers. For a whole file, what there is to choose from.
pub fn block(checkout: &Checkout, listed: &Listed, index: usize) -> Vec<u8> {
    match listed.file.blocks.get(index) {
        Some(block) => listed.file.text[block.whole.clone()].to_vec(),
        None => format!(
            "{} ({}): {}.\n{WHOLE_HELP}\n",
            name(checkout, listed),
            listed.file.entry.kind(),
            place(listed, index)
        )
        .into_bytes(),
    }
}

pub fn all(checkout: &Checkout, board: &Board) -> String {
    let mut text = String::new();
    for listed in board.files.values() {
        for (index, number) in listed.numbers.iter().enumerate() {
            let block = block(checkout, listed, index);
            _ = writeln!(
                text,
                "## {number}: {}, {}\n{}",
                name(checkout, listed),
                place(listed, index),
                block.to_str_lossy()
            );
        }
    }
    if text.is_empty() { "There are no conflicts.\n".into() } else { text }
}

pub fn info(checkout: &Checkout, board: &Board, listed: &Listed, index: usize) -> String {
    let (file, number) = (&listed.file, listed.numbers[index]);
    let in_tree =
        checkout.at.join(file.real.strip_prefix(checkout.view.real()).unwrap_or(&file.real));
    let mut text = format!(
        "# Conflict {number}\n\n- File: {} ({})\n- Place: {}\n",
        code(in_tree),
        file.entry.kind(),
        place(listed, index)
    );
    text.extend(board.repositories.get(&listed.top).map(sides));
    let folder = code(Path::new(FOLDER).join(&checkout.name).join(number.to_string()));
    _ = writeln!(
        text,
        "\n{folder} also has `ours.whole`, `theirs.whole` and `base.whole`, where that side has the file."
    );
    let Some(block) = file.blocks.get(index) else { return format!("{text}\n{WHOLE_HELP}\n") };
    if file.side(index, Side::Base).is_none() {
        text.push_str(
            "This block has no base of its own, so `base` is absent and `@base` is refused.\n",
        );
    }
    let mut before: Vec<_> =
        file.text[..block.whole.start].lines_with_terminator().rev().take(CONTEXT_LINES).collect();
    before.reverse();
    let after: Vec<_> =
        file.text[block.whole.end..].lines_with_terminator().take(CONTEXT_LINES).collect();
    for (title, lines) in
        [("Before", before), ("After", after)].iter().filter(|(_, lines)| !lines.is_empty())
    {
        _ = write!(text, "\n## {title} the block\n\n{}", fenced(&lines.concat().to_str_lossy()));
    }
    text
}
