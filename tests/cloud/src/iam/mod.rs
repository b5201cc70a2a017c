//! Roles, and the decision on a request: IAM User Guide, "Policy evaluation logic".
//!
//! There are identity policies and permissions boundaries. There are no resource, session or organisation policies.

mod condition;
mod policy;

use std::collections::{BTreeMap, BTreeSet};

pub use self::policy::Policy;
use self::policy::{Effect, Statement};
use crate::gate::forbidden;
use crate::{ACCOUNT, ApiError, ApiResult, Caller, Cloud, Service, Tags};

// IAM User Guide, "IAM and AWS STS quotas".
const INLINE_CHARACTERS_MAX: usize = 10_240;
const MANAGED_CHARACTERS_MAX: usize = 6_144;

/// One permission that a call needs. A call on several resources needs one for each.
#[derive(Clone, Debug)]
pub struct Access {
    service: Service,
    /// With its service, as a policy spells it.
    action: String,
    resource: Option<String>,
    /// By lower-case name, since IAM ignores the case of a key.
    keys: BTreeMap<String, Vec<String>>,
}

impl Access {
    /// `resource` is an ARN, or `*` for an action that takes none.
    pub fn new(service: Service, action: &str, resource: impl Into<String>) -> Self {
        Self { resource: Some(resource.into()), ..Self::to_missing(service, action) }
    }

    /// To a resource that does not exist, and so has no tags. AWS does not document whether IAM or the service answers
    /// first. The model lets the service say "not found" to whoever may use the action on anything.
    pub fn to_missing(service: Service, action: &str) -> Self {
        Self { service, action: format!("{}:{action}", service.iam_prefix()), resource: None, keys: BTreeMap::new() }
    }

    /// To a KMS key, which `service` uses in the caller's name. KMS Developer Guide, "kms:ViaService".
    pub fn to_key(service: Service, region: &str, action: &str, key: &str) -> Self {
        let access = Self { action: format!("kms:{action}"), ..Self::new(service, action, key) };
        access.with("kms:ViaService", [format!("{service}.{region}.amazonaws.com")])
    }

    #[must_use]
    pub fn with(mut self, key: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.keys.entry(key.to_lowercase()).or_default().extend(values.into_iter().map(|value| value.to_string()));
        self
    }

    /// The tags that the resource has, under the global key and the service's own.
    #[must_use]
    pub fn tagged(self, tags: &Tags) -> Self {
        let own = format!("{}:ResourceTag", self.service);
        self.with_each("aws:ResourceTag", tags).with_each(&own, tags)
    }

    /// The tags that the call sets.
    #[must_use]
    pub fn tagging(self, tags: &Tags) -> Self {
        self.with_each("aws:RequestTag", tags).with("aws:TagKeys", tags.keys())
    }

    fn with_each(self, prefix: &str, tags: &Tags) -> Self {
        tags.iter().fold(self, |access, (key, value)| access.with(&format!("{prefix}/{key}"), [value]))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Role {
    pub inline: Vec<Policy>,
    /// The ARNs of managed policies.
    pub attached: Vec<String>,
    /// The ARN of a managed policy.
    pub boundary: Option<String>,
}

impl From<Policy> for Role {
    fn from(policy: Policy) -> Self {
        Self { inline: vec![policy], ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Iam {
    roles: BTreeMap<String, Role>,
    managed: BTreeMap<String, Policy>,
    /// By role: each grant that has let a call through.
    used: BTreeMap<String, BTreeSet<String>>,
    /// What policies have refused, and to whom.
    denials: BTreeSet<String>,
}

impl Cloud {
    /// Creates or replaces a managed policy, and returns its ARN.
    pub fn put_policy(&mut self, name: &str, policy: Policy) -> ApiResult<String> {
        within_quota(policy.size, MANAGED_CHARACTERS_MAX)?;
        let arn = format!("arn:{}:iam::{ACCOUNT}:policy/{name}", self.partition());
        self.iam.managed.insert(arn.clone(), policy);
        Ok(arn)
    }

    /// Creates or replaces a role. AWS's own managed policies may be attached, and grant nothing here.
    pub fn put_role(&mut self, name: &str, role: Role) -> ApiResult<()> {
        within_quota(role.inline.iter().map(|policy| policy.size).sum(), INLINE_CHARACTERS_MAX)?;
        let mut needed = role.attached.iter().filter(|arn| !arn.contains(":iam::aws:policy/")).chain(&role.boundary);
        if let Some(arn) = needed.find(|arn| !self.iam.managed.contains_key(*arn)) {
            return Err(ApiError::new("NoSuchEntity", format!("Policy {arn} does not exist.")).with_status(404));
        }
        self.iam.roles.insert(name.into(), role);
        Ok(())
    }

    pub fn delete_role(&mut self, name: &str) -> ApiResult<()> {
        let missing = || ApiError::new("NoSuchEntity", format!("The role {name} cannot be found.")).with_status(404);
        self.iam.roles.remove(name).map(drop).ok_or_else(missing)
    }

    pub fn roles(&self) -> impl Iterator<Item = &str> {
        self.iam.roles.keys().map(String::as_str)
    }

    /// The operator may do anything. Everybody else needs a role that allows each of `accesses`.
    pub fn authorize(&mut self, caller: &Caller, accesses: &[Access]) -> ApiResult<()> {
        if *caller == Caller::Operator {
            return Ok(());
        }
        let role = self.role_of(caller).unwrap_or_default().to_owned();
        let mut grants = Vec::new();
        for access in accesses {
            match self.iam.decide(&role, access) {
                Ok(through) => grants.extend(through),
                Err(because) => {
                    let resource = access.resource.as_deref().unwrap_or("*");
                    let what = format!("{} on resource: {resource} {because}", access.action);
                    let who = self.identity(caller).arn;
                    self.iam.denials.insert(format!("{who}: {what}"));
                    return Err(forbidden(access.service, &who, &what));
                }
            }
        }
        self.iam.used.entry(role).or_default().extend(grants);
        Ok(())
    }

    /// What the role's policies allow, each as `SID ACTION`, and whether a call has needed it so far.
    pub fn grants(&self, role: &str) -> impl Iterator<Item = (String, bool)> {
        let used = self.iam.used.get(role);
        let allowing = self.iam.statements(role).filter(|statement| statement.effect == Effect::Allow);
        let all = allowing.flat_map(|statement| statement.actions.iter().map(|action| grant(statement, action)));
        all.map(move |grant| (grant.clone(), used.is_some_and(|used| used.contains(&grant))))
    }

    pub fn unused_grants(&self, role: &str) -> Vec<String> {
        self.grants(role).filter(|(_, is_used)| !is_used).map(|(grant, _)| grant).collect()
    }

    /// What policies have refused, each once, as `CALLER: ACTION on resource: ARN WHY`.
    pub fn denials(&self) -> &BTreeSet<String> {
        &self.iam.denials
    }
}

impl Iam {
    fn statements(&self, role: &str) -> impl Iterator<Item = &Statement> {
        let policies =
            self.roles.get(role).into_iter().flat_map(|role| {
                role.inline.iter().chain(role.attached.iter().filter_map(|arn| self.managed.get(arn)))
            });
        policies.flat_map(|policy| &policy.statements)
    }

    /// The grants that allow the access, or why it is denied. A deny outranks all, and a boundary only takes away.
    fn decide(&self, role: &str, access: &Access) -> Result<Vec<String>, &'static str> {
        let boundary = self.roles.get(role).and_then(|role| self.managed.get(role.boundary.as_ref()?));
        let bounding = || boundary.into_iter().flat_map(|policy| &policy.statements);
        let says = |effect| move |it: &Statement| it.effect == effect && it.applies(access).is_some();
        if self.statements(role).chain(bounding()).any(says(Effect::Deny)) {
            return Err("with an explicit deny");
        }
        let grants: Vec<_> = self.statements(role).filter_map(|it| Some(grant(it, it.applies(access)?))).collect();
        if grants.is_empty() {
            Err("because no identity-based policy allows the action")
        } else if boundary.is_some() && !bounding().any(says(Effect::Allow)) {
            Err("because no permissions boundary allows the action")
        } else {
            Ok(grants)
        }
    }
}

fn grant(statement: &Statement, action: &str) -> String {
    format!("{} {action}", statement.sid)
}

fn within_quota(size: usize, quota: usize) -> ApiResult<()> {
    if size > quota {
        return Err(
            ApiError::new("LimitExceeded", format!("Maximum policy size of {quota} bytes exceeded")).with_status(409)
        );
    }
    Ok(())
}
