//! The steps of upgrades and defragmentations.

use std::time::Duration;

use berth_cloud::Service;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{Fault, FaultKind};
use berth_core::plan::Lane;
use berth_core::step::{Done, UpgradeStep};

use super::host::{Setback, failure, timed};
use super::{Act, Timed, Work};
use crate::clock::SECOND;
use crate::etcd::Node;
use crate::site::{Stall, Symptom, digest_of};
use crate::trouble::{Blow, Mishap};
use crate::world::{Event, World};

impl World<'_> {
    pub(super) fn upgrade_step(&mut self, act: &Act, step: &UpgradeStep) -> Timed<Done> {
        let node = act.node;
        if self.site.machines[node].mounted() != act.mounted {
            return timed(Err(failure("work on the volume", "it was unmounted")));
        }
        match *step {
            UpgradeStep::Archive { version } => {
                if let Err(setback) = self.find_binaries(node, &[version]) {
                    return timed(Err(setback));
                }
                self.tally.count("binaries archived");
                self.call(node, Service::S3, "PutObject", |_, bucket| {
                    bucket.software.push(version);
                    Ok(Done::Archived(digest_of(version)))
                })
            }
            UpgradeStep::Fetch { version, .. } => {
                match self.call(node, Service::S3, "GetObject", |_, bucket| Ok(bucket.software.contains(&version))) {
                    (Ok(true), _) => {
                        self.tally.count("binaries fetched");
                        self.write(node, "fetch etcd", |files| files.binaries.push(version))
                    }
                    (Ok(false), delay) => (Err(Fault::new(FaultKind::Refused, "fetch etcd", "NoSuchKey")), delay),
                    (Err(fault), delay) => (Err(fault), delay),
                }
            }
            UpgradeStep::Rehearse { running, etcd, .. } => timed(self.rehearse(node, running, etcd)),
        }
    }

    pub(super) fn find_binaries(&mut self, node: Node, versions: &[EtcdVersion]) -> Result<(), Setback> {
        let files = self.files(node, "run etcd")?;
        let has_all = versions.iter().all(|version| files.binaries.contains(version));
        if has_all { Ok(()) } else { Err(failure("run etcd", "the volume lacks that version")) }
    }

    fn rehearse(&mut self, node: Node, running: EtcdVersion, etcd: EtcdVersion) -> Result<Done, Setback> {
        self.find_binaries(node, &[running, etcd])?;
        let (newest, delay) = self.call(node, Service::S3, "GetObject", |_, bucket| {
            Ok(bucket.newest_backup().map(|backup| (backup.point.revision, backup.damaged)))
        });
        let newest = newest.map_err(|fault| (fault, delay))?;
        let (revision, is_damaged) = newest.ok_or_else(|| failure("rehearse", "there is no backup yet"))?;
        if self.site.has_flaw(etcd, Symptom::CrashesRehearsal) && self.rng.bool() {
            self.tally.count("rehearsals that crashed");
            let berth = self.site.machines[node].held.map_or(0, |berth| berth.number());
            self.after(0, Event::Strike(Mishap::Host(berth, Blow::CrashAgent { down_for: SECOND })));
            return Err(failure("rehearse", "out of memory"));
        } else if is_damaged || self.site.has_flaw(etcd, Symptom::FailsRehearsal) {
            self.tally.count("rehearsals that failed");
            return Ok(Done::Damaged("etcd did not open the backup".into()));
        }
        self.judge_rehearsed(etcd);
        Ok(Done::Rehearsed { revision, took: Duration::from_secs(1) })
    }

    /// It goes on whatever becomes of the agent.
    pub(super) fn begin_defragmenting(&mut self, act: &Act) {
        let (node, since) = (act.node, self.now());
        self.judge_defragmentation(act);
        let service = self.site.system(node).service.as_mut().expect("it has answered");
        service.stall = Some(Stall::Defragmenting { since });
        let pid = service.pid;
        drop(self.files(node, "defragment").map(|files| files.defragmenting = true));
        let takes = self.rng.u64(self.etcd.defragmenting_takes / 2..=self.etcd.defragmenting_takes);
        self.after(takes, Event::Defragmented { node, pid });
        self.rewire();
    }

    pub fn end_defragmenting(&mut self, node: Node, pid: u32) {
        let machine = &self.site.machines[node];
        let Some(medium) = machine.mounted().filter(|_| machine.pid() == Some(pid)) else { return };
        if machine.is_hung() || self.site.is_stalled(node, medium) {
            return self.after(SECOND, Event::Defragmented { node, pid });
        }
        self.site.system(node).service.iter_mut().for_each(|service| service.stall = None);
        let files = self.site.media[medium].files_mut().expect("it is mounted");
        files.defragmenting = false;
        files.wal.into_iter().for_each(|wal| self.etcd.wal_mut(wal).unused_bytes = 0);
        self.tally.count("defragmentations");
        self.tell_of(node, format_args!("etcd has defragmented"));
        self.rewire();
    }

    /// The agent's call returns when etcd is done, or has gone.
    pub(super) fn await_defragmenting(&mut self, node: Node, lane: Lane, pid: u32) {
        let outcome = match self.site.machines[node].service().filter(|service| service.pid == pid) {
            Some(service) if service.stall.is_some() => {
                return self.later(node, SECOND / 2, Work::Defragmenting(lane, pid));
            }
            Some(_) => Ok(Done::Plain),
            None => Err(Fault::new(FaultKind::Undecided, "defragment", "the connection was closed")),
        };
        self.later(node, 0, Work::Stepped(lane, outcome.into()));
    }
}
