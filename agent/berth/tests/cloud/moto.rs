//! An outside judge: moto, which shares nothing with the lab, reads the agent's requests and the agent its answers.

use std::process::Stdio;
use std::time::Duration;

use berth_core::config::{AddressKind, Config, VolumeConfig};
use berth_core::observe::Me;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::fake::{ADDRESS, NAME, isolate};
use crate::tour::Tour;

/// Where tests/setup installs moto.
const PYTHON: &str = "/var/cache/berth/tools/bin/python";
/// moto answers these with a server error, whatever they say.
const NOT_IMPLEMENTED: [&str; 3] = [
    "cloudformation:SignalResource",
    "autoscaling:RecordLifecycleActionHeartbeat",
    "autoscaling:CompleteLifecycleAction",
];

#[tokio::test]
async fn moto_accepts_every_request_that_it_implements() {
    isolate();
    let mut server = Command::new(PYTHON);
    server.args(["-c", include_str!("moto_scene.py"), ADDRESS, NAME]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.kill_on_drop(true).spawn().expect("tests/setup installs moto");
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let line = tokio::time::timeout(Duration::from_mins(5), lines.next_line()).await.unwrap().unwrap();
    let scene: Value = serde_json::from_str(&line.expect("moto did not start; tests/setup installs it")).unwrap();

    for kind in AddressKind::ALL {
        let text = |name: &str| scene[kind.as_str()][name].as_str().unwrap().to_owned();
        let mut config = Config::new(kind.as_str().parse().unwrap(), NAME);
        (config.address.kind, config.volume) = (kind, Some(VolumeConfig::default()));
        (config.signal.stack, config.signal.wait_condition) = (Some(NAME.into()), Some("Ready0".into()));
        config.address.hosted_zone_id = Some(text("hosted_zone"));
        config.metrics.cloudwatch = true;
        config.address.service_name = Some("etcd.lab.test".into());
        config.address.domain = (kind == AddressKind::Dns).then(|| "lab.test".into());
        let me = Me {
            instance: text("instance").into(),
            zone: "us-east-1a".into(),
            region: "us-east-1".into(),
            domain: "amazonaws.com".into(),
            interface: text("interface").into(),
            ip: text("ip").parse().unwrap(),
        };
        let failed = Tour::run(config, me, &|| {}).await;
        assert_eq!(Vec::from_iter(failed.iter().map(|fault| &fault.action)), NOT_IMPLEMENTED, "{kind}: {failed:#?}");
    }
}
