//! Recovers a block's base from stage 1, for git's default style, which writes none.

use std::time::{Duration, Instant};

use bstr::ByteSlice;
use similar::{Algorithm, DiffOp};

use super::markers::{Block, occurs_in, without_bom, without_ending};

const DIFF_PATIENCE: Duration = Duration::from_secs(2);

/// For each block, the stage 1 lines between its context. `None` where one base region was split
/// over several blocks.
pub fn recover(
    text: &[u8],
    blocks: &[Block],
    [base, ours, theirs]: [&[u8]; 3],
) -> Vec<Option<Vec<u8>>> {
    // The file's lines, with a hole for each block.
    let (mut outline, mut holes, mut end) = (Vec::new(), Vec::new(), 0);
    for block in blocks {
        outline.extend(text[end..block.whole.start].lines_with_terminator().map(Some));
        holes.push(outline.len());
        outline.push(None);
        end = block.whole.end;
    }
    outline.extend(text[end..].lines_with_terminator().map(Some));
    let base: Vec<_> = base.lines_with_terminator().collect();
    let old: Vec<_> = base.iter().map(|line| Some(without_bom(without_ending(line)))).collect();
    let new: Vec<_> =
        outline.iter().map(|line| line.map(|line| without_bom(without_ending(line)))).collect();
    let deadline = Instant::now() + DIFF_PATIENCE;
    let changes =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));
    // A diff that was cut short calls equal lines changed.
    if Instant::now() > deadline {
        return vec![None; blocks.len()];
    }

    let recover_one = |(block, hole): (&Block, &usize)| {
        let at = changes.partition_point(|change| change.new_range().end <= *hole);
        let (mut region, gap) = (changes.get(at)?.old_range(), changes[at].new_range());
        // Lines that both sides added alike are moved out of a block. Anything else here is
        // another block, or what one was resolved to.
        let joined = |lines: &[Option<&[u8]>]| {
            Some(lines.iter().copied().collect::<Option<Vec<_>>>()?.concat())
        };
        let (before, after) =
            (joined(&outline[gap.start..*hole])?, joined(&outline[hole + 1..gap.end])?);
        let is_in = |stage, side: &std::ops::Range<usize>| {
            occurs_in(stage, &[&before, &text[side.clone()], &after].concat())
        };
        if gap.len() > 1 && !(is_in(ours, &block.ours) && is_in(theirs, &block.theirs)) {
            return None;
        }
        // The diff may have matched the context with equal lines inside the region.
        if let [kept @ DiffOp::Equal { .. }, dropped @ DiffOp::Delete { .. }, ..] =
            &changes[at + 1..]
            && old[..dropped.old_range().end].ends_with(&old[kept.old_range()])
        {
            region.end += dropped.old_range().len();
        }
        if let [.., dropped @ DiffOp::Delete { .. }, kept @ DiffOp::Equal { .. }] = &changes[..at]
            && old[dropped.old_range().start..].starts_with(&old[kept.old_range()])
        {
            region.start -= dropped.old_range().len();
        }
        // With `eol=crlf` the stages have other line endings than the file.
        let needs_crlf = text[..block.ours.start].ends_with(b"\r\n") && !ours.contains_str("\r\n");
        let lines = base[region].concat();
        Some(if needs_crlf && !lines.contains_str("\r\n") {
            lines.replace("\n", "\r\n")
        } else {
            lines
        })
    };
    blocks.iter().zip(&holes).map(recover_one).collect()
}
