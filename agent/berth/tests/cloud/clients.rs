//! `berth cert request` with the signer that answers it, and `berth endpoints`.

use std::sync::Arc;
use std::time::Duration;

use berth::bucket::Bucket;
use berth::pki::{Authorities, ClientDir, Trust};
use berth::signer::Signer;
use berth_cloud::{Failure, Service};
use berth_core::config::Config;
use berth_core::model::Stored;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fake::{Fake, NAME};
use crate::scene::{Ran, berth, founded};

const ENDPOINTS: &str = "https://10.0.0.9:2379,https://10.0.1.9:2379,https://10.0.2.9:2379";

async fn signer() -> Signer {
    let config = Config::new(NAME.parse().unwrap(), NAME);
    let bucket = Bucket::new(&berth::aws::load_sdk_config(None).await, NAME, "", &config.cluster);
    let authorities = Authorities::create(&config.cluster, config.tls.ca_lifetime, Timestamp::now()).unwrap();
    Signer { config: config.into(), bucket, authorities: Some(authorities.into()) }
}

async fn round(signer: &Signer) -> Result<(), berth_core::model::Fault> {
    signer.answer(signer.bucket.requests().await?).await
}

/// Runs a command while the signer plays the leader's agent.
async fn served(fake: &Fake, signer: &Signer, arguments: &str) -> Ran {
    if let Some(authorities) = &signer.authorities {
        signer.bucket.publish_trust(&Trust::of(authorities)).await.unwrap();
    }
    let agent = async {
        loop {
            round(signer).await.unwrap();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let ran = tokio::select! { ran = fake.berth(arguments) => ran, () = agent => unreachable!() };
    // The command may end between the answer and the request's deletion.
    fake.keys().iter().filter(|key| key.contains("/requests/")).for_each(|key| fake.remove(key));
    ran
}

impl Fake {
    fn json(&self, key: &str) -> Value {
        serde_json::from_slice(&self.cloud().get_object(NAME, key).unwrap().body).unwrap()
    }

    fn remove(&self, key: &str) {
        self.cloud().delete_object(NAME, key, &berth_cloud::Condition::None).unwrap();
    }
}

#[tokio::test]
async fn a_client_asks_only_when_it_must_and_the_status_knows_its_certificate() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    let (signer, out) = (signer().await, directory.path().display());
    let request = format!("cert request app --out {out}");
    fake.berth(&format!("{request} --wait 1s")).await.says(1, "no agent answered");
    served(&fake, &signer, &request).await.says(0, "Got a certificate for app");
    let stored = |key: &String| fake.cloud().get_object(NAME, key).unwrap().body.clone();
    assert!(!fake.keys().iter().any(|key| String::from_utf8_lossy(&stored(key)).contains("PRIVATE KEY")));

    let writes = fake.count("PutObject");
    fake.berth(&request).await.says(0, "is good until");
    fake.berth(&format!("{request} --dry-run")).await.says(0, "is good until");
    fake.berth(&format!("{request} --dry-run --force")).await.says(0, "Ask for a certificate for app.");
    assert_eq!(fake.count("PutObject"), writes);
    // The last answer is still there, and is not to this request.
    fake.berth(&format!("{request} --force --wait 1s")).await.says(1, "no agent answered");
    served(&fake, &signer, &format!("{request} --force")).await.says(0, "Got a certificate");

    fake.put("lab/pki/authorities.json", signer.authorities.as_ref().unwrap().encode());
    fake.berth(&format!("cert issue tool --lifetime 2d --out {out}/tool")).await.says(0, "Issued");
    fake.berth(&format!("cert issue hidden --unlisted --out {out}/tool")).await.says(0, "Issued");
    let status: Value = serde_json::from_str(&fake.full_status("status --json").await.out).unwrap();
    let [tool, app] = &status["clients"].as_array().unwrap()[..] else { panic!("{status:#}") };
    assert_eq!([&tool["name"], &tool["host"], &app["issuer"]], [&json!("tool"), &json!(null), &json!("current")]);
    let files = ClientDir::open(directory.path(), &"app".parse().unwrap(), None).unwrap();
    let expires = files.check(signer.bucket.trust().await.unwrap().as_ref(), Timestamp::now());
    assert_eq!(app["expires"], json!(expires.unwrap()));
    let page = fake.full_status("status").await.out;
    // Status goes by the bucket's clock, which here is not today's.
    assert!(page.contains("Client   tool: issued by hand, expire"), "{page}");

    signer.bucket.sweep_clients(Timestamp::now() + Duration::from_hours(72)).await.unwrap();
    let kept: Vec<_> = fake.keys().into_iter().filter(|key| key.starts_with("lab/clients/issued/")).collect();
    assert_eq!(kept, [format!("lab/clients/issued/app/{}.json", app["host"].as_str().unwrap())]);
}

#[tokio::test]
async fn every_bad_request_is_answered_and_none_holds_up_another() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    let signer = signer().await;
    let good = ClientDir::open(directory.path(), &"app".parse().unwrap(), None).unwrap().signing_request().unwrap();
    let (large, record) = (good.clone() + &" ".repeat(1 << 20), fake.record());
    let cases = [
        ("app/large", large.as_str(), "larger than 16KiB"),
        ("app/text", "hello", "no PEM certificate request"),
        ("app/in/deep", &good, "belongs at"),
        ("berth:server/host", &good, "a client's name is"),
        ("root/host", &good, "no request gets that name"),
    ];
    let unanswerable = [("app/two words", good.as_str(), ""), ("app/../../../record", &good, "")];
    for (path, request, _) in cases.iter().chain(&unanswerable).chain(&[("app/good", good.as_str(), "")]) {
        fake.put(&format!("lab/clients/requests/{path}.csr"), request.as_bytes().to_vec());
    }

    fake.fail(Service::S3, "GetObject", Failure::Denied, 1);
    assert!(round(&signer).await.is_err());
    assert_eq!(signer.bucket.requests().await.unwrap().len(), 1);
    round(&signer).await.unwrap();
    for (path, _, cause) in cases {
        let answer = fake.json(&format!("lab/clients/answers/{path}.json"));
        assert!(answer["result"] == "refused" && answer["cause"].as_str().unwrap().contains(cause), "{answer}");
    }
    assert_eq!(fake.json("lab/clients/answers/app/good.json")["result"], "signed");
    // An answer to each that can have one, and one note.
    assert_eq!(fake.keys().iter().filter(|key| key.starts_with("lab/clients/")).count(), cases.len() + 2);
    assert_eq!(fake.record(), record);

    let keyless = Signer { authorities: None, ..signer };
    let request = format!("cert request app --out {}", directory.path().display());
    served(&fake, &keyless, &request).await.says(1, "refused: the agents have ready certificates");
}

#[tokio::test]
async fn the_command_for_a_new_ca_runs_until_it_succeeds() {
    let (fake, directory) = (Fake::healthy().await, tempfile::tempdir().unwrap());
    let mut signer = signer().await;
    let request = |command| format!("cert request app --out {} --on-new-ca {command}", directory.path().display());
    served(&fake, &signer, &request("false")).await.says(0, "Got a certificate");

    let Config { cluster, tls, .. } = &*signer.config;
    let rotated = signer.authorities.unwrap().advance(cluster, tls.ca_lifetime, Timestamp::now()).unwrap();
    signer.authorities = Some(Arc::new(rotated));
    served(&fake, &signer, &request("false")).await.says(1, "the next run tries it again");
    fake.berth(&request("false")).await.says(1, "the next run tries it again");
    fake.berth(&request("true")).await.says(0, "is good until");
    fake.berth(&request("false")).await.says(0, "is good until");
}

#[tokio::test]
async fn endpoints_come_from_the_record_alone() {
    let fake = Fake::start().await;
    fake.berth("endpoints").await.says(1, "has no record");
    let mut record = (*founded()).clone();
    fake.put("lab/record.json", record.encode());
    assert_eq!(fake.berth("endpoints").await.out, format!("{ENDPOINTS}\n"));
    let flags = [
        format!("--etcd-servers={ENDPOINTS}"),
        "--etcd-cafile=/etc/berth/clients/kube-apiserver/ca.crt".into(),
        "--etcd-certfile=/etc/berth/clients/kube-apiserver/kube-apiserver.crt".into(),
        "--etcd-keyfile=/etc/berth/clients/kube-apiserver/kube-apiserver.key".into(),
    ];
    assert_eq!(fake.berth("endpoints --kube-apiserver").await.out, flags.join("\n") + "\n");
    let printed: Value = serde_json::from_str(&fake.berth("endpoints --kube-apiserver --json").await.out).unwrap();
    assert_eq!(printed, json!({"format": 1, "endpoints": Vec::from_iter(ENDPOINTS.split(',')), "flags": flags}));
    fake.berth("endpoints --kube-apiserver --name api --certs /pki").await.says(0, "--etcd-keyfile=/pki/api.key");
    fake.berth("endpoints --certs /pki").await.says(2, "--kube-apiserver");

    record.berths.remove(&berth(2));
    record.berths.get_mut(&berth(1)).unwrap().retired = true;
    record.berths.get_mut(&berth(0)).unwrap().endpoint = "http://10.0.0.9:2379".into();
    fake.put("lab/record.json", record.encode());
    let ran = fake.berth("endpoints --kube-apiserver").await;
    ran.says(0, "etcd-2 has never had a holder");
    assert_eq!(ran.out, "--etcd-servers=http://10.0.0.9:2379\n");
}
