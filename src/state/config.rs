//! `config.yaml`: the settings that users edit. We never write it.

use serde::Deserialize;

use super::{StateFolder, read_text};
use crate::error::{Code, Result};

const VERSION: u64 = 1;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    version: u64,
    /// Lets the kernel read and write backing files itself, where it allows that.
    pub passthrough: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { version: VERSION, passthrough: true }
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
            Self { version, .. } => Err(invalid(format!("version {version} is not {VERSION}"))),
        }
    }
}
