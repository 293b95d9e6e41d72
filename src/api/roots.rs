//! The routes for roots.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, patch, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::{Body, Proven, Shared, answer};
use crate::app::App;
use crate::error::Result;
use crate::roots::{Added, Imported, Listed, NewRoot, Root, RootEdit};
use crate::state::expand_home;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub file: PathBuf,
}

pub(super) fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/api/roots", get(list).post(add))
        .route("/api/roots/{name}", patch(edit).delete(remove))
        .route("/api/import-roots", post(import))
}

async fn list(State(app): Shared) -> Result<Json<Vec<Listed>>> {
    answer(move || Ok(app.roots.list())).await
}

async fn add(_: Proven, State(app): Shared, Body(new): Body<NewRoot>) -> Result<Json<Added>> {
    answer(move || app.roots.add(NewRoot { path: expand_home(&new.path)?, ..new })).await
}

async fn edit(
    _: Proven,
    State(app): Shared,
    Path(name): Path<String>,
    Body(edit): Body<RootEdit>,
) -> Result<Json<Listed>> {
    answer(move || app.roots.edit(&name, edit)).await
}

async fn remove(_: Proven, State(app): Shared, Path(name): Path<String>) -> Result<Json<Root>> {
    answer(move || app.roots.remove(&name)).await
}

async fn import(
    _: Proven,
    State(app): Shared,
    Body(import): Body<Import>,
) -> Result<Json<Imported>> {
    answer(move || app.roots.import(&import.file)).await
}
