//! The routes for leases.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::{Body, Proven, Query, Shared, answer};
use crate::app::App;
use crate::error::Result;
use crate::worktrees::{Acquired, Caller, Lease, Listed, NewLease, Released, Removed, Scope};

/// The body of every call about existing leases. Each takes what it needs.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LeaseCall {
    pub root: Option<String>,
    pub cwd: Option<PathBuf>,
    pub discard: bool,
    pub id: Option<String>,
    #[serde(with = "humantime_serde")]
    pub max_age: Option<Duration>,
}

impl LeaseCall {
    fn scope(&self) -> Scope {
        Scope { root: self.root.clone(), cwd: self.cwd.clone() }
    }
}

pub(super) fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/api/worktrees", get(list).post(create))
        .route("/api/worktrees/{slug}/release", post(release))
        .route("/api/worktrees/{slug}/remove", post(remove))
        .route("/api/worktrees/{slug}/restore", post(restore))
        .route("/api/unexamined-worktrees", get(list_quickly))
        .route("/api/removed-worktrees", get(list_removed))
        .route("/api/sweep-worktrees", post(sweep))
}

async fn list(State(app): Shared, Query(scope): Query<Scope>) -> Result<Json<Vec<Listed>>> {
    answer(move || app.leases.list(&scope)).await
}

async fn list_quickly(State(app): Shared, Query(scope): Query<Scope>) -> Result<Json<Vec<Lease>>> {
    answer(move || app.leases.list_quickly(&scope)).await
}

async fn list_removed(
    State(app): Shared,
    Query(scope): Query<Scope>,
) -> Result<Json<Vec<Removed>>> {
    answer(move || app.leases.list_removed(&scope)).await
}

async fn create(
    proof: Result<Proven>,
    State(app): Shared,
    Body(new): Body<NewLease>,
) -> Result<Json<Acquired>> {
    answer(move || app.leases.acquire(new, if proof.is_ok() { Caller::User } else { Caller::Api }))
        .await
}

async fn release(
    State(app): Shared,
    Path(slug): Path<String>,
    Body(call): Body<LeaseCall>,
) -> Result<Json<Released>> {
    answer(move || app.leases.release(&call.scope(), &slug, Caller::Api)).await
}

async fn remove(
    proof: Result<Proven>,
    State(app): Shared,
    Path(slug): Path<String>,
    Body(call): Body<LeaseCall>,
) -> Result<Json<Released>> {
    if call.discard {
        proof?;
    }
    answer(move || app.leases.remove(&call.scope(), &slug, call.discard)).await
}

async fn restore(
    State(app): Shared,
    Path(slug): Path<String>,
    Body(call): Body<LeaseCall>,
) -> Result<Json<Acquired>> {
    answer(move || app.leases.restore(&call.scope(), &slug, call.id.as_deref())).await
}

async fn sweep(State(app): Shared, Body(call): Body<LeaseCall>) -> Result<Json<Vec<Released>>> {
    answer(move || app.leases.sweep(&call.scope(), call.max_age)).await
}
