//! `berth cert issue`.

use anyhow::{Context, Result, ensure};
use berth_core::config::format_duration;
use berth_core::model::Stored;
use jiff::Timestamp;

use super::args::{Choice, Issue};
use super::output::{DRY_RUN, note, say};
use super::target::Target;
use crate::events::{Event, Kind};
use crate::pki::{Authorities, ClientPaths, ClientRequest, Keys};

pub(super) async fn issue(choice: &Choice, issue: Issue) -> Result<()> {
    let authorities = match own_authorities(choice)? {
        Some(authorities) => authorities,
        None => stored_authorities(&Target::connect(choice).await?).await?,
    };
    let request = ClientRequest {
        name: issue.name,
        lifetime: issue.lifetime.unwrap_or(ClientRequest::DEFAULT_LIFETIME),
        allow_root: issue.allow_root,
        for_gateway: issue.for_gateway,
    };
    if issue.dry_run {
        request.ensure_allowed()?;
        let (name, lifetime) = (&request.name, format_duration(request.lifetime));
        say(format_args!("Issue a certificate for {name}, valid for up to {lifetime}, and write or replace:"));
        list_files(&ClientPaths::new(&issue.out, name));
        say(DRY_RUN);
        return Ok(());
    }
    let files = authorities.issue_client(&request, &issue.out, Timestamp::now())?;
    say(format_args!("Issued a certificate for {}, valid until {:.0}.", request.name, files.expires));
    list_files(&ClientPaths::new(&issue.out, &request.name));
    // The files work without the note, and your own CAs need no AWS.
    let list = async || {
        let target = Target::connect(choice).await?;
        target.bucket.put_issued(&files.note).await?;
        let message = format!("issued a certificate for {}, valid until {:.0}", request.name, files.expires);
        target.record_event(Event::new(Kind::Certificate, message)).await;
        anyhow::Ok(())
    };
    if !issue.unlisted
        && let Err(error) = list().await
    {
        note(format_args!("warning: `berth status` will not know when this certificate expires: {error:#}"));
    }
    Ok(())
}

pub(super) fn list_files(files: &ClientPaths) {
    for (what, path) in [("CA", &files.ca), ("certificate", &files.cert), ("key", &files.key)] {
        say(format_args!("  {what:<12} {}", path.display()));
    }
}

pub(super) fn own_authorities(choice: &Choice) -> Result<Option<Authorities>> {
    let Some(config) = choice.load_config()? else { return Ok(None) };
    // An instance's own file says nothing of another cluster.
    if choice.config.is_none() && choice.cluster.as_ref().is_some_and(|cluster| *cluster != config.cluster) {
        return Ok(None);
    }
    ensure!(config.tls.enabled, "`tls.enabled` is false, so clients need no certificate");
    let Some(keys) = Keys::configured(&config)? else { return Ok(None) };
    let authorities = keys.authorities().cloned();
    authorities.map(Some).context("the config has ready certificates and no CA key; ask the CA that issued them")
}

pub(super) async fn stored_authorities(target: &Target) -> Result<Authorities> {
    let url = target.bucket.url();
    let (bytes, _) = target.bucket.get_keys().await?.with_context(|| {
        format!(
            "{url} has no CAs: the cluster is not founded yet, runs without TLS, or uses your own CAs, which only \
             its config file names; pass that file with --config to issue from them"
        )
    })?;
    Authorities::decode(&bytes).with_context(|| format!("cannot use the CAs in {url}"))
}
