//! The names of roots: safe as a path, in a shell and in Markdown.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Code, Error};

const MAX_BYTES: usize = 64;
/// Folders that hold one entry for each root also hold this.
const RESERVED: &str = "index.md";

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RootName(String);

fn is_allowed(character: char) -> bool {
    let is_invisible = matches!(
        character,
        '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    );
    match character.is_ascii() {
        true => character.is_ascii_alphanumeric() || "._+-".contains(character),
        false => !(character.is_whitespace() || character.is_control() || is_invisible),
    }
}

impl RootName {
    /// The nearest safe name that is not taken.
    pub fn derive(wish: &str, is_taken: impl Fn(&Self) -> bool) -> Self {
        let words = wish.split(|character| !is_allowed(character)).filter(|word| !word.is_empty());
        let joined = words.collect::<Vec<_>>().join("-");
        // A search skips a name that starts with a dot, and a command takes a dash for an option.
        let stem = Some(joined.trim_start_matches(['.', '-'])).filter(|stem| !stem.is_empty());
        let stem = stem.unwrap_or("root");
        let mut number = 1;
        loop {
            let suffix = if number == 1 { String::new() } else { format!("-{number}") };
            let name = Self(format!(
                "{}{suffix}",
                &stem[..stem.floor_char_boundary(MAX_BYTES - suffix.len())]
            ));
            if name.0 != RESERVED && !is_taken(&name) {
                return name;
            }
            number += 1;
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RootName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        match Self::derive(&text, |_| false) {
            name if name.0 == text => Ok(name),
            nearest => Err(Code::Invalid.because(format!("{text:?} cannot be the name of a root")).hint(format!(
                "Try {nearest}. A name has up to {MAX_BYTES} bytes of letters, digits and . _ + -, \
                 does not start with . or -, and is not {RESERVED}."
            ))),
        }
    }
}

impl fmt::Display for RootName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_names_become_safe_and_unique() {
        let long = "é".repeat(100);
        for (wish, expected) in [
            ("My Project (old)", "My-Project-old"),
            ("../../etc", "etc"),
            ("..", "root"),
            ("", "root"),
            (".config", "config"),
            ("-rf", "rf"),
            ("a@b\nc", "a-b-c"),
            ("项目", "项目"),
            ("index.md", "index.md-2"),
            ("taken", "taken-2"),
            (&long, &long[..64]),
        ] {
            let name = RootName::derive(wish, |name| name.as_str() == "taken");
            assert_eq!(name.as_str(), expected);
            assert_eq!(RootName::try_from(name.to_string()).unwrap(), name);
        }
    }
}
