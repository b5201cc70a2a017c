//! `berth recover`.

use jiff::Timestamp;

use super::*;

const WAITING_LOSES_NOTHING: &str = "waiting loses nothing";

#[track_caller]
fn assert_ranks_above_the_backups(ranking: &str, volume: &str) {
    let rank = |source: &str| ranking.lines().position(|line| line.contains(source) && line.contains("revision"));
    assert!(rank(volume).zip(rank("backups")).is_some_and(|(volume, backups)| volume < backups), "{ranking}");
}

/// Each holder dies first, so that it can neither save nor report anything more.
fn lose_unreplaced(lab: &Lab, berths: &[&str]) {
    power_off_unreplaced(lab, berths);
    lab.fault(FaultKind::LoseVolume, berths);
}

#[test]
#[ignore = "long: tests/run --full"]
fn it_refuses_while_waiting_loses_nothing_and_then_saves_what_only_a_survivors_log_has() {
    // etcd then keeps in memory what it would otherwise put in its database within 100 ms.
    let lab = setup().set("etcd.extra_flags", r#"["--backend-batch-interval=1h"]"#).up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let (doomed, survivor) = (&BERTHS[..2], before.berth("etcd-2"));
    refused(&recover(&lab, &[]), &["has quorum"]);

    power_off_unreplaced(&lab, doomed);
    let status = lab.wait_status("quorum to be lost", |status| status.berth("etcd-2").waits_for("no quorum"));
    assert!(status.mentions("berth recover"), "{}", status.text);
    refused(&recover(&lab, &[]), &[WAITING_LOSES_NOTHING]);
    lab.fault(FaultKind::ZoneDown, &["a", "b"]);
    lab.resume_launches(None);
    refused(&recover(&lab, &[]), &[WAITING_LOSES_NOTHING]);
    lab.heal();
    let before = assert_back_whole(&lab, &before);
    assert_nothing_begun(&lab);
    writer.finish();
    lab.wait_for_backup(put(&lab, survivor, "/last", "backed-up"));

    // With one voter gone, the last write needs the survivor's log. No later one tells that log of its commit.
    lab.fault(FaultKind::ApiDown, &["s3"]);
    lose_unreplaced(&lab, &["etcd-0"]);
    lab.wait_until("the two to serve", || lab.serves(survivor.endpoint()));
    put(&lab, survivor, "/last", "only-in-the-log");
    let then = lab.state_at(survivor.endpoint(), 0);
    lose_unreplaced(&lab, &["etcd-1"]);
    lab.on("etcd-2", "systemctl kill --signal KILL berth berth-etcd").ok();
    let holds_it = |path: &str| lab.on("etcd-2", &format!("grep -qr only-in-the-log {VOLUME}/data/member/{path}"));
    assert!(holds_it("wal").succeeded() && !holds_it("snap").succeeded());
    lab.heal();
    lab.resume_launches(None);

    assert_ranks_above_the_backups(&told(&recover(&lab, &["--dry-run"])), survivor.volume.as_deref().unwrap());
    assert_nothing_begun(&lab);
    assert!(lab.catalog().highest_revision() < then.revision);
    recover(&lab, &[]).ok();
    for berth in &wait_reborn(&lab, &before, 2).berths {
        let now = lab.state_at(berth.endpoint(), 0);
        assert_eq!((now.keys, &berth.endpoint), (then.keys.clone(), &before.berth(&berth.name).endpoint));
        assert!(now.revision > then.revision);
    }
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_copy_from_an_ebs_snapshot_is_the_source_once_an_unreachable_berth_is_given_up() {
    let lab = setup().set("healing.fence_after", "4s").up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let [copied, _, unreachable] = BERTHS.map(|berth| before.berth(berth));
    lab.wait_for_backup(put(&lab, copied, "/source", "the-backups"));
    lab.fault(FaultKind::ApiDown, &["s3"]);
    put(&lab, copied, "/source", "the-copy");
    let made = lab.aws(
        "ec2",
        "CreateVolume",
        &[
            ("AvailabilityZone", copied.zone.as_deref().unwrap()),
            ("Size", "20"),
            ("SnapshotId", "snap-0123456789abcdef0"),
        ],
    );
    let copy = made.split("<volumeId>").nth(1).and_then(|rest| rest.split('<').next()).unwrap();
    writer.wait_for_more(20);
    lab.copy_volume("etcd-0", copy);
    put(&lab, unreachable, "/source", "given-up");
    lab.suspend_launches(None);
    lab.order(Order::PowerDownUnnoticed(unreachable.name.clone()));
    lose_unreplaced(&lab, &BERTHS[..2]);
    tag_as(&lab, copy, Some("etcd-0"));
    lab.heal();
    BERTHS[..2].iter().for_each(|berth| lab.resume_launches(Some(berth)));

    let unread = format!("{} has not been read", unreachable.volume.as_deref().unwrap());
    assert_says(&told(&recover(&lab, &["--dry-run"])), &[&unread]);
    let mut patient = lab.spawn(&["berth", "recover", "--confirm", CLUSTER]);
    lab.holds_for(A_WHILE * 2, "it waits for that volume", || patient.is_running());
    drop(patient);
    assert_nothing_begun(&lab);
    let output = told(&recover(&lab, &["--give-up", "etcd-2"]));
    assert_ranks_above_the_backups(&output, copy);
    assert_says(&output, &["TERMINATED", "warning: the cluster is degraded"]);
    assert_eq!(opening_state(&lab, copied).keys["/source"].value, "the-copy");
    assert!(writer.check_after(&[Kept::Prefix]).given_up > 0);
    let volume = lab.world().volumes.into_iter().find(|it| Some(&it.id) == unreachable.volume.as_ref()).unwrap();
    assert_eq!((&*volume.tags["berth:state"], volume.holder), ("superseded", None));
    assert_eq!(lab.instance(unreachable.instance()).state, "terminated");

    // Its next holder has only the tag to go by.
    let returned = Timestamp::now();
    lab.fault(FaultKind::ApiDown, &["s3"]);
    lab.resume_launches(None);
    let successor = lab.wait_for_new_holder("etcd-2", unreachable.instance());
    logged_after(&lab, &successor, returned, "as superseded, so its member starts only");
    lab.heal();
    let after = wait_reborn(&lab, &before, 2);
    assert!(said(&lab, &successor, "from its data").is_empty() && has_aside(&lab, &successor, "given-up"));
    assert_eq!(after.berth("etcd-0").volume.as_deref(), Some(copy));
    assert_eq!(writer.finish_after(&[Kept::Prefix]).members, 3);
}

#[test]
fn one_volume_is_enough_when_the_bucket_has_been_emptied_too() {
    let lab = setup().up();
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let (survivor, authorities) = (before.leader(), lab.objects(BUCKET, "lab/pki/"));
    writer.wait_for_more(20);
    // A member with quorum would put the record back.
    lab.fault(FaultKind::ApiDown, &["s3"]);
    let began = Timestamp::now();
    lose_unreplaced(&lab, &Vec::from_iter(before.followers().iter().map(|berth| &*berth.name)));
    logged_after(&lab, &survivor.name, began, "no quorum that this instance can reach");
    empty_the_bucket(&lab);
    lab.heal();
    lab.resume_launches(None);
    lab.wait_status("the survivor to report", |status| status.mentions(survivor.instance()));

    assert_says(&told(&recover(&lab, &[])), &["has no record", survivor.volume.as_deref().unwrap()]);
    wait_reborn(&lab, &before, 2);
    assert_eq!(lab.objects(BUCKET, "lab/pki/"), authorities);
    assert_eq!(writer.finish_after(&[Kept::All]).members, 3);
}
