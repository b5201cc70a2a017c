//! `berth run`: the process around the planner.

mod aside;
mod backup;
mod bad_config;
mod bounded;
mod chronicle;
mod clock;
mod cloudwatch;
mod identity;
mod keys;
mod log;
mod main_loop;
mod metrics;
mod proving;
mod recovery;
mod rehearsal;
mod reload;
mod signing;
mod stop;
mod story;
mod systemd;
mod usage;
mod world;

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use berth_core::config::{self, Config};
use berth_core::plan::Agent;
use tracing::{error, info};

use crate::aws::Metadata;
use crate::config_file::{self, Files};
use crate::host::Machine;
use main_loop::MainLoop;
use metrics::{Exporter, Meter};
pub use reload::reload_agent;
use reload::{Handover, Reloads};
use stop::StopSignals;
use systemd::Systemd;
use world::World;

/// `EX_CONFIG`. berth.service does not restart after it.
const BAD_CONFIG: u8 = 78;
/// The work is nearly all waiting, and the cores are etcd's.
const WORKERS: usize = 2;

enum End {
    Exit(ExitCode),
    Reload(Handover),
}

/// Runs the agent until it is told to stop.
pub fn run(config: &Path) -> ExitCode {
    give_back_large_buffers();
    let inherited = reload::inherited();
    let log = log::Log::start();
    info!(version = env!("CARGO_PKG_VERSION"), "berth agent started");
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(WORKERS).enable_all().build();
    let result = runtime.context("cannot start the agent's threads").and_then(|runtime| {
        let result = runtime.block_on(configure_and_serve(config, inherited));
        // Dropping it would wait for every thread, and one may be stuck on a disk.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(End::Exit(code)) => return code,
        Ok(End::Reload(handover)) => {
            handover.release_signals();
            log.flush();
            error!("cannot start over: {}", handover.start_over());
        }
        Err(error) => error!("{error:#}"),
    }
    ExitCode::FAILURE
}

/// Left alone, glibc takes to keeping freed buffers of up to 32 MiB in each thread's heap. Backups pass many through
/// several threads, and the agent would stay twice as large as it ever needs to be.
fn give_back_large_buffers() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 2 << 20)] {
        // SAFETY: it takes no pointer, and there is no other thread yet.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

async fn configure_and_serve(path: &Path, inherited: Option<Files>) -> anyhow::Result<End> {
    let config = match inherited.map_or_else(|| config_file::load(path), |files| config::read(&files)) {
        Ok(config) => config,
        Err(errors) => {
            errors.0.iter().for_each(|problem| error!("{problem}"));
            bad_config::signal_failure(path, &errors).await;
            return Ok(End::Exit(BAD_CONFIG.into()));
        }
    };
    log::set_subject("cluster", Some(&config.cluster));
    match Metadata::new() {
        Ok(metadata) => serve(path, Arc::new(config), metadata).await,
        Err(disabled) => {
            error!("{disabled}");
            Ok(End::Exit(BAD_CONFIG.into()))
        }
    }
}

async fn serve(path: &Path, config: Arc<Config>, metadata: Metadata) -> anyhow::Result<End> {
    let mut signals = StopSignals::catch().context("cannot catch SIGTERM")?;
    let machine = Machine::new(config.clone());
    let _lock = machine.lock()?;
    let etcd_owner = Machine::etcd_owner()?;
    let mut reloads = Reloads::listen(path, config.clone())?;
    let mut changed = tokio::spawn(async move { reloads.changed().await });
    let meter = Meter::default();
    let exporter = Exporter::start(config.metrics.port, meter.subscribe());
    let mut systemd = Systemd::ready();

    let me = tokio::select! {
        me = identity::learn(&metadata, &mut systemd) => me,
        () = signals.arrive() => {
            info!("berth agent stopped; etcd is left as it is");
            return Ok(End::Exit(ExitCode::SUCCESS));
        }
        handover = &mut changed => return Ok(End::Reload(handover?)),
    };
    log::set_subject("instance", Some(&me.instance));
    info!("this is {} in {}, for the cluster {}", me.instance, me.zone, config.cluster);
    let notes = machine.load_notes(&me.instance)?;
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).context("cannot get random bytes")?;

    let agent = Agent::new(config.clone(), me.clone(), notes, seed);
    let world = World::new(config, machine, etcd_owner, metadata, me).await;
    world.lookups().start(&exporter);
    let handover = MainLoop::new(agent, world, systemd, meter).run(signals, changed).await;
    Ok(handover.map_or(End::Exit(ExitCode::SUCCESS), End::Reload))
}
