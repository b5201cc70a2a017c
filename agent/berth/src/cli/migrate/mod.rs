//! `berth migrate`: takes over a running etcd that another tool made.
//!
//! The command only checks that cluster and writes a record that names it. Berths then join it as they would join their
//! own, and its old members stay until `finish`.

mod abort;
mod args;
mod begin;
mod checks;
mod dial;
mod finish;
mod next;
mod progress;
mod survey;

use anyhow::Result;

use self::args::Step;
pub(super) use self::args::{MIGRATE_HELP, MigrateCommand};
use super::args::Choice;
use super::target::Target;

pub(super) async fn run(choice: &Choice, command: MigrateCommand) -> Result<()> {
    let target = async || Target::connect(choice).await;
    match &command.step {
        Some(Step::Finish { old_members_are_gone: true, risky }) => {
            finish::give_up_old_members(&target().await?, &risky.filing.consent).await
        }
        Some(Step::Finish { risky, .. }) => finish::finish(&target().await?, risky).await,
        Some(Step::Abort(consent)) => abort::abort(choice, &target().await?, consent).await,
        None if command.begin.endpoints.is_empty() => progress::show(&target().await?, command.json).await,
        None => begin::begin(choice, &command.begin).await,
    }
}
