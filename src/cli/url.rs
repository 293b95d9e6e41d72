//! `cat` and `path`.

use std::path::PathBuf;

use super::output::{Output, print};
use crate::api::{Client, Located, Locating};
use crate::error::{Context, Result};
use crate::state::StateFolder;

fn locate(url: String, state: &StateFolder) -> Result<Located> {
    let cwd = std::env::current_dir()
        .ok()
        .filter(|cwd| cwd.to_str().is_some())
        .unwrap_or(PathBuf::from("/"));
    let query = serde_urlencoded::to_string(Locating { url, cwd }).context("send the request")?;
    Client::new(state)?.get(&format!("/api/path?{query}"))
}

pub(super) fn path(url: String, state: &StateFolder, output: Output) -> Result<()> {
    output.answer(&locate(url, state)?, |Located { path }| [path.display().to_string()])
}

pub(super) fn cat(url: String, state: &StateFolder, output: Output) -> Result<()> {
    let Located { path } = locate(url, state)?;
    let path = if path.is_dir() { path.join("index.md") } else { path };
    let content = std::fs::read(&path).context(format_args!("read {}", path.display()))?;
    match output.json {
        true => output.answer(
            &serde_json::json!({"path": path, "content": String::from_utf8_lossy(&content)}),
            |_| [],
        ),
        false => print(&content),
    }
}
