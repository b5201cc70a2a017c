//! What each resource type does in the rest of the model [CloudFormation: Resource and property reference].

mod access;
mod alarm;
mod bucket;
mod group;
mod kind;
mod launch_template;
mod network;
mod properties;
mod roll;
mod volume;
mod wait;
mod wait_condition;

use std::time::Duration;

use serde_json::Value;

pub use self::kind::Kind;
use self::properties::{Tag, read};
pub(super) use self::wait::{Progress, Wait};
pub(super) use self::wait_condition::{HANDLE_BUCKET, handle_key};
use super::stack::{Resolved, Resource};
use crate::{ApiError, Cloud, Tags};

/// Why a resource failed, as its event shows it.
#[derive(Debug)]
pub(super) struct Failure(pub String);

impl From<String> for Failure {
    fn from(reason: String) -> Failure {
        Failure(reason)
    }
}

impl From<&str> for Failure {
    fn from(reason: &str) -> Failure {
        Failure(reason.to_owned())
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Failure {
        Failure(format!("{} (Error Code: {})", error.message, error.code))
    }
}

pub(super) struct Context<'a> {
    pub cloud: &'a mut Cloud,
    pub stack_name: &'a str,
    pub stack_id: &'a str,
    /// During an update, its `applied` is still the old one.
    pub resource: &'a mut Resource,
    /// The CreationPolicy or the UpdatePolicy, whichever applies.
    pub policy: &'a Value,
}

impl Context<'_> {
    /// [CloudFormation: Name type]
    fn new_name(&mut self) -> String {
        format!("{}-{}-{}", self.stack_name, self.resource.logical_id, self.cloud.random_hex(12).to_uppercase())
    }

    /// The stack's tags, then the resource's own, then the automatic ones [CloudFormation: Resource tag].
    fn tags(&self, state: &Resolved, own: &[Tag]) -> Tags {
        let mut tags = state.tags.clone();
        tags.extend(own.iter().map(|tag| (tag.key.clone(), tag.value.clone())));
        let automatic =
            [("stack-name", self.stack_name), ("stack-id", self.stack_id), ("logical-id", &self.resource.logical_id)];
        tags.extend(automatic.map(|(key, value)| (format!("aws:cloudformation:{key}"), value.to_owned())));
        tags
    }

    /// Tags that someone else put on the resource stay.
    fn update_ec2_tags(&mut self, id: &str, wanted: &Resolved) -> Result<(), Failure> {
        let all = |state: &Resolved| {
            let own: Option<Vec<Tag>> = serde_json::from_value(state.properties["Tags"].clone()).ok();
            self.tags(state, &own.unwrap_or_default())
        };
        let (old, new) = (all(&self.resource.applied), all(wanted));
        let dropped: Vec<_> = old.into_keys().filter(|key| !new.contains_key(key)).collect();
        self.cloud.delete_tags(id, &dropped)?;
        Ok(self.cloud.create_tags(id, &new)?)
    }
}

/// Sets the resource's physical ID and attributes, and its `wait` if it is not complete yet.
pub(super) fn create(context: &mut Context, wanted: &Resolved) -> Result<(), Failure> {
    let kind = context.resource.kind;
    if !context.policy.is_null() && !matches!(kind, Kind::Group | Kind::WaitCondition) {
        return Err(format!("the lab knows no CreationPolicy for {kind}").into());
    }
    match kind {
        Kind::Address => network::create_address(context, wanted),
        Kind::Alarm => alarm::put(context, wanted),
        Kind::Bucket => bucket::create(context, wanted),
        Kind::Group => group::create(context, wanted),
        Kind::Ingress => access::put_ingress(context, wanted),
        Kind::InstanceProfile => access::put_profile(context, wanted),
        Kind::Interface => network::create_interface(context, wanted),
        Kind::LaunchTemplate => launch_template::create(context, wanted),
        Kind::Record => network::create_record(context, wanted),
        Kind::Role => access::put_role(context, wanted),
        Kind::SecurityGroup => access::create_security_group(context, wanted),
        Kind::Volume => volume::create(context, wanted),
        Kind::WaitCondition => wait_condition::create(context, wanted),
        Kind::WaitConditionHandle => wait_condition::create_handle(context, wanted),
    }
}

/// An update in place. The caller has ruled out the changes that need a replacement.
pub(super) fn update(context: &mut Context, wanted: &Resolved) -> Result<(), Failure> {
    let Resolved { properties, tags, .. } = &context.resource.applied;
    if (properties, tags) == (&wanted.properties, &wanted.tags) {
        return Ok(());
    }
    match context.resource.kind {
        Kind::Address => network::update_address(context, wanted),
        Kind::Alarm => alarm::put(context, wanted),
        Kind::Bucket => bucket::update(context, wanted),
        Kind::Group => group::update(context, wanted),
        Kind::Ingress => access::put_ingress(context, wanted),
        Kind::InstanceProfile => access::put_profile(context, wanted),
        Kind::Interface => network::update_interface(context, wanted),
        Kind::LaunchTemplate => launch_template::update(context, wanted),
        Kind::Record => network::update_record(context, wanted),
        Kind::Role => access::put_role(context, wanted),
        Kind::SecurityGroup => access::update_security_group(context, wanted),
        Kind::Volume => volume::update(context, wanted),
        kind @ (Kind::WaitCondition | Kind::WaitConditionHandle) => {
            Err(format!("Update to resource type {kind} is not supported.").into())
        }
    }
}

/// How long the deletion of a resource that is still in use is tried again. AWS documents no figure.
const DELETION_PATIENCE: Duration = Duration::from_secs(15 * 60);

/// One attempt, to be repeated while it answers `Waiting`. What is gone already counts as deleted.
pub(super) fn delete(cloud: &mut Cloud, resource: &Resource) -> Result<Progress, Failure> {
    let id = resource.physical_id.as_str();
    if id.is_empty() {
        return Ok(Progress::Done);
    }
    let result = match resource.kind {
        Kind::Address => cloud.release_address(&network::allocation(resource)),
        Kind::Alarm => cloud.delete_alarm(id),
        Kind::Bucket => cloud.delete_bucket(id),
        Kind::Group => return group::delete(cloud, id),
        Kind::Ingress => read::<access::Ingress>(resource.properties())?.revoke(cloud),
        Kind::InstanceProfile => cloud.delete_instance_profile(id),
        Kind::Interface => cloud.delete_interface(&id.into()),
        Kind::LaunchTemplate => cloud.delete_launch_template(&id.into()),
        Kind::Record => return network::delete_record(cloud, &read(resource.properties())?),
        Kind::Role => cloud.delete_role(id),
        Kind::SecurityGroup => cloud.delete_security_group(&id.into()),
        Kind::Volume => cloud.delete_volume(&id.into()),
        Kind::WaitCondition | Kind::WaitConditionHandle => Ok(()),
    };
    match (result, &resource.wait) {
        (Ok(()), _) => Ok(Progress::Done),
        (Err(error), _) if error.code.contains("NotFound") || error.code == "NoSuchEntity" => Ok(Progress::Done),
        (Err(_), Some(Wait::Deletion { deadline })) if cloud.now() < *deadline => Ok(Progress::Waiting),
        (Err(error), _) => Err(error.into()),
    }
}
