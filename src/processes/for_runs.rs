//! What a run takes from the libraries at its start.

use std::collections::BTreeMap;

use super::definition::Template;
use super::place::{Library, Place};
use super::{Analysis, Definition, Processes, templates};
use crate::error::{Code, Result};

const MAX_REFERENCE_BYTES: usize = 2 << 20;

impl Processes {
    /// The id and text of a valid Process. A template will do, if no Process has its name.
    pub fn for_a_run(&self, name: &str) -> Result<(String, String, Analysis)> {
        let template = name.trim_start_matches("template/");
        let (id, text) = match (self.source(name), templates::named(template)) {
            (Err(error), Some(text)) if error.code == Code::NotFound => {
                (format!("template/{template}"), text.into())
            }
            (found, _) => found.map(|(place, text, _)| (place.to_string(), text))?,
        };
        let analysis = self.validate(text.as_bytes());
        Ok((id, text, analysis))
    }

    /// The specs and step templates that a Process names, as far as a library has them.
    pub fn references(&self, definition: &Definition) -> BTreeMap<String, String> {
        let templates =
            definition.steps.iter().flat_map(|step| &step.templates).map(Template::reference);
        let specs = definition.phases.iter().map(|phase| phase.spec_ref.clone());
        let (mut found, mut bytes) = (BTreeMap::new(), 0);
        for reference in specs.chain(templates) {
            let (libraries, path) = match reference.strip_prefix("bundled://processes/") {
                Some(path) => (&[Library::Builtin][..], path),
                None => (&Library::ALL[..], &*reference),
            };
            let read = |library: &Library| self.disk.read(&Place::new(*library, path).ok()?).ok();
            if bytes < MAX_REFERENCE_BYTES
                && !found.contains_key(&reference)
                && let Some(content) = libraries.iter().find_map(read)
            {
                bytes += content.len();
                found.insert(reference, String::from_utf8_lossy(&content).into_owned());
            }
        }
        found
    }
}
