//! One round: an operation, faults in the middle of it, and the wait until the cluster is whole again.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::harness::{FaultKind, Lab, Request};

const SERVICES: [&str; 4] = ["ec2", "s3", "autoscaling", "cloudformation"];
const ZONES: [&str; 3] = ["a", "b", "c"];
/// Berths that every size in a run has.
const BERTHS: [&str; 3] = ["etcd-0", "etcd-1", "etcd-2"];
/// Either side of the time after which a holder is fenced.
const LONGEST_FAULT: Duration = Duration::from_secs(14);
const LONGEST_LULL: Duration = Duration::from_secs(4);

/// Each with whether it takes a member's data away, or adds a member that has none yet.
const OPERATIONS: [(&str, bool); 10] = [
    ("roll --yes", false),
    ("deploy --members 5 --yes", true),
    ("deploy --members 3 --yes", true),
    ("deploy --etcd-version 3.5 --yes", false),
    ("defrag --yes", false),
    ("cert rotate-ca --yes", false),
    ("cert rotate-ca --drop-old --yes", false),
    ("member replace etcd-1 --yes", true),
    ("backup now", false),
    ("backup verify", false),
];

/// What a round does follows from the seed alone. What that meets in the cluster does not.
#[derive(Debug, PartialEq)]
pub struct Round {
    operation: &'static str,
    strikes: Vec<Strike>,
    lasts: Duration,
}

#[derive(Debug, PartialEq)]
struct Strike {
    after: Duration,
    kind: FaultKind,
    targets: Vec<&'static str>,
}

impl Round {
    /// At most one member loses its data. With more, waiting would be the right thing for the agents to do.
    pub fn draw(random: &mut Rng) -> Self {
        let (operation, mut takes_data) = OPERATIONS[random.usize(..OPERATIONS.len())];
        let mut span = |most: Duration| most.mul_f64(random.f64());
        let (lasts, lulls) = (span(LONGEST_FAULT), [span(LONGEST_LULL), span(LONGEST_LULL)]);
        let mut strikes = Vec::new();
        for after in lulls.into_iter().take(random.usize(1..=2)) {
            let kinds = FaultKind::value_variants().iter().filter(|kind| !takes_data || !destroys_data(**kind));
            let kind = random.choice(Vec::from_iter(kinds.copied())).unwrap_or(FaultKind::PowerOff);
            let (choices, most): (&[&str], _) = match kind {
                FaultKind::ApiDown | FaultKind::Throttle => (&SERVICES, SERVICES.len()),
                FaultKind::ZoneDown => (&ZONES, 1),
                _ if destroys_data(kind) || random.u8(..4) > 0 => (&BERTHS, 1),
                _ => (&BERTHS, BERTHS.len()),
            };
            takes_data |= destroys_data(kind);
            let count = random.usize(1..=most);
            strikes.push(Strike { after, kind, targets: random.choose_multiple(choices.iter().copied(), count) });
        }
        Self { operation, strikes, lasts }
    }

    /// Tells whether the operation succeeded. Under faults it may well be refused, or stop halfway.
    pub fn play(&self, lab: &Lab) -> bool {
        let operation = lab.spawn(&Vec::from_iter(["berth"].into_iter().chain(self.operation.split(' '))));
        for Strike { after, kind, targets } in &self.strikes {
            std::thread::sleep(*after);
            // The berth may be between two holders.
            let _ = lab.control().tell(&Request::Fault(*kind, targets.iter().map(ToString::to_string).collect()));
        }
        std::thread::sleep(self.lasts);
        lab.heal();
        let has_succeeded = operation.wait().succeeded();
        wait_whole(lab);
        has_succeeded
    }
}

fn destroys_data(kind: FaultKind) -> bool {
    matches!(kind, FaultKind::LoseVolume | FaultKind::Corrupt)
}

/// By new reports, and by a read through each member.
fn wait_whole(lab: &Lab) {
    lab.wait_for_stack();
    lab.wait_until("the request to end", || lab.record()["request"].is_null());
    lab.berth(&["status", "--wait", &format!("{}s", lab.patience.as_secs() * 9 / 10)]).ok();
    lab.wait_status("every member to serve", |status| {
        status.is_healthy() && status.berths.iter().all(|berth| lab.serves(berth.endpoint()))
    });
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "berth {}", self.operation)?;
        for Strike { after, kind, targets } in &self.strikes {
            let kind = kind.to_possible_value().unwrap_or_default();
            write!(f, "; after {after:.1?} {} {}", kind.get_name(), targets.join(" "))?;
        }
        write!(f, "; heal after {:.1?}", self.lasts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(seed: u64) -> Vec<Round> {
        let mut random = Rng::with_seed(seed);
        (0..300).map(|_| Round::draw(&mut random)).collect()
    }

    #[test]
    fn a_seed_draws_every_fault_and_operation_and_never_takes_two_members_data() {
        let drawn = rounds(1);
        assert!(drawn == rounds(1) && drawn != rounds(2));
        for kind in FaultKind::value_variants() {
            assert!(drawn.iter().flat_map(|round| &round.strikes).any(|strike| strike.kind == *kind), "{kind:?}");
        }
        for (operation, takes_data) in OPERATIONS {
            let own = Vec::from_iter(drawn.iter().filter(|round| round.operation == operation));
            assert!(!own.is_empty(), "{operation}");
            for round in own {
                let losses = round.strikes.iter().filter(|it| destroys_data(it.kind)).map(|it| it.targets.len());
                assert!(losses.sum::<usize>() + usize::from(takes_data) <= 1, "{round}");
            }
        }
    }
}
