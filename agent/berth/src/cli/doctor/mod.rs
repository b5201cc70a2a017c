//! `berth doctor`. It looks once, at everything, and then each check judges what was seen without any I/O.

mod bundle;
mod checks;
mod diagnosis;
mod evidence;
mod fix;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use self::evidence::Evidence;
use super::args::Choice;
use super::output::{say, say_json};
use super::target::Target;

pub(super) const DOCTOR_HELP: &str = "\
Examples:
  berth doctor --cluster prod
  berth doctor --json | jq '.findings[].command'
  berth doctor --bundle support.tar.gz

Exit codes:
  0  Every check ran, and none found anything
  3  Every check ran, and there are warnings
  4  A check found an error
  5  No error was found, but a check could not run";

#[derive(Debug, clap::Args)]
pub(super) struct DoctorArgs {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write a support archive (tar.gz) that holds no key, secret, signed URL or etcd value. FILE must not exist
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

pub(super) async fn run(choice: &Choice, args: &DoctorArgs) -> Result<ExitCode> {
    args.bundle.as_deref().map(bundle::ensure_free).transpose()?;
    let target = Target::connect(choice).await?;
    let evidence = Evidence::gather(&target, choice.profile.clone()).await;
    let diagnosis = checks::run(&evidence);
    if args.json {
        say_json(&diagnosis);
    } else {
        diagnosis.page().iter().for_each(say);
    }
    if let Some(path) = &args.bundle {
        bundle::write(path, &target, choice.config.as_deref(), &evidence, &diagnosis).await?;
    }
    Ok(diagnosis.exit_code())
}
