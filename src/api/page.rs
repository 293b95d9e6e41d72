//! The routes that open the page, and that only the page needs.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::{Body, Proven, Query, Shared, answer};
use crate::app::App;
use crate::error::{Code, Context, Result};
use crate::processes::rename_step;
use crate::state::expand_home;

const MAX_FOLDERS: usize = 2000;

#[derive(Serialize, Deserialize)]
pub struct Link {
    pub url: String,
}

#[derive(Deserialize)]
struct Browsing {
    path: PathBuf,
}

#[derive(Serialize)]
struct Folders {
    path: PathBuf,
    parent: Option<PathBuf>,
    folders: Vec<String>,
    is_cut: bool,
}

#[derive(Deserialize)]
struct Renaming {
    yaml: String,
    from: String,
    to: String,
}

pub(super) fn router() -> Router<Arc<App>> {
    Router::new()
        .route("/api/ui", post(link))
        .route("/api/folders", get(folders))
        .route("/api/rename-step", post(rename))
}

async fn link(_: Proven, State(app): Shared) -> Result<Json<Link>> {
    Ok(Json(Link { url: app.web.link(|| super::router(app.clone())).await? }))
}

async fn folders(
    _: Proven,
    State(app): Shared,
    Query(Browsing { path }): Query<Browsing>,
) -> Result<Json<Folders>> {
    answer(move || {
        let what = format!("list {}", path.display());
        let path = app.boundary.resolve(&expand_home(&path)?).context(&what)?;
        if app.boundary.hides(&path) {
            return Err(Code::Invalid
                .because(format!("cannot {what}: it is the mount or the state folder")));
        }
        let is_folder = |path: PathBuf| {
            app.boundary.resolve(&path).is_ok_and(|it| !app.boundary.hides(&it) && it.is_dir())
        };
        let entries = path.read_dir().context(&what)?.flatten();
        let entries = entries
            .filter(|it| it.file_type().is_ok_and(|kind| !kind.is_file()) && is_folder(it.path()));
        let mut folders: Vec<_> =
            entries.filter_map(|it| it.file_name().into_string().ok()).take(MAX_FOLDERS).collect();
        folders.sort_by_cached_key(|name| (name.starts_with('.'), name.to_lowercase()));
        Ok(Folders {
            parent: path.parent().map(Into::into),
            is_cut: folders.len() == MAX_FOLDERS,
            path,
            folders,
        })
    })
    .await
}

/// On a text that is not saved yet.
async fn rename(Body(Renaming { yaml, from, to }): Body<Renaming>) -> Result<Json<String>> {
    answer(move || rename_step(&yaml, &from, &to)).await
}
