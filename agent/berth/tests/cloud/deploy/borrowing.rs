//! Changing a cluster of one member, and the other ways through a change of size.

use berth_cloud::{Failure, Fault, Service};
use jiff::{SignedDuration, Timestamp};

use super::crew::Crew;
use super::stand_ins::BROKEN_IMAGE;
use super::*;

const ROLL: &str = "--yes --instance-type m6i.xlarge";

impl Crew {
    #[track_caller]
    fn assert_first_was_never_replaced_alone(&self) {
        let stations = self.stations.borrow();
        let is_safe = |pair: &[super::crew::Station]| {
            pair[0].first == pair[1].first || pair.iter().all(|station| station.members == "3")
        };
        assert!(stations.windows(2).all(is_safe), "{stations:#?}");
    }

    /// The tagged volumes that still exist.
    fn volumes(&self) -> usize {
        let cloud = self.desk.fake.cloud();
        let made = cloud.volumes().filter(|volume| volume.tags.contains_key("berth:state"));
        made.filter(|volume| !volume.state.as_str().starts_with("delet")).count()
    }

    #[track_caller]
    fn assert_is_sole_and_tidy(&self, volumes: usize) {
        assert_eq!((&*self.desk.parameters()["Members"], self.volumes()), ("1", volumes));
        assert!(self.desk.fake.cloud().stack(STACK).unwrap().tags().is_empty());
        assert!(!self.desk.fake.keys().contains(&"lab/deploy/borrowed.json".to_owned()));
        self.assert_first_was_never_replaced_alone();
    }
}

#[tokio::test]
async fn a_sole_member_is_replaced_beside_two_others_however_often_the_command_is_stopped() {
    let crew = Crew::start(1, "3.5.30").await;
    // An earlier member's volume is not the loan's to delete.
    crew.new_volume(1);
    crew.deploy("--yes --parameter ClientCidr=10.0.0.0/8").await.says(0, "etcd-0 is not touched");
    crew.deploy(&format!("{ROLL} --dry-run")).await.says_all(0, &["Borrow etcd-1 and etcd-2", "delete their volumes"]);
    crew.deploy(&format!("{ROLL} --dry-run --no-borrow")).await.says(0, "etcd is DOWN while its member stops");

    for update in 2..=4 {
        let stopped = crew.deploy_until(ROLL, || crew.desk.fake.count("UpdateStack") == update).await;
        assert!(stopped.is_none(), "{stopped:#?}");
    }
    crew.deploy(ROLL).await.says_all(0, &["Deleted the borrowed volume", "lab is healthy"]);
    assert_eq!(crew.sizes(), ["1", "3", "3", "1"]);
    assert_eq!(crew.desk.parameters()["InstanceType"], "m6i.xlarge");
    crew.assert_is_sole_and_tidy(2);
    crew.deploy(ROLL).await.says(0, "there is nothing to change");
}

#[tokio::test]
async fn members_are_given_back_after_a_failed_update_and_after_a_halted_upgrade() {
    let crew = Crew::start(1, "3.4.40").await;
    let (image, reason) = BROKEN_IMAGE;
    let before = crew.desk.parameters();
    crew.deploy(&format!("--yes --ami {image}")).await.says_all(1, &[reason, "Giving the borrowed members back"]);
    assert_eq!(crew.desk.parameters(), before);
    crew.assert_is_sole_and_tidy(1);

    crew.crossing_fails.set(true);
    let halted = crew.deploy("--yes --etcd-version 3.5.30").await;
    halted.says_all(1, &["There is no soak", "etcd-2 did not serve", "Taking every member back to etcd 3.4.40"]);
    assert!(crew.runs() == "3.4.40" && crew.desk.fake.record().upgrade().is_none());
    crew.assert_is_sole_and_tidy(1);

    // The stack has the wish already, and the member would restart all the same.
    crew.crossing_fails.set(false);
    crew.deploy("--yes --etcd-version 3.5.30").await.says(0, "Borrow etcd-1 and etcd-2");
    assert_eq!(crew.runs(), "3.5.30");
    crew.assert_is_sole_and_tidy(1);
}

#[tokio::test]
async fn no_volume_is_left_unmentioned_and_borrowed_members_can_be_kept() {
    let crew = Crew::start(1, "3.5.30").await;
    crew.desk.fake.cloud().inject(Fault::NotOffered("us-east-1b".into(), "m6i.2xlarge".into()));
    let lacking = crew.deploy("--yes --instance-type m6i.2xlarge").await;
    lacking.says_all(1, &["m6i.2xlarge is not offered in us-east-1b", "--no-borrow"]);

    crew.deploy(&format!("{ROLL} --no-wait")).await.says(0, "billed until the next `berth deploy`");
    crew.desk.fake.fail(Service::Ec2, "DeleteVolume", Failure::Denied, 1);
    let tidied = crew.deploy("--yes").await;
    tidied.says_all(0, &["Deleted the borrowed volume", "is kept, and still billed", "aws ec2 delete-volume"]);
    crew.assert_is_sole_and_tidy(2);

    let (back, updates) = ("--yes --instance-type m6i.large", crew.desk.fake.count("UpdateStack"));
    assert!(crew.deploy_until(back, || crew.desk.fake.count("UpdateStack") > updates).await.is_none());
    crew.deploy("--dry-run").await.says(0, "are borrowed from an earlier run");
    crew.deploy("--yes --members 3").await.says(0, "Keep the borrowed members");
    crew.deploy("--yes").await.says(0, "there is nothing to change");
    assert_eq!((&*crew.desk.parameters()["Members"], crew.volumes()), ("3", 4));
}

#[tokio::test]
async fn a_change_of_size_to_or_from_one_goes_around_the_other_changes_and_waits_for_the_window() {
    let crew = Crew::start(1, "3.5.30").await;
    crew.deploy(&format!("{ROLL} --members 3")).await.says(0, "Add etcd-1 and etcd-2 first");

    let opens = Timestamp::now() + SignedDuration::from_hours(5);
    let mut upkeep = crew.upkeep.take().unwrap();
    (upkeep.holds_scale_in, upkeep.window_opens) = (true, Some(opens));
    crew.upkeep.replace(Some(upkeep));
    let shrink = "--yes --members 1 --instance-type m6i.large";
    crew.deploy(shrink).await.says_all(1, &["error [window]", &format!("{opens:.0}")]);
    crew.deploy(&format!("{shrink} --ignore window")).await.says(0, "Remove members only after the change");
    assert_eq!(crew.sizes(), ["1", "3", "3", "3", "1"]);
    crew.assert_is_sole_and_tidy(3);
}
