use berth_core::record::{Allowed, Declined};

use super::*;

#[tokio::test]
async fn a_check_rehearses_and_changes_nothing_else() {
    let fake = Fake::on(NEW).await;
    let (ran, asked) = tokio::join!(fake.berth("upgrade check 3.4"), fake.rehearse(None));
    ran.says(0, "the backup is proven to revision 700, and etcd 3.4.45 opened it, in 20s");
    assert_eq!((asked.etcd, asked.in_place), (OLD, false));

    let (ran, asked) = tokio::join!(fake.berth("upgrade check 3.5.30"), fake.rehearse(Some("it panicked")));
    ran.says(1, "failed, and no member was changed: it panicked");
    assert_eq!((asked.etcd, asked.in_place), (NEW, true));
    assert_eq!(Versions { rehearsal: None, ..fake.versions() }, Versions::new(NEW));
    fake.berth("upgrade status").await.says(0, "etcd 3.5.30 failed its rehearsal");
}

#[tokio::test]
async fn a_path_that_does_not_work_is_refused_before_any_download() {
    let fake = Fake::on(OLD).await;
    let before = fake.record();
    for (command, code, words) in [
        ("check 3.6", 1, "no minor version can be skipped; go to 3.5.26 or later first"),
        ("switch 3.6.14 --yes", 1, "no minor version can be skipped"),
        ("allow 3.6.14 --yes", 1, "no minor version can be skipped"),
        ("check 3.5.2", 1, "use 3.5.28 or later"),
        ("check 3.5 --etcd-source /nowhere", 1, "cannot read --etcd-source /nowhere"),
        ("check /nowhere/etcd", 1, "cannot use /nowhere/etcd"),
        ("check 3.4.45 --dry-run", 0, "dry run"),
        ("finish --yes", 0, "No upgrade is under way"),
    ] {
        fake.berth(&format!("upgrade {command}")).await.says(code, words);
    }
    let no_backups = |_, report: &mut Report| report.backup = Some(BackupReport::default());
    fake.among_agents("upgrade check 3.4.45", no_backups).await.says(1, "needs a backup, but backups are off");
    assert_eq!(fake.record(), before);
}

#[tokio::test]
async fn finish_names_the_point_and_the_laggards_and_follows_to_the_end() {
    let fake = Fake::on(OLD).await;
    fake.soak(NEW);
    fake.berth("status").await.says(0, "Upgrade  from etcd 3.4.45 to 3.5.30 is soaking until");
    let json: serde_json::Value = serde_json::from_str(&fake.berth("upgrade status --json").await.out).unwrap();
    let seen = [&json["upgrade"]["stage"], &json["upgrade"]["upgraded"][1], &json["berths"][2]["etcd"]];
    assert_eq!(seen, ["soaking", "etcd-1", "3.4.45"]);

    fake.publish(&running(2, OLD));
    let ran = fake.berth("upgrade finish").await;
    for words in ["POINT OF NO EASY RETURN", "etcd-2's config wants etcd 3.4.45", "pass --yes"] {
        ran.says(1, words);
    }
    fake.berth("upgrade finish --dry-run").await.says(0, "dry run");
    assert!(!fake.versions().upgrade.unwrap().hurried);

    fake.berth("upgrade finish --yes --no-wait").await.says(0, "Filed");
    assert!(fake.versions().upgrade.unwrap().hurried);
    let looks = fake.count("ListObjectsV2");
    let agents = async {
        until(|| (fake.count("ListObjectsV2") > looks + 2).then_some(())).await;
        fake.settle(NEW);
    };
    let (ran, ()) = tokio::join!(fake.berth("upgrade finish"), agents);
    ran.says(0, "Already under way");
    ran.says(0, "Done: the cluster runs etcd 3.5.30");
}

#[tokio::test]
async fn a_failed_member_ends_finish_and_only_allow_lifts_the_halt() {
    let fake = Fake::on(OLD).await;
    fake.soak(NEW);
    let agents = async {
        until(|| fake.versions().upgrade.filter(|upgrade| upgrade.hurried)).await;
        fake.step(VersionChange::Decline(Declined { version: NEW, why: "etcd-2's etcd died".into(), failed: true }));
    };
    tokio::join!(fake.berth("upgrade finish --yes"), agents).0.says(1, "has halted, since etcd-2's etcd died");
    fake.berth("upgrade finish --yes").await.says(1, "berth upgrade allow 3.5.30");
    fake.berth("status").await.says(0, "has halted, with 2 of 3 on 3.5.30");

    fake.berth("upgrade allow 3.5.30").await.says(1, "pass --yes");
    fake.berth("upgrade allow 3.5.30 --no-rehearsal --yes").await.says(0, "NOT REHEARSED");
    fake.berth("upgrade allow 3.5.30 --no-rehearsal").await.says(0, "allowed already");
    let Versions { declined, allowed, .. } = fake.versions();
    assert_eq!((declined, allowed), (vec![], Some(Allowed { version: NEW, without_rehearsal: true })));
}

#[tokio::test]
async fn finish_says_why_a_wanted_upgrade_has_not_begun() {
    let fake = Fake::on(NEW).await;
    let unconfirmed = |_, report: &mut Report| {
        upkeep(report).wanted_etcd = Some(EtcdVersion::new(3, 6, 14));
        report.notices = notice("upgrade_unconfirmed");
    };
    fake.among_agents("upgrade finish --yes", unconfirmed).await.says(1, "because of upgrade_unconfirmed");
    fake.berth("upgrade allow 3.6.14 --dry-run").await.says(0, "NEVER BEEN RUN with etcd 3.6");
}
