//! The flags of `deploy`, `upload` and `destroy`.

use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;

use berth_core::etcd::EtcdVersion;
use berth_core::model::Size;
use clap::Args;

use super::checks::Check;
use super::template::Layout;
use crate::cli::args::Consent;
use crate::cli::backup::Precaution;
use crate::cli::recover::Source;

const UPSTREAM: &str = "https://github.com/etcd-io/etcd/releases/download";

pub const DEPLOY_HELP: &str = "\
Examples:
  berth deploy --cluster prod --subnets subnet-0a,subnet-0b,subnet-0c
  berth deploy --cluster prod --instance-type m6i.xlarge --dry-run
  berth deploy --cluster prod --ami latest --agent self --yes
  berth deploy --cluster prod --etcd-version 3.5
  berth deploy --cluster prod --set etcd.quota=4GiB --set volume.size=50GiB

The defaults apply to a new cluster. An existing one keeps all that you leave out.";

#[derive(Debug, Args)]
#[command(next_help_heading = "The cluster")]
pub struct DeployArgs {
    /// The subnets of etcd-0, etcd-1 and so on, used in turn. Give three, in three zones
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    pub subnets: Vec<String>,
    /// 1, 3, 5 or 7 [default: 3]
    #[arg(long, value_name = "N")]
    pub members: Option<Size>,
    /// [default: m6i.large, or m7g.large for an arm64 agent]
    #[arg(long, value_name = "TYPE")]
    pub instance_type: Option<String>,
    /// An image's ID, or `latest` for the newest Amazon Linux 2023 [default: latest]
    #[arg(long, value_name = "ID")]
    pub ami: Option<String>,
    /// What follows a member from instance to instance [default: eni]
    #[arg(long, value_name = "KIND", value_parser = ["eni", "eip", "dns"])]
    pub address: Option<String>,
    /// Name the members etcd-0.DOMAIN and so on
    #[arg(long)]
    pub domain: Option<String>,
    /// The Route 53 zone for those names
    #[arg(long, value_name = "ID")]
    pub hosted_zone: Option<String>,
    /// Tag the stack, and with it the instances
    #[arg(long, value_name = "KEY=VALUE", value_parser = tag)]
    pub tag: Vec<(String, String)>,
    /// Remove a tag
    #[arg(long, value_name = "KEY")]
    pub untag: Vec<String>,
    /// Set any other parameter of the template, such as VolumeSize=50
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub parameter: Vec<(String, String)>,
    /// Change one key of the agents' config and keep the rest, such as etcd.quota=4GiB
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Remove one key of that config
    #[arg(long, value_name = "KEY")]
    pub unset: Vec<String>,
    /// Start a new cluster from a snapshot, a db file, or a kops or Gardener backup; a path or s3://...
    #[arg(long, value_name = "SOURCE")]
    pub from: Option<Source>,
    /// Take a Gardener chain only up to this revision
    #[arg(long, value_name = "N", requires = "from")]
    pub to_revision: Option<i64>,
    #[command(flatten)]
    pub stack: StackArg,
    #[command(flatten)]
    pub software: SoftwareArgs,
    /// Change etcd's version with no proven backup and no rehearsal
    #[arg(long, help_heading = "Options")]
    pub no_rehearsal: bool,
    /// Let a sole member be down while it is replaced, and add no members for that time
    #[arg(long, help_heading = "Options")]
    pub no_borrow: bool,
    /// Go on although this check fails
    #[arg(long, value_name = "CHECK", value_delimiter = ',', help_heading = "Options")]
    pub ignore: Vec<Check>,
    /// Return once CloudFormation has begun, and not when it is done
    #[arg(long, help_heading = "Options")]
    pub no_wait: bool,
    #[command(flatten, next_help_heading = "Options")]
    pub precaution: Precaution,
    #[command(flatten, next_help_heading = "Options")]
    pub consent: Consent,
}

#[derive(Debug, Args)]
pub struct StackArg {
    /// The stack's name [default: the one that has the cluster's groups, or berth-CLUSTER]
    #[arg(long = "stack", id = "stack", value_name = "NAME", value_parser = stack_name)]
    pub name: Option<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Software")]
pub struct SoftwareArgs {
    /// A berth binary, `self` for this one, or `image` for the image's own [default: self]
    #[arg(long, value_name = "FILE", value_parser = agent)]
    pub agent: Option<AgentChoice>,
    /// A release such as 3.5 or 3.5.30; a .tar.gz, a binary or its folder; or `image`. A change upgrades [default: 3.5]
    #[arg(long, visible_alias = "etcd-version", value_name = "VERSION|FILE", value_parser = etcd)]
    pub etcd: Option<EtcdChoice>,
    #[command(flatten)]
    pub etcd_source: EtcdSource,
    /// Use this release's template of this layout [default: cluster]
    #[arg(long, value_name = "LAYOUT")]
    pub template: Option<Layout>,
}

#[derive(Clone, Debug, Args)]
pub struct EtcdSource {
    /// Where releases come from: a mirror of etcd's downloads, or a folder that holds VERSION/etcd
    #[arg(long = "etcd-source", id = "etcd_source", value_name = "URL|DIR", default_value = UPSTREAM)]
    #[arg(env = "BERTH_ETCD_SOURCE", hide_env_values = true)]
    pub place: String,
}

#[derive(Debug, Args)]
pub struct UploadArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub software: SoftwareArgs,
}

#[derive(Debug, Args)]
pub struct DestroyArgs {
    /// Also delete the cluster's volumes, and its record, CAs and backups in the bucket
    #[arg(long)]
    pub delete_data: bool,
    #[command(flatten)]
    pub precaution: Precaution,
    #[command(flatten)]
    pub stack: StackArg,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AgentChoice {
    Own,
    Image,
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub enum EtcdChoice {
    Image,
    Named(EtcdArg),
}

/// An etcd that can be put in the bucket.
#[derive(Clone, Debug, PartialEq)]
pub enum EtcdArg {
    Release(Release),
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// The newest of this major and minor version.
    Series(u32, u32),
    Exact(EtcdVersion),
}

fn agent(text: &str) -> Result<AgentChoice, Infallible> {
    Ok(match text {
        "self" => AgentChoice::Own,
        "image" => AgentChoice::Image,
        path => AgentChoice::File(path.into()),
    })
}

fn etcd(text: &str) -> Result<EtcdChoice, Infallible> {
    if text == "image" { Ok(EtcdChoice::Image) } else { text.parse().map(EtcdChoice::Named) }
}

impl FromStr for EtcdArg {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let series = || {
            let (major, minor) = text.trim_start_matches('v').split_once('.')?;
            Some(Release::Series(major.parse().ok()?, minor.parse().ok()?))
        };
        let release = text.parse().ok().map(Release::Exact).or_else(series);
        Ok(release.map_or_else(|| Self::File(text.into()), Self::Release))
    }
}

impl From<EtcdVersion> for EtcdArg {
    fn from(version: EtcdVersion) -> Self {
        Self::Release(Release::Exact(version))
    }
}

/// CloudFormation's rule. An ID is taken too, since messages give that.
fn stack_name(text: &str) -> Result<String, &'static str> {
    let is_name = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.len() <= 128
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    let rule = "a stack's name has up to 128 letters, digits and hyphens, and starts with a letter";
    (is_name || text.starts_with("arn:")).then(|| text.to_owned()).ok_or(rule)
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write a name, `=` and a value")
}

/// CloudFormation's limits.
fn tag(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = assignment(text)?;
    if ["aws:", "berth:"].iter().any(|prefix| key.to_lowercase().starts_with(prefix)) {
        Err("keys that start with aws: or berth: are reserved")
    } else if key.chars().count() > 128 || !(1..=256).contains(&value.chars().count()) {
        Err("a key has up to 128 characters, and a value 1 to 256")
    } else {
        Ok((key, value))
    }
}
