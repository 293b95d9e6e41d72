//! The names of hosts, owners and repositories, checked before any reaches a request.

use std::fmt;

/// What DSH, git and ripgrep look for in every folder. None may cost a request, and DSH loads
/// some as instructions.
const PROBED: [&str; 17] = [
    ".agents",
    ".dsh",
    ".env",
    ".fdignore",
    ".git",
    ".gitignore",
    ".hg",
    ".ignore",
    ".jj",
    ".rgignore",
    ".svn",
    "AGENTS.local.md",
    "AGENTS.md",
    "CLAUDE.local.md",
    "CLAUDE.md",
    "HEAD",
    "index.md",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Issue,
    Pull,
}

impl Kind {
    pub fn of(is_pull: bool) -> Self {
        if is_pull { Self::Pull } else { Self::Issue }
    }

    pub fn folder(self) -> &'static str {
        match self {
            Self::Issue => "issues",
            Self::Pull => "prs",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Issue => "issues",
            Self::Pull => "pull requests",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Repo {
    /// In lower case, and perhaps with a port.
    pub host: String,
    pub owner: String,
    pub name: String,
}

fn is_made_of(text: &str, signs: &str) -> bool {
    let is_allowed = |sign: char| sign.is_ascii_alphanumeric() || signs.contains(sign);
    (1..=100).contains(&text.len()) && text.chars().all(is_allowed) && !PROBED.contains(&text)
}

pub fn is_owner(text: &str) -> bool {
    is_made_of(text, "-_")
}

pub fn host(text: &str) -> Option<String> {
    let is_valid =
        is_made_of(text, "-_.:") && text.starts_with(|sign: char| sign.is_ascii_alphanumeric());
    let name = is_valid.then(|| text.trim_end_matches('.').to_ascii_lowercase())?;
    Some(match &*name {
        "www.github.com" | "ssh.github.com" | "api.github.com" => "github.com".into(),
        _ => name,
    })
}

/// An owner has no dot, so a host's folder must have one.
pub fn host_folder(host: &str) -> String {
    if host.contains('.') { host.into() } else { format!("{host}.") }
}

impl Repo {
    pub fn new(host: &str, owner: &str, name: &str) -> Option<Self> {
        (is_owner(owner) && is_made_of(name, "-_.") && !matches!(name, "." | "..")).then(|| Self {
            host: host.into(),
            owner: owner.into(),
            name: name.into(),
        })
    }

    /// From text that ends in `owner/name`.
    pub fn at_end_of(host: &str, text: &str) -> Option<Self> {
        let mut names = text.rsplit('/');
        let name = names.next()?;
        Self::new(host, names.next()?, name)
    }

    /// GitHub ignores case.
    pub fn key(&self) -> String {
        self.to_string().to_ascii_lowercase()
    }

    pub fn is(&self, other: &Self) -> bool {
        self.host == other.host && self.key() == other.key()
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}
