//! Routes each look and step to the adapter that does it, under a deadline. The adapters have deadlines of their own;
//! the ones here lie beyond those, and only make sure that the planner always gets an answer.

use std::sync::Arc;
use std::time::Duration;

use berth_core::config::Config;
use berth_core::model::{Fault, FaultKind, InstanceId, Notes, Report, UsageReport, Verdict};
use berth_core::observe::{Focus, Me, Reading, Source, Unit};
use berth_core::plan::Situation;
use berth_core::step::{CloudStep, EtcdStep, HostStep, Outcome, Step, UpgradeStep};
use tokio::sync::watch;

use super::backup::Backups;
use super::bounded::bounded;
use super::chronicle;
use super::cloudwatch::Publisher;
use super::keys::Keys;
use super::metrics::Lookups;
use super::proving::Proving;
use super::recovery::Recoverer;
use super::rehearsal::Rehearser;
use super::signing::Signing;
use super::usage;
use crate::aws::{Aws, Metadata, load_sdk_config};
use crate::bucket::Bucket;
use crate::etcd::{Members, UNHURRIED, addresses_of};
use crate::events::Recorder;
use crate::host::{Fetcher, Machine, Owner, Paths};

/// For a few calls in a row.
const SHORT: Duration = Duration::from_mins(1);
/// For what takes a minute or two by its nature: a DNS change, a hash, a program's first run from a cold disk.
const MEDIUM: Duration = Duration::from_mins(5);
/// For what may read a whole volume.
const LONG: Duration = Duration::from_hours(2);

pub struct World {
    config: Arc<Config>,
    pub machine: Machine,
    metadata: Metadata,
    aws: Aws,
    bucket: Bucket,
    fetcher: Option<Fetcher>,
    members: Arc<Members>,
    pub backups: Backups,
    keys: Arc<Keys>,
    recoverer: Recoverer,
    pub proving: Proving,
    rehearser: Rehearser,
}

impl World {
    /// Makes no call.
    pub async fn new(config: Arc<Config>, machine: Machine, etcd_owner: Owner, metadata: Metadata, me: Me) -> Self {
        let sdk = load_sdk_config(Some(me.region.clone())).await;
        let bucket = Bucket::new(&sdk, &config.bucket, &config.prefix, &config.cluster);
        let keys = Arc::new(Keys::new(config.clone(), machine.clone(), bucket.clone(), etcd_owner));
        let members = Arc::new(Members::new(config.clone(), keys.credentials()));
        let backups = Backups::new(config.clone(), &sdk, bucket.clone(), members.clone());
        let proving = Proving {
            config: config.clone(),
            machine: machine.clone(),
            bucket: bucket.clone(),
            store: backups.store.clone(),
            members: members.clone(),
        };
        Self {
            aws: Aws::new(&sdk, config.clone(), me),
            fetcher: Fetcher::new(&config, &Paths::default(), bucket.clone()),
            recoverer: Recoverer::new(config.clone(), machine.clone(), backups.store.clone(), etcd_owner),
            rehearser: Rehearser::new(proving.clone()),
            proving,
            backups,
            members,
            config,
            machine,
            metadata,
            bucket,
            keys,
        }
    }

    /// Starts measuring.
    pub fn usage(&self) -> watch::Receiver<UsageReport> {
        usage::watch(self.members.clone(), self.metadata.clone())
    }

    pub fn lookups(&self) -> Lookups {
        let Proving { config, bucket, store, .. } = self.proving.clone();
        Lookups { config, bucket, store }
    }

    pub fn publisher(&self) -> Publisher {
        Publisher::new(self.config.clone(), self.aws.clone())
    }

    /// Starts writing the history, and pruning it whenever the member leads.
    pub fn recorder(&self, instance: InstanceId, situation: watch::Receiver<Situation>) -> Recorder {
        tokio::spawn(chronicle::prune(self.bucket.clone(), self.config.events.keep, situation));
        Recorder::start(self.bucket.clone(), instance)
    }

    pub fn signing(&self) -> Signing {
        Signing { config: self.config.clone(), bucket: self.bucket.clone(), keys: self.keys.clone() }
    }

    pub async fn look(self: Arc<Self>, source: Source, focus: Focus) -> Result<Reading, Fault> {
        let deadline = match source {
            Source::Disk | Source::DiskHealth => self.config.disk.probe_deadline + SHORT,
            Source::HostEtcd => MEDIUM,
            _ => SHORT,
        };
        let look = async move { self.read(source, focus).await };
        bounded(FaultKind::Undecided, format!("a look at {source}"), deadline, look).await
    }

    /// `notes` are those that the step was planned with.
    pub async fn execute(self: Arc<Self>, step: Step, notes: Notes) -> Outcome {
        let (kind, deadline) = match &step {
            Step::Host(_) | Step::Recovery(_) => (FaultKind::Host, LONG),
            Step::Upgrade(_) | Step::Etcd(EtcdStep::Measure { .. }) => (FaultKind::Undecided, LONG),
            Step::Etcd(EtcdStep::Defragment { .. } | EtcdStep::Compact { .. }) => {
                (FaultKind::Undecided, UNHURRIED + SHORT)
            }
            Step::Note(_) => (FaultKind::Host, SHORT),
            Step::Cloud(CloudStep::UpsertName { .. }) | Step::Etcd(EtcdStep::Hash { .. }) => {
                (FaultKind::Undecided, MEDIUM)
            }
            Step::Cloud(_) | Step::Bucket(_) | Step::Keys(_) | Step::Etcd(_) => (FaultKind::Undecided, SHORT),
        };
        bounded(kind, "the step".to_owned(), deadline, async move { self.carry_out(step, notes).await }).await
    }

    pub async fn publish(self: Arc<Self>, report: Report) -> Result<(), Fault> {
        let report = Report { denied: crate::aws::denied_lately(), ..report };
        let put = async move { self.bucket.put_report(&report).await };
        bounded(FaultKind::Undecided, "writing the report".to_owned(), SHORT, put).await
    }

    async fn read(&self, source: Source, focus: Focus) -> Result<Reading, Fault> {
        Ok(match source {
            Source::Notices => self.metadata.notices().await?.into(),
            Source::Inventory => self.aws.inventory(focus.volumes).await?.into(),
            Source::Groups => self.aws.groups().await?.into(),
            Source::Stack => self.aws.stack().await?.into(),
            Source::ZoneEntry => self.aws.zone_entry(focus.name).await?.into(),
            Source::ServiceEntry => self.aws.service_entry().await?.into(),
            Source::Record => self.bucket.record().await?.into(),
            Source::Reports => self.bucket.reports().await?.into(),
            Source::BucketKeys => self.keys.in_bucket().await?.into(),
            Source::Disk => self.machine.disk(focus.disk).await?.into(),
            Source::DiskHealth => self.machine.disk_health().await?.into(),
            Source::Link => self.machine.link(focus.link).await?.into(),
            Source::Resolution => self.machine.resolve(focus.name).await?.into(),
            Source::Tls => self.keys.on_host().await?.into(),
            Source::HostEtcd => match &self.fetcher {
                Some(fetcher) => fetcher.look().await?.into(),
                None => self.machine.host_etcd().await?.into(),
            },
            Source::Unit => {
                let unit = self.machine.unit().await?;
                if let Unit::Running { with, .. } = &unit {
                    self.members.hear_of(with);
                }
                unit.into()
            }
            Source::Local => self.members.probe(None).await.into(),
            Source::Peers => self.members.peers(&focus.peers).await.into(),
            Source::Backups => self.recoverer.backups().await?.into(),
            Source::Survey => self.machine.survey().await?.into(),
            Source::Staged => self.machine.staged().await?.into(),
            Source::PeerAddresses => addresses_of(focus.peers).await.into(),
        })
    }

    async fn carry_out(&self, step: Step, notes: Notes) -> Outcome {
        match step {
            Step::Note(change) => self.machine.save_notes(notes.with(&change)).await,
            Step::Cloud(step) => {
                if let CloudStep::Signal { verdict: Verdict::Failure, reason, .. } = &step {
                    self.bucket.note_failure(&notes.instance, reason).await;
                }
                self.aws.execute(step).await
            }
            Step::Bucket(step) => self.bucket.execute(step).await,
            Step::Keys(step) => self.keys.execute(step).await,
            Step::Host(step) => {
                if let HostStep::Unmount { .. } = step {
                    self.recoverer.let_go_of_the_volume();
                }
                if let HostStep::Unmount { .. } | HostStep::StopEtcd = step {
                    self.rehearser.let_go_of_the_volume();
                }
                self.machine.execute(step, self.keys.paths()).await
            }
            Step::Recovery(step) => self.recoverer.execute(step).await,
            Step::Etcd(step) => self.members.execute(step).await,
            Step::Upgrade(UpgradeStep::Archive { version }) => self.machine.archive_etcd(&self.bucket, version).await,
            Step::Upgrade(UpgradeStep::Fetch { version, digest }) => {
                self.machine.fetch_etcd(&self.bucket, version, digest).await
            }
            Step::Upgrade(UpgradeStep::Rehearse { id, running, etcd, in_place }) => {
                self.rehearser.rehearse(id, running, etcd, in_place).await
            }
        }
    }
}
