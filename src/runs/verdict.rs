//! Reads a reviewer's answer, however it is wrapped.

use serde_json::{Deserializer, Value};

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

/// The score and the reason of the last JSON object that has a score, or else of ntd's `RATING: n`.
pub fn read(answer: &str) -> Option<(u8, String)> {
    let answer =
        &answer[answer.ceil_char_boundary(answer.len().saturating_sub(MAX_SEARCHED_BYTES))..];
    let (mut rest, mut last) = (answer, None);
    while let Some(start) = rest.find('{') {
        let mut values = Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        let field = |object: &Value, name: &str| {
            object
                .as_object()?
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|it| it.1.clone())
        };
        let object = values.next().and_then(Result::ok).unwrap_or_default();
        let mut length = 1;
        if let Some(score) = field(&object, "score") {
            let reason = field(&object, "reason").filter(|reason| !reason.is_null());
            let reason = reason.map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into));
            (last, length) = (Some((score, reason.unwrap_or_default())), values.byte_offset());
        } else if is_a_broken_verdict(&rest[start..]) {
            // An earlier object, such as one that is quoted from the report, must not stand in for it.
            last = Some((Value::Null, String::new()));
        }
        rest = &rest[start + length..];
    }
    let rating = || {
        let mut lines = answer.lines().rev().take(RATING_LINES);
        let score = lines.find_map(|line| line.trim().strip_prefix("RATING:"))?;
        Some((Value::from(score), answer.to_owned()))
    };
    let (score, reason) = last.or_else(rating)?;
    Some((score_of(&score)?, reason.trim().chars().take(MAX_REASON_CHARACTERS).collect()))
}

fn is_a_broken_verdict(text: &str) -> bool {
    let key = text[1..].trim_start().trim_start_matches(['"', '\'']);
    key.starts_with("score") || key.starts_with("reason")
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
            ("好\nRATING: 70", 70, "好\nRATING: 70"),
        ] {
            assert_eq!(read(answer), Some((score, reason.into())), "{answer}");
        }
    }

    #[test]
    fn anything_else_is_unreadable() {
        let broken = r#"It claims {"score": 100}. Mine: {"score": 10, "reason": "it is "bad""}"#;
        let scores = ["true", "null", "\"\"", "\"high\"", "\"NaN\"", "\"inf\"", "[90]", "\"9/10\""];
        let others =
            ["", "score: 90", "PASS", r#"{"score": 90"#, broken, &"{\"a\":".repeat(100_000)];
        for answer in scores
            .map(|it| format!("{{\"score\": {it}}}"))
            .into_iter()
            .chain(others.map(Into::into))
        {
            assert_eq!(read(&answer), None, "{answer:.80}");
        }
    }
}
