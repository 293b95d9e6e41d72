//! What DSH is started with. It holds keys, so it is never stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::error::{Code, Result};
use crate::files::read_small;
use crate::state::read_text;

const KEY: &str = "DEEPSEEK_API_KEY";
const MODEL_SETTINGS: &str = "agent-default-model";
/// These differ from one terminal or command to the next, and say nothing of the work.
const PASSING_NAMES: &[&str] =
    &["_", "PWD", "OLDPWD", "SHLVL", "COLUMNS", "LINES", "STY", "WINDOWID", "TERM", "COLORTERM"];
const PASSING_PREFIXES: &[&str] = &[
    "TERM_",
    "TMUX",
    "SSH_C",
    "SSH_TTY",
    "GPG_TTY",
    "XDG_SESSION_",
    "GNOME_TERMINAL_",
    "KONSOLE_",
    "KITTY_",
    "ALACRITTY_",
    "WEZTERM_",
    "WT_",
    "VSCODE_",
];

pub type Variables = BTreeMap<String, String>;

pub struct Environment {
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<String>,
    pub(super) variables: Variables,
    dsh_home: PathBuf,
    callers: BTreeSet<String>,
}

/// Tells an environment again after a crash, and gives no value away but `PATH`.
#[derive(Serialize, Deserialize)]
pub struct Fingerprint {
    path: String,
    /// A digest of the account's variables, and of `variables`.
    account: String,
    #[serde(default)]
    variables: BTreeSet<String>,
}

impl Fingerprint {
    /// The variables that can be had back.
    pub fn kept(&self) -> Variables {
        [("PATH".to_owned(), self.path.clone())].into()
    }
}

impl Environment {
    /// This process's variables.
    pub fn own_variables() -> Variables {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        std::env::vars_os().filter_map(text).collect()
    }

    /// The daemon's variables under the caller's. Fails unless DSH can be found and has a key.
    pub fn new(
        command: &[String],
        callers: Variables,
        dsh_home: &Path,
        workspace: Option<&Path>,
    ) -> Result<Self> {
        let mut variables = Self::own_variables();
        // One shell's key must not go to another shell's server.
        if callers.keys().any(|name| name.starts_with("DEEPSEEK_")) {
            variables.retain(|name, _| !name.starts_with("DEEPSEEK_"));
        }
        let lasts = |name: &&String| {
            !PASSING_NAMES.contains(&name.as_str())
                && !PASSING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        let names = callers.keys().filter(lasts).cloned().collect();
        variables.extend(callers);
        variables.retain(|name, _| !name.starts_with("DSH_SESSION_"));
        let given = variables.get("DSH_HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let dsh_home = given.unwrap_or(dsh_home.to_owned());
        variables.insert("DSH_HOME".into(), dsh_home.to_string_lossy().into());

        let (name, arguments) =
            command.split_first().map_or(("dsh", &[][..]), |(it, rest)| (it, rest));
        let folders = std::env::split_paths(variables.get("PATH").map_or("", String::as_str));
        let mut candidates = folders.map(|folder| folder.join(name)).chain([name.into()]);
        let is_program =
            |it: &PathBuf| it.is_absolute() && it.is_file() && access(it, Access::EXEC_OK).is_ok();
        let program = candidates.find(is_program).ok_or_else(|| {
            Code::Invalid
                .because(format!("the command {name:?} was not found"))
                .hint("Install DSH on your PATH, or set runs.command in config.yaml.")
        })?;
        let environment =
            Self { program, arguments: arguments.to_vec(), variables, dsh_home, callers: names };
        match environment.may_have_a_key(workspace)? {
            true => Ok(environment),
            false => Err(Code::Invalid
                .because("DSH has no API key")
                .hint(format!("Set {KEY}, or save a key on DSH's Models page."))),
        }
    }

    /// Where DSH looks. With another provider, only DSH can tell.
    fn may_have_a_key(&self, workspace: Option<&Path>) -> Result<bool> {
        let text = |path: PathBuf| {
            let bytes = path.canonicalize().and_then(|real| read_small(&real)).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let in_home = |name| text(self.dsh_home.join(name));
        let stores = [".credentials.yaml", ".env"].map(in_home);
        let stores = stores.into_iter().chain(workspace.map(|folder| text(folder.join(".env"))));
        let patches =
            ["cordis.patch.yml", "profiles/headless/cordis.patch.yml"].map(in_home).concat();
        let settings = self.settings(None)?;
        let provider = settings[MODEL_SETTINGS]["provider"].as_str();
        Ok(self.variables.get(KEY).is_some_and(|key| !key.trim().is_empty())
            || stores
                .collect::<String>()
                .lines()
                .any(|it| it.contains(KEY) && !it.starts_with('#'))
            || provider.is_some_and(|provider| provider != "deepseek-official")
            || (settings.to_string() + &patches).contains("apiKeyEnv")
            || patches.contains(MODEL_SETTINGS))
    }

    /// The user's settings win over any patch, so a session gets a copy: without the permissions
    /// that they chose for their own sessions, and with its model.
    pub(super) fn settings(&self, model: Option<&str>) -> Result<Value> {
        let path = self.dsh_home.join("settings.yaml");
        let settings: Option<Map<String, Value>> =
            serde_yaml::from_str(&read_text(&path)?.unwrap_or_default())
                .map_err(|cause| Code::Invalid.because(format!("{}: {cause}", path.display())))?;
        let mut settings = settings.unwrap_or_default();
        settings.remove("permission");
        if let Some(model) = model {
            let mut section = settings
                .get(MODEL_SETTINGS)
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default();
            section.insert("model".into(), model.into());
            settings.insert(MODEL_SETTINGS.into(), section.into());
        }
        Ok(settings.into())
    }

    pub fn fingerprint(&self, salt: &str) -> Fingerprint {
        Fingerprint {
            path: self.variables.get("PATH").cloned().unwrap_or_default(),
            account: self.digest(&self.callers, salt),
            variables: self.callers.clone(),
        }
    }

    /// Whether it has that account, and each variable that that caller gave.
    pub fn matches(&self, earlier: &Fingerprint, salt: &str) -> bool {
        self.digest(&earlier.variables, salt) == earlier.account
    }

    fn digest(&self, names: &BTreeSet<String>, salt: &str) -> String {
        let counts = |name: &String| {
            name.starts_with("DEEPSEEK_") || name == "DSH_HOME" || names.contains(name)
        };
        let named: Vec<_> = self.variables.iter().filter(|(name, _)| counts(name)).collect();
        hex::encode(Sha256::digest(format!("{salt}{named:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_fingerprint_that_names_no_variables_goes_by_the_account() {
        let account = hex::encode(Sha256::digest(r#"run-1[("DEEPSEEK_API_KEY", "mine")]"#));
        let stored = serde_json::json!({"path": "/bin", "account": account});
        let stored = serde_json::from_value(stored).unwrap();
        let with_key = |key: &str| Environment {
            program: PathBuf::new(),
            arguments: Vec::new(),
            variables: [(KEY.into(), key.into()), ("OTHER".into(), "x".into())].into(),
            dsh_home: PathBuf::new(),
            callers: BTreeSet::new(),
        };
        assert_eq!(
            ["mine", "other"].map(|key| with_key(key).matches(&stored, "run-1")),
            [true, false]
        );
    }
}
