//! The AWS APIs other than S3. Each call is made here, and each answer becomes one of the planner's plain values.

mod account;
mod cloudwatch;
mod dns;
mod enlarge;
mod execute;
pub(crate) mod fault;
mod groups;
mod hosted_zone;
mod http;
mod interpret;
mod inventory;
mod metadata;
mod profile;
mod sdk;
mod site;
mod stack;
mod stacks;
mod surroundings;
mod tally;

use std::sync::Arc;

use aws_config::SdkConfig;
use berth_core::config::Config;
use berth_core::model::{Fault, VolumeId};
use berth_core::observe::{Groups, Inventory, Me};

pub use account::Account;
pub use cloudwatch::Gauge;
pub(crate) use groups::{BUCKET_TAG, Signs};
pub(crate) use hosted_zone::{HostedZone, ZoneScope};
pub(crate) use http::read_body;
pub use metadata::Metadata;
pub(crate) use profile::Profile;
pub(crate) use sdk::ATTEMPT_TIMEOUT;
pub use sdk::{load_patient_sdk_config, load_sdk_config};
pub(crate) use site::{AMAZON_LINUX, Exit, Site, Subnet, VpcDns};
pub(crate) use stacks::{Event, Pairs, Stack, StackStatus, Stacks, TemplateSource};
pub(crate) use surroundings::{Hook, Nic, Node, Party, Rule, SecurityGroup};
pub(crate) use tally::{Calls, calls, denied_lately};

/// AWS as one agent uses it. Clones share connections, credentials and caches.
#[derive(Clone)]
pub struct Aws {
    config: Arc<Config>,
    me: Me,
    ec2: inventory::Ec2,
    autoscaling: aws_sdk_autoscaling::Client,
    cloudformation: aws_sdk_cloudformation::Client,
    cloudwatch: aws_sdk_cloudwatch::Client,
    route53: aws_sdk_route53::Client,
}

impl Aws {
    pub fn new(sdk: &SdkConfig, config: Arc<Config>, me: Me) -> Self {
        Self {
            ec2: inventory::Ec2::new(sdk, config.cluster.clone()),
            autoscaling: aws_sdk_autoscaling::Client::new(sdk),
            cloudformation: aws_sdk_cloudformation::Client::new(sdk),
            cloudwatch: aws_sdk_cloudwatch::Client::new(sdk),
            route53: aws_sdk_route53::Client::new(sdk),
            config,
            me,
        }
    }

    /// `extra` names volumes to describe even if their tags are gone.
    pub async fn inventory(&self, extra: Vec<VolumeId>) -> Result<Inventory, Fault> {
        self.ec2.inventory(Some(self.config.address.kind), Some(&self.me.instance), &extra).await
    }

    pub async fn groups(&self) -> Result<Groups, Fault> {
        groups::describe(&self.autoscaling, &self.config.cluster, Some(&self.me.instance)).await
    }
}
