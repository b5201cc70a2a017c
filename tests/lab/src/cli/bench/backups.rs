//! What backups take in memory, and what they lose.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::{Client, Txn, TxnOp};
use futures::future::try_join_all;

use super::figures::mebibytes;
use super::throughput::load;
use super::{Figures, Run};
use crate::harness::{CLUSTER, FaultKind, Kept, Pacing};

const VALUE_SIZE: usize = 1024;
const DATABASE_SIZE: u64 = 2_000_000_000;
/// The most that etcd takes by default.
const PUTS_PER_TRANSACTION: usize = 128;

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
    lab.wait_for_backup(load(&lab, member.endpoint(), Duration::from_millis(100))?.revision);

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

/// Random, so that nothing is gained by compression.
pub fn value() -> Vec<u8> {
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
