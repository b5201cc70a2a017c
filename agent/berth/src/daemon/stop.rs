//! The order to stop, and what is stopping.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::host::Machine;

/// Without an answer in this time, etcd is left alone: that is the harmless mistake.
const ASK_DEADLINE: Duration = Duration::from_secs(3);

pub enum Stop {
    /// Only the agent, for a restart or an upgrade.
    Agent,
    Host,
}

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn arrive(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

impl Stop {
    pub async fn of(machine: &Machine) -> Self {
        match tokio::time::timeout(ASK_DEADLINE, machine.is_shutting_down()).await {
            Ok(true) => Self::Host,
            _ => Self::Agent,
        }
    }
}
