//! Growing and shrinking by the size tag, and retiring a pool's berth.

use super::witness::{Witness, assert_left_tidily};
use super::*;
use crate::checks::said;
use crate::deploy::deploy;

#[track_caller]
fn wait_for_size(lab: &Lab, members: usize) -> Status {
    lab.wait_status(&format!("a healthy cluster of {members}"), |status| {
        status.is_healthy() && status.berths.len() == members && status.with_role(Role::Leader).len() == 1
    })
}

#[track_caller]
fn scale(lab: &Lab, members: usize) -> Status {
    deploy(lab, &["--members", &members.to_string()]).ok();
    assert_eq!(lab.stack().status, "UPDATE_COMPLETE");
    wait_for_size(lab, members)
}

/// Asserts that the member was removed as a follower, and before its holder let go of anything.
#[track_caller]
fn assert_departed(lab: &Lab, witness: &Witness, seen_from: &str, leaver: &BerthStatus) {
    let removed = lab.wait_for(&format!("the journal to have {}'s removal", leaver.name), || {
        let memberships = witness.memberships(lab, seen_from);
        let last = memberships.iter().rposition(|it| it.voters.contains(leaver.member_id.as_ref().unwrap()))?;
        memberships.get(last + 1).map(|next| next.since)
    });
    assert!(calls_by(lab, leaver.instance(), "DetachVolume")[0].time.as_millisecond() >= removed.as_millisecond());
    let log = lab.journal_of(leaver.instance());
    let role = log.iter().rfind(|entry| entry.time < removed && entry.message.contains(" became ")).unwrap();
    assert!(!role.message.contains(" became leader "), "{} was removed while it led", leaver.name);
    lab.wait_until(&format!("{}'s volume to be tagged retired", leaver.name), || is_retired(lab, leaver));
}

fn is_retired(lab: &Lab, berth: &BerthStatus) -> bool {
    let volume = lab.world().volumes.into_iter().find(|it| Some(&it.id) == berth.volume.as_ref()).unwrap();
    volume.holder.is_none() && volume.tags["berth:state"] == "retired"
}

#[test]
#[ignore = "long: tests/run --full"]
fn three_to_five_to_three_to_one_to_three_restarts_no_member() {
    let _share = Share::for_members(5);
    let lab = setup().up();
    let (writer, witness) = (lab.writer(), Witness::from_now());
    let (three, one) = (lab.bystanders_besides(&[]), lab.bystanders(&["etcd-0"]));
    let observer = lab.holder("etcd-0").unwrap();

    let five = scale(&lab, 5);
    move_leadership(&lab, "etcd-4");
    scale(&lab, 3);
    lab.assert_untouched(&three);
    assert!(said(&lab, "etcd-3", "hand leadership").is_empty(), "leadership went from one leaver to another");
    move_leadership(&lab, "etcd-1");
    scale(&lab, 1);
    writer.wait_for_more(20);
    for leaver in &five.berths[1..] {
        assert_departed(&lab, &witness, &observer, leaver);
        assert_left_tidily(&lab, leaver.instance());
    }

    let hashes = || Vec::from_iter(five.berths[1..3].iter().map(|it| lab.hash_volume(it.volume.as_ref().unwrap())));
    let before = hashes();
    let again = scale(&lab, 3);
    for (old, new) in five.berths.iter().zip(&again.berths).skip(1) {
        assert!(new.volume != old.volume && new.member_id != old.member_id && is_retired(&lab, old), "{new:?}");
    }
    assert_eq!(hashes(), before);
    witness.assert_one_way_in(&lab, &observer);
    lab.assert_untouched(&one);
    assert_eq!(writer.finish().members, 3);
}

#[test]
#[ignore = "long: tests/run --full"]
fn three_to_seven_and_by_the_tag_alone_back_to_five() {
    let _share = Share::for_members(7);
    let lab = setup().up();
    let (writer, witness, three) = (lab.writer(), Witness::from_now(), lab.bystanders_besides(&[]));
    let observer = lab.holder("etcd-0").unwrap();
    let seven = scale(&lab, 7);
    assert_eq!(seven.json["failures_tolerated"], 3);
    witness.assert_one_way_in(&lab, &observer);
    lab.assert_untouched(&three);

    let (five, group) = (lab.bystanders_besides(&["etcd-5", "etcd-6"]), group_of(&lab, &observer));
    tag_size(&lab, &group, "5");
    wait_for_size(&lab, 5);
    for leaver in &seven.berths[5..] {
        lab.wait_until("the volume to be let go", || is_retired(&lab, leaver));
        assert_departed(&lab, &witness, &observer, leaver);
        lab.wait_for_log(leaver.instance(), "beyond the cluster's size of 5");
    }
    assert_eq!(lab.world().volumes.len(), 7);
    lab.assert_untouched(&five);
    assert_eq!(writer.finish().members, 5);
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_learner_whose_instance_dies_is_removed_by_the_next_newcomer_or_resumed_by_a_successor() {
    let _share = Share::for_members(5);
    let lab = setup().set("healing.learner_timeout", "3s").up();
    let (writer, witness, three) = (lab.writer(), Witness::from_now(), lab.bystanders_besides(&[]));
    let observer = lab.holder("etcd-0").unwrap();
    let newcomers = ["etcd-3", "etcd-4"];
    let member_of = |berth: &str| record(&lab)["berths"][berth]["member"].as_str().map(str::to_owned);
    let runs_learner = |berth: &str| member_of(berth).is_some() && lab.pid_of(berth, "berth-etcd").is_some();

    // Neither can catch up, so each stays a learner until it is killed.
    write_ballast(&lab, lab.wait_healthy().leader(), 40).unwrap();
    for berth in newcomers {
        lab.trouble(Trouble::SlowNetwork { berth: berth.into(), bytes_per_second: 50_000 });
    }
    lab.update_stack(&[("Members", "5")]);
    let first = lab.wait_for("a learner", || newcomers.into_iter().find(|berth| runs_learner(berth)));
    let second = newcomers[usize::from(first == newcomers[0])];
    let orphan = member_of(first).unwrap();
    lab.wait_for_log(second, &format!("learner {orphan} is joining first"));

    lab.suspend_launches(Some(first));
    lab.fault(FaultKind::PowerOff, &[first]);
    lab.wait_until("the second newcomer to take the orphan's place", || runs_learner(second));
    let (resumed, dead) = (member_of(second), lab.holder(second).unwrap());
    // Until etcd has synced its log there is nothing to resume, and the successor joins afresh.
    lab.wait_for_log(&dead, "starting local member");
    lab.fault(FaultKind::PowerOff, &[second]);
    lab.wait_for_new_holder(second, &dead);
    assert!(witness.memberships(&lab, &observer).iter().all(|membership| membership.voters.len() == 3));

    lab.heal();
    lab.wait_status("the second newcomer to vote", |status| status.json["voters_serving"] == 4);
    lab.resume_launches(Some(first));
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    let status = wait_for_size(&lab, 5);
    assert_eq!(status.berth(second).member_id, resumed);
    assert_ne!(status.berth(first).member_id, Some(orphan));
    witness.assert_one_way_in(&lab, &observer);
    lab.assert_untouched(&three);
    assert_eq!(writer.finish().members, 5);
}

#[test]
fn a_pools_retired_berth_stays_empty_until_it_is_given_a_new_volume() {
    let lab = setup().pool().up();
    let (writer, status, witness) = (lab.writer(), lab.wait_healthy(), Witness::from_now());
    let (leaver, observer) = (status.leader(), status.followers()[0].instance());
    let unconcerned = lab.bystanders_besides(&[&leaver.name]);

    lab.berth(&["member", "retire", &leaver.name, "--yes"]).ok();
    wait_for_size(&lab, 2);
    lab.wait_until("the volume to be let go", || is_retired(&lab, leaver));
    assert_departed(&lab, &witness, observer, leaver);

    assert!(lab.berth(&["roll", "--yes"]).failed().contains("neither of two voters"));

    // The record still knows, when a tool has stripped the tag.
    let volume = leaver.volume.clone().unwrap();
    let hash = lab.hash_volume(&volume);
    lab.order(Order::Tag { resource: volume.clone(), key: "berth:state".into(), value: None });
    terminate(&lab, [leaver]);
    let spare = wait_for_successor(&lab, leaver).id;
    lab.wait_for_log(&spare, "waiting: ");
    lab.holds_for(A_WHILE, "nothing is claimed", || calls_by(&lab, &spare, "AttachVolume").is_empty());

    let fresh = lab.create_volume(leaver.zone.as_ref().unwrap(), berth_tags(&leaver.name));
    let back = wait_for_size(&lab, 3).berth(&leaver.name).clone();
    assert_eq!((back.instance(), &back.volume, &back.endpoint), (&*spare, &Some(fresh), &leaver.endpoint));
    assert_ne!(back.member_id, leaver.member_id);
    assert_eq!(lab.hash_volume(&volume), hash);
    witness.assert_one_way_in(&lab, observer);
    lab.assert_untouched(&unconcerned);
    assert_eq!(writer.finish().members, 3);
}
