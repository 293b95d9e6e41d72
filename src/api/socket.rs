//! The control socket.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use super::proof;
use crate::error::{Context, Result};
use crate::state::{StateFolder, create_private_folder};

const NAME: &str = "control.sock";

/// A socket's address holds only 107 bytes, so it is spelled through the folder's descriptor.
fn with_address<T>(
    state: &StateFolder,
    work: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(state.path())?;
    work(format!("{}/{NAME}", dsh_vfs_mount::path_of(&folder)))
}

pub(super) fn connect(state: &StateFolder) -> io::Result<UnixStream> {
    let stream = with_address(state, UnixStream::connect)?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

/// Takes the socket over. The caller holds the daemon's lock.
pub fn listen(state: &StateFolder) -> Result<tokio::net::UnixListener> {
    _ = fs::remove_dir_all(proof::folder(state));
    create_private_folder(&proof::folder(state))?;
    remove_socket(state);
    let bind = || {
        let listener = with_address(state, UnixListener::bind)?;
        fs::set_permissions(state.join(NAME), Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(listener)
    };
    bind().context(format_args!("listen on {}", state.join(NAME).display()))
}

pub fn remove_socket(state: &StateFolder) {
    _ = fs::remove_file(state.join(NAME));
}
