//! The one error type of the product. It crosses the API as it is.

use std::any::Any;
use std::fmt::Display;
use std::io;
use std::thread::ScopedJoinHandle;

use dsh_vfs_mount::Errno;
use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

/// A refusal or a failure, with its cause and the next step.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// Lines that belong to the message, such as diagnostics or candidates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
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
    /// The request would change a read-only root.
    ReadOnly,
    /// No daemon answers.
    NotMounted,
    /// A disk or a quota is full.
    NoSpace,
    Failed,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), details: Vec::new(), hint: None }
    }
}

impl Error {
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn details(self, details: impl IntoIterator<Item = String>) -> Self {
        Self { details: details.into_iter().collect(), ..self }
    }

    /// As a refusal in the tree.
    pub fn with_errno(self, errno: Errno) -> dsh_vfs_mount::Error {
        let remedy = self.hint.unwrap_or("Put that right, or tell the user, and try again.".into());
        dsh_vfs_mount::Error::refused(errno, self.message, remedy).with_details(self.details)
    }
}

impl From<Error> for dsh_vfs_mount::Error {
    /// Only errnos that Node can name.
    fn from(error: Error) -> Self {
        let errno = match error.code {
            Code::NotFound => Errno::NOENT,
            Code::Conflict => Errno::BUSY,
            Code::Forbidden => Errno::ACCESS,
            Code::ReadOnly => Errno::ROFS,
            Code::NoSpace => Errno::NOSPC,
            Code::Invalid | Code::NotMounted | Code::Failed => Errno::INVAL,
        };
        error.with_errno(errno)
    }
}

impl From<dsh_vfs_mount::Error> for Error {
    fn from(error: dsh_vfs_mount::Error) -> Self {
        let code = match error.errno() {
            Errno::NOENT => Code::NotFound,
            Errno::INVAL => Code::Invalid,
            _ => Code::Failed,
        };
        let hint = error.refusal().map(|refusal| refusal.remedy.clone());
        Self { code, message: error.to_string(), details: Vec::new(), hint }
    }
}

pub trait Context<T> {
    /// Turns a lower error into a failure to do `what`.
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display + Any> Context<T> for std::result::Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| {
            let code = match (&cause as &dyn Any).downcast_ref().map(io::Error::kind) {
                Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => Code::NoSpace,
                _ => Code::Failed,
            };
            code.because(format!("cannot {what}: {cause}"))
        })
    }
}

/// The outcome of work that was done beside the caller's.
pub fn joined<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|_| Err(Code::Failed.because("a check failed unexpectedly")))
}
