//! `dsh-vfs process`.

use std::io::{IsTerminal, stderr, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use axum::http::Method;

use super::output::{Output, note, print, table};
use super::{diagnostics, generate, transfer};
use crate::api::{Client, segment, with_query};
use crate::error::{Code, Result};
use crate::markdown::counted;
use crate::processes::{
    Action, Analysis, Catalog, Deleted, Filter, MAX_FILE_BYTES, Row, Save, Shown, TEMPLATES,
};
use crate::state::{Homes, StateFolder};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the Processes of both libraries
    List(Filter),
    /// Explain a Process, and give its version and diagnostics
    Show {
        /// Its id, name, file name, guid or display name
        name: String,
        /// Print the file itself
        #[arg(long)]
        yaml: bool,
    },
    /// Check a file; it needs no mount, and exits with 1 on errors
    Validate {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Check a file, and save it in your library
    Save {
        /// Its path in the library, such as review or team/review.yaml
        name: String,
        /// The file, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Replace this version, as `show` gives it, and no other
        #[arg(long, value_name = "HASH")]
        base: Option<String>,
        /// Replace whatever is there
        #[arg(long)]
        overwrite: bool,
    },
    /// Start a Process from a commented skeleton, or from a template
    New {
        name: String,
        #[arg(long, value_parser = TEMPLATES.map(|(name, _)| name))]
        template: Option<String>,
    },
    /// Copy a Process into your library, with a fresh guid
    Copy { name: String, new: String },
    /// Give a Process another file name and name, or another display name
    Rename {
        name: String,
        #[arg(required_unless_present = "display_name")]
        new: Option<String>,
        #[arg(long)]
        display_name: Option<String>,
    },
    /// Give a step another id, also in every jump to it
    RenameStep { name: String, old: String, new: String },
    /// Move a Process to your library's trash
    Delete { name: String },
    /// Import YAML files, folders and ZIP files into your library
    Import(transfer::Import),
    /// Write one Process as YAML, or several as a ZIP file
    Export(transfer::Export),
    /// Have DSH write a Process from a requirement
    Generate(generate::Generate),
}

/// An empty name would make it another route.
pub(super) fn route(collection: &str, name: &str) -> String {
    format!("/api/{collection}/{}", segment(if name.is_empty() { " " } else { name }))
}

fn analyse(file: &Path) -> Result<(Vec<u8>, Analysis)> {
    let bytes = transfer::read(file, MAX_FILE_BYTES)?;
    let analysis = Analysis::of(&bytes, &Catalog::new(&Homes::from_environment()?).catalogues());
    Ok((bytes, analysis))
}

fn validate(file: &Path, output: Output) -> Result<ExitCode> {
    let (bytes, analysis) = analyse(file)?;
    output.answer(&analysis, |Analysis { diagnostics: found, valid, .. }| {
        let (name, source) = (file.to_string_lossy(), stdout().is_terminal().then_some(&*bytes));
        let verdict = if *valid { "valid" } else { "invalid" };
        let counts = format!("errors: {}, warnings: {}", found.errors.len(), found.warnings.len());
        [diagnostics::lines(&name, found, source), vec![format!("{name} is {verdict} ({counts})")]]
            .concat()
    })?;
    Ok(if analysis.valid { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints the diagnostics itself, with their source, and leaves the daemon the last word.
fn text_to_save(file: &Path) -> Result<String> {
    let (bytes, analysis) = analyse(file)?;
    let source = stderr().is_terminal().then_some(&*bytes);
    diagnostics::lines(&file.to_string_lossy(), &analysis.diagnostics, source)
        .iter()
        .for_each(note);
    analysis.into_valid().map_err(|error| error.details([]))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn announce(saved: &Shown, output: Output) -> Result<()> {
    output.answer(saved, |saved| {
        [format!("Saved {}, version {}", saved.mount_path.display(), saved.analysis.hash)]
    })
}

fn list(client: &Client, filter: &Filter, output: Output) -> Result<()> {
    output.answer(&client.get::<Vec<Row>>(&with_query("/api/processes", filter)?)?, |rows| {
        if rows.is_empty() {
            note("No Process was found. `dsh-vfs process new lightweight-task` makes one.");
        }
        table(rows.iter().map(|row| {
            let (header, steps) = (&row.header, counted(row.header.steps, "step"));
            [row.id.clone(), header.category.clone(), steps, row.verdict(), header.title().into()]
        }))
    })
}

pub(super) fn run(command: Command, state: &StateFolder, output: Output) -> Result<ExitCode> {
    let client = Client::new(state)?;
    let act = |name: &str, action: Action| {
        announce(&client.send(Method::POST, &route("processes", name), &action)?, output)
    };
    match command {
        Command::Validate { file } => return validate(&file, output),
        Command::Import(import) => return transfer::import(import, &client, output),
        Command::Export(export) => transfer::export(export, &client, output),
        Command::Generate(given) => generate::run(given, &client, output),
        Command::List(filter) => list(&client, &filter, output),
        Command::Show { name, yaml: true } if !output.json => {
            print(&client.download(&route("process-files", &name))?)
        }
        Command::Show { name, .. } => {
            let shown: Shown = client.get(&route("processes", &name))?;
            if output.json {
                output.answer(&shown, |_| [])
            } else {
                print(shown.overview.as_bytes())
            }
        }
        Command::Save { name, file, base, overwrite } => {
            let save = Save { yaml: text_to_save(&file)?, base, overwrite };
            let saved = client.send(Method::PUT, &route("processes", &name), &save);
            let ways = "Give the version that you have read with --base, or use --overwrite.";
            announce(
                &saved.map_err(|it| if it.code == Code::Conflict { it.hint(ways) } else { it })?,
                output,
            )
        }
        Command::New { name, template } => act(&name, Action::New { template }),
        Command::Copy { name, new } => act(&name, Action::Copy { to: new }),
        Command::Rename { name, new, display_name } => {
            act(&name, Action::Rename { to: new, display_name })
        }
        Command::RenameStep { name, old, new } => {
            act(&name, Action::RenameStep { from: old, to: new })
        }
        Command::Delete { name } => {
            let deleted: Deleted = client.send(Method::DELETE, &route("processes", &name), &())?;
            output
                .answer(&deleted, |it| [format!("Moved {} to {}", it.id, it.trash_path.display())])
        }
    }
    .map(|()| ExitCode::SUCCESS)
}
