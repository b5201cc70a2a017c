//! The policies, as `berth iam` prints them and as the templates have them: what they allow is needed, and no more.

mod limits;
mod node;
mod people;

use std::time::Duration;

use berth_cloud::cloudformation::StackSpec;
use berth_cloud::{Caller, InstanceId, Policy, Tags, VolumeId, VolumeSpec};
use serde_json::Value;

use crate::fake::{Fake, NAME};

const DOMAIN: &str = "lab.test";

impl Fake {
    async fn printed(&self, arguments: &str) -> Value {
        let ran = self.berth(&format!("iam {arguments}")).await;
        ran.says(0, "Statement");
        serde_json::from_str(&ran.out).unwrap()
    }

    /// From now on, calls come from a role under `berth iam ARGUMENTS`, which is named after the first of them.
    pub(crate) async fn assume(&self, arguments: &str) {
        let role = arguments.split(' ').next().unwrap();
        let policy = Policy::parse(&self.printed(arguments).await).unwrap();
        self.cloud().put_role(role, policy.into()).unwrap();
        self.act_as(Caller::Role(role.into()));
    }

    /// Returns an instance of the stack, which is still waiting for its signals.
    fn create(&self, spec: StackSpec) -> InstanceId {
        let (mut cloud, cluster) = (self.cloud(), spec.parameters["ClusterName"].clone());
        cloud.create_stack(spec).unwrap();
        cloud.run_for(Duration::from_secs(60));
        let mut own = cloud.instances().filter(|instance| instance.tags["berth:cluster"] == cluster);
        own.find(|instance| instance.zone.as_str() == "us-east-1a").unwrap().id.clone()
    }

    fn used_volume(&self, cluster: &str) -> VolumeId {
        let tags = Tags::from([("berth:cluster".into(), cluster.into()), ("berth:state".into(), "used".into())]);
        let spec = VolumeSpec { zone: "us-east-1a".into(), size_gib: Some(1), tags, ..VolumeSpec::default() };
        self.cloud().create_volume(spec).unwrap().id.clone()
    }

    /// Nothing has been denied, and nothing but `excused` is granted in vain.
    #[track_caller]
    fn assert_fits(&self, role: &str, excused: impl Fn(&str) -> bool) {
        let cloud = self.cloud();
        assert!(cloud.denials().is_empty(), "{:#?}", cloud.denials());
        let unused: Vec<_> = cloud.unused_grants(role).into_iter().filter(|grant| !excused(grant)).collect();
        assert!(unused.is_empty(), "{role} is granted what no call needs: {unused:#?}");
    }
}
