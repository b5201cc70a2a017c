//! A lab from `up` to `down`, as a script sees it.

use std::process::Command;

use berth_lab::harness::{Output, lab_binary};
use berth_lab::kernel::shelf::EtcdShelf;

/// A lab that no harness ends, in a directory whose name is awkward and too long for a socket's address.
struct Script(tempfile::TempDir);

impl Script {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn lab(&self, arguments: &[&str]) -> Output {
        let dir = self.0.path().join("a lab, with a long name ".repeat(5));
        let output = Command::new(lab_binary()).env("BERTH_LAB_DIR", dir).args(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Output { command: arguments.join(" "), code: output.status.code(), stdout, stderr }
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        self.lab(&["down"]);
    }
}

#[test]
fn up_gives_a_cluster_that_the_client_hosts_tools_reach() {
    let _share = berth_lab::harness::Share::for_members(3);
    let script = Script::new();
    // By the path of its folder, which the other scenarios give by version.
    let shelf = EtcdShelf(std::env::var("BERTH_ETCD_DIR").unwrap_or(EtcdShelf::DEFAULT.into()).into());
    let etcd = shelf.0.join(shelf.newest("3.4").unwrap()).display().to_string();
    assert!(script.lab(&["up", "--etcd", &format!("{etcd}/none")]).failed().contains("a binary or its folder"));
    script.lab(&["up", "--etcd", &etcd, "--set", "etcd.quota=16MiB", "--volumes-in-memory"]).ok();
    script.lab(&["exec", "--", "berth", "status", "--wait", "100s"]).ok();
    let members = script.lab(&["exec", "--", "etcdctl", "endpoint", "status"]).ok();
    assert_eq!(members.lines().filter(|member| member.contains(", 3.4.")).count(), 3, "{members}");
    let offered = script.lab(&["exec", "--", "sh", "-c", r#"ls "$BERTH_ETCD_SOURCE"/*/etcd"#]).ok();
    assert!(offered.contains("/3.4.") && offered.contains("/3.5."), "{offered}");
    let metrics = script.lab(&["exec", "--on", "etcd-2", "--", "curl", "-fsS", "http://localhost:2381/metrics"]).ok();
    assert!(metrics.contains("etcd_server_quota_backend_bytes 1.6777216e+07"));
    assert!(script.lab(&["logs", "etcd-2"]).ok().contains("berth agent started"));

    script.lab(&["down"]).ok();
    assert_eq!(script.0.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_up_that_fails_says_why_and_leaves_nothing() {
    let script = Script::new();
    let said = script.lab(&["up", "--parameter", "ExtraUserData=echo no luck; exit 1"]).failed();
    assert!(said.contains("user-data: no luck") && said.contains("the stack failed"), "{said}");
    assert_eq!(script.0.path().read_dir().unwrap().count(), 0);
}
