//! `process import` and `process export`. The caller's own process reads and writes their files,
//! so that the daemon lends nobody its reach.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use axum::http::Method;
use parking_lot::Mutex;

use super::output::{Output, note, print};
use super::process::route;
use crate::api::{Client, Exporting, Importing, with_query};
use crate::error::{Code, Context, Result};
use crate::processes::{Filter, Imported, Library, MAX_ARCHIVE_BYTES, Outcome, stem_of};

#[derive(clap::Args)]
pub(super) struct Import {
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Replace files that differ
    #[arg(long)]
    overwrite: bool,
}

#[derive(clap::Args)]
pub(super) struct Export {
    /// The Processes [default: all]
    names: Vec<String>,
    /// Only those of one library
    #[arg(long, conflicts_with = "names")]
    library: Option<Library>,
    /// The file to write; with .zip, even one Process is packed [default: standard output]
    #[arg(long, short)]
    output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long)]
    overwrite: bool,
}

/// Reads one byte past `limit` at most. `-` is standard input.
pub(super) fn read(file: &Path, limit: usize) -> Result<Vec<u8>> {
    let open = || -> io::Result<Box<dyn Read>> {
        Ok(if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) })
    };
    let mut bytes = Vec::new();
    let read = open().and_then(|input| input.take(limit as u64 + 1).read_to_end(&mut bytes));
    read.context(format_args!("read {}", file.display())).map(|_| bytes)
}

/// Each file at a path, with the name that it gets in the library.
fn files_at(path: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    if !path.is_dir() {
        return Ok(vec![(path.to_owned(), path.file_name().unwrap_or_default().into())]);
    }
    let found = Mutex::new(Vec::new());
    let visit = |below: &Path, metadata: &std::fs::Metadata| {
        let name = below.file_name().unwrap_or_default().to_string_lossy();
        if metadata.is_file() && !name.starts_with('.') && stem_of(&name).is_some() {
            found.lock().push((path.join(below), below.to_owned()));
        }
        Ok(!name.starts_with('.'))
    };
    crate::files::walk(path, visit).context(format_args!("read {}", path.display()))?;
    let mut found = found.into_inner();
    found.sort();
    Ok(found)
}

pub(super) fn import(
    Import { paths, overwrite }: Import,
    client: &Client,
    output: Output,
) -> Result<ExitCode> {
    let mut all = Vec::<Imported>::new();
    for (file, name) in
        paths.iter().map(|path| files_at(path)).collect::<Result<Vec<_>>>()?.concat()
    {
        let name = name.to_string_lossy().into_owned();
        let route =
            with_query("/api/import-processes", Importing { name: name.clone(), overwrite })?;
        let upload = |bytes: Vec<u8>| match bytes.len() > MAX_ARCHIVE_BYTES {
            true => Err(Code::Invalid.because("it is larger than 64 MiB")),
            false => client.upload::<Vec<Imported>>(&route, bytes),
        };
        match read(&file, MAX_ARCHIVE_BYTES).and_then(upload) {
            Ok(imported) => all.extend(imported),
            Err(error) if error.code == Code::NotMounted => return Err(error),
            Err(error) => {
                all.push(Imported { name, id: None, outcome: Outcome::Invalid, error: Some(error) })
            }
        }
    }
    if all.is_empty() {
        return Err(Code::NotFound.because("there is no .yaml or .yml file to import"));
    }
    for Imported { name, error, outcome, .. } in &all {
        if let Some(error) = error {
            let way = if *outcome == Outcome::Exists { "; --overwrite replaces it" } else { "" };
            note(format_args!("error: {name}: {error}{way}"));
            error.details.iter().for_each(|detail| note(format_args!("  {detail}")));
        }
    }
    output.answer(&all, |all| {
        let line =
            |it: &Imported| format!("{:?}: {}", it.outcome, it.id.as_ref().unwrap_or(&it.name));
        all.iter().map(line).collect::<Vec<_>>()
    })?;
    Ok(if all.iter().all(|it| it.error.is_none()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(super) fn export(
    Export { names, library, output: file, overwrite }: Export,
    client: &Client,
    output: Output,
) -> Result<()> {
    let ending = file.as_ref().and_then(|file| file.extension());
    let is_zip = names.len() != 1 || ending.is_some_and(|it| it.eq_ignore_ascii_case("zip"));
    if file.is_none() && (output.json || is_zip && io::stdout().is_terminal()) {
        return Err(Code::Invalid
            .because("the export needs a file")
            .hint("Give one with --output."));
    }
    let bytes = match &names[..] {
        [only] if !is_zip => client.download(&route("process-files", only))?,
        _ => {
            let exporting = Exporting { names, filter: Filter { library, ..Filter::default() } };
            client.send_for_bytes(Method::POST, "/api/export-processes", &exporting)?
        }
    };
    let Some(file) = file else { return print(&bytes) };
    let opened = if overwrite { File::create(&file) } else { File::create_new(&file) };
    let written = opened.and_then(|mut opened| opened.write_all(&bytes));
    let way = "Give another file, or use --overwrite.";
    written.context(format_args!("write {}", file.display())).map_err(|error| error.hint(way))?;
    let answer = serde_json::json!({"path": file, "bytes": bytes.len()});
    output.answer(&answer, |_| [format!("Wrote {}", file.display())])
}
