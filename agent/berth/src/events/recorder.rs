//! Writes an agent's events beside the loop, in order, for as long as S3 makes it try.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use berth_core::model::{FaultKind, InstanceId};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tracing::{info, warn};

use super::{Event, Kind};
use crate::bucket::Bucket;

/// A boot makes about ten.
const QUEUED_MAX: usize = 1000;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);
/// A policy is not mended in seconds.
const SLOWEST_RETRY_IF_DENIED: Duration = Duration::from_mins(5);

/// Clones share the queue.
#[derive(Clone)]
pub struct Recorder {
    instance: InstanceId,
    queue: watch::Sender<Queue>,
    try_now: Arc<Notify>,
}

#[derive(Default)]
struct Queue {
    /// The first stays until it is stored. In a long outage the oldest are kept, since they tell how it began.
    events: VecDeque<Event>,
    lost: u64,
}

impl Recorder {
    /// Makes no call until there is an event.
    pub fn start(bucket: Bucket, instance: InstanceId) -> Self {
        let recorder = Self { instance, queue: watch::Sender::default(), try_now: Arc::default() };
        tokio::spawn(recorder.clone().write(bucket));
        recorder
    }

    /// Never waits.
    pub fn record(&self, event: Event) {
        self.queue.send_modify(|queue| match queue.events.len() {
            ..QUEUED_MAX => queue.events.push_back(self.sign(event)),
            _ => queue.lost += 1,
        });
    }

    /// Returns when all are stored, or when `patience` is over.
    pub async fn flush(&self, patience: Duration) {
        self.try_now.notify_waiters();
        let mut queue = self.queue.subscribe();
        timeout(patience, queue.wait_for(|queue| queue.events.is_empty())).await.ok();
    }

    /// One that is recorded again is stored once all the same.
    pub fn unsent(&self) -> Vec<Event> {
        self.queue.borrow().events.iter().cloned().collect()
    }

    fn sign(&self, event: Event) -> Event {
        Event { instance: Some(self.instance.clone()), ..event }
    }

    async fn write(self, bucket: Bucket) {
        let mut queue = self.queue.subscribe();
        loop {
            let next = queue.borrow_and_update().events.front().cloned();
            let Some(event) = next else {
                queue.changed().await.ok();
                continue;
            };
            self.persist(&bucket, &event).await;
            self.queue.send_modify(|queue| {
                queue.events.pop_front();
                if let lost @ 1.. = std::mem::take(&mut queue.lost) {
                    let message = format!("{lost} events are lost, as too many were waiting for the bucket");
                    queue.events.push_back(self.sign(Event::new(Kind::Agent, message)));
                }
            });
        }
    }

    async fn persist(&self, bucket: &Bucket, event: &Event) {
        let mut pause = FIRST_RETRY;
        loop {
            // Made before the call, so that a flush during one that fails is not missed.
            let hurried = self.try_now.notified();
            let is_first_try = pause == FIRST_RETRY;
            let Err(fault) = bucket.put_event(event).await else {
                if !is_first_try {
                    info!("events are written again");
                }
                return;
            };
            if is_first_try {
                warn!("cannot write events, so they are kept for later: {}", fault.detail);
            }
            timeout(pause.mul_f64(0.5 + fastrand::f64() / 2.0), hurried).await.ok();
            let slowest = if fault.kind == FaultKind::Denied { SLOWEST_RETRY_IF_DENIED } else { SLOWEST_RETRY };
            pause = slowest.min(pause * 2);
        }
    }
}
