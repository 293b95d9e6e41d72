//! `dsh-vfs doctor`: what the daemon needs from this machine, and the fix for each lack.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde::Serialize;

use super::output::{Output, table};
use crate::daemon::Instance;
use crate::error::{Code, Error, Result};
use crate::git::{Git, Trust};
use crate::roots::Roots;
use crate::state::{Config, StateFolder};

/// For opens that skip `FLUSH`.
const OLDEST_LINUX: (u32, u32) = (5, 16);
/// For `ls-files --sparse` and `worktree list -z`.
const OLDEST_GIT: (u32, u32) = (2, 36);

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<String>,
}

fn problem(detail: impl Into<String>, fix: impl Into<String>) -> Error {
    Code::Failed.because(detail).hint(fix)
}

pub(super) fn run(state: &StateFolder, output: Output) -> Result<()> {
    let checks = [
        ("kernel", kernel()),
        ("/dev/fuse", fuse_device()),
        ("fusermount3", fusermount()),
        ("git", git()),
        // A watch for each folder that is in use. Editors and other tools draw on the same limits.
        ("inotify watches", inotify_limit("max_user_watches", 32_768, 524_288)),
        ("inotify instances", inotify_limit("max_user_instances", 128, 1024)),
        ("inotify queue", inotify_limit("max_queued_events", 16_384, 16_384)),
        ("state folder", state_files(state)),
        ("mount", mount(state)),
    ]
    .map(|(name, outcome)| match outcome {
        Ok(detail) => Check { name, ok: true, detail, fix: None },
        Err(error) => Check { name, ok: false, detail: error.message, fix: error.hint },
    });
    output.answer(&checks, |checks| {
        table(checks.iter().flat_map(|check| {
            let verdict = if check.ok { "ok" } else { "FAILED" };
            let fix =
                check.fix.iter().map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
            [[verdict.into(), check.name.into(), check.detail.clone()]].into_iter().chain(fix)
        }))
    })?;
    match checks.iter().filter(|check| !check.ok).count() {
        0 => Ok(()),
        failed => Err(Code::Failed.because(format!("{failed} of {} checks failed", checks.len()))),
    }
}

fn at_least(version: &str, oldest: (u32, u32), fix: &str) -> Result<String> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
    match numbers.next().zip(numbers.next()) >= Some(oldest) {
        true => Ok(version.to_owned()),
        false => Err(problem(format!("{version} is older than {}.{}", oldest.0, oldest.1), fix)),
    }
}

fn kernel() -> Result<String> {
    at_least(
        &rustix::system::uname().release().to_string_lossy(),
        OLDEST_LINUX,
        "Upgrade the kernel.",
    )
}

fn fuse_device() -> Result<String> {
    match File::options().read(true).write(true).open("/dev/fuse") {
        Ok(_) => Ok("opens for reading and writing".into()),
        Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
            Err(problem(cause.to_string(), "Run `sudo chmod 666 /dev/fuse`, its usual mode."))
        }
        Err(cause) => Err(problem(
            cause.to_string(),
            "Run `sudo modprobe fuse`. A container needs `--device /dev/fuse --cap-add SYS_ADMIN`.",
        )),
    }
}

fn fusermount() -> Result<String> {
    match Command::new("fusermount3").arg("--version").output() {
        Ok(output) => Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned()),
        Err(_) if rustix::process::geteuid().is_root() => {
            Ok("not installed, and root does not need it".into())
        }
        Err(cause) => {
            Err(problem(cause.to_string(), "Install the fuse3 package: `sudo apt install fuse3`."))
        }
    }
}

fn git() -> Result<String> {
    let fix = "Install a recent git: `sudo apt install git`.";
    let version =
        Git::within(Path::new("/")).args(["version"]).run().map_err(|error| error.hint(fix))?;
    at_least(String::from_utf8_lossy(&version).trim(), OLDEST_GIT, fix)
}

fn inotify_limit(name: &str, least: u64, advised: u64) -> Result<String> {
    let fix =
        format!("Run `sudo sysctl fs.inotify.{name}={advised}`, and add that to /etc/sysctl.conf.");
    let read = |path: String| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    // A user namespace can have a lower limit of its own.
    let own = read(format!("/proc/sys/user/{}", name.replace("user", "inotify")));
    match read(format!("/proc/sys/fs/inotify/{name}")).into_iter().chain(own).min() {
        Some(limit) if limit >= least => Ok(limit.to_string()),
        Some(limit) => {
            Err(problem(format!("{limit} is low; what cannot be watched is not cached"), fix))
        }
        None => Err(problem(
            "this kernel has no inotify",
            "Use a kernel built with CONFIG_INOTIFY_USER.",
        )),
    }
}

fn state_files(state: &StateFolder) -> Result<String> {
    Config::load(state)?;
    Roots::load_stored(state)?;
    Trust::new(state).check_file()?;
    crate::worktrees::check_records(state)?;
    Ok(state.path().display().to_string())
}

fn mount(state: &StateFolder) -> Result<String> {
    match Instance::dead_mount(state) {
        None => Ok("no dead mount is left".into()),
        Some(point) => Err(problem(
            format!("the daemon behind {} is gone", point.display()),
            "Run `dsh-vfs mount`, which says why if it cannot start.",
        )),
    }
}
