//! Reads a reviewer's answer, however it is wrapped.

use serde_json::{Deserializer, Value, json};

use crate::markdown::shortened;

/// The verdict comes last, and the search for it is not linear.
const MAX_SEARCHED_BYTES: usize = 64 << 10;
const MAX_REASON_CHARACTERS: usize = 4000;
const RATING_LINES: usize = 50;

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

/// The score and the reason of the last verdict: a JSON object, or ntd's line `RATING: n`.
///
/// A reviewer may quote a score from the report, or give some for parts. Those must not pass a
/// gate, so in doubt there is no verdict.
pub fn read(answer: &str) -> Option<(u8, String)> {
    let start = answer.ceil_char_boundary(answer.len().saturating_sub(MAX_SEARCHED_BYTES));
    let answer = &answer[start..];
    let (mut at, mut last, mut is_inside_a_broken_one) = (0, None, false);
    while let Some(start) = answer[at..].find('{').map(|start| at + start) {
        at = start + 1;
        if is_inside_a_broken_one && !answer[..start].ends_with('\n') {
            continue;
        }
        let mut values = Deserializer::from_str(&answer[start..]).into_iter::<Value>();
        if let Some(Ok(object)) = values.next() {
            (at, is_inside_a_broken_one) = (start + values.byte_offset(), false);
            let is_final = answer[at..]
                .trim_start_matches(|it: char| it.is_whitespace() || it == '`')
                .is_empty();
            let verdict =
                verdict_in(&object).filter(|it| is_final || field(it, "reason").is_some());
            last = verdict.map(|verdict| (start, verdict.clone())).or(last);
        } else if answer[at..].trim_start().starts_with(['"', '\''])
            || answer[at..].trim_start().starts_with("score")
        {
            (last, is_inside_a_broken_one) = (None, true);
        }
    }
    let after = &answer[last.as_ref().map_or(0, |(start, _)| *start)..];
    let rating =
        after.lines().rev().take(RATING_LINES).find_map(|line| line.trim().strip_prefix("RATING:"));
    let verdict =
        rating.map(|score| json!({"score": score, "reason": answer})).or(last.map(|it| it.1))?;
    let reason =
        field(&verdict, "reason").map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into));
    let reason = shortened(reason.unwrap_or_default().trim(), MAX_REASON_CHARACTERS);
    Some((score_of(field(&verdict, "score")?)?, reason))
}

#[cfg(test)]
mod tests {
    use super::read;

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
            ("好\nRATING: 70", 70, "好\nRATING: 70"),
        ] {
            assert_eq!(read(answer), Some((score, reason.into())), "{answer}");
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
            &"{\"a\":".repeat(100_000),
        ];
        for answer in scores
            .map(|it| format!("{{\"score\": {it}}}"))
            .into_iter()
            .chain(others.map(Into::into))
        {
            assert_eq!(read(&answer), None, "{answer:.80}");
        }
    }
}
