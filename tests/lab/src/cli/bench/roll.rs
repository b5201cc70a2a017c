//! The longest gap in the writes during a roll, beside the same members restarted by hand.

use std::time::Duration;

use jiff::Timestamp;

use super::figures::{median_seconds, worst_seconds};
use super::scripted::{SETTLING_WRITES, Schedule};
use super::{Figures, IMPATIENT, Run};
use crate::harness::{Lab, Order, must};

pub fn run(run: &Run) -> Figures {
    let lab = run.setup().up();
    let [mut agent, mut floor, mut baseline]: [Gaps; 3] = Default::default();
    for number in 1..=run.runs {
        for (writer, timeouts) in ["blind", "balancing"].iter().zip(agent.during(&lab, by_agents)) {
            for (began, endpoint) in timeouts {
                eprintln!("  the {writer} writer timed out at {endpoint}, {}", circumstances(&lab, began));
            }
        }
        floor.during(&lab, |lab| by_hand(lab, Schedule::Floor));
        baseline.during(&lab, |lab| by_hand(lab, Schedule::KubeAws));
        run.tell_beside(number, [&agent, &floor, &baseline].map(|gaps| gaps.blind[number - 1]));
    }
    Figures::beside(agent.blind, &floor.blind, Some(&baseline.blind))
        .with("balancing_median_seconds", median_seconds(&agent.balancing))
        .with("balancing_worst_seconds", worst_seconds(&agent.balancing))
        .with("balancing_floor_seconds", median_seconds(&floor.balancing))
        .with("balancing_kube_aws_model_seconds", median_seconds(&baseline.balancing))
}

/// Of two writers at once.
#[derive(Default)]
struct Gaps {
    /// It tries a member that has failed with a real write.
    blind: Vec<Duration>,
    balancing: Vec<Duration>,
}

impl Gaps {
    /// Gives each writer's timeouts.
    fn during(&mut self, lab: &Lab, roll: fn(&Lab)) -> [Vec<(Timestamp, String)>; 2] {
        lab.wait_healthy();
        let (blind, balancing) = (lab.writer_with(IMPATIENT), lab.balancing_writer(IMPATIENT));
        balancing.wait_for_more(SETTLING_WRITES);
        roll(lab);
        // Before either is read back, which would stall the other.
        balancing.wait_for_more(SETTLING_WRITES);
        self.blind.push(blind.longest_gap());
        self.balancing.push(balancing.longest_gap());
        let timeouts = [blind.timeouts(), balancing.timeouts()];
        blind.finish();
        balancing.finish();
        timeouts
    }
}

/// The nearest of the events in etcd that can cost a write.
fn circumstances(lab: &Lab, moment: Timestamp) -> String {
    const EVENTS: [&str; 3] = ["became leader", "received signal", "ready to serve client requests"];
    let events = lab.journal().into_iter().filter_map(|entry| {
        let event = EVENTS.iter().find(|event| entry.message.contains(**event))?;
        Some((moment.duration_since(entry.time), event, entry.berth?))
    });
    let nearest = events.min_by_key(|(offset, ..)| offset.abs());
    nearest.map_or_else(String::new, |(offset, event, berth)| {
        format!("{:+} ms from {berth}'s {event:?}", offset.as_millis())
    })
}

fn by_agents(lab: &Lab) {
    let berths = lab.wait_healthy().berths;
    lab.order(Order::TerminateInGroup(berths.iter().map(|berth| berth.instance().into()).collect()));
    berths.iter().for_each(|berth| drop(lab.wait_replaced(berth)));
}

/// With the agents stopped. No address moves. kube-aws leaves the leadership to etcd, and its sleeps are left out, since
/// the others serve through them.
fn by_hand(lab: &Lab, schedule: Schedule) {
    let status = lab.wait_healthy();
    let on_all = |script| status.berths.iter().for_each(|berth| drop(lab.on(&berth.name, script).ok()));
    on_all("systemctl stop berth");
    let (leader, followers) = (status.leader(), status.followers());
    for berth in followers.iter().chain([&leader]) {
        if let Some(heir) = followers.first().filter(|_| *berth == leader && matches!(schedule, Schedule::Floor)) {
            let heir = must(u64::from_str_radix(heir.member_id.as_deref().unwrap_or_default(), 16).map_err(Into::into));
            must(lab.with_etcd(leader.endpoint(), lab.patience, async |it| it.move_leader(heir).await));
        }
        lab.on(&berth.name, "systemctl restart berth-etcd").ok();
        lab.first_read_through(berth.endpoint());
    }
    on_all("systemctl start berth");
    lab.berth(&["status", "--wait", "100s"]).ok();
}
