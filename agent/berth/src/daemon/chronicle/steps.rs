//! Which steps go into the history, in what words, and at whose request.

use berth_core::config::format_size;
use berth_core::model::{BerthName, ClaimPhase, MemberId, NoteChange, SettingsTrial, Stamp, Trial, Verdict};
use berth_core::record::{Order, Record, Request};
use berth_core::step::{BucketStep, CloudStep, Done, EtcdStep, HostStep, KeyStep, RecoveryStep, Start, Step};

use crate::events::{Event, Kind};

/// What the agent knew when the step ended.
#[derive(Clone, Copy, Default)]
pub struct Scene<'a> {
    pub berth: Option<BerthName>,
    pub record: Option<&'a Record>,
    /// The latest that was seen, which may have ended.
    pub request: Option<&'a Request>,
}

impl Scene<'_> {
    pub fn event(&self, step: &Step, done: &Done) -> Option<Event> {
        let event = match step {
            Step::Note(change) => self.of_note(change),
            Step::Cloud(step) => self.of_cloud(step, done),
            Step::Bucket(step) => return self.of_bucket(step),
            Step::Keys(step) => of_keys(step),
            Step::Host(step) => self.of_host(step, done),
            Step::Etcd(step) => self.of_etcd(step),
            Step::Recovery(step) => self.of_recovery(step, done),
            Step::Upgrade(_) => None,
        }?;
        Some(Event { by: self.asker(step).cloned(), ..event })
    }

    fn own(&self, kind: Kind, message: impl std::fmt::Display) -> Option<Event> {
        Some(Event::new(kind, message).about(self.berth))
    }

    fn of_note(&self, change: &NoteChange) -> Option<Event> {
        match change {
            NoteChange::Claim(claim) => {
                let message = match claim.phase {
                    ClaimPhase::Attaching => return None,
                    ClaimPhase::Held => format!("claimed {}, with the address {}", claim.volume, claim.address.host()),
                    ClaimPhase::Releasing => format!("began to release {}", claim.volume),
                };
                Some(Event::new(Kind::Claim, message).about(claim.berth))
            }
            NoteChange::GiveUpAttaching => self.own(Kind::Claim, "gave up an attachment that was stuck"),
            NoteChange::SettingsTrial(Some(SettingsTrial { failure: Some((_, why)), .. })) => {
                self.own(Kind::Etcd, format!("went back to etcd's earlier settings: {why}"))
            }
            NoteChange::DropClaim | NoteChange::Signalled(..) | NoteChange::SettingsTrial(_) => None,
        }
    }

    fn of_cloud(&self, step: &CloudStep, done: &Done) -> Option<Event> {
        match (step, done) {
            (_, Done::NothingToDo) => None,
            (CloudStep::CreateVolume { berth, zone, .. }, Done::Created(volume)) => {
                Some(Event::new(Kind::Volume, format!("created {volume} in {zone}")).about(*berth))
            }
            (CloudStep::DetachVolume { volume }, _) => self.own(Kind::Claim, format!("released {volume}")),
            (CloudStep::ModifyVolume { .. }, _) => self.own(Kind::Volume, format!("asked EBS to {step}")),
            (CloudStep::Fence { instance }, _) => {
                let fence = self.record.and_then(|it| it.last_fence.as_ref()).filter(|it| it.instance == *instance);
                let why = if fence.is_some() { ", whose member and reports have both been silent" } else { "" };
                let event = Event::new(Kind::Fence, format!("asked EC2 to terminate {instance}{why}"));
                Some(event.about(fence.map(|it| it.berth)))
            }
            (CloudStep::AskReplacement { instance }, _) => {
                let kind = if self.asker(&step.clone().into()).is_some() { Kind::Request } else { Kind::Fence };
                Some(Event::new(kind, format!("asked Auto Scaling to replace {instance}")))
            }
            (CloudStep::MoveGroup { group, subnet }, _) => {
                Some(Event::new(Kind::Cluster, format!("moved the group {group} to {subnet}")))
            }
            (CloudStep::Signal { form, verdict: Verdict::Failure, reason }, _) => {
                self.own(Kind::Deploy, format!("signalled FAILURE to {form}: {reason}"))
            }
            _ => None,
        }
    }

    fn of_bucket(&self, step: &BucketStep) -> Option<Event> {
        match step {
            BucketStep::CreateRecord { record } if record.cluster_id().is_some() => {
                self.own(Kind::Cluster, "rebuilt the lost record")
            }
            BucketStep::CreateRecord { record } => {
                self.own(Kind::Cluster, format!("began to found the cluster, with a size of {}", record.size))
            }
            BucketStep::ChangeRecord { change, .. } => Event::of_change(change, self.request),
            BucketStep::DeleteReport { .. } => None,
        }
    }

    fn of_host(&self, step: &HostStep, done: &Done) -> Option<Event> {
        match (step, done) {
            (_, Done::NothingToDo) => None,
            (_, Done::Damaged(damage)) => self.own(Kind::Volume, format!("found the data damaged: {damage}")),
            (HostStep::Format { volume, filesystem, .. }, _) => {
                self.own(Kind::Volume, format!("formatted {volume} as {filesystem}"))
            }
            (HostStep::SetDataAside, _) => self.own(Kind::Volume, "set etcd's data aside"),
            (HostStep::GrowFilesystem { device_bytes }, _) => {
                self.own(Kind::Volume, format!("grew the filesystem to {}", format_size(*device_bytes)))
            }
            (HostStep::StartEtcd { bootstrap, with, .. }, _) => {
                let how = match bootstrap {
                    Start::Found { .. } => "as the first member",
                    Start::Join { .. } => "as a learner",
                    Start::Resume => "on its data",
                };
                self.own(Kind::Etcd, format!("started etcd {} {how}", with.version))
            }
            (HostStep::StopEtcd, _) => self.own(Kind::Etcd, "stopped etcd"),
            (HostStep::WriteStamp(stamp), _) => match &**stamp {
                Stamp { seal: Some(_), .. } => self.own(Kind::Recovery, "sealed its member"),
                Stamp { etcd: Some(etcd), trial: Some(Trial::Failed { why, .. }), .. } => {
                    self.own(Kind::Upgrade, format!("went back to etcd {etcd}: {why}"))
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn of_etcd(&self, step: &EtcdStep) -> Option<Event> {
        let about = |member, message| Some(Event::new(Kind::Member, message).about(self.berth_of(member)));
        match step {
            EtcdStep::AddLearner { peer_url, .. } => self.own(Kind::Member, format!("added a learner at {peer_url}")),
            EtcdStep::Promote { member, .. } => about(member, format!("promoted member {member} to a voter")),
            EtcdStep::Remove { member, .. } => about(member, format!("removed member {member}")),
            EtcdStep::UpdatePeerUrl { member, peer_url, .. } => {
                about(member, format!("moved member {member} to {peer_url}"))
            }
            EtcdStep::Defragment { .. } => self.own(Kind::Etcd, "defragmented its member"),
            EtcdStep::Compact { revision } => {
                Some(Event::new(Kind::Etcd, format!("dropped the history before revision {revision}")))
            }
            EtcdStep::Disarm { .. } => Some(Event::new(Kind::Etcd, "cleared the NOSPACE alarm")),
            EtcdStep::MoveLeader { .. }
            | EtcdStep::Hash { .. }
            | EtcdStep::Measure { .. }
            | EtcdStep::Downgrade { .. } => None,
        }
    }

    fn of_recovery(&self, step: &RecoveryStep, done: &Done) -> Option<Event> {
        let message = match (step, done) {
            (RecoveryStep::Stage(staging), Done::Damaged(why)) => format!("cannot use {}: {why}", staging.from),
            (RecoveryStep::Stage(staging), _) => format!("verified {}", staging.from),
            (RecoveryStep::Install(stamp), _) => format!("installed the data of epoch {}", stamp.epoch.number),
            (RecoveryStep::BackUpVolume { .. } | RecoveryStep::Discard, _) => return None,
        };
        self.own(Kind::Recovery, message)
    }

    fn berth_of(&self, member: &MemberId) -> Option<BerthName> {
        self.record?.berths.iter().find(|(_, entry)| entry.member == Some(*member)).map(|(berth, _)| *berth)
    }

    /// Only where the request calls for this very step. Agents go on healing while one runs, and nobody asked for that.
    fn asker(&self, step: &Step) -> Option<&String> {
        let record = self.record?;
        if let (Step::Etcd(EtcdStep::AddLearner { .. }), Some(adoption)) = (step, &record.adoption) {
            return Some(&adoption.by);
        }
        let Request { order, by, .. } = record.request.as_ref()?;
        let is_ordered = match (order, step) {
            (Order::Roll { instances }, Step::Cloud(CloudStep::AskReplacement { instance })) => {
                instances.iter().any(|(_, listed)| listed == instance)
            }
            (Order::Replace { member, .. }, Step::Etcd(EtcdStep::Remove { member: removed, .. })) => {
                *member == Some(*removed)
            }
            (Order::Replace { reformat, .. }, Step::Host(HostStep::Format { volume, .. })) => {
                reformat.as_ref() == Some(volume)
            }
            (Order::Retire { berth } | Order::Move { berth, .. }, Step::Etcd(EtcdStep::Remove { member, .. })) => {
                self.berth_of(member) == Some(*berth)
            }
            (Order::DropOldMembers, Step::Etcd(EtcdStep::Remove { member, .. })) => record.is_old_member(*member),
            (Order::Move { .. }, Step::Cloud(CloudStep::MoveGroup { .. } | CloudStep::AskReplacement { .. }))
            | (Order::RotateCa { .. } | Order::DropOldCa { .. }, Step::Keys(KeyStep::Advance(_)))
            | (Order::Defrag(_), Step::Etcd(EtcdStep::Defragment { request: Some(_) }))
            | (Order::Defrag(_), Step::Etcd(EtcdStep::Compact { .. } | EtcdStep::Disarm { .. }))
            | (Order::Recover(_), Step::Recovery(_) | Step::Host(HostStep::WriteStamp(_))) => true,
            _ => false,
        };
        is_ordered.then_some(by)
    }
}

fn of_keys(step: &KeyStep) -> Option<Event> {
    let message = match step {
        KeyStep::Create => "created the CAs".to_owned(),
        KeyStep::Publish { .. } => "put the CAs back in the bucket".to_owned(),
        KeyStep::Advance(keys) => format!("rotated the CAs on from generation {}", keys.generation),
        KeyStep::Save(_) | KeyStep::IssueLeaves { .. } => return None,
    };
    Some(Event::new(Kind::Certificate, message))
}
