//! What an operator, or chance, does to AWS.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow, ensure};
use axum::body::Bytes;
use axum::http::Request;
use berth_cloud::cloudformation::StackSpec;
use berth_cloud::{
    Afterwards, Caller, ChangeAction, Cloud, Condition, Delays, InterfaceSpec, LaunchData, Policy, Process,
    RecordChange, RecordSet, Tags, VolumeSpec,
};
use berth_core::iam::NODE_OF;
use serde_json::Value;

use super::lookup::{self, CLUSTER_TAG};
use super::{firewall, roles, survey};
use crate::control::{Launch, Order};
use crate::place::{BUCKET, CLUSTER, SERVICES_IP, STACK};
use crate::spec::{Address, ClusterSpec, DEFAULT_IMAGE, Template};
use crate::wire;

pub fn carry_out(cloud: &mut Cloud, order: Order) -> Result<Value> {
    match order {
        Order::Inject(fault) => cloud.inject(fault),
        Order::SteadyDelays => {
            let Delays { launch, termination, .. } = Delays::instant();
            cloud.set_delays(Delays { jitter: false, launch, termination, ..Delays::typical() });
        }
        Order::CreateStack(spec) => create_stack(cloud, &spec)?,
        Order::UpdateStack(changes) => {
            let changes: Vec<_> = changes.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            cloud.change_stack(STACK, &changes)?;
        }
        Order::DeleteStack => cloud.delete_stack(STACK)?,
        Order::Launch(spec) => return launch(cloud, spec),
        Order::Stop(host) => drop(cloud.stop_instance(&lookup::host(cloud, &host)?)?),
        Order::Start(host) => drop(cloud.start_instance(&lookup::host(cloud, &host)?)?),
        Order::PowerCycle(host) => cloud.cut_power(&lookup::host(cloud, &host)?, Afterwards::Restart)?,
        Order::PowerDown(host) => cloud.cut_power(&lookup::host(cloud, &host)?, Afterwards::Stop)?,
        Order::PowerDownUnnoticed(host) => cloud.cut_power(&lookup::host(cloud, &host)?, Afterwards::StayDead)?,
        Order::TerminateInGroup(hosts) => {
            for host in lookup::hosts(cloud, &hosts)? {
                cloud.terminate_in_group(&host, false)?;
            }
        }
        Order::SpotNotice { host, notice } => cloud.interrupt_spot(&lookup::host(cloud, &host)?, notice)?,
        Order::ScheduledEvent { host, code, after } => {
            cloud.schedule_event(&lookup::host(cloud, &host)?, &code, after)?
        }
        Order::Suspend { berth, process } => {
            for group in lookup::groups(cloud, berth.as_deref())? {
                cloud.suspend_processes(&group, &[parse_process(&process)?])?;
            }
        }
        Order::Resume { berth, process } => {
            for group in lookup::groups(cloud, berth.as_deref())? {
                cloud.resume_processes(&group, &[parse_process(&process)?])?;
            }
        }
        Order::CreateVolume { zone, size_gib, tags } => {
            let zone = lookup::subnet(cloud, &zone)?.zone;
            let spec = VolumeSpec { zone, size_gib: Some(size_gib), tags, ..VolumeSpec::default() };
            return Ok(cloud.create_volume(spec)?.id.as_str().into());
        }
        Order::CreateInterface { zone, tags } => {
            let spec = InterfaceSpec { subnet: lookup::subnet(cloud, &zone)?.id, tags, ..InterfaceSpec::default() };
            return Ok(cloud.create_interface(spec)?.id.as_str().into());
        }
        Order::CreateHostedZone(name) => return Ok(cloud.create_hosted_zone(&name)?.as_str().into()),
        Order::PointName(name, ip) => point_name(cloud, name, ip)?,
        Order::Tag { resource, key, value: Some(value) } => {
            cloud.create_tags(&resource, &Tags::from([(key, value)]))?
        }
        Order::Tag { resource, key, value: None } => cloud.delete_tags(&resource, &[key])?,
        Order::TakeOutOfStack(group) => cloud.delete_group_tag(&group, "aws:cloudformation:stack-id")?,
        Order::PutRole { name, policy } => roles::put(cloud, &name, Policy::parse(&policy)?.into())?,
        Order::PutPolicy { name, policy } => return Ok(cloud.put_policy(&name, Policy::parse(&policy)?)?.into()),
        Order::Admit(port, range) => firewall::admit(cloud, port, Some(range))?,
        Order::CreateBucket { name, region } => cloud.create_bucket_in(&name, &region)?,
        Order::GetObjects { bucket, prefix } => {
            let keys = survey::keys_in(cloud, &bucket).into_iter().filter(|key| key.starts_with(&prefix));
            return keys.map(|key| Ok((key.clone(), hex::encode(&cloud.get_object(&bucket, &key)?.body)))).collect();
        }
        Order::PutBytes(key, bytes) => drop(cloud.put_object(BUCKET, &key, hex::decode(bytes)?, &Condition::None)?),
        Order::ListObjects => return Ok(survey::keys(cloud).into()),
        Order::GetObject(key) => {
            return Ok(cloud
                .get_object(BUCKET, &key)
                .ok()
                .map(|found| String::from_utf8_lossy(&found.body).into_owned())
                .into());
        }
        Order::PutObject(key, Some(text)) => {
            drop(cloud.put_object(BUCKET, &key, text.into_bytes(), &Condition::None)?)
        }
        Order::PutFile(key, path) => drop(cloud.put_object(BUCKET, &key, std::fs::read(path)?, &Condition::None)?),
        Order::PutObject(key, None) => drop(cloud.delete_object(BUCKET, &key, &Condition::None)?),
        Order::Api { service, action, parameters } => return call(cloud, &service, &action, &parameters),
    }
    Ok(Value::Null)
}

fn point_name(cloud: &mut Cloud, name: String, ip: Ipv4Addr) -> Result<()> {
    let zone = cloud.hosted_zones().find(|zone| format!("{name}.").ends_with(&zone.name));
    let zone = zone.with_context(|| format!("no hosted zone has {name}"))?.id.clone();
    let record = RecordSet { name, kind: "A".into(), ttl: 10, values: vec![ip.to_string()] };
    cloud.change_records(&zone, &[RecordChange { action: ChangeAction::Upsert, record }])?;
    Ok(())
}

fn parse_process(name: &str) -> Result<Process> {
    name.parse().map_err(|_| anyhow!("Auto Scaling has no process {name:?}"))
}

fn create_stack(cloud: &mut Cloud, cluster: &ClusterSpec) -> Result<()> {
    let mut spec = match cluster.template {
        Template::Cluster => StackSpec::cluster(cloud, STACK).parameter("Members", cluster.members),
        Template::Pool => {
            ensure!(cluster.members == 3, "the pool template always has 3 members");
            StackSpec::pool(cloud, STACK)
        }
    };
    let kind = match cluster.address {
        Address::Eni => "eni",
        Address::Eip => "eip",
        Address::Dns => "dns",
    };
    spec = spec
        .parameter("ClusterName", CLUSTER)
        .parameter("Bucket", BUCKET)
        .parameter("ImageId", DEFAULT_IMAGE)
        .parameter("AddressKind", kind)
        .parameter("AgentConfig", cluster.agent_config()?);
    let service_name = cluster.parameter.iter().find(|(name, _)| name == "ServiceName").map(|(_, name)| name.as_str());
    if let Some(domain) = cluster.domain().or(service_name) {
        // The zone is the user's, and outlives a stack.
        let found = cloud.hosted_zones().find(|zone| zone.name.trim_end_matches('.') == domain).map(|it| it.id.clone());
        let zone = found.map_or_else(|| cloud.create_hosted_zone(domain), Ok)?;
        spec = spec.parameter("DomainName", cluster.domain().unwrap_or_default()).parameter("HostedZoneId", zone);
    }
    spec.parameters.extend(cluster.parameter.iter().cloned());
    // The instances of a failed stack are what one wants to look at.
    spec.disable_rollback = true;
    cloud.create_stack(spec).context("creating the stack")?;
    // The templates open the default ports alone, so whoever changes one adds a rule.
    cloud.advance(cloud.now());
    let ports = cluster.set.iter().filter(|(key, _)| key.starts_with("etcd.") && key.ends_with("_port"));
    ports.filter_map(|(_, port)| port.parse().ok()).try_for_each(|port| firewall::admit(cloud, port, None))
}

fn launch(cloud: &mut Cloud, spec: Launch) -> Result<Value> {
    let of_stack = cloud.stack(STACK).ok().and_then(|stack| {
        let template = stack.physical_id("LaunchTemplate0").or(stack.physical_id("LaunchTemplate"))?;
        cloud.launch_template(&template.into())?.versions.last().cloned()
    });
    let mut data = of_stack.unwrap_or_else(|| LaunchData {
        image: DEFAULT_IMAGE.into(),
        instance_type: "m6i.large".into(),
        interface_tags: Tags::from([(NODE_OF.into(), CLUSTER.into())]),
        metadata_tags: true,
        ..LaunchData::default()
    });
    data.image = spec.image.unwrap_or(data.image);
    data.user_data = spec.user_data.map_or(data.user_data, |text| text.into_bytes().into());
    data.instance_tags = Tags::from([(CLUSTER_TAG.into(), CLUSTER.into())]);
    if let Some(role) = spec.role {
        roles::refresh(cloud)?;
        (data.instance_tags, data.interface_tags, data.profile) = (Tags::new(), Tags::new(), Some(role));
        data.security_groups = Vec::from_iter(firewall::of_stack(cloud, firewall::CLIENTS));
    }
    if spec.outsider {
        data.security_groups.clear();
    }
    data.instance_tags.extend(spec.tags);
    if data.profile.is_none() {
        data.profile = Some(roles::node(cloud, &data.instance_tags[CLUSTER_TAG])?);
    }
    Ok(cloud.run_instance(&data, &lookup::subnet(cloud, &spec.zone)?.id)?.as_str().into())
}

fn call(cloud: &mut Cloud, service: &str, action: &str, parameters: &[(String, String)]) -> Result<Value> {
    let form =
        form_urlencoded::Serializer::new(String::new()).append_pair("Action", action).extend_pairs(parameters).finish();
    // The credential's scope names the service. Nothing checks the signature.
    let credential = format!("lab-operator/20000101/{}/{service}/aws4_request", cloud.region());
    let request = Request::post(format!("http://{SERVICES_IP}/"))
        .header("authorization", format!("AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders=host, Signature=0"))
        .header("content-type", "application/x-www-form-urlencoded")
        .body(Bytes::from(form))?;
    let response =
        wire::api(cloud, &Caller::Operator, &request).response.with_context(|| format!("{action} got no reply"))?;
    let xml = String::from_utf8_lossy(response.body());
    ensure!(response.status().is_success(), "{action} failed: {xml}");
    Ok(xml.into())
}
