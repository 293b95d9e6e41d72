//! Finds conflict blocks in a file's bytes. Where markers alone are not clear, the stages decide.

use std::ops::Range;

use bstr::ByteSlice;

pub const BOM: &[u8] = b"\xef\xbb\xbf";
/// How many marker-like lines after an opener are tried as parts of its block.
const MAX_CANDIDATES: usize = 24;
/// The most bytes of the stages that are searched for one file's unclear blocks.
pub const SEARCH_BUDGET: usize = 1 << 30;
/// What a search counts for, however short it is.
const SEARCH_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    Opener,
    Base,
    Separator,
    Closer,
}

/// Ranges of bytes in the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Block {
    pub whole: Range<usize>,
    pub ours: Range<usize>,
    pub base: Option<Range<usize>>,
    pub theirs: Range<usize>,
    /// The lines of the opener and the closer, counted from 1.
    pub lines: (usize, usize),
}

#[derive(Debug, Default)]
pub struct Parsed {
    pub blocks: Vec<Block>,
    /// Some markers make no block, or more than one.
    pub is_unclear: bool,
}

pub fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BOM).unwrap_or(bytes)
}

pub fn marker(line: &[u8], size: usize) -> Option<Marker> {
    let (run, label) = without_ending(line).split_at_checked(size)?;
    let kind = match run.first()? {
        b'<' => Marker::Opener,
        b'|' => Marker::Base,
        b'=' => Marker::Separator,
        b'>' => Marker::Closer,
        _ => return None,
    };
    let is_labelled_right = label.is_empty() || kind != Marker::Separator && label[0] == b' ';
    (is_labelled_right && run.iter().all(|byte| *byte == run[0])).then_some(kind)
}

/// Lines in a form that compares equal across line endings and a BOM, each between two `\n`.
fn comparable(bytes: &[u8]) -> Vec<u8> {
    let mut plain = vec![b'\n'];
    for line in without_bom(bytes).lines_with_terminator() {
        plain.extend_from_slice(without_ending(line));
        plain.push(b'\n');
    }
    plain
}

pub fn occurs_in(stage: &[u8], lines: &[u8]) -> bool {
    comparable(stage).contains_str(comparable(lines))
}

struct Found {
    kind: Marker,
    bytes: Range<usize>,
    line: usize,
}

fn find_markers(text: &[u8], size: usize) -> Vec<Found> {
    let (mut end, mut found) = (text.len() - without_bom(text).len(), Vec::new());
    for (line, bytes) in (1..).zip(without_bom(text).lines_with_terminator()) {
        end += bytes.len();
        found.extend(marker(bytes, size).map(|kind| Found {
            kind,
            bytes: end - bytes.len()..end,
            line,
        }));
    }
    found
}

/// Each way to make a block of the first marker and some of those after it.
fn readings(markers: &[Found]) -> Vec<Block> {
    let of_kind =
        |kind, within: Range<usize>| within.filter(move |index| markers[*index].kind == kind);
    let (opener, mut blocks) = (&markers[0], Vec::new());
    for closer in of_kind(Marker::Closer, 1..markers.len()) {
        for separator in of_kind(Marker::Separator, 1..closer) {
            for base in of_kind(Marker::Base, 1..separator).map(Some).chain([None]) {
                let (base, separator, closer) = (
                    base.map(|base| &markers[base].bytes),
                    &markers[separator].bytes,
                    &markers[closer],
                );
                blocks.push(Block {
                    whole: opener.bytes.start..closer.bytes.end,
                    ours: opener.bytes.end..base.unwrap_or(separator).start,
                    base: base.map(|base| base.end..separator.start),
                    theirs: separator.end..closer.bytes.start,
                    lines: (opener.line, closer.line),
                });
            }
        }
    }
    blocks
}

/// The block that the first markers make, if they come in just the usual order.
fn plain_reading(markers: &[Found]) -> Option<Block> {
    let kinds: Vec<_> = markers.iter().take(4).map(|found| found.kind).collect();
    let count = match kinds[..] {
        [_, Marker::Separator, Marker::Closer, ..] => 3,
        [_, Marker::Base, Marker::Separator, Marker::Closer] => 4,
        _ => return None,
    };
    readings(&markers[..count]).into_iter().next()
}

struct Stages {
    sides: [Vec<u8>; 2],
    budget: std::cell::Cell<usize>,
}

impl Stages {
    fn has(&self, side: usize, lines: &[&[u8]]) -> bool {
        let lines: Vec<_> = lines.iter().map(|part| without_bom(part)).collect();
        let cost = self.sides[side].len() + lines.iter().map(|part| part.len()).sum::<usize>();
        self.budget.set(self.budget.get().saturating_sub(cost + SEARCH_BYTES));
        self.budget.get() > 0 && self.sides[side].contains_str(comparable(&lines.concat()))
    }

    /// Whether these lines were committed, and so are no markers of this merge.
    fn is_content(&self, lines: &[u8]) -> bool {
        self.has(0, &[lines]) || self.has(1, &[lines])
    }

    fn has_with_a_neighbour(&self, text: &[u8], line: &Range<usize>) -> bool {
        let before = without_bom(&text[..line.start]).lines_with_terminator().next_back();
        let after = text[line.end..].lines_with_terminator().next();
        before.is_some_and(|before| self.is_content(&text[line.start - before.len()..line.end]))
            || after.is_some_and(|after| self.is_content(&text[line.start..line.end + after.len()]))
    }

    fn fits(&self, text: &[u8], block: &Block, with_context: bool) -> bool {
        self.fitting_sides(text, block, with_context).all(|fits| fits)
    }

    fn fitting_sides(
        &self,
        text: &[u8],
        block: &Block,
        with_context: bool,
    ) -> impl Iterator<Item = bool> {
        let before =
            text[..block.whole.start].lines_with_terminator().next_back().filter(|_| with_context);
        let after = text[block.whole.end..].lines_with_terminator().next().filter(|_| with_context);
        let has = |side, range: &Range<usize>| {
            self.has(
                side,
                &[before.unwrap_or_default(), &text[range.clone()], after.unwrap_or_default()],
            )
        };
        [has(0, &block.ours), has(1, &block.theirs)].into_iter()
    }
}

/// Without stages, only blocks whose markers come in the usual order are found.
pub fn parse(text: &[u8], size: usize, stages: Option<[&[u8]; 2]>, base: &[u8]) -> Parsed {
    let markers = find_markers(text, size);
    let sides = stages.unwrap_or_default();
    let has_lookalikes = sides
        .iter()
        .chain([&base])
        .any(|side| find_markers(side, size).iter().any(|found| found.kind != Marker::Separator));
    let stages = std::cell::LazyCell::new(|| Stages {
        sides: sides.map(comparable),
        budget: SEARCH_BUDGET.into(),
    });

    let mut parsed = Parsed::default();
    for (index, opener) in
        markers.iter().enumerate().filter(|(_, found)| found.kind == Marker::Opener)
    {
        if parsed.blocks.last().is_some_and(|block| opener.bytes.start < block.whole.end) {
            continue;
        }
        let ahead = &markers[index..markers.len().min(index + MAX_CANDIDATES)];
        let plain = plain_reading(ahead);
        if !has_lookalikes && plain.is_some() {
            parsed.blocks.extend(plain);
            continue;
        }
        let mut fitting = readings(ahead);
        fitting.retain(|block| {
            stages.fits(text, block, false) && !stages.is_content(&text[block.whole.clone()])
        });
        let was_ambiguous = fitting.len() > 1;
        if was_ambiguous {
            fitting.retain(|block| stages.fits(text, block, true));
        }
        match fitting.len() {
            1 => parsed.blocks.extend(fitting),
            // Someone has edited a side.
            0 if !was_ambiguous
                && plain
                    .as_ref()
                    .is_some_and(|block| !stages.is_content(&text[block.whole.clone()])) =>
            {
                parsed.blocks.extend(plain)
            }
            0 if !was_ambiguous && stages.is_content(&text[opener.bytes.clone()]) => {}
            _ => parsed.is_unclear = true,
        }
        // Committed lines that look like markers can combine, with each other or with a real block.
        let is_taken = parsed.blocks.last().is_some_and(|it| it.whole.start == opener.bytes.start);
        parsed.is_unclear |= is_taken && stages.has_with_a_neighbour(text, &opener.bytes);
        if stages.budget.get() == 0 {
            return Parsed { is_unclear: true, ..parsed };
        }
    }
    let is_stray = |closer: &Found| {
        let next = parsed.blocks.partition_point(|block| block.whole.end < closer.bytes.end);
        parsed.blocks.get(next).is_none_or(|block| block.whole.start > closer.bytes.start)
            && !stages.is_content(&text[closer.bytes.clone()])
    };
    parsed.is_unclear |= markers.iter().filter(|found| found.kind == Marker::Closer).any(is_stray);
    parsed
}

/// The length of the first opener that neither side holds. A merge can change the size that the
/// attributes give, after git has written markers of the old one.
pub fn size_in_use(text: &[u8], sides: [&[u8]; 2]) -> Option<usize> {
    let size_of = |line: &[u8]| {
        let size = line.iter().take_while(|byte| **byte == b'<').count();
        (size >= 3 && marker(line, size) == Some(Marker::Opener)).then_some(size)
    };
    let openers =
        without_bom(text).lines_with_terminator().filter_map(|line| Some((size_of(line)?, line)));
    let is_new = |line| !sides.iter().any(|side| occurs_in(side, line));
    openers.take(MAX_CANDIDATES).find_map(|(size, line)| is_new(line).then_some(size))
}

/// Whether the lines next to a block are those next to at least one of its sides in the stages.
pub fn has_original_context(text: &[u8], block: &Block, sides: [&[u8]; 2]) -> bool {
    let stages = Stages { sides: sides.map(comparable), budget: SEARCH_BUDGET.into() };
    stages.fitting_sides(text, block, true).any(|fits| fits)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{Block, parse, size_in_use};

    const LINES: &str = "((<{7}|\\|{7}|={7}|>{7})( x)?\n|([a-d]\n){1,4}){0,8}";

    fn merge(sides: &[String; 3], flags: &[&str]) -> Vec<u8> {
        let (folder, names) = (tempfile::tempdir().unwrap(), ["ours", "base", "theirs"]);
        for (name, side) in names.iter().zip(sides) {
            std::fs::write(folder.path().join(name), side).unwrap();
        }
        let mut git = Command::new("git");
        git.current_dir(&folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["merge-file", "--stdout"]).args(flags).args(names).output().unwrap().stdout
    }

    fn keeping_ours(text: &[u8], blocks: &[Block]) -> Vec<u8> {
        let mut text = text.to_vec();
        for block in blocks.iter().rev() {
            text.drain(block.ours.end..block.whole.end);
            text.drain(block.whole.start..block.ours.start);
        }
        text
    }

    #[test]
    fn committed_markers_that_combine_are_no_block() {
        for sides in [
            ["<<<<<<<\n|||||||\na\n", "a\nb\n", "a\nc\n"],
            ["b\nd\n=======\n>>>>>>>\n", "a\nb\nd\n", "b\n<<<<<<<\nd\n"],
        ] {
            let stages = Some([sides[0].as_bytes(), sides[2].as_bytes()]);
            assert!(
                parse(&merge(&sides.map(String::from), &[]), 7, stages, sides[1].as_bytes())
                    .is_unclear
            );
        }
    }

    #[test]
    fn markers_in_the_base_alone_stay_in_the_base() {
        let sides = ["", "=======\n>>>>>>>\n<<<<<<<\na\n", "a\n"];
        let (text, [ours, base, theirs]) =
            (merge(&sides.map(String::from), &["--diff3"]), sides.map(str::as_bytes));
        let blocks = parse(&text, 7, Some([ours, theirs]), base).blocks;
        assert_eq!(Vec::from_iter(blocks.iter().map(|block| block.whole.len())), [text.len()]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn blocks_in_any_text_are_in_order(
            [text, ours, theirs] in prop::array::uniform3("\u{feff}?((<{7}|\\|{7}|={7}|>{7})\r?\n|[<=>a \r\n\u{feff}]){0,40}"),
        ) {
            let sides = [ours.as_bytes(), theirs.as_bytes()];
            let size = size_in_use(text.as_bytes(), sides).unwrap_or(7);
            let blocks = parse(text.as_bytes(), size, Some(sides), b"").blocks;
            let ends = blocks.into_iter().flat_map(|Block { whole, ours, base, theirs, .. }| {
                let base = base.unwrap_or(ours.end..ours.end);
                [whole.start, ours.start, ours.end, base.start, base.end, theirs.start, theirs.end, whole.end]
            });
            prop_assert!(ends.chain([text.len()]).is_sorted());
        }

        #[test]
        fn what_git_merged_is_read_as_git_meant_it_or_called_unclear(
            sides in prop::array::uniform3(LINES),
            style in prop::sample::select(&["--no-diff3", "--diff3", "--zdiff3"][..]),
        ) {
            let text = merge(&sides, &[style]);
            let parsed = parse(&text, 7, Some([sides[0].as_bytes(), sides[2].as_bytes()]), sides[1].as_bytes());
            if !parsed.is_unclear {
                let ours = keeping_ours(&text, &parsed.blocks);
                prop_assert_eq!(String::from_utf8(ours), String::from_utf8(merge(&sides, &[style, "--ours"])));
            }
        }
    }
}
