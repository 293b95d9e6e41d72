//! What the user has vouched for in a repository.
//!
//! An agent can edit a repository's config, and the daemon is outside its sandbox. So a command
//! from that config runs only if a call that came from the user saw that very value.

use std::collections::BTreeSet;
use std::path::PathBuf;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{GitConfig, Repository};
use crate::error::{Code, Result};
use crate::markdown::one_line;
use crate::state::{StateFolder, Store};

/// The settings that name a program which a checkout, a status or a lazy fetch can start,
/// as section and variable.
const COMMAND_KEYS: &[(&str, &[&str])] = &[
    ("filter", &["clean", "smudge", "process"]),
    ("diff", &["command", "textconv", "external"]),
    ("merge", &["driver"]),
    ("credential", &["helper"]),
    ("core", &["sshcommand", "gitproxy", "askpass", "alternaterefscommand"]),
    ("remote", &["uploadpack", "vcs"]),
    // These allow the `ext::` transport, whose address is a command.
    ("protocol", &["allow"]),
    ("hook", &["command"]),
    ("gpg", &["program"]),
    // Git LFS reads these from the same file.
    ("lfs", &["clean", "smudge", "path", "args"]),
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Setting {
    key: String,
    /// A digest, since a helper's command line can hold a password.
    sha256: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Vouched {
    top: PathBuf,
    common_folder: PathBuf,
    commands: BTreeSet<Setting>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    repositories: Vec<Vouched>,
}

pub struct Trust(Mutex<Store<Stored>>);

impl Trust {
    pub fn new(state: &StateFolder) -> Self {
        Self(Mutex::new(Store::new(state.join("trust.json"), 1)))
    }

    /// Records the repository as it is now. Only a proven call may do this.
    pub fn vouch_for(&self, repository: &Repository, config: &GitConfig) -> Result<()> {
        let Repository { top, common_folder, .. } = repository.clone();
        let vouched = Vouched { top, common_folder, commands: commands(config) };
        let store = self.0.lock();
        let mut stored = store.load()?;
        if stored.repositories.contains(&vouched) {
            return Ok(());
        }
        stored.repositories.retain(|other| other.top != vouched.top);
        stored.repositories.push(vouched);
        store.save(&stored)
    }

    pub fn check_file(&self) -> Result<()> {
        self.0.lock().load().map(drop)
    }

    /// Whether the user has seen this top together with this git folder.
    pub fn knows(&self, Repository { top, common_folder, .. }: &Repository) -> Result<bool> {
        let stored = self.0.lock().load()?.repositories;
        Ok(stored.iter().any(|known| known.top == *top && known.common_folder == *common_folder))
    }

    /// Refuses a repository whose own config names a command that the user has not seen.
    pub fn check_commands(&self, repository: &Repository, config: &GitConfig) -> Result<()> {
        let commands = commands(config);
        let stored = self.0.lock().load()?.repositories;
        let known = stored.iter().filter(|known| known.common_folder == repository.common_folder);
        let known: BTreeSet<_> = known.flat_map(|known| &known.commands).collect();
        let Some(unseen) = commands.iter().find(|command| !known.contains(command)) else {
            return Ok(());
        };
        let (top, key) = (repository.top.display(), &unseen.key);
        Err(Code::Forbidden
            .because(format!(
                "the git config of {top} sets {key}, a command that the user has not vouched for"
            ))
            .hint("The user can check that value, and then run `dsh-vfs worktree create SLUG` from their own shell, which vouches for it."))
    }
}

fn is_command(key: &str) -> bool {
    let (section, variable) = (key.split('.').next(), key.rsplit('.').next().unwrap_or_default());
    COMMAND_KEYS
        .iter()
        .any(|(name, variables)| Some(*name) == section && variables.contains(&variable))
}

/// The commands in the repository's own config, and in files that it includes.
fn commands(config: &GitConfig) -> BTreeSet<Setting> {
    let own = config.0.iter().filter(|setting| setting.is_own && is_command(&setting.key));
    own.map(|own| Setting {
        key: one_line(&own.key),
        sha256: hex::encode(Sha256::digest(&own.whole)),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::Git;

    #[test]
    fn only_the_command_that_was_seen_is_trusted() {
        let scratch = tempfile::tempdir().unwrap();
        let trust = Trust::new(&StateFolder::at(scratch.path().into()));
        Git::within(scratch.path()).args(["init", "repo"]).run().unwrap();
        let repository = Repository::discover(&scratch.path().join("repo")).unwrap();
        let set = |key, value| repository.git().args(["config", key, value]).run().unwrap();
        let config = || GitConfig::load(&repository).unwrap();
        let refusal = || trust.check_commands(&repository, &config()).unwrap_err().message;

        set("user.name", "Test");
        trust.check_commands(&repository, &config()).unwrap();
        set("Filter.My.Case.Smudge", "cat");
        assert!(refusal().contains("filter.My.Case.smudge"));
        trust.vouch_for(&repository, &config()).unwrap();
        trust.check_commands(&repository, &config()).unwrap();

        std::fs::write(repository.git_folder.join("more"), "[core]\nsshCommand = x\n").unwrap();
        set("include.path", "more");
        assert!(refusal().contains("core.sshcommand"));
        trust.vouch_for(&repository, &config()).unwrap();
        set("filter.My.Case.smudge", "tac");
        assert!(refusal().contains("filter.My.Case.smudge"));
    }
}
