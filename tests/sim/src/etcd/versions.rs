//! The cluster's version, which etcd raises by itself and, from 3.6 on, lowers on request.

use berth_core::etcd::EtcdVersion;
use berth_core::model::Host;

use super::log::Proposal;
use super::{EntryId, Etcd, Node, Reply};

/// The first minor that has a storage version and a downgrade that works.
const DOWNGRADES_FROM: u32 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterVersion {
    pub minor: u32,
    /// It has been lowered, and is held there until every member runs that minor.
    pub downgrading: bool,
}

impl ClusterVersion {
    pub fn of(version: EtcdVersion) -> Self {
        Self { minor: version.minor, downgrading: false }
    }

    /// During a downgrade a joiner insists on a cluster that is one minor ahead of it, which that cluster no longer is.
    pub(super) fn admits(self, joiner: EtcdVersion) -> bool {
        !self.downgrading && self.minor <= joiner.minor
    }
}

impl Etcd {
    pub fn version(&self, origin: EntryId) -> ClusterVersion {
        self.logs[self.committed(origin)].version
    }

    /// What the members do every few seconds. `reach` gives the machine that answers a peer's `/version` at a host.
    pub fn monitor_versions(&mut self, mut reach: impl FnMut(Node, &Host) -> Option<Node>) {
        for process in self.processes.iter().filter(|it| it.version.minor >= DOWNGRADES_FROM && it.current) {
            let wal = &mut self.wals[process.wal.0];
            wal.storage = Some(self.logs[wal.committed].version.minor);
        }
        let Some(at) = self.processes.iter().position(|process| process.leads() && process.current) else { return };
        let (leader, wal) = (&self.processes[at], self.wal(self.processes[at].wal));
        let now = self.logs[wal.last].version;
        // Learners count, and one member that does not answer holds everything as it is.
        let minors = wal.roster.members.iter().map(|member| {
            let node = if member.id == leader.member { leader.node } else { reach(leader.node, &member.host)? };
            Some(self.on(node)?.version.minor)
        });
        let Some(minors) = minors.collect::<Option<Vec<_>>>() else { return };
        let minor = minors.iter().copied().min().unwrap_or(now.minor);
        if if now.downgrading { minors.iter().all(|it| *it == now.minor) } else { minor > now.minor } {
            self.propose(at, Proposal::Version(ClusterVersion { minor, downgrading: false }));
        }
    }

    pub(super) fn downgrade(&self, leader: usize, minor: u32) -> Result<Proposal, Reply> {
        let process = &self.processes[leader];
        let (now, next) = (self.logs[self.wal(process.wal).last].version, ClusterVersion { minor, downgrading: true });
        match now {
            _ if now == next => Err(Reply::AlreadySo),
            _ if now.minor < DOWNGRADES_FROM || now.minor != minor + 1 => {
                Err(Reply::Refused("invalid downgrade target version"))
            }
            _ => Ok(Proposal::Version(next)),
        }
    }

    /// A member exits when it applies a version that is beyond its own.
    pub(super) fn find_outdated(&self) -> Option<Node> {
        let mut processes = self.processes.iter();
        processes.find(|it| self.logs[self.wal(it.wal).committed].version.minor > it.version.minor).map(|it| it.node)
    }
}
