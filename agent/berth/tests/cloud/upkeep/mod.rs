//! `berth upgrade`, `berth defrag` and `berth config retry`. The tests play the agents.

mod defrag;
mod rollback;
mod settings;
mod upgrade;

use std::time::Duration;

use berth_core::etcd::EtcdVersion;
use berth_core::model::{BackupReport, Reason, Report, Stored, UpkeepReport};
use berth_core::record::{Answer, Change, Rehearsal, Stage, VersionChange, Versions};
use jiff::Timestamp;

use crate::fake::Fake;
use crate::scene::{Ran, berth, founded, report, until};

const MIB: u64 = 1 << 20;
const OLD: EtcdVersion = EtcdVersion::new(3, 4, 45);
const NEW: EtcdVersion = EtcdVersion::new(3, 5, 30);

/// That of an agent which knows upgrades. Its member runs `etcd`, as its config wants, with 10 of 60 MiB in use.
fn running(number: u8, etcd: EtcdVersion) -> Report {
    let upkeep = UpkeepReport {
        wanted_etcd: Some(etcd),
        kept_etcd: vec![OLD, etcd],
        quota: Some(64 * MIB),
        db_used_bytes: Some(10 * MIB),
        ..UpkeepReport::default()
    };
    let backup = BackupReport { enabled: true, ..BackupReport::default() };
    let mut report = Report { upkeep: Some(upkeep), backup: Some(backup), free_bytes: Some(1 << 30), ..report(number) };
    report.member.iter_mut().for_each(|own| (own.etcd, own.db_bytes, own.revision) = (etcd, 60 * MIB, 700));
    report
}

fn upkeep(report: &mut Report) -> &mut UpkeepReport {
    report.upkeep.as_mut().unwrap()
}

fn notice(code: &str) -> Vec<Reason> {
    vec![Reason { code: code.into(), message: format!("because of {code}") }]
}

impl Fake {
    async fn on(etcd: EtcdVersion) -> Self {
        let fake = Self::start().await;
        fake.start_over(etcd);
        fake
    }

    fn start_over(&self, etcd: EtcdVersion) {
        self.put("lab/record.json", founded().encode());
        self.settle(etcd);
    }

    fn settle(&self, etcd: EtcdVersion) {
        (0..3).for_each(|number| self.publish(&running(number, etcd)));
        self.step(VersionChange::Settle(etcd));
    }

    fn step(&self, change: VersionChange) {
        self.change(Change::Versions(change));
    }

    fn versions(&self) -> Versions {
        self.record().etcd.unwrap()
    }

    /// Every member but etcd-2 has taken `to`, which every config wants.
    fn soak(&self, to: EtcdVersion) {
        let mut last = running(2, self.versions().settled);
        upkeep(&mut last).wanted_etcd = Some(to);
        [running(0, to), running(1, to), last].iter().for_each(|report| self.publish(report));
        self.step(VersionChange::Begin { id: "upgrade".into(), to, at: Timestamp::now() });
        self.step(VersionChange::Enter(Stage::Soaking { until: Timestamp::MAX }));
    }

    /// Waits for a rehearsal, and answers it.
    async fn rehearse(&self, failure: Option<&str>) -> Rehearsal {
        let asked = until(|| self.versions().rehearsal.filter(|it| it.answer.is_none())).await;
        let answer = failure.map_or(Answer::Done { revision: 700 }, |why| Answer::Failed { why: why.into() });
        // Long ago, so that no later command makes do with it.
        let (id, at) = (asked.id.clone(), Timestamp::UNIX_EPOCH);
        self.step(VersionChange::Rehearsed { id, answer, took_ms: Some(20_000), at });
        asked
    }

    /// Runs a command while every holder goes on reporting, as `change` has it.
    async fn among_agents(&self, arguments: &str, change: impl Fn(u8, &mut Report)) -> Ran {
        let publish = |number| {
            let mut report = running(number, NEW);
            change(number, &mut report);
            self.publish(&report);
        };
        (0..3).for_each(publish);
        let agents = async {
            loop {
                tokio::time::sleep(Duration::from_millis(100)).await;
                (0..3).for_each(publish);
            }
        };
        tokio::select! {
            ran = self.berth(arguments) => ran,
            () = agents => unreachable!(),
        }
    }
}

#[tokio::test]
async fn what_an_older_agent_would_never_do_is_refused() {
    let fake = Fake::on(NEW).await;
    fake.publish(&report(2));
    let before = fake.record();
    for command in [
        "defrag",
        "upgrade check 3.4",
        "upgrade finish",
        "upgrade rollback",
        "upgrade switch 3.4",
        "upgrade allow 3.6.14",
    ] {
        fake.berth(&format!("{command} --yes")).await.says(1, "needs a newer agent than etcd-2's holder i-2 runs");
    }
    fake.berth("upgrade status").await.says(0, "etcd 3.5.30, and no upgrade is under way");
    fake.berth("defrag --yes --cluster other").await.says(1, "has no record");
    assert_eq!(fake.record(), before);
}
