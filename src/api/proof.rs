//! Proof that a call comes from the user.
//!
//! A sandboxed agent has the user's uid, reaches the socket and reads every file, but cannot
//! write to the state folder. So the caller creates a file there and sends the secret whose hash
//! is its name. Seeing the file does not give the secret away, and it counts only once.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use sha2::{Digest, Sha256};

use crate::app::App;
use crate::error::{Code, Error, Result};
use crate::state::StateFolder;
use crate::web::FromTheUser;

pub(super) const HEADER: &str = "dsh-vfs-proof";

pub(super) fn folder(state: &StateFolder) -> PathBuf {
    state.join("proofs")
}

fn file_for(state: &StateFolder, secret: &[u8]) -> PathBuf {
    folder(state).join(hex::encode(Sha256::digest(secret)))
}

/// The caller's side of a proof.
pub(super) struct Proof {
    pub secret: String,
    file: PathBuf,
}

impl Proof {
    /// `None` where the state folder cannot be written to.
    pub fn make(state: &StateFolder) -> Option<Self> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).ok()?;
        let secret = hex::encode(random);
        let file = file_for(state, secret.as_bytes());
        fs::File::create_new(&file).ok().map(|_| Self { secret, file })
    }
}

impl Drop for Proof {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.file);
    }
}

/// A handler that takes this runs only for the user.
pub(super) struct Proven;

impl FromRequestParts<Arc<App>> for Proven {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        if parts.extensions.get::<FromTheUser>().is_some() {
            return Ok(Self);
        }
        let file = parts.headers.get(HEADER).map(|secret| file_for(&app.state, secret.as_bytes()));
        file.and_then(|file| fs::remove_file(file).ok()).map(|()| Self).ok_or_else(|| {
            let state = app.state.path().display();
            Code::Forbidden
                .because(format!("only the user may do this, and the call did not prove that it can write to {state}"))
                .hint("Ask the user to run it in their own shell, outside the sandbox.")
        })
    }
}
