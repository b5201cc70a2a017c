//! A database that has reached its quota.

use super::*;

/// Writes values of 256 KiB under these keys until etcd refuses, and waits until the status tells of that.
fn fill(lab: &Lab, key: impl Fn(u32) -> String + Send) {
    let refusal = lab.with_etcd(lab.wait_healthy().leader().endpoint(), lab.patience, async move |client| {
        for number in 0..200 {
            client.put(key(number), vec![b'x'; 256 << 10], None).await?;
        }
        Ok(())
    });
    assert!(format!("{:#}", refusal.unwrap_err()).contains("database space exceeded"));
    lab.wait_status("the alarm", |status| {
        status.mentions("NOSPACE") && status.berths.iter().all(|it| it.role.is_some())
    });
}

fn has_alarm(lab: &Lab) -> bool {
    lab.etcdctl(&["alarm", "list"]).ok().contains("NOSPACE")
}

fn has_history(lab: &Lab, revision: i64) -> bool {
    lab.etcdctl(&["get", "/none", "--rev", &revision.to_string()]).succeeded()
}

#[test]
#[ignore = "long: tests/run --full"]
fn no_space_ends_by_compacting_where_that_helps_and_by_a_larger_quota_where_not() {
    let lab = setup().set("etcd.quota", "8MiB").up();
    let writer = lab.writer();
    fill(&lab, |_| "/history".to_owned());
    let snapshots = lab.object_keys().into_iter().filter(|key| key.ends_with(".zst")).count();
    lab.berth(&["backup", "now"]).ok();
    assert!(lab.object_keys().into_iter().filter(|key| key.ends_with(".zst")).count() > snapshots);

    let said = lab.berth(&["defrag", "--yes"]).failed();
    assert!(said.contains("history") && said.contains("--confirm"), "{said}");
    assert!(has_alarm(&lab) && has_history(&lab, 2));
    lab.berth(&["defrag", "--confirm", CLUSTER]).ok();
    assert!(!has_alarm(&lab) && !has_history(&lab, 2));
    writer.check_after(&[]);

    let revision = lab.state_at(lab.wait_healthy().leader().endpoint(), 0).revision;
    fill(&lab, |number| format!("live/{number}"));
    let said = lab.berth(&["defrag", "--confirm", CLUSTER]).failed();
    assert!(said.contains("etcd.quota") && has_alarm(&lab), "{said}");
    reload_all(&lab, "etcd.quota = '32MiB'");
    wait_for_quota(&lab, 32 * MIB);
    assert!(has_alarm(&lab));
    lab.berth(&["defrag", "--yes"]).ok();
    assert!(!has_alarm(&lab) && has_history(&lab, revision));
    stalls_in_turn(&lab);

    reload_all(&lab, "etcd.quota = '4MiB'");
    wait_until_all_show(&lab, &BERTHS, "quota_too_low");
    wait_for_quota(&lab, 32 * MIB);
    lab.wait_healthy();
    writer.finish();
}
