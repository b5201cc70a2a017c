//! Which sources a step changes.

use crate::observe::Source;
use crate::record::{Change, Purpose};
use crate::step::{BucketStep, CloudStep, EtcdStep, HostStep, KeyStep, RecoveryStep, Step, UpgradeStep};

/// While the step runs, and until a look that began after it has come back, these are unknown to every duty.
pub fn voids(step: &Step) -> &'static [Source] {
    match step {
        Step::Cloud(step) => match step {
            CloudStep::CreateVolume { .. }
            | CloudStep::AttachVolume { .. }
            | CloudStep::AttachInterface { .. }
            | CloudStep::AssociateEip { .. }
            | CloudStep::Fence { .. } => &[Source::Inventory],
            CloudStep::UpsertName { .. } => &[Source::ZoneEntry, Source::Resolution],
            CloudStep::PointService { .. } => &[Source::ServiceEntry],
            CloudStep::AskReplacement { .. } | CloudStep::MoveGroup { .. } | CloudStep::CompleteHook { .. } => {
                &[Source::Groups]
            }
            CloudStep::DetachVolume { .. }
            | CloudStep::DetachInterface { .. }
            | CloudStep::DisassociateEip { .. }
            | CloudStep::TagVolume { .. }
            | CloudStep::ModifyVolume { .. }
            | CloudStep::Signal { .. }
            | CloudStep::Heartbeat { .. } => &[],
        },
        // Only a member that has served since may give the turn back. Whoever had it before may have changed its version.
        Step::Bucket(BucketStep::ChangeRecord { change: Change::TakeTurn(turn), .. }) => match turn.purpose {
            Purpose::Restart => &[Source::Record, Source::Local, Source::Peers],
            _ => &[Source::Record, Source::Local],
        },
        Step::Bucket(BucketStep::CreateRecord { .. } | BucketStep::ChangeRecord { .. }) => &[Source::Record],
        Step::Bucket(BucketStep::DeleteReport { .. }) => &[Source::Reports],
        Step::Keys(KeyStep::Create | KeyStep::Publish { .. } | KeyStep::Advance(_)) => &[Source::BucketKeys],
        Step::Keys(KeyStep::IssueLeaves { .. }) => &[Source::Tls, Source::Peers],
        Step::Host(step) => match step {
            HostStep::Mount { .. } | HostStep::Unmount { .. } => {
                &[Source::Disk, Source::DiskHealth, Source::Survey, Source::Staged]
            }
            HostStep::SetDataAside => &[Source::Disk, Source::Survey],
            HostStep::Format { .. }
            | HostStep::WriteStamp(_)
            | HostStep::KeepBinaries { .. }
            | HostStep::CheckData { .. } => &[Source::Disk],
            HostStep::ConfigureLink(_) | HostStep::UnconfigureLink(_) => &[Source::Link],
            HostStep::StartEtcd { .. } | HostStep::StopEtcd => {
                &[Source::Unit, Source::Local, Source::Disk, Source::Survey]
            }
            HostStep::SaveRecord(_) | HostStep::GrowFilesystem { .. } => &[],
        },
        Step::Etcd(
            EtcdStep::Hash { .. } | EtcdStep::Defragment { .. } | EtcdStep::Compact { .. } | EtcdStep::Measure { .. },
        )
        | Step::Keys(KeyStep::Save(_))
        | Step::Upgrade(_)
        | Step::Note(_) => &[],
        Step::Etcd(_) => &[Source::Local, Source::Peers],
        Step::Recovery(step) => match step {
            // A seal is lifted only after a look at this, so that etcd never starts under a job that reads its data.
            RecoveryStep::Stage(_) | RecoveryStep::BackUpVolume { .. } | RecoveryStep::Discard => &[Source::Staged],
            RecoveryStep::Install(_) => &[Source::Disk, Source::Survey, Source::Staged, Source::Unit],
        },
    }
}

/// These are looked at again afterwards, but stay known meanwhile: no decision turns wrong by missing the effect, and
/// a slow step must not blind the other lanes.
pub fn refreshes(step: &Step) -> &'static [Source] {
    match step {
        Step::Cloud(
            CloudStep::DetachVolume { .. }
            | CloudStep::DetachInterface { .. }
            | CloudStep::DisassociateEip { .. }
            | CloudStep::TagVolume { .. }
            | CloudStep::ModifyVolume { .. },
        ) => &[Source::Inventory],
        Step::Cloud(CloudStep::AssociateEip { .. }) => &[Source::Notices, Source::Resolution],
        Step::Keys(KeyStep::Save(_))
        | Step::Host(HostStep::SaveRecord(_))
        | Step::Upgrade(UpgradeStep::Fetch { .. }) => &[Source::Disk],
        Step::Host(HostStep::GrowFilesystem { .. }) => &[Source::Disk, Source::DiskHealth],
        Step::Etcd(EtcdStep::Defragment { .. }) => &[Source::Local, Source::Disk],
        Step::Keys(KeyStep::IssueLeaves { .. }) => &[Source::Local],
        _ => &[],
    }
}
