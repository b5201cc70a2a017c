//! The volumes of borrowed members. They hold only a copy of the data, and would be billed for ever.

use std::time::Duration;

use anyhow::Result;
use berth_core::model::BerthName;
use berth_core::observe::{Volume, VolumeState};

use super::BORROWING_SIZE;
use super::give_back::wait_for;
use crate::bucket::Loan;
use crate::cli::deploy::place::Place;
use crate::cli::deploy::standing::Standing;
use crate::cli::output::{note, say};

/// EC2 frees a terminated instance's volume in about a minute.
const FREEING_PATIENCE: Duration = Duration::from_mins(3);

/// Those that were made for the borrowed berths since the loan began.
pub async fn borrowed(place: &Place, loan: &Loan) -> Result<Vec<Volume>> {
    let mut volumes = place.target.account().volumes(&[]).await?;
    volumes.retain(|volume| {
        let is_lent = |berth: &BerthName| (1..BORROWING_SIZE).contains(&berth.number());
        volume.state != VolumeState::Gone
            && volume.name.iter().flatten().any(is_lent)
            && !loan.earlier_volumes.contains(&volume.id)
            && loan.returned.as_ref().is_none_or(|returned| returned.contains(&volume.id))
    });
    Ok(volumes)
}

/// For a stack that no longer has the borrowed berths. A volume that is kept is named, with the reason.
pub async fn close(place: &Place, loan: &Loan) -> Result<()> {
    let target = &place.target;
    let obstacle = |standing: &Standing, volume: &Volume| match &standing.record {
        Some(record) if record.epoch.number != loan.epoch => Some("a recovery has run, so it may hold the only copy"),
        Some(record) if record.berths.values().any(|it| it.volume.as_ref() == Some(&volume.id)) => {
            Some("the record still counts on it")
        }
        _ if !standing.first_serves() => Some("etcd-0 does not serve"),
        _ => (volume.state != VolumeState::Available).then_some("it is in use"),
    };
    wait_for(place, FREEING_PATIENCE, async |standing| {
        let is_final = standing.record.as_ref().is_some_and(|it| it.epoch.number != loan.epoch);
        Ok(is_final || borrowed(place, loan).await?.iter().all(|volume| obstacle(standing, volume).is_none()))
    })
    .await?;

    let standing = Standing::of(target).await?;
    for volume in borrowed(place, loan).await? {
        let (id, region) = (&volume.id, &target.region);
        let kept = match obstacle(&standing, &volume) {
            Some(why) => Some(why.to_owned()),
            None => target.account().delete_volume(id).await.err().map(|fault| fault.to_string()),
        };
        match kept {
            None => say(format_args!("Deleted the borrowed volume {id}.")),
            Some(why) => note(format_args!(
                "warning: the borrowed volume {id} is kept, and still billed: {why}. Once the cluster is healthy, run \
                 `aws ec2 delete-volume --region {region} --volume-id {id}`"
            )),
        }
    }
    Ok(target.bucket.delete_loan().await?)
}
