//! dsh-vfs: one FUSE tree that gives a coding agent all of its user's folders.
//!
//! Dependencies point one way: `cli`, `daemon`, `api`, the features, and then the mount crate.

mod agents;
mod api;
mod app;
mod checkouts;
mod cli;
mod conflicts;
mod daemon;
mod error;
mod files;
mod git;
mod github;
mod grafts;
mod guide;
mod headless;
mod markdown;
mod processes;
mod roots;
mod runs;
mod session_log;
mod setup;
mod staging;
mod state;
mod urls;
mod web;
mod worktrees;

fn main() -> std::process::ExitCode {
    cli::main()
}
