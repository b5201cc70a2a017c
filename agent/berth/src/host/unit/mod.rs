//! etcd as a process under systemd.

mod launch;
mod process;
mod systemd;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_core::observe::{Exit, Running, Unit};
use berth_core::step::Done;
use nix::sys::signal::Signal;
use tokio::sync::Mutex;

use self::launch::LaunchFile;
pub use self::launch::launch_etcd;
use self::process::Process;
use self::systemd::Status;
pub use self::systemd::is_shutting_down;
use super::Paths;
use super::disk::{DATA, DeviceNumber};
use super::worker::within;

const LOOK_DEADLINE: Duration = Duration::from_secs(10);
/// Open TLS watches hold a stopping etcd for seven seconds, during which it serves nobody.
const TERM_GRACE: Duration = Duration::from_secs(1);
const CLOSE_POLL: Duration = Duration::from_millis(20);
/// A process that waits for a hung disk outlasts SIGKILL.
const KILL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
enum Known {
    /// `with` is missing only if somebody has deleted the launch file.
    Running {
        process: Arc<Process>,
        with: Option<Running>,
    },
    Stopped {
        exit: Option<Exit>,
    },
}

pub struct EtcdUnit {
    paths: Paths,
    /// What systemd said last. It is asked again only on a sign of change.
    known: Mutex<Option<Known>>,
}

impl EtcdUnit {
    pub fn new(paths: Paths) -> Self {
        Self { paths, known: Mutex::default() }
    }

    pub async fn look(&self) -> Result<Unit> {
        Ok(match self.current().await? {
            Known::Stopped { exit } => Unit::Stopped { exit },
            Known::Running { process, with } => {
                let with = with.context("its launch file is gone; run `systemctl stop berth-etcd`")?;
                Unit::Running { pid: process.pid, with }
            }
        })
    }

    pub async fn is_running(&self) -> Result<bool> {
        Ok(matches!(self.current().await?, Known::Running { .. }))
    }

    /// Whether etcd has a file open that `is_it` picks. In doubt it has.
    pub async fn has_open(&self, is_it: impl Fn(&Path) -> bool) -> bool {
        match self.current().await {
            Ok(Known::Running { process, .. }) => process.has_open(is_it),
            Ok(Known::Stopped { .. }) => false,
            Err(_) => true,
        }
    }

    async fn current(&self) -> Result<Known> {
        within(LOOK_DEADLINE, async {
            let mut known = self.known.lock().await;
            let still_true = known.take().filter(|known| match known {
                Known::Running { process, .. } => !process.has_ended(),
                Known::Stopped { .. } => !self.paths.unit_run.exists(),
            });
            let current = match still_true {
                Some(current) => current,
                None => self.ask().await?,
            };
            Ok(known.insert(current).clone())
        })
        .await
    }

    async fn ask(&self) -> Result<Known> {
        let launch = LaunchFile::read(&self.paths)?;
        let is_wanted = launch.as_ref().is_some_and(|launch| !launch.withdrawn);
        if !is_wanted && !self.paths.unit_run.exists() {
            return Ok(Known::Stopped { exit: None });
        }
        loop {
            let status = Status::ask().await?;
            if let Some(process) = status.main_pid.map(Process::open).transpose()?.flatten() {
                return Ok(Known::Running { process: Arc::new(process), with: launch.map(|launch| launch.with) });
            }
            if status.main_pid.is_none() && !status.is_starting {
                // If the agent died between writing the file and starting the unit, the last run is an older one.
                let exit = match launch.filter(|launch| is_wanted && status.started >= launch.written) {
                    Some(launch) => Some(status.exit(launch.with).await),
                    None => None,
                };
                return Ok(Known::Stopped { exit });
            }
            // systemd is about to fork the process, or to reap it.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub async fn start(&self, with: Running, arguments: Vec<String>, device: DeviceNumber) -> Result<()> {
        let mut known = self.known.lock().await;
        *known = None;
        LaunchFile { with, arguments, device, written: launch::monotonic_now()?, withdrawn: false }
            .write(&self.paths)?;
        systemd::start().await
    }

    /// By signal. While the host shuts down, a stop job would wait for the agent's own, which waits for this.
    pub async fn stop(&self) -> Result<Done> {
        let Known::Running { process, .. } = self.current().await? else { return Ok(Done::NothingToDo) };
        if let Err(error) = self.withdraw().await {
            tracing::warn!("this stop of etcd will look like a crash: {error:#}");
        }
        process.signal(Signal::SIGTERM)?;
        let _ = tokio::time::timeout(TERM_GRACE, self.data_closed_by(&process)).await;
        if !process.has_ended() {
            process.signal(Signal::SIGKILL)?;
            within(KILL_DEADLINE, async { Ok(process.ended().await?) }).await?;
            // To systemd that is a failure, which would leave the host "degraded".
            if self.current().await.is_ok() {
                tokio::spawn(systemd::reset_failed());
            }
        }
        Ok(Done::Plain)
    }

    /// With its WAL and database closed, etcd often lingers for another second over its peers' idle connections.
    async fn data_closed_by(&self, process: &Process) {
        let data = self.paths.mount_point().join(DATA);
        let ends_soon = || tokio::time::timeout(CLOSE_POLL, process.ended());
        while ends_soon().await.is_err() {
            if !process.uses(&data) {
                // A clean exit is often only a moment away.
                let _ = ends_soon().await;
                break;
            }
        }
    }

    /// From now on the last launch cannot be repeated, and its end is not reported.
    pub async fn withdraw(&self) -> Result<()> {
        let mut known = self.known.lock().await;
        known.take_if(|known| matches!(known, Known::Stopped { .. }));
        let launch = LaunchFile::read(&self.paths)?;
        launch.map_or(Ok(()), |launch| LaunchFile { withdrawn: true, ..launch }.write(&self.paths))
    }
}

pub async fn exited(pid: u32) {
    let waited = async {
        match Process::open(pid)? {
            Some(process) => process.ended().await,
            None => Ok(()),
        }
    };
    if let Err(error) = waited.await {
        // Returning would be a false alarm, over and over. The regular looks still notice an exit.
        tracing::warn!("cannot watch etcd's process: {error}");
        std::future::pending().await
    }
}
