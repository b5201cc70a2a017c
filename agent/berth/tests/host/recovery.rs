//! What a recovery reads from a volume and does to it, on what real etcd wrote.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth::scratch::{Programs, Start};
use berth_core::model::{DataSource, DataSurvey, MemberId, Staged, Staging, Stamp, Stored, Survey};
use berth_core::observe::{StagedData, StampFile};

use crate::member::{Etcd, Member, SERIES, post, put};
use crate::rig::{OWNER, etcd_directory, run, text};

impl Member {
    async fn data(&self) -> DataSurvey {
        match self.rig.machine.survey().await.unwrap() {
            Survey::Data(data) => data,
            other => panic!("etcd {}: {other:?}", self.version),
        }
    }

    /// The revision that etcd reaches on a salvaged copy. The member's own files must stay as they are.
    async fn salvaged_revision(&self) -> i64 {
        let digest = || run("sh", &["-c", "cd \"$0\" && cat member/*/* | cksum", text(&self.rig.on_volume("data"))]);
        let (before, workshop) = (digest(), self.rig.machine.open_workshop(self.version, false).await.unwrap());
        let copy = workshop.directory.join("copy");
        self.rig.machine.salvage(copy.clone()).await.unwrap().unwrap();
        let programs = Programs { directory: workshop.programs, owner: Some(OWNER), limits: None };
        let etcd = programs.start(&copy, Start::ForceNewCluster).await.unwrap();
        let revision = etcd.revision;
        etcd.kill().await;
        self.rig.machine.close_workshop(None).await.unwrap();
        assert_eq!(digest(), before);
        revision
    }
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed().as_secs() < 60, "never saw {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_write_that_only_the_log_has_is_counted_and_salvaged() {
    for series in SERIES {
        // 61 writes follow the two that show that etcd serves. It was killed straight after the last.
        let member = Member::with_history(series, 100).await;
        let data = member.data().await;
        assert!(data.revision < 64 && data.revision + data.log.unapplied as i64 >= 64, "{data:?}");
        assert!(matches!(&data.voters[..], [voters] if voters.len() == 1), "{data:?}");
        assert_eq!(member.salvaged_revision().await, 64, "etcd {series}");

        fs::write(&member.logs()[0], "").unwrap();
        assert!(matches!(member.rig.machine.survey().await.unwrap(), Survey::Damage { .. }));
    }
}

#[tokio::test]
async fn a_learner_knows_that_it_does_not_vote_and_can_be_salvaged() {
    for series in SERIES {
        let member = Member::new(series).await;
        let voter = Etcd::serve(series, &member.rig.scratch("voter"));
        let url = "http://127.0.0.1:3380";
        assert!(post("cluster/member/add", &format!(r#"{{"peerURLs":["{url}"],"isLearner":true}}"#)).contains(url));
        assert!((0..5).all(|key| put(key, 100)));
        let mut command = Command::new(etcd_directory(series).join("etcd"));
        command.arg("--data-dir").arg(member.rig.on_volume("data")).env("ETCD_UNSUPPORTED_ARCH", "arm64");
        command.args(["--name=learner", "--initial-cluster-state=existing", "--listen-peer-urls", url]);
        command.args(["--initial-advertise-peer-urls", url, "--advertise-client-urls=http://127.0.0.1:3379"]);
        command.arg(format!("--initial-cluster=default=http://localhost:2380,learner={url}"));
        let learner =
            Etcd(command.arg("--listen-client-urls=http://127.0.0.1:3379").stderr(Stdio::null()).spawn().unwrap());
        let has_all = async || matches!(member.rig.machine.survey().await, Ok(Survey::Data(it)) if it.revision == 7);
        eventually("the learner catch up", has_all).await;
        drop((voter, learner));

        assert!(matches!(&member.data().await.voters[..], [voters] if voters.len() == 1));
        assert_eq!(member.salvaged_revision().await, 7, "etcd {series}");
    }
}

#[tokio::test]
async fn installing_is_finished_by_a_repeat_and_never_passes_old_data_off_as_new() {
    let member = Member::new("3.5").await;
    let (rig, machine) = (&member.rig, &member.rig.machine);
    drop(member.serve());
    let data = member.data().await;
    let (stamp, new_member) = (member.volume.stamp(2), data.voters[0][0]);
    let stamp_of = |member| Arc::new(Stamp { member: Some(member), ..Stamp::clone(&stamp) });
    assert!(machine.install_staged(stamp_of(new_member)).await.unwrap_err().detail.contains("nothing is staged"));

    let workshop = machine.open_workshop(member.version, true).await.unwrap();
    run("cp", &["-a", text(&rig.on_volume("data")), text(&workshop.staged_data)]);
    assert_eq!(machine.staged().await.unwrap(), StagedData::Partial);
    let staging = Staging {
        epoch: stamp.epoch.clone(),
        berth: stamp.berth,
        host: "10.0.0.1".into(),
        etcd: member.version,
        from: DataSource::Volume { unless_behind: None },
        source_etcd: None,
        first_revision: Some(100),
    };
    let DataSurvey { cluster_id, revision, db_bytes, .. } = data;
    let staged = Staged { format: Staged::FORMAT, staging, cluster_id, member: new_member, revision, db_bytes };
    machine.close_workshop(Some(staged.clone())).await.unwrap();
    assert_eq!(machine.staged().await.unwrap(), StagedData::Ready(Box::new(staged)));

    for _ in 0..2 {
        machine.install_staged(stamp_of(new_member)).await.unwrap();
        assert_eq!(fs::read_dir(rig.on_volume("aside")).unwrap().count(), 1);
        assert_eq!(rig.mounted(&member.volume).await.stamp, StampFile::Present(stamp_of(new_member)));
    }
    assert!(machine.install_staged(stamp_of(MemberId(7))).await.unwrap_err().detail.contains("is gone"));
    machine.discard_staged().await.unwrap();
    assert_eq!(machine.staged().await.unwrap(), StagedData::Absent);
    assert_eq!(member.data().await, data);
}
