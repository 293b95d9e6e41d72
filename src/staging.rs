//! The names under which DSH, `sed -i` and editors stage a save, or keep a swap file or a backup.

const VIMS_PROBE: &str = "4913";

pub fn is_temporary(name: &str) -> bool {
    let is_random =
        |rest: &str| rest.len() == 6 && rest.bytes().all(|it| it.is_ascii_alphanumeric());
    name.starts_with(['.', '#'])
        || name.strip_prefix("sed").is_some_and(is_random)
        || name.ends_with('~')
        || name.ends_with(".tmp")
        || name == VIMS_PROBE
}

/// Swap and lock files, which nobody misses.
pub fn is_editors_own(name: &str) -> bool {
    let is_swap =
        |(_, ending): (&str, &str)| ending.starts_with("sw") && (3..=4).contains(&ending.len());
    name.starts_with('.') && name.rsplit_once('.').is_some_and(is_swap)
        || name.starts_with(".#")
        || name.starts_with('#') && name.ends_with('#')
        || name == VIMS_PROBE
}

/// The folder in which DSH stages each write.
pub fn is_dshs_folder(name: &str) -> bool {
    name.starts_with('.') && name.ends_with(".tmpdir")
}
