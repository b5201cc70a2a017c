//! A cluster of one member.

use super::*;
use crate::planned::witness::Witness;

#[test]
#[ignore = "long: tests/run --full"]
fn a_sole_member_is_upgraded_beside_borrowed_ones_and_ends_alone() {
    let setup = Setup::new().members(1).etcd("3.4").set("maintenance.trial", "1s");
    let mut lab = setup.set("healing.report_interval", "1s").set("healing.size_steady_for", "1s").up();
    let before = lab.wait_healthy().leader().clone();
    lab.wait_until("the record to know the version", || lab.object("lab/record.json").unwrap().contains("settled"));
    let (writer, witness) = (lab.writer(), Witness::from_now());

    // One command sees three updates of the stack through.
    lab.patience *= 3;
    let said = deploy(&lab, &["--etcd-version", "3.5"]).ok();
    assert!(said.contains("Borrow etcd-1 and etcd-2") && said.contains("There is no soak"), "{said}");
    let after = lab.wait_healthy();
    let [sole] = &after.berths[..] else { panic!("{}", after.text) };
    assert_eq!((&sole.member_id, &sole.volume, &sole.endpoint), (&before.member_id, &before.volume, &before.endpoint));
    assert!(after.json["berths"][0]["etcd"].as_str().unwrap().starts_with("3.5."), "{}", after.text);

    // Whenever etcd-0 was down, two other voters were up. The borrowed ones end by being removed.
    let (outages, sizes) = (witness.outages(&lab), witness.memberships(&lab, before.instance()));
    let (own, others): (Vec<_>, Vec<_>) = outages.iter().partition(|outage| outage.berth == "etcd-0");
    let grown = sizes.iter().find(|membership| membership.voters.len() == 3).unwrap().since;
    assert!(!own.is_empty() && own.iter().all(|outage| outage.began > grown), "{outages:#?}");
    assert!(own.iter().all(|own| others.iter().all(|it| it.ended < own.began || it.began > own.ended)), "{outages:#?}");

    assert_eq!(said.matches("Deleted the borrowed volume").count(), 2, "{said}");
    lab.wait_until("only its own volume to be left", || lab.world().volumes.len() == 1);
    writer.wait_for_more(20);
    let verdict = writer.finish();
    println!("The longest gap between writes was {:?}.", verdict.longest_gap);
    assert_eq!(verdict.members, 1);
}
