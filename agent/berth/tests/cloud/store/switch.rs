//! The backups of two epochs whose revisions go on without a bump.

use std::ops::ControlFlow;

use berth_backup::{History, Options, fold};

use super::*;

#[tokio::test]
async fn the_revisions_between_two_epochs_of_a_switch_are_exported_while_their_history_lasts() {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let (whole, file) = (rig.file(&sample(0)), folder.path().join("file"));
    let last = rig.zero;
    let save = async |number, revision, history| {
        let options = Options { until: Some(revision), history, drop_alarms: false };
        fold(&whole, &[], &file, &options, |_| ControlFlow::Continue(())).unwrap();
        let name = SnapshotName::new(Epoch { number, ..epoch() }, revision, revision, at(revision));
        rig.store.save_file(&file, name, origin()).await.unwrap().snapshot
    };
    save(1, last - 3, History::Keep).await;
    let first = save(2, last, History::Keep).await;

    let export = async |revision: i64| {
        rig.fake.berth(&format!("backup export {} --force --to-revision {revision}", file.display())).await
    };
    for revision in last - 3..=last {
        export(revision).await.says(0, &format!("revision {revision} "));
        assert_eq!(inspect(&File::open(&file).unwrap()).unwrap().revision, revision);
    }
    let restore = rig.fake.berth(&format!("restore --to-revision {} --dry-run", last - 1)).await;
    restore.says(0, &format!("goes back to revision {} ", last - 1));
    let list: serde_json::Value = serde_json::from_str(&rig.fake.berth("backup list --json").await.out).unwrap();
    let ends = [0, 1].map(|at| list["restorable"][at]["to"]["revision"].as_i64());
    assert_eq!((ends, &list["problems"]), ([Some(last - 3), Some(last)], &serde_json::json!([])));

    rig.store.delete_snapshot(&first).await.unwrap();
    save(2, last, History::CompactAt(last - 1)).await;
    export(last - 1).await.says(0, "Wrote");
    export(last - 2).await.says(1, &format!("the earliest that it can give is {}", last - 1));
}
