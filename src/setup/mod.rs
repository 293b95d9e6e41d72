//! Tells DSH about the tree in every workspace: a skill, a plugin, and on request a systemd unit.
//!
//! `setup.json` has a digest of each file that was written, so that a file which the user has
//! changed or made is never replaced or removed.

mod patch;
mod unit;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Context, Result};
use crate::files;
use crate::markdown::one_line;
use crate::state::{Homes, StateFolder, Store};

const PLUGIN: &str = "dsh-vfs-plugin";
const PLUGIN_FILES: [(&str, &str); 4] = [
    ("package.json", include_str!("plugin/package.json")),
    ("index.js", include_str!("plugin/index.js")),
    ("daemon.js", include_str!("plugin/daemon.js")),
    ("client.js", include_str!("plugin/client.js")),
];

#[derive(clap::Args)]
pub struct Wishes {
    /// Also install a systemd user unit that mounts at login
    #[arg(long)]
    pub systemd: bool,
    /// Install only the skill
    #[arg(long)]
    no_plugin: bool,
    /// Keep the plugin from adding to DSH's system prompt
    #[arg(long)]
    no_prompt: bool,
    /// Remove everything that setup has installed
    #[arg(long, conflicts_with_all = ["systemd", "no_plugin", "no_prompt"])]
    pub undo: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Wrote,
    Unchanged,
    Removed,
    /// It is the user's.
    Kept,
}

#[derive(Serialize)]
pub struct Done {
    pub action: Action,
    pub path: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
struct Installed {
    files: BTreeMap<PathBuf, String>,
    /// Those that did not exist before.
    folders: BTreeSet<PathBuf>,
}

fn digest(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}

impl Installed {
    /// Gives a file this content, or removes it.
    fn settle(&mut self, path: &Path, wanted: Option<&str>) -> std::io::Result<Option<Action>> {
        let found = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(digest(read?)),
        };
        let (ours, wanted_digest) = (self.files.get(path), wanted.map(digest));
        let action = match wanted {
            _ if found == wanted_digest => wanted.map(|_| Action::Unchanged),
            _ if found.is_some() && found.as_ref() != ours => return Ok(Some(Action::Kept)),
            None => fs::remove_file(path).map(|()| Some(Action::Removed))?,
            Some(content) => {
                let missing = path.ancestors().skip(1).take_while(|folder| !files::exists(folder));
                self.folders.extend(missing.map(Path::to_owned));
                fs::create_dir_all(path.parent().unwrap_or(path))?;
                files::replace(path, content).map(|()| Some(Action::Wrote))?
            }
        };
        self.files.remove(path);
        self.files.extend(wanted_digest.map(|digest| (path.to_owned(), digest)));
        Ok(action)
    }
}

pub fn run(wishes: &Wishes, state: &StateFolder, mountpoint: &Path) -> Result<Vec<Done>> {
    let (homes, store) =
        (Homes::from_environment()?, Store::<Installed>::new(state.join("setup.json"), 1));
    let mut installed = store.load()?;
    let has_plugin = !wishes.undo && !wishes.no_plugin;
    let skill = include_str!("SKILL.md").replace("{mount}", &one_line(mountpoint));
    let mut wanted =
        vec![(homes.dsh.join("skills/dsh-vfs/SKILL.md"), (!wishes.undo).then_some(skill))];
    // Node finds it there from every profile.
    let folder = homes.dsh.join("node_modules").join(PLUGIN);
    wanted.extend(
        PLUGIN_FILES.map(|(name, text)| (folder.join(name), has_plugin.then(|| text.into()))),
    );
    if wishes.systemd || wishes.undo {
        let text = wishes.systemd.then(|| unit::text(state, &homes, mountpoint));
        wanted.push((unit::path()?, text.transpose()?));
    }
    let config = serde_json::json!({"state": state.path(), "prompt": !wishes.no_prompt});
    let row = has_plugin.then(
        || serde_json::json!({"insert": [{"id": "dsh-vfs", "name": PLUGIN, "config": config}]}),
    );
    let patch = patch::Change::plan(&homes.dsh.join("cordis.patch.yml"), row)?;

    // DSH does not start while its configuration names a plugin that is missing.
    let mut done = Vec::from_iter(if has_plugin { None } else { patch.apply()? });
    state.create()?;
    for (path, content) in wanted {
        let action = installed
            .settle(&path, content.as_deref())
            .context(format_args!("set {} up", path.display()));
        store.save(&installed)?;
        done.extend(action?.map(|action| Done { action, path }));
    }
    done.extend(if has_plugin { patch.apply()? } else { None });
    if wishes.undo {
        done.extend(unit::disable()?);
        installed.folders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
        // The others are in another DSH home, or were changed by the user.
        if installed.files.is_empty() {
            _ = fs::remove_file(state.join("setup.json"));
        }
    }
    Ok(done)
}
