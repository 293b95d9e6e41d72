//! The changes that may have passed their check and are not made yet. Whoever makes a folder
//! read-only asks here, since the new rule does not stop those.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(crate) struct UnderWay(Mutex<Vec<PathBuf>>);

/// Keep it until the change is made, or its file is open.
#[must_use]
pub(crate) struct Pending<'a> {
    all: &'a UnderWay,
    real: PathBuf,
}

impl UnderWay {
    /// Call it before the check: then either that sees a new rule, or the rule's maker sees this.
    pub fn begin(&self, real: &Path) -> Pending<'_> {
        self.0.lock().push(real.to_owned());
        Pending { all: self, real: real.to_owned() }
    }

    pub fn below(&self, folder: &Path) -> Option<PathBuf> {
        self.0.lock().iter().find_map(|real| Some(real.strip_prefix(folder).ok()?.to_owned()))
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        if let Some(index) = all.iter().position(|real| real.as_os_str() == self.real.as_os_str()) {
            all.swap_remove(index);
        }
    }
}
