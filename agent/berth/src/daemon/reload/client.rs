//! The body of `berth reload-agent`, which is berth.service's `ExecReload`.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::printable;

use super::{Answer, NOT_RELOADED, socket_path};

/// Less than the 90 s that systemd allows.
const DEADLINE: Duration = Duration::from_mins(1);
/// For an agent that another reload has just made start over.
const ABSENCE_MAX: Duration = Duration::from_secs(5);
const RETRY_GAP: Duration = Duration::from_millis(20);

/// Asks until an agent says that it runs with what the files hold.
pub fn reload_agent() -> Result<()> {
    let (began, mut has_connected) = (Instant::now(), false);
    loop {
        let left = DEADLINE.saturating_sub(began.elapsed());
        ensure!(!left.is_zero(), "the agent has not taken the config in time; see `journalctl -u berth`");
        match UnixStream::connect(socket_path()) {
            Ok(mut agent) => {
                has_connected = true;
                agent.set_read_timeout(Some(left))?;
                let mut said = Vec::new();
                match agent.read_to_end(&mut said).ok().and_then(|_| serde_json::from_slice(&said).ok()) {
                    Some(Answer::InEffect) => return Ok(()),
                    Some(Answer::Refused(why)) => {
                        why.lines().for_each(|problem| eprintln!("{}", printable(problem)));
                        bail!(NOT_RELOADED);
                    }
                    None => {}
                }
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!("reloading the agent needs root"),
            Err(error) if !has_connected && began.elapsed() > ABSENCE_MAX => {
                return Err(error).context("no agent that can reload is running; run `systemctl restart berth`");
            }
            Err(_) => {}
        }
        std::thread::sleep(RETRY_GAP);
    }
}
