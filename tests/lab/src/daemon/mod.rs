//! The process that is the lab. It serves AWS's APIs from the model and makes the model's effects real.

mod control;
mod dns;
mod faults;
mod firewall;
mod hosts;
mod http;
mod hub;
mod journal;
pub mod keeper;
mod lookup;
mod orders;
mod roles;
mod survey;
mod volumes;

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_cloud::{Cloud, Delays, Settings};
use nix::mount::MsFlags;
use serde::{Deserialize, Serialize};

use self::hosts::Hosts;
use self::hub::Hub;
use crate::kernel::cgroup::LabGroups;
use crate::kernel::image;
use crate::kernel::network::Router;
use crate::kernel::shelf::EtcdShelf;
use crate::kernel::{self, link, put};
use crate::place::{BUCKET, LabDir, SERVICES_IP};
use crate::spec::{CloudSpec, Pace};

/// The line on standard output that says that the lab takes requests.
pub const READY: &str = "ready";
/// Where tests/setup puts the AWS CLI if this machine has none that reads `AWS_ENDPOINT_URL`.
const AWS_CLI: &str = "/var/cache/berth/tools/bin/aws";

#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub cloud: CloudSpec,
    /// `None` makes an image without the agent.
    pub agent: Option<PathBuf>,
    /// End the lab when standard input closes, so that it cannot outlive whoever started it.
    pub tethered: bool,
}

/// Runs inside the namespaces that the keeper made, until it is killed.
pub fn serve(dir: &LabDir, setup: &Setup) -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).with_target(false).init();
    // A lab with a dead thread would mislead whoever uses it.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(101);
    }));
    if setup.tethered {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(0);
        });
    }

    let shelf = EtcdShelf(setup.cloud.etcd_dir.clone());
    let (shelf, etcd) = match setup.cloud.own_etcd() {
        Some(server) => shelf.with(&server, dir.files().join("etcd"))?,
        None => shelf.newest(&setup.cloud.etcd).map(|etcd| (shelf, etcd))?,
    };
    furnish_client_host(dir, &shelf.0.join(&etcd), setup.agent.as_deref())?;
    // From here on, relative paths are in a filesystem that only this lab sees and that ends with it.
    std::fs::create_dir_all(dir.scratch())?;
    // The default of half the memory does not hold three volumes that restore a gigabyte.
    kernel::mount("tmpfs", &dir.scratch(), MsFlags::empty(), "mode=755,size=90%")?;
    std::env::set_current_dir(dir.scratch())?;
    image::build_layer(setup.agent.as_deref())?;

    let cloud = new_cloud(&setup.cloud)?;
    let router = Router::start(cloud.subnets().iter().map(|subnet| subnet.router()))?;
    let (hub, jobs) = Hub::new(cloud);
    let volume_dir = if setup.cloud.volumes_in_memory { dir.scratch() } else { dir.files() };
    let hosts = Hosts::new(hub.clone(), LabGroups::of(&dir.key())?, router, shelf, etcd, volume_dir)?;

    http::start(&hub)?;
    dns::start(&hub)?;
    control::start(&hub, dir.with_socket(|path| UnixListener::bind(path))?);
    println!("{READY}");
    hosts.run(&jobs);
    Ok(())
}

fn new_cloud(spec: &CloudSpec) -> Result<Cloud> {
    let mut cloud = Cloud::new(Settings {
        seed: fastrand::u64(..),
        region: spec.region.clone(),
        zones: spec.zones,
        delays: if spec.cloud == Pace::Instant { Delays::instant() } else { Delays::typical() },
        start: hub::wall_clock(),
        endpoint: format!("http://{SERVICES_IP}"),
        hosts: berth_cloud::Hosts::Reporting,
        log_calls: true,
        // As in an account that has asked for more, so that seven members fit.
        address_quota: 20,
    });
    cloud.create_bucket(BUCKET)?;
    cloud.version_without_history(BUCKET)?;
    firewall::create_default_group(&mut cloud)?;
    Ok(cloud)
}

fn furnish_client_host(dir: &LabDir, etcd: &Path, agent: Option<&Path>) -> Result<()> {
    for (name, content) in image::resolver_files() {
        put(&dir.client().join(name), content, 0o644)?;
    }
    let mut programs = Vec::from(image::ETCD_PROGRAMS.map(|name| etcd.join(name)));
    programs.extend([AWS_CLI.into(), std::env::current_exe()?]);
    for program in programs.iter().map(PathBuf::as_path).chain(agent).filter(|program| program.exists()) {
        link(&dir.client().join("bin").join(program.file_name().unwrap_or_default()), program)?;
    }
    Ok(())
}
