//! The thread behind a request, and what `/proc` says of it.

use std::cell::Cell;

use rustix::process::Signal;

thread_local! {
    static CURRENT: Cell<Option<Caller>> = const { Cell::new(None) };
}

/// The signals that tell a program to give up. The kernel adds `KILL` for any fatal one.
const ENDING_SIGNALS: [Signal; 5] =
    [Signal::KILL, Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];

/// Who a provider is working for.
#[derive(Debug, Clone, Copy)]
pub struct Caller {
    thread: u32,
    /// It is listing a folder, so a lookup only describes one of the entries.
    pub is_listing: bool,
}

impl Caller {
    /// `None` outside a lookup, a listing or an open.
    pub fn current() -> Option<Self> {
        CURRENT.get()
    }

    pub(crate) fn serve<T>(thread: u32, is_listing: bool, work: impl FnOnce() -> T) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                CURRENT.set(None);
            }
        }
        CURRENT.set(Some(Self { thread, is_listing }));
        let _leave = Leave;
        work()
    }

    /// Its process id.
    pub fn process(self) -> u32 {
        process_of(self.thread)
    }

    /// The name of its program.
    pub fn program(self) -> Option<String> {
        program_of(self.process())
    }

    /// Whether a wait should end with `EINTR`. Even a killed caller waits for our answer.
    ///
    /// The kernel's own notice comes only once, and also for a signal such as `SIGCHLD`, after
    /// which no program expects `stat` to fail.
    pub fn is_interrupted(self) -> bool {
        let status = status_of(self.thread);
        let mask = |name| field(&status, name).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let [own, shared, blocked] =
            ["SigPnd:", "ShdPnd:", "SigBlk:"].map(|name| mask(name).unwrap_or(0));
        let pending = (own | shared) & !blocked;
        ENDING_SIGNALS.iter().any(|signal| pending >> (signal.as_raw() - 1) & 1 == 1)
    }
}

fn status_of(thread: u32) -> String {
    let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    String::from_utf8_lossy(&status).into_owned()
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()))
}

/// A field of a process's `status` file, such as `Umask:`.
pub fn process_status(process: u32, name: &str) -> Option<String> {
    field(&status_of(process), name).map(str::to_owned)
}

/// A program may use a file on another thread than the one that opened it.
pub(crate) fn process_of(thread: u32) -> u32 {
    process_status(thread, "Tgid:").and_then(|id| id.parse().ok()).unwrap_or(thread)
}

pub(crate) fn program_of(thread: u32) -> Option<String> {
    process_status(thread, "Name:")
}
