//! `dsh-vfs run`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use axum::http::Method;

use super::output::{Output, note, print, table};
use super::process::route;
use super::{progress, transfer};
use crate::api::Client;
use crate::error::{Context, Result};
use crate::headless::Environment;
use crate::runs::{
    self, Control, Heading, MAX_INPUT_BYTES, NewRun, Shown, Status, status_page, word,
};
use crate::state::{StateFolder, absolute};

/// The exit code of `--wait` for a run that is paused or waits for a person.
const NEEDS_A_PERSON: u8 = 3;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Run a Process, each step in a fresh DSH
    Start(Start),
    /// List the runs, newest first
    List,
    /// Show a run's attempts, gates and changes
    Show(Which),
    /// Pause a run, once its step and that step's gates are over
    Pause(Which),
    /// Go on with a paused run
    Resume(Which),
    /// End a run, and its DSH, at once
    Stop(Which),
    /// Run a step again, with its rework counted afresh
    Retry(AtStep),
    /// Go on as if a step had succeeded
    Skip(AtStep),
    /// Pass the gate or the break that a run waits at
    Approve(AtGate),
    /// Fail the gate that a run waits at
    Reject(AtGate),
    /// Delete the record of a run that has ended
    Delete { id: String },
}

#[derive(clap::Args)]
pub(super) struct Start {
    /// A Process of your libraries, or a template such as lightweight-task
    process: String,
    /// What to do; - reads it from standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    input: Option<String>,
    /// Where the steps work
    #[arg(long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// Work in a lease of the workspace's repository
    #[arg(long)]
    worktree: bool,
    /// For steps that name no model [default: DSH's]
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
pub(super) struct Waiting {
    /// Follow the run. Exits with 0 if it is done, 1 if it failed or was stopped, and 3 if it needs you
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub(super) struct Which {
    /// The run's id, or the start of it
    id: String,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
pub(super) struct AtStep {
    #[command(flatten)]
    which: Which,
    /// The step's id [default: the one that the run has come to]
    step: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct AtGate {
    #[command(flatten)]
    which: Which,
    /// Why; after a rejection, the step is told
    #[arg(long, allow_hyphen_values = true)]
    reason: Option<String>,
}

/// `-` stands for standard input.
pub(super) fn text_of(argument: String) -> Result<String> {
    match &*argument {
        "-" => String::from_utf8(transfer::read(Path::new("-"), MAX_INPUT_BYTES + 3)?)
            .context("read standard input"),
        _ => Ok(argument),
    }
}

fn report(
    client: &Client,
    mut shown: Shown,
    Waiting { wait }: Waiting,
    output: Output,
) -> Result<ExitCode> {
    if wait {
        shown = progress::follow(client, shown)?;
    }
    output.answer(&shown, Shown::summary)?;
    Ok(match shown.run.heading.status {
        Status::Failed | Status::Stopped if wait => ExitCode::FAILURE,
        Status::Awaiting | Status::Paused if wait => NEEDS_A_PERSON.into(),
        _ => ExitCode::SUCCESS,
    })
}

fn row(run: &Heading) -> [String; 6] {
    let Heading { id, status, created, process, step, title, .. } = run;
    [
        id.clone(),
        word(status),
        format!("{created:.0}"),
        process.clone(),
        step.clone(),
        title.clone(),
    ]
}

pub(super) fn run(command: Command, state: &StateFolder, output: Output) -> Result<ExitCode> {
    let (client, environment) = (Client::new(state)?, Environment::own_variables());
    let control = |action, Which { id, waiting }, step, reason| {
        let control =
            Control { action, step, reason, revision: None, environment: environment.clone() };
        let shown: Shown = client.send(Method::POST, &route("runs", &id), &control)?;
        if matches!(action, runs::Command::Approve | runs::Command::Reject) {
            let verdicts = shown.run.attempts.iter().flat_map(|attempt| &attempt.gates);
            verdicts.rev().find(|it| it.passed.is_some()).inspect(|verdict| note(verdict.line()));
        }
        report(&client, shown, waiting, output)
    };
    match command {
        Command::Start(Start { process, input, workspace, worktree, model, waiting }) => {
            let (input, workspace) = (text_of(input.unwrap_or_default())?, absolute(&workspace)?);
            let new = NewRun { process, workspace, input, worktree, model, environment };
            return report(&client, client.send(Method::POST, "/api/runs", &new)?, waiting, output);
        }
        Command::List => output.answer(&client.get::<Vec<Heading>>("/api/runs")?, |runs| {
            if runs.is_empty() {
                note("There are no runs. Try `dsh-vfs run start lightweight-task --input TEXT`.");
            }
            table(runs.iter().map(row))
        })?,
        Command::Show(Which { id, waiting }) => match client.get(&route("runs", &id))? {
            shown if waiting.wait || output.json => return report(&client, shown, waiting, output),
            shown => print(status_page(&shown).as_bytes())?,
        },
        Command::Delete { id } => {
            let deleted: Heading = client.send(Method::DELETE, &route("runs", &id), &())?;
            output.answer(&deleted, |run| [format!("Deleted {}", run.id)])?;
        }
        Command::Pause(which) => return control(runs::Command::Pause, which, None, None),
        Command::Resume(which) => return control(runs::Command::Resume, which, None, None),
        Command::Stop(which) => return control(runs::Command::Stop, which, None, None),
        Command::Retry(at) => return control(runs::Command::Retry, at.which, at.step, None),
        Command::Skip(at) => return control(runs::Command::Skip, at.which, at.step, None),
        Command::Approve(at) => return control(runs::Command::Approve, at.which, None, at.reason),
        Command::Reject(at) => return control(runs::Command::Reject, at.which, None, at.reason),
    }
    Ok(ExitCode::SUCCESS)
}
