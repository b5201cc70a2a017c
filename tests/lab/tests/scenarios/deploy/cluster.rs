//! cluster.yaml.

use super::*;
use crate::checks::said_anywhere;
use crate::planned::wait_handed_over;
use crate::planned::witness::assert_left_tidily;

#[test]
fn a_cluster_is_created_destroyed_without_a_turn_and_resumed_with_its_data() {
    let lab = Setup::new().empty();
    lab.define_image(DEFAULT_IMAGE, Image { without_etcd: true, ..Image::default() });
    let zone: String = lab.ask(Request::Cloud(Order::CreateHostedZone(DEFAULT_DOMAIN.into())));
    let writer = lab.writer();
    let names = ["--address", "dns", "--domain", DEFAULT_DOMAIN, "--hosted-zone", &zone];
    // A debug build is slow to hash, and so has the smaller etcd and no agent to upload.
    let before = create(&lab, &[&names[..], &["--etcd", "3.4", "--agent", "image"]].concat());
    before.berths.iter().for_each(|berth| drop(lab.wait_for_log(berth.instance(), "fetched etcd 3.4.")));
    assert_eq!(said_anywhere(&lab, "fetched etcd 3.4.").len(), 3);
    writer.wait_for_more(20);

    // While paused, nobody is given the turn.
    lab.berth(&["pause", "--for", "1h"]).ok();
    let said = destroy(&lab, &before);
    for berth in &before.berths {
        assert_left_tidily(&lab, berth.instance());
        assert!(said.contains(&format!("Deleted the record {}.{DEFAULT_DOMAIN}", berth.name)), "{said}");
    }
    let record: serde_json::Value = serde_json::from_str(&lab.object("lab/record.json").unwrap()).unwrap();
    assert_eq!(record["size"], 3);

    deploy(&lab, &["--agent", "image"]).ok();
    assert_eq!(lab.stack().status, "CREATE_COMPLETE");
    wait_handed_over(&lab, &before.berths);
    assert_eq!(writer.finish().members, 3);
}

#[test]
fn the_command_brings_its_own_binary_to_an_image_that_has_none() {
    let lab = Setup::new().empty();
    lab.define_image(DEFAULT_IMAGE, Image { without_agent: true, ..Image::default() });
    let subnet = lab.world().zones[0].subnet.clone();
    deploy(&lab, &["--stack", STACK, "--subnets", &subnet, "--members", "1", "--etcd", "image"]).ok();
    assert_eq!(lab.writer().finish().members, 1);
}
