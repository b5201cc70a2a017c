//! etcd as a tool: its programs at work on files that are no running member's.
//!
//! Every program dies with this process, and is killed when its future or its handle is dropped. Nothing here blocks
//! the runtime, even on a disk that hangs, and nothing has a deadline, since the work grows with the data: the caller
//! sets one. No error holds a key or a value.

mod identity;
mod limits;
mod process;
mod release;
mod server;
mod snapshot;

use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::limits::{Limits, yield_to_others};
pub use self::process::{Cause, Failed};
pub use self::release::Release;
pub use self::server::{Scratch, Start};
pub use self::snapshot::{NewMember, Restore};
use crate::host::Owner;

/// One version's programs, and how to run them.
#[derive(Clone, Debug)]
pub struct Programs {
    /// Holds `etcd`, and `etcdutl` or `etcdctl`.
    pub directory: PathBuf,
    /// Whom they run as, if not as this process. The files that they are given become this user's, who must be able to
    /// enter the directories above.
    pub owner: Option<Owner>,
    pub limits: Option<Limits>,
}

/// Runs `job` on a thread of its own, which may be left behind: the runtime would wait for its blocking pool.
pub async fn on_thread<T: Send + 'static>(job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().name("scratch".into()).spawn(move || drop(sender.send(job())));
    thread.context("starting a thread")?;
    receiver.await.context("its thread panicked")?
}

impl Programs {
    /// Hands a file or a tree to the owner, and gives a path to it that another process can follow.
    async fn hand_over(&self, path: PathBuf) -> Result<PathBuf> {
        let owner = self.owner;
        on_thread(move || {
            let real = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
            if let Some(owner) = owner {
                owner.adopt(&real).with_context(|| format!("changing the owner of {}", real.display()))?;
            }
            Ok(real)
        })
        .await
    }
}
