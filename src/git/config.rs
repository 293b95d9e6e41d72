//! A checkout's git settings, from every scope and with includes resolved.

use std::path::Path;

use super::{Repository, path_from, records};
use crate::error::Result;

pub(super) struct Setting {
    /// It comes from the repository, and so perhaps from an agent.
    pub is_own: bool,
    pub key: String,
    /// The key, a line break and the value.
    pub whole: Vec<u8>,
}

impl Setting {
    fn filter(&self) -> Option<&str> {
        Some(self.key.strip_prefix("filter.")?.rsplit_once('.')?.0)
    }
}

pub struct GitConfig(pub(super) Vec<Setting>);

impl GitConfig {
    pub fn load(checkout: &Repository) -> Result<Self> {
        let output = checkout.git().args(["config", "--list", "--show-scope", "-z"]).run()?;
        let records: Vec<_> = records(&output).collect();
        // Our own overrides are in the scope "command".
        let settings =
            records.chunks_exact(2).filter(|pair| pair[0] != b"command").map(|pair| Setting {
                is_own: !matches!(pair[0], b"system" | b"global"),
                key: String::from_utf8_lossy(
                    pair[1].split(|&byte| byte == b'\n').next().unwrap_or_default(),
                )
                .into_owned(),
                whole: pair[1].to_vec(),
            });
        Ok(Self(settings.collect()))
    }

    /// The value that wins, as a path. `key` is in lower case.
    pub fn get(&self, key: &str) -> Option<&Path> {
        self.0.iter().rfind(|setting| setting.key == key)?.whole.get(key.len() + 1..).map(path_from)
    }

    /// Each key, and that key with its value.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|setting| (&*setting.key, &*setting.whole))
    }

    pub(super) fn filters(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(Setting::filter)
    }

    pub fn has_own_filters(&self) -> bool {
        self.0.iter().any(|setting| setting.is_own && setting.filter().is_some())
    }
}
