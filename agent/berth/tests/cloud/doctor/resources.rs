//! Tags, zones, groups, security groups and DNS.

use berth_cloud::{GroupTag, GroupUpdate, Ingress, InterfaceSpec, LaunchData, SecurityGroupId, Source};

use super::*;

impl Ward {
    fn untag(&self, resource: &str, key: &str) {
        self.fake.cloud().delete_tags(resource, &[key.into()]).unwrap();
    }

    fn interface(&self, number: usize) -> String {
        let (cloud, holder) = (self.fake.cloud(), &self.holders[number]);
        let mut own = cloud.interfaces().filter(|it| it.holder() == Some(&holder.id));
        own.find(|it| it.id != holder.primary_interface).unwrap().id.to_string()
    }

    fn members_group(&self) -> SecurityGroupId {
        self.fake.cloud().stack(NAME).unwrap().physical_id("MemberSecurityGroup").unwrap().into()
    }

    /// Gives the berth's group the subnets of these zones, and launches nothing in them.
    fn move_group(&self, number: usize, zones: &[usize]) {
        let mut cloud = self.fake.cloud();
        let subnets = Some(zones.iter().map(|zone| cloud.subnets()[*zone].id.clone()).collect());
        cloud.suspend_processes(&self.group(number), &["Launch", "Terminate"].map(|it| it.parse().unwrap())).unwrap();
        cloud.update_group(&self.group(number), GroupUpdate { subnets, ..GroupUpdate::default() }).unwrap();
    }
}

#[tokio::test]
async fn lost_tags_are_found_and_their_commands_put_them_back() {
    let ward = Ward::start(USUAL).await;
    let (interface, stray) = (ward.interface(1), ward.new_volume(&ward.holders[2], "etcd-2"));
    ward.fake.cloud().delete_group_tag(&ward.group(2), "berth:cluster").unwrap();
    ward.untag(ward.volumes[0].as_str(), "berth:cluster");
    ward.untag(ward.volumes[0].as_str(), "berth:state");
    ward.untag(&interface, "berth:cluster");
    ward.untag(ward.holders[1].id.as_str(), "berth:cluster");
    let said = ward.ask().await;
    said.finds(
        4,
        &[
            ("tags/untagged_group", &ward.group(2)),
            ("tags/untagged_volume", &format!("--resources {}", ward.volumes[0])),
            ("tags/no_state_tag", "Key=berth:state,Value=used"),
            ("tags/no_address", &format!("--resources {interface}")),
            ("tags/two_volumes", &format!("delete-tags --resources {stray}")),
            ("tags/untagged_instance", ward.holders[1].id.as_str()),
        ],
    );
    ward.mend(&said).await;
}

#[tokio::test]
async fn an_elastic_ip_needs_its_own_tags_and_its_interfaces() {
    let ward = Ward::start(Shape::of(AddressKind::Eip, false)).await;
    let address = ward.fake.cloud().address_of(&ward.holders[0].primary_interface).unwrap().id.to_string();
    ward.untag(&address, "berth:name");
    ward.untag(ward.holders[2].primary_interface.as_str(), "berth:node-of");
    ward.fake.cloud().routing_mut().dns_hostnames = false;
    ward.ask().await.finds(
        4,
        &[
            ("tags/no_address", &format!("--resources {address}")),
            ("tags/untagged_interface", "Key=berth:node-of,Value=lab"),
            ("dns/vpc_dns_off", r#"--enable-dns-hostnames '{"Value":true}'"#),
        ],
    );
}

#[tokio::test]
async fn tags_that_say_the_wrong_thing_are_found() {
    let ward = Ward::start(USUAL).await;
    let misnamed = ward.new_volume(&ward.holders[0], "etcd-9");
    let twin = {
        let mut cloud = ward.fake.cloud();
        let size = GroupTag { key: "berth:size".into(), value: "4".into(), propagate: false };
        cloud.put_group_tag(&ward.group(0), size).unwrap();
        cloud.lose_volume(&ward.volumes[2]).unwrap();
        cloud.create_tags(ward.holders[0].id.as_str(), &tags(&[("berth:name", "etcd-1")])).unwrap();
        let (subnet, tags) =
            (cloud.subnets()[0].id.clone(), tags(&[("berth:cluster", NAME), ("berth:name", "etcd-1")]));
        cloud.create_interface(InterfaceSpec { subnet, tags, ..InterfaceSpec::default() }).unwrap().id.clone()
    };
    ward.ask().await.finds(
        4,
        &[
            ("tags/bad_size_tag", r#""Value":"3""#),
            ("tags/bad_name_tag", misnamed.as_str()),
            ("tags/two_addresses", &format!("delete-tags --resources {twin}")),
            ("tags/no_volume", "is gone"),
            ("tags/wrong_name_tag", "holds etcd-0 and is tagged as etcd-1"),
            ("zones/address_zone", "is in us-east-1a, and its volume in us-east-1b"),
        ],
    );
}

#[tokio::test]
async fn a_group_must_launch_where_its_volumes_are() {
    let ward = Ward::start(USUAL).await;
    ward.move_group(1, &[1, 2]);
    ward.ask().await.finds(4, &[("zones/group_zone", "one subnet, in us-east-1b")]);

    let ward = Ward::restart(&ward.fake, Shape { is_pool: true, ..USUAL }).await;
    ward.move_group(0, &[0, 1]);
    ward.ask().await.finds(4, &[("zones/group_zone", "launches nothing in us-east-1c")]);
}

#[tokio::test]
async fn a_zone_with_a_majority_is_a_warning() {
    let ward = Ward::start(Shape::of(AddressKind::Dns, false)).await;
    let (moved, mut record) = (ward.new_volume(&ward.holders[0], "etcd-1"), ward.fake.record());
    let entry = record.berths.get_mut(&berth(1)).unwrap();
    entry.former_volumes.extend(entry.volume.replace(moved.as_str().into()));
    ward.fake.put("lab/record.json", record.encode());
    let expected = [("zones/group_zone", "if etcd-1 is being moved"), ("zones/zone_spread", "us-east-1a holds 2 of 3")];
    ward.fake.cloud().create_tags(moved.as_str(), &tags(&[("berth:state", "used")])).unwrap();
    ward.publish(|number, report| report.volume = record.volume_of(berth(number as u8)).cloned());
    assert_eq!(ward.ask().await.finds(5, &expected).in_state("warning"), ["zones"]);
}

#[tokio::test]
async fn a_group_needs_the_hooks_that_its_agents_name() {
    let ward = Ward::start(USUAL).await;
    ward.fake.cloud().delete_hook(&ward.group(1), "berth-leave").unwrap();
    let said = ward.ask().await;
    said.finds(4, &[("groups/no_termination_hook", &format!("{} --lifecycle-hook-name berth-leave", ward.group(1)))]);
    ward.mend(&said).await;

    let ward = Ward::restart(&ward.fake, Shape { is_pool: true, ..USUAL }).await;
    ward.publish(|_, report| {
        let setup = report.setup.as_mut().unwrap();
        (setup.termination_hook, setup.launch_hook) = ("it's; ours".into(), Some("join".into()));
    });
    ward.ask().await.finds(
        4,
        &[
            ("groups/no_launch_hook", "--default-result ABANDON"),
            ("groups/no_termination_hook", r"--lifecycle-hook-name 'it'\''s; ours'"),
        ],
    );
}

#[tokio::test]
async fn a_berth_needs_a_group_that_wants_an_instance_and_that_needs_a_profile() {
    let ward = Ward::start(USUAL).await;
    ward.move_group(2, &[2]);
    let stray = {
        let mut cloud = ward.fake.cloud();
        let none = GroupUpdate { min: Some(0), desired: Some(0), ..GroupUpdate::default() };
        cloud.update_group(&ward.group(2), none).unwrap();
        let subnet = cloud.subnets()[0].id.clone();
        let stray = cloud.run_instance(&LaunchData::default(), &subnet).unwrap();
        cloud.create_tags(stray.as_str(), &tags(&[("berth:cluster", NAME)])).unwrap();
        stray
    };
    ward.ask().await.finds(4, &[("iam/no_profile", stray.as_str()), ("groups/no_capacity", "--desired-capacity 1")]);
}

#[tokio::test]
async fn closed_ports_are_found_on_each_kind_of_interface_and_opened_by_their_commands() {
    let ward = Ward::start(USUAL).await;
    let members = ward.members_group();
    let other = {
        let mut cloud = ward.fake.cloud();
        let other = cloud.create_security_group("other", "", Tags::new()).unwrap();
        cloud.set_interface_groups(&ward.holders[0].primary_interface, vec![other.clone()]).unwrap();
        // The peers' port goes, and the clients' stays.
        let rules = cloud.security_group(&members).unwrap().ingress.clone();
        rules.iter().for_each(|rule| cloud.revoke_ingress(&members, rule).unwrap());
        cloud.authorize_ingress(&members, Ingress::tcp(2379, Source::Group(members.clone()))).unwrap();
        other
    };
    let said = ward.ask().await;
    said.finds(
        4,
        &[
            ("security-groups/port_closed", "lets etcd-0 reach the client port 2379 of etcd-1, etcd-2"),
            (
                "security-groups/port_closed",
                &format!("--group-id {members} --protocol tcp --port 2380 --source-group {members}"),
            ),
        ],
    );
    assert!(said.json.to_string().contains(&format!("--source-group {other}")));
    ward.mend(&said).await;

    ward.fake.cloud().authorize_ingress(&members, Ingress::tcp(2379, Source::Range(Default::default()))).unwrap();
    ward.ask().await.finds(3, &[("security-groups/port_exposed", "opens port 2379 to every address")]);
}

#[tokio::test]
async fn a_record_that_points_elsewhere_is_found_and_pointed_back() {
    let ward = Ward::start(Shape::of(AddressKind::Dns, true)).await;
    ward.point("etcd-1.lab.test", &["10.0.0.1".into()]);
    ward.point(SERVICE_NAME, &[ward.holders[0].private_ip.to_string(), "10.0.0.1".into()]);
    let said = ward.ask().await;
    said.finds(
        4,
        &[
            ("dns/wrong_record", &format!("points at 10.0.0.1, and etcd-1 is at {}", ward.holders[1].private_ip)),
            ("dns/wrong_record", SERVICE_NAME),
        ],
    );
    ward.mend(&said).await;

    ward.publish(|_, report| report.setup.as_mut().unwrap().service_name = Some("etcd.other.test".into()));
    ward.ask().await.finds(4, &[("dns/outside_zone", "which is lab.test"), ("dns/wrong_record", "has no A record")]);
    ward.publish(|_, report| report.setup.as_mut().unwrap().hosted_zone = Some("Z404".into()));
    ward.ask().await.finds(4, &[("dns/no_hosted_zone", "Z404")]);
}

#[tokio::test]
async fn names_outside_route_53_are_judged_by_the_agents() {
    let ward = Ward::start(Shape::of(AddressKind::Dns, false)).await;
    ward.publish(|number, report| report.peers[2].serving = Some(number == 2));
    assert!(ward.ask().await.in_state("unknown").contains(&"dns"));

    let reason = berth_core::plan::Blocker::NotResolving { host: "etcd-2.lab.test".into() }.reason();
    ward.publish(|number, report| report.notices.extend((number == 2).then(|| reason.clone())));
    ward.ask().await.finds(4, &[("dns/not_resolving", "etcd-2.lab.test does not resolve")]);
}
