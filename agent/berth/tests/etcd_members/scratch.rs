//! A scratch etcd, and etcd's tool for snapshots, with each etcd series.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use berth::host::Owner;
use berth::scratch::{Cause, Failed, Limits, NewMember, Programs, Restore, Start};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client};

use crate::rig::{Rig, eventually, host, ip, with_etcd};

const NOBODY: Owner = Owner { uid: 65534, gid: 65534 };
const ELSEWHERE: &str = "198.18.0.9";

fn programs(rig: &Rig) -> Programs {
    fs::set_permissions(rig.directory.path(), Permissions::from_mode(0o711)).unwrap();
    Programs { directory: rig.binaries.clone(), owner: Some(NOBODY), limits: None }
}

fn restore(file: &Path, data: PathBuf) -> Restore {
    let member = NewMember { name: "etcd-0".into(), peer_url: format!("http://{ELSEWHERE}:2380"), token: "t".into() };
    Restore { file: file.into(), data, member, bump: None, has_trailer: true }
}

/// Of a store at revision 3, whose auth is on and whose quota has run out.
async fn snapshot(rig: &mut Rig) -> PathBuf {
    rig.start(2, &[2], &[]);
    let member = rig.serving(Some(&host(2))).await.id;
    let file = rig.directory.path().join("snapshot");
    let users = ["role add root", "user add root --no-password", "user grant-role root root"];
    for arguments in ["put a 1", "put b secret"].into_iter().chain(users) {
        assert!(rig.etcdctl(&arguments.split(' ').collect::<Vec<_>>()), "{arguments}");
    }
    assert!(rig.etcdctl(&["auth", "enable"]) && rig.etcdctl(&["snapshot", "save", "first"]));
    rig.kill(2);

    // No command raises an alarm, so a scratch etcd does.
    let (programs, data) = (programs(rig), rig.directory.path().join("alarmed"));
    programs.restore(restore(&rig.directory.path().join("first"), data.clone())).await.unwrap();
    let scratch = programs.start(&data, Start::Alone).await.unwrap();
    let mut of = AlarmOptions::new();
    of.with_member(member.0);
    scratch.client().alarm(AlarmAction::Activate, AlarmType::Nospace, Some(of)).await.unwrap();
    let (mut stream, mut bytes) = (scratch.client().snapshot().await.unwrap(), Vec::new());
    while let Some(chunk) = stream.message().await.unwrap() {
        bytes.extend(chunk.blob());
    }
    fs::write(&file, bytes).unwrap();
    file
}

async fn value(client: &mut Client, key: &str) -> Option<String> {
    client.get(key, None).await.unwrap().kvs().first().map(|pair| pair.value_str().unwrap().to_owned())
}

/// The folder in /proc of the etcd that serves `data`.
fn process_of(data: &Path) -> Option<PathBuf> {
    let flag = format!("--data-dir={}\0", data.display());
    let mut all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    all.find(|process| fs::read_to_string(process.join("cmdline")).is_ok_and(|line| line.contains(&flag)))
}

#[test]
fn a_snapshot_is_restored_served_in_private_and_left_complete() {
    with_etcd(&["3.4", "3.5"], async |mut rig| {
        let (file, programs) = (snapshot(&mut rig).await, programs(&rig));
        let at = |name: &str| rig.directory.path().join(name);
        assert_eq!(programs.revision_of(&file).await.unwrap(), 3);

        let bumped = programs.restore(Restore { bump: Some(1000), ..restore(&file, at("bumped")) }).await;
        if programs.can_bump().await.unwrap() {
            bumped.unwrap();
            assert_eq!(programs.start(&at("bumped"), Start::Alone).await.unwrap().revision, 1003);
            eventually("a dropped etcd die", async || process_of(&at("bumped")).is_none().then_some(())).await;
        } else {
            assert!(bumped.unwrap_err().to_string().contains("cannot raise a snapshot's revision"));
            assert!(!at("bumped").exists() && !at("bumped.draft").exists());
        }

        programs.restore(restore(&file, at("data"))).await.unwrap();
        assert!(programs.restore(restore(&file, at("data"))).await.unwrap_err().to_string().contains("exists already"));
        let scratch = programs.start(&at("data"), Start::Alone).await.unwrap();
        let mut client = scratch.client();
        assert_eq!((scratch.revision, value(&mut client, "b").await.as_deref()), (3, Some("secret")));
        let status = fs::read_to_string(process_of(&at("data")).unwrap().join("status")).unwrap();
        assert!(status.contains("Uid:\t65534\t65534"), "{status}");

        let url = client.member_list().await.unwrap().members()[0].client_urls()[0].clone();
        assert!(url.starts_with("https://127.0.0.1:"), "{url}");
        let mut stranger = Command::new(rig.binaries.join("etcdctl"));
        stranger.args(["--endpoints", &url, "--insecure-skip-tls-verify", "--command-timeout=500ms"]);
        assert!(!stranger.args(["endpoint", "status"]).output().unwrap().status.success());

        assert!(client.put("c", "3", None).await.is_err());
        scratch.disarm_alarms().await.unwrap();
        client.put("c", "3", None).await.unwrap();
        drop(client);
        scratch.stop().await.unwrap();
        assert_eq!(process_of(&at("data")), None);
        let database = at("data/member/snap/db");
        assert_eq!(programs.revision_of(&database).await.unwrap(), 4);
        programs.restore(Restore { has_trailer: false, ..restore(&database, at("again")) }).await.unwrap();

        let mut bytes = fs::read(&file).unwrap();
        let place = bytes.windows(6).position(|window| window == b"secret").unwrap();
        bytes[place] ^= 1;
        fs::write(&file, bytes).unwrap();
        let error = programs.restore(restore(&file, at("flipped"))).await.unwrap_err();
        assert!(format!("{error:#}").ends_with("the snapshot does not match its own SHA-256"), "{error:#}");
        fs::create_dir(at("blank")).unwrap();
        let error = programs.start(&at("blank"), Start::Alone).await.map(drop).unwrap_err();
        assert!(format!("{error:#}").ends_with("the directory holds no member"), "{error:#}");
    });
}

#[test]
fn a_member_without_its_peers_is_forced_to_serve_and_dials_none_of_them() {
    with_etcd(&["3.4", "3.5"], async |rig| {
        let mut rig = rig.without_tls();
        rig.start(2, &[2], &[]);
        let before = rig.serving(Some(&host(2))).await;
        assert!(rig.etcdctl(&["put", "a", "1"]));
        assert!(rig.etcdctl(&["member", "add", "m9", &format!("--peer-urls=http://{ELSEWHERE}:2380")]));
        rig.kill(2);
        ip(&format!("address add {ELSEWHERE}/32 dev lo"));
        let peer = TcpListener::bind((ELSEWHERE, 2380)).unwrap();
        peer.set_nonblocking(true).unwrap();

        let data = rig.directory.path().join("m2.etcd");
        let scratch = programs(&rig).start(&data, Start::ForceNewCluster).await.unwrap();
        assert_eq!((scratch.cluster_id, scratch.member_id), (before.cluster_id, before.id));
        assert_eq!(value(&mut scratch.client(), "a").await.as_deref(), Some("1"));
        scratch.stop().await.unwrap();
        assert_eq!(peer.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    });
}

#[test]
fn limits_hold_and_end_only_the_scratch_etcd() {
    with_etcd(&["3.5"], async |mut rig| {
        let (file, data) = (snapshot(&mut rig).await, rig.directory.path().join("data"));
        let programs = Programs { limits: Some(Limits { memory_bytes: 192 << 20 }), ..programs(&rig) };
        programs.restore(restore(&file, data.clone())).await.unwrap();
        let scratch = programs.start(&data, Start::Alone).await.unwrap();
        let read = |name| fs::read_to_string(process_of(&data).unwrap().join(name)).unwrap();
        assert_eq!(read("oom_score_adj"), "1000\n");
        assert_eq!(read("stat").split(' ').nth(18), Some("19"));

        // etcd keeps its recent log in memory.
        scratch.disarm_alarms().await.unwrap();
        let (mut client, mut written) = (scratch.client(), 0);
        while client.put("large", vec![0; 1 << 20], None).await.is_ok() {
            written += 1;
            assert!(written < 256, "etcd holds more than its limit");
        }
        assert_eq!(scratch.end().await.and_then(|failed: Failed| failed.cause), Some(Cause::OutOfMemory));
    });
}
