//! Decides where a request runs, and is the single exit for its failure.

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use fuser::{ReplyEmpty, ReplyEntry, RequestId};
use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::sync::oneshot;

use super::Crew;
use super::replies::Reply;
use crate::backend::{Backend, FileRef, NodeId, Told};
use crate::mirror::{Lock, Mirror};
use crate::tree::Tree;
use crate::{Caller, Graft, Refusal, Result};

/// Nothing tells us of a lock released outside the mount, so a waiter tries again this often.
const LOCK_PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(20)];

pub(crate) struct Server {
    pub mirror: Arc<Mirror>,
    pub tree: Arc<Tree>,
    pub crew: Arc<Crew>,
    pub runtime: tokio::runtime::Handle,
    pub on_refusal: Arc<dyn Fn(&Refusal) + Send + Sync>,
    /// Dropping a sender interrupts that wait for a lock.
    pub lock_waits: Mutex<HashMap<RequestId, oneshot::Sender<()>>>,
}

impl Server {
    pub(super) fn backend(&self, node: NodeId) -> &dyn Backend {
        if node.is_virtual() { &*self.tree } else { &*self.mirror }
    }

    /// Serves a request for a local file on this thread, and any other where it may wait.
    pub(super) fn serve<R: Reply>(
        self: &Arc<Self>,
        node: NodeId,
        reply: R,
        work: impl FnOnce(&dyn Backend, &mut R) -> Result<R::Answer> + Send + 'static,
    ) {
        match node.is_local() {
            true => self.serve_here(node, reply, work),
            false => self.serve_aside(node, reply, work),
        }
    }

    /// As [`Self::serve`], but a virtual node's request also stays here if it needs no provider.
    pub(super) fn serve_from_memory<R: Reply>(
        self: &Arc<Self>,
        node: NodeId,
        needs_no_provider: bool,
        reply: R,
        work: impl FnOnce(&dyn Backend, &mut R) -> Result<R::Answer> + Send + 'static,
    ) {
        match node.is_virtual() && needs_no_provider {
            true => self.serve_here(node, reply, work),
            false => self.serve(node, reply, work),
        }
    }

    /// Serves a request that came to `nodes` by a path.
    pub(super) fn serve_path<R: Reply, const N: usize>(
        self: &Arc<Self>,
        caller: u32,
        nodes: [NodeId; N],
        reply: R,
        work: impl FnOnce(&dyn Backend, &mut R) -> Result<R::Answer> + Send + 'static,
    ) {
        let mirror = self.mirror.clone();
        self.serve(nodes[0], reply, move |side, reply| {
            Caller::serve(caller, false, || {
                mirror.for_last_step(caller, &nodes, || work(side, reply))
            })
        });
    }

    pub(super) fn serve_aside<R: Reply>(
        self: &Arc<Self>,
        node: NodeId,
        reply: R,
        work: impl FnOnce(&dyn Backend, &mut R) -> Result<R::Answer> + Send + 'static,
    ) {
        let server = self.clone();
        self.crew
            .work(|| drop(self.runtime.spawn_blocking(move || server.answer(node, reply, work))));
    }

    pub(super) fn serve_here<R: Reply>(
        &self,
        node: NodeId,
        reply: R,
        work: impl FnOnce(&dyn Backend, &mut R) -> Result<R::Answer>,
    ) {
        self.crew.work(|| self.answer(node, reply, work));
    }

    fn answer<R: Reply>(
        &self,
        node: NodeId,
        mut reply: R,
        work: impl FnOnce(&dyn Backend, &mut R) -> Result<R::Answer>,
    ) {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self.backend(node), &mut reply)));
        self.finish(reply, outcome.unwrap_or(Err(Errno::IO.into())));
    }

    fn finish<R: Reply>(&self, reply: R, outcome: Result<R::Answer>) {
        match outcome {
            Ok(answer) => reply.send(answer),
            Err(error) => {
                // Before the reply, so that the caller can read the reason straight away.
                error.refusal().map(&*self.on_refusal);
                reply.fail(fuser::Errno::from_i32(error.errno().raw_os_error()));
            }
        }
    }

    pub(super) fn look_up(
        self: &Arc<Self>,
        parent: NodeId,
        name: OsString,
        caller: u32,
        reply: ReplyEntry,
    ) {
        if parent.is_virtual() && self.tree.surely_lacks(parent, &name) {
            return self.serve_here(parent, reply, |_, _| Ok(Told::missing()));
        }
        let graft = (self.mirror.graft_of)(&name).filter(|_| !parent.is_virtual());
        let mirror = self.mirror.clone();
        if graft.is_none() || parent.is_local() && mirror.graft_path(parent, &name).is_none() {
            return self.serve(parent, reply, move |side, _| {
                let look_up = || Caller::serve(caller, false, || side.lookup(parent, &name));
                mirror.for_lookup(caller, parent, &name, look_up)
            });
        }
        let tree = self.tree.clone();
        self.serve_aside(parent, reply, move |side, _| {
            match mirror.graft_path(parent, &name).map(|path| tree.enter_graft(parent, &name, path))
            {
                Some(Err(error))
                    if error.errno() == Errno::NOENT && graft == Some(Graft::OverFile) => {}
                Some(answer) => return answer,
                None => {}
            }
            mirror.for_lookup(caller, parent, &name, || side.lookup(parent, &name))
        });
    }

    /// Takes a lock. A waiter holds no thread, so any number of them leave room for the unlock.
    pub(super) fn lock(
        self: &Arc<Self>,
        request: RequestId,
        file: FileRef,
        lock: Lock,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        // A virtual file is saved whole, so there is nothing for a lock to protect.
        if file.node.is_virtual() {
            return reply.ok();
        }
        let (sender, interrupted) = oneshot::channel();
        self.lock_waits.lock().insert(request, sender);
        let server = self.clone();
        self.runtime.spawn(async move {
            let outcome = server.acquire(file, lock, waits, interrupted).await;
            server.lock_waits.lock().remove(&request);
            server.finish(reply, outcome);
        });
    }

    async fn acquire(
        &self,
        file: FileRef,
        lock: Lock,
        waits: bool,
        mut interrupted: oneshot::Receiver<()>,
    ) -> Result<()> {
        let [first, longest] = LOCK_PAUSES;
        let mut pause = first;
        loop {
            let mirror = self.mirror.clone();
            let tried = tokio::task::spawn_blocking(move || mirror.try_lock(file, lock)).await;
            match tried.or(Err(Errno::IO))? {
                // Even a caller that does not wait gets a second try: the holder may have closed
                // the file already, with its `RELEASE` still on the way.
                Err(error) if error.errno() == Errno::AGAIN && (waits || pause == first) => {}
                outcome => return outcome,
            }
            tokio::select! {
                _ = &mut interrupted => return Err(Errno::INTR.into()),
                () = self.mirror.lock_released() => {}
                () = tokio::time::sleep(pause) => {}
            }
            pause = (pause * 2).min(longest);
        }
    }
}
