//! The steps that call EC2, Auto Scaling, Route 53 and CloudFormation.

use berth_cloud::{
    AddressTarget, ApiError, ApiResult, Cloud, GroupUpdate, HookResult, Service, Tags, VolumeSpec, VolumeState,
};
use berth_core::model::{BerthName, SignalForm, Token, Verdict, Zone, tag};
use berth_core::step::{CloudStep, Done};

use super::{Act, Timed};
use crate::clock::{MINUTE, millis};
use crate::deployment::{berth_tags, upsert};
use crate::site::Medium;
use crate::world::World;

fn plain<T>(result: ApiResult<T>) -> ApiResult<Done> {
    result.map(|_| Done::Plain)
}

/// For calls whose every refusal says that there is nothing to undo, or nothing pending.
fn unless_needless<T>(result: ApiResult<T>) -> ApiResult<Done> {
    Ok(if result.is_ok() { Done::Plain } else { Done::NothingToDo })
}

fn action(step: &CloudStep) -> (Service, &'static str) {
    match step {
        CloudStep::CreateVolume { .. } => (Service::Ec2, "CreateVolume"),
        CloudStep::AttachVolume { .. } => (Service::Ec2, "AttachVolume"),
        CloudStep::DetachVolume { .. } => (Service::Ec2, "DetachVolume"),
        CloudStep::ModifyVolume { .. } => (Service::Ec2, "ModifyVolume"),
        CloudStep::TagVolume { .. } => (Service::Ec2, "CreateTags"),
        CloudStep::AttachInterface { .. } => (Service::Ec2, "AttachNetworkInterface"),
        CloudStep::DetachInterface { .. } => (Service::Ec2, "DetachNetworkInterface"),
        CloudStep::AssociateEip { .. } => (Service::Ec2, "AssociateAddress"),
        CloudStep::DisassociateEip { .. } => (Service::Ec2, "DisassociateAddress"),
        CloudStep::Fence { .. } => (Service::Ec2, "TerminateInstances"),
        CloudStep::UpsertName { .. } | CloudStep::PointService { .. } => (Service::Route53, "ChangeResourceRecordSets"),
        CloudStep::Signal { .. } => (Service::CloudFormation, "SignalResource"),
        CloudStep::Heartbeat { .. } => (Service::AutoScaling, "RecordLifecycleActionHeartbeat"),
        CloudStep::CompleteHook { .. } => (Service::AutoScaling, "CompleteLifecycleAction"),
        CloudStep::AskReplacement { .. } => (Service::AutoScaling, "TerminateInstanceInAutoScalingGroup"),
        CloudStep::MoveGroup { .. } => (Service::AutoScaling, "UpdateAutoScalingGroup"),
    }
}

impl World<'_> {
    pub(super) fn cloud_step(&mut self, act: &Act, step: &CloudStep) -> Timed<Done> {
        let machine = &self.site.machines[act.node];
        let (me, primary) = (machine.id.clone(), machine.me.interface.as_str().into());
        let (hosted_zone, is_stack_busy) = (self.deployment.hosted_zone.clone(), self.now() < MINUTE);
        let is_awaited = self.is_awaited(act.node);
        let (service, action) = action(step);
        let (mut performed, mut syncing) = (None, 0);
        let (outcome, delay) = self.call(act.node, service, action, |cloud, _| {
            let done = match step {
                CloudStep::CreateVolume { berth, zone, token } => create_volume(cloud, *berth, zone, token),
                CloudStep::AttachVolume { volume, device } => {
                    plain(cloud.attach_volume(&volume.as_str().into(), &me, device.as_str()))
                }
                CloudStep::DetachVolume { volume } => {
                    unless_needless(cloud.detach_volume(&volume.as_str().into(), Some(&me), false))
                }
                CloudStep::TagVolume { volume, usage } => {
                    plain(cloud.create_tags(volume.as_str(), &Tags::from([(tag::STATE.into(), usage.to_string())])))
                }
                CloudStep::ModifyVolume { .. } => unreachable!("no config asks for more than a volume has"),
                CloudStep::AttachInterface { interface, index } => {
                    plain(cloud.attach_interface(&interface.as_str().into(), &me, *index))
                }
                CloudStep::DetachInterface { attachment, .. } => {
                    unless_needless(cloud.detach_interface(&attachment.as_str().into(), false))
                }
                CloudStep::AssociateEip { allocation, steal } => plain(cloud.associate_address(
                    &allocation.as_str().into(),
                    AddressTarget::Interface(primary),
                    *steal,
                )),
                CloudStep::DisassociateEip { association, .. } => {
                    unless_needless(cloud.disassociate_address(&association.as_str().into()))
                }
                CloudStep::UpsertName { name, ip, await_sync } => {
                    let change = cloud.change_records(&hosted_zone, &[upsert(name.as_str(), &[*ip])])?;
                    syncing = if *await_sync { millis(change.in_sync.since(change.submitted)) } else { 0 };
                    Ok(Done::Plain)
                }
                CloudStep::PointService { name, ips } => {
                    plain(cloud.change_records(&hosted_zone, &[upsert(name.as_str(), ips)]))
                }
                CloudStep::Signal { form: SignalForm::Group, .. } if is_awaited => Ok(Done::Plain),
                // A stack that is being created waits at its wait conditions, and not at its groups.
                CloudStep::Signal { .. } if !is_stack_busy => Ok(Done::NothingToDo),
                CloudStep::Signal { form: SignalForm::Group, .. } => Err(ApiError::validation("it is not waiting")),
                CloudStep::Signal { .. } => Ok(Done::Plain),
                CloudStep::Heartbeat { group, hook } => {
                    unless_needless(cloud.record_heartbeat(group.as_str(), hook, &me))
                }
                CloudStep::CompleteHook { group, hook, instance, verdict } => {
                    let result = if *verdict == Verdict::Success { HookResult::Continue } else { HookResult::Abandon };
                    unless_needless(cloud.complete_lifecycle_action(
                        group.as_str(),
                        hook,
                        &instance.as_str().into(),
                        result,
                    ))
                }
                CloudStep::Fence { instance } => unless_needless(cloud.terminate_instance(&instance.as_str().into())),
                CloudStep::AskReplacement { instance } => {
                    plain(cloud.terminate_in_group(&instance.as_str().into(), false))
                }
                CloudStep::MoveGroup { group, subnet } => {
                    let update = GroupUpdate { subnets: Some(vec![subnet.as_str().into()]), ..Default::default() };
                    plain(cloud.update_group(group.as_str(), update))
                }
            }?;
            performed = Some(done.clone());
            Ok(done)
        });
        match (step, performed) {
            (CloudStep::CreateVolume { berth, .. }, Some(Done::Created(volume)))
                if self.site.medium_of(volume.as_str()).is_none() =>
            {
                self.tally.count("volumes created");
                self.site.media.push(Medium::blank(volume, *berth));
            }
            (_, Some(Done::Plain)) => {
                self.judge_cloud_effect(act, step);
                self.site.network.forget_names();
                self.rewire();
            }
            _ => {}
        }
        (outcome, delay + syncing)
    }
}

fn create_volume(cloud: &mut Cloud, berth: BerthName, zone: &Zone, token: &Token) -> ApiResult<Done> {
    let volume = cloud.create_volume(VolumeSpec {
        zone: zone.as_str().into(),
        size_gib: Some(20),
        client_token: Some(token.to_string()),
        tags: berth_tags(berth),
        ..Default::default()
    })?;
    if volume.state == VolumeState::Error {
        return Err(ApiError::new("IdempotentParameterMismatch", "the token's volume has failed"));
    }
    Ok(Done::Created(volume.id.as_str().into()))
}
