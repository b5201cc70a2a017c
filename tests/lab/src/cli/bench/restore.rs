//! A restore of a large snapshot and a long log, beside etcd's own restore of the snapshot alone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::backups::fill;
use super::figures::{mebibytes, median_seconds};
use super::throughput::load;
use super::{Figures, Run};
use crate::harness::{BUCKET, CLUSTER, Lab};

const DATABASE_SIZE: u64 = 1_000_000_000;
const REVISIONS: u64 = 200_000;
const WRITE_DEADLINE: Duration = Duration::from_secs(2);
const WRITE_PAUSE: Duration = Duration::from_millis(100);

/// Prints the milliseconds from the download's start to the first write. It runs on the client host.
const FLOOR: &str = r#"
set -o pipefail
programs=$(dirname "$(realpath "$(command -v etcdctl)")")
plain() { env -i ETCDCTL_API=3 "$programs/$@"; }
cd "$(mktemp -d -p "$PLACE")"
trap 'kill -9 $!; rm -r "$PWD"' EXIT
began=$(date +%s%3N)
curl -fsS --aws-sigv4 "aws:amz:$AWS_REGION:s3" --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$AWS_ENDPOINT_URL/$OBJECT" | zstd -qd -o snapshot
plain "$([ -e "$programs/etcdutl" ] && echo etcdutl || echo etcdctl)" snapshot restore snapshot --data-dir data &>/dev/null
env -i "$programs/etcd" --data-dir data --quota-backend-bytes 8589934592 2>/dev/null &
until (: </dev/tcp/127.0.0.1/2379) 2>/dev/null; do kill -0 $!; sleep 0.02; done
plain etcdctl --command-timeout 5m --dial-timeout 5m put first write >/dev/null
echo $(($(date +%s%3N) - began))
"#;

pub fn run(run: &Run) -> Result<Figures> {
    // A proof is then skipped, and so never shares the machine with a run.
    let lab = run.setup().set("backup.proof_memory", "16MiB").up();
    let leader = lab.wait_healthy().leader().clone();
    let (size, filled) =
        lab.with_etcd(leader.endpoint(), lab.patience, async |client| fill(client, run.scaled(DATABASE_SIZE)).await)?;
    lab.berth(&["backup", "now"]).ok();
    let mut revision = filled;
    while revision < filled + run.scaled(REVISIONS) as i64 {
        revision = load(&lab, leader.endpoint(), Duration::from_millis(200))?.revision;
    }
    lab.wait_for_backup(revision);
    let snapshot = lab.catalog().newest()?.snapshot.name;
    ensure!(snapshot.upper == filled, "a later snapshot has shortened the log");

    let place = if run.options.spec.cloud.volumes_in_memory { "/dev/shm" } else { "/var/tmp" };
    let (mut floor, mut agent, mut staging) = (Vec::new(), Vec::new(), Vec::new());
    for number in 1..=run.runs {
        let script = format!("PLACE={place} OBJECT={BUCKET}/{CLUSTER}/backups/{snapshot}{FLOOR}");
        floor.push(Duration::from_millis(lab.sh(&script).ok().parse()?));
        agent.push(restore(&lab, revision)?);
        staging.push(last_staging(&lab)?);
        run.tell_beside(number, [agent[number - 1], floor[number - 1]]);
        come_to_rest(&lab);
    }
    Ok(Figures::beside(agent, &floor, None)
        .with("staging_seconds", median_seconds(&staging))
        .with("snapshot_mib", mebibytes(size))
        .with("revisions", (revision - filled) as f64))
}

fn restore(lab: &Lab, revision: i64) -> Result<Duration> {
    let berths = lab.wait_healthy().berths;
    let write = |endpoint| {
        let reply = lab.with_etcd(endpoint, WRITE_DEADLINE, async |client| client.put("first", "write", None).await);
        reply.ok()?.header().map(|header| header.cluster_id())
    };
    let (old, epoch) =
        (write(berths[0].endpoint()).context("the cluster takes no write")?, lab.record()["epoch"].take());
    let began = Instant::now();
    let mut command = lab.spawn(&["berth", "restore", "--to-revision", &revision.to_string(), "--confirm", CLUSTER]);
    let is_open = || lab.record()["epoch"] != epoch;
    let is_served = || berths.iter().any(|berth| write(berth.endpoint()).is_some_and(|new| new != old));
    let took = loop {
        let has_ended = !command.is_running();
        if is_open() && is_served() {
            break Some(began.elapsed());
        } else if has_ended {
            break None;
        }
        std::thread::sleep(WRITE_PAUSE);
    };
    command.wait().ok();
    took.context("the new epoch takes no write")
}

/// The download, the fold and etcd's verdict on it, through all of which the old epoch serves.
fn last_staging(lab: &Lab) -> Result<Duration> {
    let journal = lab.journal();
    let last = |text| journal.iter().rfind(|it| it.message.contains(text)).context(text).map(|it| it.time);
    let (began, ended) = (last("done: record that the new epoch is prepared")?, last("done: verify the backup")?);
    Ok(ended.duration_since(began).unsigned_abs())
}

/// The next run must not share the machine with the new epoch's first snapshot, or find the volumes full.
fn come_to_rest(lab: &Lab) {
    let epoch = lab.record()["epoch"]["number"].as_u64();
    lab.wait_until("the epoch's first snapshot", || {
        lab.catalog().newest().is_ok_and(|it| Some(it.point.epoch.number) == epoch)
    });
    for berth in lab.wait_healthy().berths {
        lab.on(&berth.name, "rm -rf /var/lib/berth/volume/aside/*").ok();
    }
}
