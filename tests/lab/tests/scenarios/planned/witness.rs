//! What happened, by etcd's own log and AWS's calls rather than by the agents' word.

use std::collections::BTreeSet;

use berth_lab::harness::*;
use jiff::Timestamp;

const ETCD: &str = "berth-etcd";
const STOPPING: &str = "received signal; shutting down";
pub const SERVING: &str = "published local member to cluster through raft";
const CONFIGURATION: &str = "switched to configuration ";

/// The log of every etcd that the lab has run, and the moment from which it is judged.
pub struct Witness {
    since: Timestamp,
}

/// From the order to stop a member until its berth's next etcd had joined a quorum.
#[derive(Debug)]
pub struct Outage {
    pub berth: String,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub was_leading: bool,
}

/// The members that raft counted from one moment on.
#[derive(Debug)]
pub struct Membership {
    pub since: Timestamp,
    pub voters: BTreeSet<String>,
    pub learners: BTreeSet<String>,
}

impl Witness {
    pub fn from_now() -> Self {
        Self { since: Timestamp::now() }
    }

    pub fn outages(&self, lab: &Lab) -> Vec<Outage> {
        let log: Vec<_> = lab.journal().into_iter().filter(|entry| entry.source == ETCD).collect();
        let stops = log.iter().enumerate().filter(|(_, it)| it.time > self.since && it.message.contains(STOPPING));
        let outage = |(at, stop): (usize, &JournalEntry)| {
            let back = log[at..].iter().find(|it| it.berth == stop.berth && it.message.contains(SERVING));
            let role = log[..at].iter().rfind(|it| it.instance == stop.instance && it.message.contains(" became "));
            Outage {
                berth: stop.berth.clone().unwrap(),
                began: stop.time,
                ended: back.map_or(Timestamp::MAX, |entry| entry.time),
                was_leading: role.unwrap().message.contains(" became leader "),
            }
        };
        stops.map(outage).collect()
    }

    /// Waits until the journal, which trails, has at least this many outages and the end of each.
    #[track_caller]
    pub fn wait_for_outages(&self, lab: &Lab, count: usize) -> Vec<Outage> {
        lab.wait_for(&format!("the journal to have {count} or more outages, and the end of each"), || {
            Some(self.outages(lab)).filter(|all| all.len() >= count && all.iter().all(|it| it.ended < Timestamp::MAX))
        })
    }

    /// Asserts that no two members were ever down together and that none was stopped while it led. Returns the berths
    /// in the order in which they were stopped.
    #[track_caller]
    pub fn assert_took_turns(&self, lab: &Lab) -> Vec<String> {
        let outages = self.wait_for_outages(lab, 0);
        assert!(outages.windows(2).all(|pair| pair[0].ended < pair[1].began), "outages overlap: {outages:#?}");
        assert!(outages.iter().all(|outage| !outage.was_leading), "a leader was stopped: {outages:#?}");
        outages.into_iter().map(|outage| outage.berth).collect()
    }

    /// As the member on this instance saw them, beginning with the one that held when the witness was called.
    pub fn memberships(&self, lab: &Lab, instance: &str) -> Vec<Membership> {
        let log = lab.journal_of(instance);
        let mut all: Vec<_> = log.iter().filter(|entry| entry.source == ETCD).filter_map(membership).collect();
        all.split_off(all.iter().rposition(|membership| membership.since < self.since).unwrap())
    }

    /// Asserts that there was never a second learner, and that only a learner ever became a voter.
    #[track_caller]
    pub fn assert_one_way_in(&self, lab: &Lab, instance: &str) {
        for pair in self.memberships(lab, instance).windows(2) {
            let [before, after] = pair else { unreachable!() };
            assert!(after.learners.len() <= 1, "two learners: {after:?}");
            let mut newcomers = after.voters.difference(&before.voters);
            assert!(newcomers.all(|id| before.learners.contains(id)), "a voter that was no learner: {pair:#?}");
        }
    }
}

/// Raft writes `voters=(1 2) learners=(3)`, in decimal.
fn membership(entry: &JournalEntry) -> Option<Membership> {
    let text = entry.message.split_once(CONFIGURATION)?.1;
    let ids = |label: &str| {
        let list = text.split_once(label).and_then(|(_, rest)| rest.split_once(')')).unwrap_or_default().0;
        list.split_whitespace().map(|id| format!("{:x}", id.parse::<u64>().unwrap())).collect()
    };
    Some(Membership { since: entry.time, voters: ids("voters=("), learners: ids("learners=(") })
}

/// Asserts that the instance itself gave up its address, then its volume, and only then its hook.
#[track_caller]
pub fn assert_left_tidily(lab: &Lab, instance: &str) {
    let is_its = |call: &Call| call.instance.as_deref() == Some(instance) && call.error.is_none();
    let mut actions: Vec<_> = lab.calls().into_iter().filter(is_its).map(|call| call.action).collect();
    let order = ["DetachNetworkInterface", "DisassociateAddress", "DetachVolume", "CompleteLifecycleAction"];
    actions.retain(|action| order.contains(&action.as_str()));
    // A launch hook is completed by the same call.
    actions.drain(..actions.iter().take_while(|action| *action == order[3]).count());
    actions.dedup();
    let places: Vec<_> = actions.iter().map(|action| order.iter().position(|it| it == action)).collect();
    assert!(places.is_sorted() && actions.ends_with(&[order[2].into(), order[3].into()]), "{instance}: {actions:?}");
}
