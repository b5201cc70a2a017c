//! Changing etcd's version.

use berth_core::model::{Stored, Unknown};
use berth_core::record::{Adoption, Change, Declined, OldMember, Record, VersionChange, Wiring};

use super::crew::Crew;
use super::*;
use crate::scene::{founded, member};

const NO_MIRROR: &str = "--etcd-source http://127.0.0.1:4567/empty";

#[tokio::test]
async fn a_path_that_does_not_work_is_refused_before_any_download() {
    let crew = Crew::start(3, "3.4.40").await;
    let before = crew.desk.writes();
    crew.desk.write("berth.toml", "etcd.version = '3.6.11'");
    for (flags, words) in [
        ("--etcd-version 3.6", "no minor version can be skipped; go to 3.5.26 or later first"),
        ("--etcd-version 3.6 --etcd-source .", "go to 3.5.26 or later first"),
        ("--etcd 3.5.2", "use 3.5.28 or later"),
        ("--config berth.toml", "go to 3.5.26 or later first"),
        ("--set etcd.version=3.7.1", "go to 3.5.26 or later and then to 3.6.11 or later first"),
        ("--parameter EtcdVersion=3.6.11 --ignore software", "go to 3.5.26 or later first"),
    ] {
        let source = if flags.contains("source") { "" } else { NO_MIRROR };
        let ran = crew.deploy(&format!("--yes {flags} {source}")).await;
        ran.says(1, words);
        assert!(!ran.err.contains("Downloading"), "{ran:#?}");
    }
    crew.desk.fake.change(Change::Versions(VersionChange::Settle("3.5.16".parse().unwrap())));
    crew.deploy(&format!("--yes --etcd-version 3.6 {NO_MIRROR}")).await.says(1, "go to 3.5.26 or later first");
    assert_eq!(crew.desk.writes(), before);
}

#[tokio::test]
async fn an_upgrade_is_rehearsed_first_and_goes_back_by_a_roll_until_its_soak_ends() {
    let crew = Crew::start(3, "3.4.40").await;
    let (fake, upgrade) = (&crew.desk.fake, "--yes --etcd-version 3.5.30");
    crew.rehearsal_fails.set(true);
    crew.deploy(upgrade).await.says_all(1, &["it would not start", "the stack has not been changed"]);
    assert_eq!(fake.count("UpdateStack"), 0);

    crew.rehearsal_fails.set(false);
    let soak = ["Upgrade etcd from 3.4.40 to 3.5.30", "berth upgrade finish", "berth upgrade rollback"];
    crew.deploy(upgrade).await.says_all(0, &soak);
    crew.deploy(upgrade).await.says_all(0, &["there is nothing to change", "berth upgrade finish"]);
    assert_eq!((crew.rehearsals.get(), fake.count("UpdateStack"), &*crew.runs()), (2, 1, "3.4.40"));

    // The series stands for the release that was left, and not for its newest.
    crew.deploy("--yes --etcd-version 3.4").await.says(0, "go back to 3.4.40");
    assert!(crew.desk.parameters()["EtcdVersion"] == "3.4.40" && fake.record().upgrade().is_none());

    crew.deploy(&format!("{upgrade} --no-rehearsal")).await.says(0, "nothing is rehearsed");
    fake.change(Change::Versions(VersionChange::Hurry));
    let lower = crew.deploy("--yes --etcd-version 3.4.40").await;
    lower.says_all(0, &["The members keep etcd 3.5.30", "`berth upgrade rollback`"]);
    assert_eq!((crew.rehearsals.get(), &*crew.runs()), (2, "3.5.30"));
}

#[tokio::test]
async fn only_naming_a_version_changes_it_and_an_untried_minor_takes_the_clusters_name() {
    let crew = Crew::start(3, "3.5.40").await;
    let fake = &crew.desk.fake;
    crew.deploy("--etcd-version 3.5").await.says(0, "there is nothing to change");
    crew.deploy("--yes --etcd-version 3.6.11").await.says_all(1, &["NEVER been run", "pass --confirm lab"]);
    crew.deploy("--confirm lab --etcd-version 3.6.11").await.says(0, "berth upgrade finish");

    let declined = Declined { version: "3.6.11".parse().unwrap(), why: "etcd-0 did not serve".into(), failed: true };
    fake.change(Change::Versions(VersionChange::Decline(declined.clone())));
    fake.change(Change::Versions(VersionChange::Settle("3.5.40".parse().unwrap())));
    crew.deploy("--yes --instance-type m6i.xlarge").await.says(0, "UPDATE_COMPLETE");
    assert_eq!(fake.record().etcd.map(|it| (it.declined, it.upgrade)), Some((vec![declined], None)));

    let updates = fake.count("UpdateStack");
    crew.deploy("--yes --etcd-version 3.6.11").await.says(0, "Try 3.6.11 again");
    assert!(fake.record().upgrade().is_some() && fake.count("UpdateStack") == updates);
}

#[tokio::test]
async fn agents_that_know_no_upgrades_are_replaced_first_and_wake_no_old_wish() {
    let crew = Crew::start(3, "3.5.30").await;
    crew.desk.write("next-agent", [program(X86), vec![1]].concat());
    crew.upkeep.take();
    crew.deploy("--dry-run --etcd-version 3.5.31").await.says(1, "add --agent self");
    crew.deploy("--dry-run --etcd-version 3.5.31 --agent next-agent").await.says(0, "No rehearsal now");

    // Such agents gave a changed version only to new volumes.
    crew.desk.fake.change(Change::Versions(VersionChange::Settle("3.5.28".parse().unwrap())));
    crew.desk.fake.publish_all(|report| report);
    let ran = crew.desk.run("deploy --dry-run --agent next-agent").await;
    ran.says(1, "the members run etcd 3.5.28, and with these settings they would go to 3.5.30");
}

#[tokio::test]
async fn a_new_stack_takes_the_version_of_data_that_is_there() {
    let desk = Desk::start().await;
    desk.agents.found(Some("lab.test"));
    desk.fake.change(Change::Versions(VersionChange::Settle("3.4.40".parse().unwrap())));
    desk.ask_for("--dry-run --domain lab.test").await.says(0, "EtcdVersion: 3.4.40");

    let members = vec![OldMember { id: member(9), name: "kube-0".into(), host: "10.9.9.9".into() }];
    let adoption = Adoption { by: "me".into(), at: jiff::Timestamp::now(), members, unknown: Unknown::new() };
    let wiring = Some(Wiring { tls: true, client_port: 2379, peer_port: 2380 });
    let (etcd, berths) = (desk.fake.record().etcd, BTreeMap::new());
    let record = Record { adoption: Some(adoption), wiring, etcd, berths, ..Record::clone(&founded()) };
    desk.fake.put("lab/record.json", record.encode());
    desk.ask_for("--dry-run").await.says_all(0, &["whose members are kube-0", "EtcdVersion: 3.4."]);
    desk.ask_for("--yes --etcd-version 3.5").await.says(1, "pass --etcd-version 3.4, and upgrade after");
    desk.ask_for("--yes --set tls.enabled=false").await.says(1, "needs tls.enabled=true");

    desk.create("").await;
    desk.run("destroy --dry-run").await.says(0, "etcd goes on with its old members");
    desk.fake.put("lab/record.json", Record { berths: founded().berths.clone(), ..record }.encode());
    desk.run("destroy --confirm lab").await.says(1, "run `berth migrate abort` first");
    assert_eq!(desk.status(), "CREATE_COMPLETE");
}
