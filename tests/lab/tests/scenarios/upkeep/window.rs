//! The maintenance window.

use jiff::ToSpan;

use super::*;
use crate::planned::tag_size;
use crate::planned::witness::Witness;

/// Two hours long, from so many hours ahead, and in a zone that is not the hosts'.
fn window(hours: i64) -> String {
    let at = |hours: i64| (Timestamp::now() + (hours + 9).hours()).strftime("%H:%M");
    format!("maintenance.window = 'daily {}-{} Asia/Tokyo'", at(hours), at(hours + 2))
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_closed_window_holds_restarts_defragmentation_and_scale_in_but_no_repair() {
    let lab = setup().set("healing.size_steady_for", "1s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let (closed, open) = (window(3), window(-1));
    let upkeep = "etcd.quota = '1GiB'\nmaintenance.hold_scale_in = true\n\
                  maintenance.defrag_percent = 50\nmaintenance.defrag_min_gain = '4MiB'";
    fragment(&lab, before.leader());

    let everyone = lab.bystanders(&BERTHS);
    reload_all(&lab, &format!("{closed}\n{upkeep}"));
    wait_until_all_show(&lab, &BERTHS, "outside_window");
    lab.wait_status("both kinds of work to wait", |status| {
        status.mentions("a defragmentation waits for") && status.mentions("the changed config waits for")
    });
    lab.assert_untouched(&everyone);

    let (broken, others) = (before.followers()[0], lab.bystanders_besides(&[&before.followers()[0].name]));
    let killed = Timestamp::now();
    lab.on(&broken.name, "systemctl kill --signal=KILL berth-etcd").ok();
    logged_after(&lab, &broken.name, killed, "ready to serve client requests");
    lab.holds_for(A_WHILE, "nothing is defragmented", || stalls_in_turn(&lab).is_empty());
    lab.assert_untouched(&others);

    let witness = Witness::from_now();
    reload_all(&lab, &format!("{open}\n{upkeep}"));
    wait_for_quota(&lab, 1024 * MIB);
    lab.wait_until("every database to shrink", || all_are_small(&lab, &before));
    wait_at_rest(&lab);
    assert_each_once(stalls_of_all(&lab).into_iter().map(|stall| stall.berth).collect());
    witness.wait_for_outages(&lab, 2);
    // The repair has brought the new quota in.
    assert_eq!(witness.assert_took_turns(&lab).len(), 2);

    reload_all(&lab, &format!("{closed}\n{upkeep}"));
    tag_size(&lab, &lab.instance(before.berth("etcd-0").instance()).group.unwrap(), "1");
    let members = || lab.etcdctl(&["member", "list"]).stdout.lines().count();
    lab.wait_status("the scale-in to wait", |status| status.mentions("leaving the cluster waits for"));
    lab.holds_for(A_WHILE, "no member leaves", || members() == 3);
    reload_all(&lab, &format!("{open}\n{upkeep}"));
    lab.wait_until("two members to leave", || members() == 1);
    writer.finish();
}
