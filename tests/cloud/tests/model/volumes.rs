use berth_cloud::*;

use crate::world::*;

#[test]
fn of_six_rivals_one_attaches_and_even_its_retry_is_refused() {
    let mut cloud = typical();
    let volume = cloud.volume_in(0);
    let rivals: Vec<_> = (0..6).map(|_| cloud.instance_in(0)).collect();
    cloud.attach_volume(&volume, &rivals[0], "/dev/sdf").unwrap();
    for rival in &rivals {
        assert_eq!(code(cloud.attach_volume(&volume, rival, "/dev/sdg")), "VolumeInUse");
    }
    assert_eq!(cloud.volume(&volume).unwrap().holder(), Some(&rivals[0]));
}

#[test]
fn an_attach_needs_the_same_zone_a_live_instance_and_a_free_device_name() {
    let mut cloud = instant();
    let ((instance, _), free) = (cloud.holder(), cloud.volume_in(0));
    let (elsewhere, dead) = (cloud.instance_in(1), cloud.instance_in(0));
    cloud.terminate_instance(&dead).unwrap();
    cloud.settle();
    assert_eq!(code(cloud.attach_volume(&free, &elsewhere, "/dev/sdg")), "InvalidVolume.ZoneMismatch");
    assert_eq!(code(cloud.attach_volume(&free, &dead, "/dev/sdg")), "IncorrectState");
    assert_eq!(code(cloud.attach_volume(&free, &"i-0".into(), "/dev/sdg")), "InvalidInstanceID.NotFound");
    assert_eq!(code(cloud.attach_volume(&"vol-0".into(), &instance, "/dev/sdg")), "InvalidVolume.NotFound");
    for device in ["/dev/sdf", "/dev/xvdf", "/dev/xvda", "/dev/nvme1n1", "nonsense", ""] {
        assert_eq!(code(cloud.attach_volume(&free, &instance, device)), "InvalidParameterValue", "{device}");
    }
    cloud.attach_volume(&free, &instance, "/dev/xvdba").unwrap();
}

#[test]
fn creation_and_attachment_take_time() {
    let mut cloud = typical();
    let instance = cloud.instance_in(0);
    let volume = cloud.create_volume(cloud.spec_in(0)).unwrap().id.clone();
    assert_eq!(code(cloud.attach_volume(&volume, &instance, "/dev/sdf")), "IncorrectState");
    cloud.settle();
    cloud.attach_volume(&volume, &instance, "/dev/sdf").unwrap();
    cloud.run_for(seconds(3));
    assert_eq!((cloud.attachment_of(&volume), cloud.take_effects()), (Some(AttachmentState::Attaching), vec![]));
    cloud.run_for(seconds(4));
    let disk = Disk { volume, device: "/dev/sdf".into() };
    assert_eq!(cloud.take_effects(), [Effect::DiskPlugged { instance, disk }]);
}

#[test]
fn an_attached_volume_is_neither_deleted_nor_detached_from_another_instance() {
    let mut cloud = instant();
    let ((_, volume), other, free) = (cloud.holder(), cloud.instance_in(0), cloud.volume_in(0));
    assert_eq!(code(cloud.delete_volume(&volume)), "VolumeInUse");
    assert_eq!(code(cloud.detach_volume(&volume, Some(&other), true)), "InvalidAttachment.NotFound");
    assert_eq!(code(cloud.detach_volume(&free, None, false)), "IncorrectState");
    cloud.delete_volume(&free).unwrap();
    cloud.run_for(NO_TIME);
    assert_eq!(cloud.take_effects(), [Effect::VolumeDeleted { volume: free }]);
}

#[test]
fn a_detach_stays_busy_until_the_host_lets_go() {
    let mut cloud = typical();
    let (instance, volume) = cloud.holder();
    cloud.detach_volume(&volume, Some(&instance), false).unwrap();
    cloud.run_for(seconds(86_400));
    assert_eq!(cloud.attachment_of(&volume), Some(AttachmentState::Busy));
    assert_eq!(cloud.take_effects(), [Effect::DiskWanted { instance: instance.clone(), volume: volume.clone() }]);
    cloud.host_released(&instance, &volume);
    cloud.run_for(NO_TIME);
    assert_eq!(cloud.volume(&volume).unwrap().state, VolumeState::Available);
    assert_eq!(cloud.take_effects(), [Effect::DiskUnplugged { instance, volume, forced: false }]);
}

#[test]
fn a_forced_detach_stops_nothing_and_spoils_the_device_name_until_a_reboot() {
    let mut cloud = instant();
    let (instance, volume) = cloud.holder();
    cloud.detach_volume(&volume, None, true).unwrap();
    cloud.run_for(NO_TIME);
    let pulled = Effect::DiskUnplugged { instance: instance.clone(), volume: volume.clone(), forced: true };
    assert_eq!(cloud.take_effects(), [pulled]);
    for expected in [AttachmentState::Attaching, AttachmentState::Attached] {
        cloud.attach_volume(&volume, &instance, "/dev/sdf").unwrap();
        cloud.settle();
        assert_eq!(cloud.attachment_of(&volume), Some(expected));
        cloud.detach_volume(&volume, None, false).unwrap();
        cloud.reboot_instance(&instance).unwrap();
        cloud.settle();
    }
}

#[test]
fn a_stuck_attach_can_be_undone_and_tried_under_another_name() {
    let mut cloud = typical();
    let (instance, volume) = (cloud.instance_in(0), cloud.volume_in(0));
    cloud.inject(Fault::StuckDevice("/dev/sdf".into()));
    for (device, expected) in [("/dev/sdf", AttachmentState::Attaching), ("/dev/sdg", AttachmentState::Attached)] {
        cloud.attach_volume(&volume, &instance, device).unwrap();
        cloud.settle();
        assert_eq!(cloud.attachment_of(&volume), Some(expected));
        cloud.detach_volume(&volume, Some(&instance), false).unwrap();
        cloud.settle();
    }
}

#[test]
fn a_slow_release_holds_the_volume_after_its_device_is_gone() {
    let mut cloud = instant();
    let (_, volume) = cloud.holder();
    cloud.inject(Fault::SlowRelease(seconds(100)));
    cloud.detach_volume(&volume, None, false).unwrap();
    cloud.run_for(seconds(99));
    assert!(!cloud.volume(&volume).unwrap().attachments[0].plugged);
    cloud.run_for(seconds(1));
    assert_eq!(cloud.attachment_of(&volume), None);
}

#[test]
fn a_client_token_makes_one_volume_for_twelve_hours() {
    let mut cloud = instant();
    let spec = VolumeSpec { client_token: Some("token".into()), ..cloud.spec_in(0) };
    let first = cloud.create_volume(spec.clone()).unwrap();
    assert_eq!(first.volume_type, "gp2");
    assert_eq!(cloud.create_volume(spec.clone()).unwrap().id, first.id);
    let larger = VolumeSpec { size_gib: Some(9), ..spec.clone() };
    assert_eq!(code(cloud.create_volume(larger)), "IdempotentParameterMismatch");
    cloud.lose_volume(&first.id).unwrap();
    assert_eq!(code(cloud.create_volume(spec.clone())), "IdempotentParameterMismatch");
    cloud.run_for(seconds(12 * 3600));
    assert_ne!(cloud.create_volume(spec).unwrap().id, first.id);
}

#[test]
fn impossible_volumes_are_refused() {
    let mut cloud = instant();
    let base = cloud.spec_in(0);
    let of_type = |kind: &str| VolumeSpec { volume_type: Some(kind.into()), ..base.clone() };
    for (spec, expected) in [
        (VolumeSpec { zone: "us-east-1z".into(), ..base.clone() }, "InvalidZone.NotFound"),
        (VolumeSpec { size_gib: None, ..base.clone() }, "MissingParameter"),
        (VolumeSpec { iops: Some(3000), ..base.clone() }, "InvalidParameterCombination"),
        (VolumeSpec { kms_key: Some("key".into()), ..base.clone() }, "InvalidParameterDependency"),
        (VolumeSpec { client_token: Some("x".repeat(65)), ..base.clone() }, "InvalidParameterValue"),
        (VolumeSpec { multi_attach: true, ..of_type("gp3") }, "InvalidParameterCombination"),
        (VolumeSpec { throughput: Some(1), ..of_type("gp3") }, "InvalidParameterValue"),
        (of_type("io2"), "InvalidParameterCombination"),
        (of_type("st1"), "InvalidParameterValue"),
        (of_type("gp9"), "UnknownVolumeType"),
    ] {
        assert_eq!(code(cloud.create_volume(spec.clone())), expected, "{spec:?}");
    }
}

#[test]
fn a_volume_never_shrinks_and_changes_four_times_a_day() {
    let mut cloud = instant();
    let volume = cloud.volume_in(0);
    let resize = |size| VolumeUpdate { size_gib: Some(size), ..VolumeUpdate::default() };
    assert_eq!(code(cloud.modify_volume(&volume, resize(7))), "InvalidParameterValue");
    for size_gib in 9..13 {
        cloud.modify_volume(&volume, resize(size_gib)).unwrap();
        cloud.run_for(NO_TIME);
        assert_eq!(cloud.take_effects(), [Effect::VolumeResized { volume: volume.clone(), size_gib }]);
    }
    assert_eq!(code(cloud.modify_volume(&volume, resize(13))), "VolumeModificationRateExceeded");
    cloud.run_for(seconds(86_400));
    cloud.modify_volume(&volume, resize(13)).unwrap();
}

#[test]
fn a_modification_takes_effect_later_and_holds_the_next_until_it_is_completed() {
    let mut cloud = typical();
    let (_, volume) = cloud.holder();
    let resize = |size| VolumeUpdate { size_gib: Some(size), ..VolumeUpdate::default() };
    let seen = |cloud: &Cloud| {
        let (_, latest) = cloud.describe_modifications(std::slice::from_ref(&volume), &[]).unwrap().remove(0);
        (latest.state, cloud.volume(&volume).unwrap().size_gib)
    };
    let ids = std::slice::from_ref(&volume);
    assert_eq!(code(cloud.describe_modifications(ids, &[])), "InvalidVolumeModification.NotFound");

    cloud.modify_volume(&volume, resize(9)).unwrap();
    assert_eq!((seen(&cloud), cloud.take_effects()), ((ModificationState::Modifying, 8), vec![]));
    assert_eq!(code(cloud.modify_volume(&volume, resize(10))), "IncorrectModificationState");
    cloud.run_for(seconds(10));
    assert_eq!(seen(&cloud), (ModificationState::Optimizing, 9));
    assert_eq!(cloud.take_effects(), [Effect::VolumeResized { volume: volume.clone(), size_gib: 9 }]);
    assert_eq!(code(cloud.modify_volume(&volume, resize(10))), "IncorrectModificationState");
    cloud.run_for(seconds(3600));
    assert_eq!((seen(&cloud), cloud.take_effects()), ((ModificationState::Completed, 9), vec![]));

    let gp3 = |iops, throughput| VolumeUpdate { volume_type: Some("gp3".into()), iops, throughput, ..resize(9) };
    assert_eq!(code(cloud.modify_volume(&volume, gp3(Some(5000), None))), "InvalidParameterValue");
    assert_eq!(code(cloud.modify_volume(&volume, gp3(None, Some(1000)))), "InvalidParameterValue");
    cloud.modify_volume(&volume, gp3(Some(4000), Some(1000))).unwrap();
}

#[test]
fn multi_attach_and_multi_zone_volumes_are_no_lock() {
    let mut cloud = instant();
    let io2 = VolumeSpec { volume_type: Some("io2".into()), iops: Some(100), ..cloud.spec_in(0) };
    for (spec, zone) in
        [(VolumeSpec { multi_attach: true, ..io2.clone() }, 0), (VolumeSpec { multi_zone: true, ..io2 }, 1)]
    {
        let volume = cloud.create_volume(spec).unwrap().id.clone();
        for instance in [cloud.instance_in(0), cloud.instance_in(zone)] {
            cloud.attach_volume(&volume, &instance, "/dev/sdf").unwrap();
        }
        assert_eq!(cloud.volume(&volume).unwrap().attachments.len(), 2);
    }
}

#[test]
fn a_lost_volume_is_pulled_from_its_holder() {
    let mut cloud = typical();
    let (instance, volume) = cloud.holder();
    cloud.lose_volume(&volume).unwrap();
    assert_eq!(code(cloud.describe_volumes(std::slice::from_ref(&volume), &[])), "InvalidVolume.NotFound");
    let pulled = Effect::DiskUnplugged { instance, volume: volume.clone(), forced: true };
    assert_eq!(cloud.take_effects(), [pulled, Effect::VolumeDeleted { volume }]);
}

#[test]
fn a_failed_volume_stays_listed_and_cannot_be_attached_again() {
    let mut cloud = instant();
    let (instance, volume) = cloud.holder();
    cloud.fail_volume(&volume).unwrap();
    cloud.detach_volume(&volume, None, false).unwrap();
    cloud.heal();
    cloud.settle();
    assert_eq!(cloud.volume(&volume).unwrap().state, VolumeState::Error);
    assert_eq!(code(cloud.attach_volume(&volume, &instance, "/dev/sdg")), "IncorrectState");
}

#[test]
fn every_filter_must_match_with_any_of_its_values() {
    let mut cloud = instant();
    for (zone, name) in [(0, "etcd-0"), (1, "etcd-1"), (1, "etcd-*")] {
        cloud.create_volume(VolumeSpec { tags: tags(&[("berth:name", name)]), ..cloud.spec_in(zone) }).unwrap();
    }
    let count = |filters: &[Filter]| cloud.describe_volumes(&[], filters).unwrap().len();
    let named = |values: &[&str]| Filter::new("tag:berth:name", values.iter().copied());
    assert_eq!(count(&[named(&["etcd-0", "etcd-1"])]), 2);
    assert_eq!(count(&[named(&["etcd-0", "etcd-1"]), Filter::new("availability-zone", ["us-east-1b"])]), 1);
    assert_eq!(["e*-?", "etcd-\\*", "*1", "etcd", "ETCD-0"].map(|value| count(&[named(&[value])])), [3, 1, 1, 0, 0]);
    assert_eq!(code(cloud.describe_volumes(&[], &[Filter::new("colour", ["red"])])), "InvalidParameterValue");
}
