//! Keeps the threads that read requests few, awake and never all stuck.
//!
//! Waking a thread on a sleeping core costs more than serving a request. So about one thread for
//! each core is on duty, and after a reply it looks for the next request for a moment before it
//! sleeps. The others wait here, where the kernel does not wake them in turn. A lookout calls one
//! in whenever a request is left waiting.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const MOST_ON_DUTY: usize = 8;
const SPARES: usize = 8;
const MOST_LINGERING: usize = 2;
/// A little more than a caller needs to wake up and send its next request.
const LINGER: Duration = Duration::from_micros(60);
const TICK: Duration = Duration::from_millis(1);
/// On a busy machine a thread that yields gets no turn for milliseconds, while one that sleeps
/// is woken at once. So when requests are often left waiting, nobody lingers for this many ticks.
const CALM_TICKS: u32 = 250;
/// Each request left waiting adds this much strain, and each tick takes one away.
const STRAIN_OF_A_WAIT: u32 = 8;
const MOST_STRAIN: u32 = 40;

pub(crate) struct Crew {
    wanted_on_duty: usize,
    on_duty: AtomicUsize,
    lingering: AtomicUsize,
    may_linger: AtomicBool,
    started: AtomicU64,
    finished: AtomicU64,
    is_lookout_awake: AtomicBool,
    is_dismissed: Mutex<bool>,
    call: Condvar,
    post: OnceLock<(OwnedFd, Thread)>,
}

impl Crew {
    pub fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let wanted_on_duty = cores.min(MOST_ON_DUTY);
        Self {
            wanted_on_duty,
            on_duty: AtomicUsize::new(wanted_on_duty + SPARES),
            lingering: AtomicUsize::new(0),
            may_linger: AtomicBool::new(true),
            started: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            is_lookout_awake: AtomicBool::new(false),
            is_dismissed: Mutex::new(false),
            call: Condvar::new(),
            post: OnceLock::new(),
        }
    }

    pub fn size(&self) -> usize {
        self.wanted_on_duty + SPARES
    }

    /// Starts the lookout on the FUSE device.
    pub fn post(self: &Arc<Self>, device: OwnedFd) -> std::io::Result<()> {
        let crew = self.clone();
        let lookout =
            thread::Builder::new().name("lookout".into()).spawn(move || crew.look_out())?;
        _ = self.post.set((device, lookout.thread().clone()));
        Ok(())
    }

    /// Lets every thread go, so that the session can end.
    pub fn dismiss(&self) {
        *self.is_dismissed.lock() = true;
        self.call.notify_all();
        self.wake_lookout();
    }

    /// Runs one request's handler, and returns when this thread should read the next.
    pub fn work(&self, handler: impl FnOnce()) {
        self.started.fetch_add(1, SeqCst);
        if !self.is_lookout_awake.load(SeqCst) {
            self.wake_lookout();
        }
        handler();
        self.finished.fetch_add(1, SeqCst);
        let step_back = |on_duty: usize| (on_duty > self.wanted_on_duty).then(|| on_duty - 1);
        match self.on_duty.fetch_update(SeqCst, SeqCst, step_back) {
            Ok(_) => self.stand_by(),
            Err(_) => self.linger(),
        }
    }

    fn wake_lookout(&self) {
        self.is_lookout_awake.store(true, SeqCst);
        self.post.get().inspect(|(_, lookout)| lookout.unpark());
    }

    fn stand_by(&self) {
        let mut is_dismissed = self.is_dismissed.lock();
        if !*is_dismissed {
            self.call.wait(&mut is_dismissed);
        }
        self.on_duty.fetch_add(1, SeqCst);
    }

    fn linger(&self) {
        if self.lingering.fetch_add(1, SeqCst) < MOST_LINGERING && self.may_linger.load(SeqCst) {
            let start = Instant::now();
            while !self.has_request() && start.elapsed() < LINGER {
                thread::yield_now();
            }
        }
        self.lingering.fetch_sub(1, SeqCst);
    }

    fn has_request(&self) -> bool {
        let ready =
            |device| poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&Timespec::default()));
        self.post.get().is_some_and(|(device, _)| ready(device) != Ok(0))
    }

    fn look_out(&self) {
        let (mut strain, mut calm_ticks) = (0_u32, 0_u32);
        while !*self.is_dismissed.lock() {
            let before = self.started.load(SeqCst);
            thread::sleep(TICK);
            let is_quiet = || self.started.load(SeqCst) == before;
            if is_quiet() && self.has_request() {
                self.call.notify_one();
                strain += if self.lingering.load(SeqCst) > 0 { STRAIN_OF_A_WAIT } else { 0 };
            }
            (strain, calm_ticks) = match strain > MOST_STRAIN {
                true => (0, CALM_TICKS),
                false => (strain.saturating_sub(1), calm_ticks.saturating_sub(1)),
            };
            self.may_linger.store(calm_ticks == 0, SeqCst);
            if is_quiet()
                && self.finished.load(SeqCst) == before
                && self.lingering.load(SeqCst) == 0
            {
                self.is_lookout_awake.store(false, SeqCst);
                // A request that came before the line above did not know to wake us.
                if is_quiet() {
                    thread::park();
                }
                self.is_lookout_awake.store(true, SeqCst);
            }
        }
    }
}
