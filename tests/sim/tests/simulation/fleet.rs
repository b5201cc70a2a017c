//! What many agents ask of one account.

use berth_sim::fleet::{calls_at_rest, lose_a_zone};

#[test]
fn fifty_clusters_that_lose_a_zone_at_once_are_not_throttled() {
    for first in [0, 50] {
        let demands = lose_a_zone(first..first + 50).unwrap();
        assert_eq!(demands["AttachVolume"].calls, 50);
        assert!(demands.values().all(|demand| demand.throttled == 0), "{demands:#?}");
    }
}

#[test]
fn a_member_of_seven_calls_no_more_than_one_of_three() {
    let [three, seven] = [3, 7].map(|size| calls_at_rest(size, 0).unwrap());
    assert!(0.0 < seven && seven <= three && three <= 4.0, "{seven} and {three}");
}
