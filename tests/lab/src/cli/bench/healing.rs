//! How fast the cluster heals. Every run is under a writer that fails it for a lost write.

use std::time::{Duration, Instant};

use super::{Figures, IMPATIENT, Run};
use crate::harness::{FaultKind, Lab};

/// What the agent logs first.
pub const AGENT_STARTED: &str = "berth agent started";

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Failover,
    Handover,
    Fence,
    LostVolume,
}

pub fn run(run: &Run, event: Event) -> Figures {
    let mut lab = None;
    Figures::of(run.samples(|number| {
        // A cluster fences at most once in ten minutes.
        lab.take_if(|_| event == Event::Fence);
        measure(lab.get_or_insert_with(|| run.setup().up()), event, number)
    }))
}

fn measure(lab: &Lab, event: Event, run: usize) -> Duration {
    let status = lab.wait_healthy();
    // The victims take turns, so leaders and followers are both among them.
    let victim = &status.berths[run % status.berths.len()];
    let (berth, old) = (victim.name.as_str(), victim.instance());
    let writer = lab.writer_with(IMPATIENT);
    writer.wait_for_more(10);

    let began = Instant::now();
    let sample = match event {
        Event::Failover | Event::Handover => {
            let end = if event == Event::Failover { FaultKind::PowerOff } else { FaultKind::Terminate };
            lab.fault(end, &[old]);
            // Until then, the old member could be the one that answers.
            lab.wait_until("the old holder to let go", || lab.holder(berth).as_deref() != Some(old));
            let served = lab.first_read_through(victim.endpoint());
            let new = lab.wait_for_new_holder(berth, old);
            served.duration_since(lab.wait_for_log(&new, AGENT_STARTED).time).unsigned_abs()
        }
        Event::Fence => {
            lab.fault(FaultKind::Hang, &[old]);
            lab.wait_until("the holder to be fenced", || !lab.instance(old).is_in_service());
            began.elapsed()
        }
        Event::LostVolume => {
            lab.fault(FaultKind::LoseVolume, &[berth]);
            lab.wait_until("a new volume", || lab.volume_of(berth).is_some_and(|new| Some(new) != victim.volume));
            lab.first_read_through(victim.endpoint());
            began.elapsed()
        }
    };
    lab.wait_status("the cluster to be whole", |now| {
        now.is_healthy() && (now.berth(berth).instance() != old || now.berth(berth).member_id != victim.member_id)
    });
    writer.finish();
    sample
}
