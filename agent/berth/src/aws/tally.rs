//! Counts the calls of every client in the process, for the metrics and the report.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use berth_core::model::FaultKind;

static CALLS: Mutex<BTreeMap<String, Calls>> = Mutex::new(BTreeMap::new());

/// Longer than the pause between two tries of anything that is tried again.
const LATELY: Duration = Duration::from_mins(5);

/// Of one action.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Calls {
    pub all: u64,
    pub throttled: u64,
    pub denied: u64,
    pub unanswered: u64,
    pub refused: u64,
    pub last_denied: Option<Instant>,
}

pub(super) fn count(action: &str, failure: Option<FaultKind>) {
    let mut actions = CALLS.lock().unwrap_or_else(PoisonError::into_inner);
    let calls = actions.entry(action.to_owned()).or_default();
    calls.all += 1;
    match failure {
        None => {}
        Some(FaultKind::Throttled) => calls.throttled += 1,
        Some(FaultKind::Denied) => (calls.denied, calls.last_denied) = (calls.denied + 1, Some(Instant::now())),
        Some(FaultKind::Refused | FaultKind::Conflict) => calls.refused += 1,
        Some(FaultKind::Undecided | FaultKind::Host | FaultKind::Volume) => calls.unanswered += 1,
    }
}

/// By IAM action.
pub(crate) fn calls() -> BTreeMap<String, Calls> {
    CALLS.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

pub(crate) fn denied_lately() -> Vec<String> {
    let denied = calls().into_iter().filter(|(_, calls)| calls.last_denied.is_some_and(|at| at.elapsed() < LATELY));
    denied.map(|(action, _)| action).collect()
}
