//! `daemon.log`.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::error::{Context, Result};
use crate::state::StateFolder;

/// At start, a larger log is moved to `daemon.log.1`.
const MAX_LOG_BYTES: u64 = 4 << 20;

pub fn open(state: &StateFolder) -> Result<File> {
    if fs::metadata(state.log()).is_ok_and(|log| log.len() > MAX_LOG_BYTES) {
        _ = fs::rename(state.log(), state.join("daemon.log.1"));
    }
    let path = state.log();
    let log = File::options().append(true).create(true).mode(0o600).open(&path);
    log.context(format_args!("open {}", path.display()))
}

pub fn start(state: &StateFolder) -> Result<()> {
    // fuser warns of every optional operation that we leave to the kernel.
    let levels =
        Targets::new().with_default(LevelFilter::INFO).with_target("fuser", LevelFilter::ERROR);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(open(state)?);
    _ = tracing_subscriber::registry().with(lines).with(levels).try_init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}
