use std::time::Duration;

use berth_cloud::cloudformation::StackStatus::{UpdateComplete, UpdateRollbackComplete, UpdateRollbackFailed};
use berth_cloud::cloudformation::{SignalStatus, StackSpec, StackUpdate};
use berth_cloud::{Process, Resolution};

use crate::world::{BROKEN_IMAGE, DEAD_IMAGE, NAME, World};

#[test]
fn a_roll_replaces_every_instance_one_at_a_time_through_its_hook() {
    for mut world in [World::cluster(), World::pool()] {
        let (before, outputs) = (world.instance_ids(), world.stack().outputs.clone());
        world.change(&[("InstanceType", "m6i.xlarge")], UpdateComplete);

        assert!(world.instance_ids().is_disjoint(&before));
        assert!(world.instances().iter().all(|instance| instance.instance_type == "m6i.xlarge"));
        assert_eq!((world.instances().len(), world.most_starting, world.hooks_completed), (3, 1, 3));
        assert_eq!(world.stack().outputs, outputs);
        assert!(world.cloud.groups().all(|group| group.suspended.is_empty()));
    }
}

#[test]
fn a_pool_modifies_its_volumes_in_place_and_cannot_shrink_them() {
    let mut world = World::pool();
    let before = world.instance_ids();
    let shapes = |world: &World| {
        Vec::from_iter(world.cloud.volumes().filter(|it| !it.root).map(|it| (it.size_gib, it.iops, it.throughput)))
    };
    world.change(&[("VolumeSize", "30"), ("VolumeIops", "4000"), ("VolumeThroughput", "250")], UpdateComplete);
    assert_eq!((shapes(&world), world.instance_ids()), (vec![(30, Some(4000), Some(250)); 3], before));

    world.cloud.run_for(Duration::from_secs(3600));
    world.change(&[("VolumeSize", "25")], UpdateRollbackComplete);
    assert!(world.stack().failure().unwrap().contains("cannot be smaller"));
    assert_eq!(shapes(&world), [(30, Some(4000), Some(250)); 3]);
}

#[test]
fn a_roll_waits_for_the_replacement_and_for_nobody_else() {
    let mut world = World::cluster();
    let old = world.berths();
    world.cloud.change_stack(NAME, &[("ImageId", DEAD_IMAGE)]).unwrap();
    world.run_until(|world| world.berths().get("etcd-0").is_some_and(|id| *id != old["etcd-0"]));
    let group = world.stack().physical_id("Group0").unwrap();
    assert!(world.cloud.group(group).unwrap().suspended.contains(&Process::HealthCheck));

    let mut signal = |id: &str| world.cloud.signal_resource(NAME, "Group0", id, SignalStatus::Success);
    signal(old["etcd-0"].as_str()).unwrap();
    assert!(signal(old["etcd-0"].as_str()).unwrap_err().message.contains("already exists"));
    world.cloud.run_for(Duration::from_secs(600));
    assert_eq!(world.berths()["etcd-1"], old["etcd-1"]);
    assert!(world.cloud.change_stack(NAME, &[]).unwrap_err().message.contains("UPDATE_IN_PROGRESS"));
    assert!(world.cloud.delete_stack(NAME).unwrap_err().message.contains("UPDATE_IN_PROGRESS"));
}

#[test]
fn a_failure_or_a_timeout_rolls_back_before_a_second_berth_is_touched() {
    for (image, reason) in [(BROKEN_IMAGE, "Received FAILURE signal"), (DEAD_IMAGE, "Failed to receive 1 resource")] {
        let mut world = World::cluster();
        let (before, parameters, start) = (world.berths(), world.stack().parameters().clone(), world.cloud.now());
        world.change(&[("ImageId", image), ("UpdateTimeout", "600")], UpdateRollbackComplete);

        assert!(world.stack().failure().unwrap().starts_with(&format!("Group0 UPDATE_FAILED: {reason}")));
        assert_eq!(world.cloud.now().since(start) >= Duration::from_secs(600), image == DEAD_IMAGE);
        assert_eq!(*world.stack().parameters(), parameters);
        assert!(world.instances().iter().all(|instance| instance.image == parameters["ImageId"]));
        let replaced: Vec<_> = world.berths().into_iter().filter(|(name, id)| before[name] != *id).collect();
        assert!(matches!(&replaced[..], [(name, _)] if name == "etcd-0"), "{replaced:?}");

        world.change(&[("ImageId", "ami-2")], UpdateComplete);
    }
}

#[test]
fn a_rollback_that_gets_no_signal_fails_and_frees_the_group() {
    let mut world = World::cluster();
    world.cloud.change_stack(NAME, &[("ImageId", DEAD_IMAGE)]).unwrap();
    world.quorum = usize::MAX;
    world.expect(UpdateRollbackFailed);
    assert!(world.cloud.groups().all(|group| group.suspended.is_empty()));
}

#[test]
fn scaling_replaces_no_instance() {
    let mut world = World::cluster();
    let size = |world: &World| {
        let group = world.cloud.group(world.stack().physical_id("Group0").unwrap()).unwrap();
        group.tags.iter().find(|tag| tag.key == "berth:size").unwrap().value.clone()
    };
    for members in [5, 3, 1, 7, 3] {
        let before = world.berths();
        world.change(&[("Members", &members.to_string())], UpdateComplete);
        let after = world.berths();
        assert_eq!((after.len(), size(&world)), (members, members.to_string()));
        assert!(after.iter().all(|(name, id)| before.get(name).is_none_or(|old| old == id)));
        assert_eq!(world.cloud.interfaces().filter(|found| found.tags.contains_key("berth:name")).count(), members);
        assert_eq!(world.stack().output("Endpoints").unwrap().split(',').count(), members);
    }
    assert!(world.order("LaunchTemplate", "UPDATE_IN_PROGRESS").is_empty());
    assert_eq!(world.order("Group", "DELETE_COMPLETE")[..4], ["Group4", "Group3", "Group2", "Group1"]);
}

#[test]
fn the_size_tag_changes_before_any_berth_comes_or_goes() {
    let mut world = World::cluster();
    let start = world.stack().events.len();
    world.change(&[("Members", "1")], UpdateComplete);
    let events = world.stack().events[start..].iter().filter(|event| event.logical_id.starts_with("Group"));
    let story: Vec<_> = events.map(|event| format!("{} {}", event.logical_id, event.status)).collect();
    assert_eq!(story[1..3], ["Group0 UPDATE_COMPLETE", "Group2 DELETE_IN_PROGRESS"]);
    assert_eq!(world.hooks_completed, 2);
}

#[test]
fn a_failed_scale_out_removes_what_it_added() {
    let mut world = World::cluster();
    let before = world.berths();
    world.quorum = usize::MAX;
    world.change(&[("Members", "5")], UpdateRollbackComplete);
    assert_eq!(world.berths(), before);
    assert!(world.stack().resource("Interface3").is_none());
    assert!(world.cloud.groups().flat_map(|group| &group.tags).all(|tag| tag.key != "berth:size" || tag.value == "3"));
}

#[test]
fn a_changed_subnet_moves_one_berth_with_its_interface_and_record() {
    for (quorum, outcome) in [(1, UpdateComplete), (usize::MAX, UpdateRollbackComplete)] {
        let mut world = World::create(|cloud| {
            let zone = cloud.create_hosted_zone("etcd.test").unwrap();
            StackSpec::cluster(cloud, NAME).parameter("DomainName", "etcd.test").parameter("HostedZoneId", zone)
        });
        let before = world.berths();
        let old_interface = world.stack().physical_id("Interface1").unwrap().to_owned();
        let subnets: Vec<_> = world.cloud.subnets().iter().map(|subnet| subnet.id.clone()).collect();
        world.quorum = quorum;
        world.cloud.change_stack(NAME, &[("Subnet1", subnets[2].as_str())]).unwrap();
        world.run_until(|world| world.stack().failure().is_some() || !world.stack().status.in_progress());
        world.quorum = 1;
        world.expect(outcome);

        let (after, moved) = (world.berths(), outcome == UpdateComplete);
        let subnet = &subnets[if moved { 2 } else { 1 }];
        assert_eq!((&after["etcd-0"], &after["etcd-2"]), (&before["etcd-0"], &before["etcd-2"]));
        assert_eq!(world.cloud.instance(&after["etcd-1"]).unwrap().subnet, *subnet);
        let named =
            world.cloud.interfaces().filter(|found| found.tags.get("berth:name").is_some_and(|it| it == "etcd-1"));
        let [interface] = &named.cloned().collect::<Vec<_>>()[..] else { panic!("etcd-1 must have one interface") };
        assert_eq!((&interface.subnet, interface.id.as_str() != old_interface), (subnet, moved));
        world.cloud.run_for(Duration::from_secs(60));
        let answer = world.cloud.resolve("etcd-1.etcd.test");
        assert!(matches!(answer, Resolution::Found { addresses, .. } if addresses == [interface.private_ip]));
    }
}

#[test]
fn stack_tags_change_in_place_and_spare_the_agents_tags() {
    let mut world = World::create(|cloud| StackSpec::pool(cloud, NAME).tag("team", "a").tag("old", "x"));
    let before = world.instance_ids();
    let volume = world.stack().physical_id("Volume0").unwrap().to_owned();
    world.cloud.create_tags(&volume, &[("berth:state".into(), "used".into())].into()).unwrap();

    let parameters = world.stack().parameters().keys().map(|name| (name.clone(), None)).collect();
    let tags = Some([("team".into(), "b".into())].into());
    world.cloud.update_stack(NAME, StackUpdate { template: None, parameters, tags, allow_iam: true }).unwrap();
    world.expect(UpdateComplete);

    let tags = &world.cloud.volume(&volume.as_str().into()).unwrap().tags;
    assert_eq!((tags["team"].as_str(), tags["berth:state"].as_str(), tags.get("old")), ("b", "used", None));
    assert_eq!(tags["aws:cloudformation:stack-id"], world.stack().id);
    assert_eq!(world.instance_ids(), before);
}

#[test]
fn a_pools_volumes_grow_in_place_and_never_move() {
    let mut world = World::pool();
    let before = world.instance_ids();
    world.change(&[("VolumeSize", "30")], UpdateComplete);
    let [a, b] = [0, 1].map(|index| world.cloud.subnets()[index].clone());
    let swapped = [
        ("Subnet0", b.id.as_str()),
        ("Zone0", b.zone.as_str()),
        ("Subnet1", a.id.as_str()),
        ("Zone1", a.zone.as_str()),
    ];
    world.change(&swapped, UpdateRollbackComplete);

    assert!(world.stack().failure().unwrap().contains("AvailabilityZone cannot be updated"));
    let volume = world.cloud.volume(&world.stack().physical_id("Volume0").unwrap().into()).unwrap();
    assert_eq!((volume.size_gib, &volume.zone), (30, &a.zone));
    assert_eq!(world.instance_ids(), before);
}

#[test]
fn an_update_that_changes_nothing_or_forgets_a_value_is_refused() {
    let mut world = World::cluster();
    for changes in [&[][..], &[("UpdateTimeout", "60")], &[("Subnet5", "subnet-1")]] {
        assert_eq!(world.cloud.change_stack(NAME, changes).unwrap_err().message, "No updates are to be performed.");
    }
    let forgetful = StackUpdate { allow_iam: true, ..Default::default() };
    assert!(world.cloud.update_stack(NAME, forgetful).unwrap_err().message.ends_with("must have values"));
}
