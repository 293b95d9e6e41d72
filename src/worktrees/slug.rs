//! The name of a lease, from which its folder and its branch follow.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Code, Error};

const MAX_SEGMENT_BYTES: usize = 64;
/// One more, and the name of the branch's lock file is too long for the disk.
const MAX_BYTES: usize = 241;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Slug(String);

impl Slug {
    /// Takes the name of a lease's folder, in which `+` stands for `/`.
    pub fn from_flat(flat: &str) -> Result<Self, Error> {
        Self::try_from(flat.replace('+', "/"))
    }

    pub fn flat(&self) -> String {
        self.0.replace('/', "+")
    }

    pub fn branch(&self) -> String {
        format!("worktree-{}", self.flat())
    }

    pub fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch())
    }

    /// Whether the sweep may take it.
    pub fn is_an_agents(&self) -> bool {
        self.0.starts_with("agent-")
    }
}

fn fault(text: &str) -> Option<String> {
    let any_segment = |is_bad: fn(&str) -> bool| text.split('/').any(is_bad);
    Some(if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte)) {
        "it may hold only ASCII letters, digits and . _ - /".into()
    } else if any_segment(|segment| matches!(segment, "" | ".")) {
        "it has a part that is empty or \".\"".into()
    } else if any_segment(|segment| segment.len() > MAX_SEGMENT_BYTES) || text.len() > MAX_BYTES {
        format!("it may have {MAX_SEGMENT_BYTES} characters in a part, and {MAX_BYTES} in all")
    } else if text.contains("..") || text.ends_with('.') || text.ends_with(".lock") {
        "git refuses a branch that holds \"..\" or ends in \".\" or \".lock\"".into()
    } else if [".git", ".gitignore"].iter().any(|name| text.eq_ignore_ascii_case(name)) {
        "git needs that name for itself".into()
    } else {
        return None;
    })
}

impl TryFrom<String> for Slug {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        match fault(&text) {
            None => Ok(Self(text)),
            Some(fault) => Err(Code::Invalid
                .because(format!("{text:?} cannot be a slug: {fault}"))
                .hint("Use a name such as fix-login or team/fix-login.")),
        }
    }
}

impl fmt::Display for Slug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
