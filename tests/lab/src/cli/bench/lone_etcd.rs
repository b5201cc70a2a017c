//! One etcd on the loopback interface, outside any lab, and as fast as it can be made.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_client::Client;
use tempfile::TempDir;

const START_LIMIT: Duration = Duration::from_secs(60);

pub struct LoneEtcd {
    pub client: Client,
    _process: Process,
    _directory: TempDir,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl LoneEtcd {
    /// Empty, or restored from a snapshot. Its data lies under `parent`.
    pub async fn start(programs: &Path, parent: &Path, snapshot: Option<&Path>) -> Result<Self> {
        let directory = tempfile::tempdir_in(parent)?;
        let data = directory.path().join("data");
        if let Some(snapshot) = snapshot {
            let tool = ["etcdutl", "etcdctl"].map(|name| programs.join(name)).into_iter().find(|path| path.exists());
            let mut restore = Command::new(tool.context("this etcd has no tool that restores")?);
            let output =
                restore.env_clear().args(["snapshot", "restore", "--data-dir"]).args([&data, snapshot]).output()?;
            ensure!(output.status.success(), "restoring: {}", String::from_utf8_lossy(&output.stderr));
        }
        let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let [url, peer_url] =
            listeners.map(|listener| listener.local_addr().map(|address| format!("http://{address}")));
        let (url, peer_url, mut etcd) = (url?, peer_url?, Command::new(programs.join("etcd")));
        etcd.env_clear().arg("--data-dir").arg(data).stderr(Stdio::null());
        etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-peer-urls", &peer_url]);
        etcd.args(["--heartbeat-interval=10", "--election-timeout=100", "--quota-backend-bytes=8589934592"]);
        let mut process = Process(etcd.arg("--unsafe-no-fsync").spawn().context("starting etcd")?);

        let (mut client, began) = (Client::connect([&url], None).await?, Instant::now());
        while !matches!(tokio::time::timeout(START_LIMIT, client.get("probe", None)).await, Ok(Ok(_))) {
            ensure!(process.0.try_wait()?.is_none() && began.elapsed() < START_LIMIT, "etcd did not start");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Self { client, _process: process, _directory: directory })
    }

    pub async fn save(&mut self, path: &Path) -> Result<()> {
        let (mut stream, mut file) = (self.client.snapshot().await?, std::fs::File::create(path)?);
        while let Some(piece) = stream.message().await? {
            file.write_all(piece.blob())?;
        }
        Ok(())
    }
}
