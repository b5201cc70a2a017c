//! A switch of epoch for `berth upgrade`, which has shown it and obtained consent. It loses no write.

use anyhow::Result;
use berth_core::etcd::EtcdVersion;
use berth_core::record::{Goal, Record, Recovery, Request};

use super::{file, outcome, request_for};
use crate::cli::args::Filing;
use crate::cli::target::Target;

/// Files it, unless another epoch has opened since `shown`, and follows it.
pub async fn file_switch(
    target: &Target,
    filing: &Filing,
    shown: &Record,
    by: String,
    etcd: EtcdVersion,
) -> Result<()> {
    let request = request_for(Recovery::new(Goal::Switch { etcd }, Vec::new()), by);
    file(target, shown, &request).await?;
    follow_switch(target, filing, &request).await
}

/// Returns once the members serve the new epoch, or at once for `--no-wait` and `--dry-run`.
pub async fn follow_switch(target: &Target, filing: &Filing, request: &Request) -> Result<()> {
    outcome::follow(target, filing, request).await
}
