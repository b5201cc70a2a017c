//! One holder for each volume, and one volume for each holder, whatever EC2 says and however slow it is.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use berth_lab::harness::*;
use jiff::Timestamp;

use crate::checks::*;
use crate::first_boot::{deadly_image, killer_said};

/// No instance has two volumes, and no address is with another instance than its volume.
fn is_orderly(world: &World) -> bool {
    let holders = Vec::from_iter(world.volumes.iter().filter_map(|volume| volume.holder.as_ref()));
    let follows = |address: &AddressView| {
        let own = world.volumes.iter().find(|volume| volume.tags["berth:name"] == address.tags["berth:name"]);
        address.holder.is_none() || address.holder == own.unwrap().holder
    };
    BTreeSet::from_iter(&holders).len() == holders.len() && world.addresses.iter().all(follows)
}

#[track_caller]
fn watch_creation(lab: &Lab) {
    lab.wait_until("the stack to complete", || {
        let world = lab.world();
        assert!(is_orderly(&world), "{world:#?}");
        world.stack.is_some_and(|stack| !stack.in_progress())
    });
    assert_eq!(lab.stack().status, "CREATE_COMPLETE");
}

/// Lets four agents loose on a pool of three berths at the same moment, and returns the one that gets none.
fn race(lab: &Lab) -> String {
    // Every agent sees every volume as free until its own attach has been answered.
    lab.inject(CallFault::new(Service::Ec2, Failure::Stale(Duration::from_secs(5))).action("DescribeVolumes"));
    lab.create_stack();
    lab.wait_until("three instances", || lab.running().len() == 3);
    lab.launch(Launch { zone: "a".into(), ..Launch::default() });
    lab.wait_until("a fourth instance", || lab.running().len() == 4);
    let racers = lab.running();
    for racer in &racers {
        lab.wait_until("the racer to boot", || lab.on(&racer.id, "test -e /run/gate").succeeded());
    }
    racers.iter().for_each(|racer| open_gate(lab, &racer.id));

    watch_creation(lab);
    lab.heal();

    let status = lab.wait_healthy();
    let holds_none = |racer: &InstanceView| status.berths.iter().all(|berth| berth.instance() != racer.id);
    let spare = racers.into_iter().find(holds_none).unwrap().id;
    wait_for_reason(lab, &spare, "spare");
    assert!(signals_of(lab, &spare).is_empty());
    assert!(calls_by(lab, &spare, "AttachNetworkInterface").is_empty());
    spare
}

fn pool_in_one_zone() -> Lab {
    Setup::new().pool().zones(1).parameter("ExtraUserData", GATE).empty()
}

#[test]
fn four_instances_race_for_three_volumes_and_the_fourth_takes_over_from_a_dead_holder() {
    let lab = pool_in_one_zone();
    let writer = lab.writer();
    let spare = race(&lab);
    let lost = |call: &Call| call.action == "AttachVolume" && call.error.as_deref() == Some("VolumeInUse");
    assert!(lab.calls().iter().any(lost), "nobody lost a race");

    let before = lab.wait_healthy();
    let leader = before.leader();
    lab.suspend_launches(None);
    lab.fault(FaultKind::PowerOff, &[&leader.name]);
    assert_eq!(lab.wait_for_new_holder(&leader.name, leader.instance()), spare);
    assert_back_whole(&lab, &before);
    assert!(is_orderly(&lab.world()));
    writer.finish();
}

#[test]
fn racers_that_are_killed_between_steps_still_take_one_berth_each() {
    let lab = pool_in_one_zone();
    lab.define_image(DEFAULT_IMAGE, deadly_image());
    let writer = lab.writer();
    race(&lab);
    lab.wait_until("a kill after an attach", || killer_said(&lab, "killed after ").contains(&"attach_volume".into()));
    writer.finish();
}

#[test]
fn lost_replies_and_answers_from_the_past_claim_no_second_volume_and_stop_no_member() {
    let lab = Setup::new().pool().zones(1).empty();
    lab.inject(CallFault::new(Service::Ec2, Failure::ReplyLost).action("AttachVolume"));
    lab.inject(CallFault::new(Service::Ec2, Failure::ReplyLost).action("AttachNetworkInterface"));
    lab.inject(CallFault::new(Service::Ec2, Failure::Stale(Duration::from_secs(2))).action("DescribeVolumes"));
    let (began, writer) = (Instant::now(), lab.writer());
    lab.create_stack();
    watch_creation(&lab);
    let before = lab.wait_healthy();
    let etcd = etcd_pids(&lab, &BERTHS);

    // EC2 now tells of a time before anything was attached, and a restart makes each agent ask.
    lab.heal();
    lab.inject(CallFault::new(Service::Ec2, Failure::Stale(began.elapsed())));
    let restarted = Timestamp::now();
    for berth in &before.berths {
        lab.on(&berth.name, "systemctl restart berth").ok();
        let has_asked = || calls_by(&lab, berth.instance(), "DescribeVolumes").iter().any(|call| call.time > restarted);
        lab.wait_until("a stale answer", has_asked);
    }
    let moves =
        |call: &Call| call.time > restarted && ["Attach", "Detach"].iter().any(|it| call.action.starts_with(it));
    lab.holds_for(A_WHILE * 2, "nothing is attached or detached", || !lab.calls().iter().any(moves));
    assert_eq!(etcd_pids(&lab, &BERTHS), etcd);
    lab.heal();
    assert_back_whole(&lab, &before);
    writer.finish();
}

#[test]
fn a_description_of_a_volume_as_attached_is_no_proof_of_holding_it() {
    let lab = Setup::new().members(1).up();
    let writer = lab.writer();
    let before = lab.wait_healthy();
    let old = before.leader();
    lab.trouble(Trouble::LateDevice { volume: "etcd-0".into(), delay: Duration::from_secs(600) });
    lab.fault(FaultKind::Terminate, &["etcd-0"]);
    let successor = lab.wait_for_new_holder("etcd-0", old.instance());

    wait_for_reason(&lab, &successor, "attaching");
    lab.holds_for(A_WHILE, "the address is not taken", || lab.world().addresses[0].holder.is_none());
    assert!(said(&lab, &successor, "done: hold").is_empty());
    lab.heal();
    assert_back_whole(&lab, &before);
    writer.finish();
}

#[test]
fn a_successor_waits_for_a_slow_release_and_forces_nothing() {
    // The release outlasts the deadline of an attach, which must not run before there is one.
    let lab = Setup::new().members(1).set("disk.attach_deadline", "8s").up();
    let writer = lab.writer();
    let (before, instances) = (lab.wait_healthy(), lab.running());
    lab.inject(Fault::SlowRelease(Duration::from_secs(20)));
    lab.fault(FaultKind::Terminate, &["etcd-0"]);

    let successor = wait_for_newcomer(&lab, &instances);
    assert!(lab.wait_for_log(&successor, "is still attached to").message.contains(&instances[0].id));
    assert_eq!(assert_back_whole(&lab, &before).leader().instance(), successor);
    for action in ["DetachVolume", "DetachNetworkInterface", "TerminateInstances"] {
        assert!(calls_by(&lab, &successor, action).is_empty(), "the successor called {action}");
    }
    writer.finish();
}

#[test]
fn a_stuck_attach_is_undone_and_tried_under_another_name() {
    let lab = Setup::new().members(1).set("disk.attach_deadline", "4s").up();
    let writer = lab.writer();
    lab.inject(Fault::StuckDevice("/dev/sdf".into()));
    let berth = replace_leader(&lab);

    let volume = berth.volume.as_deref().unwrap();
    let steps =
        [format!("attach {volume} as /dev/sdf"), format!("detach {volume}"), format!("attach {volume} as /dev/sdg")];
    let times = steps.each_ref().map(|step| lab.wait_for_log(berth.instance(), &format!("done: {step}")).time);
    assert!(times.is_sorted(), "{steps:?} came at {times:?}");
    assert!(times[1].duration_since(times[0]).as_secs_f64() > 3.0, "it gave up before the deadline: {times:?}");
    writer.finish();
}

#[test]
fn a_throttled_successor_backs_off_and_no_other_member_notices() {
    let lab = Setup::new().up();
    let writer = lab.writer();
    let (before, instances) = (lab.wait_healthy(), lab.running());
    let (old, others) = (before.leader(), Vec::from_iter(before.followers().iter().map(|berth| berth.name.as_str())));
    let etcd = etcd_pids(&lab, &others);

    lab.fault(FaultKind::Throttle, &["ec2", "autoscaling"]);
    lab.fault(FaultKind::Terminate, &[&old.name]);
    let successor = wait_for_newcomer(&lab, &instances);
    assert!(wait_for_reason(&lab, &successor, "failed").contains("is throttled"));
    let times = lab.wait_for("a long pause between two tries", || {
        let times = Vec::from_iter(calls_by(&lab, &successor, "DescribeVolumes").into_iter().map(|call| call.time));
        times.windows(2).any(|pair| pair[1].duration_since(pair[0]).as_secs() >= 3).then_some(times)
    });
    assert!(times.len() <= 25, "it asked {} times before it paused", times.len());
    writer.wait_for_more(20);

    lab.heal();
    assert_back_whole(&lab, &before);
    assert_eq!(etcd_pids(&lab, &others), etcd);
    writer.finish();
}

#[test]
fn an_instance_in_the_wrong_zone_says_so_and_creates_nothing() {
    let lab = Setup::new().up();
    let writer = lab.writer();
    let before = lab.wait_healthy();
    power_off_unreplaced(&lab, &["etcd-2"]);

    // One that is meant for the berth and may create volumes, and one that would take any berth.
    let strays = [berth_tags("etcd-2"), Tags::new()]
        .map(|tags| lab.launch(Launch { zone: "b".into(), tags, ..Launch::default() }));
    for stray in &strays {
        let reason = wait_for_reason(&lab, stray, "wrong_zone");
        assert!(reason.contains("is in eu-west-1c, but this instance is in eu-west-1b"), "{reason}");
    }
    lab.holds_for(A_WHILE * 2, "no volume is created", || lab.world().volumes.len() == 3);
    for stray in &strays {
        assert!(said(&lab, stray, "done: ").iter().all(|line| line.message.contains("FAILURE")));
    }
    lab.resume_launches(None);
    assert_back_whole(&lab, &before);
    writer.finish();
}

const MOUNTED_DEVICE: &str = "findmnt --noheadings --output SOURCE /var/lib/berth/volume";

/// Returns the volume's device before and after a reboot.
fn finds_its_disk_beside_a_decoy(image: Image) -> [String; 2] {
    let lab = Setup::new().members(1).empty();
    lab.define_image(DEFAULT_IMAGE, image);
    lab.create_stack();
    let before = lab.wait_healthy();
    let (writer, holder) = (lab.writer(), before.leader().instance());
    let first = lab.on(holder, &format!("test ! -e /dev/sdf; {MOUNTED_DEVICE}")).ok();

    let restarted = Timestamp::now();
    lab.on(holder, "systemctl restart berth").ok();
    logged_after(&lab, holder, restarted, "berth agent started");
    lab.berth(&["status", "--wait", "100s"]).ok();
    assert_eq!(said(&lab, holder, "check and mount").len(), 1, "the mount was not recognised");

    reboot(&lab, holder);
    assert_back_whole(&lab, &before);
    let decoy = lab.instance(holder).root_volume.unwrap();
    assert_eq!(lab.hash_volume(&decoy), lab.hash_volume(&lab.create_volume("a", Tags::new())), "the decoy was written");
    writer.finish();
    [first, lab.on(holder, MOUNTED_DEVICE).ok()]
}

#[test]
fn an_nvme_disk_is_found_by_its_volume_id_when_the_numbers_swap() {
    let [first, second] = finds_its_disk_beside_a_decoy(Image::default());
    assert!(first.starts_with("/dev/nvme") && second.starts_with("/dev/nvme") && first != second, "{first} {second}");
}

#[test]
fn a_xen_disk_is_found_by_its_name() {
    assert_eq!(finds_its_disk_beside_a_decoy(Image { xen: true, ..Image::default() }), ["/dev/xvdf"; 2]);
}

#[test]
fn another_xen_disk_under_the_chosen_name_is_not_taken_for_the_volume() {
    let lab = Setup::new().empty();
    lab.define_image(DEFAULT_IMAGE, Image { xen: true, ..Image::default() });
    lab.create_interface("a", berth_tags("etcd-0"));
    let (instance, stranger) = (lab.launch_in("a", &agent_user_data("")), lab.create_volume("a", Tags::new()));
    let blank = lab.hash_volume(&stranger);
    wait_for_reason(&lab, &instance, "no_volume");
    // EC2 now lists the instance without that disk, as it always does with instance store.
    let lag = Duration::from_secs(5);
    lab.holds_for(lag, "the instance waits", || lab.holder("etcd-0").is_none());
    lab.inject(CallFault::new(Service::Ec2, Failure::Stale(lag)).action("DescribeInstances"));
    lab.aws("ec2", "AttachVolume", &[("VolumeId", &stranger), ("InstanceId", &instance), ("Device", "/dev/sdf")]);
    lab.wait_until("its device", || lab.on(&instance, "test -e /dev/xvdf").succeeded());
    lab.create_volume("a", berth_tags("etcd-0"));

    lab.wait_healthy();
    assert_eq!(lab.on(&instance, MOUNTED_DEVICE).ok(), "/dev/xvdg");
    assert_eq!(lab.hash_volume(&stranger), blank);
    lab.writer().finish();
}
