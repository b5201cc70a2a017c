//! When a follower's agent writes the backups. etcd outlives its agent, so a member may lead for hours with none.

use std::collections::BTreeSet;

use berth_core::model::{MemberReport, Report, Role};
use berth_core::plan::Serving;
use berth_core::status::AgedReport;
use tokio::time::sleep;

use super::Backups;

const REPORTS_PER_LOOK: u32 = 3;
/// One may fall between two leaders.
const LOOKS_IN_A_ROW: u32 = 2;
/// A writer with trouble that is no further behind than this still does the job.
const LAG_SECONDS_MAX: i64 = 30;

impl Backups {
    pub(super) async fn until_needed(&self, me: &Serving) {
        let mut looks = 0;
        while looks < LOOKS_IN_A_ROW {
            looks = if self.look(me).await == Some(true) { looks + 1 } else { 0 };
        }
    }

    pub(super) async fn until_relieved(&self, me: &Serving) {
        while self.look(me).await != Some(false) {}
    }

    async fn look(&self, me: &Serving) -> Option<bool> {
        sleep(self.config.healing.report_interval * REPORTS_PER_LOOK).await;
        Some(is_needed(me, &self.bucket.list_reports().await.ok()?.aged(&BTreeSet::new())))
    }
}

/// Whether the leader's agent fails at the job, and no follower with a lower number could do it.
fn is_needed(me: &Serving, reports: &[AgedReport]) -> bool {
    let serves = |member: &&MemberReport| member.serving && member.cluster_id == me.cluster_id;
    !reports.iter().filter(|aged| aged.is_fresh()).any(|AgedReport { report, .. }| {
        let is_able = report.backup.as_ref().is_some_and(|backup| backup.enabled);
        match report.member.as_ref().filter(serves).map(|member| member.role) {
            Some(Role::Leader) => keeps_up(report),
            Some(Role::Follower) => is_able && report.berth.is_some_and(|berth| berth < me.berth),
            _ => false,
        }
    })
}

fn keeps_up(report: &Report) -> bool {
    report.backup.as_ref().and_then(|backup| backup.writer.as_ref()).is_some_and(|writer| {
        let lag = writer.complete_until.map(|until| report.written.duration_since(until).as_secs());
        writer.trouble.is_none() || lag.is_some_and(|lag| lag <= LAG_SECONDS_MAX)
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use berth_core::etcd::EtcdVersion;
    use berth_core::model::{ClusterId, Epoch, MemberId, Stored};
    use serde_json::{Value, json};

    use super::*;

    fn aged(berth: &str, role: &str, backup: Value, age: u64) -> AgedReport {
        let member = json!({ "id": "1", "cluster_id": "1", "role": role, "serving": true, "etcd": "3.5.30",
            "revision": 1, "applied_index": 1, "db_bytes": 1 });
        let report = json!({ "format": 1, "instance": "i", "zone": "a", "agent_version": "0.1.0", "interval_ms": 5000,
            "written": "2026-01-01T00:10:00Z", "wants": [], "leaving": false, "peers": [], "notices": [],
            "berth": berth, "member": member, "backup": backup });
        let report = Report::decode(report.to_string().as_bytes()).unwrap().into();
        AgedReport { report, age: Duration::from_secs(age), predates_wait: false }
    }

    #[test]
    fn the_lowest_able_follower_stands_in_for_a_leader_that_is_silent_old_or_failing() {
        let me = Serving {
            berth: "etcd-1".parse().unwrap(),
            member: MemberId(1),
            leads: false,
            voters: 3,
            identity: "a".into(),
            epoch: Epoch { number: 1, token: "a".into() },
            cluster_id: ClusterId(1),
            etcd: EtcdVersion::new(3, 5, 30),
        };
        let (able, writing) = (json!({ "enabled": true }), json!({ "enabled": true, "writer": {} }));
        let failing =
            |until| json!({ "writer": { "trouble": { "code": "", "message": "" }, "complete_until": until } });
        for (other, expected) in [
            (aged("etcd-2", "leader", writing.clone(), 1), false),
            (aged("etcd-2", "leader", writing, 600), true),
            (aged("etcd-2", "leader", Value::Null, 1), true),
            (aged("etcd-2", "leader", failing("2026-01-01T00:09:55Z"), 1), false),
            (aged("etcd-2", "leader", failing("2026-01-01T00:05:00Z"), 1), true),
            (aged("etcd-0", "follower", able.clone(), 1), false),
            (aged("etcd-0", "follower", Value::Null, 1), true),
            (aged("etcd-2", "follower", able, 1), true),
        ] {
            assert_eq!(is_needed(&me, std::slice::from_ref(&other)), expected, "{:?}", other.report);
        }
    }
}
