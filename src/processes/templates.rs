//! What `new` starts from.

use super::edit::set_header;
use crate::error::{Code, Result};

pub const SKELETON: &str = include_str!("templates/skeleton.yaml");
pub const TEMPLATES: [(&str, &str); 3] = [
    ("lightweight-task", include_str!("templates/lightweight-task.yaml")),
    ("bug-fix", include_str!("templates/bug-fix.yaml")),
    ("planned-feature", include_str!("templates/planned-feature.yaml")),
];

pub fn named(name: &str) -> Option<&'static str> {
    TEMPLATES.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}

/// With no template asked for, a new Process takes that of its own name, or else the skeleton.
pub fn text_for(name: &str, template: Option<&str>) -> Result<String> {
    match (template, named(template.unwrap_or(name))) {
        (_, Some(text)) => Ok(text.into()),
        (None, None) => set_header(SKELETON, &[("display_name", name)]),
        (Some(unknown), None) => Err(Code::NotFound
            .because(format!("there is no template {unknown:?}"))
            .hint(format!("Use one of {}.", TEMPLATES.map(|(name, _)| name).join(", ")))),
    }
}
