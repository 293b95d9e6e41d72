//! Process libraries: folders of YAML files that other programs edit too.

mod analysis;
mod archive;
mod catalog;
mod definition;
mod diagnostics;
mod disk;
mod edit;
mod flow_rules;
mod for_runs;
mod place;
mod render;
mod rules;
mod saves;
mod templates;
mod tree;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dsh_vfs_mount::Boundary;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::analysis::{Analysis, MAX_FILE_BYTES, without_bom};
pub use self::archive::{Imported, MAX_ARCHIVE_BYTES, Outcome};
use self::catalog::Known;
pub use self::catalog::{Catalog, Row};
pub use self::definition::{Artifact, Definition, Gate, Header, Next, Step, TRIGGERS};
pub use self::diagnostics::Diagnostics;
use self::disk::{Disk, Expect, check_writable};
pub use self::edit::rename_step;
use self::place::Place;
pub use self::place::{Library, stem_of};
pub use self::rules::COMPLEXITIES;
pub use self::templates::{SKELETON, TEMPLATES};
pub use self::tree::Folder;
use crate::error::{Code, Result};
use crate::roots::Roots;
use crate::state::StateFolder;

pub const FOLDER: &str = "processes";
const MAX_CANDIDATES: usize = 50;

pub struct Processes {
    disk: Disk,
    catalog: Catalog,
    /// Where `processes/` is.
    mount_path: PathBuf,
}

#[derive(Debug, Default, Serialize, Deserialize, clap::Args)]
pub struct Filter {
    /// Only those with this in their path, names or description
    #[arg(value_name = "TEXT")]
    pub text: Option<String>,
    /// Only those of one library
    #[arg(long)]
    pub library: Option<Library>,
    /// Only those of one category
    #[arg(long)]
    pub category: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Shown {
    pub id: String,
    pub mount_path: PathBuf,
    #[serde(flatten)]
    pub analysis: Analysis,
    /// `None` if the file is too large, or is not UTF-8.
    pub yaml: Option<String>,
    /// As in `<name>.md`.
    pub overview: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Save {
    pub yaml: String,
    /// The hash of the version that the text was made from. Without it, the file must be new.
    pub base: Option<String>,
    #[serde(default)]
    pub overwrite: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    New { template: Option<String> },
    Copy { to: String },
    Rename { to: Option<String>, display_name: Option<String> },
    RenameStep { from: String, to: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Deleted {
    pub id: String,
    pub trash_path: PathBuf,
}

/// The real folders of `my` and `builtin`, or why one cannot be used.
pub fn locate(folders: [PathBuf; 2], roots: &Roots, boundary: &Boundary) -> [Result<PathBuf>; 2] {
    let refusal = |folder: &Path, why| {
        Code::Invalid.because(format!("cannot use {}: {why}", folder.display()))
    };
    let [my, builtin] = folders.map(|folder| match roots.resolve(&folder, "use")? {
        real if boundary.holds_hidden(&real) => {
            Err(refusal(&folder, "it holds the mount or the state folder"))
        }
        real => Ok(real),
    });
    let my =
        my.and_then(|my| match builtin.as_ref().is_ok_and(|builtin| builtin.starts_with(&my)) {
            true => Err(refusal(&my, "it holds the builtin library, which must stay read-only")),
            false => Ok(my),
        });
    [my, builtin]
}

/// The text with a guid of its own, and with this name if there is one.
pub fn as_new(text: &str, name: Option<&str>) -> Result<String> {
    let guid = uuid::Uuid::new_v4().to_string();
    let values = name.map(|name| ("name", name)).into_iter().chain([("guid", &*guid)]);
    edit::set_header(text, &values.collect::<Vec<_>>())
}

impl Filter {
    fn admits(&self, known: &Known) -> bool {
        let is_in = |category: &String| match &*known.row.header.category {
            "" => category.eq_ignore_ascii_case("general"),
            own => category.trim().eq_ignore_ascii_case(own),
        };
        self.library.is_none_or(|library| library == known.place.library)
            && self.category.as_ref().is_none_or(is_in)
            && self.text.as_ref().is_none_or(|text| known.searched.contains(&text.to_lowercase()))
    }
}

impl Processes {
    pub fn new(
        state: &StateFolder,
        roots: [Result<PathBuf>; 2],
        catalog: Catalog,
        mountpoint: &Path,
    ) -> Self {
        let disk =
            Disk { roots, replaced: state.join("replaced-processes"), changing: Mutex::new(()) };
        Self { disk, catalog, mount_path: mountpoint.join(FOLDER) }
    }

    pub fn validate(&self, bytes: &[u8]) -> Analysis {
        Analysis::of(bytes, &self.catalog.catalogues())
    }

    pub fn list(&self, filter: &Filter) -> Vec<Arc<Known>> {
        let mut all = self.catalog.scan(&self.disk);
        all.retain(|known| filter.admits(known));
        all
    }

    /// Takes an id or a path in the tree, and else a guid, a name, a file's name or a display name.
    fn find(&self, given: &str) -> Result<Place> {
        let name = given.trim().replace('\\', "/");
        let in_tree = Path::new(&name).strip_prefix(&self.mount_path);
        let in_tree = in_tree.or_else(|_| Path::new(&name).strip_prefix(FOLDER)).ok();
        let name = in_tree.and_then(Path::to_str).unwrap_or(&name);
        let (library, path) =
            Place::split_id(name).map_or((None, name), |(it, path)| (Some(it), path));
        if let Some(place) = library.map(|library| Place::new(library, path)).transpose()?
            && place.stem().is_some()
        {
            return Ok(place);
        }
        let all = self.list(&Filter { library, ..Filter::default() });
        let is_path =
            |it: &Known| it.place.path() == path || stem_of(it.place.path()) == Some(path);
        let tests: [&dyn Fn(&Known) -> bool; 4] = [
            &|it| library.is_some() && is_path(it),
            &|it| it.row.header.guid.eq_ignore_ascii_case(path),
            &|it| {
                is_path(it)
                    || [it.place.name(), &it.row.header.name].contains(&path)
                    || it.place.stem() == Some(path)
            },
            &|it| it.row.header.display_name.to_lowercase() == path.to_lowercase(),
        ];
        let matches = tests.map(|test| all.iter().filter(|it| test(it)).collect::<Vec<_>>());
        match matches.iter().find(|found| !found.is_empty() && !path.is_empty()).map(|it| &it[..]) {
            Some([only]) => Ok(only.place.clone()),
            Some(several) => Err(Code::Invalid
                .because(format!("{given:?} could mean any of {} Processes", several.len()))
                .details(several.iter().take(MAX_CANDIDATES).map(|it| it.row.id.clone()))
                .hint("Give one of these ids.")),
            None => Err(Code::NotFound
                .because(format!("no Process is called {given:?}"))
                .hint("`dsh-vfs process list` shows them all, and `dsh-vfs process import FILE` adds one.")),
        }
    }

    fn shown(&self, place: &Place, bytes: Vec<u8>, analysis: Analysis) -> Shown {
        let id = place.to_string();
        Shown {
            mount_path: self.mount_path.join(&id),
            yaml: String::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_FILE_BYTES),
            overview: render::overview(&id, &analysis),
            analysis,
            id,
        }
    }

    pub fn show(&self, name: &str) -> Result<Shown> {
        let place = self.find(name)?;
        let bytes = self.disk.read_whole(&place).or_else(|_| self.disk.read(&place))?;
        let analysis = self.validate(&bytes);
        Ok(self.shown(&place, bytes, analysis))
    }

    fn store(&self, place: &Place, text: String, expect: &Expect) -> Result<Shown> {
        check_writable(place.library)?;
        let analysis = self.validate(text.as_bytes()).into_valid()?;
        self.disk.write(place, text.as_bytes(), expect)?;
        Ok(self.shown(place, text.into(), analysis))
    }

    pub fn save(&self, name: &str, Save { yaml, base, overwrite }: Save) -> Result<Shown> {
        let expect = match base {
            _ if overwrite => Expect::Anything,
            Some(hash) => Expect::Version(hash),
            None => Expect::Nothing,
        };
        self.store(&self.place_to_save(name, &expect)?, yaml, &expect)
    }

    /// A new version goes to the file that `show` finds by this name, wherever that is.
    fn place_to_save(&self, name: &str, expect: &Expect) -> Result<Place> {
        let (new, replaces) = (Place::for_new(name)?, *expect != Expect::Nothing);
        let own =
            format!("{}/{}", new.library.name(), Place::split_id(name).map_or(name, |it| it.1));
        match self.disk.read(&new).is_err().then(|| self.find(&own)) {
            Some(Ok(found)) if replaces || stem_of(found.path()) == stem_of(new.path()) => {
                Ok(found)
            }
            Some(Err(error)) if replaces && error.code != Code::NotFound => Err(error),
            _ => Ok(new),
        }
    }

    /// The place, text and version of a Process that is to be edited, which must be valid.
    fn source(&self, name: &str) -> Result<(Place, String, Expect)> {
        let place = self.find(name)?;
        let bytes = self.disk.read(&place)?;
        let hash = self.validate(&bytes).into_valid()?.hash;
        Ok((place, String::from_utf8_lossy(&bytes).into_owned(), Expect::Version(hash)))
    }

    fn create(&self, place: &Place, text: &str) -> Result<Shown> {
        self.store(place, as_new(text, place.stem())?, &Expect::Nothing)
    }

    /// The `process.name` of a new Process that is saved by this name. Fails if that is taken.
    pub fn vacant_name(&self, name: &str) -> Result<String> {
        let place = self.place_to_save(name, &Expect::Nothing)?;
        check_writable(place.library)?;
        match self.disk.read(&place) {
            Ok(_) => Err(Code::Conflict
                .because(format!("{place} exists already"))
                .hint("Choose another name.")),
            Err(_) => Ok(place.stem().unwrap_or_default().into()),
        }
    }

    pub fn act(&self, name: &str, action: Action) -> Result<Shown> {
        match action {
            Action::New { template } => {
                let place = Place::for_new(name)?;
                let stem = place.stem().unwrap_or_default();
                self.create(&place, &templates::text_for(stem, template.as_deref())?)
            }
            Action::Copy { to } => self.create(&Place::for_new(&to)?, &self.source(name)?.1),
            Action::Rename { to, display_name } => self.rename(name, to, display_name),
            Action::RenameStep { from, to } => {
                let (place, text, expect) = self.source(name)?;
                self.store(&place, edit::rename_step(&text, &from, &to)?, &expect)
            }
        }
    }

    fn rename(
        &self,
        name: &str,
        to: Option<String>,
        display_name: Option<String>,
    ) -> Result<Shown> {
        let (old, text, expect) = self.source(name)?;
        check_writable(old.library)?;
        let new = match &to {
            Some(to) if to.contains(['/', '\\']) => Place::for_new(to)?,
            Some(to) => old.parent().join(Place::for_new(to)?.name())?,
            None => old.clone(),
        };
        let name = to.and(new.stem()).map(|stem| ("name", stem));
        let display_name = display_name.as_deref().map(|text| ("display_name", text.trim()));
        let text =
            edit::set_header(&text, &name.into_iter().chain(display_name).collect::<Vec<_>>())?;
        if new != old {
            self.disk.rename(&old, &new, false)?;
        }
        self.store(&new, text, &expect).inspect_err(|_| _ = self.disk.rename(&new, &old, false))
    }

    pub fn delete(&self, name: &str, base: Option<String>) -> Result<Deleted> {
        let place = self.find(name)?;
        let trash_path =
            self.disk.trash(&place, &base.map_or(Expect::Anything, Expect::Version))?;
        Ok(Deleted { id: place.to_string(), trash_path })
    }
}
