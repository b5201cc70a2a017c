//! Conclusions that several duties draw from what has been seen.

mod focus;
pub(super) mod pace;
mod quorum;
mod record;
mod seat;

pub(super) use focus::{focus, keep_watch};
pub(super) use quorum::{
    Quorum, berth_of, is_serving, leading, may_be_alive, quorum, reported_voter, serves_as, serving,
    serving_voters_besides, status_of, voters, voting, whom_to_ask,
};
pub(super) use record::{
    Current, last_record, last_versions, live_reports, never_lived, record, record_if_prompt, report_is_silent,
    unpaused, wired_alike,
};
pub(super) use seat::{
    NEW_LOG_BYTES, Standing, free_bytes, held, is_defragmenting, judge, last_stamp, mounted, release,
};
