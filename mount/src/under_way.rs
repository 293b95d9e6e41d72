//! Orders changes against a folder's being read-only for a moment, as it is while it is taken away.
//!
//! A change that has passed its check is not stopped by a new rule, so the rule's maker asks for
//! those. One that has not got to its check by the rule's end may hold a folder that has moved.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Instant;

use parking_lot::Mutex;

const REMEMBERED_ENDS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct UnderWay {
    pending: Mutex<Vec<PathBuf>>,
    /// The folders whose rule has ended, the latest first.
    ends: Mutex<VecDeque<(Instant, PathBuf)>>,
}

/// Keep it until the change is made, or its file is open.
#[must_use]
pub(crate) struct Pending<'a> {
    all: &'a UnderWay,
    real: PathBuf,
}

impl UnderWay {
    /// Call it before the check: then either that sees a new rule, or the rule's maker sees this.
    pub fn begin(&self, real: &Path) -> Pending<'_> {
        self.pending.lock().push(real.to_owned());
        Pending { all: self, real: real.to_owned() }
    }

    pub fn has_any_in(&self, folder: &Path) -> bool {
        self.pending.lock().iter().any(|real| real.starts_with(folder))
    }

    pub fn note_end(&self, folder: &Path) {
        let mut ends = self.ends.lock();
        ends.truncate(REMEMBERED_ENDS - 1);
        ends.push_front((Instant::now(), folder.to_owned()));
    }

    /// Whether a rule for `real` has ended since a request was taken up.
    pub fn has_missed_a_rule(&self, real: &Path, taken_up: Instant) -> bool {
        let ends = self.ends.lock();
        let mut later = ends.iter().take_while(|(end, _)| *end >= taken_up);
        later.any(|(_, folder)| real.starts_with(folder))
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let mut all = self.all.pending.lock();
        if let Some(index) = all.iter().position(|real| real.as_os_str() == self.real.as_os_str()) {
            all.swap_remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use crate::{Boundary, ViewSettings};

    #[test]
    fn a_request_that_outlasts_a_read_only_view_has_missed_its_rule() {
        let boundary = Boundary::new("/dev".as_ref(), "/dev".as_ref()).unwrap();
        let earlier = Instant::now();
        for (folder, read_only) in [("/shut", true), ("/open", false)] {
            let settings = ViewSettings { read_only, ..ViewSettings::default() };
            boundary.close_view(&boundary.open_view(folder.into(), settings));
        }
        let later = Instant::now() + std::time::Duration::from_nanos(1);
        let asked = [("/shut/a", earlier), ("/shut/a", later), ("/open/a", earlier)];
        let missed =
            asked.map(|(real, time)| boundary.under_way.has_missed_a_rule(real.as_ref(), time));
        assert_eq!(missed, [true, false, false]);
    }
}
