//! `berth-sim`: runs any number of seeds, or tells the story of one.

use std::io::{self, Write};
use std::num::NonZero;
use std::process::ExitCode;
use std::time::Instant;

use berth_sim::{Scenario, run_seeds};
use clap::Parser;

const PROGRESS_EVERY: u64 = 5000;

/// Runs Berth's planner against a simulated AWS and etcd, and checks its promises.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// How many seeds to run
    #[arg(long, value_name = "N", default_value_t = 1000)]
    seeds: u64,
    /// The first seed. From 1000000 on, each has a restore or a recovery, and from 2000000 on an upgrade
    #[arg(long, value_name = "S", default_value_t = 0)]
    from: u64,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Stop once this many seeds have failed
    #[arg(long, value_name = "N", default_value = "10")]
    stop_after: NonZero<usize>,
    /// Tell the story of this one seed
    #[arg(long, value_name = "S", conflicts_with_all = ["seeds", "from", "threads", "stop_after"])]
    seed: Option<u64>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let passed = match arguments.seed {
        Some(seed) => tell(seed),
        None => run(&arguments),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            if error.kind() != io::ErrorKind::BrokenPipe {
                eprintln!("cannot write the output: {error}");
            }
            ExitCode::FAILURE
        }
    }
}

fn tell(seed: u64) -> io::Result<bool> {
    let run = Scenario::draw(seed).tell(seed);
    let mut out = io::stdout().lock();
    write!(out, "{}", run.story)?;
    match &run.result {
        Ok(ending) => writeln!(out, "seed {seed} passes: {ending:?}")?,
        Err(_) => writeln!(out, "seed {seed} fails")?,
    }
    Ok(run.result.is_ok())
}

fn run(&Arguments { seeds, from, threads, stop_after, .. }: &Arguments) -> io::Result<bool> {
    let (began, range) = (Instant::now(), from..from.saturating_add(seeds));

    let batch = run_seeds(range, threads, stop_after.get(), |batch, seed, failure| {
        if let Some(failure) = failure {
            eprintln!("seed {seed}: {failure}");
        }
        if batch.runs.is_multiple_of(PROGRESS_EVERY) {
            eprintln!("{} seeds run, {} failed", batch.runs, batch.failures.len());
        }
    });
    let elapsed = began.elapsed().as_secs_f64();
    if let Some((seed, _)) = batch.failures.first() {
        tell(*seed)?;
    }
    let mut out = io::stdout().lock();
    write!(out, "{}", batch.tally)?;
    writeln!(out, "{} of {} seeds failed, in {elapsed:.1} s", batch.failures.len(), batch.runs)?;
    Ok(batch.failures.is_empty())
}
