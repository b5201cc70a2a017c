//! What one run of the agent leaves for the next. It lies in memory, under /run, so no disk can hold the agent up.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use berth_core::model::Stored;
use tracing::warn;

use crate::events::{Event, Recorder};
use crate::host::{Paths, files};

fn path() -> PathBuf {
    Paths::default().run.join("unsent-events")
}

/// Since the host started.
pub fn is_first_run() -> bool {
    File::create_new(Paths::default().run.join("agent-has-run")).is_ok()
}

/// Takes up what the last run could not write.
pub fn resume(recorder: &Recorder) {
    take(&path()).into_iter().for_each(|event| recorder.record(event));
}

pub fn leave(recorder: &Recorder) {
    let unsent = recorder.unsent();
    if !unsent.is_empty()
        && let Err(error) = put(&path(), &unsent)
    {
        warn!("{} events are lost, as they cannot be left in {}: {error}", unsent.len(), path().display());
    }
}

/// An event on each line.
fn put(path: &Path, events: &[Event]) -> std::io::Result<()> {
    let lines: Result<Vec<_>, _> = events.iter().map(serde_json::to_string).collect();
    files::replace(path, lines?.join("\n").as_bytes(), 0o600)
}

fn take(path: &Path) -> Vec<Event> {
    let Ok(text) = fs::read_to_string(path) else { return Vec::new() };
    fs::remove_file(path).ok();
    text.lines().filter_map(|line| Event::decode(line.as_bytes()).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Kind;

    #[test]
    fn what_is_left_is_taken_once() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("unsent-events");
        let events = [Event::new(Kind::Claim, "two\nlines"), Event::new(Kind::Boot, "one")];
        put(&path, &events).unwrap();
        assert_eq!((take(&path), take(&path)), (events.to_vec(), Vec::new()));
    }
}
