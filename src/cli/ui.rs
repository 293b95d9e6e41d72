//! `dsh-vfs ui`.

use std::process::{Command, Stdio};

use axum::http::Method;

use super::output::{Output, note};
use crate::api::{Client, Link};
use crate::error::Result;
use crate::state::StateFolder;

pub(super) fn run(no_open: bool, state: &StateFolder, output: Output) -> Result<()> {
    let client = Client::new(state)?;
    let link = || client.send::<Link>(Method::POST, "/api/ui", &());
    output.answer(&link()?, |link| [link.url.clone()])?;
    if !no_open {
        // With a link of its own, so that the printed one still works if no browser comes up.
        let mut opener = Command::new(std::env::var_os("BROWSER").unwrap_or("xdg-open".into()));
        opener.arg(link()?.url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        if opener.spawn().is_err() {
            note("No browser could be started. Open the link yourself; it works once.");
        }
    }
    Ok(())
}
