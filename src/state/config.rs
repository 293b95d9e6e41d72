//! `config.yaml`: the settings that users edit. We never write it.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Component, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::{Homes, StateFolder, expand_home, read_text};
use crate::error::{Code, Result};

const VERSION: u64 = 1;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    version: u64,
    /// Lets the kernel read and write backing files itself, where it allows that.
    pub passthrough: bool,
    pub worktrees: WorktreeSettings,
    pub github: GitHubSettings,
    pub processes: LibrarySettings,
    pub runs: RunSettings,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunSettings {
    /// The program and its first arguments.
    #[serde(deserialize_with = "one_or_more")]
    pub command: Vec<String>,
    pub at_once: NonZero<usize>,
    /// Zero is no limit.
    #[serde(with = "humantime_serde")]
    pub step_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub review_timeout: Duration,
}

impl Default for RunSettings {
    fn default() -> Self {
        Self {
            command: vec!["dsh".into()],
            at_once: NonZero::<usize>::MIN.saturating_add(1),
            step_timeout: Duration::from_secs(3600),
            review_timeout: Duration::from_secs(600),
        }
    }
}

fn one_or_more<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<Vec<String>, D::Error> {
    match serde_yaml::Value::deserialize(input)? {
        serde_yaml::Value::String(only) => Ok(vec![only]),
        several => serde_yaml::from_value(several).map_err(D::Error::custom),
    }
}

#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LibrarySettings {
    #[serde(deserialize_with = "whole_path")]
    my: Option<PathBuf>,
    #[serde(deserialize_with = "whole_path")]
    builtin: Option<PathBuf>,
}

impl LibrarySettings {
    /// Of `my` and of `builtin`.
    pub fn folders(&self, homes: &Homes) -> [PathBuf; 2] {
        [(&self.my, "processes"), (&self.builtin, "bundled/processes")]
            .map(|(given, usual)| given.clone().unwrap_or_else(|| homes.ntd.join(usual)))
    }
}

fn whole_path<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<Option<PathBuf>, D::Error> {
    let expand = |given: PathBuf| expand_home(&given).map_err(D::Error::custom);
    Option::deserialize(input)?.map(expand).transpose()
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GitHubSettings {
    /// How many of its most recently updated closed items a repository lists.
    pub closed_items: usize,
    /// How long a check holds.
    #[serde(with = "humantime_serde")]
    pub max_age: Duration,
    /// On disk, for each token.
    pub cache_size: ByteSize,
}

impl Default for GitHubSettings {
    fn default() -> Self {
        Self {
            closed_items: 1000,
            max_age: Duration::from_secs(60),
            cache_size: ByteSize::mib(512),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WorktreeSettings {
    /// Zero turns the periodic sweep off.
    #[serde(with = "humantime_serde")]
    pub sweep_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub sweep_max_age: Duration,
    /// The most checkouts that are kept ready for each repository.
    pub spares: usize,
    /// The largest checkout, and the largest dependency folder, that is kept ready.
    pub spare_max_size: ByteSize,
    #[serde(deserialize_with = "over_the_defaults")]
    pub dependencies: BTreeMap<PathBuf, Sharing>,
}

/// How a lease gets one of the parent's dependency folders.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    Clone,
    Link,
    None,
}

impl Default for WorktreeSettings {
    fn default() -> Self {
        Self {
            sweep_interval: Duration::from_secs(3600),
            sweep_max_age: Duration::from_secs(24 * 3600),
            spares: 2,
            spare_max_size: ByteSize::gib(4),
            dependencies: ["node_modules", ".venv", "vendor"]
                .map(|name| (name.into(), Sharing::Clone))
                .into(),
        }
    }
}

fn over_the_defaults<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<BTreeMap<PathBuf, Sharing>, D::Error> {
    let mut all = WorktreeSettings::default().dependencies;
    for (given, sharing) in BTreeMap::<PathBuf, Sharing>::deserialize(input)? {
        let folder: PathBuf =
            given.components().filter(|part| *part != Component::CurDir).collect();
        let is_plain = folder.components().all(
            |part| matches!(part, Component::Normal(name) if name != ".git" && name != ".dsh"),
        );
        if !is_plain || folder.as_os_str().is_empty() {
            return Err(D::Error::custom(format!(
                "{given:?} is not a dependency folder inside the repository"
            )));
        }
        if folder.to_string_lossy().contains('*') {
            return Err(D::Error::custom(format!("{given:?} is a pattern; name each folder")));
        }
        all.insert(folder, sharing);
    }
    Ok(all)
}

impl Default for Config {
    fn default() -> Self {
        Self {
            version: VERSION,
            passthrough: true,
            worktrees: WorktreeSettings::default(),
            github: GitHubSettings::default(),
            processes: LibrarySettings::default(),
            runs: RunSettings::default(),
        }
    }
}

impl Config {
    pub fn load(state: &StateFolder) -> Result<Self> {
        let path = state.join("config.yaml");
        let invalid = |cause: String| {
            Code::Invalid
                .because(format!("{}: {cause}", path.display()))
                .hint("Correct the file, or remove it to use the defaults.")
        };
        let text = read_text(&path)?.unwrap_or_default();
        let config: Option<Self> =
            serde_yaml::from_str(&text).map_err(|e| invalid(e.to_string()))?;
        match config.unwrap_or_default() {
            config if config.version == VERSION => Ok(config),
            Self { version, .. } => Err(invalid(format!(
                "it has version {version}, and this dsh-vfs reads version {VERSION}"
            ))),
        }
    }
}
