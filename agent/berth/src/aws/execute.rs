//! Carries out the planner's cloud steps. Each makes its change with one call.

use aws_sdk_ec2::types::{ResourceType, Tag, TagSpecification};
use berth_core::model::{BerthName, Fault, FaultKind, Token, Verdict, Zone, tag};
use berth_core::observe::VolumeState;
use berth_core::step::{CloudStep, Done, Outcome};

use super::fault::{During, Failure, incomplete};
use super::{Aws, http, interpret};

impl Aws {
    pub async fn execute(&self, step: CloudStep) -> Outcome {
        let (ec2, autoscaling, me) = (&self.ec2.client, &self.autoscaling, self.me.instance.as_str());
        match step {
            CloudStep::CreateVolume { berth, zone, token } => self.create_volume(berth, &zone, &token).await,
            CloudStep::ModifyVolume { volume, to } => self.enlarge_volume(&volume, to).await,
            CloudStep::AttachVolume { volume, device } => {
                let call = ec2.attach_volume().volume_id(volume.as_str()).instance_id(me).device(device.as_str());
                done(call.send().await.during("ec2:AttachVolume"))
            }
            CloudStep::DetachVolume { volume } => {
                let call = ec2.detach_volume().volume_id(volume.as_str()).instance_id(me);
                done_unless(call.send().await.during("ec2:DetachVolume"), is_not_attached)
            }
            CloudStep::TagVolume { volume, usage } => {
                self.ec2.tag(&volume, tag::STATE, &usage.to_string()).await.map(|()| Done::Plain)
            }
            CloudStep::AttachInterface { interface, index } => {
                let call = ec2.attach_network_interface().network_interface_id(interface.as_str()).instance_id(me);
                let call = call.device_index(saturate(index.into())).network_card_index(0);
                done(call.send().await.during("ec2:AttachNetworkInterface"))
            }
            CloudStep::DetachInterface { attachment, .. } => {
                let answer = ec2.detach_network_interface().attachment_id(attachment.as_str()).send().await;
                let is_gone = |failure: &Failure| failure.is("InvalidAttachmentID.NotFound");
                done_unless(answer.during("ec2:DetachNetworkInterface"), is_gone)
            }
            CloudStep::AssociateEip { allocation, steal } => {
                let call = ec2.associate_address().allocation_id(allocation.as_str()).allow_reassociation(steal);
                let answer = call.network_interface_id(self.me.interface.as_str()).send().await;
                // Whatever the answer: the change itself may have cut the reply off.
                http::drop_connections();
                done(answer.during("ec2:AssociateAddress"))
            }
            CloudStep::DisassociateEip { association, .. } => {
                let answer = ec2.disassociate_address().association_id(association.as_str()).send().await;
                http::drop_connections();
                let is_gone = |failure: &Failure| failure.is("InvalidAssociationID.NotFound");
                done_unless(answer.during("ec2:DisassociateAddress"), is_gone)
            }
            CloudStep::UpsertName { name, ip, await_sync } => self.upsert_name(&name, &[ip], await_sync).await,
            CloudStep::PointService { name, ips } => self.upsert_name(&name, &ips, false).await,
            CloudStep::Signal { form, verdict, reason } => self.signal(form, verdict, &reason).await,
            CloudStep::Heartbeat { group, hook } => {
                let call = autoscaling.record_lifecycle_action_heartbeat().auto_scaling_group_name(group.as_str());
                let answer = call.lifecycle_hook_name(hook).instance_id(me).send().await;
                done_unless(answer.during("autoscaling:RecordLifecycleActionHeartbeat"), is_not_pending)
            }
            CloudStep::CompleteHook { group, hook, instance, verdict } => {
                let result = if verdict == Verdict::Success { "CONTINUE" } else { "ABANDON" };
                let call = autoscaling.complete_lifecycle_action().auto_scaling_group_name(group.as_str());
                let call = call.lifecycle_hook_name(hook).instance_id(instance.as_str());
                let answer = call.lifecycle_action_result(result).send().await;
                done_unless(answer.during("autoscaling:CompleteLifecycleAction"), is_not_pending)
            }
            CloudStep::Fence { instance } => {
                // A hung host ignores the power button.
                let call = ec2.terminate_instances().instance_ids(instance.as_str()).force(true).skip_os_shutdown(true);
                let answer = call.send().await;
                done_unless(answer.during("ec2:TerminateInstances"), |failure| failure.is("InvalidInstanceID.NotFound"))
            }
            CloudStep::AskReplacement { instance } => {
                let call = autoscaling.terminate_instance_in_auto_scaling_group().instance_id(instance.as_str());
                let answer = call.should_decrement_desired_capacity(false).send().await;
                done(answer.during("autoscaling:TerminateInstanceInAutoScalingGroup"))
            }
            CloudStep::MoveGroup { group, subnet } => {
                let call = autoscaling.update_auto_scaling_group().auto_scaling_group_name(group.as_str());
                let answer = call.vpc_zone_identifier(subnet.as_str()).send().await;
                done(answer.during("autoscaling:UpdateAutoScalingGroup"))
            }
        }
    }

    async fn create_volume(&self, berth: BerthName, zone: &Zone, token: &Token) -> Outcome {
        const ACTION: &str = "ec2:CreateVolume";
        let Some(wanted) = &self.config.volume else {
            return Err(Fault::new(FaultKind::Refused, ACTION, "the config has no [volume] table"));
        };
        let cluster = &self.config.cluster;
        let mut tags = wanted.tags.clone();
        tags.entry("Name".to_owned()).or_insert_with(|| format!("{cluster}-{berth}"));
        tags.extend([(tag::CLUSTER.to_owned(), cluster.to_string()), (tag::NAME.to_owned(), berth.to_string())]);
        let tags = tags.into_iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let tags = TagSpecification::builder().resource_type(ResourceType::Volume).set_tags(Some(tags.collect()));

        let call = (self.ec2.client.create_volume())
            .client_token(token.as_str())
            .availability_zone(zone.as_str())
            .size(saturate(wanted.size_gib()))
            .volume_type(wanted.volume_type.as_str().into())
            .set_iops(wanted.iops.map(|iops| saturate(iops.into())))
            .set_throughput(wanted.throughput.map(|rate| saturate(rate.into())))
            // An explicit `false` is refused where the account encrypts by default.
            .set_encrypted(wanted.encrypted.then_some(true))
            .set_kms_key_id(wanted.kms_key.clone())
            .tag_specifications(tags.build());
        let answer = call.send().await.during(ACTION)?;
        let id = answer.volume_id().ok_or_else(|| incomplete(ACTION, "volume ID"))?;
        // EC2 answers a token that it remembers with that token's volume, which `berth forget` may have given up since.
        // A failed look is no matter: the planner asks again when the volume does not turn up.
        let present = self.ec2.volume(id).await.ok().flatten();
        let state = present.as_ref().and_then(|volume| volume.state()).or(answer.state());
        let owner = present.as_ref().and_then(|volume| interpret::tag_value(volume.tags(), tag::CLUSTER));
        if state.map(interpret::volume_state) == Some(VolumeState::Gone)
            || owner.is_some_and(|owner| owner != cluster.as_str())
        {
            let detail = format!(
                "its token was spent on {id}, which is gone or no longer this cluster's; a new volume vanishes if its KMS key cannot be used"
            );
            return Err(Fault::new(FaultKind::Conflict, ACTION, detail));
        }
        Ok(Done::Created(id.into()))
    }
}

fn done<T>(answer: Result<T, Failure>) -> Outcome {
    done_unless(answer, |_| false)
}

fn done_unless<T>(answer: Result<T, Failure>, is_needless: impl Fn(&Failure) -> bool) -> Outcome {
    match answer {
        Ok(_) => Ok(Done::Plain),
        Err(failure) if is_needless(&failure) => Ok(Done::NothingToDo),
        Err(failure) => Err(failure.into()),
    }
}

/// `IncorrectState` alone is not enough: an attachment that is under way may give it too.
fn is_not_attached(failure: &Failure) -> bool {
    failure.is("InvalidVolume.NotFound")
        || failure.is("InvalidAttachment.NotFound")
        || ["available", "creating", "delet"].iter().any(|state| failure.says("IncorrectState", state))
}

fn is_not_pending(failure: &Failure) -> bool {
    ["No active Lifecycle Action", "not found"].iter().any(|words| failure.says("ValidationError", words))
}

/// EC2 refuses the result, and names its own limit.
pub(super) fn saturate(number: u64) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detach_is_needless_only_when_ec2_says_that_the_volume_is_not_here() {
        let needless = |code, message| is_not_attached(&Failure::answered("ec2:DetachVolume", 400, code, message));
        assert!(needless("IncorrectState", "Volume 'vol-1' is in the 'available' state."));
        assert!(needless("InvalidAttachment.NotFound", ""));
        assert!(!needless("IncorrectState", "Volume 'vol-1' is in the 'attaching' state."));
        assert!(!needless("UnauthorizedOperation", ""));
    }
}
