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
