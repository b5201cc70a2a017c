//! The cluster-wide name follows the serving voters.
//!
//! Only a serving leader's agent writes it, so it always names that member at least, and without quorum it stays as it
//! is. Whatever cannot be seen for certain holds the change back.

use std::collections::BTreeSet;

use crate::observe::{PeerAddresses, ServiceEntry};
use crate::plan::engine::{Flow, Pass, Timer, act, idle, wait};
use crate::plan::facts::pace::{RESTING, WATCHFUL};
use crate::plan::{Blocker, facts};
use crate::step::CloudStep;

pub fn point_service_name(pass: &mut Pass<'_>) -> Flow {
    let Some(name) = pass.config.address.managed_service_name() else { return idle() };
    let quorum = facts::leading(pass)?;
    let voters = facts::serving_voters_besides(pass, quorum, None)?;
    let PeerAddresses(addresses) = pass.look::<PeerAddresses>(WATCHFUL)?;
    let mut ips = BTreeSet::new();
    // The certificates of another tool's members lack the name.
    let record = facts::last_record(pass);
    for voter in voters.into_iter().filter(|voter| facts::berth_of(voter, record).is_some()) {
        match addresses.get(&voter.host) {
            Some(found) if !found.is_empty() => ips.extend(found),
            _ => return wait(Blocker::VoterUnresolved { name: name.into(), host: voter.host.clone() }),
        }
    }
    let ips = Vec::from_iter(ips);

    // One failed probe is not worth a change, which takes Route 53 longer than most outages of a member last.
    let interval = pass.config.healing.report_interval.max(WATCHFUL);
    if ips.is_empty() || !pass.steady(Timer::ServingVoters, &ips, interval) {
        return idle();
    }
    // What was read before this member led, or just after, may have been overwritten by the last leader's agent.
    let pace = if pass.elapsed(Timer::ServingVoters, &ips) < interval * 4 { interval } else { RESTING };
    let ServiceEntry(listed) = pass.look::<ServiceEntry>(pace)?;
    if BTreeSet::from_iter(listed) == BTreeSet::from_iter(&ips) {
        return Ok(());
    }
    act(CloudStep::PointService { name: name.into(), ips })
}
