//! Takes a watch's messages in batches. etcd sends one for each revision, and being woken for each costs more than all
//! the rest of a backup. They wait in the socket, so etcd sees a watcher that keeps up.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, Shutdown, recv, send, shutdown};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

/// Less than a unix socket holds, so that etcd need not queue the rest.
const BATCH_BYTES: u32 = 64 << 10;
/// It is also how much later than it came a revision may be dated.
const LONGEST_PAUSE: Duration = Duration::from_millis(25);
/// Tokio's timers are no finer.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// A socket that pauses whenever it has been read empty.
pub struct Batched {
    /// Wakes the writer only.
    socket: AsyncFd<OwnedFd>,
    wait: Wait,
    batch_bytes: usize,
    batch_began: Instant,
}

enum Wait {
    /// Not until the socket is empty.
    None,
    /// The kernel has nobody to wake meanwhile.
    Pause(Pin<Box<Sleep>>),
    Input(AsyncFd<OwnedFd>),
}

/// As long as a full batch would take to come at this one's rate.
fn pause_after(bytes: usize, took: Duration) -> Option<Duration> {
    let pause = took.saturating_mul(BATCH_BYTES).checked_div(bytes.try_into().ok()?)?;
    (pause >= SHORTEST_PAUSE).then(|| pause.min(LONGEST_PAUSE))
}

fn register(socket: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: it owns the descriptor, and nothing here takes that out or replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl Batched {
    /// The socket must not block.
    pub fn new(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let socket = register(socket.into(), Interest::WRITABLE)?;
        Ok(Self { socket, wait: Wait::None, batch_bytes: 0, batch_began: Instant::now() })
    }

    fn end_batch(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.batch_bytes);
        let took = (bytes > 0).then(|| std::mem::replace(&mut self.batch_began, Instant::now()).elapsed());
        if let Some(pause) = took.and_then(|took| pause_after(bytes, took)) {
            self.wait = Wait::Pause(Box::pin(sleep(pause)));
        } else if !matches!(self.wait, Wait::Input(_)) {
            self.wait = Wait::Input(register(self.socket.get_ref().try_clone()?, Interest::READABLE)?);
        }
        Ok(())
    }
}

impl AsyncRead for Batched {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        loop {
            let input = match &mut this.wait {
                Wait::None => None,
                Wait::Pause(pause) => {
                    ready!(pause.as_mut().poll(context));
                    None
                }
                Wait::Input(input) => Some(ready!(input.poll_read_ready(context))?),
            };
            match recv(this.socket.as_raw_fd(), buffer.initialize_unfilled(), MsgFlags::empty()) {
                Err(Errno::EAGAIN) => {
                    if let Some(mut input) = input {
                        input.clear_ready();
                    }
                    this.end_batch()?;
                }
                read => {
                    let count = read?;
                    buffer.advance(count);
                    this.batch_bytes += count;
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }
}

impl AsyncWrite for Batched {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut room = ready!(self.socket.poll_write_ready(context))?;
            if let Ok(written) = room.try_io(|socket| Ok(send(socket.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)?)) {
                return Poll::Ready(written);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(shutdown(self.socket.as_raw_fd(), Shutdown::Write).map_err(Into::into))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    fn pair() -> (Batched, tokio::net::UnixStream) {
        let (ours, theirs) = tokio::net::UnixStream::pair().unwrap();
        (Batched::new(ours.into_std().unwrap()).unwrap(), theirs)
    }

    #[tokio::test]
    async fn more_than_the_socket_holds_passes_both_ways_to_its_end() {
        let (ours, mut theirs) = pair();
        let ((mut reader, mut writer), (mut from, mut to)) = (tokio::io::split(ours), theirs.split());
        let (sent, mut echoed) = (Vec::from_iter((0..3_000_000_u32).map(|number| (number % 251) as u8)), Vec::new());
        let send = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
        let echo = async { tokio::io::copy(&mut from, &mut to).await.and(to.shutdown().await) };
        tokio::try_join!(send, echo, reader.read_to_end(&mut echoed)).unwrap();
        assert!(echoed == sent);
    }

    #[test]
    fn the_faster_the_bytes_come_the_shorter_is_the_pause() {
        let pause = |kib: usize, millis| pause_after(kib << 10, Duration::from_millis(millis)).map(|it| it.as_millis());
        assert_eq!(
            [pause(1, 9000), pause(64, 20), pause(128, 20), pause(200, 3)],
            [Some(25), Some(20), Some(10), None]
        );
    }

    #[tokio::test]
    async fn a_pause_follows_a_batch_and_not_silence() {
        let (mut ours, mut theirs) = pair();
        assert!(ours.read_u8().now_or_never().is_none());
        assert!(matches!(ours.wait, Wait::Input(_)));

        theirs.write_u8(7).await.unwrap();
        assert_eq!(ours.read_u8().await.unwrap(), 7);
        assert!(ours.read_u8().now_or_never().is_none());
        assert!(matches!(ours.wait, Wait::Pause(_)));
    }
}
