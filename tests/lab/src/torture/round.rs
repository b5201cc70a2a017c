//! One round: an operation, faults in the middle of it, and the wait until the cluster is whole again.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::blow::{Blow, SPOT_NOTICE};
use super::tally::Tally;
use crate::harness::Lab;

/// Either side of the time after which a holder is fenced.
const LONGEST_FAULT: Duration = Duration::from_secs(14);
const LONGEST_LULL: Duration = Duration::from_secs(4);
const BAD_USAGE: i32 = 2;

/// Each with whether it needs every volume: it takes a member's data away, adds a member that has none yet, or seals all.
const OPERATIONS: [(&str, bool); 12] = [
    ("roll --yes", false),
    ("deploy --members 5 --yes", true),
    ("deploy --members 3 --yes", true),
    ("deploy --etcd-version 3.5 --yes", false),
    ("upgrade switch 3.4 --yes", true),
    ("upgrade switch 3.5 --yes", true),
    ("defrag --yes", false),
    ("cert rotate-ca --yes", false),
    ("cert rotate-ca --drop-old --yes", false),
    ("member replace etcd-1 --yes", true),
    ("backup now", false),
    ("backup verify", false),
];

/// What a round does follows from the seed and the berths. What that meets in the cluster does not.
#[derive(Debug, PartialEq)]
pub struct Round {
    operation: &'static str,
    berths: Vec<String>,
    strikes: Vec<Strike>,
    lasts: Duration,
}

#[derive(Debug, PartialEq)]
struct Strike {
    after: Duration,
    blow: Blow,
    targets: Vec<String>,
}

impl Round {
    /// At most one member loses its data. With more, waiting would be the right thing for the agents to do.
    pub fn draw(mut random: Rng, berths: Vec<String>) -> Self {
        let (operation, mut takes_data) = OPERATIONS[random.usize(..OPERATIONS.len())];
        let mut span = |most: Duration| most.mul_f64(random.f64());
        let (mut lasts, lulls) = (span(LONGEST_FAULT), [span(LONGEST_LULL), span(LONGEST_LULL)]);
        let mut strikes = Vec::new();
        for after in lulls.into_iter().take(random.usize(1..=2)) {
            let blows = Vec::from_iter(Blow::all().filter(|blow| !takes_data || !blow.destroys_data()));
            let blow = blows[random.usize(..blows.len())];
            takes_data |= blow.destroys_data();
            if blow == Blow::Spot {
                lasts = lasts.max(SPOT_NOTICE);
            }
            strikes.push(Strike { after, blow, targets: blow.draw_targets(&mut random.fork(), &berths) });
        }
        Self { operation, berths, strikes, lasts }
    }

    /// Tells what became of the operation. Under faults it may well be refused, or stop halfway.
    pub fn play(&self, lab: &Lab, tally: &mut Tally) -> String {
        let operation = lab.spawn(&Vec::from_iter(["berth"].into_iter().chain(self.operation.split(' '))));
        for Strike { after, blow, targets } in &self.strikes {
            std::thread::sleep(*after);
            tally.faults.count(blow.strike(lab, targets, &self.berths));
        }
        std::thread::sleep(self.lasts);
        lab.heal();
        let said = operation.wait();
        assert!(said.code != Some(BAD_USAGE), "`{}` is no valid command\n{}", said.command, said.stderr);
        tally.operations.count(said.succeeded());
        wait_whole(lab);
        let error = said.stderr.lines().rfind(|line| line.starts_with("error")).or(said.stderr.lines().last());
        if said.succeeded() { "succeeded".into() } else { format!("failed: {}", error.unwrap_or_default()) }
    }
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
        for Strike { after, blow, targets } in &self.strikes {
            write!(f, "; after {after:.1?} {blow} {}", targets.join(" "))?;
        }
        write!(f, "; heal after {:.1?}", self.lasts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(seed: u64) -> Vec<Round> {
        let (mut random, berths) = (Rng::with_seed(seed), Vec::from_iter((0..5).map(|n| format!("etcd-{n}"))));
        (0..300).map(|_| Round::draw(random.fork(), berths.clone())).collect()
    }

    #[test]
    fn a_seed_draws_every_fault_and_operation_and_never_takes_two_members_data() {
        let drawn = rounds(1);
        assert!(drawn == rounds(1) && drawn != rounds(2));
        for blow in Blow::all() {
            assert!(drawn.iter().flat_map(|round| &round.strikes).any(|strike| strike.blow == blow), "{blow}");
        }
        for (operation, takes_data) in OPERATIONS {
            let own = Vec::from_iter(drawn.iter().filter(|round| round.operation == operation));
            assert!(!own.is_empty(), "{operation}");
            for round in own {
                let losses = round.strikes.iter().filter(|it| it.blow.destroys_data()).map(|it| it.targets.len());
                assert!(losses.sum::<usize>() + usize::from(takes_data) <= 1, "{round}");
            }
        }
    }
}
