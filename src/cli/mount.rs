//! `mount`, `unmount` and `status`.

use std::env::current_dir;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::Method;
use dsh_vfs_mount::resolve_path;
use humantime_serde::re::humantime::format_duration;
use serde_json::json;

use super::output::{Output, note, table};
use super::root;
use crate::api::{Client, Status};
use crate::daemon::{self, Daemon, Instance};
use crate::error::{Code, Context, Result};
use crate::github::HostStatus;
use crate::roots::{Listed, NewRoot};
use crate::state::{StateFolder, absolute, default_mountpoint};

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
    let mountpoint = asked.clone().map_or_else(default_mountpoint, Ok)?;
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
            Err(error) if error.code == Code::NotMounted => {
                let is_inside =
                    mountpoint.canonicalize().is_ok_and(|it| current_dir().ok() == Some(it));
                daemon::spawn(state, &mountpoint)?;
                if is_inside {
                    note(
                        "warning: this shell is under the mount. Run `cd \"$PWD\"` to see the tree.",
                    );
                }
            }
            running => drop(running?),
        }
        return finish();
    }
    let Some(daemon) = Daemon::start(state.clone(), &mountpoint, None)? else {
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
    let lines = describe(client, &status, output)?;
    output.answer(&status, |_| lines)
}

pub(super) fn unmount(state: &StateFolder, output: Output) -> Result<()> {
    let (client, mut stopped) = (Client::new(state)?, None);
    // Taking the lock waits for the daemon to end, and clears what a dead one left. Its heir may be quicker.
    while state.path().exists() {
        stopped = match client.send::<Status>(Method::POST, "/api/unmount", &()) {
            Err(error) if error.code == Code::NotMounted => Instance::dead_mount(state).or(stopped),
            answer => Some(answer?.mountpoint),
        };
        if let Some(mut instance) = Instance::claim(state)? {
            instance.dismiss(state)?;
            stopped.as_deref().map(daemon::remove_blockers);
            break;
        }
    }
    output.answer(&json!({ "unmounted": stopped }), |_| match &stopped {
        Some(mountpoint) => [format!("Unmounted {}", mountpoint.display())],
        None => ["dsh-vfs is not mounted".to_owned()],
    })
}

pub(super) fn status(state: &StateFolder, output: Output) -> Result<()> {
    let client = Client::new(state)?;
    let (status, hosts): (_, Vec<HostStatus>) = (client.status()?, client.get("/api/github")?);
    let lines =
        describe(&client, &status, output)?.into_iter().chain(hosts.iter().flat_map(describe_host));
    let mut answer = json!(status);
    answer["github"] = json!(hosts);
    output.answer(&answer, |_| lines)
}

fn describe_host(
    HostStatus { host, has_token, quota, paused, repositories }: &HostStatus,
) -> Vec<String> {
    let quota = quota.map_or("quota not known yet".into(), |quota| {
        format!("{} of {} requests left until {:.0}", quota.remaining, quota.limit, quota.reset)
    });
    let head = format!("{host}: {}, {quota}", if *has_token { "with a token" } else { "no token" });
    let rows = table(repositories.iter().map(|repository| {
        let age = repository.cache_age_seconds.map(|age| format_duration(Duration::from_secs(age)));
        [
            repository.name.clone(),
            age.map_or("not filled".into(), |age| format!("checked {age} ago")),
        ]
    }));
    let rest = paused.iter().map(|why| format!("paused: {why}")).chain(rows);
    [head].into_iter().chain(rest.map(|row| format!("  {row}"))).collect()
}

fn describe(client: &Client, status: &Status, output: Output) -> Result<Vec<String>> {
    let roots: Vec<Listed> = if output.json { Vec::new() } else { client.get("/api/roots")? };
    let head = format!("Mounted on {} by process {}", status.mountpoint.display(), status.pid);
    let rows = table(roots.iter().map(root::row)).into_iter().map(|row| format!("  {row}"));
    let none = roots.is_empty().then(|| root::NO_ROOTS.to_owned());
    Ok([head].into_iter().chain(rows).chain(none).collect())
}
