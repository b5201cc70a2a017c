//! The agent's looks and steps, on the first instance of a stack made from the shipped template.

use std::sync::Arc;
use std::time::Duration;

use berth::aws::{Aws, Metadata, load_sdk_config};
use berth_cloud::cloudformation::StackSpec;
use berth_cloud::{Failure, Service, VolumeUpdate};
use berth_core::config::{AddressKind, Config, Secret, VolumeConfig};
use berth_core::model::{FaultKind, Host, SignalForm, Verdict, VolumeId};
use berth_core::observe::{AttachmentState, Capacity, Lifecycle, Me, Notices, StackState, Usage, ZoneEntry};
use berth_core::step::{CloudStep, Done};

use crate::fake::{Fake, NAME};
use crate::scene::berth;

struct Agent {
    fake: Fake,
    aws: Aws,
    me: Me,
}

impl Agent {
    async fn start(kind: AddressKind) -> Self {
        let fake = Fake::start().await;
        let mut config = Config::new(NAME.parse().unwrap(), NAME);
        {
            let mut cloud = fake.cloud();
            let mut spec = StackSpec::cluster(&cloud, NAME).parameter("AddressKind", kind);
            if kind == AddressKind::Dns {
                let zone = cloud.create_hosted_zone("lab.internal").unwrap().to_string();
                spec = spec.parameter("DomainName", "lab.internal").parameter("HostedZoneId", &zone);
                config.address.hosted_zone_id = Some(zone);
            }
            config.signal.stack = Some(cloud.create_stack(spec).unwrap());
            cloud.run_for(Duration::from_secs(60));
            let first = cloud.instances().find(|instance| instance.tags["berth:name"] == "etcd-0");
            *fake.me.lock().unwrap() = Some(first.unwrap().id.clone());
            let handle = cloud.presign_put(NAME, "handle", Duration::from_secs(600)).unwrap();
            config.signal.handle_url = Some(Secret::new(handle));
        }
        (config.address.kind, config.volume) = (kind, Some(VolumeConfig::default()));
        (config.signal.group, config.signal.wait_condition) = (Some("Group0".into()), Some("Ready0".into()));
        let me = Metadata::new().unwrap().me().await.unwrap();
        let aws = Aws::new(&load_sdk_config(Some(me.region.clone())).await, Arc::new(config), me.clone());
        Self { fake, aws, me }
    }

    /// Lets the step's effect finish too.
    async fn step(&self, step: CloudStep) -> Result<Done, FaultKind> {
        let outcome = self.aws.execute(step).await.inspect_err(|fault| eprintln!("{fault}"));
        self.fake.cloud().run_for(Duration::from_secs(5));
        outcome.map_err(|fault| fault.kind)
    }

    async fn create_volume(&self, number: u8) -> Result<VolumeId, FaultKind> {
        let step = CloudStep::CreateVolume { berth: berth(number), zone: self.me.zone.clone(), token: "token".into() };
        self.step(step).await.map(|done| if let Done::Created(volume) = done { volume } else { panic!("{done:?}") })
    }

    async fn signal(&self, form: SignalForm) -> Result<Done, FaultKind> {
        self.step(CloudStep::Signal { form, verdict: Verdict::Success, reason: "serving".into() }).await
    }
}

#[tokio::test]
async fn a_volume_is_created_once_attached_and_released() {
    let agent = Agent::start(AddressKind::Eni).await;
    let volume = agent.create_volume(0).await.unwrap();
    assert_eq!(agent.create_volume(0).await, Ok(volume.clone()));
    assert_eq!(agent.create_volume(1).await, Err(FaultKind::Conflict));

    let attach = CloudStep::AttachVolume { volume: volume.clone(), device: "/dev/sdf".into() };
    agent.fake.fail(Service::Ec2, "AttachVolume", Failure::ReplyLost, 1);
    assert_eq!(agent.step(attach.clone()).await, Err(FaultKind::Undecided));
    assert_eq!(agent.step(attach).await, Err(FaultKind::Refused));
    agent.step(CloudStep::TagVolume { volume: volume.clone(), usage: Usage::Used }).await.unwrap();

    let inventory = agent.aws.inventory(vec![volume.clone()]).await.unwrap();
    let [seen] = &inventory.volumes[..] else { panic!("{inventory:#?}") };
    assert_eq!(
        (seen.holder(), &seen.name, seen.usage),
        (Some(&agent.me.instance), &Some(Ok(berth(0))), Some(Usage::Used))
    );
    assert!(inventory.instance(&agent.me.instance).unwrap().devices.contains(&"/dev/sdf".into()));

    let detach = CloudStep::DetachVolume { volume: volume.clone() };
    assert_eq!(agent.step(detach.clone()).await, Ok(Done::Plain));
    assert_eq!(agent.step(detach.clone()).await, Ok(Done::NothingToDo));
    agent.fake.cloud().delete_volume(&volume.as_str().into()).unwrap();
    assert_eq!(agent.step(detach).await, Ok(Done::NothingToDo));
    assert_eq!(agent.create_volume(0).await, Err(FaultKind::Conflict));
}

#[tokio::test]
async fn a_volume_is_raised_and_never_lowered_and_ebs_limits_are_explained() {
    let agent = Agent::start(AddressKind::Eni).await;
    let volume = agent.create_volume(0).await.unwrap();
    let capacity = |size_gib, iops| Capacity { size_gib, iops: Some(iops), throughput: Some(125) };
    let modify = |size_gib| CloudStep::ModifyVolume { volume: volume.clone(), to: capacity(size_gib, 3000) };
    let refusal = async |size_gib| {
        let fault = agent.aws.execute(modify(size_gib)).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Refused);
        fault.detail
    };
    // The user has raised the IOPS since the planner last looked.
    let by_user = VolumeUpdate { iops: Some(5000), ..VolumeUpdate::default() };
    agent.fake.cloud().modify_volume(&volume.as_str().into(), by_user).unwrap();
    agent.fake.cloud().run_for(Duration::from_hours(1));
    assert_eq!(agent.step(modify(20)).await, Ok(Done::NothingToDo));
    for size_gib in 21..24 {
        assert_eq!(agent.step(modify(size_gib)).await, Ok(Done::Plain));
        agent.fake.cloud().run_for(Duration::from_hours(1));
    }
    assert_eq!(agent.aws.inventory(Vec::new()).await.unwrap().volumes[0].capacity, capacity(23, 5000));
    let words = refusal(24).await;
    assert!(words.contains("four modifications in 24 hours") && words.contains("Wait until 20"), "{words}");
    agent.fake.cloud().run_for(Duration::from_hours(20));
    assert_eq!(agent.step(modify(24)).await, Ok(Done::Plain));
}

#[tokio::test]
async fn a_token_that_made_a_forgotten_clusters_volume_is_spent() {
    let agent = Agent::start(AddressKind::Eni).await;
    let volume = agent.create_volume(0).await.unwrap();
    let tags = [("berth:cluster".to_owned(), "lab.forgotten-20270101T000000Z".to_owned())].into();
    agent.fake.cloud().create_tags(volume.as_str(), &tags).unwrap();
    assert_eq!(agent.create_volume(0).await, Err(FaultKind::Conflict));
}

#[tokio::test]
async fn an_inventory_takes_three_calls_and_finds_a_volume_without_tags() {
    let agent = Agent::start(AddressKind::Eni).await;
    let volume = agent.create_volume(0).await.unwrap();
    agent.aws.inventory(Vec::new()).await.unwrap();
    let before = agent.fake.cloud().calls().len();
    agent.aws.inventory(vec![volume.clone()]).await.unwrap();
    assert_eq!(agent.fake.cloud().calls().len() - before, 3);

    agent.fake.cloud().delete_tags(volume.as_str(), &["berth:cluster".to_owned()]).unwrap();
    let inventory = agent.aws.inventory(vec![volume.clone(), "vol-0000000000000dead".into()]).await.unwrap();
    assert_eq!(inventory.volumes.iter().map(|v| (&v.id, v.has_cluster_tag)).collect::<Vec<_>>(), [(&volume, false)]);

    agent.fake.fail(Service::Ec2, "DescribeInstances", Failure::Denied, 1);
    let fault = agent.aws.inventory(Vec::new()).await.unwrap_err();
    assert_eq!((fault.kind, fault.action.as_str()), (FaultKind::Denied, "ec2:DescribeInstances"));
}

#[tokio::test]
async fn an_eni_is_taken_and_released() {
    let agent = Agent::start(AddressKind::Eni).await;
    let own = async || {
        let interfaces = agent.aws.inventory(Vec::new()).await.unwrap().interfaces;
        assert_eq!(interfaces.len(), 3);
        interfaces.into_iter().find(|interface| interface.name == Some(Ok(berth(0)))).unwrap()
    };
    let interface = own().await;
    assert!(interface.link.subnet.contains(&agent.me.ip));
    agent.step(CloudStep::AttachInterface { interface: interface.id.clone(), index: 1 }).await.unwrap();
    let attachment = own().await.attachment.unwrap();
    assert_eq!((&attachment.instance, attachment.state), (&agent.me.instance, AttachmentState::Attached));

    let detach = CloudStep::DetachInterface { interface: interface.id, attachment: attachment.id };
    assert_eq!(agent.step(detach.clone()).await, Ok(Done::Plain));
    assert_eq!(agent.step(detach).await, Ok(Done::NothingToDo));
}

#[tokio::test]
async fn an_eip_is_taken_and_released() {
    let agent = Agent::start(AddressKind::Eip).await;
    let eip = agent.aws.inventory(Vec::new()).await.unwrap().eips.remove(0);
    agent.step(CloudStep::AssociateEip { allocation: eip.id.clone(), steal: false }).await.unwrap();
    assert_eq!(Metadata::new().unwrap().notices().await.unwrap().public_ip, Some(eip.public_ip));

    let association = agent.aws.inventory(Vec::new()).await.unwrap().eips.remove(0).association.unwrap();
    assert_eq!(association.instance.as_ref(), Some(&agent.me.instance));
    let release = CloudStep::DisassociateEip { allocation: eip.id, association: association.id };
    assert_eq!(agent.step(release.clone()).await, Ok(Done::Plain));
    assert_eq!(agent.step(release).await, Ok(Done::NothingToDo));
}

#[tokio::test]
async fn a_name_is_pointed_here() {
    let agent = Agent::start(AddressKind::Dns).await;
    let name = |number| Host::from(format!("etcd-{number}.lab.internal"));
    agent.step(CloudStep::UpsertName { name: name(1), ip: agent.me.ip, await_sync: true }).await.unwrap();
    assert_eq!(agent.aws.zone_entry(Some(name(1))).await, Ok(ZoneEntry(vec![agent.me.ip])));
    assert_eq!(agent.aws.zone_entry(Some(name(0))).await, Ok(ZoneEntry(Vec::new())));
}

#[tokio::test]
async fn each_form_of_signal_arrives_and_a_late_one_is_no_fault() {
    let agent = Agent::start(AddressKind::Eni).await;
    assert_eq!(agent.signal(SignalForm::Group).await, Err(FaultKind::Refused));
    assert_eq!(agent.signal(SignalForm::WaitCondition).await, Ok(Done::Plain));
    assert_eq!(agent.signal(SignalForm::Handle).await, Ok(Done::Plain));
    let body = agent.fake.cloud().get_object(NAME, "handle").unwrap().body.clone();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&body).unwrap()["UniqueId"], agent.me.instance.as_str());
    assert_eq!(agent.aws.stack().await, Ok(StackState::Standing));

    // The other two berths never signal, so the creation times out.
    agent.fake.cloud().run_for(Duration::from_hours(12));
    assert_eq!(agent.aws.stack().await, Ok(StackState::Deleting));
    assert_eq!(agent.signal(SignalForm::WaitCondition).await, Ok(Done::NothingToDo));
    assert_eq!(agent.signal(SignalForm::Handle).await, Ok(Done::NothingToDo));
}

#[tokio::test]
async fn an_instance_asks_for_its_replacement_and_sees_its_hook_through() {
    let agent = Agent::start(AddressKind::Eni).await;
    let (metadata, instance) = (Metadata::new().unwrap(), agent.me.instance.clone());
    let groups = agent.aws.groups().await.unwrap();
    let (group, hook) = (groups.of(&instance).unwrap().0.clone(), "berth-leave".to_owned());
    assert_eq!((groups.0.len(), group.in_stack, group.size_tag), (3, true, Some("3".parse())));
    let heartbeat = CloudStep::Heartbeat { group: group.name.clone(), hook: hook.clone() };
    assert_eq!(metadata.notices().await, Ok(Notices::default()));
    assert_eq!(agent.step(heartbeat.clone()).await, Ok(Done::NothingToDo));

    agent
        .fake
        .cloud()
        .schedule_event(&instance.as_str().into(), "instance-retirement", Duration::from_hours(9))
        .unwrap();
    agent.step(CloudStep::AskReplacement { instance: instance.clone() }).await.unwrap();
    assert_eq!(
        metadata.notices().await,
        Ok(Notices { terminating: true, scheduled_event: true, ..Notices::default() })
    );
    assert_eq!(agent.aws.groups().await.unwrap().of(&instance).unwrap().1.lifecycle, Lifecycle::InHook);
    assert_eq!(agent.step(heartbeat).await, Ok(Done::Plain));

    let complete = CloudStep::CompleteHook { group: group.name, hook, instance, verdict: Verdict::Success };
    assert_eq!(agent.step(complete.clone()).await, Ok(Done::Plain));
    assert_eq!(agent.step(complete).await, Ok(Done::NothingToDo));
}
