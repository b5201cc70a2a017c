//! A progress bar on standard error, if that is a terminal.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, PoisonError};

use kdam::BarExt;

use crate::backups::Progress;

/// Counts bytes, and is wiped when it is dropped.
pub struct Bar(Option<kdam::Bar>);

impl Bar {
    pub fn new(what: &str, total: u64) -> Self {
        let bar = || {
            let mut bar = kdam::Bar::new(usize::try_from(total).unwrap_or(usize::MAX));
            (bar.desc, bar.unit, bar.unit_scale, bar.unit_divisor) = (what.to_owned(), "B".to_owned(), true, 1024);
            let _ = bar.refresh();
            bar
        };
        Self(io::stderr().is_terminal().then(bar))
    }

    pub fn show(&mut self, done: u64) {
        if let Some(bar) = &mut self.0 {
            let _ = bar.update_to(usize::try_from(done).unwrap_or(usize::MAX).min(bar.total));
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        let _ = self.0.as_mut().map(BarExt::clear);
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
