//! The design's words as types.

mod address;
mod backups;
mod berth;
mod fault;
mod ids;
mod notes;
mod reach;
mod report;
mod setup;
mod staged;
mod stamp;
mod stored;
mod time;
mod upkeep;
mod usage;

pub use address::{Address, Host, Link};
pub use backups::{BackupReport, CopyReport, ProofReport, SnapshotReport, WriterReport};
pub use berth::{BadBerthName, BadSize, BerthName, Size, tag};
pub use fault::{Fault, FaultKind};
pub use ids::{
    AllocationId, AssociationId, AttachmentId, ClusterId, DeviceName, Etag, GroupName, Identity, InstanceId,
    InterfaceId, MemberId, SubnetId, Token, VolumeId, Zone,
};
pub use notes::{Claim, ClaimPhase, NoteChange, Notes, SettingsTrial, SignalForm, Verdict};
pub use reach::{BackupPoint, DataSurvey, LogEnd, Reach, Survey, VolumeReport};
pub use report::{MemberReport, PeerReport, Reason, Report, Role, Vacancy};
pub use setup::{Contact, ContactReport, SetupReport};
pub use staged::{DataSource, Staged, Staging};
pub use stamp::{Epoch, Seal, Stamp, Trial};
pub use stored::{BadDocument, Stored, Unknown};
pub use time::{Moment, Now};
pub use upkeep::UpkeepReport;
pub use usage::{Growth, Load, UsageReport};
