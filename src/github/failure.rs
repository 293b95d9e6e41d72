//! Why something could not be fetched.

use dsh_vfs_mount::Errno;

use super::names::Repo;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    Missing,
    /// The item is now this one.
    Moved(Repo, u64),
    Denied,
    RateLimited,
    /// The answer is too large, or GitHub cannot produce it. Asking again would not help.
    Unavailable,
    Unreachable,
    /// The fetch goes on.
    Pending,
    Interrupted,
    /// Our own cache failed.
    Cache,
}

impl Cause {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { cause: self, message: message.into() }
    }
}

impl From<Failure> for dsh_vfs_mount::Error {
    fn from(Failure { cause, message }: Failure) -> Self {
        let (errno, remedy) = match cause {
            Cause::Interrupted => return Errno::INTR.into(),
            Cause::Missing | Cause::Moved(..) => (Errno::NOENT, "Check the name and the number."),
            Cause::Denied => (Errno::ACCESS, "Ask the user for a token that may read it."),
            Cause::RateLimited => (Errno::AGAIN, "Try again when the limit ends."),
            Cause::Unavailable => (Errno::NODATA, "Get it with git, or read it on GitHub."),
            Cause::Unreachable => (Errno::NETDOWN, "Try again later, or tell the user."),
            Cause::Pending => (Errno::TIMEDOUT, "Try again in a moment."),
            Cause::Cache => (Errno::NOSPC, "Try again, and tell the user if it fails again."),
        };
        Self::refused(errno, message, remedy)
    }
}

/// Turns a failure that asking again would not mend into nothing.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Failure { cause: Cause::Missing | Cause::Denied | Cause::Unavailable, .. }) => Ok(None),
        result => result.map(Some),
    }
}
