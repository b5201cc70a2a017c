//! Checks a running cluster, and leaves in the bucket what makes berths join it: its CAs, and then a record.
//!
//! Both are written only if absent, so the command can be cut short or run again at any point.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::{self, Config};
use berth_core::model::{ClusterId, Epoch, Size, Stored, Unknown};
use berth_core::observe::{BucketRecord, Usage, VolumeState};
use berth_core::record::{Adoption, Record, Versions};
use berth_core::step::BucketStep;
use jiff::Timestamp;

use super::args::BeginArgs;
use super::checks::{self, Findings, Shape};
use super::next::Deployment;
use super::progress;
use super::survey::Survey;
use crate::cli::args::Choice;
use crate::cli::cert::stored_authorities;
use crate::cli::consent::{Proposal, Risk};
use crate::cli::deploy::{Place, Search, Settings};
use crate::cli::output::say;
use crate::cli::request::new_id;
use crate::config_file::read_small_file;
use crate::pki::{Authorities, CaFiles, Keys};

const USUAL_SIZE: u8 = 3;

pub async fn begin(choice: &Choice, args: &BeginArgs) -> Result<()> {
    let given = given_authorities(args)?;
    let file = choice.config.as_deref().map(Settings::load).transpose()?;
    let (place, _) = Place::find(choice, file.as_ref(), Search::None).await?;
    let config = agents_config(choice, &place)?;
    let visitor = keys(args, given.as_ref(), &config)?.map(|keys| keys.visitor(Timestamp::now())).transpose()?;
    let survey = Survey::take(&args.endpoints, visitor.as_ref()).await;

    let mut found = Findings::default();
    let stored = stored_record(&place).await?;
    let is_of = |record: &Record, survey: &Survey| record.cluster_id() == Some(survey.cluster_id);
    let earlier = match (&stored, &survey) {
        (BucketRecord::Present { record, .. }, Ok(survey)) if is_of(record, survey) => Some(record),
        _ => None,
    };
    // Once berths have come, they would fail the checks, and the deployment needs no advice.
    if earlier.is_some_and(|record| record.adoption.is_none() || !record.berths.is_empty()) {
        return progress::show(&place.target, false).await;
    }
    if earlier.is_none() {
        check_name(&place, &stored, survey.as_ref().ok().map(|it| it.cluster_id), &mut found).await?;
    }
    let is_in_the_way = earlier.is_none() && matches!(stored, BucketRecord::Present { .. });
    let has_keys = !is_in_the_way && check_keys(&place, given.as_ref(), &mut found).await?;
    let shape = match &survey {
        Ok(survey) => checks::judge(survey, visitor.as_ref(), &mut found).await,
        Err(error) => {
            found.refuse(format!("{error:#}; this machine needs a route to a cluster with quorum, and its CA"));
            None
        }
    };
    for caution in given.iter().flat_map(|cas| cas.cautions(Timestamp::now())) {
        found.warn(format!("{caution}; after the takeover, `berth cert rotate-ca` gives etcd CAs of its own"));
    }
    found.tell()?;
    let (cluster_id, shape) = (survey?.cluster_id, shape.context("no member serves")?);
    let size = args.members.unwrap_or_else(|| size_for(shape.members.len()));

    let missing_keys = given.as_ref().filter(|_| !has_keys);
    if earlier.is_some() && missing_keys.is_none() {
        say(format_args!(
            "The bucket is ready for the takeover of the cluster {cluster_id}, and no berth has come yet."
        ));
    } else {
        let lines = proposal(&place, cluster_id, &shape, size, missing_keys.is_some());
        if let Some(by) = args.consent.obtain(&place.target, &Proposal { risk: Risk::Disruption, lines }).await? {
            place.stage(Vec::new()).await?;
            store(&place, missing_keys, record(&place, cluster_id, &shape, size, by)).await?;
            say(format_args!("The bucket is ready for the takeover of the cluster {cluster_id}."));
        }
    }
    let deployment = Deployment { flags: place.flags(), file: choice.config.as_deref(), config: &config, size };
    deployment.steps(&shape).iter().for_each(say);
    Ok(())
}

fn given_authorities(args: &BeginArgs) -> Result<Option<Authorities>> {
    let Some((cert, key)) = args.ca_cert.as_deref().zip(args.ca_key.as_deref()) else { return Ok(None) };
    let client = CaFiles { cert, key };
    let peer = args.peer_ca_cert.as_deref().zip(args.peer_ca_key.as_deref());
    Authorities::adopt(peer.map_or(client, |(cert, key)| CaFiles { cert, key }), client).map(Some)
}

/// As `berth deploy` would hand it to the agents.
fn agents_config(choice: &Choice, place: &Place) -> Result<Config> {
    let named = format!("cluster = \"{}\"\nbucket = \"{}\"", place.target.cluster, place.bucket);
    let mut files = vec![("the flags".to_owned(), named.into_bytes())];
    if let Some(path) = &choice.config {
        let text = read_small_file(path).with_context(|| format!("cannot read {}", path.display()))?;
        files.push((path.display().to_string(), text));
    }
    Ok(config::read(&files)?)
}

/// `None` for a cluster without TLS.
fn keys(args: &BeginArgs, given: Option<&Authorities>, config: &Config) -> Result<Option<Keys>> {
    let tls = args.endpoints.iter().any(|endpoint| endpoint.tls);
    ensure!(args.endpoints.iter().all(|endpoint| endpoint.tls == tls), "--endpoints has both http and https URLs");
    let keys = match (given, Keys::configured(config)?) {
        (Some(_), Some(_)) => {
            bail!("the config's [tls] names files, which agents prefer; leave those or --ca-cert out")
        }
        (Some(given), None) => Some(given.clone().into()),
        (None, configured) => configured,
    };
    ensure!(keys.is_some() || !tls, "pass the members' CA as --ca-cert and --ca-key, or a --config with [tls] files");
    ensure!(keys.is_none() || tls, "the endpoints are http, so a CA has no use; give https URLs, or leave it out");
    Ok(keys)
}

async fn stored_record(place: &Place) -> Result<BucketRecord> {
    if place.has_bucket {
        Ok(place.target.bucket.record().await?)
    } else {
        Ok(BucketRecord::Absent { has_backups: false })
    }
}

/// No second cluster: whatever is left of another under this name would be taken for this one's.
async fn check_name(place: &Place, stored: &BucketRecord, id: Option<ClusterId>, found: &mut Findings) -> Result<()> {
    let (cluster, url) = (&place.target.cluster, place.target.bucket.url());
    let mut taken = |by: String| {
        found.refuse(format!(
            "{by}; choose another name, or free this one: `berth destroy` if it has a stack, then `berth forget {} \
             --confirm {cluster}`",
            place.flags()
        ));
    };
    match stored {
        // Without an answer from the members, it may well be this very takeover.
        BucketRecord::Present { record, .. } if record.adoption.is_some() && id.is_none() => return Ok(()),
        BucketRecord::Present { record, .. } => {
            taken(match record.cluster_id() {
                Some(other) => format!("{url} has the record of the cluster {other}"),
                None => format!("{url} has the record of a cluster that is being founded"),
            });
            return Ok(());
        }
        BucketRecord::Unreadable(bad) => taken(format!("{url} has a record that cannot be used: {bad}")),
        BucketRecord::Absent { has_backups: true } => taken(format!("{url} has backups of an earlier cluster")),
        BucketRecord::Absent { has_backups: false } => {}
    }
    for volume in place.target.account().volumes(&[]).await? {
        if volume.state != VolumeState::Gone && (volume.from_snapshot || volume.usage.is_some_and(Usage::has_held_data))
        {
            taken(format!("{} has held the data of a cluster named {cluster}", volume.id));
        }
    }
    Ok(())
}

/// Whether the bucket has the given CAs already.
async fn check_keys(place: &Place, given: Option<&Authorities>, found: &mut Findings) -> Result<bool> {
    let stored = if place.has_bucket { place.target.bucket.get_keys().await? } else { None };
    let Some((bytes, _)) = stored else { return Ok(false) };
    let is_alike = Authorities::decode(&bytes).is_ok_and(|stored| given.is_some_and(|given| given.is_alike(&stored)));
    if !is_alike {
        let (url, cluster) = (place.target.bucket.url(), &place.target.cluster);
        let forget = format!("berth forget {} --confirm {cluster}", place.flags());
        found.refuse(format!("{url} has other CAs; pass the same files as before, or set them aside with `{forget}`"));
    }
    Ok(is_alike)
}

fn size_for(members: usize) -> Size {
    let count = u8::try_from(members).unwrap_or(u8::MAX).max(USUAL_SIZE) | 1;
    count.try_into().unwrap_or(Size::LARGEST)
}

fn proposal(place: &Place, id: ClusterId, shape: &Shape, size: Size, copies_keys: bool) -> Vec<String> {
    let (etcd, data) = (shape.etcd, config::format_size(shape.db_bytes));
    let mut lines = vec![format!("The cluster {id} is healthy, on etcd {etcd}, with {data} of data. Its members:")];
    lines.extend(shape.members.iter().map(|member| format!("  {}  {}  {}", member.id, member.name, member.host)));
    lines.extend(place.staging_lines(&[]));
    let url = place.target.bucket.url();
    lines.extend(
        copies_keys.then(|| format!("Copy its CAs to {url}, with their keys. Every volume will have them too.")),
    );
    lines.push(format!("Write a record to {url}, by which berths join that cluster: {size} of them."));
    lines
}

fn record(place: &Place, cluster_id: ClusterId, shape: &Shape, size: Size, by: String) -> Record {
    let epoch = Epoch { number: 1, token: new_id() };
    Record {
        wiring: Some(shape.wiring),
        etcd: Some(Versions::new(shape.etcd)),
        adoption: Some(Adoption { by, at: Timestamp::now(), members: shape.members.clone(), unknown: Unknown::new() }),
        ..Record::bare(place.target.cluster.clone(), new_id().as_str().into(), epoch, cluster_id, size)
    }
}

/// A write that fails may have lost only its reply, or a race with the same command. What is there afterwards decides.
async fn store(place: &Place, authorities: Option<&Authorities>, record: Record) -> Result<()> {
    let (target, again) = (&place.target, "no berth joins yet; run this again");
    if let Some(given) = authorities
        && let Err(fault) = target.bucket.put_keys(given.encode(), None).await
        && !stored_authorities(target).await.is_ok_and(|stored| stored.is_alike(given))
    {
        return Err(fault).context(again);
    }
    let cluster_id = record.cluster_id();
    if let Err(fault) = target.bucket.execute(BucketStep::CreateRecord { record: Arc::new(record) }).await
        && !target.record().await.is_ok_and(|(stored, _)| stored.cluster_id() == cluster_id)
    {
        return Err(fault).context(again);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_berths_tolerate_as_many_failures_as_the_old_members_and_at_least_one() {
        assert_eq!([1, 2, 3, 4, 5, 7, 9, 300].map(|members| size_for(members).count()), [3, 3, 3, 5, 5, 7, 7, 7]);
    }
}
