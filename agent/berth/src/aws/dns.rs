//! A berth's record in Route 53, and the cluster-wide one.

use std::net::Ipv4Addr;
use std::time::Duration;

use aws_sdk_route53::error::BuildError;
use aws_sdk_route53::types::{
    Change, ChangeAction, ChangeBatch, ChangeInfo, ChangeStatus, ResourceRecord, ResourceRecordSet, RrType,
};
use berth_core::config::ManagedRecords;
use berth_core::model::{Fault, FaultKind, Host};
use berth_core::observe::{ServiceEntry, ZoneEntry};
use berth_core::step::{Done, Outcome};
use tokio::time::{Instant, sleep};

use super::Aws;
use super::fault::{During, incomplete};

const CHANGE: &str = "route53:ChangeResourceRecordSets";
const GET_CHANGE: &str = "route53:GetChange";

/// Route 53 usually takes under a minute.
const SYNC_LIMIT: Duration = Duration::from_secs(90);
const FIRST_POLL: Duration = Duration::from_millis(50);
/// The whole account shares a few requests a second.
const SLOWEST_POLL: Duration = Duration::from_secs(2);

impl Aws {
    /// Makes no call when there is no name, or when the records are the user's.
    pub async fn zone_entry(&self, name: Option<Host>) -> Result<ZoneEntry, Fault> {
        let (Some(name), Some(zone)) = (name, self.hosted_zone()) else { return Ok(ZoneEntry(Vec::new())) };
        let call = self.route53.list_resource_record_sets().hosted_zone_id(zone);
        let call = call.start_record_name(name.as_str()).start_record_type(RrType::A).max_items(1);
        let answer = call.send().await.during("route53:ListResourceRecordSets")?;
        Ok(entry(answer.resource_record_sets(), &name))
    }

    pub async fn service_entry(&self) -> Result<ServiceEntry, Fault> {
        let ZoneEntry(ips) = self.zone_entry(self.config.address.managed_service_name().map(Host::from)).await?;
        Ok(ServiceEntry(ips))
    }

    pub(super) async fn upsert_name(&self, name: &Host, ips: &[Ipv4Addr], await_sync: bool) -> Outcome {
        let refused = |detail: String| Fault::new(FaultKind::Refused, CHANGE, detail);
        let zone = self.hosted_zone().ok_or_else(|| refused("the config gives the agent no hosted zone".into()))?;
        let batch = upsert(name, ips, self.config.address.record_ttl).map_err(|error| refused(error.to_string()))?;
        let call = self.route53.change_resource_record_sets().hosted_zone_id(zone).change_batch(batch);
        let answer = call.send().await.during(CHANGE)?;
        if await_sync {
            self.await_sync(answer.change_info.ok_or_else(|| incomplete(CHANGE, "change ID"))?).await?;
        }
        Ok(Done::Plain)
    }

    async fn await_sync(&self, mut change: ChangeInfo) -> Result<(), Fault> {
        let deadline = Instant::now() + SYNC_LIMIT;
        let mut pause = FIRST_POLL;
        while *change.status() != ChangeStatus::Insync {
            if Instant::now() >= deadline {
                return Err(Fault::new(FaultKind::Undecided, CHANGE, "the change is still pending"));
            }
            sleep(pause).await;
            pause = (pause * 2).min(SLOWEST_POLL);
            match self.route53.get_change().id(change.id()).send().await.during(GET_CHANGE) {
                Ok(answer) => change = answer.change_info.ok_or_else(|| incomplete(GET_CHANGE, "status"))?,
                Err(failure) if matches!(failure.fault.kind, FaultKind::Throttled | FaultKind::Undecided) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(())
    }

    fn hosted_zone(&self) -> Option<&str> {
        let address = &self.config.address;
        address.hosted_zone_id.as_deref().filter(|_| address.manage_records != ManagedRecords::None)
    }
}

fn upsert(name: &Host, ips: &[Ipv4Addr], ttl: Duration) -> Result<ChangeBatch, BuildError> {
    let records = ips.iter().map(|ip| ResourceRecord::builder().value(ip.to_string()).build());
    let set = ResourceRecordSet::builder()
        .name(name.as_str())
        .r#type(RrType::A)
        .ttl(ttl.as_secs().try_into().unwrap_or(i64::MAX))
        .set_resource_records(Some(records.collect::<Result<_, _>>()?));
    let change = Change::builder().action(ChangeAction::Upsert).resource_record_set(set.build()?);
    ChangeBatch::builder().changes(change.build()?).build()
}

/// A listing begins at the name asked for, so it gives the next record when that name has none.
pub(super) fn entry(sets: &[ResourceRecordSet], name: &Host) -> ZoneEntry {
    let own = sets.iter().filter(|set| is_a_record_of(set, name.as_str()));
    ZoneEntry(own.flat_map(|set| set.resource_records()).filter_map(|record| record.value().parse().ok()).collect())
}

pub(super) fn is_a_record_of(set: &ResourceRecordSet, name: &str) -> bool {
    *set.r#type() == RrType::A && set.name().trim_end_matches('.').eq_ignore_ascii_case(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbours_record_is_not_the_berths() {
        let ip = Ipv4Addr::new(10, 0, 0, 7);
        let batch = upsert(&"etcd-1.example.internal.".into(), &[ip], Duration::from_secs(10)).unwrap();
        let sets = [batch.changes()[0].resource_record_set().unwrap().clone()];
        assert_eq!(entry(&sets, &"etcd-1.example.internal".into()), ZoneEntry(vec![ip]));
        assert_eq!(entry(&sets, &"etcd-0.example.internal".into()), ZoneEntry(vec![]));
    }
}
