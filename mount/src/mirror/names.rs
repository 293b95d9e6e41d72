//! Creating, removing and moving names.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLockReadGuard;
use rustix::fs::{AtFlags, CWD, FileType, RenameFlags};
use rustix::io::Errno;

use super::backing::with_umask;
use super::lookup::Parent;
use super::{Mirror, Place};
use crate::backend::{NewNode, NodeId, Told};
use crate::opening::path_of;
use crate::under_way::Pending;
use crate::{Boundary, Error, Kind, Result};

impl Parent {
    /// Keeps the watcher from mistaking our half-recorded change for an outside one.
    pub fn begin_change(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.id.is_local().then(|| self.place.view.settling.read())
    }
}

impl Mirror {
    pub(super) fn make_node(&self, parent: NodeId, name: &OsStr, new: &NewNode) -> Result<Told> {
        let parent = self.parent_to_change(parent)?;
        let place = parent.place.join(name);
        let _pending = self.check_write(&place)?;
        let folder = &parent.fd;
        let _changing;
        match new {
            NewNode::Folder(mode) => {
                _changing = parent.begin_change();
                with_umask(*mode, |mode| rustix::fs::mkdirat(folder, name, mode))?;
            }
            NewNode::Special(mode, device) => {
                let (kind, device) = (FileType::from_raw_mode(mode.mode), (*device).into());
                _changing = parent.begin_change();
                with_umask(*mode, |mode| rustix::fs::mknodat(folder, name, kind, mode, device))?;
            }
            NewNode::Symlink(target) => {
                _changing = parent.begin_change();
                rustix::fs::symlinkat(target, folder, name)?;
            }
            NewNode::HardLink(source) => {
                let source =
                    (!source.is_virtual()).then(|| self.reach(*source, false)).transpose()?;
                let source = source.filter(|found| Arc::ptr_eq(&found.place.view, &place.view));
                let source = source.ok_or(Errno::XDEV)?;
                // The new name would be a way to write to it.
                let _linked = self.check_write(&source.place)?;
                _changing = parent.begin_change();
                rustix::fs::linkat(
                    CWD,
                    path_of(&source.fd),
                    folder,
                    name,
                    AtFlags::SYMLINK_FOLLOW,
                )?;
            }
        }
        self.enter(&parent, name, parent.stat(name)?)
    }

    pub(super) fn remove_name(&self, parent: NodeId, name: &OsStr, kind: Kind) -> Result<()> {
        let parent = self.parent_to_change(parent)?;
        let _pending = self.check_move(&parent, name)?;
        let flags = if kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        let _changing = parent.begin_change();
        rustix::fs::unlinkat(&parent.fd, name, flags)
            .map_err(|errno| explain_removal(&parent.place.join(name), errno))?;
        let mut nodes = self.nodes.lock();
        let removed = nodes.detach(parent.id, name);
        nodes.note_removed(removed);
        Ok(())
    }

    pub(super) fn move_name(
        &self,
        (from, old_name): (NodeId, &OsStr),
        (to, new_name): (NodeId, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        let (from, to) = (self.parent_to_change(from)?, self.parent_to_change(to)?);
        // Checked first, since `mv` answers `EXDEV` by copying and only then fails to remove.
        let _pending = (self.check_move(&from, old_name)?, self.check_move(&to, new_name)?);
        if !Arc::ptr_eq(&from.place.view, &to.place.view) {
            return Err(Errno::XDEV.into());
        }
        let _changing = from.begin_change();
        rustix::fs::renameat_with(&from.fd, old_name, &to.fd, new_name, flags)?;
        let mut nodes = self.nodes.lock();
        let (moved, other) = (nodes.detach(from.id, old_name), nodes.detach(to.id, new_name));
        if let Some(moved) = moved {
            nodes.attach(to.id, new_name, moved);
        }
        match other {
            Some(other) if flags.contains(RenameFlags::EXCHANGE) => {
                nodes.attach(from.id, old_name, other)
            }
            replaced => nodes.note_removed(replaced),
        }
        // The kernel moves an entry together with its time limit.
        let arrivals = [(to.id, new_name, moved), (from.id, old_name, other)];
        for (folder, name, id) in
            arrivals.into_iter().filter(|(folder, ..)| nodes.watched_epoch(*folder).is_none())
        {
            let (kernel, name) = (self.kernel.clone(), name.to_owned());
            self.lanes.runtime.spawn_blocking(move || {
                kernel.expire_entry(folder, &name);
                id.inspect(|id| kernel.drop_attributes(*id));
            });
        }
        Ok(())
    }

    fn check_move(&self, parent: &Parent, name: &OsStr) -> Result<Pending<'_>> {
        self.check_change(&parent.place.join(name), Boundary::check_move)
    }
}

/// A folder that holds an unlisted one looks empty, and is not.
fn explain_removal(Place { view, path }: &Place, errno: Errno) -> Error {
    let unlisted = view.settings().ok().and_then(|settings| settings.unlisted).map(Path::new);
    let inside = unlisted.and_then(|ending| {
        Some(path.join(ending.file_name()?)).filter(|inside| inside.ends_with(ending))
    });
    match inside.filter(|inside| errno == Errno::NOTEMPTY && inside.exists()) {
        Some(inside) => {
            let reason = format!("it holds {:?}, which is not listed", view.tree_path(&inside));
            Error::refused(errno, reason, "Release what is in there, and remove it by name.")
                .at(&view.tree_path(path))
        }
        None => errno.into(),
    }
}
