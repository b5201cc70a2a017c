//! Moving an etcd between the volume and the bucket. It goes by way of the root disk, so that a slow S3 never holds the
//! volume open.

use std::fs::File;
use std::path::Path;

use berth_core::etcd::EtcdVersion;
use berth_core::model::{Fault, FaultKind};
use berth_core::software::{Digest, etcd_key};
use berth_core::step::{Done, Outcome};
use tokio::runtime::Handle;

use super::Setback;
use super::archive::{self, Unfit};
use super::origin::Origin;
use super::pack::pack;
use crate::bucket::Bucket;
use crate::host::disk::{BULK_DEADLINE, Queue, Volume, programs_of};
use crate::host::files::path_of;
use crate::host::{FILE_DEADLINE, Machine, fault, programs};

impl Machine {
    pub async fn archive_etcd(&self, bucket: &Bucket, version: EtcdVersion) -> Outcome {
        let failed = fault(format!("packing etcd {version}"));
        let file = self.nameless_file().await?;
        let pack = move |volume: &Volume| {
            pack(&volume.path(programs_of(version)), &file)?;
            Ok((archive::digest_of(&path_of(&file))?, file))
        };
        let (digest, file) = self.0.disks.on_volume(Queue::Bulk, BULK_DEADLINE, pack).await.map_err(failed)?;
        bucket.create_from_file(&etcd_key(version, &digest), &path_of(&file)).await?;
        Ok(Done::Archived(digest))
    }

    pub async fn fetch_etcd(&self, bucket: &Bucket, version: EtcdVersion, digest: Digest) -> Outcome {
        let failed = || fault(format!("putting etcd {version} on the volume"));
        let origin = Origin::Bucket { bucket: bucket.clone(), key: etcd_key(version, &digest) };
        let unusable = |cause: &str| {
            origin.fault(FaultKind::Refused, format!("{cause}; restore it, or install etcd {version} on this host"))
        };
        let (owner, file) = (self.0.owner().map_err(failed())?, self.nameless_file().await?);
        origin.download(&path_of(&file)).await.map_err(|setback| match setback {
            Setback::Absent(_) => unusable("the bucket has no such object"),
            Setback::Bad(_) => unusable("the object is too large for an etcd"),
            Setback::Fault(fault) => fault,
        })?;

        let runtime = Handle::current();
        let unpack = move |volume: &Volume| {
            let version_of = |program: &Path| programs::version_as(owner, program, &runtime);
            volume.keep_programs(version, |to| archive::unpack(&path_of(&file), digest, version, to, version_of))
        };
        let kept = self.0.disks.on_volume(Queue::Bulk, BULK_DEADLINE, unpack).await;
        kept.map_err(|error| error.downcast::<Unfit>().map_or_else(failed(), |it| unusable(&format!("it {it}"))))
    }

    /// No crash can leave it behind.
    async fn nameless_file(&self) -> Result<File, Fault> {
        let directory = self.0.paths.state.clone();
        let failed = fault(format!("making a file in {}", directory.display()));
        self.0.root_disk.run(FILE_DEADLINE, move || Ok(tempfile::tempfile_in(directory)?)).await.map_err(failed)
    }
}
