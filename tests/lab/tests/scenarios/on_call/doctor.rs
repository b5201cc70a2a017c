//! `berth doctor` on real agents, under the operator's policy.

use berth_lab::harness::*;
use serde_json::Value;

const KEY: &str = "/planted/key";
const VALUE: &str = "planted-value";

/// Waits until the doctor exits with `code`, and has findings with all of `codes`.
fn wait_for_findings(lab: &Lab, code: i32, codes: &[&str]) -> Vec<Value> {
    lab.wait_for(&format!("the doctor exits with {code} and finds {codes:?}"), || {
        let output = lab.berth(&["doctor", "--json"]);
        let said: Value = serde_json::from_str(&output.stdout).unwrap();
        let findings = said["findings"].as_array().unwrap().clone();
        let has_all = codes.iter().all(|code| findings.iter().any(|finding| finding["code"] == *code));
        (output.code == Some(code) && has_all).then_some(findings)
    })
}

#[test]
fn the_doctor_finds_what_is_broken_and_its_bundle_keeps_the_secrets() {
    // Every request is slow by this measure, so etcd logs each with its key.
    let flags = r#"["--experimental-warning-apply-duration=1ns"]"#;
    let lab = Setup::new().set("etcd.extra_flags", flags).set("healing.fencing", "false").up();
    lab.wait_healthy();
    assert_eq!(wait_for_findings(&lab, 0, &[]), Vec::<Value>::new());

    lab.wait_until("a write", || lab.etcdctl(&["put", KEY, VALUE]).succeeded());
    lab.wait_for_log("etcd-0", KEY);
    // A member's role may not make the doctor's looks, and the bundle is written all the same.
    [
        "ec2:DescribeSecurityGroups",
        "autoscaling:DescribeLifecycleHooks",
        "s3:GetBucket",
        "s3:GetEncryption",
        "s3:GetLifecycle",
    ]
    .into_iter()
    .for_each(|action| lab.expect_denial(action));
    let unpacked =
        lab.on("etcd-0", "berth doctor --bundle /root/b.tgz >/dev/null || test $? -ge 3; tar -xzOf /root/b.tgz").ok();
    for secret in [KEY, VALUE, "PRIVATE KEY", "apply-duration=1ns"] {
        assert!(!unpacked.contains(secret), "the bundle has {secret}");
    }
    for words in ["berth-etcd: warn apply request took too long", " berth: ", "warning-apply-duration=[removed]"] {
        assert!(unpacked.contains(words), "the bundle lacks {words}: {unpacked}");
    }

    let group = lab.aws(
        "ec2",
        "DescribeSecurityGroups",
        &[("Filter.1.Name", "tag:aws:cloudformation:logical-id"), ("Filter.1.Value.1", "MemberSecurityGroup")],
    );
    let group = group.rsplit_once("</groupId>").and_then(|(before, _)| before.rsplit_once('>')).unwrap().1;
    lab.aws(
        "ec2",
        "RevokeSecurityGroupIngress",
        &[
            ("GroupId", group),
            ("IpPermissions.1.IpProtocol", "tcp"),
            ("IpPermissions.1.FromPort", "2379"),
            ("IpPermissions.1.ToPort", "2382"),
            ("IpPermissions.1.Groups.1.GroupId", group),
        ],
    );
    // Open connections outlast their rule.
    lab.on("etcd-2", "systemctl restart berth").ok();
    let findings = wait_for_findings(&lab, 4, &["port_closed", "unreachable"]);
    for finding in findings.iter().filter(|finding| finding["code"] == "port_closed") {
        lab.sh(finding["command"].as_str().unwrap()).ok();
    }
    wait_for_findings(&lab, 0, &[]);
}
