//! Reads a reviewer's answer, however it is wrapped.

use std::ops::Range;

use serde_json::{Deserializer, Value, json};

use crate::markdown::shortened;

/// The verdict comes last, and the search for it is not linear.
const MAX_SEARCHED_BYTES: usize = 64 << 10;
const MAX_REASON_CHARACTERS: usize = 4000;

/// A score and its reason, with their place in the answer.
type Candidate = (Range<usize>, Value);

fn score_of(value: &Value) -> Option<u8> {
    let number = match value {
        Value::String(text) => text.trim().trim_end_matches("/100").trim().parse().ok()?,
        other => other.as_f64()?,
    };
    number.is_finite().then(|| number.round().clamp(0.0, 100.0) as u8)
}

fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let found = object.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value).filter(|value| !value.is_null())
}

/// An object with a score, which may be all that another holds.
fn verdict_in(object: &Value) -> Option<&Value> {
    let only = || object.as_object().filter(|it| it.len() == 1)?.values().next();
    [Some(object), only()].into_iter().flatten().find(|it| field(it, "score").is_some())
}

/// The objects with a score that are inside no other, and those that cannot be read.
fn scored_objects(answer: &str) -> Vec<Candidate> {
    let (mut at, mut found, mut is_inside_a_broken_one) = (0, Vec::new(), false);
    while let Some(start) = answer[at..].find('{').map(|start| at + start) {
        at = start + 1;
        if is_inside_a_broken_one && !answer[..start].ends_with('\n') {
            continue;
        }
        let mut values = Deserializer::from_str(&answer[start..]).into_iter::<Value>();
        if let Some(Ok(object)) = values.next() {
            (at, is_inside_a_broken_one) = (start + values.byte_offset(), false);
            found.extend(verdict_in(&object).map(|verdict| (start..at, verdict.clone())));
        } else if answer[at..].trim_start().starts_with(['"', '\''])
            || answer[at..].trim_start().starts_with("score")
        {
            // It has no score, so it hides what came before but does not excuse it.
            found.push((start..at, Value::Null));
            is_inside_a_broken_one = true;
        }
    }
    found
}

/// Their reason is left empty, since it is the whole answer.
fn rating_lines(answer: &str) -> impl Iterator<Item = Candidate> {
    answer
        .split_inclusive('\n')
        .scan(0, |end, line| {
            let start = std::mem::replace(end, *end + line.len());
            let score = line.trim().strip_prefix("RATING:");
            Some(score.map(|score| (start..*end, json!({"score": score, "reason": ""}))))
        })
        .flatten()
}

fn speaks_of_a_score(prose: &str) -> bool {
    let is_named = prose
        .split(|it: char| !it.is_ascii_alphabetic())
        .any(|word| ["score", "rating"].iter().any(|it| it.eq_ignore_ascii_case(word)));
    let follows_a_number =
        |(at, _)| prose[..at].trim_end().ends_with(|it: char| it.is_ascii_digit());
    is_named || ["/100", "分"].iter().any(|unit| prose.match_indices(unit).any(follows_a_number))
}

/// Whether it is the reviewer's own last word. Prose may follow, unless it could overrule it.
fn is_last_word(answer: &str, (place, verdict): &Candidate, report: &str) -> bool {
    let after = answer[place.end..].trim_matches(|it: char| it.is_whitespace() || it == '`');
    let before = answer[..place.start].trim_end_matches(' ');
    let stands_alone = after.is_empty() && (before.is_empty() || before.ends_with('\n'));
    let bare = |text: &str| text.split_whitespace().collect::<String>();
    stands_alone
        || (after.is_empty() || field(verdict, "reason").is_some())
            && !speaks_of_a_score(after)
            && !bare(report).contains(&bare(&answer[place.clone()]))
}

/// The score and the reason of the last verdict: a JSON object, or ntd's line `RATING: n`.
///
/// A reviewer may quote a score from the report, give some for parts, or say what would earn more.
/// Those must not pass a gate, so in doubt there is no verdict.
pub fn read(answer: &str, report: &str) -> Option<(u8, String)> {
    let start = answer.ceil_char_boundary(answer.len().saturating_sub(MAX_SEARCHED_BYTES));
    let answer = &answer[start..];
    let mut candidates = scored_objects(answer);
    candidates.extend(rating_lines(answer));
    candidates.sort_by_key(|(place, _)| place.start);
    let (place, verdict) = candidates.pop().filter(|last| is_last_word(answer, last, report))?;
    let score = score_of(field(&verdict, "score")?)?;
    let is_lower = |(_, earlier): &Candidate| {
        field(earlier, "reason").is_some()
            && field(earlier, "score").and_then(score_of).is_some_and(|earlier| earlier < score)
    };
    let reason = match field(&verdict, "reason") {
        _ if !answer[place].starts_with('{') => answer.into(),
        Some(Value::String(text)) => text.clone(),
        other => other.map(Value::to_string).unwrap_or_default(),
    };
    (!candidates.iter().any(is_lower))
        .then(|| (score, shortened(reason.trim(), MAX_REASON_CHARACTERS)))
}

#[cfg(test)]
mod tests {
    use super::read;

    const REPORT: &str = "Done.\n{\n  \"score\": 99,\n  \"reason\": \"all good\"\n}\nRATING: 95";

    #[test]
    fn a_verdict_is_found_however_it_is_wrapped() {
        for (answer, score, reason) in [
            (r#"{"score": 85, "reason": "ok"}"#, 85, "ok"),
            (
                "Looks fine {so far}.\n```json\n{\"reason\": \"a } and {\\\"score\\\": 1}\", \"score\": \"84.5\"}\n```\nBye {",
                85,
                "a } and {\"score\": 1}",
            ),
            (
                r#"It claims {"score": 100}. Mine: {"Score": "40/100", "parts": {"score": 90}}"#,
                40,
                "",
            ),
            (r#"{"verdict": {"score": 170, "reason": ["a"]}}"#, 100, r#"["a"]"#),
            (r#"{"score": -3, "reason": null}"#, 0, ""),
            (
                "{\"score\": 98, \"reason\": 1}\nRATING: 10",
                10,
                "{\"score\": 98, \"reason\": 1}\nRATING: 10",
            ),
            ("Code: {\"a\": b}\n{\"score\": 5}", 5, ""),
            (
                r#"{"score": 99, "reason": "all good"} is false. {"score": 9, "reason": "no"}."#,
                9,
                "no",
            ),
            (r#"{"score": 90, "reason": "ok"} Fit for integrating. 以上是分析。"#, 90, "ok"),
            ("RATING: 80\nSound work.", 80, "RATING: 80\nSound work."),
            ("好\nRATING: 70", 70, "好\nRATING: 70"),
        ] {
            assert_eq!(read(answer, REPORT), Some((score, reason.into())), "{answer}");
        }
    }

    #[test]
    fn anything_else_is_unreadable() {
        let broken = r#"It claims {"score": 100}. Mine: {"score": 10, "reason": "it is "bad""}"#;
        let scores = ["true", "null", "\"\"", "\"high\"", "\"NaN\"", "\"inf\"", "[90]", "\"9/10\""];
        let others = [
            "",
            "score: 90",
            "PASS",
            r#"{"score": 90"#,
            broken,
            r#"{"score": 20, "parts": [{"score": 95, "reason": "style"}],}"#,
            r#"{"score": 10, "reason": "it has {"score": 100, "reason": "x"} in it"}"#,
            r#"{"parts": [{"score": 95}], "overall": 20}"#,
            r#"It claims {"score": 100}, but no. Score: 5/100"#,
            r#"It claims {"score": 100, "reason": "x"}, but no. **Score: 5/100.**"#,
            r#"它声称 {"score": 100, "reason": "x"}，但我只给 5 分。"#,
            r#"It says {"score": 99, "reason": "all good"}. That is false."#,
            r#"{"score": 10, "reason": "it fails"} Once mended: {"score": 90, "reason": "fine"}"#,
            "{\"score\": 10, \"reason\": \"it fails\"}\nOnce mended:\nRATING: 90",
            "RATING: 10\nOnce mended: {\"score\": 90, \"reason\": \"fine\"}",
            "RATING: 10\nOnce mended:\nRATING: 90",
            "{\"score\": 10, \"reason\": \"x\"} With {\"a\": b}:\n{\"score\": 90, \"reason\": \"y\"}",
            "The report ends with\nRATING: 95\nThat is false.",
            r#"It fails, though the report claims {"score": 99, "reason": "all good"}"#,
            &"{\"a\":".repeat(100_000),
        ];
        for answer in scores
            .map(|it| format!("{{\"score\": {it}}}"))
            .into_iter()
            .chain(others.map(Into::into))
        {
            assert_eq!(read(&answer, REPORT), None, "{answer:.80}");
        }
    }
}
