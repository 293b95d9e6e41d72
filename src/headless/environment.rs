//! What DSH is started with. It holds keys, so it is never stored.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::error::{Code, Result};
use crate::files::read_small;
use crate::state::read_text;

const KEY: &str = "DEEPSEEK_API_KEY";
const MODEL_SETTINGS: &str = "agent-default-model";

pub type Variables = BTreeMap<String, String>;

pub struct Environment {
    pub(super) program: PathBuf,
    pub(super) arguments: Vec<String>,
    pub(super) variables: Variables,
    dsh_home: PathBuf,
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
        let environment = Self { program, arguments: arguments.to_vec(), variables, dsh_home };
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

    pub fn path(&self) -> String {
        self.variables.get("PATH").cloned().unwrap_or_default()
    }

    /// Tells whether two environments use one account, and gives nothing of it away.
    pub fn account(&self, salt: &str) -> String {
        let named = self
            .variables
            .iter()
            .filter(|(it, _)| it.starts_with("DEEPSEEK_") || *it == "DSH_HOME");
        hex::encode(Sha256::digest(format!("{salt}{:?}", named.collect::<Vec<_>>())))
    }
}
