//! What a request fails with: an errno, and for our own refusals the reason behind it.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use rustix::io::Errno;

/// The result of a filesystem operation.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed operation.
#[derive(Debug, Clone)]
pub struct Error {
    errno: Errno,
    refusal: Option<Box<Refusal>>,
}

/// Why we refused an operation. The kernel carries only an errno, so this travels beside it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// The path that was refused, from the top of the mount.
    pub path: PathBuf,
    /// The cause.
    pub reason: String,
    /// Lines that belong to the cause, such as diagnostics.
    pub details: Vec<String>,
    /// What to do next.
    pub remedy: String,
}

impl Error {
    /// A refusal of our own. The mount adds the path and reports it.
    pub fn refused(errno: Errno, reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        let refusal = Refusal {
            path: PathBuf::new(),
            reason: reason.into(),
            details: Vec::new(),
            remedy: remedy.into(),
        };
        Self { errno, refusal: Some(Box::new(refusal)) }
    }

    /// Adds lines to a refusal's cause.
    pub fn with_details(mut self, details: Vec<String>) -> Self {
        if let Some(refusal) = &mut self.refusal {
            refusal.details = details;
        }
        self
    }

    /// The errno that the caller sees.
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// The explanation, unless this is an ordinary error such as a missing name.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.refusal.as_deref()
    }

    pub(crate) fn at(mut self, path: &Path) -> Self {
        if let Some(refusal) = &mut self.refusal {
            refusal.path = path.to_owned();
        }
        self
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self { errno, refusal: None }
    }
}

impl From<nix::Error> for Error {
    fn from(errno: nix::Error) -> Self {
        Errno::from_raw_os_error(errno as i32).into()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error).unwrap_or(Errno::IO).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.refusal {
            Some(refusal) => f.write_str(&refusal.reason),
            None => self.errno.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
