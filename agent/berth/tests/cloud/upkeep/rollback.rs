use berth_core::record::{Declined, Goal, Upgrade};
use berth_core::software::Digest;

use super::*;

const NEXT: EtcdVersion = EtcdVersion::new(3, 6, 14);

impl Fake {
    fn upgrade_to(&self, to: EtcdVersion) {
        self.soak(to);
        self.step(VersionChange::Archive(self.versions().settled, Some(Digest::of(b"the old release"))));
        self.settle(to);
    }

    async fn reversal(&self) -> Upgrade {
        until(|| self.versions().upgrade.filter(Upgrade::is_reversed)).await
    }

    /// Waits for the request, and stops it short.
    async fn refuse_switch(&self) -> Goal {
        let goal = until(|| Some(self.record().recovery()?.1.goal.clone())).await;
        self.finish_request(Some("the test ends here")).await;
        goal
    }
}

#[tokio::test]
async fn before_the_point_it_is_a_roll_and_a_repeat_goes_no_further_back() {
    let fake = Fake::on(OLD).await;
    fake.upgrade_to(NEW);
    let patch = EtcdVersion::new(3, 5, 33);
    fake.soak(patch);
    let before = fake.record();
    fake.berth("upgrade rollback --dry-run").await.says(0, "restart on 3.5.30, one at a time");
    fake.berth("upgrade rollback").await.says(1, "pass --yes");
    fake.berth("upgrade rollback --to 3.4 --yes").await.says(1, "can go back to 3.5.30 only");
    assert_eq!(fake.record(), before);

    let agents = async {
        assert_eq!(fake.reversal().await.stage, Stage::GoingBack { downgraded: false });
        fake.settle(NEW);
    };
    let (ran, ()) = tokio::join!(fake.berth("upgrade rollback --confirm lab"), agents);
    ran.says(0, "Done: the cluster runs etcd 3.5.30 again");
    ran.says(0, "berth deploy --cluster lab --etcd-version 3.5.30");
    fake.berth("upgrade rollback --yes").await.says(0, "No upgrade is left to undo");
    fake.step(VersionChange::Forget(patch));
    fake.berth("upgrade rollback --yes").await.says(0, "No upgrade is left to undo");
    fake.berth("upgrade rollback --to 3.5.33 --yes").await.says(1, "is newer than the cluster's");
    assert_eq!(fake.record().request, None);
}

#[tokio::test]
async fn past_the_point_it_is_a_rehearsed_switch_that_says_how_long_writes_stop() {
    let fake = Fake::on(OLD).await;
    fake.upgrade_to(NEW);
    let before = fake.record();
    fake.berth("upgrade status").await.says(0, "returns to 3.4.45, by a switch");
    fake.berth("upgrade rollback --dry-run").await.says(0, "WRITES STOP for about 8s, with a database of 60MiB");
    fake.berth("upgrade rollback").await.says(1, "pass --yes");
    fake.publish(&Report { member: None, ..running(2, NEW) });
    fake.berth("upgrade rollback --yes").await.says(1, "a switch needs every member to serve");
    fake.publish(&running(2, NEW));
    assert_eq!(fake.record(), before);

    let (ran, _) = tokio::join!(fake.berth("upgrade rollback --yes"), fake.rehearse(Some("it panicked")));
    ran.says(1, "it panicked");
    assert_eq!(fake.record().request, None);

    let (ran, asked) = tokio::join!(fake.berth("upgrade rollback --yes --no-wait"), fake.rehearse(None));
    ran.says(0, "WRITES STOP for about 26s");
    ran.says(0, "No write is lost");
    assert_eq!((asked.etcd, asked.in_place), (OLD, false));
    fake.berth("upgrade rollback --no-wait").await.says(0, "Already under way: a switch to etcd 3.4.45");
    fake.berth("upgrade switch 3.6 --yes").await.says(1, "berth request cancel");
    assert_eq!(fake.refuse_switch().await, Goal::Switch { etcd: OLD });
}

#[tokio::test]
async fn a_roll_that_comes_too_late_or_fails_goes_on_to_a_switch() {
    let fake = Fake::on(OLD).await;
    let failure = VersionChange::Decline(Declined { version: OLD, why: "it would not start".into(), failed: true });
    for (ending, words) in [(VersionChange::Settle(NEW), "had taken etcd 3.5.30 already"), (failure, "would not start")]
    {
        fake.start_over(OLD);
        fake.soak(NEW);
        let agents = async {
            fake.reversal().await;
            fake.step(ending);
            fake.rehearse(None).await;
            fake.refuse_switch().await
        };
        let (ran, goal) = tokio::join!(fake.berth("upgrade rollback --yes"), agents);
        ran.says(1, words);
        assert_eq!(goal, Goal::Switch { etcd: OLD });
    }
}

#[tokio::test]
async fn from_3_6_it_is_etcds_downgrade_and_a_switch_if_etcd_refuses_that() {
    let fake = Fake::on(NEW).await;
    fake.upgrade_to(NEXT);
    let agents = async {
        assert_eq!(fake.reversal().await.stage, Stage::Downgrading);
        fake.step(VersionChange::GiveUpDowngrade("etcd refused it".into()));
        fake.refuse_switch().await
    };
    let (ran, goal) = tokio::join!(fake.berth("upgrade rollback --no-rehearsal --yes"), agents);
    ran.says(1, "failed, since etcd refused it");
    assert_eq!(goal, Goal::Switch { etcd: NEW });

    let agents = async {
        assert_eq!(fake.reversal().await.stage, Stage::Downgrading);
        fake.step(VersionChange::Enter(Stage::GoingBack { downgraded: true }));
        fake.settle(NEW);
    };
    tokio::join!(fake.berth("upgrade rollback --yes"), agents).0.says(0, "Done: the cluster runs etcd 3.5.30 again");
}

#[tokio::test]
async fn a_switch_to_an_untested_minor_needs_the_clusters_name_and_a_patch_needs_no_switch() {
    let fake = Fake::on(NEW).await;
    let kept = |_, report: &mut Report| upkeep(report).kept_etcd.extend([NEXT, EtcdVersion::new(3, 5, 33)]);
    fake.among_agents("upgrade switch 3.6.14 --yes", kept).await.says(1, "NEVER BEEN RUN with etcd 3.6");
    fake.berth("upgrade switch 3.5.33 --yes").await.says(1, "a patch release needs no switch");
    fake.berth("upgrade switch 3.5.30 --yes").await.says(0, "runs etcd 3.5.30 already");
    assert_eq!(fake.versions(), Versions::new(NEW));

    fake.berth("upgrade switch 3.6.14 --no-rehearsal --confirm lab --no-wait").await.says(0, "Filed");
    assert_eq!(fake.versions().archives.get(&NEXT), Some(&None));
    assert_eq!(fake.refuse_switch().await, Goal::Switch { etcd: NEXT });
}
