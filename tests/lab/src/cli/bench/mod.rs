//! `berth-lab bench`: how fast the agent is, and what its backups cost.

mod backups;
mod chart;
mod figures;
mod fleet;
mod folding;
mod healing;
mod idle;
mod lone_etcd;
mod planned;
mod replacement;
mod restore;
mod roll;
mod scripted;
mod throughput;
mod upgrades;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use serde::Serialize;

use self::figures::Figures;
use self::healing::Event;
use self::throughput::Without;
use crate::harness::{Pacing, Setup, must};
use crate::spec::LabSpec;

/// A writer that shows short gaps.
const IMPATIENT: Pacing = Pacing { deadline: Duration::from_millis(100), interval: Duration::from_millis(10) };

#[derive(Args)]
pub struct Options {
    /// What to measure [default: all]
    #[arg(value_enum)]
    benchmarks: Vec<Benchmark>,
    /// Runs of each benchmark but backup-memory [default: 30 of backup-cost and overhead, 10 of the others]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1000))]
    runs: Option<u16>,
    /// Multiply the history that is folded, the database that is backed up or upgraded, the time under load or idle, and the fleet
    #[arg(long, default_value_t = 1.0, value_parser = scale, value_name = "FACTOR")]
    scale: f64,
    /// Print one JSON object for each benchmark
    #[arg(long)]
    json: bool,
    /// Draw where the time of `replacement` goes, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    spec: LabSpec,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Benchmark {
    /// After a power loss, from the agent's start on the replacement to a linearizable read through its member
    Failover,
    /// The same after a termination, when the replacement also waits for the old holder's shutdown
    Handover,
    /// The same from a free volume, beside a script that knows every answer and a model of kube-aws's sleeps
    Replacement,
    /// For how long a planned replacement has a member out, with a watch open on it, beside the same two
    Planned,
    /// The longest gap between acknowledged writes while all instances are replaced, beside restarts by hand
    Roll,
    /// From a holder's hang to its termination by its peers
    Fence,
    /// From the loss of a volume to a linearizable read through its berth's new member
    LostVolume,
    /// The longest gap between acknowledged writes while a 100 MB database goes from etcd 3.4 to 3.5
    Upgrade,
    /// How long writes stop when that upgrade is rolled back after its last member
    Rollback,
    /// Folding 200,000 revisions of 1 kB over 20,000 keys, beside their replay through a local etcd
    Fold,
    /// Folding ten times that history
    FoldTenfold,
    /// From the request to restore 1 GB and 200,000 revisions to the first write, beside etcd's own restore of the 1 GB
    Restore,
    /// The peak resident memory of the agent that backs up a 2 GB database, and of the export that folds it
    BackupMemory,
    /// The acknowledged writes that are lost when all instances and volumes are destroyed under load
    LostCluster,
    /// Write throughput with continuous backup and without
    BackupCost,
    /// Write throughput and latency with the agents and their backups, and with the agents stopped
    Overhead,
    /// The memory, CPU and calls to EC2 and Auto Scaling of an idle agent, with backups on
    Idle,
    /// By simulation: the throttling when 50 clusters lose a zone at once, and the calls of seven members against three
    Fleet,
}

/// One benchmark, as it was asked for.
struct Run<'a> {
    name: &'a str,
    runs: usize,
    options: &'a Options,
}

pub fn run(options: &Options) {
    let chosen = if options.benchmarks.is_empty() { Benchmark::value_variants() } else { &options.benchmarks };
    if let Some(path) = &options.chart {
        assert!(chosen.contains(&Benchmark::Replacement), "--chart draws the benchmark `replacement`; name that too");
        // Before the runs, whose figures a bad path would cost.
        let opened = File::options().create(true).append(true).open(path);
        must(opened.with_context(|| format!("cannot write the chart to {}", path.display())));
    }
    for &benchmark in chosen {
        let value = benchmark.to_possible_value().unwrap_or_default();
        let runs = options.runs.unwrap_or(match benchmark {
            Benchmark::BackupCost | Benchmark::Overhead => 30,
            _ => 10,
        });
        let run = &Run { name: value.get_name(), runs: runs.into(), options };
        let figures = match benchmark {
            Benchmark::Failover => healing::run(run, Event::Failover),
            Benchmark::Handover => healing::run(run, Event::Handover),
            Benchmark::Replacement => must(replacement::run(run)),
            Benchmark::Planned => must(planned::run(run)),
            Benchmark::Restore => must(restore::run(run)),
            Benchmark::Fleet => must(fleet::run(run)),
            Benchmark::Roll => roll::run(run),
            Benchmark::Fence => healing::run(run, Event::Fence),
            Benchmark::LostVolume => healing::run(run, Event::LostVolume),
            Benchmark::Upgrade => upgrades::upgrade(run),
            Benchmark::Rollback => upgrades::rollback(run),
            Benchmark::Fold => must(folding::beside_replay(run)),
            Benchmark::FoldTenfold => must(folding::tenfold(run)),
            Benchmark::BackupMemory => must(backups::memory(run)),
            Benchmark::LostCluster => backups::loss(run),
            Benchmark::BackupCost => must(throughput::compare(run, Without::Backups)),
            Benchmark::Overhead => must(throughput::compare(run, Without::Agents)),
            Benchmark::Idle => must(idle::run(run)),
        };
        if options.json {
            let mut object = figures.to_json();
            object["benchmark"] = serde_json::json!(benchmark);
            object["cloud"] = format!("{:?}", options.spec.cloud.cloud).to_lowercase().into();
            object["scale"] = options.scale.into();
            println!("{object}");
        } else {
            figures.print(run.name, &value.get_help().map(ToString::to_string).unwrap_or_default());
        }
    }
}

impl Run<'_> {
    fn setup(&self) -> Setup {
        Setup::from(self.options.spec.clone())
    }

    fn scaled(&self, count: u64) -> u64 {
        (count as f64 * self.options.scale).ceil() as u64
    }

    /// The agent's time, the floor's, and the baseline's if there is one.
    fn tell_beside<const N: usize>(&self, number: usize, times: [Duration; N]) {
        let named = ["", ", floor", ", baseline"].iter().zip(times);
        let line = String::from_iter(named.map(|(name, time)| format!("{name} {:.3} s", time.as_secs_f64())));
        eprintln!("{} {number}/{}:{line}", self.name, self.runs);
    }

    /// `measure` is told the run's number, from 1.
    fn samples(&self, mut measure: impl FnMut(usize) -> Duration) -> Vec<Duration> {
        let sample = |number| {
            let sample = measure(number);
            eprintln!("{} {number}/{}: {:.3} s", self.name, self.runs, sample.as_secs_f64());
            sample
        };
        (1..=self.runs).map(sample).collect()
    }
}

fn scale(text: &str) -> Result<f64> {
    text.parse().ok().filter(|scale| (0.001..=3.0).contains(scale)).context("give a number from 0.001 to 3")
}
