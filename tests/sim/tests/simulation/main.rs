//! The planner, held to its promises: by drawn seeds, by stories of faults that it once had, and by saboteurs that
//! show the checks at work.

mod epoch_sabotage;
mod epoch_stories;
mod fleet;
mod sabotage;
mod seeds;
mod stories;
mod upgrade_sabotage;
mod upgrade_stories;

use berth_sim::{Layout, Millis, Mishap, SECOND, Scenario};

/// Mishaps at these seconds after the cluster has become whole. All is healed at `lasts`.
fn scenario(layout: Layout, lasts: Millis, mishaps: impl IntoIterator<Item = (Millis, Mishap)>) -> Scenario {
    let mishaps = mishaps.into_iter().map(|(second, mishap)| (second * SECOND, mishap)).collect();
    Scenario { layout, mishaps, lasts: lasts * SECOND, ..Scenario::default() }
}
