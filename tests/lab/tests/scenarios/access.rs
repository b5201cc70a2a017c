//! IAM, security groups and VPC endpoints around a running cluster.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use berth_lab::harness::*;
use serde_json::{Value, json};

use crate::checks::*;

/// curl's code for a time-out, which is all that a security group gives.
const DROPPED: Option<i32> = Some(28);

fn policy(statements: Value) -> Value {
    json!({ "Version": "2012-10-17", "Statement": statements })
}

fn put_policy(lab: &Lab, name: &str, statements: Value) -> String {
    lab.ask(Request::Cloud(Order::PutPolicy { name: name.into(), policy: policy(statements) }))
}

#[test]
fn a_denial_fails_the_scenario_that_did_not_expect_it() {
    let lab = Setup::new().empty();
    lab.put_role("nobody", &policy(json!([])).to_string());
    lab.expect_denial("s3:ListBucket");
    assert!(lab.exec_as("nobody", &["berth", "status"]).failed().contains("not authorized"));
    assert!(lab.exec_as("nobdy", &["true"]).failed().contains("there is no role"));

    let failure = catch_unwind(AssertUnwindSafe(|| drop(lab))).unwrap_err();
    let said = failure.downcast_ref::<String>().unwrap();
    assert!(said.contains("s3:GetObject") && !said.contains("s3:ListBucket"), "{said}");
}

#[test]
fn a_boundary_or_an_extra_policy_can_hold_the_agent_up_and_it_says_what_it_lacks() {
    let arn = |name| format!("arn:aws:iam::123456789012:policy/{name}");
    let setup = Setup::new().members(1).parameter("PermissionsBoundaryArn", &arn("boundary"));
    let lab = setup.parameter("ExtraPolicyArns", &arn("extra")).empty();
    let allow = |actions: Value| json!([{ "Effect": "Allow", "Action": actions, "Resource": "*" }]);
    put_policy(&lab, "boundary", allow(json!(["s3:*", "autoscaling:*", "cloudformation:*", "ec2:Describe*"])));
    lab.expect_denial("cloudwatch:PutMetricData");
    put_policy(&lab, "extra", json!([{ "Effect": "Deny", "Action": "ec2:AttachVolume", "Resource": "*" }]));
    lab.expect_denial("ec2:CreateVolume");
    lab.expect_denial("ec2:AttachVolume");
    lab.create_stack();

    lab.wait_status("the boundary to show", |status| status.mentions("ec2:CreateVolume"));
    put_policy(&lab, "boundary", allow(json!("*")));
    lab.wait_status("the deny to show", |status| status.mentions("ec2:AttachVolume"));
    put_policy(&lab, "extra", json!([]));
    lab.wait_healthy();
    assert!(lab.exec_as("reader", &["berth", "status", "--wait", "60s"]).ok().contains("etcd-0"));
}

#[test]
fn only_the_clients_group_and_the_clients_range_reach_a_member_and_neither_its_peer_port() {
    let lab = Setup::new().members(1).set("tls.enabled", "false").up();
    let member = lab.world().addresses[0].ip;
    let idle = |zone: &str| Launch { zone: zone.into(), user_data: Some("#!/bin/sh\n".into()), ..Launch::default() };
    let client = lab.launch(Launch { role: Some("client".into()), ..idle("a") });
    let stranger = lab.launch(Launch { role: Some("client".into()), outsider: true, ..idle("b") });
    let spare = lab.launch(idle("c"));
    let call =
        |from: &str, port: u16| lab.on(from, &format!("curl -sS --connect-timeout 1 http://{member}:{port}/version"));
    let reaches =
        |from: &str, port| lab.wait_until(&format!("{from} to reach {port}"), || call(from, port).succeeded());
    [&client, &stranger, &spare].into_iter().for_each(|host| lab.wait_for_boot(host));

    [2379, 2380, 2381, 2382].into_iter().for_each(|port| reaches(&spare, port));
    [2379, 2381, 2382].into_iter().for_each(|port| reaches(&client, port));
    let strangers = [2379, 2381, 2382].map(|port| (&stranger, port));
    for (from, port) in [(&client, 2380), (&client, 22), (&spare, 22)].into_iter().chain(strangers) {
        assert_eq!(call(from, port).code, DROPPED, "{from} to {port}");
    }

    lab.update_stack(&[("ClientCidr", &format!("{}/32", lab.instance(&stranger).private_ip))]);
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    reaches(&stranger, 2379);
    assert_eq!(call(&stranger, 2380).code, DROPPED);
    lab.update_stack(&[("ClientCidr", "")]);
    assert_eq!(lab.wait_for_stack().status, "UPDATE_COMPLETE");
    assert_eq!(call(&stranger, 2379).code, DROPPED);
}

/// The services whose endpoints docs/iam.md says that a cluster always needs.
fn listed_endpoints() -> BTreeSet<String> {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/iam.md")).unwrap();
    let rows = page.lines().filter(|row| row.contains("| Always"));
    rows.filter_map(|row| Some(row.strip_prefix("| `com.amazonaws.REGION.")?.split_once('`')?.0.to_owned())).collect()
}

/// The lab has no route out, and no service but these.
#[test]
fn a_cluster_lives_on_the_vpc_endpoints_that_the_docs_list() {
    let (listed, lab) = (listed_endpoints(), Setup::new().domain(DEFAULT_DOMAIN).empty());
    for service in Service::ALL.iter().filter(|it| **it != Service::Metadata && !listed.contains(it.as_str())) {
        lab.inject(CallFault::new(*service, Failure::Unreachable));
    }
    lab.create_stack();
    assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");
    let (before, writer) = (lab.wait_healthy(), lab.writer());
    let leaver = before.leader();
    lab.order(Order::TerminateInGroup(vec![leaver.instance().into()]));
    lab.wait_for_new_holder(&leaver.name, leaver.instance());
    assert_back_whole(&lab, &before);
    writer.finish();

    let called = lab.calls().into_iter().filter(|call| call.instance.is_some()).map(|call| call.service);
    // The agents try CloudWatch too, and have just done without it.
    assert_eq!(BTreeSet::from_iter(called.filter(|service| service != Service::CloudWatch.as_str())), listed);
}
