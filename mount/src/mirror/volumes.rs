//! What we know of the filesystems that real files are on.

use std::hash::BuildHasher;
use std::path::PathBuf;

use foldhash::HashMap;
use parking_lot::RwLock;

use super::backing::{Identity, Stat};
use crate::mount_table::{self, MountRow};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Volume {
    /// It answers at once, and inotify reports its changes.
    pub is_local: bool,
    /// A file's time of birth never changes. Overlayfs resets it when it copies a file up.
    keeps_births: bool,
    /// It is a dsh-vfs mount, through which a request could come back to us for ever.
    pub is_ours: bool,
}

impl Volume {
    fn of(row: &MountRow) -> Self {
        let is_local = row.is_watchable();
        let is_ours = row.is_ours();
        Self { is_local, keeps_births: is_local && row.filesystem != "overlay", is_ours }
    }

    pub fn identify(self, stat: &Stat) -> Identity {
        let birth = if self.keeps_births { stat.birth_nanos() } else { 0 };
        let parts = (stat.mount_id(), stat.device(), stat.kind(), birth);
        let origin = foldhash::quality::FixedState::default().hash_one(parts);
        Identity { inode: stat.inode(), origin }
    }
}

#[derive(Default)]
pub(super) struct Volumes {
    by_mount_id: RwLock<HashMap<u64, Volume>>,
    rows: RwLock<Vec<MountRow>>,
}

impl Volumes {
    pub fn of(&self, stat: &Stat) -> Volume {
        if let Some(&volume) = self.by_mount_id.read().get(&stat.mount_id()) {
            return volume;
        }
        let Ok(rows) = mount_table::load() else { return Volume::default() };
        let volume = rows.iter().find(|row| row.id == stat.mount_id()).map(Volume::of);
        *self.by_mount_id.write().entry(stat.mount_id()).or_insert(volume.unwrap_or_default())
    }

    pub fn identify(&self, stat: &Stat) -> Identity {
        self.of(stat).identify(stat)
    }

    /// Takes a new mount table, and returns the points where something came or went.
    pub fn update(&self, rows: Vec<MountRow>) -> Vec<PathBuf> {
        // The kernel reuses the id of a mount that is gone.
        *self.by_mount_id.write() = rows.iter().map(|row| (row.id, Volume::of(row))).collect();
        let mut known = self.rows.write();
        let came = rows.iter().filter(|row| !known.contains(row));
        let went = known.iter().filter(|row| !rows.contains(row));
        let points = came.chain(went).map(|row| row.point.clone()).collect();
        *known = rows;
        points
    }
}
