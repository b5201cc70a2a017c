//! Reading the config again, on SIGHUP or for `systemctl reload berth`.
//!
//! The agent takes a changed config by starting over in its own process. So every part of it sees one config for life,
//! and a reload is no case that a restart is not. etcd runs on.

mod client;
mod handover;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_core::config::{self, Config};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info};

pub use self::client::reload_agent;
pub use self::handover::{Handover, inherited};
use crate::config_file;
use crate::host::{Paths, files};

const ACCEPT_RETRY: Duration = Duration::from_secs(1);
const NOT_RELOADED: &str = "the agent goes on with the config that it has";

/// To connect is to ask. A changed config gets no answer: the connection ends when the agent starts over.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    InEffect,
    /// With a problem on each line.
    Refused(String),
}

fn socket_path() -> PathBuf {
    Paths::default().run.join("reload")
}

pub struct Reloads {
    path: PathBuf,
    running: Arc<Config>,
    hangups: Signal,
    socket: UnixListener,
    /// A SIGHUP that came while the agent started over is lost.
    may_have_missed: bool,
}

impl Reloads {
    /// For the agent that has the host's lock.
    pub fn listen(path: &Path, running: Arc<Config>) -> Result<Self> {
        let hangups = signal(SignalKind::hangup()).context("cannot catch SIGHUP")?;
        let place = socket_path();
        let bind = || {
            files::if_present(fs::remove_file(&place))?;
            let socket = UnixListener::bind(&place)?;
            fs::set_permissions(&place, Permissions::from_mode(0o600)).map(|()| socket)
        };
        let socket = bind().with_context(|| format!("cannot listen at {}", place.display()))?;
        Ok(Self { path: path.to_owned(), running, hangups, socket, may_have_missed: handover::has_started_over() })
    }

    /// Answers each request, until one brings a changed config that can be applied.
    pub async fn changed(&mut self) -> Handover {
        loop {
            let asker = self.request().await;
            let (path, running) = (self.path.clone(), self.running.clone());
            let verdict = tokio::task::spawn_blocking(move || prepare(&path, &running)).await;
            let answer = match verdict.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(Some(handover)) => {
                    info!("the config has changed, so the agent starts over; etcd is left as it is");
                    return handover.ending(asker);
                }
                Ok(None) => Answer::InEffect,
                Err(error) => Answer::Refused(format!("{error:#}")),
            };
            match (asker, answer) {
                // One that has gone needs no answer.
                (Some(mut asker), it) => drop(asker.write_all(&serde_json::to_vec(&it).unwrap_or_default()).await),
                (None, Answer::InEffect) => info!("the config in {} is in effect", self.path.display()),
                (None, Answer::Refused(why)) => why.lines().chain([NOT_RELOADED]).for_each(|line| error!("{line}")),
            }
        }
    }

    async fn request(&mut self) -> Option<UnixStream> {
        while !std::mem::take(&mut self.may_have_missed) {
            tokio::select! {
                _ = self.hangups.recv() => break,
                accepted = self.socket.accept() => match accepted {
                    Ok((asker, _)) => return Some(asker),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                },
            }
        }
        None
    }
}

/// `None` if the files say what the agent runs with.
fn prepare(path: &Path, running: &Config) -> Result<Option<Handover>> {
    let files = config_file::gather(path)?;
    let next = config::read(&files)?;
    if let keys @ [_, ..] = &fixed_keys_changed(running, &next)[..] {
        bail!(
            "a reload cannot change {}, by which the member and its cluster are found; put the old value back, or \
             run `systemctl restart berth` if that was the wrong one",
            keys.join(" or ")
        );
    }
    (next != *running).then(|| Handover::leave(&files)).transpose()
}

fn fixed_keys_changed(old: &Config, new: &Config) -> Vec<&'static str> {
    let keys = [
        ("cluster", old.cluster != new.cluster),
        ("bucket", old.bucket != new.bucket),
        ("prefix", old.prefix != new.prefix),
        ("address.kind", old.address.kind != new.address.kind),
        ("etcd.client_port", old.etcd.client_port != new.etcd.client_port),
        ("etcd.peer_port", old.etcd.peer_port != new.etcd.peer_port),
        ("tls.enabled", old.tls.enabled != new.tls.enabled),
    ];
    keys.into_iter().filter_map(|(key, has_changed)| has_changed.then_some(key)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_cannot_change_is_named() {
        let directory = tempfile::tempdir().unwrap();
        let (path, least) = (directory.path().join("config.toml"), "cluster = 'prod'\nbucket = 'one'\n");
        let running = Config::new("prod".parse().unwrap(), "one");
        let reload = |text: &str| {
            fs::write(&path, text).unwrap();
            prepare(&path, &running).map(|handover| handover.is_some()).map_err(|error| error.to_string())
        };
        assert_eq!(reload(&format!("{least}# Only a comment.\n")), Ok(false));
        let refusal = reload("cluster = 'test'\nbucket = 'two'\n").unwrap_err();
        assert!(refusal.contains("cannot change cluster or bucket,"), "{refusal}");
        for (key, value) in [
            ("prefix", "'a/'"),
            ("address.kind", "'eip'"),
            ("etcd.client_port", "3379"),
            ("etcd.peer_port", "3380"),
            ("tls.enabled", "false"),
        ] {
            let refusal = reload(&format!("{least}{key} = {value}\n")).unwrap_err();
            assert!(refusal.contains(&format!("cannot change {key},")), "{refusal}");
        }
    }
}
