//! The command line: it parses, calls the API and prints.

mod child;
mod diagnostics;
mod doctor;
mod generate;
mod mount;
mod output;
mod process;
mod progress;
mod root;
mod run;
mod setup;
mod transfer;
mod ui;
mod url;
mod worktree;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::output::Output;
use crate::error::Result;
use crate::state::StateFolder;
use crate::{daemon, headless};

/// One FUSE tree that gives DeepSeek Harness all your folders
#[derive(Parser)]
#[command(name = "dsh-vfs", version)]
struct Arguments {
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Mount the tree, and return once it answers
    Mount(mount::Mount),
    /// Unmount the tree and stop the daemon
    Unmount,
    /// Show where the tree is mounted
    Status,
    /// Check this machine, and print the fix for each problem
    Doctor,
    /// Open the page for roots, leases, Processes and runs
    Ui {
        /// Only print the link, which works once
        #[arg(long)]
        no_open: bool,
    },
    /// Tell DSH about the tree in every workspace, with a skill and a plugin
    Setup(crate::setup::Wishes),
    /// Add, list and change the folders in the tree
    #[command(subcommand)]
    Root(root::Command),
    /// Give an agent a git worktree of its own
    Worktree(worktree::Worktree),
    /// List, check and change Processes, the workflows in YAML files
    #[command(subcommand)]
    Process(process::Command),
    /// Run a Process on DSH, and steer the run
    #[command(subcommand)]
    Run(run::Command),
    /// Print what a URL such as conflict://3 or FILE:conflicts names
    Cat { url: String },
    /// Print a URL's path in the tree
    Path { url: String },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// The daemon that `mount` starts
    #[command(hide = true)]
    Serve { mountpoint: PathBuf },
    /// Waits to take over from a daemon that dies
    #[command(hide = true)]
    Inherit { daemon: u32, early_deaths: u32, mountpoint: PathBuf },
    /// What the daemon starts DSH through
    #[command(hide = true)]
    Attend { daemon: i32, folder: PathBuf, command: Vec<OsString> },
}

pub fn main() -> ExitCode {
    let Arguments { json, command } = Arguments::parse();
    run(command, Output { json }).unwrap_or_else(|error| {
        output::report(&error);
        ExitCode::FAILURE
    })
}

fn run(command: Command, output: Output) -> Result<ExitCode> {
    let state = StateFolder::from_environment()?;
    match command {
        Command::Mount(arguments) => mount::mount(arguments, &state, output),
        Command::Unmount => mount::unmount(&state, output),
        Command::Status => mount::status(&state, output),
        Command::Doctor => doctor::run(&state, output),
        Command::Ui { no_open } => ui::run(no_open, &state, output),
        Command::Setup(wishes) => setup::run(&wishes, &state, output),
        Command::Root(command) => root::run(command, &state, output),
        Command::Worktree(worktree) => return worktree::run(worktree, &state, output),
        Command::Process(command) => return process::run(command, &state, output),
        Command::Run(command) => return run::run(command, &state, output),
        Command::Attend { daemon, folder, command } => {
            headless::attend(daemon, &folder, &command).map(drop)
        }
        Command::Cat { url } => url::cat(url, &state, output),
        Command::Path { url } => url::path(url, &state, output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "dsh-vfs", &mut script);
            output::print(&script)
        }
        Command::Inherit { daemon, early_deaths, mountpoint } => {
            daemon::inherit(state, daemon, early_deaths, &mountpoint)
        }
        Command::Serve { mountpoint } => daemon::serve_in_background(state, &mountpoint),
    }
    .map(|()| ExitCode::SUCCESS)
}
