//! The commands work under the policies that are printed for them, and need every action in those.

use berth::pki::Authorities;
use berth_core::config::AddressKind;
use berth_core::model::Stored;

use super::*;
use crate::doctor::{Shape, Ward};
use crate::scene::report;

#[tokio::test]
async fn the_operator_is_granted_all_that_its_commands_call_and_nothing_else() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    let authorities = Authorities::create(&NAME.parse().unwrap(), Duration::from_hours(99), jiff::Timestamp::now());
    fake.put("lab/pki/authorities.json", authorities.unwrap().encode());
    let volume = fake.used_volume(NAME);
    fake.assume("operator").await;

    let subnet = fake.cloud().subnets()[0].id.clone();
    fake.berth("status").await.says(0, "HEALTHY");
    fake.berth(&format!("cert issue app --lifetime 1h --out {}", directory.path().display())).await.says(0, "Issued");
    // It is refused only after all its looks, since no group has the berth.
    fake.berth(&format!("member move etcd-2 --yes --subnet {subnet}")).await.says(1, "group");
    let sdk = berth::aws::load_sdk_config(None).await;
    crate::store::fail_an_upload(&berth::bucket::Bucket::new(&sdk, NAME, "", &NAME.parse().unwrap()), true).await;
    fake.berth("roll --yes --no-wait").await.says(0, "Filed");
    fake.cloud().run_for(Duration::from_secs(60));
    fake.berth("forget --confirm lab").await.says(0, "Nothing was destroyed");
    assert_ne!(fake.cloud().volume(&volume).unwrap().tags["berth:cluster"], NAME);
    fake.berth("status").await.says(5, "no record");
    fake.cloud().delete_volume(&volume).unwrap();
    Ward::on(&fake, Shape::of(AddressKind::Eip, true));
    fake.berth("doctor").await.says(3, "the records in");
    fake.assert_fits("operator", |_| false);
}

#[tokio::test]
async fn the_reader_sees_the_status_and_can_order_nothing() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    for key in ["lab/pki/authorities.json", "lab/clients/issued/app/host.json", "lab/clients/trust.json"] {
        fake.put(key, b"{}".into());
    }
    fake.launch_groups();
    (0..3).for_each(|number| fake.publish(&report(number)));
    fake.assume("reader").await;
    fake.berth_by_name("endpoints").await.says(0, "https://10.0.2.9:2379");
    fake.berth("status").await.says(0, "HEALTHY");
    fake.berth("endpoints").await.says(0, "https://10.0.2.9:2379");
    fake.assert_fits("reader", |_| false);

    let before = (fake.keys(), fake.record());
    for (command, action) in [
        ("pause --for 1h", "s3:PutObject"),
        ("roll --yes --no-wait", "s3:PutObject"),
        ("member replace etcd-2 --yes --no-wait", "s3:PutObject"),
        ("cert rotate-ca --yes", "s3:GetObject"),
        (&format!("cert issue app --out {}", directory.path().display()), "s3:GetObject"),
    ] {
        (0..3).for_each(|number| fake.publish(&report(number)));
        fake.berth(command).await.says(1, &format!("not authorized to perform: {action}"));
    }
    fake.cloud().run_for(Duration::from_secs(60));
    fake.berth("forget --confirm lab").await.says(1, "not authorized to perform");
    assert_eq!((fake.keys(), fake.record()), before);
}

#[tokio::test]
async fn a_client_is_granted_all_that_its_commands_call_and_nothing_else() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    let request = |name| format!("cert request {name} --wait 1s --out {}", directory.path().display());
    fake.assume("client --name app").await;
    fake.berth("endpoints").await.says(0, "https://10.0.2.9:2379");
    fake.berth(&request("app")).await.says(1, "no agent answered");
    fake.assert_fits("client", |_| false);
    fake.berth(&request("other")).await.says(1, "not authorized to perform: s3:PutObject");
}
