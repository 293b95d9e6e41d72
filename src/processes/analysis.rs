//! From a file's bytes to its diagnostics and its definition.

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::definition::{Definition, Header};
use super::diagnostics::{At, Diagnostics};
use super::rules::Catalogues;
use super::{flow_rules, rules, yaml};
use crate::error::{Code, Result};

pub const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DETAILS: usize = 100;

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Analysis {
    pub valid: bool,
    pub hash: String,
    #[serde(flatten)]
    pub header: Header,
    #[serde(flatten)]
    pub diagnostics: Diagnostics,
    pub definition: Definition,
}

/// Names a version, as the plugin does.
pub fn hash_of(bytes: &[u8]) -> String {
    hex::encode(&Sha1::digest(bytes)[..8])
}

pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn text_of(bytes: &[u8]) -> std::result::Result<&str, Diagnostics> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Diagnostics::fatal("too_large", "the file is larger than 1 MiB".into(), 1, 1));
    }
    // The parser would take a NUL for the end of the text.
    let end = match str::from_utf8(bytes) {
        Ok(text) => match text.find('\0') {
            None => return Ok(without_bom(text)),
            Some(nul) => nul,
        },
        Err(error) => error.valid_up_to(),
    };
    let line = 1 + bytes[..end].iter().filter(|byte| **byte == b'\n').count();
    let message = "the file is not UTF-8 text: if it is UTF-16, GBK or the like, save it as UTF-8";
    Err(Diagnostics::fatal("bad_encoding", message.into(), line, 1))
}

impl Analysis {
    pub fn of(bytes: &[u8], catalogues: &Catalogues) -> Self {
        let mut analysis = Self { hash: hash_of(bytes), ..Self::default() };
        let syntax =
            |it: yaml::Fault| Diagnostics::fatal("yaml_syntax", it.message, it.line, it.column);
        let text = text_of(bytes).map(yaml::with_surrogates_joined);
        let parsed = text
            .as_deref()
            .map_err(Clone::clone)
            .and_then(|text| yaml::parse(text).map_err(syntax));
        let root = match parsed {
            Ok(root) => root,
            Err(diagnostics) => return Self { diagnostics, ..analysis },
        };
        let top = At::root(root.as_ref());
        analysis.diagnostics = rules::check(&top, catalogues);
        analysis.valid = analysis.diagnostics.errors.is_empty();
        if let Some(root) = &root {
            (analysis.header, analysis.definition) = (Header::of(root), Definition::of(root));
        }
        if analysis.valid {
            flow_rules::check(&top, &analysis.definition, &mut analysis.diagnostics);
        }
        analysis
    }

    pub fn unreadable(cause: &std::io::Error) -> Self {
        let message = format!("the file cannot be read: {cause}");
        Self { diagnostics: Diagnostics::fatal("unreadable", message, 1, 1), ..Self::default() }
    }

    pub fn into_valid(self) -> Result<Self> {
        let count = match self.diagnostics.errors.len() {
            0 => return Ok(self),
            1 => "an error".into(),
            count => format!("{count} errors"),
        };
        Err(Code::Invalid
            .because(format!("the Process has {count}"))
            .details(self.diagnostics.lines().take(MAX_DETAILS))
            .hint("Correct the errors and try again. Warnings block nothing."))
    }
}
