//! The process that serves the mount and the API.

mod background;
mod heir;
mod instance;
mod log;
mod mountpoint;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dsh_vfs_mount::{Mount, MountConfig};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub use self::background::{serve_in_background, spawn};
pub use self::heir::inherit;
pub use self::instance::Instance;
pub use self::mountpoint::remove_blockers;
use crate::api;
use crate::app::App;
use crate::error::{Context, Result};
use crate::state::{Homes, StateFolder};

/// How long API calls that are under way may delay a stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Daemon {
    runtime: Runtime,
    app: Arc<App>,
    mount: Mount,
    signals: [Signal; 3],
    api: (oneshot::Sender<()>, JoinHandle<std::io::Result<()>>),
    instance: Instance,
}

impl Daemon {
    /// Mounts the tree and starts the API. `None` if another daemon serves this state folder.
    ///
    /// It has an heir if `early_deaths` is given: how many daemons before it died as they started.
    pub fn start(
        state: StateFolder,
        mountpoint: &Path,
        early_deaths: Option<u32>,
    ) -> Result<Option<Self>> {
        state.create()?;
        let start = |instance| Self::start_as(instance, state.clone(), mountpoint, early_deaths);
        Instance::claim(&state)?.map(start).transpose()
    }

    fn start_as(
        mut instance: Instance,
        state: StateFolder,
        mountpoint: &Path,
        early_deaths: Option<u32>,
    ) -> Result<Self> {
        log::start(&state)?;
        mountpoint::prepare(&state, mountpoint)?;
        // Every file that is open through the mount costs us a descriptor.
        let most = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let homes = Homes::from_environment()?;
        // A working folder would keep its disk busy.
        std::env::set_current_dir("/").context("leave the working folder")?;

        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        let runtime = runtime.context("start the runtime")?;
        let _within = runtime.enter();
        let catch = |kind| signal(kind).context("catch signals");
        let signals = [
            catch(SignalKind::terminate())?,
            catch(SignalKind::interrupt())?,
            catch(SignalKind::hangup())?,
        ];
        let app = Arc::new(App::open(state, &homes, mountpoint)?);
        instance.record(app.boundary.mountpoint())?;
        let listener = api::listen(&app.state)?;
        mountpoint::place_blockers(app.boundary.mountpoint());
        let mount = mount(&app).inspect_err(|_| remove_blockers(app.boundary.mountpoint()))?;
        tracing::info!(mountpoint = %mountpoint.display(), version = env!("CARGO_PKG_VERSION"), "mounted");

        let appoint = |count| heir::appoint(&app.state, &homes, app.boundary.mountpoint(), count);
        let started = app.leases.start_upkeep().and_then(|()| app.runs.start_upkeep());
        let started = started.and_then(|()| early_deaths.map_or(Ok(()), appoint));
        let (stop_api, api_stopped) = oneshot::channel();
        let server = axum::serve(listener, api::router(app.clone()));
        let server = tokio::spawn(
            server.with_graceful_shutdown(async { _ = api_stopped.await }).into_future(),
        );
        let daemon = Self { runtime, app, mount, signals, api: (stop_api, server), instance };
        match started {
            Ok(()) => Ok(daemon),
            Err(error) => daemon.stop().and(Err(error)),
        }
    }

    /// Serves until a signal, an API call or an unmount from outside.
    pub fn run(mut self) -> Result<()> {
        let [terminate, interrupt, hangup] = &mut self.signals;
        let cause = self.runtime.block_on(async {
            tokio::select! {
                _ = terminate.recv() => "SIGTERM",
                _ = interrupt.recv() => "SIGINT",
                _ = hangup.recv() => "SIGHUP",
                () = self.app.stop.notified() => "an API call",
                () = self.mount.ended() => "an unmount from outside",
            }
        });
        tracing::info!(cause, "stopping");
        self.stop()
    }

    pub fn stop(mut self) -> Result<()> {
        let dismissed = self.instance.dismiss(&self.app.state);
        let (stop_api, server) = self.api;
        api::remove_socket(&self.app.state);
        drop(stop_api);
        self.app.runs.close();
        _ = self.runtime.block_on(async { tokio::time::timeout(STOP_GRACE, server).await });
        let unmounted = self.mount.unmount().context("unmount");
        remove_blockers(self.app.boundary.mountpoint());
        self.app.leases.mend_all();
        self.runtime.shutdown_background();
        self.instance.hold_until_exit();
        unmounted.and(dismissed)
    }
}

fn mount(app: &App) -> Result<Mount> {
    let refusals = app.refusals.clone();
    let mount = Mount::start(MountConfig {
        boundary: app.boundary.clone(),
        provider: app.tree.clone(),
        graft_of: crate::app::graft_of,
        changes: app.changes.clone(),
        on_refusal: Arc::new(move |refusal| refusals.record(refusal)),
        passthrough: app.config.passthrough,
        runtime: tokio::runtime::Handle::current(),
    });
    let mount = mount.context(format_args!("mount {}", app.boundary.mountpoint().display()));
    mount.map_err(|error| error.hint("Run `dsh-vfs doctor`."))
}
