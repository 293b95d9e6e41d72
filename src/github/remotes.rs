//! The repositories that a checkout's remotes name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use url::Url;

use super::hosts::Hosts;
use super::names::{self, Repo};
use crate::files::{Stamp, stamp};
use crate::git::{GitConfig, Repository};

/// The order in which `gh` prefers remotes.
const PREFERRED: [&str; 3] = ["upstream", "github", "origin"];
const MAX_REMOTES: usize = 32;
/// Bounds a change that the stamps miss, such as one in the user's own git settings.
const RECHECK: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Remote {
    pub repo: Repo,
    /// `gh repo set-default` chose it.
    pub is_chosen: bool,
}

#[derive(Clone)]
struct Known {
    read: Instant,
    stamps: Vec<(PathBuf, Stamp)>,
    remotes: Vec<Remote>,
}

#[derive(Default)]
pub struct Remotes(Mutex<HashMap<PathBuf, Known>>);

/// The repository in a remote's URL, and whether it is reached by SSH.
fn parse(text: &str) -> Option<(Repo, bool)> {
    let url = match text.split_once(':')? {
        (_, rest) if rest.starts_with("//") => Url::parse(text),
        (host, path) => Url::parse(&format!("ssh://{host}/{path}")),
    };
    let url = url.ok()?;
    let port = url.port().filter(|_| url.scheme() == "https").map(|port| format!(":{port}"));
    let host = names::host(&format!("{}{}", url.host_str()?, port.unwrap_or_default()))?;
    let (owner, name) = url.path().trim_matches('/').split_once('/')?;
    let repo = Repo::new(&host, owner, name.strip_suffix(".git").unwrap_or(name))?;
    Some((repo, url.scheme().contains("ssh")))
}

fn read(repository: &Repository, hosts: &Hosts) -> Option<Vec<Remote>> {
    // Unlike the settings, this has `insteadOf` applied.
    let listing = repository.git().args(["remote", "--verbose"]).text().ok()?;
    let config = GitConfig::load(repository).ok()?;
    let urls = listing.lines().filter_map(|line| line.split_once(" (fetch)")?.0.split_once('\t'));
    let mut urls: Vec<_> = urls.collect();
    urls.sort_by_key(|(name, _)| {
        PREFERRED.iter().position(|one| one == name).unwrap_or(usize::MAX)
    });
    let mut remotes = Vec::new();
    for (name, url) in urls.into_iter().take(MAX_REMOTES) {
        let Some((mut repo, is_ssh)) = parse(url) else { continue };
        if is_ssh && hosts.account(&repo.host).is_err() {
            repo.host = hosts.behind_ssh_alias(&repo.host).unwrap_or(repo.host);
        }
        // It is `base`, or the name of a repository that has no remote.
        let choice = config.get(&format!("remote.{name}.gh-resolved")).and_then(Path::to_str);
        let other = choice.and_then(|choice| Repo::at_end_of(&repo.host, choice));
        remotes.push(Remote { repo, is_chosen: choice == Some("base") });
        remotes.extend(other.map(|repo| Remote { repo, is_chosen: true }));
    }
    remotes.sort_by_key(|remote| !remote.is_chosen);
    Some(remotes)
}

impl Remotes {
    /// Those on a known host, for the repository around a real folder. The preferred comes first.
    pub fn of(&self, folder: &Path, hosts: &Hosts) -> Vec<Remote> {
        let known = self.0.lock().get(folder).cloned().filter(|known| {
            known.read.elapsed() < RECHECK
                && known.stamps.iter().all(|(path, old)| stamp(path) == *old)
        });
        let Known { mut remotes, .. } = known.unwrap_or_else(|| {
            let repository = Repository::discover(folder).ok();
            let config = repository.as_ref().map(|found| found.common_folder.join("config"));
            let watched = config.into_iter().chain([folder.join(".git/config")]);
            let stamps = watched.map(|path| (path.clone(), stamp(&path))).collect();
            let remotes = repository.and_then(|found| read(&found, hosts)).unwrap_or_default();
            let known = Known { read: Instant::now(), stamps, remotes };
            let mut all = self.0.lock();
            all.retain(|_, other| other.read.elapsed() < RECHECK);
            all.insert(folder.to_owned(), known.clone());
            known
        });
        remotes.retain(|remote| hosts.account(&remote.repo.host).is_ok());
        remotes
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_form_of_remote_names_its_repository() {
        for (url, host) in [
            ("https://github.com/o/r.js", "github.com"),
            ("https://me:secret@WWW.GitHub.com/o/r.js.git/", "github.com"),
            ("git@github.com:o/r.js.git", "github.com"),
            ("github.com:/o/r.js", "github.com"),
            ("ssh://git@ssh.github.com:443/o/r.js.git", "github.com"),
            ("git://github.com/o/r.js", "github.com"),
            ("https://code.example:8443/o/r.js", "code.example:8443"),
        ] {
            let (repo, _) = super::parse(url).unwrap();
            assert_eq!((&*repo.host, &*repo.to_string()), (host, "o/r.js"), "{url}");
        }
        for url in ["../o/r", "/srv/o/r", "file:///o/r", "https://h/o/r/x", "-oX:o/r", "h:o/.."] {
            assert!(super::parse(url).is_none(), "{url}");
        }
    }
}
