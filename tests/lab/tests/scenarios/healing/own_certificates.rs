//! CAs and certificates that the user brings.

use std::process::Command;

use berth_lab::harness::*;
use tempfile::TempDir;

use super::*;

const ON_HOSTS: &str = "/etc/berth/pki";
const LEAF: &str = "-addext basicConstraints=CA:FALSE";

/// The user's own PKI: two CAs, and a client's certificate.
struct Pki(TempDir);

impl Pki {
    fn new() -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        pki.make("peer_ca", "");
        pki.make("client_ca", "");
        pki.sign("app", "client_ca", "");
        pki
    }

    fn make(&self, name: &str, options: &str) {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc";
        let arguments = format!("req -x509 {key} -subj /CN={name} -keyout {name}_key -out {name}_cert {options}");
        let made = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    }

    fn sign(&self, name: &str, ca: &str, options: &str) {
        self.make(name, &format!("-CA {ca}_cert -CAkey {ca}_key {LEAF} {options}"));
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    /// Starts a cluster whose image has these files, each named by the key of `[tls]` that it is named after.
    fn up(&self, setup: Setup, files: &[&str]) -> Lab {
        let path = |file: &str| format!("{ON_HOSTS}/{file}");
        let lab = files.iter().fold(setup, |setup, file| setup.set(&format!("tls.{file}"), &path(file))).empty();
        let image = files.iter().fold(Image::default(), |image, file| image.with_file(&path(file), &self.read(file)));
        lab.define_image(DEFAULT_IMAGE, image);
        lab.give_client(&self.read("client_ca_cert"), &self.read("app_cert"), &self.read("app_key"));
        lab.create_stack();
        assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");
        lab
    }

    /// Puts these files on every holder, as configuration management would.
    fn deliver(&self, lab: &Lab, file: &str, content: &str) {
        for berth in BERTHS {
            lab.on(berth, &format!("cd {ON_HOSTS}; echo '{content}' >new; mv new {file}")).ok();
        }
    }
}

/// Asserts that no CA's key has left the user's hands.
#[track_caller]
fn assert_no_keys_kept(lab: &Lab) {
    assert!(lab.object_keys().iter().all(|key| !key.contains("/pki/")));
    lab.on("etcd-0", &format!("test ! -e {VOLUME}/keys")).ok();
    lab.berth(&["cert", "rotate-ca", "--yes"]).failed();
}

#[test]
fn holders_issue_their_certificates_from_the_users_cas_and_follow_a_change() {
    let pki = Pki::new();
    let lab = pki.up(setup(), &["peer_ca_cert", "peer_ca_key", "client_ca_cert", "client_ca_key"]);
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let others = lab.bystanders_besides(&[&before.leader().name]);
    replace_leader(&lab);
    lab.assert_untouched(&others);
    assert_no_keys_kept(&lab);

    let witness = crate::planned::witness::Witness::from_now();
    pki.make("next_ca", "");
    pki.deliver(&lab, "peer_ca_cert", &(pki.read("peer_ca_cert") + &pki.read("next_ca_cert")));
    witness.wait_for_outages(&lab, 3);
    assert_back_whole(&lab, &before);
    assert_eq!(witness.assert_took_turns(&lab).len(), 3);

    let everyone = lab.bystanders(&BERTHS);
    pki.deliver(&lab, "peer_ca_key", &pki.read("next_ca_key"));
    let issuer = |berth| lab.on(berth, "openssl x509 -noout -issuer -in /run/berth/tls/peer.pem").ok();
    lab.wait_until("the new CA to issue", || BERTHS.iter().all(|berth| issuer(berth).ends_with("next_ca")));
    assert_back_whole(&lab, &before);
    lab.assert_untouched(&everyone);
    writer.finish();
}

#[test]
fn ready_certificates_are_used_and_their_renewal_needs_no_restart() {
    let pki = Pki::new();
    let names = format!("-addext subjectAltName=DNS:*.{DEFAULT_DOMAIN}");
    pki.sign("peer", "peer_ca", &names);
    pki.sign("server", "client_ca", &names);
    pki.sign("agent", "client_ca", "");
    let leaves = ["peer_cert", "peer_key", "server_cert", "server_key", "agent_cert", "agent_key"];
    let lab = pki.up(setup().domain(DEFAULT_DOMAIN), &[&leaves[..], &["peer_ca_cert", "client_ca_cert"]].concat());
    let (writer, before) = (lab.writer(), lab.wait_healthy());
    let others = lab.bystanders_besides(&[&before.leader().name]);
    replace_leader(&lab);
    lab.assert_untouched(&others);
    assert_no_keys_kept(&lab);

    // Between the two files they do not match, and the installed pair must stay.
    let everyone = lab.bystanders(&BERTHS);
    pki.sign("server", "client_ca", &names);
    let renewed = pki.read("server_cert");
    pki.deliver(&lab, "server_cert", &renewed);
    lab.wait_status("the mismatch to show", |status| status.mentions("server_key"));
    assert_back_whole(&lab, &before);
    pki.deliver(&lab, "server_key", &pki.read("server_key"));
    for berth in &before.berths {
        let connect = format!("openssl s_client -connect {} </dev/null", &berth.endpoint()["https://".len()..]);
        lab.wait_until("etcd to show the new certificate", || lab.sh(&connect).stdout.contains(renewed.trim()));
    }
    assert_back_whole(&lab, &before);
    lab.assert_untouched(&everyone);
    writer.finish();
}
