//! The routes for runs. Whatever sets DSH to work or steers a run needs proof.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};

use super::{Body, Proven, Shared, answer};
use crate::app::App;
use crate::error::Result;
use crate::runs::{Control, Generate, Generated, Heading, MAX_INPUT_BYTES, NewRun, Outline, Shown};
use crate::state::expand_home;

pub(super) fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/api/runs", get(list).post(start))
        .route("/api/runs/{id}", get(show).post(control).delete(delete))
        .route("/api/runs/{id}/process", get(outline))
        .route("/api/runs/{id}/steps/{folder}/{name}", get(file))
        .route("/api/generate-process", post(generate))
        .layer(DefaultBodyLimit::max(8 * MAX_INPUT_BYTES))
}

async fn list(State(app): Shared) -> Result<Json<Vec<Heading>>> {
    answer(move || Ok(app.runs.list())).await
}

async fn start(_: Proven, State(app): Shared, Body(new): Body<NewRun>) -> Result<Json<Shown>> {
    answer(move || app.runs.start(NewRun { workspace: expand_home(&new.workspace)?, ..new })).await
}

async fn show(State(app): Shared, Path(id): Path<String>) -> Result<Json<Shown>> {
    answer(move || app.runs.show(&id)).await
}

async fn outline(State(app): Shared, Path(id): Path<String>) -> Result<Json<Outline>> {
    answer(move || app.runs.outline(&id)).await
}

async fn file(
    State(app): Shared,
    Path((id, folder, name)): Path<(String, String, String)>,
) -> Result<Vec<u8>> {
    Ok(answer(move || Ok(app.runs.attempt_file(&id, &folder, &name)?.content.to_vec())).await?.0)
}

async fn control(
    _: Proven,
    State(app): Shared,
    Path(id): Path<String>,
    Body(control): Body<Control>,
) -> Result<Json<Shown>> {
    answer(move || app.runs.control(&id, control)).await
}

async fn delete(_: Proven, State(app): Shared, Path(id): Path<String>) -> Result<Json<Heading>> {
    answer(move || app.runs.delete(&id)).await
}

async fn generate(
    _: Proven,
    State(app): Shared,
    Body(asked): Body<Generate>,
) -> Result<Json<Generated>> {
    // It is dropped with this call, when the caller hangs up.
    let waiting = Arc::new(());
    let caller = Arc::downgrade(&waiting);
    answer(move || app.runs.generate(asked, || caller.strong_count() > 0)).await
}
