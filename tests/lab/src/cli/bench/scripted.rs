//! The floor and the model of kube-aws: a script that does the agent's work, and knows every answer in advance.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::Run;
use crate::harness::{BerthStatus, FaultKind, Lab, Order, Setup};
use crate::spec::{Address, Pace};

const SCRIPT: &str = include_str!("scripted.sh");
/// Prints the part of the script's variables that only a holder knows.
const WHAT_THE_HOLDER_HAS: &str = r#"
    mapfile -d '' etcd </proc/$(systemctl show --value --property=MainPID berth-etcd)/cmdline
    ETCD=${etcd[*]@Q} CERTIFICATES=$(tar -czC / run/berth/tls | base64 -w0)
    declare -p ETCD CERTIFICATES"#;

/// The leader's streams to a dead member hold up its successor, so every successor must find them open.
pub const SETTLING_WRITES: usize = 200;

/// The seconds between two of the script's looks.
#[derive(Clone, Copy)]
pub enum Schedule {
    Floor = 0,
    KubeAws = 3,
}

pub struct Script<'a> {
    lab: &'a Lab,
    berth: &'a BerthStatus,
    interface: String,
    variables: String,
}

/// The agent and the scripts meet the very same delays. Those of a launch and a termination lie outside what is timed.
pub fn lab_for(run: &Run) -> Result<Lab> {
    let mut spec = run.options.spec.clone();
    ensure!(spec.cluster.address == Address::Eni, "the script knows only --address eni");
    let pace = std::mem::replace(&mut spec.cloud.cloud, Pace::Instant);
    // A script writes no reports.
    let lab = Setup::from(spec).set("healing.fencing", "false").up();
    if pace == Pace::Typical {
        lab.order(Order::SteadyDelays);
    }
    Ok(lab)
}

impl<'a> Script<'a> {
    /// While an agent holds the berth.
    pub fn for_berth(lab: &'a Lab, berth: &'a BerthStatus, run: &Run) -> Result<Self> {
        let (holder, addresses) = (holder(lab, berth)?, lab.world().addresses);
        let address = addresses.iter().find(|address| address.holder.as_ref() == Some(&holder));
        let (address, volume) = address.zip(berth.volume.as_ref()).context("the holder lacks its ENI or its volume")?;
        let (held, region) = (lab.on(&holder, WHAT_THE_HOLDER_HAS).ok(), &run.options.spec.cloud.region);
        let variables =
            format!("{held}\nVOLUME={volume} INTERFACE={} ADDRESS={} REGION={region}", address.id, address.ip);
        Ok(Self { lab, berth, interface: address.id.clone(), variables })
    }

    /// Launches an instance that takes the berth as soon as it is free.
    pub fn launch(&self, schedule: Schedule) -> Result<String> {
        let user_data = format!("#!/bin/bash\n{} POLL={}\n{SCRIPT}", self.variables, schedule as u8);
        Ok(self.lab.launch_in(self.berth.zone.as_deref().context("the berth has no zone")?, &user_data))
    }

    /// Has the holder give the berth up, and tells when its etcd was killed.
    pub fn leave(&self, holder: &str) -> Result<Timestamp> {
        let described = self.lab.aws("ec2", "DescribeNetworkInterfaces", &[("NetworkInterfaceId.1", &self.interface)]);
        let attachment = described.split(['<', '>']).find(|word| word.starts_with("eni-attach-"));
        let attachment = attachment.context("the ENI is not attached")?;
        Ok(self.lab.on(holder, &format!("{} ATTACHMENT={attachment}\n{SCRIPT}", self.variables)).ok().parse()?)
    }

    pub fn passed(&self, instance: &str, mark: &str) -> Timestamp {
        self.lab.wait_for_log(instance, &format!("the script has passed: {mark}")).time
    }
}

pub fn holder(lab: &Lab, berth: &BerthStatus) -> Result<String> {
    lab.holder(&berth.name).context("the berth has no holder")
}

/// Cuts the holder's power, and returns that instance once the volume and the ENI are free.
pub fn free(lab: &Lab, berth: &BerthStatus) -> Result<String> {
    let holder = holder(lab, berth)?;
    lab.fault(FaultKind::PowerOff, &[&holder]);
    lab.wait_until("the volume and the ENI to be free", || {
        let world = lab.world();
        let (volumes, addresses) =
            (world.volumes.iter().map(|it| &it.holder), world.addresses.iter().map(|it| &it.holder));
        volumes.chain(addresses).flatten().all(|other| *other != holder)
    });
    Ok(holder)
}

/// A leader's death would cost an election to the first of the three alone.
pub fn follower(lab: &Lab, number: usize) -> Result<BerthStatus> {
    let status = lab.wait_healthy();
    status.followers().into_iter().cycle().nth(number).cloned().context("there is no follower to replace")
}
