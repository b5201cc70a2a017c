//! Real etcd members on loopback addresses, in a network namespace that is the test's alone. It needs root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth::etcd::{Credentials, Members};
use berth_core::config::Config;
use berth_core::model::Host;
use berth_core::observe::MemberStatus;
use berth_core::step::{Done, EtcdStep};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// Runs `test` once for each of these etcd series, the first that tests/setup has unpacked.
pub fn with_etcd(series: &[&str], test: impl AsyncFn(Rig) + Sync) {
    let root = std::env::var_os("BERTH_ETCD_DIR").map_or("/var/cache/berth/etcd".into(), PathBuf::from);
    for series in series {
        let is_wanted =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(series));
        let mut found = fs::read_dir(&root).into_iter().flatten().flatten().map(|entry| entry.path());
        let binaries = found.find(is_wanted).unwrap_or_else(|| panic!("no etcd {series} in {root:?}; run tests/setup"));
        println!("with {binaries:?}");
        // A namespace belongs to a thread, and to what that thread starts.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace, which needs root");
                ip("link set lo up");
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                runtime.block_on(test(Rig::new(binaries)));
            });
        });
    }
}

pub fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success());
}

/// Member 1 is the local one.
pub fn host(member: u8) -> Host {
    format!("127.0.0.{member}").into()
}

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match attempt().await {
                Some(value) => break value,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.unwrap_or_else(|_| panic!("never saw {what}"))
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Like a ready certificate, it does not name the address that the local member is called at.
    pub fn issue(&self, name: &str) -> Credentials {
        let mut params = CertificateParams::new(["etcd-0.test", "127.0.0.2", "127.0.0.3"].map(String::from)).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        let cert = params.signed_by(&key, &self.0).unwrap().pem().into();
        Credentials { ca: self.0.pem().into(), cert, key: key.serialize_pem().into(), own_host: "etcd-0.test".into() }
    }
}

pub struct Rig {
    pub binaries: PathBuf,
    pub directory: TempDir,
    processes: Vec<(u8, Child)>,
    pub config: Config,
    pub credentials: Arc<Mutex<Option<Credentials>>>,
    pub members: Members,
}

impl Rig {
    fn new(binaries: PathBuf) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let authority = Authority::new();
        for name in ["server", "root"] {
            let Credentials { ca, cert, key, .. } = authority.issue(name);
            fs::write(directory.path().join(name), [cert, key].concat()).unwrap();
            fs::write(directory.path().join("ca"), ca).unwrap();
        }
        let config = Config::new("test".parse().unwrap(), "bucket");
        let credentials = Arc::new(Mutex::new(Some(authority.issue("root"))));
        let current = credentials.clone();
        let members = Members::new(Arc::new(config.clone()), move || current.lock().unwrap().clone());
        Self { binaries, directory, processes: Vec::new(), config, credentials, members }
    }

    pub fn without_tls(mut self) -> Self {
        self.config.tls.enabled = false;
        self.members = Members::new(Arc::new(self.config.clone()), || unreachable!("TLS is off"));
        self
    }

    /// Peers talk plain HTTP, which the agent never sees.
    pub fn peer_url(member: u8) -> String {
        format!("http://{}:2380", host(member))
    }

    pub fn start(&mut self, member: u8, cluster: &[u8], flags: &[&str]) {
        let cluster: Vec<_> = cluster.iter().map(|&member| format!("m{member}={}", Self::peer_url(member))).collect();
        let (peer_url, client_url) = (Self::peer_url(member), host(member).client_url(&self.config));
        let mut etcd = self.command("etcd");
        etcd.args(["--name", &format!("m{member}"), "--initial-cluster", &cluster.join(",")])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url])
            .args(["--heartbeat-interval=50", "--election-timeout=1500"])
            .args(flags);
        if self.config.tls.enabled {
            etcd.args(["--cert-file=server", "--key-file=server", "--trusted-ca-file=ca", "--client-cert-auth"]);
        }
        self.processes.push((member, etcd.stderr(Stdio::null()).spawn().unwrap()));
    }

    pub fn freeze(&self, member: u8) {
        let (_, process) = self.processes.iter().find(|(number, _)| *number == member).unwrap();
        kill(Pid::from_raw(process.id().try_into().unwrap()), Signal::SIGSTOP).unwrap();
    }

    pub fn kill(&mut self, member: u8) {
        for (_, mut process) in self.processes.extract_if(.., |(number, _)| *number == member) {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Runs etcdctl against member 2, and says whether it succeeded.
    pub fn etcdctl(&self, arguments: &[&str]) -> bool {
        let mut etcdctl = self.command("etcdctl");
        etcdctl.args(["--endpoints", &host(2).client_url(&self.config)]).args(arguments);
        if self.config.tls.enabled {
            etcdctl.args(["--cacert=ca", "--cert=root", "--key=root"]);
        }
        etcdctl.output().unwrap().status.success()
    }

    pub async fn serving(&self, via: Option<&Host>) -> MemberStatus {
        let look = async || self.members.probe(via).await.status().filter(|status| status.members.is_some()).cloned();
        eventually("the member serve", look).await
    }

    /// etcd refuses changes for a few seconds after a member has connected.
    pub async fn until_accepted(&self, step: &EtcdStep) -> Done {
        eventually("etcd accept a change", async || self.members.execute(step.clone()).await.ok()).await
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.binaries.join(program));
        command.current_dir(self.directory.path());
        command
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        while let Some((member, _)) = self.processes.first() {
            self.kill(*member);
        }
    }
}
