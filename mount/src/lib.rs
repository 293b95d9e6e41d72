//! The kernel side of dsh-vfs: one FUSE mount of virtual files and mirrors of real folders.
//!
//! A [`Provider`] describes the virtual tree in names, bytes and errors. Where it answers with a
//! [`View`], the mount mirrors a real folder, within the rules of the [`Boundary`].

#![warn(missing_docs)]

mod backend;
mod boundary;
mod caller;
mod error;
mod fuse;
mod kernel;
mod links;
mod listing;
mod mirror;
mod mount_table;
mod opening;
mod presence;
mod provider;
mod routes;
mod session;
mod sized_lru;
mod tree;
mod under_way;

pub use boundary::{Boundary, View, ViewSettings};
pub use caller::{Caller, process_status};
pub use error::{Error, Refusal, Result};
pub use links::{LinkVerdict, resolve_path};
pub use mount_table::is_watchable;
pub use opening::{open_real, path_of};
pub use provider::{Admission, Basis, Change, Document, Entry, Graft, Kind, Provider};
pub use routes::Routes;
pub use rustix::io::Errno;
pub use session::{Mount, MountConfig, Occupant, clear_dead_mount, occupant};
pub use sized_lru::SizedLru;
pub use tree::{Changes, MAX_SAVE_BYTES};
