//! `berth iam`. It calls no API, since a policy is wanted before anything exists.

use anyhow::{Result, ensure};
use berth_core::config::Config;
use berth_core::iam::{ANY, Scope};
use clap::{Args, Subcommand};

use super::args::Choice;
use super::output::{note, say_json};
use crate::aws::Profile;
use crate::pki::ClientName;

#[derive(Debug, Args)]
pub(super) struct Iam {
    #[command(subcommand)]
    role: Role,
    /// The AWS account's ID, for the ARNs that have one [default: any]
    #[arg(long, global = true, value_name = "ID", value_parser = account)]
    account: Option<String>,
    /// Print JSON, which a policy is without this flag too
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Role {
    /// For the cluster's instances. It follows --config: the kind of address, the volumes, the records and the stack
    #[command(after_help = "Example:\n  berth iam node --config config.toml --account 123456789012")]
    Node {
        /// The ARN of the volumes' customer-managed KMS key [default: volume.kms_key]
        #[arg(long, value_name = "ARN", value_parser = key_arn)]
        volume_key: Option<String>,
    },
    /// For every command but deploy and destroy. It can read the CAs' keys
    #[command(after_help = "Example:\n  berth iam operator --cluster prod --bucket my-bucket")]
    Operator,
    /// For status and endpoints. It can change nothing, and read neither keys nor backups
    #[command(after_help = "Example:\n  berth iam reader --cluster prod --bucket my-bucket")]
    Reader,
    /// For a restore drill. It can read the backups, and so every etcd value, but no keys, and can change nothing
    #[command(after_help = "Example:\n  berth iam drill --cluster prod --bucket my-bucket")]
    Drill,
    /// For a host that asks the agents for client certificates. It can read neither keys nor backups
    #[command(after_help = "Example:\n  berth iam client --name kube-apiserver --cluster prod --bucket my-bucket")]
    Client {
        /// The only etcd user that it may ask for [default: any but root]
        #[arg(long)]
        name: Option<ClientName>,
    },
}

pub(super) async fn print(choice: &Choice, Iam { role, account, json: _ }: Iam) -> Result<()> {
    let file = choice.load_config()?;
    let (cluster, bucket, prefix) = choice.resolve(file.as_ref())?;
    let is_least = file.is_none();
    let config = file.unwrap_or_else(|| Config::new(cluster.clone(), &bucket));
    let config = Config { cluster, bucket, prefix, ..config };
    let scope = Scope { config, region: region(choice).await?, account: account.unwrap_or(ANY.into()) };
    say_json(&match role {
        Role::Node { volume_key } => {
            if is_least {
                note("This is for the least config: eni, ready-made volumes, no stack. Pass yours with --config.");
            }
            let key = volume_key.map_or_else(|| configured_key(&scope), |key| Ok(Some(key)))?;
            scope.node(key.as_deref())
        }
        Role::Operator => scope.operator(),
        Role::Reader => scope.reader(),
        Role::Drill => scope.drill(),
        Role::Client { name } => scope.client(&name.map_or(ANY.into(), |name| name.to_string())),
    });
    Ok(())
}

/// Not by the SDK's search, which would end at the metadata service.
async fn region(choice: &Choice) -> Result<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let given = choice.region.clone().or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
    let of_profile = match &choice.profile {
        Some(name) => Profile::find(name).await?.region,
        None => None,
    };
    let Some(region) = given.or(of_profile) else { return Ok(ANY.into()) };
    let is_plain = region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    ensure!(is_plain && !region.is_empty(), "{region:?} is not a region; one looks like us-east-1");
    Ok(region)
}

fn configured_key(scope: &Scope) -> Result<Option<String>> {
    let Some(key) = scope.config.volume.as_ref().and_then(|volume| volume.kms_key.as_ref()) else { return Ok(None) };
    ensure!(
        !key.contains("alias/"),
        "`volume.kms_key` is an alias, by which a policy cannot name a key; pass the key's ARN with --volume-key"
    );
    let arn = if key.starts_with("arn:") { key.clone() } else { scope.arn("kms", &format!("key/{key}")) };
    Ok(Some(arn))
}

fn account(text: &str) -> Result<String> {
    ensure!(text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit()), "an account's ID has 12 digits");
    Ok(text.into())
}

fn key_arn(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/-".contains(&byte));
    let is_key =
        matches!(text.split(':').collect::<Vec<_>>()[..], ["arn", _, "kms", _, _, key] if key.starts_with("key/"));
    ensure!(is_plain && is_key, "a key's ARN looks like arn:aws:kms:REGION:ACCOUNT:key/ID");
    Ok(text.into())
}
