//! A cluster whose first data is an import. Its record is made before any agent runs, in an epoch 0 that never has a
//! member, with the request that opens epoch 1. Agents that find a record found nothing.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{ClusterId, DataSource, Epoch, Size};
use berth_core::observe::{BucketRecord, Usage, Volume, VolumeState};
use berth_core::record::{Goal, Record, Recovery, Wiring};

use super::import::{Import, Source};
use super::{file, file_in_new_record, request_for};
use crate::cli::request::new_id;
use crate::cli::status::Look;
use crate::cli::target::Target;

/// What there is under a cluster's name.
pub(super) enum Standing {
    /// Nothing. The size has room for the volumes that are tagged for it.
    Free(Size),
    Recorded(Arc<Record>),
    /// No record, but this shows that a cluster has lived.
    Remains(String),
}

impl Standing {
    pub async fn of(target: &Target, has_bucket: bool) -> Result<Self> {
        let url = target.bucket.url();
        if has_bucket {
            let look = Look::at(target).await?;
            match look.record {
                BucketRecord::Present { record, .. } => return Ok(Self::Recorded(record)),
                BucketRecord::Unreadable(bad) => bail!("cannot use the record in {url}: {bad}"),
                BucketRecord::Absent { has_backups: true } => return Ok(Self::Remains(format!("{url} has backups"))),
                BucketRecord::Absent { has_backups: false } => {}
            }
            let mut reports = look.listing.reports.iter().filter_map(|stored| stored.report.as_ref().ok());
            if let Some(report) = reports.find(|it| it.member.is_some() || it.stamped.is_some()) {
                return Ok(Self::Remains(format!("{} has reported a member", report.instance)));
            }
        }
        let mut volumes = target.account().volumes(&[]).await?;
        volumes.retain(|it| it.state != VolumeState::Gone);
        let was_used = |it: &&Volume| it.from_snapshot || it.usage.is_some_and(Usage::has_held_data);
        if let Some(volume) = volumes.iter().find(was_used) {
            return Ok(Self::Remains(format!("{} has held its data", volume.id)));
        }
        let last = volumes.iter().filter_map(|it| it.name.clone()?.ok()).max();
        Ok(Self::Free(last.map_or(Size::SMALLEST, Size::fitting)))
    }
}

pub struct FirstData {
    import: Import,
    is_filed: bool,
}

impl FirstData {
    /// Changes nothing. It refuses a name that has or had a cluster, unless that came from this very data.
    pub async fn prepare(target: &Target, has_bucket: bool, source: &Source, until: Option<i64>) -> Result<Self> {
        let standing = Standing::of(target, has_bucket).await?;
        // Reading the source may take long, and is no use where no data could be the right one.
        is_filed(target, &standing, None)?;
        let import = Import::prepare(target, source, until).await?;
        Ok(Self { is_filed: is_filed(target, &standing, Some(&import))?, import })
    }

    /// An earlier run has done all that `file` does.
    pub fn is_filed(&self) -> bool {
        self.is_filed
    }

    pub fn lines(&self) -> Vec<String> {
        if self.is_filed { Vec::new() } else { self.import.describe("The cluster starts with the data of") }
    }

    pub fn ensure_fits(&self, etcd: EtcdVersion, quota: u64) -> Result<()> {
        self.ensure_readable_by(etcd).and_then(|()| self.ensure_within(quota))
    }

    pub fn ensure_readable_by(&self, etcd: EtcdVersion) -> Result<()> {
        self.import.ensure_readable_by(etcd, |series| format!("start the cluster on etcd {series} or later"))
    }

    pub fn ensure_within(&self, quota: u64) -> Result<()> {
        self.import.ensure_within(quota)
    }

    /// Before any agent of the cluster starts.
    pub async fn file(&self, target: &Target, by: &str, size: Size, wiring: Option<Wiring>) -> Result<()> {
        // The prompt may have been open for long, and so may the upload.
        let look_again = async || {
            let standing = Standing::of(target, true).await?;
            if let (Standing::Recorded(record), Some(wanted)) = (&standing, wiring)
                && let Some(recorded) = record.wiring.filter(|recorded| *recorded != wanted)
            {
                bail!("the record was made for {recorded}; keep those, or start afresh after `berth forget`");
            }
            Ok((!is_filed(target, &standing, Some(&self.import))?).then_some(standing))
        };
        if look_again().await?.is_none() {
            return Ok(());
        }
        self.import.upload(target).await?;
        let request = request_for(Recovery::new(self.import.goal(), Vec::new()), by.to_owned());
        match look_again().await? {
            None => Ok(()),
            Some(Standing::Recorded(record)) => file(target, &record, &request).await,
            Some(_) => {
                let (identity, epoch) = (new_id().as_str().into(), Epoch { number: 0, token: new_id() });
                let bare = Record::bare(target.cluster.clone(), identity, epoch, ClusterId(fastrand::u64(1..)), size);
                file_in_new_record(target, &Record { wiring, ..bare }, &request).await
            }
        }
    }
}

/// An error if the name is not to be had. Without `import`, any import may be the one.
fn is_filed(target: &Target, standing: &Standing, import: Option<&Import>) -> Result<bool> {
    let cluster = &target.cluster;
    let record = match standing {
        Standing::Free(_) => return Ok(false),
        Standing::Remains(evidence) => bail!(
            "{cluster} has run before: {evidence}; `berth recover` brings it back, and `berth forget` frees its name"
        ),
        Standing::Recorded(record) => record,
    };
    if record.epoch.number == 0 {
        let Some(request) = &record.request else { return Ok(false) };
        let is_ours = |goal: &Goal| import.is_none_or(|import| import.is_goal(goal));
        ensure!(
            record.recovery().is_some_and(|(_, recovery)| is_ours(&recovery.goal)),
            "{} is filed already, of other data than this source has now; leave --from out to go on with it, or stop it with `berth \
             request cancel`",
            request.order
        );
        return Ok(true);
    }
    let is_imported = record.origin.as_ref().is_some_and(|origin| matches!(origin.from, DataSource::Import { .. }));
    ensure!(
        is_imported && import.is_none_or(|import| import.is_origin_of(record)),
        "{cluster} exists already, with other data; leave --from out to keep that, or replace it with `berth restore \
         --from`"
    );
    Ok(true)
}
