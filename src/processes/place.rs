//! Where a file is: a library, and a path that cannot lead out of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Code, Result};

pub const MAX_DEPTH: usize = 16;
/// The start of our own temporary files' names.
pub const STAGED: &str = ".dsh-vfs-";
/// Leaves room for the longer names of DSH's staging folder and of the trash.
const MAX_NAME_BYTES: usize = 200;
/// DSH would load these as instructions.
const INSTRUCTION_FILES: [&str; 4] =
    ["AGENTS.md", "CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md"];

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Library {
    #[serde(alias = "user")]
    #[value(alias = "user")]
    My,
    #[serde(alias = "bundled")]
    #[value(alias = "bundled")]
    Builtin,
}

impl Library {
    pub const ALL: [Self; 2] = [Self::My, Self::Builtin];

    pub fn name(self) -> &'static str {
        ["my", "builtin"][self as usize]
    }

    /// As the plugin calls it, in ids and in ZIP files.
    pub fn source(self) -> &'static str {
        ["user", "bundled"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub library: Library,
    /// Empty for the library itself.
    path: String,
}

/// The name without its `.yaml` or `.yml`, in any case.
pub fn stem_of(name: &str) -> Option<&str> {
    let (stem, ending) = name.rsplit_once('.')?;
    ["yaml", "yml"].iter().any(|known| known.eq_ignore_ascii_case(ending)).then_some(stem)
}

/// Why a library cannot hold this name.
fn objection(name: &str, is_last: bool) -> Option<&'static str> {
    Some(match name {
        "" => "it is absolute, or has an empty part",
        "." | ".." => "it has . or .. as a part",
        _ if name.starts_with('.')
            && (!is_last || stem_of(name).is_some() || name.starts_with(STAGED)) =>
        {
            "neither a folder nor a Process can be hidden"
        }
        _ if name.contains(|it: char| it.is_control() || it == '\\') => {
            "it holds a backslash or a control character"
        }
        _ if name.len() > MAX_NAME_BYTES => "a part of it is longer than 200 bytes",
        _ if INSTRUCTION_FILES.contains(&name) => "DSH would load it as instructions",
        _ => return None,
    })
}

impl Place {
    pub fn top(library: Library) -> Self {
        Self { library, path: String::new() }
    }

    pub fn new(library: Library, path: &str) -> Result<Self> {
        let too_deep = (path.split('/').count() > MAX_DEPTH).then_some("it has more than 16 parts");
        match path
            .rsplit('/')
            .enumerate()
            .find_map(|(at, name)| objection(name, at == 0))
            .or(too_deep)
        {
            None => Ok(Self { library, path: path.to_owned() }),
            Some(why) => Err(Code::Invalid
                .because(format!("{path:?} cannot be in a library: {why}"))
                .hint("Use a plain name such as review.yaml, or folder/review.yaml.")),
        }
    }

    /// Splits `my/…`, `builtin/…`, or the plugin's `user:…` and `bundled:…`.
    pub fn split_id(id: &str) -> Option<(Library, &str)> {
        Library::ALL.into_iter().find_map(|library| {
            let ours = || id.strip_prefix(library.name())?.strip_prefix('/');
            let theirs = || id.strip_prefix(library.source())?.strip_prefix(':');
            Some((library, ours().or_else(theirs)?))
        })
    }

    /// Where a user's name for a new Process leads: into `my`, with `.yaml` if it has no ending.
    pub fn for_new(name: &str) -> Result<Self> {
        let name = name.trim().replace('\\', "/");
        let (library, path) = Self::split_id(&name).unwrap_or((Library::My, &name));
        let place = Self::new(library, path)?;
        if place.stem().is_some() { Ok(place) } else { Self::new(library, &format!("{path}.yaml")) }
    }

    pub fn join(&self, name: &str) -> Result<Self> {
        match &*self.path {
            "" => Self::new(self.library, name),
            path => Self::new(self.library, &format!("{path}/{name}")),
        }
    }

    pub fn parent(&self) -> Self {
        let path = self.path.rsplit_once('/').map_or("", |(parent, _)| parent).to_owned();
        Self { library: self.library, path }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_hidden(&self) -> bool {
        self.name().starts_with('.')
    }

    /// `None` unless it is named as a Process.
    pub fn stem(&self) -> Option<&str> {
        stem_of(self.name())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.library.name(), self.path)
    }
}
