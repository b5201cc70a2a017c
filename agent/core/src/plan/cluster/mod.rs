//! What a member does for the cluster as a whole: its size, the turn, fencing, and keeping the record true.

mod dead_hooks;
mod fence;
mod hashes;
mod replacement;
mod scale;
mod service_name;
mod turn;
mod upkeep;

pub(super) use dead_hooks::complete_dead_hooks;
pub(super) use fence::fence;
pub(super) use hashes::compare_hashes;
pub(super) use replacement::ask_for_replacement;
pub(super) use scale::{depart, follow_size_tag, pending_size, remove_dead_unwanted, size_tag};
pub(super) use service_name::point_service_name;
pub(super) use turn::return_turn;
pub(super) use upkeep::{keep_record_copy, mend_record, mend_tags, sweep_reports};
