//! `berth migrate` against a bare etcd: what it refuses, and what it leaves in the bucket. The takeover is a scenario.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use berth_cloud::{Failure, Service};
use berth_core::model::Stored;
use berth_lab::harness::{EC_SEC1, Pki, RSA_PKCS1, plain_flags};
use berth_lab::kernel::shelf::EtcdShelf;
use tempfile::TempDir;

use crate::fake::Fake;
use crate::scene::{Ran, founded, until};

/// Given to the loopback device of the test's own network namespace.
const IP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const KEYS: &str = "lab/pki/authorities.json";
const RECORD: &str = "lab/record.json";

/// A sole member, which ends with this value.
struct Old {
    process: Child,
    endpoint: String,
    etcdctl: PathBuf,
    tls_flags: String,
    _data: TempDir,
}

impl Old {
    async fn start(name: &str, pki: Option<&Pki>, more: &str) -> Self {
        Command::new("ip").args(["address", "replace", &IP.to_string(), "dev", "lo"]).status().unwrap();
        let shelf = std::env::var_os("BERTH_ETCD_DIR").map_or(EtcdShelf::DEFAULT.into(), PathBuf::from);
        let folders = shelf.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let (programs, data) = (folders.max().unwrap(), TempDir::new().unwrap());
        let scheme = if pki.is_some() { "https" } else { "http" };
        let mut flags =
            format!("{} --initial-cluster={name}={scheme}://{IP}:2380 {more}", plain_flags(name, IP, pki.is_some()));
        let mut tls_flags = String::new();
        if let Some(pki) = pki {
            flags.extend(pki.member(name, IP).iter().map(|(flag, file)| format!(" {flag}={}", pki.path(file))));
            pki.leaf("root", "ca", None);
            let [ca, cert, key] = ["ca.crt", "root.crt", "root.key"].map(|file| pki.path(file));
            tls_flags = format!("--cacert={ca} --cert={cert} --key={key}");
        }
        let mut etcd = Command::new(programs.join("etcd"));
        etcd.arg("--data-dir").arg(data.path()).args(flags.split_whitespace()).stderr(Stdio::null());
        let (process, endpoint) = (etcd.spawn().unwrap(), format!("{scheme}://{IP}:2379"));
        let old = Self { process, endpoint, etcdctl: programs.join("etcdctl"), tls_flags, _data: data };
        until(|| old.ctl("get key")).await;
        old
    }

    fn ctl(&self, line: &str) -> Option<String> {
        let line = format!("--endpoints={} {} {line}", self.endpoint, self.tls_flags);
        let output = Command::new(&self.etcdctl).args(line.split_whitespace()).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    async fn migrate(&self, fake: &Fake, flags: &str) -> Ran {
        fake.berth(format!("migrate --endpoints {} {flags}", self.endpoint).trim()).await
    }
}

impl Drop for Old {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
async fn every_obstacle_is_listed_at_once_and_nothing_is_written() {
    let (fake, pki) = (Fake::start().await, Pki::shared("etcd-ca", EC_SEC1));
    let old = Old::start("etcd-1", Some(&pki), "--quota-backend-bytes=1 --peer-cert-allowed-cn=etcd-1-peer").await;
    old.ctl("member add late --learner --peer-urls=https://198.18.0.1:2480").unwrap();
    assert!(old.ctl("put key value").is_none());
    fake.put(RECORD, founded().encode());

    let ran = old.migrate(&fake, &format!("--yes {}", pki.flags())).await;
    for words in [
        "is named etcd-1, as a berth is",
        "is a learner",
        "has raised NOSPACE",
        "the peer ports {2380, 2480}",
        "--peer-cert-allowed-cn",
        "has the record of the cluster c1",
        "berth forget",
    ] {
        ran.says(1, words);
    }
    assert_eq!((fake.keys(), fake.record()), (vec![RECORD.to_owned()], (*founded()).clone()));
}

#[tokio::test]
async fn the_cas_must_be_the_members_own_and_ready_certificates_need_no_key_in_the_bucket() {
    let (fake, pki, stranger) = (Fake::start().await, Pki::split(EC_SEC1, EC_SEC1), Pki::shared("other", EC_SEC1));
    let old = Old::start("first", Some(&pki), "").await;
    let [ca, key, peer_ca] = ["ca.crt", "ca.key", "peer-ca.crt"].map(|file| pki.path(file));
    for (flags, words) in [
        (String::new(), "pass the members' CA as --ca-cert"),
        (format!("--ca-cert {ca} --ca-key {}", stranger.path("ca.key")), "is not the key of a certificate"),
        (format!("--ca-cert {} --ca-key {}", pki.path("root.crt"), pki.path("root.key")), "CA:TRUE"),
        (stranger.flags(), "invalid peer certificate"),
        (format!("--ca-cert {ca} --ca-key {key}"), "pass --peer-ca-cert"),
    ] {
        old.migrate(&fake, &format!("--yes {flags}")).await.says(1, words);
    }
    assert!(fake.keys().is_empty());

    let mut config = format!("[tls]\nclient_ca_cert = {ca:?}\npeer_ca_cert = {peer_ca:?}\n");
    for (role, file) in [("peer", "first-peer"), ("server", "first-server"), ("agent", "root")] {
        config += &format!("{role}_cert = \"{0}.crt\"\n{role}_key = \"{0}.key\"\n", pki.path(file));
    }
    std::fs::write(pki.path("config.toml"), config).unwrap();
    let flag = format!("--config {}", pki.path("config.toml"));
    old.migrate(&fake, &format!("--yes {flag} {}", pki.flags())).await.says(1, "which agents prefer");
    old.migrate(&fake, &format!("--yes {flag}")).await.says(0, &flag);
    assert_eq!(fake.keys(), [RECORD]);
}

#[tokio::test]
async fn a_run_that_is_cut_short_is_finished_by_the_next_and_a_further_one_changes_nothing() {
    let (fake, pki) = (Fake::start().await, Pki::shared("kube-ca", RSA_PKCS1));
    let old = Old::start("first", Some(&pki), "--quota-backend-bytes=10737418240").await;
    for line in ["user add root:secret", "user grant-role root root", "auth enable"] {
        old.ctl(line).unwrap();
    }
    let run = async |flag: &str| old.migrate(&fake, &format!("{flag} {}", pki.flags())).await;
    fake.berth("migrate").await.says(1, "begins a takeover");
    run("--members 5").await.says(1, "pass --yes");
    let ran = run("--dry-run").await;
    ran.says(0, "seems to sign kubelets too");
    ran.says(0, "--set etcd.quota=10GiB");
    assert!(fake.keys().is_empty() && !format!("{ran:?}").contains("PRIVATE KEY"));

    fake.fail(Service::S3, "PutObject", Failure::Denied, 1);
    run("--yes").await.says(1, "run this again");
    assert!(fake.keys().is_empty());
    run("--yes").await.says(0, "The bucket is ready");
    // As if it had been stopped between its two writes.
    let stored = |key| fake.cloud().get_object("lab", key).unwrap().body.clone();
    let keys = stored(KEYS);
    fake.cloud().delete_object("lab", RECORD, &berth_cloud::Condition::None).unwrap();
    run("--yes").await.says(0, "berth deploy --cluster lab --bucket lab --region us-east-1 --members 3 --etcd 3.");
    let record = fake.record();
    run("--yes").await.says(0, "no berth has come yet");
    assert!(stored(KEYS) == keys && fake.record() == record);

    let listed: serde_json::Value = serde_json::from_str(&old.ctl("member list -w json").unwrap()).unwrap();
    assert_eq!(record.cluster_id().map(|id| id.0), listed["header"]["cluster_id"].as_u64());
    let members = &record.adoption.as_ref().unwrap().members;
    assert_eq!((Some(members[0].id.0), members[0].host.as_ip()), (listed["members"][0]["ID"].as_u64(), Some(IP)));
    fake.berth("migrate").await.says(0, "first at 198.18.0.1");
    let progress = fake.berth("migrate --json").await.json();
    assert!(progress["old_members"][0]["name"] == "first" && progress["takeover"]["by"].is_string(), "{progress}");
    assert_eq!(progress["obstacles"][0], "etcd-0 has no holder");
    fake.berth("migrate finish --old-members-are-gone --confirm lab").await.says(1, "no berth is a member");
}

#[tokio::test]
async fn without_tls_a_missing_bucket_is_made_and_auth_is_refused() {
    let fake = Fake::start().await;
    let old = Old::start("first", None, "").await;
    old.migrate(&fake, "--yes --bucket new-bucket").await.says(0, "--set tls.enabled=false");
    assert!(fake.cloud().get_object("new-bucket", RECORD).is_ok());

    fake.put("lab/backups/1/full", Vec::new());
    for line in ["user add root:secret", "user grant-role root root", "auth enable"] {
        old.ctl(line).unwrap();
    }
    let ran = old.migrate(&fake, "--yes").await;
    ran.says(1, "etcd's auth is on");
    ran.says(1, "has backups of an earlier cluster");
}
