//! `cat` and `path`.

use std::path::PathBuf;

use super::output::{Output, print};
use crate::api::{Client, Located, Locating, with_query};
use crate::error::{Code, Context, Result};
use crate::state::StateFolder;

fn locate(url: String, state: &StateFolder) -> Result<Located> {
    let cwd = std::env::current_dir()
        .ok()
        .filter(|cwd| cwd.to_str().is_some())
        .unwrap_or(PathBuf::from("/"));
    Client::new(state)?.get(&with_query("/api/path", Locating { url, cwd })?)
}

pub(super) fn path(url: String, state: &StateFolder, output: Output) -> Result<()> {
    output.answer(&locate(url, state)?, |Located { path }| [path.display().to_string()])
}

pub(super) fn cat(url: String, state: &StateFolder, output: Output) -> Result<()> {
    let Located { path } = locate(url, state)?;
    let path = match (path.is_dir(), path.join("index.md")) {
        (false, _) => path,
        (true, index) if index.exists() => index,
        (true, _) => {
            let cause = format!("{} is a folder", path.display());
            return Err(Code::Invalid.because(cause).hint("List it, and name one of its entries."));
        }
    };
    let content = std::fs::read(&path).context(format_args!("read {}", path.display()))?;
    match output.json {
        true => output.answer(
            &serde_json::json!({"path": path, "content": String::from_utf8_lossy(&content)}),
            |_| [],
        ),
        false => print(&content),
    }
}
