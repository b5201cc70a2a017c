//! Certificates by signing request, on hosts that have the shipped user data, units and client policy.

use std::fs;

use jiff::Timestamp;
use serde_json::Value;

use super::*;

const USER_DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../cloud-init/client.sh");
const FILES: &str = "/etc/berth/clients/app";
const CLIENT_IMAGE: &str = "ami-000000000000c11e7";
const QUICK_TIMER: &str = "[Timer]\nOnUnitInactiveSec=1s\nRandomizedDelaySec=0\nAccuracySec=100ms\n";

struct Client<'a> {
    lab: &'a Lab,
    instance: String,
}

impl<'a> Client<'a> {
    /// Returns once the user data has ended.
    fn launch(lab: &'a Lab, environment: &str) -> Self {
        let timer = "/etc/systemd/system/berth-client@.timer.d/quick.conf";
        lab.define_image(CLIENT_IMAGE, Image::default().with_file(timer, QUICK_TIMER));
        let user_data = fs::read_to_string(USER_DATA)
            .unwrap()
            .replace("${Config}", &format!("cluster = '{CLUSTER}'\nbucket = '{BUCKET}'"))
            .replace("${AgentSha256}", "")
            .replace("${ClientName}", "app")
            .replace("${ClientEnvironment}", environment);
        let (user_data, image, role) = (Some(user_data), Some(CLIENT_IMAGE.into()), Some("client".into()));
        let instance = lab.launch(Launch { zone: "a".into(), user_data, image, role, ..Launch::default() });
        lab.wait_for_boot(&instance);
        Self { lab, instance }
    }

    fn run(&self, script: &str) -> Output {
        self.lab.on(&self.instance, &format!("cd {FILES}; {script}"))
    }

    fn can_write(&self) -> bool {
        let flags = "--endpoints $(berth endpoints) --cacert ca.crt --cert app.crt --key app.key";
        self.run(&format!("etcdctl {flags} put /client here")).succeeded()
    }

    /// Waits until the status tells of the very certificate that the host has, and that one is as wanted.
    #[track_caller]
    fn wait_for_certificate(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        self.lab.wait_for(what, || {
            let serial = self.run("openssl x509 -in app.crt -noout -serial").ok().to_lowercase();
            let listed = certificate_of(&self.lab.status(), "app")?;
            (serial.ends_with(listed["serial"].as_str()?) && wanted(&listed)).then_some(listed)
        })
    }
}

fn certificate_of(status: &Status, name: &str) -> Option<Value> {
    status.json["clients"].as_array()?.iter().find(|certificate| certificate["name"] == name).cloned()
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn a_client_keeps_its_certificate_renewed_whichever_agent_leads() {
    let lab = setup().set("tls.client_lifetime", "15s").up();
    let (writer, leader) = (lab.writer(), lab.wait_healthy().leader().clone());
    let client = Client::launch(&lab, "BERTH_KEY_GROUP=nogroup");
    let (first, key) = (client.wait_for_certificate("the first certificate", |_| true), client.run("cat app.key").ok());
    assert_eq!(client.run("stat -c '%a %G' app.key").ok(), "640 nogroup");

    lab.fault(FaultKind::PowerOff, &[&leader.name]);
    let since = Timestamp::now();
    lab.wait_replaced(&leader);
    client.wait_for_certificate("a renewal by another agent", |it| time(&it["issued"]) > since);
    lab.wait_until("the first certificate to run out", || Timestamp::now() > time(&first["expires"]));
    lab.wait_until("the client to write with a later one", || client.can_write());
    assert_eq!(client.run("cat app.key").ok(), key);

    assert!(client.run("berth cert request root --out /run/root").failed().contains("no request gets that name"));
    lab.expect_denial("s3:GetObject");
    assert!(client.run("berth cert issue mine --out /run/mine").failed().contains("s3:GetObject was denied"));
    writer.finish();
}

#[test]
fn a_client_follows_a_rotation_of_the_cas() {
    let lab = setup().members(1).up();
    let (writer, by_hand) = (lab.writer(), tempfile::tempdir().unwrap());
    let client = Client::launch(&lab, "BERTH_ON_NEW_CA=grep -c BEGIN /etc/berth/clients/app/ca.crt >>/run/told");
    let wait_until_told = |counts: &str| {
        lab.wait_until("the command for a new CA to run", || client.run("cat /run/told").stdout == counts);
    };
    lab.berth(&["cert", "issue", "tool", "--out", by_hand.path().to_str().unwrap()]).ok();
    let wait_until_tool_is = |issuer: &str| {
        lab.wait_status(&format!("the first CA to be {issuer}"), |status| {
            certificate_of(status, "tool").is_some_and(|tool| tool["issuer"] == issuer)
        })
    };
    assert!(client.can_write());

    lab.berth(&["cert", "rotate-ca", "--yes"]).ok();
    wait_until_tool_is("old");
    client.wait_for_certificate("a certificate from the new CA", |it| it["issuer"] == "current");
    wait_until_told("2\n");

    lab.berth(&["cert", "rotate-ca", "--drop-old", "--yes"]).ok();
    assert!(client.can_write());
    wait_until_tool_is("dropped");
    wait_until_told("2\n1\n");
    assert!(client.can_write());
    writer.wait_for_more(20);
    writer.finish();
}

#[test]
fn your_own_ca_signs_a_request_once() {
    let (mut setup, mut image, made) = (setup().members(1), Image::default(), tempfile::tempdir().unwrap());
    for port in ["peer", "client"] {
        let options = format!("req -x509 -nodes -newkey rsa:2048 -subj /CN=my-{port}-ca -keyout key -out cert");
        let openssl = std::process::Command::new("openssl").args(options.split(' ')).current_dir(&made).output();
        assert!(openssl.unwrap().status.success());
        for part in ["cert", "key"] {
            let path = format!("/etc/berth/{port}-ca.{part}");
            image = image.with_file(&path, &fs::read_to_string(made.path().join(part)).unwrap());
            setup = setup.set(&format!("tls.{port}_ca_{part}"), &path);
        }
    }
    let lab = setup.empty();
    lab.define_image(DEFAULT_IMAGE, image);
    lab.create_stack();
    // It asks before there is anybody to answer.
    lab.wait_until("the stack to launch its member", || !lab.running().is_empty());
    let client = Client::launch(&lab, "");
    let holder = lab.wait_healthy().leader().instance().to_owned();
    assert!(client.run("openssl x509 -in app.crt -noout -issuer").ok().contains("my-client-ca"));
    assert!(client.can_write());

    let count = |action: &str| {
        lab.calls().iter().filter(|call| call.instance.as_ref() == Some(&holder) && call.action == action).count()
    };
    // The status leaves the certificates out when their listing is slow.
    let listed = || lab.wait_for("the status to list the certificate", || certificate_of(&lab.status(), "app"));
    let noted = listed();
    let listings = count("ListObjectsV2");
    lab.wait_until("several rounds of the signer", || count("ListObjectsV2") > listings + 8);
    assert_eq!(listed(), noted);
    assert_eq!(count("DeleteObject"), 1);
}
