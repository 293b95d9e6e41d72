//! `dsh-vfs setup`.

use super::output::{Output, note};
use crate::api::Client;
use crate::error::Result;
use crate::setup::{self, Action, Done, Wishes};
use crate::state::{StateFolder, default_mountpoint};

pub(super) fn run(wishes: &Wishes, state: &StateFolder, output: Output) -> Result<()> {
    let mountpoint = Client::new(state)?.status().map(|status| status.mountpoint);
    let done = setup::run(wishes, state, &mountpoint.or_else(|_| default_mountpoint())?)?;
    let line = |Done { action, path }: &Done| {
        let why = if *action == Action::Kept { ", which is your own" } else { "" };
        format!("{action:?} {}{why}", path.display())
    };
    output.answer(&done, |done| done.iter().map(line).collect::<Vec<_>>())?;
    match (done.is_empty(), wishes.systemd) {
        (true, _) => note("Nothing was installed."),
        (_, true) => {
            note("To mount at login: dsh-vfs unmount; systemctl --user enable --now dsh-vfs")
        }
        _ => {}
    }
    Ok(())
}
