//! A volume that is full, and one that has grown.

use std::fs;

use berth_core::config::Filesystem;
use berth_core::etcd::EtcdVersion;
use berth_core::model::FaultKind;
use berth_core::observe::{Data, DiskHealth, Running};
use berth_core::step::{Done, HostStep, Start};

use crate::member::{Member, SERIES};
use crate::rig::{GIB, Rig, Volume, etcd_directory};

const GROW: HostStep = HostStep::GrowFilesystem { device_bytes: 3 * GIB };

async fn sizes(rig: &Rig, volume: &Volume) -> (u64, u64) {
    let mounted = rig.mounted(volume).await;
    (mounted.filesystem_bytes, mounted.device_bytes)
}

#[tokio::test]
async fn a_full_filesystem_grows_into_its_device() {
    for kind in Filesystem::ALL {
        let rig = Rig::new();
        let volume = rig.in_use(kind).await;
        assert_eq!(rig.machine.disk_health().await.unwrap(), DiskHealth::Sound);
        assert_eq!(sizes(&rig, &volume).await, (GIB, GIB));
        assert_eq!(rig.step(GROW).await, Done::NothingToDo);
        rig.fill_volume();
        volume.enlarge(3 * GIB);
        assert_eq!(sizes(&rig, &volume).await, (GIB, 3 * GIB));

        match rig.machine.execute(GROW, None).await {
            Err(fault) if kind == Filesystem::Ext4 && fault.detail.contains("without CAP_SYS_RESOURCE") => {
                eprintln!("THIS MACHINE CANNOT GROW A MOUNTED EXT4, so only growth at the next mount is tested");
                assert_eq!(fault.kind, FaultKind::Host);
                rig.unmount(&volume).await;
                rig.mount(&volume, kind).await;
            }
            outcome => assert_eq!(outcome, Ok(Done::Plain)),
        }
        assert_eq!(sizes(&rig, &volume).await, (3 * GIB, 3 * GIB));
        assert!(rig.mounted(&volume).await.free_bytes > GIB && rig.on_volume("filler").exists());
        assert_eq!(rig.machine.disk_health().await.unwrap(), DiskHealth::Sound);
        assert_eq!(rig.step(GROW).await, Done::NothingToDo);
    }
}

#[tokio::test]
async fn a_full_volume_sets_data_aside_and_refuses_what_would_not_fit() {
    for kind in Filesystem::ALL {
        let rig = Rig::configured(|config| config.tls.enabled = false);
        let (volume, version) = (rig.in_use(kind).await, EtcdVersion::new(3, 5, 99));
        assert_eq!(rig.machine.disk_health().await.unwrap(), DiskHealth::Sound);
        for name in ["data/member/snap/db", "data/member/snap/db.tmp.1", "data/member/snap/tmp2", "bin/3.5.99/etcd"] {
            fs::create_dir_all(rig.on_volume(name).parent().unwrap()).unwrap();
            fs::write(rig.on_volume(name), "").unwrap();
        }
        rig.fill_volume();

        assert_eq!(rig.step(HostStep::SetDataAside).await, Done::Plain);
        let aside = fs::read_dir(rig.on_volume("aside")).unwrap().next().unwrap().unwrap().path();
        let kept = fs::read_dir(aside.join("member/snap")).unwrap().map(|file| file.unwrap().file_name());
        assert_eq!(Vec::from_iter(kept), ["db"]);

        // Nor is room for a few small files enough.
        let filler = fs::File::options().write(true).open(rig.on_volume("filler")).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - (48 << 20)).unwrap();
        let with = Running { version, host: "10.0.0.1".into(), private: false, trust: None, settings: None };
        let bootstrap = Start::Found { token: "token".into() };
        let start = HostStep::StartEtcd { berth: "etcd-0".parse().unwrap(), bootstrap, with };
        let keep = HostStep::KeepBinaries { version: EtcdVersion::new(3, 5, 98), from: etcd_directory("3.5") };
        for step in [start, keep] {
            let fault = rig.machine.execute(step, None).await.unwrap_err();
            assert!(fault.kind == FaultKind::Host && fault.detail.contains("the disk is full"), "{fault}");
        }
        let mounted = rig.mounted(&volume).await;
        assert_eq!((mounted.data, mounted.binaries), (Data::None, vec![version]));
    }
}

#[tokio::test]
async fn the_file_of_a_broken_off_defragmentation_is_neither_damage_nor_one_that_runs() {
    for series in SERIES {
        let member = Member::with_history(series, 100).await;
        let Member { rig, volume, version, .. } = &member;
        let survey = rig.machine.survey().await.unwrap();
        fs::write(member.database().with_file_name("db.tmp.123"), [7; 8192]).unwrap();
        assert!(!rig.mounted(volume).await.defragmenting);
        assert_eq!(rig.machine.survey().await.unwrap(), survey);
        assert_eq!(rig.step(HostStep::CheckData { version: *version }).await, Done::Plain);
    }
}
