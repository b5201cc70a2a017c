//! Looking at the lab's AWS, and acting on it. [`Order`] and [`Trouble`] have all that lacks a method here.

use super::*;

/// The tags that pair a volume or an address with a berth.
pub fn berth_tags(berth: &str) -> Tags {
    Tags::from([("berth:cluster".into(), CLUSTER.into()), ("berth:name".into(), berth.into())])
}

/// User data that starts the agent with the least config, followed by `more`.
pub fn agent_user_data(more: &str) -> String {
    format!(
        "#!/bin/sh -e\ncat >/etc/berth/config.toml <<'END'\ncluster = \"{CLUSTER}\"\nbucket = \"{BUCKET}\"\n{more}\nEND\n\
         systemctl enable --now berth.service\n"
    )
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}

fn owned_pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

impl Lab {
    #[track_caller]
    pub fn world(&self) -> World {
        self.ask(Request::World)
    }

    #[track_caller]
    pub fn calls(&self) -> Vec<Call> {
        self.ask(Request::Calls)
    }

    #[track_caller]
    pub fn instance(&self, id: &str) -> InstanceView {
        let found = self.world().instances.into_iter().find(|instance| instance.id == id);
        must(found.ok_or_else(|| anyhow::anyhow!("there is no instance {id}")))
    }

    /// The instances that EC2 calls running, oldest first.
    #[track_caller]
    pub fn running(&self) -> Vec<InstanceView> {
        self.world().instances.into_iter().filter(|instance| instance.state == "running").collect()
    }

    #[track_caller]
    pub fn volume_of(&self, berth: &str) -> Option<String> {
        self.world().berths.remove(berth)
    }

    /// The instance that has the berth's volume, by EC2's truth rather than the agents' word.
    #[track_caller]
    pub fn holder(&self, berth: &str) -> Option<String> {
        let world = self.world();
        let current = world.berths.get(berth)?;
        world.volumes.iter().find(|volume| volume.id == *current)?.holder.clone()
    }

    #[track_caller]
    pub fn wait_for_new_holder(&self, berth: &str, old: &str) -> String {
        self.wait_for(&format!("{berth} to pass from {old} to another"), || self.holder(berth).filter(|new| new != old))
    }

    /// Waits until EC2 has the instance in a state such as `stopped` or `terminated`.
    #[track_caller]
    pub fn wait_for_state(&self, instance: &str, state: &str) {
        self.wait_until(&format!("{instance} to be {state}"), || self.instance(instance).state == state);
    }

    #[track_caller]
    pub fn stack(&self) -> StackView {
        must(self.world().stack.ok_or_else(|| anyhow::anyhow!("there is no stack")))
    }

    /// Waits until the stack's operation has ended, well or badly.
    #[track_caller]
    pub fn wait_for_stack(&self) -> StackView {
        self.wait_for("the stack's operation to end", || Some(self.stack()).filter(|stack| !stack.in_progress()))
    }

    /// Begins an update that changes these parameters.
    #[track_caller]
    pub fn update_stack(&self, parameters: &[(&str, &str)]) {
        self.let_signals_end();
        self.order(Order::UpdateStack(owned_pairs(parameters)));
    }

    #[track_caller]
    pub fn fault(&self, kind: FaultKind, targets: &[&str]) {
        self.tell(Request::Fault(kind, owned(targets)));
    }

    /// Injects a fault of the model, such as `CallFault::new(Service::Ec2, Failure::Denied).action("AttachVolume")`.
    #[track_caller]
    pub fn inject(&self, fault: impl Into<Fault>) {
        self.order(Order::Inject(fault.into()));
    }

    #[track_caller]
    pub fn trouble(&self, trouble: Trouble) {
        self.tell(Request::Trouble(trouble));
    }

    #[track_caller]
    pub fn partition(&self, one: &[&str], other: &[&str]) {
        self.trouble(Trouble::Partition(owned(one), owned(other)));
    }

    /// A group refuses signals while its stack is being created, so agents repeat theirs until they find the stack at
    /// rest. An update that began sooner would take an old instance's signal. An agent that is down never ends its own,
    /// so this gives up after a while, and does not fail.
    #[track_caller]
    pub fn let_signals_end(&self) {
        let is_repeating = |instance: &InstanceView| {
            let journal = self.journal_of(&instance.id);
            let said = |text| journal.iter().any(|entry| entry.message.contains(text));
            said("failed: signal SUCCESS to the group") && !said("the group needs no further")
        };
        super::poll(std::time::Duration::from_secs(30), || (!self.running().iter().any(is_repeating)).then_some(()));
    }

    #[track_caller]
    pub fn heal(&self) {
        self.tell(Request::Heal);
    }

    #[track_caller]
    pub fn order(&self, order: Order) {
        self.tell(Request::Cloud(order));
    }

    /// Any call of `ec2`, `autoscaling` or `cloudformation`, much faster than through the AWS CLI. Returns the XML.
    #[track_caller]
    pub fn aws(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> String {
        let (service, action) = (service.into(), action.into());
        self.ask(Request::Cloud(Order::Api { service, action, parameters: owned_pairs(parameters) }))
    }

    /// Keeps the berth's group, or every group, from launching instances.
    #[track_caller]
    pub fn suspend_launches(&self, berth: Option<&str>) {
        self.order(Order::Suspend { berth: berth.map(Into::into), process: "Launch".into() });
    }

    #[track_caller]
    pub fn resume_launches(&self, berth: Option<&str>) {
        self.order(Order::Resume { berth: berth.map(Into::into), process: "Launch".into() });
    }

    /// Defines an image for instances launched from now on. Redefining [`DEFAULT_IMAGE`] affects the stack's.
    #[track_caller]
    pub fn define_image(&self, id: &str, image: Image) {
        self.tell(Request::Image(id.into(), image));
    }

    /// Launches an instance outside any group, and returns its ID.
    #[track_caller]
    pub fn launch(&self, launch: Launch) -> String {
        self.ask(Request::Cloud(Order::Launch(launch)))
    }

    #[track_caller]
    pub fn launch_in(&self, zone: &str, user_data: &str) -> String {
        self.launch(Launch { zone: zone.into(), user_data: Some(user_data.into()), ..Launch::default() })
    }

    #[track_caller]
    pub fn create_volume(&self, zone: &str, tags: Tags) -> String {
        self.ask(Request::Cloud(Order::CreateVolume { zone: zone.into(), size_gib: 10, tags }))
    }

    #[track_caller]
    pub fn create_interface(&self, zone: &str, tags: Tags) -> String {
        self.ask(Request::Cloud(Order::CreateInterface { zone: zone.into(), tags }))
    }

    #[track_caller]
    pub fn hash_volume(&self, volume: &str) -> String {
        self.ask(Request::Volume(volume.into(), VolumeWork::Hash))
    }

    /// Zeroes a volume that no running instance has. Its ID and tags stay.
    #[track_caller]
    pub fn blank_volume(&self, volume: &str) {
        self.tell(Request::Volume(volume.into(), VolumeWork::Blank));
    }

    #[track_caller]
    pub fn copy_volume(&self, from: &str, onto: &str) {
        self.tell(Request::Volume(onto.into(), VolumeWork::CopyFrom(from.into())));
    }

    /// Runs a script such as `mkfs.xfs -q $DEVICE; mount $DEVICE $MOUNT` on a volume that no running instance has.
    #[track_caller]
    pub fn on_volume(&self, volume: &str, script: &str) -> String {
        self.ask(Request::Volume(volume.into(), VolumeWork::Script(script.into())))
    }

    /// An object in the lab's bucket, such as `lab/record.json`.
    #[track_caller]
    pub fn object(&self, key: &str) -> Option<String> {
        self.ask(Request::Cloud(Order::GetObject(key.into())))
    }

    #[track_caller]
    pub fn object_keys(&self) -> Vec<String> {
        self.ask(Request::Cloud(Order::ListObjects))
    }
}
