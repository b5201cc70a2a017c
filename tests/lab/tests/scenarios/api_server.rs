//! A real kube-apiserver on the client host, with the lab's cluster as its store.

use std::fs;
use std::path::Path;

use berth_lab::harness::*;
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = "/var/cache/berth/conda/kube-apiserver/bin/kube-apiserver";

const SERVER: &str = r#"
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
openssl ec -in accounts.key -pubout -out accounts.pub 2>/dev/null
echo token,admin,1,system:masters >tokens.csv
exec "$program" $(cat flags) --bind-address=127.0.0.1 --advertise-address=198.18.250.1 --cert-dir=serving \
    --endpoint-reconciler-type=none --service-cluster-ip-range=198.18.251.0/24 --token-auth-file=tokens.csv \
    --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key \
    --service-account-issuer=https://lab.invalid 2>server.log
"#;

const PRELUDE: &str = r#"
api=(curl -sS --cacert serving/apiserver.crt -H 'Authorization: Bearer token' -H 'Content-Type: application/json')
namespaces=https://127.0.0.1:6443/api/v1/namespaces
maps=$namespaces/default/configmaps
"#;

pub struct ApiServer<'a> {
    lab: &'a Lab,
    process: Running,
    pub directory: TempDir,
}

fn start_in(lab: &Lab, directory: &TempDir, script: &str) -> Running {
    let home = directory.path().display();
    lab.spawn(&["bash", "-ec", &format!("cd {home}; program={PROGRAM}{PRELUDE}{script}")])
}

impl<'a> ApiServer<'a> {
    /// Returns once it is ready.
    pub fn start(lab: &'a Lab) -> Self {
        assert!(Path::new(PROGRAM).exists(), "there is no {PROGRAM}; run tests/setup");
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().to_str().unwrap();
        lab.exec_as("client", &["berth", "cert", "request", "kube-apiserver", "--out", home]).ok();
        let flags = lab.exec_as("client", &["berth", "endpoints", "--kube-apiserver", "--certs", home]).ok();
        fs::write(directory.path().join("flags"), flags).unwrap();
        let mut server = Self { lab, process: start_in(lab, &directory, SERVER), directory };
        lab.wait_until("kube-apiserver to be ready", || {
            server.assert_running();
            let ready = r#""${api[@]}" -f https://127.0.0.1:6443/readyz "${maps%/*}" "$maps" --fail-early"#;
            server.start_script(ready).wait().succeeded()
        });
        server
    }

    /// Starts a bash script in the server's directory, with the variables of [`PRELUDE`].
    pub fn start_script(&self, script: &str) -> Running {
        start_in(self.lab, &self.directory, script)
    }

    /// A file in the server's directory, or nothing.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap_or_default()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(self.process.is_running(), "{}", self.read("server.log"));
    }
}

pub fn names<'a>(maps: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    maps.into_iter().filter_map(|map| map["metadata"]["name"].as_str()).map(str::to_owned).collect()
}
