//! The ways of reaching the corpus.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::run;

/// Every cache on, and for as long as dsh-vfs caches. Neither peer then sees outside changes.
const BINDFS_OPTIONS: &str =
    "kernel_cache,entry_timeout=3600,attr_timeout=3600,negative_timeout=3600";
const MERGERFS_OPTIONS: &str = "cache.files=auto-full,cache.writeback=true,cache.readdir=true,\
    cache.symlinks=true,cache.entry=3600,cache.attr=3600,cache.negative_entry=3600,cache.open=3600,\
    cache.statfs=3600,security_capability=false,minfreespace=1M";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Native,
    Ours,
    Passthrough,
    Bindfs,
    Mergerfs,
}

impl Contender {
    pub fn available() -> impl Iterator<Item = Self> {
        let all = [Self::Native, Self::Ours, Self::Passthrough, Self::Bindfs, Self::Mergerfs];
        all.into_iter()
            .filter(|one| *one != Self::Passthrough || rustix::process::geteuid().is_root())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Ours => "dsh-vfs",
            Self::Passthrough => "with passthrough",
            Self::Bindfs => "bindfs",
            Self::Mergerfs => "mergerfs",
        }
    }
}

pub struct Mounted {
    pub contender: Contender,
    /// The corpus, as this contender shows it.
    pub folder: PathBuf,
    pub backing: PathBuf,
    /// For this contender's own files.
    pub scratch: PathBuf,
}

impl Mounted {
    pub fn new(contender: Contender, backing: &Path, scratch: &Path) -> Self {
        let scratch = scratch.join(contender.name());
        let point = scratch.join("mount");
        fs::create_dir_all(&point).unwrap();
        let mut mounted =
            Self { contender, folder: point.clone(), backing: backing.into(), scratch };
        match contender {
            Contender::Native => mounted.folder = backing.into(),
            Contender::Ours | Contender::Passthrough => {
                let state = mounted.scratch.join("state");
                fs::create_dir_all(&state).unwrap();
                let config = format!("passthrough: {}\n", contender == Contender::Passthrough);
                fs::write(state.join("config.yaml"), config).unwrap();
                run(mounted.dsh_vfs().arg("mount").arg(&point).arg("--root").arg(backing));
                mounted.folder = point.join("roots").join(backing.file_name().unwrap());
            }
            Contender::Bindfs => {
                run(Command::new("bindfs")
                    .args(["--no-allow-other", "--multithreaded", "-o", BINDFS_OPTIONS])
                    .args([backing, &point]));
            }
            Contender::Mergerfs => drop(run(Command::new("mergerfs")
                .args(["-o", MERGERFS_OPTIONS])
                .args([backing, &point]))),
        }
        assert!(mounted.folder.join(".git").is_dir());
        mounted
    }

    pub fn dsh_vfs(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dsh-vfs"));
        command.env("DSH_VFS_HOME", self.scratch.join("state"));
        command
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        let status = (self.contender == Contender::Ours)
            .then(|| run(self.dsh_vfs().args(["status", "--json"])))?;
        let status: serde_json::Value = serde_json::from_slice(&status).ok()?;
        let status = fs::read_to_string(format!("/proc/{}/status", status["pid"])).ok()?;
        let kilobytes = status.split("VmRSS:").nth(1)?.split_whitespace().next()?;
        kilobytes.parse::<u64>().ok().map(|kilobytes| kilobytes * 1024)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        _ = match self.contender {
            Contender::Native => return,
            Contender::Ours | Contender::Passthrough => self.dsh_vfs().arg("unmount").output(),
            _ => Command::new("fusermount3").arg("-uz").arg(&self.folder).output(),
        };
    }
}
