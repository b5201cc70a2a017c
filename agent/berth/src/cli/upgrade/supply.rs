//! Where the members are to get a version from. Nothing is downloaded that the cluster has already.

use anyhow::Result;
use berth_core::etcd::EtcdVersion;
use berth_core::model::BerthName;
use berth_core::record::VersionChange;
use berth_core::software::Digest;

use super::{change, versions};
use crate::cli::deploy::{Etcd, EtcdArg, EtcdSource};
use crate::cli::survey::Survey;
use crate::cli::target::Target;

pub struct Supply {
    pub version: EtcdVersion,
    origin: Origin,
}

enum Origin {
    Bucket(Digest),
    /// Its holder puts it in the bucket when the record asks for that.
    Volume(BerthName),
    Here(Etcd),
}

impl Supply {
    /// Changes nothing. `judge` is asked before any download.
    pub async fn find(
        target: &Target,
        survey: &Survey,
        (wish, source): (&EtcdArg, &EtcdSource),
        judge: impl Fn(EtcdVersion) -> Result<()>,
    ) -> Result<Self> {
        let versions = versions(&survey.record)?;
        let archived = versions.archives.iter().filter_map(|(version, digest)| Some((*version, (*digest)?)));
        let kept = survey.holders.iter().flat_map(|(berth, report)| {
            report.upkeep.iter().flat_map(|upkeep| &upkeep.kept_etcd).map(move |version| (*version, *berth))
        });
        let mut at_hand: Vec<_> = (archived.map(|(version, digest)| (version, Origin::Bucket(digest))))
            .chain(kept.map(|(version, berth)| (version, Origin::Volume(berth))))
            .collect();
        let own = match wish {
            EtcdArg::Release(release) => release.newest_of(at_hand.iter().map(|(version, _)| *version)),
            EtcdArg::File(_) => None,
        };
        // An older series means the release that the cluster has run, and any other the newest there is.
        let former = own.filter(|own| own.series() < versions.settled.series());
        let named = former.or_else(|| wish.version(source).ok().flatten()).or(own);
        named.or_else(|| wish.likely_version(source)).map_or(Ok(()), &judge)?;
        if let Some(index) = at_hand.iter().position(|(version, _)| Some(*version) == named) {
            let (version, origin) = at_hand.swap_remove(index);
            return Ok(Self { version, origin });
        }
        let etcd = Etcd::for_cluster(target, wish, source).await?;
        judge(etcd.version)?;
        Ok(Self { version: etcd.version, origin: Origin::Here(etcd) })
    }

    pub fn is_new(&self) -> bool {
        matches!(self.origin, Origin::Here(_))
    }

    pub fn line(&self) -> String {
        let version = self.version;
        match &self.origin {
            Origin::Bucket(_) => format!("The bucket has etcd {version}."),
            Origin::Volume(berth) => format!("{berth}'s volume has etcd {version}."),
            Origin::Here(_) => format!("etcd {version} is put in the bucket."),
        }
    }

    /// Gives the archive's digest, unless it is on volumes only.
    pub async fn upload(&self, target: &Target) -> Result<Option<Digest>> {
        match &self.origin {
            Origin::Bucket(digest) => Ok(Some(*digest)),
            Origin::Volume(_) => Ok(None),
            Origin::Here(etcd) => etcd.stage(target).await.map(|()| Some(etcd.digest())),
        }
    }

    /// Has the record name the archive, or ask for it, so that a new volume can run this version too.
    pub async fn enter(&self, target: &Target, archive: Option<Digest>) -> Result<()> {
        let is_entered = |known: &Option<Digest>| archive.is_none() || *known == archive;
        change(target, |versions| match versions.archives.get(&self.version) {
            Some(known) if is_entered(known) => Ok(None),
            _ => Ok(Some(VersionChange::Archive(self.version, archive))),
        })
        .await
    }
}
