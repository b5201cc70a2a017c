//! A stack that is created over what an earlier one left.

use std::collections::BTreeMap;

use super::*;
use crate::deploy::deploy;

const COPY: &str = "berth-lab-copy";
const ELSEWHERE: &str = "us-east-2";

type Objects = BTreeMap<String, Vec<u8>>;

/// A lab is one region. So the copy's objects go from one lab to the bucket of another, which has nothing else.
#[test]
#[ignore = "long: tests/run --full"]
fn a_stack_in_another_region_starts_from_the_buckets_copy_when_asked() {
    let lab = setup().members(1).parameter("BackupCopyBucket", COPY).parameter("BackupCopyRegion", ELSEWHERE).empty();
    lab.order(Order::CreateBucket { name: COPY.into(), region: ELSEWHERE.into() });
    lab.create_stack();
    let before = lab.wait_healthy();
    lab.writer().finish();
    let then = lab.state_at(before.leader().endpoint(), 0);
    lab.wait_status("the copy to catch up", |it| it.json["backup"]["copy_revision"].as_i64() >= Some(then.revision));
    let copy = lab.objects(COPY, "");
    assert!(copy.keys().all(|key| key.starts_with("lab/backups/")), "{:?}", copy.keys());
    drop(lab);

    asked_before_the_stack(&copy, &then);
    asked_while_the_stack_waits(&copy, &then);
}

fn elsewhere(setup: Setup, copy: &Objects) -> Lab {
    let lab = setup.region(ELSEWHERE).empty();
    copy.iter().for_each(|(key, bytes)| lab.put_object(key, bytes));
    lab
}

#[track_caller]
fn assert_goes_on_from(lab: &Lab, then: &State, voters: usize) {
    let after = lab.wait_status("every voter", |status| status.is_healthy() && status.json["voters"] == voters);
    assert_eq!(after.json["epoch"], 2);
    for berth in &after.berths {
        let now = lab.state_at(berth.endpoint(), 0);
        assert!(now.keys == then.keys && now.revision > then.revision && now.cluster != then.cluster);
    }
    lab.wait_for_backup(put(lab, &after.berths[0], "/backed-up", "here"));
}

fn asked_before_the_stack(copy: &Objects, then: &State) {
    let lab = elsewhere(setup(), copy);
    let subnet = lab.world().zones[0].subnet.clone();
    let flags = ["--stack", STACK, "--subnets", &subnet, "--members", "1", "--etcd", "image", "--agent", "image"];
    assert_says(&deploy(&lab, &flags).failed(), &["berth recover", "--no-wait"]);
    recover(&lab, &["--no-wait"]).ok();
    deploy(&lab, &flags).ok();
    assert_goes_on_from(&lab, then, 1);
}

fn asked_while_the_stack_waits(copy: &Objects, then: &State) {
    // The first cluster may be alive and well, so even this setting starts nothing.
    let lab = elsewhere(setup().set("recovery.automatic", "true"), copy);
    lab.create_stack();
    let first = wait_for_newcomer(&lab, &[]);
    assert_says(&wait_for_reason(&lab, &first, "record_missing"), &["berth recover"]);
    lab.holds_for(A_WHILE, "nothing is founded", || lab.object("lab/record.json").is_none());

    assert_says(&told(&recover(&lab, &[])), &[&format!("revision {}", then.revision)]);
    assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");
    assert_goes_on_from(&lab, then, 3);
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_stack_over_retained_volumes_with_new_addresses_loses_nothing_unasked() {
    let lab = setup().up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    writer.wait_for_more(20);
    lab.berth(&["destroy", "--confirm", CLUSTER]).ok();
    deploy(&lab, &["--agent", "image"]).ok();
    assert_eq!(lab.stack().status, "CREATE_COMPLETE");

    let after = lab.wait_healthy();
    for old in &before.berths {
        let new = after.berth(&old.name);
        assert!(new.volume == old.volume && new.endpoint != old.endpoint, "{old:?} became {new:?}");
    }
    wait_reborn(&lab, &before, 2);
    assert_eq!(writer.finish_after(&[Kept::All]).members, 3);
}
