//! How long `stat` and listings take to show a change that was made behind the mount.

use std::fs;
use std::time::Duration;

use crate::contenders::Mounted;
use crate::work::timed;

const ROUNDS: u64 = 500;

pub fn measure(mounted: &Mounted) -> Vec<Duration> {
    let made = tempfile::tempdir_in(&mounted.folder).unwrap();
    let (shown, real) = (made.path(), mounted.backing.join(made.path().file_name().unwrap()));
    let (file, staged) = (real.join("a"), real.join("a.new"));
    // Neither opens the file, which would be exact at once.
    let lag_until = |size: Option<u64>| {
        let has_size = || shown.join("a").metadata().ok().map(|found| found.len()) == size;
        let is_listed = || fs::read_dir(shown).unwrap().count() == usize::from(size.is_some());
        timed(|| while !(has_size() && is_listed()) {}).0
    };
    let mut lags = Vec::new();
    for _ in 0..ROUNDS {
        fs::write(&file, "1").unwrap();
        lags.push(lag_until(Some(1)));
        fs::write(&file, "22").unwrap();
        lags.push(lag_until(Some(2)));
        fs::write(&staged, "333").and_then(|()| fs::rename(&staged, &file)).unwrap();
        lags.push(lag_until(Some(3)));
        fs::remove_file(&file).unwrap();
        lags.push(lag_until(None));
    }
    lags
}
