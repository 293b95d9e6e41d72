//! Which hosts are GitHub, and the token of each.
//!
//! An agent can name any host, in a path or in a remote. So only the user's environment and
//! their logins in `gh` make one known, and a token from the environment has exactly one host.

use std::net::IpAddr;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::process::Command;
use tokio::runtime::Handle;

use super::account::Account;
use super::client::{Client, PUBLIC_API};
use super::failure::{Cause, Result};
use super::names;
use super::store::{self, Store};
use crate::state::GitHubSettings;

const PUBLIC_HOST: &str = "github.com";
const CLOUD_TOKENS: [&str; 2] = ["GH_TOKEN", "GITHUB_TOKEN"];
const SERVER_TOKENS: [&str; 2] = ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
/// For `gh` and `ssh`, without whose answer a repository would look private, or not be found.
const FIRST_DEADLINE: Duration = Duration::from_secs(15);
/// The last answer holds meanwhile.
const RECHECK_DEADLINE: Duration = Duration::from_secs(3);
const REMEMBERED_HOSTS: NonZero<usize> = NonZero::new(256).unwrap();

#[derive(Default)]
struct Login {
    asked: Option<Instant>,
    token: Option<String>,
    account: Option<Arc<Account>>,
}

pub struct Hosts {
    /// The host of a path that names none.
    pub default: String,
    folder: PathBuf,
    settings: GitHubSettings,
    runtime: Handle,
    logins: Mutex<LruCache<String, Arc<Mutex<Login>>>>,
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Enterprise Cloud with data residency.
fn is_tenant(host: &str) -> bool {
    host.ends_with(".ghe.com")
}

fn api_of(host: &str) -> String {
    match host {
        PUBLIC_HOST => variable("GITHUB_API_URL")
            .map_or(PUBLIC_API.into(), |url| url.trim_end_matches('/').into()),
        _ if is_tenant(host) => format!("https://api.{host}"),
        _ => format!("https://{host}/api/v3"),
    }
}

/// Whose login a host's API should get. `GITHUB_API_URL` can name an Enterprise host, which must
/// not see the login for github.com. On loopback it is a relay of the user's own.
fn served_by(host: &str) -> String {
    let api = url::Url::parse(&api_of(host)).ok();
    let name = api.as_ref().and_then(url::Url::host_str).unwrap_or(host);
    let is_loopback = name == "localhost"
        || name.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback());
    if host != PUBLIC_HOST || is_loopback {
        host.into()
    } else {
        name.trim_start_matches("api.").into()
    }
}

impl Hosts {
    pub fn new(folder: PathBuf, settings: GitHubSettings, runtime: Handle) -> Self {
        let chosen = variable("GH_HOST").map(|host| {
            let bare = host.trim_start_matches("https://").trim_end_matches('/');
            // A malformed one must not send its token to github.com.
            names::host(bare).unwrap_or("malformed.invalid".into())
        });
        let logins = Mutex::new(LruCache::new(REMEMBERED_HOSTS));
        Self { default: chosen.unwrap_or(PUBLIC_HOST.into()), folder, settings, runtime, logins }
    }

    /// The hosts that have a cache.
    pub fn cached(&self) -> Vec<String> {
        let mut hosts: Vec<_> = store::files(&self.folder).map(|(host, _)| host).collect();
        hosts.sort();
        hosts.dedup();
        hosts
    }

    pub fn account(&self, host: &str) -> Result<Arc<Account>> {
        let login = self.logins.lock().get_or_insert_ref(host, Arc::default).clone();
        let mut login = login.lock();
        let recheck = self.settings.max_age.max(Duration::from_secs(1));
        if login.asked.is_none_or(|asked| asked.elapsed() > recheck) {
            let deadline = login.asked.map_or(FIRST_DEADLINE, |_| RECHECK_DEADLINE);
            if let Some(token) = self.token_of(host, deadline).filter(|token| *token != login.token)
            {
                (login.token, login.account) = (token, None);
            }
            login.asked = Some(Instant::now());
        }
        if login.token.is_none() && host != PUBLIC_HOST && host != self.default {
            return Err(Cause::Missing.because(format!(
                "{host} is not a known GitHub host: the user can set GH_HOST, or log in with gh"
            )));
        }
        if let Some(damaged) = login.account.take_if(|account| account.store.is_damaged()) {
            store::delete(&damaged.store.path);
        }
        if let Some(account) = &login.account {
            return Ok(account.clone());
        }
        let account = Arc::new(self.open_account(host, login.token.clone())?);
        Ok(login.account.insert(account).clone())
    }

    fn open_account(&self, host: &str, token: Option<String>) -> Result<Account> {
        let api = api_of(host);
        let identity = Sha256::digest(format!("{api}\n{}", token.as_deref().unwrap_or_default()));
        let size = self.settings.cache_size.as_u64();
        let store = Store::open(&self.folder, host, &hex::encode(&identity[..12]), size)?;
        let client = Client::new(host, api, token, self.runtime.clone());
        Ok(Account::new(client, store, self.settings.clone()))
    }

    /// `None` if `gh` gave no answer either way.
    fn token_of(&self, host: &str, deadline: Duration) -> Option<Option<String>> {
        let cloud_host = if is_tenant(&self.default) { &self.default } else { PUBLIC_HOST };
        let variables = match host {
            _ if host == cloud_host => &CLOUD_TOKENS[..],
            _ if host == self.default => &SERVER_TOKENS,
            _ => &[],
        };
        if let Some(token) = variables.iter().find_map(|name| variable(name)) {
            return Some(Some(token));
        }
        let mut gh = Command::new("gh");
        // With these, gh would answer for any host at all.
        for name in CLOUD_TOKENS.iter().chain(&SERVER_TOKENS) {
            gh.env_remove(name);
        }
        self.ask(gh.args(["auth", "token", "--hostname", &served_by(host)]), deadline)
    }

    /// The host behind an alias in the user's SSH configuration.
    pub fn behind_ssh_alias(&self, alias: &str) -> Option<String> {
        let settings =
            self.ask(Command::new("ssh").args(["-G", "--", alias]), FIRST_DEADLINE)??;
        names::host(settings.lines().find_map(|line| line.strip_prefix("hostname "))?)
    }

    /// What a program prints if it succeeds. `None` if it does not end in time.
    fn ask(&self, program: &mut Command, deadline: Duration) -> Option<Option<String>> {
        program.stdin(Stdio::null()).kill_on_drop(true);
        let ended = async { tokio::time::timeout(deadline, program.output()).await };
        let output =
            self.runtime.block_on(ended).ok()?.ok().filter(|output| output.status.success());
        let text = output.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
        Some(text.filter(|text| !text.is_empty()))
    }
}
