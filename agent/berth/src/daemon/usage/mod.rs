//! Measures the host and its member beside the loop, for `berth advise` and the status. It calls no AWS API and never
//! touches the volume, so it goes on when either hangs.

mod readings;

use std::sync::Arc;
use std::time::Duration;

use berth_core::advice::{History, RecentFsyncs, Sample};
use berth_core::model::UsageReport;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::aws::Metadata;
use crate::etcd::Members;
use crate::host::Paths;

/// The gap is as long as the measuring so far, within these, so that a new instance soon has something to show.
const FIRST_GAP: Duration = Duration::from_secs(5);
const GAP: Duration = Duration::from_mins(1);

/// It ends with its last receiver.
pub(super) fn watch(members: Arc<Members>, metadata: Metadata) -> watch::Receiver<UsageReport> {
    let architecture = Some(std::env::consts::ARCH.to_owned());
    let (sender, receiver) = watch::channel(UsageReport { architecture: architecture.clone(), ..Default::default() });
    tokio::spawn(async move {
        let (began, mut history, mut instance_type) = (Instant::now(), History::default(), None);
        let mut recent = RecentFsyncs::default();
        while !sender.is_closed() {
            sleep(began.elapsed().clamp(FIRST_GAP, GAP)).await;
            // Only a stopped instance can change its type.
            if instance_type.is_none() {
                instance_type = metadata.instance_type().await.ok();
            }
            let metrics = members.metrics().await;
            let (stat, memory) = (proc("stat"), readings::memory(&proc("meminfo")));
            match metrics {
                Ok(metrics) => {
                    let sample = Sample {
                        memory_used_bytes: memory.map(|(used, _)| used),
                        cpu: readings::cpu(&stat),
                        disk: readings::disk(
                            &proc("self/mountinfo"),
                            &Paths::default().mount_point(),
                            &proc("diskstats"),
                        ),
                        fsyncs: readings::fsyncs(&metrics),
                        db_bytes: readings::db_bytes(&metrics).unwrap_or_default(),
                    };
                    recent.add(sample.fsyncs.clone());
                    history.add(began.elapsed(), sample);
                }
                Err(_) => history.interrupt(),
            }
            sender.send_replace(UsageReport {
                instance_type: instance_type.clone(),
                architecture: architecture.clone(),
                cpus: readings::cpus(&stat),
                memory_bytes: memory.map(|(_, all)| all),
                recent_fsync_p99_micros: recent.p99_micros(),
                ..history.report()
            });
        }
    });
    receiver
}

/// The kernel makes these up from memory, so reading one does not block.
fn proc(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{name}")).unwrap_or_default()
}
