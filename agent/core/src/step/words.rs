//! How steps read in the log.

use std::fmt;

use super::{BucketStep, CloudStep, EtcdStep, HostStep, KeyStep, RecoveryStep, Start, Step, UpgradeStep};
use crate::config::format_size;
use crate::model::{ClaimPhase, NoteChange, SettingsTrial, Stamp, Trial, Verdict};
use crate::observe::Capacity;

impl Step {
    /// A stable name for the kind of step, for logs and metrics.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Note(_) => "note",
            Self::Cloud(step) => match step {
                CloudStep::CreateVolume { .. } => "create_volume",
                CloudStep::AttachVolume { .. } => "attach_volume",
                CloudStep::DetachVolume { .. } => "detach_volume",
                CloudStep::TagVolume { .. } => "tag_volume",
                CloudStep::ModifyVolume { .. } => "modify_volume",
                CloudStep::AttachInterface { .. } => "attach_interface",
                CloudStep::DetachInterface { .. } => "detach_interface",
                CloudStep::AssociateEip { .. } => "associate_eip",
                CloudStep::DisassociateEip { .. } => "disassociate_eip",
                CloudStep::UpsertName { .. } => "upsert_name",
                CloudStep::PointService { .. } => "point_service",
                CloudStep::Signal { .. } => "signal",
                CloudStep::Heartbeat { .. } => "heartbeat",
                CloudStep::CompleteHook { .. } => "complete_hook",
                CloudStep::Fence { .. } => "fence",
                CloudStep::AskReplacement { .. } => "ask_replacement",
                CloudStep::MoveGroup { .. } => "move_group",
            },
            Self::Bucket(step) => match step {
                BucketStep::CreateRecord { .. } => "create_record",
                BucketStep::ChangeRecord { .. } => "change_record",
                BucketStep::DeleteReport { .. } => "delete_report",
            },
            Self::Keys(step) => match step {
                KeyStep::Create => "create_keys",
                KeyStep::Save(_) => "save_keys",
                KeyStep::Publish { .. } => "publish_keys",
                KeyStep::Advance(_) => "advance_keys",
                KeyStep::IssueLeaves { .. } => "issue_leaves",
            },
            Self::Host(step) => match step {
                HostStep::Format { .. } => "format",
                HostStep::Mount { .. } => "mount",
                HostStep::Unmount { .. } => "unmount",
                HostStep::WriteStamp(_) => "write_stamp",
                HostStep::SaveRecord(_) => "save_record",
                HostStep::SetDataAside => "set_data_aside",
                HostStep::KeepBinaries { .. } => "keep_binaries",
                HostStep::CheckData { .. } => "check_data",
                HostStep::GrowFilesystem { .. } => "grow_filesystem",
                HostStep::ConfigureLink(_) => "configure_link",
                HostStep::UnconfigureLink(_) => "unconfigure_link",
                HostStep::StartEtcd { .. } => "start_etcd",
                HostStep::StopEtcd => "stop_etcd",
            },
            Self::Etcd(step) => match step {
                EtcdStep::AddLearner { .. } => "add_learner",
                EtcdStep::Promote { .. } => "promote",
                EtcdStep::Remove { .. } => "remove_member",
                EtcdStep::UpdatePeerUrl { .. } => "update_peer_url",
                EtcdStep::MoveLeader { .. } => "move_leader",
                EtcdStep::Hash { .. } => "hash",
                EtcdStep::Defragment { .. } => "defragment",
                EtcdStep::Compact { .. } => "compact",
                EtcdStep::Disarm { .. } => "disarm",
                EtcdStep::Measure { .. } => "measure",
                EtcdStep::Downgrade { .. } => "downgrade",
            },
            Self::Recovery(step) => match step {
                RecoveryStep::Stage(_) => "stage",
                RecoveryStep::BackUpVolume { .. } => "back_up_volume",
                RecoveryStep::Install(_) => "install_staged",
                RecoveryStep::Discard => "discard_staged",
            },
            Self::Upgrade(step) => match step {
                UpgradeStep::Archive { .. } => "archive_etcd",
                UpgradeStep::Fetch { .. } => "fetch_etcd",
                UpgradeStep::Rehearse { .. } => "rehearse",
            },
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Note(change) => change.fmt(f),
            Self::Cloud(step) => step.fmt(f),
            Self::Bucket(step) => step.fmt(f),
            Self::Keys(step) => step.fmt(f),
            Self::Host(step) => step.fmt(f),
            Self::Etcd(step) => step.fmt(f),
            Self::Recovery(step) => step.fmt(f),
            Self::Upgrade(step) => step.fmt(f),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Success => "SUCCESS",
            Self::Failure => "FAILURE",
        })
    }
}

impl fmt::Display for NoteChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(claim) => {
                let (berth, volume, host) = (claim.berth, &claim.volume, claim.address.host());
                match claim.phase {
                    ClaimPhase::Attaching => write!(f, "try for {berth} on {volume}"),
                    ClaimPhase::Held => write!(f, "hold {berth} on {volume} at {host}"),
                    ClaimPhase::Releasing => write!(f, "begin to release {berth} and {volume}"),
                }
            }
            Self::GiveUpAttaching => write!(f, "give up an attachment that is stuck"),
            Self::DropClaim => write!(f, "note that no berth is held"),
            Self::Signalled(form, verdict) => write!(f, "note that {form} needs no further {verdict}"),
            Self::SettingsTrial(Some(SettingsTrial { failure: Some((_, why)), .. })) => {
                write!(f, "go back to etcd's earlier settings: {why}")
            }
            Self::SettingsTrial(Some(_)) => write!(f, "note the settings that etcd has served with"),
            Self::SettingsTrial(None) => write!(f, "note that etcd serves with the config's settings"),
        }
    }
}

impl fmt::Display for CloudStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateVolume { berth, zone, .. } => write!(f, "create a volume for {berth} in {zone}"),
            Self::AttachVolume { volume, device } => write!(f, "attach {volume} as {device}"),
            Self::DetachVolume { volume } => write!(f, "detach {volume}"),
            Self::TagVolume { volume, usage } => write!(f, "tag {volume} {usage}"),
            Self::ModifyVolume { volume, to: Capacity { size_gib, iops, throughput } } => {
                write!(f, "modify {volume} to {size_gib}GiB")?;
                iops.iter().try_for_each(|iops| write!(f, ", {iops} IOPS"))?;
                throughput.iter().try_for_each(|throughput| write!(f, ", {throughput} MiB/s"))
            }
            Self::AttachInterface { interface, index } => write!(f, "attach {interface} at index {index}"),
            Self::DetachInterface { interface, .. } => write!(f, "detach {interface}"),
            Self::AssociateEip { allocation, .. } => write!(f, "associate {allocation}"),
            Self::DisassociateEip { allocation, .. } => write!(f, "disassociate {allocation}"),
            Self::UpsertName { name, ip, .. } => write!(f, "point {name} at {ip}"),
            Self::PointService { name, ips } => write!(f, "point {name} at {ips:?}"),
            Self::Signal { form, verdict, reason } => write!(f, "signal {verdict} to {form}: {reason}"),
            Self::Heartbeat { hook, .. } => write!(f, "extend the hook {hook}"),
            Self::CompleteHook { hook, instance, .. } => write!(f, "complete the hook {hook} for {instance}"),
            Self::Fence { instance } => write!(f, "fence {instance}"),
            Self::AskReplacement { instance } => write!(f, "ask Auto Scaling to replace {instance}"),
            Self::MoveGroup { group, subnet } => write!(f, "move the group {group} to {subnet}"),
        }
    }
}

impl fmt::Display for BucketStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateRecord { record } if record.cluster_id().is_some() => write!(f, "rebuild the lost record"),
            Self::CreateRecord { record } => write!(f, "create the record, for {} members", record.size),
            Self::ChangeRecord { change, .. } => write!(f, "record that {change}"),
            Self::DeleteReport { instance } => write!(f, "delete the last report of {instance}"),
        }
    }
}

impl fmt::Display for KeyStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create => write!(f, "create the CAs"),
            Self::Save(keys) => write!(f, "keep generation {} of the CAs on the volume", keys.generation),
            Self::Publish { .. } => write!(f, "put the CAs back in the bucket"),
            Self::Advance(keys) => write!(f, "rotate the CAs on from generation {}", keys.generation),
            Self::IssueLeaves { host, .. } => write!(f, "install certificates for {host}"),
        }
    }
}

impl fmt::Display for HostStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Format { volume, device, filesystem } => {
                write!(f, "format {volume} ({}) as {filesystem}", device.display())
            }
            Self::Mount { volume, device, .. } => write!(f, "check and mount {volume} ({})", device.display()),
            Self::Unmount { .. } => write!(f, "unmount the volume"),
            Self::WriteStamp(stamp) if stamp.seal.is_some() => write!(f, "seal the stamp of {}", stamp.berth),
            Self::WriteStamp(stamp) => match &**stamp {
                Stamp { etcd: Some(etcd), trial: Some(Trial::Running { .. }), .. } => {
                    write!(f, "put etcd {etcd} on trial")
                }
                Stamp { etcd: Some(etcd), trial: Some(Trial::Failed { why, .. }), .. } => {
                    write!(f, "go back to etcd {etcd}: {why}")
                }
                Stamp { volume, berth, member: Some(member), .. } => {
                    write!(f, "stamp {volume} as {berth}, member {member}")
                }
                Stamp { volume, berth, member: None, .. } => write!(f, "stamp {volume} as {berth}, with no member"),
            },
            Self::SaveRecord(record) => write!(f, "keep version {} of the record on the volume", record.serial),
            Self::SetDataAside => write!(f, "set etcd's data aside"),
            Self::KeepBinaries { version, .. } => write!(f, "keep etcd {version} on the volume"),
            Self::CheckData { .. } => write!(f, "check the data after an unclean stop"),
            Self::GrowFilesystem { device_bytes } => write!(f, "grow the filesystem to {}", format_size(*device_bytes)),
            Self::ConfigureLink(link) => write!(f, "set up the address and routes of {}", link.ip),
            Self::UnconfigureLink(link) => write!(f, "remove the address and routes of {}", link.ip),
            Self::StartEtcd { berth, bootstrap, with } => {
                let how = match bootstrap {
                    Start::Found { .. } => "to found the cluster",
                    Start::Join { .. } => "as a new learner",
                    Start::Resume => "from its data",
                };
                write!(f, "start etcd {} for {berth} {how}", with.version)
            }
            Self::StopEtcd => write!(f, "stop etcd"),
        }
    }
}

impl fmt::Display for EtcdStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AddLearner { peer_url, .. } => write!(f, "add a learner at {peer_url}"),
            Self::Promote { member, .. } => write!(f, "promote member {member}"),
            Self::Remove { member, .. } => write!(f, "remove member {member}"),
            Self::UpdatePeerUrl { member, peer_url, .. } => write!(f, "move member {member} to {peer_url}"),
            Self::MoveLeader { to, .. } => write!(f, "hand leadership to member {to}"),
            Self::Hash { revision, .. } => write!(f, "compare the members' hashes at revision {revision}"),
            Self::Defragment { .. } => write!(f, "defragment the member"),
            Self::Compact { revision } => write!(f, "drop the history before revision {revision}"),
            Self::Disarm { .. } => write!(f, "clear the NOSPACE alarm"),
            Self::Measure { .. } => write!(f, "measure the keys without their history"),
            Self::Downgrade { to, .. } => write!(f, "have etcd lower the cluster's version for {to}"),
        }
    }
}

impl fmt::Display for RecoveryStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stage(staging) => {
                write!(f, "verify {} and stage it for epoch {}", staging.from, staging.epoch.number)
            }
            Self::BackUpVolume { epoch, .. } => write!(f, "take the last backup of epoch {}", epoch.number),
            Self::Install(stamp) => write!(f, "set etcd's data aside for that of epoch {}", stamp.epoch.number),
            Self::Discard => write!(f, "discard the staged data"),
        }
    }
}

impl fmt::Display for UpgradeStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Archive { version } => write!(f, "keep etcd {version} in the bucket"),
            Self::Fetch { version, .. } => write!(f, "fetch etcd {version} from the bucket"),
            Self::Rehearse { etcd, .. } => write!(f, "prove the newest backup, and rehearse etcd {etcd} on it"),
        }
    }
}
