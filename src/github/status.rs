//! What `status` says of each host. It makes no request.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::GitHub;
use super::limits::Quota;
use super::names::{Kind, Repo};

#[derive(Serialize, Deserialize)]
pub struct HostStatus {
    pub host: String,
    pub has_token: bool,
    /// As of the last reply.
    pub quota: Option<Quota>,
    /// Why no request is being made.
    pub paused: Option<String>,
    pub repositories: Vec<RepositoryStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct RepositoryStatus {
    pub name: String,
    /// `None` unless its folder is filled.
    pub cache_age_seconds: Option<u64>,
}

impl GitHub {
    pub fn status(&self) -> Vec<HostStatus> {
        self.hosts.cached().into_iter().filter_map(|host| self.status_of(host)).collect()
    }

    fn status_of(&self, host: String) -> Option<HostStatus> {
        let account = self.hosts.account(&host).ok()?;
        let status = |name: String| {
            let checked = self.source(Repo::at_end_of(&host, &name)?).ok()?.checked(Kind::Issue);
            let age = checked
                .map(|checked| Timestamp::now().duration_since(checked).as_secs().unsigned_abs());
            Some(RepositoryStatus { name, cache_age_seconds: age })
        };
        let repositories =
            account.store.repos().unwrap_or_default().into_iter().filter_map(status).collect();
        let limits = account.client.limits.lock();
        let paused = limits.pause().map(ToString::to_string);
        Some(HostStatus {
            host,
            has_token: account.client.has_token(),
            quota: limits.quota,
            paused,
            repositories,
        })
    }
}
