//! One instance, as its operating system knows it.

use std::net::Ipv4Addr;
use std::sync::Arc;

use berth_core::model::{BerthName, MemberId, Notes};
use berth_core::observe::{Exit, KeyFacts, Leaves, Me, Running};

use super::Setup;
use crate::clock::Millis;

/// A volume, by its place in `Site::media`.
pub type MediumId = usize;

pub struct Machine {
    pub id: berth_cloud::InstanceId,
    pub caller: berth_cloud::Caller,
    pub me: Me,
    pub setup: Setup,
    /// On the root disk.
    pub notes: Notes,
    /// How far its wall clock is ahead, in milliseconds.
    pub skew: i64,
    /// Its image never starts the agent.
    pub bad_image: bool,
    /// The berth whose device it has had last, unless it gave that up of its own will.
    pub held: Option<BerthName>,
    /// Since when the host has shown the ENI or EIP that it last asked for.
    pub addressed: Option<Millis>,
    /// When its report last reached the bucket.
    pub reported: Millis,
    pub last_member: Option<MemberId>,
    pub of_deleted_stack: bool,
    /// Two machines reach each other only while this is equal.
    pub island: u32,
    pub reaches_aws: bool,
    pub in_lost_zone: bool,
    pub system: Option<System>,
}

/// What is lost with the power.
#[derive(Default)]
pub struct System {
    pub booted: Millis,
    pub shutting_down: bool,
    pub hung: bool,
    /// Its disks' I/O hangs, through no fault of the volumes.
    pub io_stalled: bool,
    pub devices: Vec<MediumId>,
    /// Those that EC2 waits to have unmounted.
    pub wanted: Vec<MediumId>,
    pub mount: Option<Mount>,
    pub nics: Vec<Nic>,
    pub leaves: Option<Leaves>,
    pub service: Option<Service>,
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mount {
    Of(MediumId),
    /// Its device was torn out.
    Dangling,
}

pub struct Nic {
    pub mac: Arc<str>,
    pub ip: Ipv4Addr,
    /// It is up, and has its address, routes and rule.
    pub configured: bool,
}

/// `berth-etcd.service` while it runs.
pub struct Service {
    pub pid: u32,
    pub with: Running,
    /// etcd reads its CAs only when it starts.
    pub trusts: Option<KeyFacts>,
    pub stall: Option<Stall>,
}

/// Why a running etcd answers nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    Defragmenting { since: Millis },
    Wedged { tells_version: bool },
}

impl Machine {
    pub fn mounted(&self) -> Option<MediumId> {
        match self.system.as_ref()?.mount? {
            Mount::Of(medium) => Some(medium),
            Mount::Dangling => None,
        }
    }

    pub fn devices(&self) -> &[MediumId] {
        self.system.as_ref().map_or(&[], |system| &system.devices)
    }

    pub fn service(&self) -> Option<&Service> {
        self.system.as_ref()?.service.as_ref()
    }

    pub fn pid(&self) -> Option<u32> {
        self.service().map(|service| service.pid)
    }

    pub fn leaves(&self) -> Option<&Leaves> {
        self.system.as_ref()?.leaves.as_ref()
    }

    pub fn is_hung(&self) -> bool {
        self.system.as_ref().is_some_and(|system| system.hung)
    }

    pub fn answers_at(&self, ip: Ipv4Addr) -> bool {
        let has_nic = |system: &System| system.nics.iter().any(|nic| nic.ip == ip && nic.configured);
        self.system.as_ref().is_some_and(|system| self.me.ip == ip || has_nic(system))
    }
}
