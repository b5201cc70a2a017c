//! A takeover that is not finished leaves the old cluster whole.

use super::*;

/// A sole old member has no quorum while even one berth that has gone is still listed.
#[test]
#[ignore = "long: tests/run --full"]
fn a_sole_old_member_outlasts_an_abort_and_the_deletion_of_the_stack() {
    let lab = setup().empty();
    let pki = Pki::split(RSA_PKCS8, EC_SEC1);
    let old = lab.plain_cluster(1, Some(&pki));
    let (PlainMember { name, endpoint, .. }, writer) = (&old[0], writer(&lab, &old));
    migrate(&lab, &old, &pki.flags());
    lab.create_stack();
    lab.wait_for_stack();
    lab.wait_healthy();
    assert_has(&lab.berth(&["destroy", "--confirm", CLUSTER]).failed(), &["berth migrate abort"]);

    lab.berth(&["migrate", "abort", "--yes"]).ok();
    assert_eq!(members(&lab, endpoint), [name.as_str()]);
    assert_eq!(writer.check_after(&[]).members, 1);
    lab.berth(&["destroy", "--dry-run"]).ok();
    assert_has(&lab.berth(&["migrate"]).ok(), &["berth resume"]);

    lab.berth(&["resume"]).ok();
    lab.wait_status("the berths to join again", |status| status.is_healthy() && status.json["voters"] == 4);
    assert_eq!(writer.check_after(&[]).members, 4);

    // As from the console, or in the rollback of a creation.
    lab.order(Order::DeleteStack);
    lab.wait_until("the berths' instances to go", || lab.world().stack.is_none() && lab.running().len() == 1);
    assert_eq!(members(&lab, endpoint), [name.as_str()]);
    assert_eq!(writer.finish().members, 1);

    lab.berth(&["migrate", "abort", "--yes"]).ok();
    lab.berth(&["destroy", "--delete-data", "--confirm", CLUSTER]).ok();
    assert!(lab.object("lab/record.json").is_none() && lab.object("lab/pki/authorities.json").is_none());
    lab.wait_until("the old member to serve", || lab.serves(endpoint));
}
