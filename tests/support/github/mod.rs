//! A strict stand-in for GitHub's API, on loopback.

#![allow(dead_code, reason = "each test binary uses a part of this")]

mod data;
mod proxy;
mod routes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

pub use self::data::Repo;

pub const TOKEN: &str = "ghp_standin0123456789";

/// One request, and the status that it got. That is 0 while it hangs.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    pub host: String,
    pub target: String,
    pub token: Option<String>,
    pub wants_diff: bool,
    pub status: u16,
}

pub enum Fault {
    Hang,
    /// The connection ends in the middle of the body.
    Cut,
    Reply(u16, Vec<(&'static str, String)>, String),
}

type Faults = Box<dyn FnMut(&Seen) -> Option<Fault> + Send>;

type Change = Box<dyn FnOnce(&mut Hub) + Send>;

#[derive(Default)]
pub struct Hub {
    pub repos: BTreeMap<String, Repo>,
    pub renamed: BTreeMap<String, String>,
    pub delay: Duration,
    pub used: u64,
    pub lacks_graphql: bool,
    /// Is made straight after the first answer to a target that holds this text.
    pub change_after: Option<(&'static str, Change)>,
    faults: Option<Faults>,
    seen: Vec<Seen>,
    violations: Vec<String>,
    at_once: usize,
}

pub struct GitHub {
    pub url: String,
    hub: Arc<Mutex<Hub>>,
    runtime: Runtime,
}

impl GitHub {
    /// With the empty repository `o/r`.
    pub fn start() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let github = Self { url, hub: Arc::default(), runtime };
        github.runtime.spawn(axum::serve(listener, github.router()).into_future());
        drop(github.repo("o/r"));
        github
    }

    fn router(&self) -> Router {
        Router::new().fallback(handle).with_state(self.hub.clone())
    }

    pub fn hub(&self) -> MutexGuard<'_, Hub> {
        self.hub.lock()
    }

    /// Makes it if need be.
    pub fn repo(&self, name: &str) -> MappedMutexGuard<'_, Repo> {
        MutexGuard::map(self.hub(), |hub| {
            let id = 1000 + hub.repos.len();
            hub.repos.entry(name.into()).or_insert_with(|| Repo::new(id))
        })
    }

    pub fn fail(&self, faults: impl FnMut(&Seen) -> Option<Fault> + Send + 'static) {
        self.hub().faults = Some(Box::new(faults));
    }

    pub fn recover(&self) {
        self.hub().faults = None;
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Seen> {
        std::mem::take(&mut self.hub().seen)
    }

    pub fn is_hanging(&self) -> bool {
        self.hub().seen.iter().any(|seen| seen.status == 0)
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        let violations = std::mem::take(&mut self.hub().violations);
        assert!(std::thread::panicking() || violations.is_empty(), "{violations:#?}");
    }
}

async fn handle(
    State(hub): State<Arc<Mutex<Hub>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
    let mut seen = Seen {
        host: header("host").unwrap(),
        target: uri.path_and_query().unwrap().to_string(),
        token: header("authorization").map(|value| value.replace("Bearer ", "")),
        wants_diff: header("accept").is_some_and(|accept| accept.ends_with("diff")),
        status: 0,
    };
    let delay = {
        let mut hub = hub.lock();
        hub.at_once += 1;
        let is_graphql = uri.path().ends_with("/graphql");
        if header("user-agent").is_none()
            || hub.at_once > 100
            || (method == Method::POST) != is_graphql
        {
            hub.violations
                .push(format!("no user agent, too many at once, or the wrong method: {seen:?}"));
        }
        hub.delay
    };
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let response = {
        let mut hub = hub.lock();
        hub.at_once -= 1;
        let response = match hub.faults.as_mut().and_then(|faults| faults(&seen)) {
            None => Some(hub.answer(&seen, header("if-none-match"), &body)),
            Some(Fault::Hang) => None,
            Some(Fault::Cut) => {
                Some(routes::reply(200, vec![("content-length", "999".into())], "[{".into()))
            }
            Some(Fault::Reply(status, headers, body)) => Some(routes::reply(status, headers, body)),
        };
        seen.status = response.as_ref().map_or(0, |response| response.status().as_u16());
        if let Some((_, change)) = hub.change_after.take_if(|(text, _)| seen.target.contains(*text))
        {
            change(&mut hub);
        }
        hub.seen.push(seen);
        response
    };
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}
