//! pool.yaml.

use super::*;
use crate::planned::wait_handed_over;
use crate::planned::witness::Witness;

#[test]
#[ignore = "long: tests/run --full"]
fn a_pool_is_created_and_rolled_and_its_volumes_outlive_it() {
    let lab = Setup::new().empty();
    let writer = lab.writer();
    let before = create(&lab, &["--template", "pool", "--agent", "image", "--etcd", "image"]);

    let witness = Witness::from_now();
    deploy(&lab, &["--instance-type", OTHER_TYPE]).ok();
    let after = wait_handed_over(&lab, &before.berths);
    assert_eq!(witness.assert_took_turns(&lab).len(), 3);
    after.berths.iter().for_each(|berth| assert_has_the_other_type(&lab, berth));
    assert_eq!(writer.check_after(&[]).members, 3);

    destroy(&lab, &after);
    // The new stack brings interfaces with other addresses, and blank volumes that must not take the old ones' place.
    deploy(&lab, &["--agent", "image"]).ok();
    let resumed = lab.wait_healthy();
    assert!(after.berths.iter().all(|old| resumed.berth(&old.name).volume == old.volume), "{}", resumed.text);
    assert_eq!(writer.finish_after(&[Kept::All]).members, 3);
}
