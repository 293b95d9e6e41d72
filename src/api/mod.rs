//! The control API: JSON over HTTP on a Unix socket in the state folder.

mod client;
mod page;
mod processes;
mod proof;
mod roots;
mod runs;
mod socket;
mod worktrees;

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::client::{Client, segment, with_query};
pub use self::page::Link;
pub use self::processes::{Exporting, Importing};
use self::proof::Proven;
pub use self::roots::Import;
pub use self::socket::{listen, remove_socket};
pub use self::worktrees::LeaseCall;
use crate::app::App;
use crate::error::{Code, Context, Error, Result};
use crate::github::HostStatus;

type Shared = State<Arc<App>>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub mountpoint: PathBuf,
    /// The process that serves the mount.
    pub pid: u32,
    pub version: String,
    pub state_folder: PathBuf,
    pub log: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Locating {
    pub url: String,
    #[serde(default)]
    pub cwd: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Located {
    pub path: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    error: Error,
}

pub fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/api/status", get(status))
        .route("/api/unmount", post(unmount))
        .route("/api/github", get(github))
        .route("/api/path", get(path))
        .route("/api/refusals", get(refusals))
        .merge(page::router())
        .merge(processes::router())
        .merge(roots::router())
        .merge(runs::router())
        .merge(worktrees::router())
        .fallback(async || Code::NotFound.because("there is no such API route"))
        .method_not_allowed_fallback(async || {
            Code::NotFound.because("this API route takes another method")
        })
        .with_state(app)
}

async fn status(State(app): Shared) -> Json<Status> {
    Json(Status {
        mountpoint: app.boundary.mountpoint().to_owned(),
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
        state_folder: app.state.path().to_owned(),
        log: app.state.log(),
    })
}

async fn unmount(_: Proven, State(app): Shared) -> Json<Status> {
    // Before the answer, or the caller could still reach us and take us for another daemon.
    remove_socket(&app.state);
    app.stop.notify_one();
    status(State(app)).await
}

async fn github(State(app): Shared) -> Result<Json<Vec<HostStatus>>> {
    answer(move || Ok(app.github.status())).await
}

async fn refusals(State(app): Shared) -> Json<Vec<serde_json::Value>> {
    Json(app.refusals.as_json(app.boundary.mountpoint()))
}

async fn path(
    State(app): Shared,
    Query(Locating { url, cwd }): Query<Locating>,
) -> Result<Json<Located>> {
    answer(move || Ok(Located { path: app.tree.locate(&url, &cwd)? })).await
}

/// Runs a feature where it may wait for the disk or for git.
async fn answer<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Json<T>> {
    tokio::task::spawn_blocking(work).await.context("finish the request")?.map(Json)
}

/// A JSON body whose faults are reported like every other error.
struct Body<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let parsed = Json::from_request(request, state).await;
        parsed
            .map(|Json(body)| Self(body))
            .map_err(|fault| Code::Invalid.because(fault.body_text()))
    }
}

/// The same for a query.
struct Query<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let parsed = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        parsed.map(Self).map_err(|fault| Code::Invalid.because(format!("bad query: {fault}")))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict => StatusCode::CONFLICT,
            Code::Forbidden | Code::ReadOnly => StatusCode::FORBIDDEN,
            Code::NoSpace => StatusCode::INSUFFICIENT_STORAGE,
            Code::NotMounted | Code::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(Failure { error: self })).into_response()
    }
}
