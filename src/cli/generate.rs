//! `dsh-vfs process generate`.

use std::io::{IsTerminal, Write, stderr, stdin};

use axum::http::Method;

use super::output::{Output, note, print};
use super::process::route;
use super::run::text_of;
use super::{diagnostics, progress};
use crate::api::Client;
use crate::error::{Error, Result};
use crate::headless::Environment;
use crate::markdown::one_line;
use crate::processes::{COMPLEXITIES, Save, Shown};
use crate::runs::{self, Generated};

#[derive(clap::Args)]
pub(super) struct Generate {
    /// What the Process is for; - reads it from standard input
    requirement: String,
    #[arg(long, value_parser = COMPLEXITIES, default_value = "standard")]
    complexity: String,
    /// Where to save it in your library [default: by its own name]
    #[arg(long)]
    name: Option<String>,
    /// The model to ask [default: DSH's]
    #[arg(long)]
    model: Option<String>,
    /// Save it without asking
    #[arg(long, short)]
    yes: bool,
}

fn is_confirmed(name: &str) -> bool {
    let mut answer = String::new();
    if stdin().is_terminal() {
        _ = write!(stderr(), "Save it as {}? [y/N] ", one_line(name));
        _ = stdin().read_line(&mut answer);
    }
    ["y", "yes"].contains(&&*answer.trim().to_lowercase())
}

/// The text is printed whatever becomes of it, since it has been paid for.
pub(super) fn run(given: Generate, client: &Client, output: Output) -> Result<()> {
    let asked = runs::Generate {
        requirement: text_of(given.requirement)?,
        complexity: Some(given.complexity),
        name: given.name.clone(),
        model: given.model,
        environment: Environment::own_variables(),
    };
    let bar = progress::spinner("DSH is writing the Process");
    let generated = client.send::<Generated>(Method::POST, "/api/generate-process", &asked);
    bar.finish_and_clear();
    let generated = generated?;
    let name = given.name.unwrap_or(generated.analysis.header.name.clone());
    if !output.json {
        let clean =
            |line: &str| line.split('\t').map(one_line).collect::<Vec<_>>().join("\t") + "\n";
        print(generated.yaml.lines().map(clean).collect::<String>().as_bytes())?;
    }
    diagnostics::lines("generated", &generated.analysis.diagnostics, None).iter().for_each(note);
    let save = |_| {
        let save = Save { yaml: generated.yaml.clone(), ..Save::default() };
        let wanted = (given.yes || is_confirmed(&name)).then_some(save);
        let saved =
            wanted.map(|save| client.send::<Shown>(Method::PUT, &route("processes", &name), &save));
        saved
            .transpose()
            .map_err(|error| error.hint("Save the text with `dsh-vfs process save NAME`."))
    };
    let unmended = |error: Error| {
        error.details([]).hint("DSH did not mend it in two tries. Ask again, or mend the text and `dsh-vfs process save` it.")
    };
    let saved = generated.analysis.clone().into_valid().map_err(unmended).and_then(save);
    let mut answer = serde_json::json!(generated);
    answer["id"] = saved.as_ref().ok().and_then(|saved| Some(&*saved.as_ref()?.id)).into();
    output.answer(&answer, |_| [])?;
    note(saved?.map_or("It was not saved. --yes saves without asking.".into(), |it| {
        format!("Saved {}", it.mount_path.display())
    }));
    Ok(())
}
