//! The way in from another tool's cluster, and the way out. The refusals of `berth migrate` need no lab, and are among
//! the tests of the commands.

mod backing_out;
mod leaving;
mod takeover;

use std::time::Duration;

use berth_lab::harness::*;

const LIMIT: Duration = Duration::from_secs(10);
const LAB_RANGE: &str = "198.18.0.0/16";

fn setup() -> Setup {
    Setup::new().set("healing.report_interval", "1s").parameter("PeerCidr", LAB_RANGE)
}

/// As an administrator, since it may create the bucket, and writes the CAs. Gives all that it said.
#[track_caller]
fn migrate(lab: &Lab, old: &[PlainMember], flags: &str) -> String {
    let output = lab.sh(&format!("berth migrate --yes --endpoints {} {flags}", old[0].endpoint));
    output.ok() + &output.stderr
}

fn writer(lab: &Lab, old: &[PlainMember]) -> Writer {
    let writer = lab.writer_also_through(old.iter().map(|member| member.endpoint.clone()));
    writer.wait_for_more(20);
    writer
}

/// The members' names, sorted, as etcd lists them after a linearizable read.
#[track_caller]
fn members(lab: &Lab, endpoint: &str) -> Vec<String> {
    let list = lab.wait_for("the list of members", || {
        let list = async |client: &mut etcd_client::Client| {
            client.get("probe", None).await?;
            client.member_list().await
        };
        lab.with_etcd(endpoint, LIMIT, list).ok()
    });
    let mut names = Vec::from_iter(list.members().iter().map(|member| member.name().to_owned()));
    names.sort();
    names
}

/// Gives the lease that the key `/leased` is put under.
#[track_caller]
fn lease(lab: &Lab, endpoint: &str) -> i64 {
    let grant = async |client: &mut etcd_client::Client| {
        let id = client.lease_grant(3600, None).await?.id();
        client.put("/leased", "yes", Some(etcd_client::PutOptions::new().with_lease(id))).await.map(|_| id)
    };
    lab.wait_for("a lease", || lab.with_etcd(endpoint, LIMIT, grant).ok())
}

#[track_caller]
fn assert_lease_lives(lab: &Lab, endpoint: &str, id: i64) {
    assert_eq!(lab.state_at(endpoint, 0).keys["/leased"].lease, id);
    let ask = async |client: &mut etcd_client::Client| client.lease_time_to_live(id, None).await;
    assert!(lab.wait_for("the lease's time", || lab.with_etcd(endpoint, LIMIT, ask).ok()).ttl() > 0);
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "not all of {parts:?} are in:\n{text}");
}
