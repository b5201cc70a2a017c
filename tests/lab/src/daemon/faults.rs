//! Breaking things, and healing them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use berth_cloud::{Afterwards, CallFault, Cloud, Failure, Fault, InstanceId, Service, VolumeId};
use clap::ValueEnum;

use super::hosts::{Hosts, NetworkFaults};
use super::lookup;
use crate::control::{FaultKind, Trouble};

/// The least that both versions of the I/O controller accept. One block then takes half an hour.
const STALLED: u64 = 2;
const DATABASE: &str = "var/lib/berth/volume/data/member/snap/db";
const CORRUPTED_BYTES: u64 = 1 << 20;

impl Hosts {
    /// Every target is looked up before the first is hit, so a mistyped one breaks nothing.
    pub fn fault(&mut self, kind: FaultKind, targets: &[String]) -> Result<()> {
        let hub = self.hub.clone();
        let hosts = || hub.with(|cloud| lookup::hosts(cloud, targets));
        let volumes =
            || hub.with(|cloud| targets.iter().map(|name| lookup::volume(cloud, name)).collect::<Result<Vec<_>>>());
        let each_host = |act: fn(&mut Cloud, &InstanceId) -> Result<()>| {
            hub.with(|cloud| lookup::hosts(cloud, targets)?.iter().try_for_each(|host| act(cloud, host)))
        };
        let inject = |fault: &dyn Fn(&Cloud, &str) -> Result<Fault>| {
            hub.with(|cloud| {
                let faults: Result<Vec<_>> = targets.iter().map(|target| fault(cloud, target)).collect();
                faults.map(|faults| faults.into_iter().for_each(|fault| cloud.inject(fault)))
            })
        };
        match kind {
            FaultKind::Terminate => each_host(|cloud, host| Ok(cloud.terminate_instance(host).map(drop)?))?,
            FaultKind::PowerOff => each_host(|cloud, host| Ok(cloud.cut_power(host, Afterwards::Terminate)?))?,
            FaultKind::Reboot => each_host(|cloud, host| Ok(cloud.reboot_instance(host).map(drop)?))?,
            FaultKind::Hang => hosts()?.iter().try_for_each(|host| self.machine(host)?.powered()?.set_hung(true))?,
            FaultKind::Isolate => self.network_faults.isolated.extend(hosts()?),
            FaultKind::Corrupt => hosts()?.iter().try_for_each(|host| self.corrupt(host))?,
            FaultKind::StallDisk => volumes()?.iter().try_for_each(|volume| self.throttle(volume, STALLED))?,
            FaultKind::LoseVolume => {
                let volumes = volumes()?;
                hub.with(|cloud| volumes.iter().try_for_each(|volume| cloud.lose_volume(volume)))?;
            }
            FaultKind::ZoneDown => inject(&|cloud, zone| Ok(Fault::ZoneDown(lookup::subnet(cloud, zone)?.zone)))?,
            FaultKind::ApiDown => inject(&|_, name| Ok(CallFault::new(service(name)?, Failure::Down).into()))?,
            FaultKind::Throttle => inject(&|_, name| Ok(CallFault::new(service(name)?, Failure::Throttled).into()))?,
        }
        let name = kind.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        self.history.announce(format!("fault {name} {}", targets.join(" ")));
        Ok(())
    }

    pub fn trouble(&mut self, trouble: Trouble) -> Result<()> {
        self.history.announce(format!("{trouble:?}"));
        let hub = self.hub.clone();
        let find = |name: &str| hub.with(|cloud| lookup::volume(cloud, name));
        match trouble {
            Trouble::Partition(one, other) => {
                let [one, other] = hub.with(|cloud| [one, other].map(|side| lookup::hosts(cloud, &side)));
                self.network_faults.partitions.push([one?, other?]);
            }
            Trouble::SlowNetwork { berth, bytes_per_second } => {
                self.network_faults.slowed.insert(berth, bytes_per_second.max(1));
            }
            Trouble::SlowDisk { volume, bytes_per_second } => self.throttle(&find(&volume)?, bytes_per_second)?,
            Trouble::LateDevice { volume, delay } => drop(self.volumes.late.insert(find(&volume)?, delay)),
            Trouble::FailingReads { volume } => self.volumes.fail_reads(find(&volume)?)?,
        }
        Ok(())
    }

    pub fn heal(&mut self) -> Result<()> {
        self.history.announce("heal");
        self.hub.with(Cloud::heal);
        self.network_faults = NetworkFaults::default();
        self.volumes.heal();
        self.late_disks.iter_mut().for_each(|(due, ..)| *due = Instant::now());
        for host in self.machines.values_mut().filter_map(|machine| machine.powered.as_mut()) {
            host.disks.values_mut().try_for_each(|disk| disk.throttle(&self.groups, None))?;
            if host.hung {
                host.set_hung(false)?;
            }
        }
        Ok(())
    }

    /// Slows the path between the volume and its present holder. A successor finds the volume well.
    fn throttle(&mut self, volume: &VolumeId, bytes_per_second: u64) -> Result<()> {
        let groups = self.groups.clone();
        let disk = self.plugged(volume).with_context(|| format!("no running instance has {volume}"))?;
        disk.throttle(&groups, Some(bytes_per_second.max(STALLED)))
    }

    /// etcd is killed as well: otherwise chance would decide when it reads the damage, or writes over it.
    fn corrupt(&mut self, instance: &InstanceId) -> Result<()> {
        let host = self.machine(instance)?.powered()?;
        let init = host.init.with_context(|| format!("{instance} has not booted"))?;
        let database = File::options().write(true).open(format!("/proc/{init}/root/{DATABASE}"));
        let database = database.with_context(|| format!("{instance} has no /{DATABASE} to corrupt"))?;
        let mut noise = vec![0; database.metadata()?.len().min(CORRUPTED_BYTES) as usize];
        fastrand::fill(&mut noise);

        host.cgroup.freeze()?;
        // Its group exists only while etcd runs.
        let _ = host.system().child("system.slice/berth-etcd.service").kill();
        let written = database.write_all_at(&noise, 0);
        host.cgroup.thaw()?;
        Ok(written?)
    }
}

fn service(name: &str) -> Result<Service> {
    name.parse().map_err(|_| {
        anyhow!(
            "there is no service {name:?}. Choose from ec2, s3, autoscaling, route53, cloudformation and monitoring"
        )
    })
}
