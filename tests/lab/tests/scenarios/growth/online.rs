//! Growth while the member serves.

use super::*;

/// The bit of CAP_SYS_RESOURCE, without which the kernel grows no mounted ext4.
const SYS_RESOURCE: u64 = 1 << 24;

#[track_caller]
fn reconfigure(lab: &Lab, berth: &str, toml: &str) {
    let write = format!("mkdir -p /etc/berth/config.d; echo '{toml}' > /etc/berth/config.d/zz.toml");
    lab.on(berth, &format!("{write}; systemctl reload berth")).ok();
}

#[track_caller]
fn assert_described(lab: &Lab, berth: &str, elements: &[&str]) {
    let described = lab.aws("ec2", "DescribeVolumes", &[("VolumeId.1", &lab.volume_of(berth).unwrap())]);
    assert!(elements.iter().all(|element| described.contains(element)), "{described}");
}

/// How each of its holder's calls ended.
fn modifications(lab: &Lab, berth: &str) -> Vec<Option<String>> {
    calls_by(lab, &lab.holder(berth).unwrap(), "ModifyVolume").into_iter().map(|call| call.error).collect()
}

fn grows_by_config_and_never_shrinks(lab: &Lab, berth: &str) {
    reconfigure(lab, berth, r#"volume = { size = "8GiB", iops = 4000, throughput = 250 }"#);
    wait_grown(lab, berth, 8);
    reconfigure(lab, berth, r#"volume = { size = "2GiB" }"#);
}

fn follows_its_user_and_is_then_refused(lab: &Lab, berth: &str) {
    let volume = lab.volume_of(berth).unwrap();
    let state = lab.sh(&format!(
        "aws ec2 modify-volume --endpoint-url $AWS_ENDPOINT_URL --volume-id {volume} --size 2 \
           --output text --query VolumeModification.ModificationState
         aws ec2 describe-volumes-modifications --endpoint-url $AWS_ENDPOINT_URL --volume-ids {volume} \
           --output text --query 'VolumesModifications[].[ModificationState,OriginalSize,TargetSize]'"
    ));
    assert_eq!(state.ok(), "modifying\ncompleted\t1\t2");
    wait_grown(lab, berth, 2);
    (3..=5).for_each(|gib| enlarge(lab, berth, gib));
    wait_grown(lab, berth, 5);

    reconfigure(lab, berth, r#"volume = { size = "6GiB" }"#);
    lab.wait_status("EBS's refusal, in a healthy cluster", |status| {
        status.mentions("four modifications in 24 hours") && status.is_healthy() && shows(status, berth, "failed")
    });
}

fn grows_by_itself_up_to_the_ceiling(lab: &Lab, berth: &str) {
    // By half, in whole GiB, and then what is left.
    for gib in [2, 3, 4] {
        fill(lab, berth, 200 << 20);
        wait_grown(lab, berth, gib);
    }
    fill(lab, berth, 200 << 20);
    lab.wait_status("the ceiling to show", |status| shows(status, berth, "volume_at_ceiling"));
}

#[test]
#[ignore = "long: tests/run --full"]
fn volumes_grow_by_config_by_hand_and_by_themselves_and_no_member_restarts() {
    let lab = setup().set("disk.filesystem", "xfs").set("disk.max_size", "4GiB").up();
    let (writer, everyone) = (lab.writer(), lab.bystanders(&BERTHS));
    let [configured, by_hand, filled] = BERTHS;
    grows_by_config_and_never_shrinks(&lab, configured);
    follows_its_user_and_is_then_refused(&lab, by_hand);
    grows_by_itself_up_to_the_ceiling(&lab, filled);

    let expected = [vec![None], vec![Some("VolumeModificationRateExceeded".to_owned())], vec![None; 3]];
    lab.holds_for(A_WHILE, "nobody asks again", || BERTHS.map(|berth| modifications(&lab, berth)) == expected);
    assert_described(&lab, configured, &["<size>8<", "<iops>4000<", "<throughput>250<"]);
    assert_described(&lab, filled, &["<size>4<"]);
    lab.assert_untouched(&everyone);
    assert_eq!(writer.finish().members, 3);
}

fn can_grow_a_mounted_ext4() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let bounding = status.lines().find_map(|line| line.strip_prefix("CapBnd:")).unwrap();
    u64::from_str_radix(bounding.trim(), 16).unwrap() & SYS_RESOURCE != 0
}

#[test]
fn ext4_grows_online_or_where_the_kernel_forbids_that_at_its_next_mount() {
    let lab = setup().members(1).up();
    let (writer, before, member) = (lab.writer(), lab.wait_healthy(), lab.bystanders(&["etcd-0"]));
    enlarge(&lab, "etcd-0", 3);
    if can_grow_a_mounted_ext4() {
        wait_grown(&lab, "etcd-0", 3);
        lab.assert_untouched(&member);
    } else {
        // Past the test's capture, so that it shows when the test passes.
        let warning = b"NOT TESTED: ext4's online growth, since this machine withholds CAP_SYS_RESOURCE\n";
        std::io::Write::write_all(&mut std::io::stderr(), warning).unwrap();
        lab.wait_status("the failure to show, in a healthy cluster", |status| {
            shows(status, "etcd-0", "failed") && status.is_healthy() && status.mentions("mount")
        });
        writer.wait_for_more(20);
        lab.assert_untouched(&member);
        reboot(&lab, before.leader().instance());
        assert_back_whole(&lab, &before);
        wait_grown(&lab, "etcd-0", 3);
    }
    writer.wait_for_more(20);
    writer.finish();
}
