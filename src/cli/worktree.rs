//! `dsh-vfs worktree`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use axum::http::Method;
use humantime_serde::re::humantime;
use serde::de::DeserializeOwned;

use super::child::Supervisor;
use super::output::{Output, note, report, table};
use crate::api::{Client, LeaseCall, segment, with_query};
use crate::error::{Context, Result};
use crate::state::StateFolder;
use crate::worktrees::{
    self, Acquired, Lease, Listed, NewLease, Outcome, Released, Removed, Scope, Slug, Status,
    name_some,
};

#[derive(clap::Args)]
pub(super) struct Worktree {
    /// The root to work in [default: the root around the working folder]
    #[arg(long, global = true, value_name = "NAME")]
    root: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Get a lease, new or existing, and print its path in the tree
    Create {
        /// Its name, such as fix-login or team/fix-login
        slug: String,
        #[command(flatten)]
        options: Options,
    },
    /// List the leases, and what is changed in each
    List {
        /// List the removed leases that can be restored instead
        #[arg(long)]
        removed: bool,
    },
    /// Remove a lease unless it holds work; succeeds either way
    Release { slug: String },
    /// Remove a lease, and fail if it holds work
    Remove {
        slug: String,
        /// Remove it with its changes and its branch; `restore` undoes this for 7 days
        #[arg(long)]
        discard: bool,
    },
    /// Bring back a lease that was removed in the last 7 days
    Restore {
        slug: String,
        /// Which one, from `list --removed` [default: the latest]
        #[arg(long)]
        id: Option<String>,
    },
    /// Release the agent-* leases that are abandoned
    Sweep {
        /// How long a lease must have been unused, such as 2h [default: from config.yaml]
        #[arg(long, value_parser = humantime::parse_duration)]
        max_age: Option<Duration>,
    },
    /// Run a command in a lease, and release the lease afterwards
    Run {
        /// [default: agent-<random>]
        slug: Option<String>,
        #[command(flatten)]
        options: Options,
        /// The program and its arguments, after --
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

#[derive(clap::Args)]
struct Options {
    /// The commit to start from [default: HEAD of the checkout that you are in]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Who it is for, as `list` shows it [default: the DSH session, or "user"]
    #[arg(long)]
    owner: Option<String>,
    /// Run no checkout filters, which leaves LFS files as pointers
    #[arg(long)]
    no_filters: bool,
}

struct Calls {
    client: Client,
    scope: Scope,
}

impl Calls {
    fn create(
        &self,
        slug: String,
        Options { base, owner, no_filters }: Options,
    ) -> Result<Acquired> {
        let (Scope { root, cwd }, owner) =
            (self.scope.clone(), owner.or(std::env::var("DSH_SESSION_ID").ok()));
        let new = NewLease { slug, root, cwd, base, owner, no_filters };
        self.client.send(Method::POST, "/api/worktrees", &new).inspect(note_setup)
    }

    fn post<T: DeserializeOwned>(&self, route: &str, call: LeaseCall) -> Result<T> {
        let Scope { root, cwd } = self.scope.clone();
        self.client.send(Method::POST, route, &LeaseCall { root, cwd, ..call })
    }

    fn on<T: DeserializeOwned>(&self, slug: &str, action: &str, call: LeaseCall) -> Result<T> {
        self.post(
            &format!(
                "/api/worktrees/{}/{action}",
                segment(&Slug::from_flat(slug.trim_end_matches('/'))?.flat())
            ),
            call,
        )
    }

    fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        self.client.get(&with_query(route, &self.scope)?)
    }
}

pub(super) fn run(
    Worktree { root, command }: Worktree,
    state: &StateFolder,
    output: Output,
) -> Result<ExitCode> {
    let cwd = std::env::current_dir().ok();
    let cwd = cwd
        .as_deref()
        .and_then(|cwd| cwd.ancestors().find(|folder| folder.to_str().is_some()))
        .map(Into::into);
    let calls = Calls { client: Client::new(state)?, scope: Scope { root, cwd } };
    let path = |acquired: &Acquired| [best_path(&acquired.lease).display().to_string()];
    let plain = LeaseCall::default;
    match command {
        Command::Create { slug, options } => output.answer(&calls.create(slug, options)?, path),
        Command::List { removed: false } => {
            output.answer(&calls.get::<Vec<Listed>>("/api/worktrees")?, |leases| {
                with_heading(
                    ["SLUG", "ROOT", "OWNER", "AGE", "AHEAD", "CHANGES"],
                    leases.iter().map(row),
                )
            })
        }
        Command::List { removed: true } => {
            output.answer(&calls.get::<Vec<Removed>>("/api/removed-worktrees")?, |leases| {
                with_heading(
                    ["SLUG", "ROOT", "ID", "REMOVED", "RESTORABLE UNTIL"],
                    leases.iter().map(removed_row),
                )
            })
        }
        Command::Release { slug } => output.answer(&calls.on(&slug, "release", plain())?, describe),
        Command::Remove { slug, discard } => {
            output.answer(&calls.on(&slug, "remove", LeaseCall { discard, ..plain() })?, describe)
        }
        Command::Restore { slug, id } => output.answer(
            &calls.on(&slug, "restore", LeaseCall { id, ..plain() }).inspect(note_setup)?,
            path,
        ),
        Command::Sweep { max_age } => output.answer(
            &calls
                .post::<Vec<Released>>("/api/sweep-worktrees", LeaseCall { max_age, ..plain() })?,
            |swept| {
                let none = swept.is_empty().then(|| "No lease is abandoned.".to_owned());
                swept.iter().flat_map(describe).chain(none).collect::<Vec<_>>()
            },
        ),
        Command::Run { slug, options, command } => {
            return run_in_lease(calls, slug, options, &command, output);
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

/// The command keeps stdout to itself, so the report goes to stderr.
fn run_in_lease(
    mut calls: Calls,
    slug: Option<String>,
    options: Options,
    command: &[OsString],
    output: Output,
) -> Result<ExitCode> {
    let mut supervisor = Supervisor::new()?;
    let slug = slug
        .unwrap_or_else(|| format!("agent-{:08x}", getrandom::u32().unwrap_or(std::process::id())));
    let lease = calls.create(slug.clone(), options)?.lease;
    let held = worktrees::hold(&lease);
    let code = supervisor.run(command, best_path(&lease));
    drop(held);

    // The command may have removed the folder that we started in.
    calls.scope = Scope { root: lease.root.map(|root| root.to_string()), cwd: None };
    match calls.on::<Released>(&slug, "release", LeaseCall::default()) {
        Ok(released) if output.json => {
            note(serde_json::to_string(&released).context("print the answer")?)
        }
        Ok(released) => describe(&released).iter().for_each(note),
        Err(error) => {
            note(format_args!("The lease is left at {}.", lease.path.display()));
            report(&error);
        }
    }
    Ok(code)
}

/// In the tree, where git can commit from inside a sandbox.
fn best_path(lease: &Lease) -> &std::path::Path {
    lease.mount_path.as_ref().unwrap_or(&lease.path)
}

fn note_setup(acquired: &Acquired) {
    for step in &acquired.setup {
        match step.outcome {
            Outcome::Absent => {}
            Outcome::Done => note(format_args!("{}: {}", step.step, step.detail)),
            Outcome::Skipped => note(format_args!("{}: skipped: {}", step.step, step.detail)),
            Outcome::Failed => note(format_args!("warning: {}: {}", step.step, step.detail)),
        }
    }
    acquired.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

fn describe(released: &Released) -> Vec<String> {
    let Released { slug, branch, .. } = released;
    let mut lines = vec![match &released.path {
        Some(path) if released.kept => {
            format!("Kept {slug} at {}, with its branch {branch}:", path.display())
        }
        Some(_) if released.branch_kept => format!("Removed {slug}. Its branch {branch} stays."),
        Some(_) => {
            format!("Removed {slug}. `dsh-vfs worktree restore {slug}` brings it back for 7 days.")
        }
        None => format!("There is no lease {slug}."),
    }];
    let ignored = name_some(
        if released.kept { "ignored files" } else { "ignored files that went with it" },
        &released.ignored,
    );
    let stashes = released.stashes.iter().map(|stash| format!("its stash stays: {stash}"));
    lines.extend(
        released
            .reasons
            .iter()
            .cloned()
            .chain(ignored)
            .chain(stashes)
            .map(|line| format!("  {line}")),
    );
    lines.extend(released.hint.clone());
    lines
}

fn with_heading<const N: usize>(
    heading: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> Vec<String> {
    if rows.len() == 0 {
        note("There are none.");
        return Vec::new();
    }
    table([heading.map(str::to_owned)].into_iter().chain(rows))
}

fn root_of(lease: &Lease) -> String {
    lease.root.as_ref().map_or("(removed)".into(), ToString::to_string)
}

fn row(Listed { lease, status, age_seconds, ahead, changes, .. }: &Listed) -> [String; 6] {
    let age = humantime::format_duration(Duration::from_secs((*age_seconds).max(0).unsigned_abs()))
        .to_string();
    let changes = match status {
        Status::Clean => "none".to_owned(),
        Status::Changed => changes.join("; "),
        Status::Missing => "its folder is missing".to_owned(),
    };
    let age = age.split(' ').next().unwrap_or_default().to_owned();
    [lease.slug.to_string(), root_of(lease), lease.owner.clone(), age, ahead.to_string(), changes]
}

fn removed_row(Removed { lease, removed, restorable_until, .. }: &Removed) -> [String; 5] {
    [
        lease.slug.to_string(),
        root_of(lease),
        lease.id.clone(),
        format!("{removed:.0}"),
        format!("{restorable_until:.0}"),
    ]
}
