//! Keeps the labs of one process from starving each other. A member that gets no CPU for a second loses its leader, and
//! then every agent probes all the more, so an overloaded machine does not merely slow down.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

/// Two clusters of three.
const WEIGHT_PER_CORE: usize = 6;

static QUEUE: Mutex<Queue> = Mutex::new(Queue(VecDeque::new()));
static CHANGED: Condvar = Condvar::new();

/// A part of the machine. A lab takes one for its first size, so a scenario whose cluster grows takes a larger one
/// before that. A thread that has a share gets any other for nothing.
#[must_use]
pub struct Share(Option<ThreadId>);

/// With their weights, in the order of asking. As many of the first run as fit.
struct Queue(VecDeque<(ThreadId, usize)>);

impl Queue {
    fn admits(&self, thread: ThreadId, capacity: usize) -> bool {
        let place = self.0.iter().position(|(other, _)| *other == thread).unwrap_or(0);
        place == 0 || self.0.iter().take(place + 1).map(|(_, weight)| weight).sum::<usize>() <= capacity
    }
}

/// Every agent probes every member.
fn weight(members: u8) -> usize {
    (usize::from(members) * (usize::from(members) + 1)).div_ceil(4)
}

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Share {
    /// Waits until the machine has room for a cluster of this size.
    pub fn for_members(members: u8) -> Self {
        let (me, mut queue) = (thread::current().id(), queue());
        if queue.0.iter().any(|(other, _)| *other == me) {
            return Self(None);
        }
        queue.0.push_back((me, weight(members)));
        let capacity = WEIGHT_PER_CORE * thread::available_parallelism().map_or(1, usize::from);
        drop(CHANGED.wait_while(queue, |queue| !queue.admits(me, capacity)));
        Self(Some(me))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        queue().0.retain(|(thread, _)| Some(*thread) != self.0);
        CHANGED.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_cluster_runs_alone_and_no_small_one_overtakes_it() {
        let admitted = |sizes: &[u8]| {
            let threads = sizes.iter().map(|size| (thread::spawn(|| ()).thread().id(), weight(*size)));
            let queue = Queue(threads.collect());
            queue.0.iter().filter(|(thread, _)| queue.admits(*thread, 2 * WEIGHT_PER_CORE)).count()
        };
        assert_eq!(admitted(&[3, 3, 3, 3, 1]), 4);
        assert_eq!(admitted(&[3, 5, 3]), 2);
        assert_eq!(admitted(&[3, 7, 1]), 1);
        assert_eq!(admitted(&[7, 1]), 1);
    }
}
