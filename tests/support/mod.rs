//! A world of its own for each test: a home, a deadline, and a guard that unmounts.

#![allow(dead_code, reason = "each test binary uses a part of this")]

pub mod github;
pub mod logs;
pub mod model;
pub mod process_cases;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_dsh-vfs");
const TEST_DEADLINE: Duration = Duration::from_secs(300);
/// Far above what any change needs, and far below the time for which the kernel caches.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct World {
    pub home: PathBuf,
    pub mount: PathBuf,
    pub state: PathBuf,
    longest: Duration,
    variables: BTreeMap<&'static str, String>,
    _deadline: mpsc::Sender<()>,
    _folder: tempfile::TempDir,
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn refused(self, cause: &str) {
        assert!(self.code.is_some_and(|code| (1..=2).contains(&code)), "{self:#?}");
        assert!(self.stderr.contains(cause), "expected {cause:?} in {self:#?}");
    }
}

impl World {
    pub fn new() -> Self {
        Self::lasting(TEST_DEADLINE)
    }

    pub fn lasting(longest: Duration) -> Self {
        // Not under /tmp, which DSH's sandbox treats specially.
        let folder =
            tempfile::Builder::new().prefix("dsh-vfs-test-").tempdir_in("/var/tmp").unwrap();
        let home = folder.path().canonicalize().unwrap();
        fs::write(home.join(".gitconfig"), GIT_CONFIG).unwrap();
        let (deadline, waiting) = mpsc::channel();
        let watched = home.clone();
        thread::spawn(move || {
            if waiting.recv_timeout(longest) == Err(RecvTimeoutError::Timeout) {
                eprintln!("the test in {watched:?} passed its deadline");
                tear_down(&watched);
            }
        });
        Self {
            mount: home.join("dsh-vfs"),
            state: home.join(".dsh/vfs"),
            home,
            longest,
            variables: BTreeMap::new(),
            _deadline: deadline,
            _folder: folder,
        }
    }

    pub fn mounted() -> Self {
        let world = Self::new();
        world.cli(["mount"]).ok();
        world
    }

    /// A mounted world with one root, and that root's path in the mount and on disk.
    pub fn with_root() -> (Self, PathBuf, PathBuf) {
        let world = Self::mounted();
        let (mounted, backing) = world.add_root("app", &[]);
        (world, mounted, backing)
    }

    /// Not yet mounted. It has a token for the stand-in, and no login in `gh`.
    pub fn with_github(github: &github::GitHub) -> Self {
        let mut world = Self::new();
        world.set("GITHUB_API_URL", &github.url).set("GH_TOKEN", github::TOKEN);
        world.stand_in_for("gh", "exit 1");
        world
    }

    /// Sets a variable for the commands that follow.
    pub fn set(&mut self, name: &'static str, value: &str) -> &mut Self {
        self.variables.insert(name, value.into());
        self
    }

    /// Puts a script first on the `PATH`. A shell writes it, since a file that one of our threads
    /// has open while another forks cannot be run.
    pub fn stand_in_for(&self, program: &str, script: &str) {
        let install =
            r#"mkdir -p bin; printf '#!/bin/sh\n%s\n' "$1" > new; chmod +x new; mv new "bin/$0""#;
        Ran::of(self.command("sh").args(["-ec", install, program, script])).ok();
    }

    /// Adds a root that is a repository with this `origin`.
    pub fn add_clone(&self, folder: &str, origin: &str) {
        self.sh(&self.folder(folder), &format!("git init -q; git remote add origin {origin}")).ok();
        self.add_root(folder, &[]);
    }

    /// Makes a repository in which a merge has stopped at a conflict in the file `c`.
    pub fn stop_a_merge_in(&self, folder: &str) {
        let merge = "git init -q; side() { echo $1 > c; git add c; git commit -qm $1; }
            side base; git branch b; side ours; git switch -q b; side theirs; git switch -q main
            ! git merge b";
        self.sh(&self.folder(folder), merge).ok();
    }

    pub fn folder(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.home.join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    pub fn add_root(&self, folder: &str, flags: &[&str]) -> (PathBuf, PathBuf) {
        let backing = self.folder(folder);
        let added = self.cli(["root", "add", "--json", folder].iter().chain(flags)).json();
        (added["mount_path"].as_str().unwrap().into(), backing)
    }

    /// Adds copies of a run's record, and mounts afresh.
    pub fn copy_run(&self, id: &str, count: usize) {
        let runs = self.state.join("runs");
        let record = read(runs.join(id).join("run.json"));
        self.cli(["unmount"]).ok();
        for copy in (0..count).map(|index| format!("run-{index:08x}")) {
            write(self.folder(runs.join(&copy)).join("run.json"), record.replace(id, &copy));
        }
        self.cli(["mount"]).ok();
    }

    /// A command with this world's environment and a time limit.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let programs = Path::new(PROGRAM).parent().unwrap().display();
        let mut command = Command::new("timeout");
        let seconds = self.longest.as_secs() - 100;
        command.arg("--kill-after=5").arg(seconds.to_string()).arg(program);
        command.env_clear().current_dir(&self.home).stdin(Stdio::null());
        command.env(
            "PATH",
            format!("{programs}:{}/bin:{}", self.home.display(), std::env::var("PATH").unwrap()),
        );
        command.envs(&self.variables);
        command.env("HOME", &self.home).env("GIT_CONFIG_NOSYSTEM", "1").env("LC_ALL", "C.UTF-8");
        command
    }

    pub fn cli(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Ran {
        Ran::of(self.command(PROGRAM).args(args))
    }

    /// Runs bash in a folder. It stops at the first command that fails.
    pub fn sh(&self, folder: &Path, script: &str) -> Ran {
        let script = format!("cd \"$1\"\n{script}");
        Ran::of(self.command("bash").args(["-euo", "pipefail", "-c", &script, "bash"]).arg(folder))
    }

    pub fn python(&self, script: &str, args: &[&Path]) -> Ran {
        Ran::of(self.command("python3").args(["-c", script]).args(args))
    }

    /// Calls the control API as any program could. `call` is a method and a route.
    pub fn request(&self, call: &str, proof: &str, body: &[u8]) -> (u16, String) {
        let mut stream = UnixStream::connect(self.state.join("control.sock")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!(
            "{call} HTTP/1.0\r\nDsh-Vfs-Proof: {proof}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let mut reply = String::new();
        // A refusal can close the socket before the body has been read.
        _ = stream.read_to_string(&mut reply);
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    /// A secret that proves, once, that a call is the user's.
    pub fn proof(&self) -> &'static str {
        let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest("secret"));
        write(self.state.join("proofs").join(digest), "");
        "secret"
    }

    pub fn api(&self, call: &str, body: &Value) -> (u16, Value) {
        let (status, answer) = self.request(call, "", body.to_string().as_bytes());
        (status, serde_json::from_str(&answer).unwrap())
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.cli(["status", "--json"]).json()["pid"].as_i64().unwrap() as i32)
            .unwrap()
    }

    /// Kills the daemon, and its heir with it, as a power cut would.
    pub fn crash(&self) {
        let pid = self.pid();
        kill_with_heir(pid);
        eventually(|| has_ended(pid));
    }

    /// The most memory that the daemon has had.
    pub fn peak_bytes(&self) -> u64 {
        let status = read(format!("/proc/{}/status", self.pid().as_raw_pid()));
        let kilobytes = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        kilobytes.parse::<u64>().unwrap() * 1024
    }

    pub fn is_mounted(&self) -> bool {
        mounts_below(&self.home).contains(&self.mount)
    }

    pub fn errors(&self) -> String {
        read(self.mount.join("errors.md"))
    }

    pub fn configure(&self, yaml: &str) {
        fs::create_dir_all(&self.state).unwrap();
        fs::write(self.state.join("config.yaml"), yaml).unwrap();
    }
}

const GIT_CONFIG: &str =
    "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n";

impl Drop for World {
    fn drop(&mut self) {
        let log = fs::read_to_string(self.state.join("daemon.log")).unwrap_or_default();
        if thread::panicking() {
            eprintln!("daemon.log:\n{log}");
        }
        self.cli(["unmount"]);
        tear_down(&self.home);
        assert!(thread::panicking() || !log.contains("panicked"), "{log}");
    }
}

fn mounts_below(home: &Path) -> Vec<PathBuf> {
    let table = String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap()).into_owned();
    let points = table
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .map(|point| point.replace("\\040", " "));
    points.map(PathBuf::from).filter(|point| point.starts_with(home)).collect()
}

fn kill_with_heir(daemon: Pid) {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", daemon.as_raw_pid()));
    let children = children.unwrap_or_default();
    let heirs = children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
    heirs.chain([daemon]).for_each(|pid| _ = kill_process(pid, Signal::KILL));
}

/// Kills this home's daemon if it still holds its lock, and detaches every mount in the home.
fn tear_down(home: &Path) {
    let lock = home.join(".dsh/vfs/daemon.lock");
    if fs::File::open(&lock).is_ok_and(|file| file.try_lock_shared().is_err())
        && let Ok(record) = serde_json::from_str::<Value>(&read(&lock))
        && let Some(pid) = record["pid"].as_i64().and_then(|pid| Pid::from_raw(pid as i32))
    {
        kill_with_heir(pid);
    }
    for point in mounts_below(home).into_iter().rev() {
        let flags = rustix::mount::UnmountFlags::DETACH | rustix::mount::UnmountFlags::FORCE;
        if rustix::mount::unmount(&point, flags).is_err() {
            _ = Command::new("fusermount3").arg("-uz").arg(point).output();
        }
    }
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{:?}: {error}", path.as_ref()))
}

#[track_caller]
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::write(&path, content).unwrap_or_else(|error| panic!("{:?}: {error}", path.as_ref()));
}

/// The sorted names in a folder.
#[track_caller]
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// A number that a variable can raise, for a long run.
pub fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

pub fn errno<T>(result: std::io::Result<T>) -> Option<Errno> {
    result.err().and_then(|error| Errno::from_io_error(&error))
}

pub fn comes_true(condition: impl FnMut() -> bool) -> bool {
    comes_true_within(PATIENCE, condition)
}

pub fn comes_true_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}

#[track_caller]
pub fn eventually(condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "the condition never came true");
}

/// Waits until files that were just written count as settled, so that the kernel caches them.
pub fn settle() {
    thread::sleep(Duration::from_millis(2200));
}

pub fn has_ended(pid: Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid()));
    status.map_or(true, |status| status.contains("State:\tZ") && status.contains("Threads:\t1\n"))
}
