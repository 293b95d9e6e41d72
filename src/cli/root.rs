//! `dsh-vfs root`.

use std::path::PathBuf;

use axum::http::Method;

use super::output::{Output, note, table};
use crate::api::{Client, Import, segment};
use crate::error::Result;
use crate::roots::{Added, Imported, Listed, NewRoot, PLUGIN_FILE, Root, RootEdit, Status};
use crate::state::{StateFolder, absolute, user_home};

pub(super) const NO_ROOTS: &str = "There are no roots. Add one with `dsh-vfs root add PATH`.";
const MAX_LINKS_NAMED: usize = 20;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Add a folder, as roots/NAME
    Add {
        /// The folder
        path: PathBuf,
        /// The name in the tree [default: from the folder's name]
        #[arg(long)]
        name: Option<String>,
        /// Refuse every change through the mount
        #[arg(long)]
        read_only: bool,
        /// Allow symlinks that lead out of every root
        #[arg(long)]
        follow_links: bool,
    },
    /// List the roots in their order
    List,
    /// Give a root another name
    Rename { old: String, new: String },
    /// Move a root in the order
    Move {
        name: String,
        /// The new place, counted from 1
        position: usize,
    },
    /// Change what a root allows
    Set {
        name: String,
        #[command(flatten)]
        switches: Switches,
    },
    /// Take a root out of the tree; its folder is left alone
    Remove { name: String },
    /// Add the roots of the dsh-multi-root plugin
    Import {
        /// The plugin's file [default: ~/.dsh/dsh-multi-root.json]
        file: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
pub(super) struct Switches {
    /// Refuse every change through the mount
    #[arg(long, conflicts_with = "writable")]
    read_only: bool,
    /// Allow changes again
    #[arg(long)]
    writable: bool,
    /// Allow symlinks that lead out of every root
    #[arg(long, conflicts_with = "no_follow_links")]
    follow_links: bool,
    /// Refuse such symlinks again
    #[arg(long)]
    no_follow_links: bool,
}

pub(super) fn run(command: Command, state: &StateFolder, output: Output) -> Result<()> {
    let client = Client::new(state)?;
    // An empty name would make it another route.
    let route =
        |name: &str| format!("/api/roots/{}", segment(if name.is_empty() { " " } else { name }));
    let edit = |name: &str, edit: RootEdit| {
        let edited: Listed = client.send(Method::PATCH, &route(name), &edit)?;
        output.answer(&edited, |edited| table([row(edited)]))
    };
    match command {
        Command::Add { path, name, read_only, follow_links } => {
            let added =
                add(&client, &NewRoot { path: absolute(&path)?, name, read_only, follow_links })?;
            output.answer(&added, |added| [announce(added)])
        }
        Command::List => output.answer(&client.get::<Vec<Listed>>("/api/roots")?, |roots| {
            if roots.is_empty() {
                note(NO_ROOTS);
            }
            table(roots.iter().map(row))
        }),
        Command::Rename { old, new } => {
            edit(&old, RootEdit { name: Some(new), ..RootEdit::default() })
        }
        Command::Move { name, position } => {
            edit(&name, RootEdit { position: Some(position), ..RootEdit::default() })
        }
        Command::Set { name, switches } => {
            let switch = |on: bool, off: bool| (on || off).then_some(on);
            let read_only = switch(switches.read_only, switches.writable);
            let follow_links = switch(switches.follow_links, switches.no_follow_links);
            edit(&name, RootEdit { read_only, follow_links, ..RootEdit::default() })
        }
        Command::Remove { name } => {
            let removed: Root = client.send(Method::DELETE, &route(&name), &())?;
            output.answer(&removed, |root| {
                [format!("Removed {}. {} is untouched.", root.name, root.path.display())]
            })
        }
        Command::Import { file } => {
            let file = absolute(
                &file.map_or_else(|| user_home().map(|home| home.join(PLUGIN_FILE)), Ok)?,
            )?;
            let imported: Imported =
                client.send(Method::POST, "/api/import-roots", &Import { file })?;
            imported.added.iter().for_each(warn_of_links);
            output.answer(&imported, |Imported { added, skipped }| {
                let skipped = skipped.iter().map(|reason| format!("Skipped {reason}"));
                let none = added.is_empty().then(|| "No roots were added.".to_owned());
                added.iter().map(announce).chain(skipped).chain(none).collect::<Vec<_>>()
            })
        }
    }
}

pub(super) fn add(client: &Client, new: &NewRoot) -> Result<Added> {
    client.send(Method::POST, "/api/roots", new).inspect(warn_of_links)
}

pub(super) fn row(Listed { root, status, .. }: &Listed) -> [String; 4] {
    let status = if *status == Status::Ok { "ok" } else { "missing" };
    let flags = [(root.read_only, "read-only"), (root.follow_links, "follow-links")];
    let flags: Vec<_> =
        flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).collect();
    [root.name.to_string(), status.to_owned(), root.path.display().to_string(), flags.join(", ")]
}

fn announce(Added { listed, .. }: &Added) -> String {
    let missing = if listed.status == Status::Missing { " (missing now)" } else { "" };
    format!("Added {} as {}{missing}", listed.root.path.display(), listed.mount_path.display())
}

fn warn_of_links(added: &Added) {
    let name = &added.listed.root.name;
    added.warnings.iter().for_each(|warning| note(format_args!("warning: {name}: {warning}")));
    let refused = format!(
        "lead out of every root and are refused; `dsh-vfs root set {name} --follow-links` allows them"
    );
    let redirected = "leave the root and read as another path to the same file".to_owned();
    for (links, what) in [(&added.refused_links, refused), (&added.redirected_links, redirected)] {
        if links.is_empty() {
            continue;
        }
        note(format_args!(
            "warning: through the mount, git may see these links of {name} as changed. They {what}:"
        ));
        links
            .iter()
            .take(MAX_LINKS_NAMED)
            .for_each(|link| note(format_args!("  {}", link.display())));
        if links.len() > MAX_LINKS_NAMED {
            note(format_args!("  and {} more", links.len() - MAX_LINKS_NAMED));
        }
    }
}
