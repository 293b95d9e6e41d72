//! What `/proc` says of the thread behind a request.

fn status_field(thread: u32, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

/// A program may use a file on another thread than the one that opened it.
pub(crate) fn process_of(thread: u32) -> u32 {
    status_field(thread, "Tgid:").and_then(|id| id.parse().ok()).unwrap_or(thread)
}

pub(crate) fn program_of(thread: u32) -> Option<String> {
    status_field(thread, "Name:")
}
