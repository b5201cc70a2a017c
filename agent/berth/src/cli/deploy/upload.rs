//! `berth upload`: stages the files for a stack that somebody else creates.

use anyhow::Result;

use super::args::{AgentChoice, UploadArgs};
use super::etcd;
use super::parameters::{BUCKET, CLUSTER, PREFIX, Parameters};
use super::place::{Place, Search};
use super::settings::Settings;
use super::software::{Agent, Architecture, Upload};
use crate::cli::args::Choice;
use crate::cli::output::{DRY_RUN, note, say, say_json};

pub async fn upload(choice: &Choice, args: &UploadArgs) -> Result<()> {
    let software = &args.software;
    let file = choice.config.as_deref().map(Settings::load).transpose()?;
    let agent = Agent::load(software.agent.as_ref().unwrap_or(&AgentChoice::Own))?;
    let (place, _) = Place::find(choice, file.as_ref(), Search::None).await?;
    let architecture = agent.as_ref().map_or(Architecture::OWN, |agent| agent.architecture);
    let etcd = software.etcd.as_ref().unwrap_or(&etcd::DEFAULT).obtain(&software.etcd_source, architecture);
    let (etcd, template) = (etcd.await?, Upload::template(software.template.unwrap_or_default()));

    let mut values = Parameters::default();
    values.set(CLUSTER, &place.target.cluster);
    values.set(BUCKET, &place.bucket);
    values.set(PREFIX, &place.prefix);
    values.set_agent(agent.as_ref());
    values.set_etcd(etcd.as_ref());
    values.set("TemplateURL", place.target.bucket.https_url(&template.key, &place.target.region));

    let uploads = [agent.map(|agent| agent.upload), etcd.map(|etcd| etcd.upload), Some(template)];
    let uploads = place.missing(uploads.into_iter().flatten()).await?;
    if args.dry_run {
        place.staging_lines(&uploads).iter().for_each(note);
        note(DRY_RUN);
    } else {
        place.stage(uploads).await?;
    }
    if args.json {
        say_json(&values.0);
    } else {
        values.0.iter().for_each(|(name, value)| say(format_args!("{name}={value}")));
    }
    Ok(())
}
