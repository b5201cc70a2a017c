//! The agent's metrics and health checks, on a port of their own. An answer is made from values that are at hand, so
//! it comes at once whatever hangs, and no request reaches the loop.

mod exposition;
mod lookups;
mod server;
mod table;
#[cfg(test)]
mod tests;
mod vitals;

use std::sync::Arc;

use tokio::sync::watch;

use self::exposition::Scrape;
use self::lookups::Findings;
pub use self::lookups::Lookups;
pub use self::vitals::{Meter, Vitals};

pub struct Exporter {
    vitals: watch::Receiver<Option<Vitals>>,
    findings: watch::Sender<Findings>,
    scraped: watch::Sender<()>,
}

impl Exporter {
    /// Serves `port`, if there is one, for the rest of this run.
    pub fn start(port: Option<u16>, vitals: watch::Receiver<Option<Vitals>>) -> Arc<Self> {
        let exporter = Arc::new(Self { vitals, findings: Default::default(), scraped: Default::default() });
        if let Some(port) = port {
            let exporter = exporter.clone();
            tokio::spawn(async move { server::serve(server::listen(port).await, exporter).await });
        }
        exporter
    }

    fn vitals(&self) -> Option<Vitals> {
        self.vitals.borrow().clone()
    }

    fn scrape(&self) -> Scrape {
        self.scraped.send_replace(());
        Scrape { vitals: self.vitals(), findings: self.findings.borrow().clone(), calls: crate::aws::calls() }
    }

    /// Why a health check fails. Anyone who reaches the port may ask, so it gives a reason's code and not its message.
    fn objection(&self, must_serve: bool) -> Option<String> {
        match self.vitals() {
            None => must_serve.then(|| "starting".to_owned()),
            Some(vitals) if !vitals.is_live() => Some("the agent's loop has stopped".to_owned()),
            Some(vitals) if !must_serve || vitals.is_serving() => None,
            Some(vitals) => Some(match &vitals.report.waiting {
                Some(reason) => format!("{}: {}", vitals.phase(), reason.code),
                None => vitals.phase().to_owned(),
            }),
        }
    }
}
