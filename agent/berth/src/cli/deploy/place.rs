//! Finds a cluster's stack and bucket, and puts files in the bucket.

use anyhow::{Context, Result, bail, ensure};
use berth_core::config::{ClusterName, parse_bucket, parse_prefix};
use berth_core::model::FaultKind;

use super::follow;
use super::parameters::{ADDRESS, BUCKET, CLUSTER, PREFIX};
use super::settings::Settings;
use super::software::Upload;
use super::template::BUCKET_TEMPLATE;
use crate::aws::{Account, Pairs, Stack, StackStatus, Stacks, TemplateSource};
use crate::bucket::LastStack;
use crate::cli::args::Choice;
use crate::cli::locate::{self, Home};
use crate::cli::output::note;
use crate::cli::target::Target;

pub struct Place {
    pub target: Target,
    pub stacks: Stacks,
    pub bucket: String,
    pub prefix: String,
    pub has_bucket: bool,
    profile: Option<String>,
}

/// Whether a command looks for the cluster's stack, and under which name.
#[derive(Clone, Copy)]
pub enum Search<'a> {
    None,
    Anywhere,
    Named(&'a str),
}

impl<'a> Search<'a> {
    pub fn new(name: Option<&'a str>) -> Self {
        name.map_or(Self::Anywhere, Self::Named)
    }
}

pub fn usual_stack_name(cluster: &ClusterName) -> String {
    format!("berth-{cluster}")
}

impl Place {
    /// Changes nothing.
    pub async fn find(choice: &Choice, file: Option<&Settings>, search: Search<'_>) -> Result<(Self, Option<Stack>)> {
        let in_file = |name| file.and_then(|file| file.lifted.get(name));
        let cluster = choice.cluster.clone().map(Ok).or_else(|| Some(in_file(CLUSTER)?.parse())).transpose()?;
        let cluster = cluster.context("no cluster is named; pass --cluster or --config, or set BERTH_CLUSTER")?;
        let sdk = choice.sdk().await?;
        let region = Target::region_of(&sdk)?;
        let (stacks, account) = (Stacks::new(&sdk), Account::new(&sdk, cluster.clone()));
        let stack = find_stack(&stacks, &account, &cluster, search).await?;

        let of_stack = |name| stack.as_ref().and_then(|stack| stack.parameters.get(name));
        let named = choice.bucket.as_ref().or(in_file(BUCKET)).or(of_stack(BUCKET));
        // Files for a cluster that runs belong in its bucket. Whoever only uploads may lack the right to look for that.
        let running = match (named, search) {
            (None, Search::None) => match account.signs().await {
                Err(fault) if fault.kind == FaultKind::Denied => Ok(None),
                signs => locate::named_by(&signs?, &sdk, &cluster).await,
            },
            _ => Ok(None),
        };
        let running = running.with_context(|| format!("cannot find the bucket of {cluster}; name it with --bucket"))?;
        // Anybody can guess the usual name, and so take it first.
        let (bucket, owner) = match named.or(running.as_ref().map(|home| &home.bucket)) {
            Some(bucket) => (parse_bucket(bucket).map_err(anyhow::Error::msg)?, None),
            None => account.id().await.map(|id| (locate::default_bucket(&id, &region), Some(id)))?,
        };
        let prefix = choice.prefix.as_ref().or(in_file(PREFIX)).or(of_stack(PREFIX));
        let prefix = prefix.or(running.as_ref().map(|home| &home.prefix));
        let prefix = parse_prefix(prefix.map_or("", String::as_str)).map_err(anyhow::Error::msg)?;
        let target = Target::new(sdk, cluster, &bucket, &prefix)?;
        let has_bucket = target.bucket.exists(owner.as_deref()).await;
        let has_bucket = has_bucket.context("cannot use the bucket; if it is not yours, name another with --bucket")?;
        Ok((Self { target, stacks, bucket, prefix, has_bucket, profile: choice.profile.clone() }, stack))
    }

    /// What points another command at this cluster.
    pub fn flags(&self) -> String {
        let prefix = if self.prefix.is_empty() { String::new() } else { format!(" --prefix {}", self.prefix) };
        let profile = self.profile.as_ref().map(|name| format!(" --profile {name}")).unwrap_or_default();
        let Target { cluster, region, .. } = &self.target;
        format!("--cluster {cluster} --bucket {}{prefix} --region {region}{profile}", self.bucket)
    }

    /// The stack that `berth destroy` last deleted, for as long as CloudFormation remembers it.
    pub async fn last_stack(&self) -> Result<Option<(LastStack, Stack)>> {
        let last = if self.has_bucket { self.target.bucket.last_stack().await? } else { None };
        let Some(last) = last else { return Ok(None) };
        let stack = self.stacks.find(&last.id).await?.filter(|stack| stack.status == StackStatus::DeleteComplete);
        Ok(stack.filter(|stack| ensure_of(&self.target.cluster, stack).is_ok()).map(|stack| (last, stack)))
    }

    /// Leaves out what the bucket already has.
    pub async fn missing(&self, uploads: impl IntoIterator<Item = Upload>) -> Result<Vec<Upload>> {
        let mut missing = Vec::new();
        for upload in uploads {
            if !self.has_bucket || !self.target.bucket.holds(&upload.key, Some(&upload.digest)).await? {
                missing.push(upload);
            }
        }
        Ok(missing)
    }

    /// What [`Self::stage`] will do.
    pub fn staging_lines(&self, uploads: &[Upload]) -> Vec<String> {
        let bucket = format!("Create the bucket {}, by the stack {}.", self.bucket, self.bucket_stack());
        let uploads = uploads.iter().map(|upload| format!("Upload {upload} to {}.", self.target.bucket.url()));
        (!self.has_bucket).then_some(bucket).into_iter().chain(uploads).collect()
    }

    pub async fn stage(&self, uploads: Vec<Upload>) -> Result<()> {
        if !self.has_bucket {
            self.create_bucket().await.with_context(|| format!("cannot create the bucket {}", self.bucket))?;
        }
        for upload in uploads {
            note(format_args!("Uploading {upload}."));
            self.target.bucket.upload(&upload.key, upload.bytes, &upload.digest).await?;
        }
        Ok(())
    }

    fn bucket_stack(&self) -> String {
        format!("berth-bucket-{}", self.bucket.replace('.', "-"))
    }

    async fn create_bucket(&self) -> Result<()> {
        note(format_args!("Creating the bucket {}.", self.bucket));
        let (name, parameters) = (self.bucket_stack(), Pairs::from([("BucketName".to_owned(), self.bucket.clone())]));
        if let Some(earlier) = self.stacks.find(&name).await? {
            let is_its = earlier.parameters.get("BucketName") == Some(&self.bucket);
            ensure!(is_its, "the stack {name} is for something else; name another bucket with --bucket");
            let earlier = follow::until_settled(&self.stacks, &earlier.id, None).await?.stack;
            if self.target.bucket.exists(None).await? {
                return Ok(());
            }
            // It failed, or its bucket was deleted by hand.
            follow::delete(&self.stacks, &earlier).await?;
        }
        let created =
            self.stacks.create(&name, &TemplateSource::Body(BUCKET_TEMPLATE), &parameters, &Pairs::new()).await;
        let Some(stack) = self.stacks.find(&name).await? else {
            created?;
            bail!("the stack {name} has vanished");
        };
        follow::until_settled(&self.stacks, &stack.id, None).await?.success().map(drop)
    }
}

async fn find_stack(
    stacks: &Stacks,
    account: &Account,
    cluster: &ClusterName,
    search: Search<'_>,
) -> Result<Option<Stack>> {
    let stack = match search {
        Search::None => None,
        Search::Named(name) => stacks.find(name).await?,
        Search::Anywhere => match &account.stacks().await?[..] {
            [] => stacks.find(&usual_stack_name(cluster)).await?,
            [id] => stacks.find(id).await?,
            ids => bail!("several stacks have groups of {cluster}; name one with --stack: {}", ids.join(", ")),
        },
    };
    let stack = stack.filter(|stack| stack.status != StackStatus::DeleteComplete);
    stack.iter().try_for_each(|stack| ensure_of(cluster, stack))?;
    Ok(stack)
}

/// `None` for a stack that is not from a shipped template, or is another cluster's.
pub fn home_of_stack(cluster: &ClusterName, stack: &Stack) -> Option<Result<Home>> {
    ensure_of(cluster, stack).ok().map(|()| Home::new(&stack.parameters[BUCKET], &stack.parameters[PREFIX]))
}

/// Somebody's own stack may hold far more than etcd.
fn ensure_of(cluster: &ClusterName, stack: &Stack) -> Result<()> {
    let name = &stack.name;
    let is_shipped =
        [CLUSTER, BUCKET, PREFIX, ADDRESS, "Subnet0"].iter().all(|key| stack.parameters.contains_key(*key));
    ensure!(is_shipped, "the stack {name} is not from one of Berth's templates, so this command leaves it alone");
    let owner = &stack.parameters[CLUSTER];
    ensure!(owner == cluster.as_str(), "the stack {name} is that of the cluster {owner}; name another with --stack");
    Ok(())
}
