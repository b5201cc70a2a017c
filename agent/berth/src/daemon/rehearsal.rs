//! Tries another etcd on a proven copy of the cluster's data, before any member is touched.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_backup::Catalog;
use berth_core::config::format_duration;
use berth_core::etcd::{Bootstrap, EtcdVersion, Identity, Launch, TlsPaths, flags};
use berth_core::model::{Fault, FaultKind, Token};
use berth_core::observe::{DiskHealth, MemberStatus};
use berth_core::step::{Done, Outcome};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tracing::info;

use super::proving::{Passed, Proving, Subject};
use super::recovery::passing_fault;
use crate::etcd::Feed;
use crate::proof::{Succession, Unproven};
use crate::scratch::{Programs, Release, on_thread};

/// Beyond a few segments' time. A new leader's agent may have a full snapshot to take first.
const BACKUP_PATIENCE: Duration = Duration::from_mins(3);
const SEGMENTS_AWAITED: u32 = 3;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// Of a rehearsal that concludes nothing, for another reason than an outage.
const TRIES_MAX: u32 = 3;

pub struct Rehearser {
    job: Arc<Proving>,
    unmounting: Arc<Notify>,
    /// The latest rehearsal, and how many of its tries have concluded nothing.
    tries: Mutex<Option<(Token, u32)>>,
}

struct Attempt {
    job: Arc<Proving>,
    running: EtcdVersion,
    etcd: EtcdVersion,
    in_place: bool,
}

impl Rehearser {
    pub fn new(job: Proving) -> Self {
        Self { job: Arc::new(job), unmounting: Arc::default(), tries: Mutex::default() }
    }

    /// A rehearsal has files open on the volume.
    pub fn let_go_of_the_volume(&self) {
        self.unmounting.notify_waiters();
    }

    pub async fn rehearse(&self, id: Token, running: EtcdVersion, etcd: EtcdVersion, in_place: bool) -> Outcome {
        // An older minor never opens a newer one's directory.
        let in_place = in_place && etcd.series() >= running.series();
        let attempt = Box::pin(Attempt { job: self.job.clone(), running, etcd, in_place }.run());
        let outcome = self.job.clone().on_own_thread(attempt, self.unmounting.clone().notified_owned()).await;
        let undecided = |why: String| Fault::new(FaultKind::Undecided, "the rehearsal", why);
        let unproven = match outcome.ok_or_else(|| undecided("the volume is being unmounted".to_owned()))? {
            Ok(done) => return Ok(done),
            Err(unproven) => unproven,
        };
        // A volume that fails says nothing of the version, and another holder may do better.
        if !matches!(self.job.machine.disk_health().await, Ok(DiskHealth::Sound | DiskHealth::Full)) {
            return Err(undecided(unproven.to_string()));
        }
        let waiver = format!("or do without by `berth upgrade allow {etcd} --no-rehearsal`");
        Ok(Done::Damaged(match unproven {
            Unproven::Bad(why) | Unproven::Damaged { why, .. } => why,
            Unproven::Skipped(why) => format!("the rehearsal does not fit: {why}; make room, {waiver}"),
            Unproven::Unfinished(error) => match passing_fault(&error) {
                Some(fault) => return Err(fault),
                None if self.count_try(id) < TRIES_MAX => return Err(undecided(format!("{error:#}"))),
                None => format!("the rehearsal cannot be finished: {error:#}; mend that, {waiver}"),
            },
        }))
    }

    fn count_try(&self, id: Token) -> u32 {
        let mut tries = self.tries.lock().unwrap_or_else(PoisonError::into_inner);
        let before = tries.take().filter(|(last, _)| *last == id).map_or(0, |(_, count)| count);
        tries.insert((id, before + 1)).1
    }
}

impl Attempt {
    /// What is quick to find comes first. `Unproven::Bad` is the reason for a refusal, in full.
    async fn run(self) -> Result<Done, Unproven> {
        let Self { job, etcd, in_place, .. } = &self;
        let member = job.members.probe(None).await.status().filter(|status| status.members.is_some()).cloned();
        let unserved = || anyhow!(Fault::new(FaultKind::Undecided, "the rehearsal", "the member does not serve"));
        let member = member.ok_or_else(unserved)?;
        let feed = Feed::new(job.members.clone(), member.cluster_id);
        let revision = feed.revision().await.map_err(anyhow::Error::from)?;
        self.check_flags().await?;
        if *in_place {
            self.check_roll(&feed).await?;
        }

        let (subject, catalog) = self.await_backups(&member, revision).await?;
        let Passed { trial, proven, .. } = match job.prove(&subject, &catalog).await {
            Err(Unproven::Bad(why) | Unproven::Damaged { why, .. }) => {
                job.start_a_sound_chain(&subject.berth).await;
                let next = "A new full snapshot is being taken, which starts a sound chain; then try again";
                return Err(Unproven::Bad(format!("the backups failed their proof: {why}. {next}")));
            }
            passed => passed?,
        };
        let limits = trial.programs.limits;
        let succession = Succession {
            disk: &trial.disk,
            proven: &proven,
            from: Release { version: self.running, programs: trial.programs.clone() },
            to: Release { version: *etcd, programs: Programs { limits, ..job.machine.programs_on_volume(*etcd)? } },
            in_place: *in_place,
            start_timeout: job.config.etcd.start_timeout,
        };
        let outcome = Box::pin(succession.run()).await;
        // A start of the member clears the folder.
        let directory = trial.disk.directory.clone();
        on_thread(move || directory.metadata().context("the member has restarted meanwhile")).await?;
        let (took, revision) = (outcome?, proven.revision);
        info!("etcd {etcd} has opened the proven backup of revision {revision}, in {}", format_duration(took));
        Ok(Done::Rehearsed { revision, took })
    }

    fn release(&self, version: EtcdVersion) -> Result<Release> {
        Ok(Release { version, programs: self.job.machine.programs_on_volume(version)? })
    }

    async fn check_flags(&self) -> Result<(), Unproven> {
        // They are only parsed, so no file need exist.
        let (config, url) = (&self.job.config, "https://127.0.0.1:0");
        let pair = || Identity { cert: "cert".into(), key: "key".into() };
        let tls = TlsPaths { peer: pair(), peer_ca: "ca".into(), server: pair(), client_ca: "ca".into() };
        let launch = Launch {
            name: "rehearsal".to_owned(),
            data_dir: "data".into(),
            peer_url: url.to_owned(),
            client_url: url.to_owned(),
            bootstrap: Bootstrap::Resume,
            tls: config.tls.enabled.then_some(tls),
            private: false,
        };
        let etcd = self.etcd;
        match self.release(etcd)?.refused_flag(flags(etcd, &config.etcd, &launch)).await? {
            Some(flag) => Err(Unproven::Bad(format!("etcd {etcd} refuses the flag {flag}; change etcd.extra_flags"))),
            None => Ok(()),
        }
    }

    /// What etcd's upgrade guides rule out, and no backup shows.
    async fn check_roll(&self, feed: &Feed) -> Result<(), Unproven> {
        let refuse = |why: &str| Err(Unproven::Bad(format!("{why} `berth upgrade switch {}`", self.etcd)));
        match (self.running.series(), self.etcd.series()) {
            // 3.5 logs users and passwords in a form that 3.4 applies differently.
            ((3, 4), (3, 5)) if feed.auth(None).await.map_err(anyhow::Error::from)?.enabled => {
                refuse("etcd supports no roll from 3.4 to 3.5 while its auth is enabled; run")
            }
            ((3, 5), (3, 6)) => {
                let (log, programs) = self.job.machine.link_log(self.running).await?;
                if programs.has_v2_data(&log).await? {
                    return refuse("etcd 3.6 does not start on data of the v2 API; delete that, or leave it behind by");
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    async fn await_backups(&self, member: &MemberStatus, revision: i64) -> Result<(Subject, Catalog), Unproven> {
        let patience = BACKUP_PATIENCE + self.job.config.backup.segment_interval * SEGMENTS_AWAITED;
        let (store, deadline) = (&self.job.store, Instant::now() + patience);
        loop {
            let catalog = store.catalog().await.map_err(anyhow::Error::from)?;
            let why = match catalog.newest() {
                Ok(chain) if chain.point.revision < revision => format!("they end at {}", chain.point),
                Ok(chain) => match store.manifest(&chain.snapshot.name).await {
                    Ok(manifest) if manifest.cluster_id != member.cluster_id.0 => "none is of this epoch".to_owned(),
                    // The proof deals with a manifest that is damaged.
                    _ => {
                        let (epoch, cluster_id) = (chain.point.epoch, member.cluster_id);
                        let own = member.members.iter().flat_map(|all| all.iter()).find(|it| it.id == member.id);
                        let berth = own.map_or_else(|| member.id.to_string(), |own| own.name.clone());
                        let catalog = catalog.only(|other| *other == epoch);
                        return Ok((Subject { berth, epoch, cluster_id, etcd: self.running }, catalog));
                    }
                },
                Err(why) => why.to_string(),
            };
            if Instant::now() >= deadline {
                let waited = format_duration(patience);
                let why = format!("the backups have not reached revision {revision} in {waited}: {why}");
                return Err(Unproven::Bad(format!("{why}; `berth status` says what holds them up")));
            }
            sleep(LOOK_INTERVAL).await;
        }
    }
}
