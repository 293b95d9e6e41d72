//! The one error type of the product. It crosses the API as it is.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

/// A refusal or a failure, with its cause and the next step.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The request itself is wrong.
    Invalid,
    NotFound,
    /// The request clashes with the present state.
    Conflict,
    /// The request needs proof that it comes from the user.
    Forbidden,
    /// No daemon answers.
    NotMounted,
    Failed,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), hint: None }
    }
}

impl Error {
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

pub trait Context<T> {
    /// Turns a lower error into a failure to do `what`.
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Code::Failed.because(format!("cannot {what}: {cause}")))
    }
}
