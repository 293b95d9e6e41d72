//! `mount`, `unmount` and `status`.

use std::path::{Path, PathBuf};

use axum::http::Method;
use dsh_vfs_mount::resolve_path;
use serde_json::json;

use super::output::{Output, table};
use super::root;
use crate::api::{Client, Status};
use crate::daemon::{self, Daemon, Instance};
use crate::error::{Code, Context, Result};
use crate::roots::{Listed, NewRoot};
use crate::state::{StateFolder, absolute, user_home};

#[derive(clap::Args)]
pub(super) struct Mount {
    /// Where the tree appears [default: ~/dsh-vfs]
    mountpoint: Option<PathBuf>,
    /// Add this folder as a root, unless it is one already
    #[arg(long = "root", value_name = "PATH")]
    roots: Vec<PathBuf>,
    /// Serve in this process until it is stopped
    #[arg(long)]
    foreground: bool,
}

pub(super) fn mount(arguments: Mount, state: &StateFolder, output: Output) -> Result<()> {
    let asked = arguments.mountpoint.as_deref().map(absolute).transpose()?;
    let mountpoint = asked.clone().map_or_else(|| absolute(&user_home()?.join("dsh-vfs")), Ok)?;
    let roots = arguments.roots.iter().map(|path| absolute(path)).collect::<Result<Vec<_>>>()?;
    if let Some(path) = roots.iter().find(|path| !path.is_dir()) {
        let refusal = Code::Invalid
            .because(format!("cannot add {}: there is no such folder", path.display()));
        return Err(refusal.hint("Correct the path after --root."));
    }
    let client = Client::new(state)?;
    let finish = || add_roots_and_report(&client, asked.as_deref(), &roots, output);
    if !arguments.foreground {
        match client.status() {
            Err(error) if error.code == Code::NotMounted => daemon::spawn(state, &mountpoint)?,
            running => drop(running?),
        }
        return finish();
    }
    let Some(daemon) = Daemon::start(state.clone(), &mountpoint)? else {
        return Err(already_mounted(&client.status()?));
    };
    match finish() {
        Ok(()) => daemon.run(),
        Err(error) => daemon.stop().and(Err(error)),
    }
}

fn already_mounted(status: &Status) -> crate::error::Error {
    Code::Conflict
        .because(format!(
            "dsh-vfs is already mounted on {} by process {}",
            status.mountpoint.display(),
            status.pid
        ))
        .hint("Run `dsh-vfs unmount` first, or set DSH_VFS_HOME for a second mount.")
}

fn add_roots_and_report(
    client: &Client,
    asked: Option<&Path>,
    roots: &[PathBuf],
    output: Output,
) -> Result<()> {
    let status = client.status()?;
    let resolve =
        |path: &Path| resolve_path(path).context(format_args!("locate {}", path.display()));
    if asked.map(resolve).transpose()?.is_some_and(|asked| asked != status.mountpoint) {
        return Err(already_mounted(&status));
    }
    for path in roots {
        match root::add(client, &NewRoot { path: path.clone(), ..NewRoot::default() }) {
            // With no name given, the only clash is that the folder is a root already.
            Err(error) if error.code == Code::Conflict => {}
            added => drop(added?),
        }
    }
    show(client, &status, output)
}

pub(super) fn unmount(state: &StateFolder, output: Output) -> Result<()> {
    let stopped = match Client::new(state)?.send::<Status>(Method::POST, "/api/unmount", &()) {
        Err(error) if error.code == Code::NotMounted => Instance::dead_mount(state),
        stopped => Some(stopped?.mountpoint),
    };
    // Taking the lock waits for the daemon to end, and clears what a dead one left.
    if state.path().exists() {
        Instance::claim(state)?;
    }
    output.answer(&json!({ "unmounted": stopped }), |_| match &stopped {
        Some(mountpoint) => [format!("Unmounted {}", mountpoint.display())],
        None => ["dsh-vfs is not mounted".to_owned()],
    })
}

pub(super) fn status(state: &StateFolder, output: Output) -> Result<()> {
    let client = Client::new(state)?;
    show(&client, &client.status()?, output)
}

fn show(client: &Client, status: &Status, output: Output) -> Result<()> {
    let roots: Vec<Listed> = if output.json { Vec::new() } else { client.get("/api/roots")? };
    output.answer(status, |status| {
        let head = format!("Mounted on {} by process {}", status.mountpoint.display(), status.pid);
        let rows = table(roots.iter().map(root::row)).into_iter().map(|row| format!("  {row}"));
        let none = roots.is_empty().then(|| root::NO_ROOTS.to_owned());
        [head].into_iter().chain(rows).chain(none).collect::<Vec<_>>()
    })
}
