//! Power losses and shutdowns.

use berth_lab::harness::*;
use jiff::Timestamp;

use crate::checks::*;

fn power_off_all(lab: &Lab, before: &Status) {
    lab.fault(FaultKind::PowerOff, &BERTHS);
    for berth in &before.berths {
        lab.wait_for_new_holder(&berth.name, berth.instance());
    }
}

fn comes_back_whole_with_and_without_s3(setup: Setup) {
    let lab = setup.up();
    let writer = lab.writer();
    let before = lab.wait_healthy();
    writer.wait_for_more(20);
    power_off_all(&lab, &before);
    let before = assert_back_whole(&lab, &before);

    writer.wait_for_more(20);
    lab.fault(FaultKind::ApiDown, &["s3"]);
    power_off_all(&lab, &before);
    for berth in &before.berths {
        lab.wait_until(&format!("{} to serve without S3", berth.name), || lab.serves(berth.endpoint()));
    }
    writer.wait_for_more(20);
    lab.heal();
    assert_back_whole(&lab, &before);
    writer.finish();
}

#[test]
fn a_cluster_that_loses_every_instance_at_once_comes_back_whole() {
    comes_back_whole_with_and_without_s3(Setup::new());
}

#[test]
fn so_does_a_pool_with_elastic_ips() {
    comes_back_whole_with_and_without_s3(Setup::new().pool().address(Address::Eip));
}

#[test]
fn so_does_a_cluster_with_names_on_xfs() {
    comes_back_whole_with_and_without_s3(Setup::new().address(Address::Dns).set("disk.filesystem", "xfs"));
}

#[test]
fn a_shutdown_moves_leadership_and_stops_etcd_cleanly() {
    let lab = Setup::new().up();
    let writer = lab.writer();
    let before = lab.wait_healthy();

    // An election may come between the look and the reboot.
    let handed = (0..2).find_map(|_| {
        let (leader, began) = (lab.wait_healthy().leader().instance().to_owned(), Timestamp::now());
        reboot(&lab, &leader);
        assert_back_whole(&lab, &before);
        said(&lab, &leader, "done: hand leadership to").iter().any(|it| it.time > began).then_some((leader, began))
    });
    let (leader, began) = handed.as_ref().map(|(leader, began)| (leader.as_str(), *began)).expect("nobody handed over");
    let steps = ["hand leadership to", "stop etcd", "unmount the volume", "check and mount", "start etcd"];
    let times = steps.map(|step| logged_after(&lab, leader, began, &format!("done: {step}")).time);
    assert!(times.is_sorted(), "{steps:?} came at {times:?}");
    assert!(said(&lab, leader, "unclean stop").is_empty());
    writer.finish();
}

#[test]
fn holders_that_all_lose_power_come_back_with_every_aws_api_down() {
    let lab = Setup::new().up();
    let writer = lab.writer();
    let before = lab.wait_healthy();
    writer.wait_for_more(20);

    lab.fault(FaultKind::ApiDown, &SERVICES);
    BERTHS.into_iter().for_each(|berth| lab.order(Order::PowerCycle(berth.into())));
    for berth in &before.berths {
        lab.wait_for_log(berth.instance(), "done: check the data after an unclean stop");
        lab.wait_until(&format!("{} to serve", berth.name), || lab.serves(berth.endpoint()));
    }
    lab.heal();
    assert_back_whole(&lab, &before);
    writer.finish();
}
