//! The systemd user unit.

use std::path::{Path, PathBuf};

use super::{Action, Done};
use crate::error::{Context, Result};
use crate::markdown::one_line;
use crate::state::{Homes, StateFolder, user_home};

const NAME: &str = "dsh-vfs.service";

pub fn path() -> Result<PathBuf> {
    let given =
        std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    Ok(given
        .map_or_else(|| user_home().map(|home| home.join(".config")), Ok)?
        .join("systemd/user")
        .join(NAME))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", one_line(text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%")))
}

pub fn text(state: &StateFolder, homes: &Homes, mountpoint: &Path) -> Result<String> {
    let program = std::env::current_exe().context("find this program")?;
    let search_path = PathBuf::from(std::env::var_os("PATH").unwrap_or_default());
    let variables = [
        ("DSH_VFS_HOME", state.path()),
        ("DSH_HOME", &homes.dsh),
        ("NTD_HOME", &homes.ntd),
        ("PATH", &search_path),
    ];
    let variables = variables.map(|(name, value)| {
        format!("Environment={}\n", quoted(&format!("{name}={}", value.display())))
    });
    Ok(format!(
        "[Unit]\nDescription=dsh-vfs\n\n[Service]\nExecStart={} mount --foreground {}\n{}\
         # The daemon ends its own children, and pauses their runs.\nKillMode=mixed\nRestart=on-failure\n\n\
         [Install]\nWantedBy=default.target\n",
        quoted(&program.to_string_lossy()),
        quoted(&mountpoint.to_string_lossy().replace('$', "$$")),
        variables.concat(),
    ))
}

/// Removes the link that `systemctl enable` made, once it leads nowhere.
pub fn disable() -> Result<Option<Done>> {
    let link = path()?.with_file_name("default.target.wants").join(NAME);
    let is_removed = link.is_symlink() && !link.exists() && std::fs::remove_file(&link).is_ok();
    Ok(is_removed.then_some(Done { action: Action::Removed, path: link }))
}
