//! A progress bar on standard error. Where that is no terminal, a line now and then.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use berth_core::config::{format_size, printable};
use kdam::BarExt;

use crate::backups::Progress;
use crate::cli::output::note;

const LINE_INTERVAL: Duration = Duration::from_mins(1);

/// Counts bytes, and is wiped when it is dropped.
pub enum Bar {
    Drawn(Box<kdam::Bar>),
    Logged(Lines),
}

pub struct Lines {
    what: String,
    total: u64,
    said: Instant,
}

impl Bar {
    pub fn new(what: &str, total: u64) -> Self {
        if !io::stderr().is_terminal() {
            return Self::Logged(Lines { what: what.to_owned(), total, said: Instant::now() });
        }
        let mut bar = kdam::Bar::new(usize::try_from(total).unwrap_or(usize::MAX));
        (bar.desc, bar.unit, bar.unit_scale, bar.unit_divisor) = (printable(what), "B".to_owned(), true, 1024);
        let _ = bar.refresh();
        Self::Drawn(Box::new(bar))
    }

    pub fn show(&mut self, done: u64) {
        match self {
            Self::Drawn(bar) => drop(bar.update_to(usize::try_from(done).unwrap_or(usize::MAX).min(bar.total))),
            Self::Logged(lines) => lines.due(done, Instant::now()).into_iter().for_each(note),
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if let Self::Drawn(bar) = self {
            let _ = bar.clear();
        }
    }
}

impl Lines {
    fn due(&mut self, done: u64, now: Instant) -> Option<String> {
        (now - self.said >= LINE_INTERVAL).then(|| {
            self.said = now;
            format!("  {}: {} of {}", self.what, format_size(done), format_size(self.total))
        })
    }
}

/// A bar for each stage of making a snapshot from the backups.
#[derive(Default)]
pub struct Stages(Arc<Mutex<Option<(&'static str, Bar)>>>);

impl Stages {
    /// It falls silent when this is dropped.
    pub fn teller(&self) -> impl Fn(Progress) + Send + Sync + use<> {
        let shown = Arc::downgrade(&self.0);
        move |progress| {
            let (what, done, total) = match progress {
                Progress::Downloading { done, total } => ("Downloading", done, total),
                Progress::Folding { done, total } => ("Folding", done, total),
                Progress::Uploading { done, total } => ("Uploading", done, total),
            };
            let Some(shown) = shown.upgrade() else { return };
            let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
            shown.take_if(|(stage, _)| *stage != what);
            shown.get_or_insert_with(|| (what, Bar::new(what, total))).1.show(done);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_a_line_a_minute() {
        let began = Instant::now();
        let mut lines = Lines { what: "Folding".into(), total: 4 << 20, said: began };
        let told = [59, 60, 119, 120].map(|seconds| lines.due(1 << 20, began + Duration::from_secs(seconds)));
        let line = Some("  Folding: 1MiB of 4MiB".to_owned());
        assert_eq!(told, [None, line.clone(), None, line]);
    }
}
