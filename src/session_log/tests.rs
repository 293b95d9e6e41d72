//! `sample.jsonl` is a sub-agent's log from the real DSH, without the rows that hold its prompts.

use std::fs;
use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::lines::MAX_ROW_BYTES;
use super::{Log, generation};

const SAMPLE: &str = include_str!("sample.jsonl");
const HEADER: &str = "{\"type\":\"session\",\"id\":\"a\"}\n";
const NAMES: [&str; 2] = ["session.jsonl", "session.jsonl.zstd"];

fn frame(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 3).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn said(text: &str) -> String {
    let content = format!(r#"[{{"type":"text","text":"{text}"}}]"#);
    format!(
        "{{\"type\":\"assistant/message\",\"data\":{{\"message\":{{\"content\":{content}}}}}}}\n"
    )
}

struct Written(tempfile::TempDir, Log);

impl Written {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::new(folder.path().to_owned());
        Self(folder, log)
    }

    fn set(&mut self, name: &str, bytes: impl AsRef<[u8]>) -> &Log {
        fs::write(self.0.path().join(name), bytes).unwrap();
        self.1.catch_up();
        &self.1
    }

    fn append(&mut self, name: &str, bytes: &[u8]) -> &Log {
        let file = fs::File::options().create(true).append(true).open(self.0.path().join(name));
        file.unwrap().write_all(bytes).unwrap();
        self.1.catch_up();
        &self.1
    }
}

fn state(log: &Log) -> String {
    let it = log.summary();
    let texts = (it.output().text, &it.streamed);
    format!("{:?}", (log.damage(), &it.label, texts, it.turns, &it.ending, it.usage, &it.files))
}

fn state_of(text: &str) -> String {
    state(Written::new().set(NAMES[0], text))
}

#[test]
fn the_sample_adds_up() {
    let mut written = Written::new();
    let summary = written.set(NAMES[0], SAMPLE).summary();
    assert_eq!(&*summary.output().text, "Done: 好 ✅");
    assert_eq!(summary.label.as_deref(), Some("Take notes"));
    assert_eq!(summary.files, ["a.txt".to_owned()].into());
    assert_eq!((summary.usage.total_tokens, summary.usage.cache_read_tokens), (231, 7));
    assert_eq!(summary.ending.as_ref().unwrap().reason, "completed");
}

#[test]
fn a_log_cut_at_any_byte_gives_an_earlier_state() {
    let lines: Vec<_> = SAMPLE.split_inclusive('\n').collect();
    let states: Vec<_> =
        (0..=lines.len()).map(|count| state_of(&lines[..count].concat())).collect();
    let frames: Vec<_> = lines.chunks(3).flat_map(|lines| frame(lines.concat())).collect();
    for (name, bytes) in NAMES.into_iter().zip([SAMPLE.as_bytes(), &frames]) {
        let (mut growing, mut reached) = (Written::new(), 0);
        for byte in bytes.chunks(1) {
            let now = state(growing.append(name, byte));
            let mut afresh = Log::new(growing.0.path().to_owned());
            afresh.catch_up();
            assert_eq!(state(&afresh), now);
            reached += states[reached..].iter().position(|state| *state == now).unwrap();
        }
        assert_eq!(states[reached], states[lines.len()]);
    }
}

#[test]
fn only_what_was_appended_is_read() {
    for (name, pack) in NAMES.into_iter().zip([String::into_bytes, |text: String| frame(text)]) {
        let (mut written, mut bytes) = (Written::new(), pack(SAMPLE.into()));
        written.set(name, &bytes);
        bytes[..100].fill(b'x');
        let log = written.set(name, [bytes, pack(said("later"))].concat());
        assert_eq!((&*log.summary().output().text, log.damage()), ("later", None));
    }
}

#[test]
fn a_log_that_is_cut_back_or_rewritten_is_read_again() {
    let mut written = Written::new();
    for answer in ["a long first answer", "short", "other", "longer than any before it"] {
        let padding = format!("{{\"type\":\"x\",\"data\":\"{answer}\"}}\n");
        let log = written.set(NAMES[0], [HEADER, &said(answer), &padding].concat());
        assert_eq!((&*log.summary().output().text, log.damage()), (answer, None));
    }
}

#[test]
fn half_a_surrogate_pair_other_spacing_and_crlf_are_no_damage() {
    let spaced = r#"{ "data": {"label": "L"}, "type": "subagent/descriptor" }"#;
    let text = [HEADER, &said(r"a\ud83d"), "\n", spaced, "\n"].concat().replace('\n', "\r\n");
    let mut written = Written::new();
    let log = written.set(NAMES[0], text);
    assert!(log.summary().output().text.starts_with("a\u{fffd}"));
    assert_eq!((log.summary().label.as_deref(), log.damage()), (Some("L"), None));
}

#[test]
fn an_overlong_row_is_damage_only_if_we_need_it() {
    let long = "x".repeat(MAX_ROW_BYTES + (1 << 20));
    let ignored = format!("{{\"type\":\"tool/result\",\"data\":\"{long}\"}}\n");
    for (row, damage) in [(ignored, None), (said(&long), Some("line 2 is longer than 16 MiB"))] {
        let text = [HEADER, &row, &said("after")].concat();
        for (name, bytes) in NAMES.into_iter().zip([text.clone().into_bytes(), frame(&text)]) {
            let (mut written, (start, end)) = (Written::new(), bytes.split_at(bytes.len() - 200));
            written.append(name, start);
            let log = written.append(name, end);
            assert_eq!((&*log.summary().output().text, log.damage()), ("after", damage));
        }
    }
}

#[test]
fn a_frame_with_a_wrong_checksum_adds_nothing() {
    let mut bad = frame(said("wrong"));
    *bad.last_mut().unwrap() ^= 1;
    let mut written = Written::new();
    let log = written.set(NAMES[1], [frame(HEADER), frame(said("right")), bad].concat());
    assert_eq!(&*log.summary().output().text, "right");
    assert!(log.damage().unwrap().contains("checksum"));
}

#[test]
fn generations_are_ordered_by_number() {
    let known = ["session.jsonl.zstd", "session.v2.jsonl", "session.v10.jsonl.zstd"];
    assert!(known.map(|name| generation(name).unwrap()).is_sorted());
    let others = ["session.lock", "session.jsonl.zstd.1.tmp", "session.v.jsonl", "sessions.jsonl"];
    assert_eq!(others.map(generation), [None; 4]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn frames_may_end_anywhere(mut cuts in prop::collection::vec(0..SAMPLE.len(), 0..20)) {
        cuts.extend([0, SAMPLE.len()]);
        cuts.sort();
        let mut written = Written::new();
        for cut in cuts.windows(2) {
            written.append(NAMES[1], &frame(&SAMPLE.as_bytes()[cut[0]..cut[1]]));
        }
        prop_assert_eq!(state(&written.1), state_of(SAMPLE));
    }

    #[test]
    fn any_damage_is_survived(edits in prop::collection::vec((0..SAMPLE.len(), any::<u8>()), 1..9)) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        edits.iter().for_each(|&(at, byte)| bytes[at] = byte);
        let plain = state(Written::new().set(NAMES[0], &bytes));
        prop_assert_eq!(state(Written::new().set(NAMES[1], frame(&bytes))), plain);
    }
}
