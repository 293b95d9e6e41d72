//! Takes over the roots of the dsh-multi-root plugin. Its file is only read.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Added, Root, Roots, check_unused_path, derive_name, folder_name};
use crate::error::{Code, Result};
use crate::state::read_text;

/// Below the user's home. The plugin does not consult `DSH_HOME`.
pub const PLUGIN_FILE: &str = ".dsh/dsh-multi-root.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Imported {
    pub added: Vec<Added>,
    /// Why each other entry was left out.
    pub skipped: Vec<String>,
}

/// The entries in the plugin's order. It never validates them, so they can be anything.
fn entries(document: &Value) -> std::result::Result<Vec<&Value>, String> {
    let lists: Vec<&Value> = match &document["version"] {
        version if version == 2 => vec![document],
        version if version == 1 => {
            document["workspaces"].as_object().ok_or("it has no \"workspaces\"")?.values().collect()
        }
        other => return Err(format!("its version is {other}, not 1 or 2")),
    };
    let lists = lists
        .into_iter()
        .map(|holder| holder["roots"].as_array().ok_or("it lacks a \"roots\" list"));
    Ok(lists.collect::<std::result::Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

impl Roots {
    pub fn import(&self, file: &Path) -> Result<Imported> {
        let shown = file.display();
        let text = read_text(file)?.ok_or_else(|| {
            Code::NotFound
                .because(format!("{shown} does not exist"))
                .hint("Give the plugin's file: `dsh-vfs root import FILE`.")
        })?;
        let invalid = |cause: String| {
            Code::Invalid.because(format!("{shown} is not a dsh-multi-root file: {cause}"))
        };
        let document = serde_json::from_str(&text).map_err(|cause| invalid(cause.to_string()))?;
        let entries = entries(&document).map_err(invalid)?;

        let mut skipped = Vec::new();
        let names = self.change(|roots| {
            let known = roots.len();
            for (number, entry) in (1..).zip(entries) {
                match self.adopt(roots, entry) {
                    Ok(root) => roots.push(root),
                    Err(error) => skipped.push(format!("entry {number}: {error}")),
                }
            }
            Ok(roots[known..].iter().map(|root| root.name.clone()).collect::<Vec<_>>())
        })?;
        let added = names.iter().map(|name| Ok(self.welcome(&self.find(name.as_str())?)));
        Ok(Imported { added: added.collect::<Result<_>>()?, skipped })
    }

    /// A folder that is missing today is kept, as the plugin keeps it.
    fn adopt(&self, roots: &[Root], entry: &Value) -> Result<Root> {
        let given = entry["path"].as_str().ok_or(Code::Invalid.because("it has no path"))?;
        let path: PathBuf = self.resolve(Path::new(given), "add")?;
        check_unused_path(roots, &path)?;
        let wish = entry["name"].as_str().filter(|name| name.chars().any(char::is_alphanumeric));
        let name = derive_name(roots, wish.unwrap_or(folder_name(&path)));
        Ok(Root { name, path, read_only: false, follow_links: false })
    }
}
