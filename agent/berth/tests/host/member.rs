//! A volume with what real etcd wrote on it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use berth_core::config::Filesystem;
use berth_core::etcd::EtcdVersion;
use berth_core::observe::HostEtcd;
use berth_core::step::HostStep;

use crate::rig::{Rig, Volume, etcd_directory, text};

pub const SERIES: [&str; 2] = ["3.4", "3.5"];

pub struct Etcd(pub Child);

impl Etcd {
    /// Returns once it has taken a write.
    pub fn serve(series: &str, data: &Path) -> Self {
        let mut command = Command::new(etcd_directory(series).join("etcd"));
        command.arg("--data-dir").arg(data).env("ETCD_UNSUPPORTED_ARCH", "arm64").stderr(Stdio::null());
        command.args(["--snapshot-count=25", "--heartbeat-interval=10", "--election-timeout=50"]);
        command.args(["--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379"]);
        let (mut etcd, began) = (Self(command.spawn().unwrap()), Instant::now());
        while !put(0, 4) {
            assert!(etcd.0.try_wait().unwrap().is_none() && began.elapsed().as_secs() < 60, "etcd does not serve");
            std::thread::sleep(Duration::from_millis(10));
        }
        etcd
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub fn put(key: usize, size: usize) -> bool {
    post("kv/put", &format!(r#"{{"key":"{key:08}","value":"{}"}}"#, "abcd".repeat(size / 3))).contains("revision")
}

/// Empty if there is no reply.
pub fn post(call: &str, body: &str) -> String {
    let exchange = || -> std::io::Result<String> {
        let (mut stream, mut reply) = (TcpStream::connect("127.0.0.1:2379")?, String::new());
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        write!(stream, "POST /v3/{call} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
        stream.read_to_string(&mut reply)?;
        Ok(reply)
    };
    exchange().unwrap_or_default()
}

pub struct Member {
    pub rig: Rig,
    pub volume: Volume,
    series: &'static str,
    pub version: EtcdVersion,
}

impl Member {
    pub async fn new(series: &'static str) -> Self {
        let rig = Rig::configured(|config| config.etcd.bin_dir = Some(etcd_directory(series)));
        let volume = rig.in_use(Filesystem::Ext4).await;
        let HostEtcd::Found { version, directory } = rig.machine.host_etcd().await.unwrap() else { panic!("no etcd") };
        rig.step(HostStep::KeepBinaries { version, from: directory }).await;
        Self { rig, volume, series, version }
    }

    /// Leaves a log that is ahead of the database by one write of `size` bytes, as if its sync had never ended.
    pub async fn with_history(series: &'static str, size: usize) -> Self {
        let member = Self::new(series).await;
        let etcd = member.serve();
        assert!((1..=60).all(|key| put(key, 3000)));
        drop(etcd);
        let etcd = member.serve();
        let database = fs::read(member.database()).unwrap();
        assert!(put(61, size));
        drop(etcd);
        fs::write(member.database(), database).unwrap();
        member
    }

    pub fn serve(&self) -> Etcd {
        Etcd::serve(self.series, &self.rig.on_volume("data"))
    }

    pub fn database(&self) -> PathBuf {
        self.rig.on_volume("data/member/snap/db")
    }

    pub fn logs(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.rig.on_volume("data/member/wal")).unwrap().map(|file| file.unwrap().path());
        let mut logs: Vec<_> = files.filter(|file| text(file).ends_with(".wal")).collect();
        logs.sort();
        logs
    }
}
