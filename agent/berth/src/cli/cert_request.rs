//! `berth cert request`: gets a client's certificate by a signing request, if it needs one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::{format_duration, parse_duration};
use berth_core::model::FaultKind;
use clap::Args;
use jiff::Timestamp;
use nix::unistd::{Group, gethostname};
use tokio::time::{Instant, sleep};

use super::output::{DRY_RUN, note, say};
use super::status::POLL;
use super::target::Target;
use crate::bucket::RequestPath;
use crate::pki::{ClientDir, ClientName, ClientPaths, Decision};

/// Where berth-client@NAME.service keeps a client's files, in the folder NAME.
const CLIENTS_DIR: &str = "/etc/berth/clients";
const HOST_NAME_LENGTH_MAX: usize = 48;
const SLOWEST_POLL: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
pub(super) struct CertRequest {
    /// The client's user name in etcd
    name: ClientName,
    /// Where the files are kept [default: /etc/berth/clients/NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A group that may read the key
    #[arg(long, env = "BERTH_KEY_GROUP")]
    group: Option<String>,
    /// A shell command to run after ca.crt has changed. Later runs repeat it until it succeeds
    #[arg(long, env = "BERTH_ON_NEW_CA", value_name = "COMMAND")]
    on_new_ca: Option<String>,
    /// Ask even if the present certificate is good
    #[arg(long)]
    force: bool,
    /// How long to wait for the answer
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "2m")]
    wait: Duration,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn default_directory(name: &ClientName) -> PathBuf {
    Path::new(CLIENTS_DIR).join(name.to_string())
}

pub(super) async fn request(target: &Target, wish: CertRequest) -> Result<()> {
    let name = &wish.name;
    let group = wish.group.as_deref().filter(|group| !group.is_empty()).map(group_id).transpose()?;
    let directory = wish.out.clone().unwrap_or_else(|| default_directory(name));
    // A file, so that neither a crash nor a failure of the command loses the news.
    let untold = directory.join(format!(".{name}.new-ca"));
    if wish.dry_run {
        return foretell(target, &wish, &directory, untold.exists()).await;
    }

    let files = ClientDir::open(&directory, name, group)?;
    match files.check(target.bucket.trust().await?.as_ref(), Timestamp::now()) {
        Ok(expires) if !wish.force => say(format_args!("The certificate for {name} is good until {expires:.0}.")),
        state => {
            let why = state.err().map(|need| format!(", as {need}")).unwrap_or_default();
            note(format_args!("Asking for a certificate for {name}{why}."));
            let path = RequestPath::new(name, &format!("{}-{}", host_name(), files.key_id()));
            let (certificate, ca) = match ask(target, &path, files.signing_request()?.as_bytes(), wish.wait).await? {
                Decision::Signed { certificate, ca } => (certificate, ca),
                Decision::Refused { cause } => bail!("the request was refused: {cause}"),
            };
            if wish.on_new_ca.is_some() && files.has_other_ca(&ca) {
                fs::write(&untold, "").with_context(|| format!("cannot write {untold:?}"))?;
            }
            let expires = files.install(&certificate, &ca, Timestamp::now())?;
            say(format_args!("Got a certificate for {name}, valid until {expires:.0}."));
            super::cert::list_files(&files.paths);
        }
    }
    if let Some(command) = wish.on_new_ca.filter(|_| untold.exists()) {
        let status = Command::new("/bin/sh").args(["-c", &command]).status().context("cannot run /bin/sh")?;
        ensure!(status.success(), "the command for a new CA ended with {status}; the next run tries it again");
        fs::remove_file(&untold).with_context(|| format!("cannot remove {untold:?}"))?;
    }
    Ok(())
}

async fn foretell(target: &Target, wish: &CertRequest, directory: &Path, has_untold_ca: bool) -> Result<()> {
    let (name, trust) = (&wish.name, target.bucket.trust().await?);
    let paths = ClientPaths::new(directory, name);
    // Opening the directory would make a key.
    let files = paths.key.exists().then(|| ClientDir::open(directory, name, None)).transpose()?;
    match files.map(|files| files.check(trust.as_ref(), Timestamp::now())) {
        Some(Ok(expires)) if !wish.force => say(format_args!("The certificate for {name} is good until {expires:.0}.")),
        state => {
            let why = state.map_or(Some(", with a new key".to_owned()), |it| Some(format!(", as {}", it.err()?)));
            say(format_args!("Ask for a certificate for {name}{}.", why.unwrap_or_default()));
            super::cert::list_files(&paths);
        }
    }
    if let Some(command) = wish.on_new_ca.as_ref().filter(|_| has_untold_ca) {
        say(format_args!("Run the command for a new CA: {command}"));
    }
    say(DRY_RUN);
    Ok(())
}

async fn ask(target: &Target, path: &RequestPath, request: &[u8], wait: Duration) -> Result<Decision> {
    target.bucket.put_request(path, request).await?;
    let began = Instant::now();
    loop {
        sleep((began.elapsed() / 8).clamp(POLL, SLOWEST_POLL).min(wait.saturating_sub(began.elapsed()))).await;
        let is_late = began.elapsed() >= wait;
        match target.bucket.answer(path).await {
            Ok(Some(answer)) if answer.is_to(request) => return Ok(answer.decision),
            Err(fault) if is_late || matches!(fault.kind, FaultKind::Denied | FaultKind::Refused) => {
                return Err(fault.into());
            }
            _ => ensure!(
                !is_late,
                "no agent answered at {} within {}; the leader's agent signs, so check the cluster's name, the \
                 prefix and `berth status`",
                target.bucket.url(),
                format_duration(wait)
            ),
        }
    }
}

fn group_id(name: &str) -> Result<u32> {
    let found = Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw());
    found.or_else(|| name.parse().ok()).with_context(|| format!("this host has no group {name:?}"))
}

/// Only so that a person can tell the clients apart in the status.
fn host_name() -> String {
    let full = gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let label = full.chars().take_while(|it| it.is_ascii_alphanumeric() || *it == '-').take(HOST_NAME_LENGTH_MAX);
    Some(String::from_iter(label)).filter(|label| !label.is_empty()).unwrap_or_else(|| "host".to_owned())
}
