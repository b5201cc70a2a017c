//! The agent's files, on the volume and on the host.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use berth::pki::Authorities;
use berth_core::config::Filesystem;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{FaultKind, NoteChange, Notes, Stored};
use berth_core::observe::{Data, DiskHealth, HostEtcd, StampFile, Unit};
use berth_core::step::{Done, HostStep};

use crate::rig::{Rig, etcd_directory, run, text};

#[tokio::test]
async fn what_a_step_wrote_survives_a_power_loss() {
    for kind in Filesystem::ALL {
        let rig = Rig::configured(|config| config.etcd.bin_dir = Some(etcd_directory("3.5")));
        let volume = rig.in_use(kind).await;
        let HostEtcd::Found { version, directory } = rig.machine.host_etcd().await.unwrap() else { panic!("no etcd") };
        let lifetime = Duration::from_secs(3600);
        let authorities = Authorities::create(&"prod".parse().unwrap(), lifetime, jiff::Timestamp::now()).unwrap();
        fs::create_dir(rig.on_volume("data")).unwrap();
        fs::write(rig.on_volume("data/leftover"), "").unwrap();
        assert_eq!(rig.mounted(&volume).await.data, Data::NoWal);

        let wrong = HostStep::KeepBinaries { version: EtcdVersion::new(3, 6, 0), from: directory.clone() };
        assert!(rig.refusal(wrong).await.contains("not 3.6.0"));
        rig.step(HostStep::KeepBinaries { version, from: directory }).await;
        rig.machine.write_keys(authorities.encode()).await.unwrap();
        assert_eq!(rig.step(HostStep::SetDataAside).await, Done::Plain);
        assert_eq!(rig.step(HostStep::SetDataAside).await, Done::NothingToDo);
        rig.cut_power();
        assert!(matches!(rig.machine.disk_health().await.unwrap(), DiskHealth::Failing { .. }));
        rig.unmount(&volume).await;
        rig.mount(&volume, kind).await;

        let mounted = rig.mounted(&volume).await;
        assert_eq!((mounted.data, mounted.binaries), (Data::None, vec![version]));
        assert_eq!(mounted.keys, Some(authorities.facts()));
        assert_eq!(rig.machine.read_keys().await.unwrap(), Some(authorities.encode()));
        assert_eq!(fs::metadata(rig.on_volume("keys")).unwrap().mode() & 0o777, 0o700);
        let aside = fs::read_dir(rig.on_volume("aside")).unwrap().next().unwrap().unwrap().path();
        assert!(aside.join("leftover").exists());
        assert!(run(text(&rig.on_volume(&format!("bin/{version}/etcdutl"))), &["version"]).contains("3.5"));
    }
}

#[tokio::test]
async fn a_full_volume_still_takes_the_stamp() {
    for kind in Filesystem::ALL {
        let rig = Rig::new();
        let volume = rig.in_use(kind).await;
        assert_eq!(rig.machine.disk_health().await.unwrap(), DiskHealth::Sound);
        rig.fill_volume();

        assert_eq!(rig.machine.disk_health().await.unwrap(), DiskHealth::Full);
        for epoch in 1..4 {
            rig.step(HostStep::WriteStamp(volume.stamp(epoch))).await;
        }
        assert_eq!(rig.mounted(&volume).await.stamp, StampFile::Present(volume.stamp(3)));
        assert_eq!(rig.machine.disk_health().await.unwrap(), DiskHealth::Full);
    }
}

struct Frozen(PathBuf);

impl Drop for Frozen {
    fn drop(&mut self) {
        run("fsfreeze", &["--unfreeze", text(&self.0)]);
    }
}

#[tokio::test]
async fn a_stalled_volume_holds_up_no_call_and_one_thread_of_each_kind() {
    let rig = Rig::configured(|config| config.disk.probe_deadline = Duration::from_millis(20));
    let volume = rig.in_use(Filesystem::Ext4).await;
    run("fsfreeze", &["--freeze", text(&rig.paths.mount_point())]);
    let frozen = Frozen(rig.paths.mount_point());
    for epoch in 1..=10 {
        assert_eq!(rig.machine.disk_health().await.unwrap(), DiskHealth::Stalled);
        let fault = rig.machine.execute(HostStep::WriteStamp(volume.stamp(epoch)), None).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Undecided);
    }
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let workers = threads.filter(|thread| fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"host\n"));
    assert_eq!(workers.count(), 2);
    assert_eq!(rig.mounted(&volume).await.stamp, StampFile::Absent);

    drop(frozen);
    // Only the write that had begun lands late.
    rig.unmount(&volume).await;
    rig.mount(&volume, Filesystem::Ext4).await;
    assert_eq!(rig.mounted(&volume).await.stamp, StampFile::Present(volume.stamp(1)));
}

#[tokio::test]
async fn notes_belong_to_one_instance() {
    let rig = Rig::new();
    let (me, other) = ("i-1".into(), "i-2".into());
    let notes = rig.machine.load_notes(&me).unwrap().with(&NoteChange::GiveUpAttaching);
    rig.machine.save_notes(notes.clone()).await.unwrap();
    assert_eq!(rig.machine.load_notes(&me).unwrap(), notes);
    assert_eq!(rig.machine.load_notes(&other).unwrap(), Notes::new(other));

    fs::write(rig.paths.state.join("notes.json"), "{").unwrap();
    assert!(rig.machine.load_notes(&me).unwrap_err().to_string().contains("replace this instance"));
}

#[tokio::test]
async fn a_host_has_one_agent() {
    let rig = Rig::new();
    let lock = rig.machine.lock().unwrap();
    assert!(rig.restarted("prod").lock().unwrap_err().to_string().contains("another agent"));
    drop(lock);
    rig.restarted("prod").lock().unwrap();
}

#[tokio::test]
async fn the_hosts_etcd_is_looked_at_again_when_it_changes() {
    let directory = tempfile::tempdir().unwrap();
    let rig = Rig::configured(|config| config.etcd.bin_dir = Some(directory.path().into()));
    let program = directory.path().join("etcd");
    let cause = async || match rig.machine.host_etcd().await.unwrap() {
        HostEtcd::Missing { cause } => cause,
        found => panic!("{found:?}"),
    };
    assert!(cause().await.contains(text(directory.path())));
    fs::write(&program, "#!/bin/sh\necho no libc >&2; exit 127\n").unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    assert!(cause().await.contains("no libc"));

    for minor in [4, 5] {
        fs::remove_file(&program).unwrap();
        std::os::unix::fs::symlink(etcd_directory(&format!("3.{minor}")).join("etcd"), &program).unwrap();
        let found = rig.machine.host_etcd().await.unwrap();
        assert!(matches!(found, HostEtcd::Found { version, .. } if version.minor == minor), "{found:?}");
    }
}

#[tokio::test]
async fn the_end_of_a_process_is_noticed() {
    let rig = Rig::new();
    assert_eq!(rig.machine.unit().await.unwrap(), Unit::Stopped { exit: None });
    let mut child = Command::new("sleep").arg("600").spawn().unwrap();
    let mut exited = Box::pin(rig.machine.etcd_exited(child.id()));
    assert!(futures::poll!(&mut exited).is_pending());
    child.kill().unwrap();
    exited.await;
    child.wait().unwrap();
    rig.machine.etcd_exited(child.id()).await;
}
