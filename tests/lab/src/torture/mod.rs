//! `berth-lab torture`: random faults in the middle of random operations, under clients whose history is checked.

mod blow;
mod check;
mod clients;
mod footprint;
mod history;
mod round;
mod tally;

use std::time::{Duration, Instant};

use clap::Args;
use fastrand::Rng;

pub use self::check::{Violation, check};
pub use self::clients::Clients;
use self::footprint::Footprint;
pub use self::history::History;
use self::round::Round;
use self::tally::Tally;
use crate::harness::{Setup, must};
use crate::spec::{LabSpec, Template};

/// So that fencing, scaling and upgrades fit into a round, and pruning into a run. `--set` overrides them.
const HASTE: [(&str, &str); 14] = [
    ("backup.window", "3m"),
    ("backup.snapshot_interval", "1m"),
    ("backup.upkeep_interval", "20s"),
    ("backup.proof_interval", "1m"),
    ("disk.keep_aside", "0s"),
    ("healing.report_interval", "1s"),
    ("healing.fence_after", "8s"),
    ("healing.fence_interval", "0s"),
    ("healing.size_steady_for", "1s"),
    ("disk.probe_interval", "1s"),
    ("disk.probe_deadline", "5s"),
    ("maintenance.trial", "1s"),
    ("maintenance.defrag_pause", "0s"),
    ("upgrade.soak", "2s"),
];
/// A stack whose new instance was struck before it could signal waits this many seconds, and rolls back.
const UPDATE_TIMEOUT: &str = "120";
const ANSWERS_BETWEEN_ROUNDS: usize = 200;

#[derive(Args)]
pub struct Options {
    /// Decides the rounds and the clients' calls [default: any]
    #[arg(long)]
    seed: Option<u64>,
    /// Begin no new round after this long
    #[arg(long = "for", default_value = "5m", value_parser = berth_core::config::parse_duration, value_name = "DURATION")]
    span: Duration,
    #[command(flatten)]
    spec: LabSpec,
}

/// Panics as a scenario does.
pub fn run(options: &Options) {
    let (seed, mut spec) = (options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)), options.spec.clone());
    assert!(spec.cluster.members >= 3, "a sole member cannot outlast these faults; leave --members out");
    assert!(
        spec.cluster.template == Template::Cluster,
        "nobody would replace a pool's lost volume; leave --template out"
    );
    spec.cluster.set.splice(..0, HASTE.map(|(key, value)| (key.into(), value.into())));
    spec.cluster.parameter.insert(0, ("UpdateTimeout".into(), UPDATE_TIMEOUT.into()));
    println!("Seed {seed}.");

    let lab = Setup::from(spec).up();
    lab.let_signals_end();
    let (mut clients, mut random, began) = (Clients::start(&lab, seed), Rng::with_seed(seed), Instant::now());
    let (mut footprint, mut tally) = (Footprint::default(), Tally::default());
    while began.elapsed() < options.span {
        let round = Round::draw(random.fork(), lab.wait_healthy().berths.into_iter().map(|it| it.name).collect());
        println!("{:>5} s  {round}", began.elapsed().as_secs());
        let outcome = round.play(&lab, &mut tally);
        clients.wait_for_answers(&lab, ANSWERS_BETWEEN_ROUNDS);
        println!("{:>5} s  whole again; the command {outcome}", began.elapsed().as_secs());
        clients.export_backup(&lab);
        must(footprint.measure(&lab));
    }
    must(tally.check());

    let history = clients.finish(&lab);
    let violations = Vec::from_iter(check(&history).iter().map(ToString::to_string));
    assert!(violations.is_empty(), "seed {seed}: {}", violations.join("; "));
    let last = history.log.last().map_or(0, |change| change.revision);
    lab.assert_same_hashes(last);
    lab.wait_for_backup(last);
    lab.assert_exports(&format!("--to-revision {last}"), last);
    footprint::await_empty_aside(&lab);
    let (calls, answered) = (history.calls.len(), history.answered().count());
    println!(
        "Passed: {answered} of {calls} calls were answered, and the members and the backups agree on revision {last}."
    );
    println!("In epochs 1 to {}, {tally}.\n{footprint}", history.epochs);
}
