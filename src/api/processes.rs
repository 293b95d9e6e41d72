//! The routes for Process libraries.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::{Body, Query, Shared, answer};
use crate::app::App;
use crate::error::{Code, Context, Result};
use crate::processes::{
    Action, Analysis, Deleted, Filter, Imported, MAX_ARCHIVE_BYTES, MAX_FILE_BYTES, Save, Shown,
    TEMPLATES,
};

type Upload = std::result::Result<Bytes, BytesRejection>;

#[derive(Serialize, Deserialize)]
pub struct Importing {
    /// The file's path in the library, or any name that ends in `.zip`.
    pub name: String,
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Exporting {
    #[serde(default)]
    pub names: Vec<String>,
    #[serde(flatten)]
    pub filter: Filter,
}

#[derive(Deserialize)]
struct Deleting {
    base: Option<String>,
}

pub(super) fn router() -> Router<Arc<App>> {
    let uploads = Router::new().route("/api/import-processes", post(import));
    Router::new()
        .route("/api/processes", get(list))
        .route("/api/processes/{*name}", get(show).put(save).post(act).delete(delete))
        .route("/api/process-files/{*name}", get(file))
        .route("/api/process-templates", get(async || Json(TEMPLATES.map(|(name, _)| name))))
        .route("/api/validate-process", post(validate))
        .route("/api/export-processes", post(export))
        // JSON may spell each byte of a file with six.
        .layer(DefaultBodyLimit::max(8 * MAX_FILE_BYTES))
        .merge(uploads.layer(DefaultBodyLimit::max(MAX_ARCHIVE_BYTES)))
}

fn uploaded(body: Upload) -> Result<Bytes> {
    body.map_err(|fault| Code::Invalid.because(fault.body_text()))
}

async fn list(State(app): Shared, Query(filter): Query<Filter>) -> Result<impl IntoResponse> {
    let Json(rows) = answer(move || {
        let all = app.processes.list(&filter);
        serde_json::to_vec(&all.iter().map(|known| &known.row).collect::<Vec<_>>())
            .context("answer")
    })
    .await?;
    Ok(([(CONTENT_TYPE, "application/json")], rows))
}

async fn show(State(app): Shared, Path(name): Path<String>) -> Result<Json<Shown>> {
    answer(move || app.processes.show(&name)).await
}

async fn file(State(app): Shared, Path(name): Path<String>) -> Result<Vec<u8>> {
    Ok(answer(move || app.processes.export_one(&name)).await?.0)
}

async fn save(
    State(app): Shared,
    Path(name): Path<String>,
    Body(save): Body<Save>,
) -> Result<Json<Shown>> {
    answer(move || app.processes.save(&name, save)).await
}

async fn act(
    State(app): Shared,
    Path(name): Path<String>,
    Body(action): Body<Action>,
) -> Result<Json<Shown>> {
    answer(move || app.processes.act(&name, action)).await
}

async fn delete(
    State(app): Shared,
    Path(name): Path<String>,
    Query(Deleting { base }): Query<Deleting>,
) -> Result<Json<Deleted>> {
    answer(move || app.processes.delete(&name, base)).await
}

async fn validate(State(app): Shared, body: Upload) -> Result<Json<Analysis>> {
    answer(move || Ok(app.processes.validate(&uploaded(body)?))).await
}

async fn import(
    State(app): Shared,
    Query(Importing { name, overwrite }): Query<Importing>,
    body: Upload,
) -> Result<Json<Vec<Imported>>> {
    answer(move || app.processes.import(&name, &uploaded(body)?, overwrite)).await
}

async fn export(
    State(app): Shared,
    Body(Exporting { names, filter }): Body<Exporting>,
) -> Result<Vec<u8>> {
    Ok(answer(move || app.processes.export(&names, &filter)).await?.0)
}
