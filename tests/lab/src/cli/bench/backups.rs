//! What backups take in memory and throughput, and what they lose.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, Txn, TxnOp};
use futures::future::try_join_all;

use super::figures::{mean_and_its_error, mebibytes, median};
use super::{Figures, Run};
use crate::harness::{CLUSTER, FaultKind, Kept, Lab, Pacing};

const VALUE_SIZE: usize = 1024;
const DATABASE_SIZE: u64 = 2_000_000_000;
/// The most that etcd takes by default.
const PUTS_PER_TRANSACTION: usize = 128;
const CLIENTS: u64 = 64;
const KEYS: u64 = 20_000;
/// Several segments long at this rate, and short beside the drift of a shared machine's speed.
const LOAD_MILLISECONDS: u64 = 4000;

/// Runs a command, and prints its peak resident KiB. That is never less than Python's own, about 10 MiB.
const PEAK_OF: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";

/// With one member, whose agent streams the log of the whole database and then takes its snapshot.
pub fn memory(run: &Run) -> Result<Figures> {
    let lab = run.setup().members(1).up();
    let member = lab.wait_healthy().leader().clone();
    let agent = lab.pid_of(&member.name, "berth");
    let (size, revision) =
        lab.with_etcd(member.endpoint(), lab.patience, async |client| fill(client, run.scaled(DATABASE_SIZE)).await)?;
    lab.wait_for_backup(revision);
    lab.berth(&["backup", "now"]).ok();
    // So that there is a log to fold.
    lab.wait_for_backup(load(&lab, Duration::from_millis(100))?.1);

    ensure!(lab.pid_of(&member.name, "berth") == agent, "the agent restarted, and its peak is lost");
    let script = format!("awk '/^VmHWM/ {{ print $2 }}' /proc/{}/status", agent.context("the agent does not run")?);
    let agent_peak: u64 = lab.on(&member.name, &script).ok().parse()?;

    let directory = tempfile::tempdir_in("/var/tmp")?;
    let (file, began) = (directory.path().join("export.db"), Instant::now());
    let export = ["python3", "-c", PEAK_OF, "berth", "backup", "export", &file.to_string_lossy()];
    let export_peak: u64 = lab.exec(&export).ok().parse()?;
    Ok(Figures::default()
        .with("export_seconds", began.elapsed().as_secs_f64())
        .with("database_mib", mebibytes(size))
        .with("exported_mib", mebibytes(file.metadata()?.len()))
        .with("agent_peak_mib", mebibytes(agent_peak << 10))
        .with("export_peak_mib", mebibytes(export_peak << 10)))
}

/// The instances die first, so that no agent can save what it still holds.
pub fn loss(run: &Run) -> Figures {
    let mut most_writes = 0;
    let samples = run.samples(|_| {
        let lab = run.setup().up();
        let berths = lab.wait_healthy().berths;
        let names = Vec::from_iter(berths.iter().map(|berth| berth.name.as_str()));
        let writer = lab.writer_with(Pacing { interval: Duration::from_millis(1), ..Pacing::default() });
        lab.wait_until("the log to be under way", || lab.catalog().segments().count() >= 2);
        lab.suspend_launches(None);
        // At any moment between two segments.
        std::thread::sleep(Duration::from_millis(fastrand::u64(..2000)));
        lab.fault(FaultKind::PowerOff, &names);
        lab.fault(FaultKind::LoseVolume, &names);
        lab.resume_launches(None);
        for berth in &berths {
            lab.wait_for_new_holder(&berth.name, berth.instance());
        }
        lab.berth(&["recover", "--confirm", CLUSTER]).ok();
        let verdict = writer.finish_after(&[Kept::Prefix]);
        most_writes = verdict.given_up.max(most_writes);
        verdict.given_up_span
    });
    Figures::of(samples).with("most_writes_lost", most_writes as f64)
}

/// Two clusters take turns under load, so that a machine whose speed drifts favours neither.
pub fn cost(run: &Run) -> Result<Figures> {
    let labs = ["true", "false"].map(|enabled| run.setup().set("backup.enabled", enabled).up());
    // A new cluster is proven at once, and then not for hours.
    labs[0].berth(&["backup", "verify"]).ok();
    let (span, mut rates) = (Duration::from_millis(run.scaled(LOAD_MILLISECONDS)), [Vec::new(), Vec::new()]);
    for lab in &labs {
        load(lab, span / 4)?;
    }
    for number in 1..=run.runs {
        for which in [number % 2, 1 - number % 2] {
            let (rate, revision) = load(&labs[which], span)?;
            rates[which].push(rate);
            if which == 0 {
                labs[0].wait_for_backup(revision);
            }
        }
        let [with, without] = rates.each_ref().map(|rates| rates[number - 1]);
        eprintln!("{} {number}/{}: {with:.0} writes/s with backup, {without:.0} without", run.name, run.runs);
    }
    ensure!(labs[1].catalog().segments().count() == 0, "the cluster without backups made some");
    let costs = Vec::from_iter(rates[0].iter().zip(&rates[1]).map(|(with, without)| 100.0 * (1.0 - with / without)));
    let (mean, error) = mean_and_its_error(&costs);
    Ok(Figures::default()
        .with("mean_cost_percent", mean)
        .with("standard_error_percent", error)
        .with("with_backup_writes_per_second", median(&rates[0]))
        .with("without_backup_writes_per_second", median(&rates[1]))
        .with("median_cost_percent", median(&costs))
        .with("least_cost_percent", costs.iter().copied().fold(f64::INFINITY, f64::min))
        .with("worst_cost_percent", costs.iter().copied().fold(f64::NEG_INFINITY, f64::max)))
}

/// Random, so that nothing is gained by compression.
fn value() -> Vec<u8> {
    let mut value = vec![0; VALUE_SIZE];
    fastrand::fill(&mut value);
    value
}

/// Adds keys until the database has `size` bytes. Returns its size and revision.
pub async fn fill(client: &mut Client, size: u64) -> Result<(u64, i64), etcd_client::Error> {
    let mut keys = (0_u64..).map(|number| format!("/bench/fill/{number:09}"));
    loop {
        let status = client.status().await?;
        if status.db_size() as u64 >= size {
            return Ok((status.db_size() as u64, status.header().map_or(0, |header| header.revision())));
        }
        let transactions = (0..8).map(|_| {
            let puts = keys.by_ref().take(PUTS_PER_TRANSACTION).map(|key| TxnOp::put(key, value(), None));
            let (mut client, transaction) = (client.kv_client(), Txn::new().and_then(Vec::from_iter(puts)));
            async move { client.txn(transaction).await }
        });
        try_join_all(transactions).await?;
    }
}

/// Writes to the leader as fast as it answers. Returns the writes per second, and the last revision.
fn load(lab: &Lab, span: Duration) -> Result<(f64, i64)> {
    lab.with_etcd(lab.wait_healthy().leader().endpoint(), lab.patience, async |client| {
        client.status().await?;
        let (writes, revision, began) = (&Cell::new(0_u32), &Cell::new(0), Instant::now());
        let clients = (0..CLIENTS).map(|_| client.kv_client()).map(|mut client| async move {
            while began.elapsed() < span {
                let reply = client.put(format!("/bench/load/{:06}", fastrand::u64(..KEYS)), value(), None).await?;
                revision.set(reply.header().map_or(0, |header| header.revision()).max(revision.get()));
                writes.set(writes.get() + 1);
            }
            Ok::<_, etcd_client::Error>(())
        });
        try_join_all(clients).await?;
        Ok((f64::from(writes.get()) / began.elapsed().as_secs_f64(), revision.get()))
    })
}
