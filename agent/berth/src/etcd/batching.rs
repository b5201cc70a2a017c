//! Takes a busy watch's messages in batches. etcd sends one for each revision, and being woken for each costs more than
//! all the rest of a backup. They wait in the socket, so etcd sees a watcher that keeps up.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

/// It is also how much later than it came a revision may be dated.
const PAUSE: Duration = Duration::from_millis(25);
/// So many messages within two pauses make a watch busy.
const BUSY_FROM: u32 = 16;
/// This much ends the socket's silence even during a pause.
const BATCH_BYTES: libc::c_int = 256 << 10;

pub struct Batching {
    socket: Socket,
    counted_since: Instant,
    messages: u32,
}

/// Of the channel's present connection, if that is TCP. No other kind can be told to wake its reader less.
#[derive(Clone, Default)]
pub struct Socket(Arc<Mutex<Option<OwnedFd>>>);

impl Socket {
    pub fn set(&self, stream: &TcpStream) -> io::Result<()> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(stream.as_fd().try_clone_to_owned()?);
        Ok(())
    }
}

impl Batching {
    pub fn new() -> Self {
        Self { socket: Socket::default(), counted_since: Instant::now(), messages: 0 }
    }

    pub fn socket(&self) -> Socket {
        self.socket.clone()
    }

    pub fn count_message(&mut self) {
        self.messages = self.messages.saturating_add(1);
    }

    /// For when no message is waiting.
    pub async fn pause_if_busy(&mut self) {
        let is_recent = self.counted_since.elapsed() < PAUSE * 2;
        if is_recent && self.messages < BUSY_FROM {
            return;
        }
        (self.counted_since, self.messages) = (Instant::now(), 0);
        if is_recent {
            let _silence = Silence::begin(self);
            sleep(PAUSE).await;
        }
    }

    /// Should it fail, the agent is only woken more often.
    fn wake_at(&self, bytes: libc::c_int) {
        if let Some(socket) = &*self.socket.0.lock().unwrap_or_else(PoisonError::into_inner) {
            let (value, size) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
            // SAFETY: the descriptor is open, and the pointer is to an int of that size. nix lacks this option.
            unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) };
        }
    }
}

/// When it ends, the kernel tells of what has come meanwhile.
struct Silence<'a>(&'a Batching);

impl<'a> Silence<'a> {
    fn begin(batching: &'a Batching) -> Self {
        batching.wake_at(BATCH_BYTES);
        Self(batching)
    }
}

impl Drop for Silence<'_> {
    fn drop(&mut self) {
        self.0.wake_at(1);
    }
}
