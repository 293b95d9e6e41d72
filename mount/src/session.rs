//! Mounting, unmounting, and clearing what a dead daemon left behind.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{fs, io, thread};

use fuser::{MountOption, Session, SessionUnmounter};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::mount::UnmountFlags;
use tokio::sync::Notify;

use crate::fuse::{Adapter, Crew, Server};
use crate::kernel::Kernel;
use crate::mirror::{Mirror, Watching};
use crate::mount_table::{self, MountRow, SOURCE};
use crate::tree::Tree;
use crate::{Boundary, Changes, Graft, Provider, Refusal};

/// What to mount.
pub struct MountConfig {
    /// The mountpoint and the views.
    pub boundary: Arc<Boundary>,
    /// Describes the tree from its top.
    pub provider: Arc<dyn Provider>,
    /// Picks the names inside mirrors that the provider may answer. It is asked at every lookup.
    pub graft_of: fn(&OsStr) -> Option<Graft>,
    /// The handle through which the providers report changes.
    pub changes: Changes,
    /// Hears of each refusal before its caller does. It must not block.
    pub on_refusal: Arc<dyn Fn(&Refusal) + Send + Sync>,
    /// Lets the kernel do bulk I/O on backing files itself, where it allows that.
    pub passthrough: bool,
    /// Runs whatever may wait.
    pub runtime: tokio::runtime::Handle,
}

/// A live mount.
pub struct Mount {
    mirror: Arc<Mirror>,
    kernel: Arc<Kernel>,
    crew: Arc<Crew>,
    unmounter: Mutex<SessionUnmounter>,
    device: Option<(u32, u32)>,
    ended: Arc<Notify>,
    _watching: Watching,
}

impl Mount {
    /// Mounts, directly as root and otherwise through `fusermount3`, and starts serving.
    pub fn start(config: MountConfig) -> io::Result<Self> {
        let MountConfig { boundary, provider, graft_of, changes, on_refusal, passthrough, runtime } =
            config;
        let mountpoint = boundary.mountpoint().to_owned();
        let kernel = Arc::new(Kernel::default());
        let mirror = Arc::new(Mirror::new(boundary, kernel.clone(), graft_of, runtime.clone()));
        let tree = Arc::new(Tree::new(provider, mirror.clone(), kernel.clone(), runtime.clone()));
        changes.connect(&tree);
        let crew = Arc::new(Crew::new());
        let server = Server {
            crew: crew.clone(),
            mirror: mirror.clone(),
            tree,
            runtime,
            on_refusal,
            lock_waits: Mutex::default(),
        };
        let adapter = Adapter {
            server: Arc::new(server),
            kernel: kernel.clone(),
            wants_passthrough: passthrough,
        };

        let mut options = fuser::Config::default();
        options.mount_options = vec![
            MountOption::FSName(SOURCE.into()),
            MountOption::Subtype(SOURCE.into()),
            MountOption::DefaultPermissions,
        ];
        options.n_threads = Some(crew.size());
        let mut session = Session::new(adapter, &mountpoint, &options)?;
        crew.post(session.as_fd().try_clone_to_owned()?)?;
        kernel.connect(session.notifier());

        // After a lazy unmount the session lasts while a shell or a sandbox holds the mount.
        let ended = Arc::new(Notify::new());
        let (ours, on_unmount) = (visible_row(&mountpoint)?.map(|row| row.device), ended.clone());
        let watching = mirror.watch(move |rows| {
            if !rows.iter().any(|row| Some(row.device) == ours) {
                on_unmount.notify_one();
            }
        })?;
        let (unmounter, on_end) = (Mutex::new(session.unmount_callable()), ended.clone());
        thread::Builder::new().name("session".into()).spawn(move || {
            if let Err(error) = session.run() {
                tracing::error!(%error, "the FUSE session failed");
            }
            on_end.notify_one();
        })?;
        Ok(Self { mirror, kernel, crew, unmounter, device: ours, ended, _watching: watching })
    }

    /// Resolves once the tree has been unmounted from outside.
    pub async fn ended(&self) {
        self.ended.notified().await;
    }

    /// Detaches the mount, even while it is in use, and writes out changes to mapped files.
    /// The process should end next, which cuts off programs that are still inside.
    pub fn unmount(&self) -> io::Result<()> {
        let is_there = mount_table::load()?.iter().any(|row| Some(row.device) == self.device);
        let unmounted = if is_there { self.unmounter.lock().unmount() } else { Ok(()) };
        self.mirror.write_back_mappings();
        self.kernel.fall_silent();
        unmounted
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.crew.dismiss();
    }
}

fn visible_row(mountpoint: &Path) -> io::Result<Option<MountRow>> {
    Ok(mount_table::load()?.into_iter().rfind(|row| row.point == mountpoint))
}

/// What is mounted on a folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occupant {
    /// Nothing.
    None,
    /// A dsh-vfs tree that answers.
    Live,
    /// A dsh-vfs tree whose daemon is gone.
    Dead,
    /// Another filesystem.
    Foreign,
}

/// Says what is mounted on a resolved path.
pub fn occupant(mountpoint: &Path) -> io::Result<Occupant> {
    Ok(match visible_row(mountpoint)? {
        None => Occupant::None,
        Some(row) if !row.is_ours() => Occupant::Foreign,
        // Unlike `stat`, this is never answered from a cache.
        Some(_) => match rustix::fs::statvfs(mountpoint) {
            Err(Errno::NOTCONN | Errno::CONNABORTED) => Occupant::Dead,
            _ => Occupant::Live,
        },
    })
}

/// Removes the dsh-vfs mount on a resolved path, whose daemon is known to be dead.
pub fn clear_dead_mount(mountpoint: &Path) -> io::Result<()> {
    let Some(row) = visible_row(mountpoint)?.filter(MountRow::is_ours) else { return Ok(()) };
    // Another process may have been quicker.
    detach(&row)
        .or_else(|error| if mount_table::load()?.contains(&row) { Err(error) } else { Ok(()) })
}

fn detach(row: &MountRow) -> io::Result<()> {
    let mountpoint = &row.point;
    // A killed daemon can be stuck in an invalidation, behind a request that it will never
    // answer. Aborting the connection ends both.
    _ = fs::write(format!("/sys/fs/fuse/connections/{}/abort", row.device.1), "1");
    match rustix::mount::unmount(mountpoint, UnmountFlags::FORCE | UnmountFlags::DETACH) {
        Err(Errno::PERM) => {}
        unmounted => return Ok(unmounted?),
    }
    let mut helper = Command::new("fusermount3");
    let output = helper.args(["-u", "-z", "--"]).arg(mountpoint).stdin(Stdio::null()).output()?;
    match output.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
    }
}
