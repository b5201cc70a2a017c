//! Joins `berth_backup`, which blocks, to S3, which must not wait for it. Each job has a thread of its own, since a
//! runtime waits for its blocking pool and a disk may hang.

use std::io::{self, Read};

use berth_core::model::{Fault, FaultKind};
use prost::bytes::{Buf, Bytes};
use tokio::sync::{mpsc, oneshot};

use super::StoreError;
use crate::bucket::Download;

const PIECES_IN_FLIGHT: usize = 8;
const LOWEST_PRIORITY: i32 = 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Priority {
    Usual,
    Low,
}

/// The job starts at once.
pub(super) fn spawn<T: Send + 'static>(
    priority: Priority,
    job: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> impl Future<Output = Result<T, StoreError>> {
    let (sender, receiver) = oneshot::channel();
    let thread = std::thread::Builder::new().name("backup".into()).spawn(move || {
        if priority == Priority::Low {
            // SAFETY: it takes no pointer. On Linux it concerns the calling thread alone.
            unsafe { libc::nice(LOWEST_PRIORITY) };
        }
        drop(sender.send(job()));
    });
    async move {
        let failed = |cause: String| Fault::new(FaultKind::Host, "a thread for the backups", cause);
        thread.map_err(|error| failed(error.to_string()))?;
        receiver.await.map_err(|_| failed("a bug in Berth, which the log names".to_owned()))?
    }
}

/// Has `job` read the download. One that breaks off is a fault, whatever the job made of its early end.
pub(super) async fn read_on_thread<T: Send + 'static>(
    priority: Priority,
    mut download: Download,
    count: impl Fn(u64),
    job: impl FnOnce(Incoming) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let (sender, pieces) = mpsc::channel(PIECES_IN_FLIGHT);
    let result = spawn(priority, move || job(Incoming { pieces, piece: Bytes::new() }));
    while let Some(piece) = download.next().await? {
        count(piece.len() as u64);
        if sender.send(piece).await.is_err() {
            break;
        }
    }
    drop(sender);
    result.await
}

pub(super) struct Incoming {
    pieces: mpsc::Receiver<Bytes>,
    piece: Bytes,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let Some(piece) = self.pieces.blocking_recv() else { return Ok(0) };
            self.piece = piece;
        }
        let count = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
