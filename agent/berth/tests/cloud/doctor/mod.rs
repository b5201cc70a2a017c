//! `berth doctor`, on the shipped templates' resources. The tests play the agents, and the AWS CLI runs the fixes.

mod bucket;
mod bundle;
mod outages;
mod reports;
mod resources;

use std::time::Duration;

use berth_cloud::cloudformation::StackSpec;
use berth_cloud::{
    AddressTarget, Caller, ChangeAction, Cloud, HostedZoneId, Instance, RecordChange, RecordSet, Settings, Tags, Time,
    VolumeId, VolumeSpec,
};
use berth_core::config::{AddressKind, Config};
use berth_core::model::{Contact, ContactReport, Host, Report, SetupReport, Stored, UsageReport};
use berth_core::record::{Record, Wiring};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::process::Command;

use crate::fake::{ADDRESS, Fake, NAME};
use crate::scene::{Ran, berth, founded, report};

const DOMAIN: &str = "lab.test";
const SERVICE_NAME: &str = "etcd.lab.test";
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Where tests/setup puts the AWS CLI if this machine's will not do.
const TOOLS: &str = "/var/cache/berth/tools/bin";

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub is_pool: bool,
    pub kind: AddressKind,
    /// With a hosted zone and a service name, and, but for Elastic IPs, a domain.
    pub has_zone: bool,
}

impl Shape {
    pub const fn of(kind: AddressKind, has_zone: bool) -> Self {
        Self { is_pool: false, kind, has_zone }
    }
}

const USUAL: Shape = Shape::of(AddressKind::Eni, false);

/// A healthy cluster of three.
pub struct Ward {
    fake: Fake,
    zone: Option<HostedZoneId>,
    holders: Vec<Instance>,
    volumes: Vec<VolumeId>,
    reports: Vec<Report>,
}

/// What `berth doctor --json` said.
struct Said {
    code: i32,
    json: Value,
}

fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn wall_clock() -> Time {
    Time::from_millis(Timestamp::now().as_millisecond().try_into().unwrap())
}

impl Ward {
    /// The model's clock is this machine's, and the caller is the operator.
    async fn start(shape: Shape) -> Self {
        let fake = Fake::start().await;
        Self::restart(&fake, shape).await
    }

    async fn restart(fake: &Fake, shape: Shape) -> Self {
        let start = wall_clock() - Duration::from_secs(90);
        *fake.cloud() = Cloud::new(Settings { endpoint: format!("http://{ADDRESS}"), start, ..Settings::default() });
        let bucket = StackSpec::new("bucket", berth_cloud::cloudformation::BUCKET_TEMPLATE);
        fake.cloud().create_stack(bucket.parameter("BucketName", NAME)).unwrap();
        fake.assume("operator").await;
        Self::on(fake, shape)
    }

    pub fn on(fake: &Fake, shape: Shape) -> Self {
        let mut cloud = fake.cloud();
        let shipped = if shape.is_pool { StackSpec::pool } else { StackSpec::cluster };
        let mut spec = shipped(&cloud, NAME).parameter("AddressKind", shape.kind);
        let zone = shape.has_zone.then(|| cloud.create_hosted_zone(DOMAIN).unwrap());
        if let Some(zone) = &zone {
            spec = spec.parameter("HostedZoneId", zone).parameter("ServiceName", SERVICE_NAME);
        }
        if shape.kind == AddressKind::Dns || (shape.has_zone && shape.kind == AddressKind::Eni) {
            spec = spec.parameter("DomainName", DOMAIN);
        }
        cloud.create_stack(spec).unwrap();
        cloud.run_for(Duration::from_secs(60));
        let mut holders = Vec::from_iter(cloud.instances().cloned());
        holders.sort_by(|a, b| a.zone.cmp(&b.zone));
        let script = String::from_utf8(holders[0].user_data.to_vec()).unwrap();
        let config = script.split("EOF_CONFIG").nth(1).unwrap().trim_start_matches('\'');
        let config = berth_core::config::read(&[("user data", config)]).unwrap();
        drop(cloud);

        let mut ward = Self { fake: fake.clone(), zone, holders, volumes: Vec::new(), reports: Vec::new() };
        let mut record = Record { wiring: Some(Wiring::of(&config)), ..Record::clone(&founded()) };
        let mut ips = Vec::new();
        for number in 0..3 {
            let (volume, (host, ip)) = (ward.claim(number), ward.take_address(number, &config));
            let entry = record.berths.get_mut(&berth(number)).unwrap();
            (entry.volume, entry.host) = (Some(volume.as_str().into()), host);
            ward.volumes.push(volume);
            ips.push(ip);
        }
        if shape.has_zone {
            ward.point(SERVICE_NAME, &ips);
        }
        ward.reports = (0..3).map(|number| ward.report(number, &record, &config)).collect();
        fake.put("lab/record.json", record.encode());
        ward.publish(|_, _| {});
        ward
    }

    fn claim(&self, number: u8) -> VolumeId {
        let (holder, name) = (&self.holders[usize::from(number)], berth(number).to_string());
        let brought = self.fake.cloud().volumes().find(|it| !it.root && it.zone == holder.zone).map(|it| it.id.clone());
        let volume = brought.unwrap_or_else(|| self.new_volume(holder, &name));
        let mut cloud = self.fake.cloud();
        cloud.create_tags(volume.as_str(), &tags(&[("berth:state", "used")])).unwrap();
        cloud.attach_volume(&volume, &holder.id, "/dev/sdf").unwrap();
        volume
    }

    fn new_volume(&self, beside: &Instance, name: &str) -> VolumeId {
        let (mut cloud, tags) = (self.fake.cloud(), tags(&[("berth:cluster", NAME), ("berth:name", name)]));
        let spec = VolumeSpec { zone: beside.zone.clone(), size_gib: Some(1), tags, ..VolumeSpec::default() };
        let id = cloud.create_volume(spec).unwrap().id.clone();
        cloud.run_for(Duration::from_secs(5));
        id
    }

    /// Gives the berth's host, and the private address behind it.
    fn take_address(&self, number: u8, config: &Config) -> (Host, String) {
        let (holder, mut cloud) = (&self.holders[usize::from(number)], self.fake.cloud());
        let is_own = |tags: &Tags| tags.get("berth:name") == Some(&berth(number).to_string());
        let mut ip = holder.private_ip;
        match config.address.kind {
            AddressKind::Eni => {
                let interface =
                    cloud.interfaces().find(|it| is_own(&it.tags) && it.holder().is_none()).unwrap().clone();
                cloud.attach_interface(&interface.id, &holder.id, 1).unwrap();
                ip = interface.private_ip;
            }
            AddressKind::Eip => {
                let address = cloud.addresses().find(|it| is_own(&it.tags)).unwrap().clone();
                cloud.associate_address(&address.id, AddressTarget::Instance(holder.id.clone()), true).unwrap();
                return (cloud.public_host_name(address.public_ip).into(), ip.to_string());
            }
            AddressKind::Dns => {}
        }
        drop(cloud);
        let name = config.address.domain.as_ref().map(|domain| format!("{}.{domain}", berth(number)));
        name.iter().filter(|_| self.zone.is_some()).for_each(|name| self.point(name, &[ip.to_string()]));
        (name.map_or(ip.into(), Host::from), ip.to_string())
    }

    fn point(&self, name: &str, ips: &[String]) {
        let record = RecordSet { name: name.into(), kind: "A".into(), ttl: 10, values: ips.to_vec() };
        let change = RecordChange { action: ChangeAction::Upsert, record };
        self.fake.cloud().change_records(self.zone.as_ref().unwrap(), &[change]).unwrap();
    }

    fn report(&self, number: u8, record: &Record, config: &Config) -> Report {
        let answered = |host: &Host| ContactReport { host: host.clone(), contact: Contact::Answered, cause: None };
        Report {
            instance: self.holders[usize::from(number)].id.as_str().into(),
            volume: record.volume_of(berth(number)).cloned(),
            // So that no report goes stale while a slow machine runs the test.
            interval_ms: 3_600_000,
            setup: Some(SetupReport::of(config)),
            contacts: record.berths.values().map(|entry| answered(&entry.host)).collect(),
            certificates_expire: Some(self.now() + DAY * 20),
            cas_expire: Some(self.now() + DAY * 3000),
            usage: Some(UsageReport { fsyncs: 5000, fsync_p99_micros: Some(2000), ..UsageReport::default() }),
            ..report(number)
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_millisecond(self.fake.cloud().now().as_millis().try_into().unwrap()).unwrap()
    }

    /// Publishes the healthy reports, as `change` leaves them.
    fn publish(&self, change: impl Fn(usize, &mut Report)) {
        for (number, healthy) in self.reports.iter().enumerate() {
            let mut report = Report { written: self.now(), ..healthy.clone() };
            change(number, &mut report);
            self.fake.publish(&report);
        }
    }

    fn group(&self, number: usize) -> String {
        self.holders[number].tags["aws:autoscaling:groupName"].clone()
    }

    fn catch_up(&self) {
        let mut cloud = self.fake.cloud();
        let behind = wall_clock().since(cloud.now());
        cloud.run_for(behind);
    }

    async fn run(&self, flags: &str) -> Ran {
        self.catch_up();
        self.fake.berth(format!("doctor {flags}").trim()).await
    }

    async fn ask(&self) -> Said {
        let ran = self.run("--json").await;
        Said { code: ran.code, json: serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:#?}")) }
    }

    /// Runs every command of the AWS CLI that the findings give, as an administrator. Then nothing must be left.
    async fn mend(&self, said: &Said) {
        let caller = self.fake.caller();
        self.fake.act_as(Caller::Operator);
        for command in said.findings().filter_map(|it| it["command"].as_str()).filter(|it| it.starts_with("aws ")) {
            let path = format!("{TOOLS}:{}", std::env::var("PATH").unwrap());
            let mut shell = Command::new("sh");
            let output = shell.args(["-c", command]).env("PATH", path).env("NO_PROXY", "*").output().await.unwrap();
            assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        }
        self.fake.act_as(caller);
        self.ask().await.finds(0, &[]);
    }
}

impl Said {
    fn findings(&self) -> impl Iterator<Item = &Value> {
        self.json["findings"].as_array().unwrap().iter()
    }

    /// Just these, in this order: each with its check and code as `check/code`, and words of its problem, fix or command.
    #[track_caller]
    fn finds(&self, code: i32, expected: &[(&str, &str)]) -> &Self {
        let text = |finding: &Value, field: &str| finding[field].as_str().unwrap_or_default().to_owned();
        let names = Vec::from_iter(self.findings().map(|it| format!("{}/{}", text(it, "check"), text(it, "code"))));
        assert_eq!(names, Vec::from_iter(expected.iter().map(|(name, _)| *name)), "{:#}", self.json);
        for (finding, (_, words)) in self.findings().zip(expected) {
            let all = ["problem", "fix", "command"].map(|field| text(finding, field)).join(" | ");
            assert!(all.contains(words) && !text(finding, "fix").is_empty(), "{words:?} is not in {all:?}");
        }
        assert_eq!(self.code, code, "{:#}", self.json);
        self
    }

    /// The names of the checks in that state.
    fn in_state(&self, state: &str) -> Vec<&str> {
        let checks = self.json["checks"].as_array().unwrap().iter();
        checks.filter(|check| check["state"] == state).map(|check| check["name"].as_str().unwrap()).collect()
    }
}

#[tokio::test]
async fn a_healthy_cluster_of_any_shape_has_no_finding_and_is_only_read() {
    let fake = Fake::start().await;
    let pool = |kind, has_zone| Shape { is_pool: true, kind, has_zone };
    let groups = AddressKind::ALL.into_iter().flat_map(|kind| [false, true].map(|has_zone| Shape::of(kind, has_zone)));
    for shape in groups.chain([pool(AddressKind::Eni, true), pool(AddressKind::Eip, false)]) {
        let said = Ward::restart(&fake, shape).await.ask().await;
        let by_ip = shape.kind == AddressKind::Eni && !shape.has_zone;
        assert_eq!(said.finds(0, &[]).in_state("ok").len(), 11 - usize::from(by_ip), "{shape:?}: {:#}", said.json);
        let cloud = fake.cloud();
        let is_read = |action: &str| ["Describe", "Get", "List"].iter().any(|verb| action.starts_with(verb));
        assert!(cloud.calls().iter().all(|call| is_read(&call.action)), "{:#?}", cloud.calls());
        assert!(cloud.denials().is_empty(), "{:#?}", cloud.denials());
    }
}

#[tokio::test]
async fn the_page_gives_each_finding_with_its_fix_and_keeps_text_as_text() {
    let ward = Ward::start(USUAL).await;
    ward.fake.cloud().set_versioning(NAME, false).unwrap();
    ward.publish(|number, report| match number {
        0 => report.usage = None,
        1 => {
            let contact = &mut report.contacts[2];
            (contact.contact, contact.cause) = (Contact::Rejected, Some("bad\u{1b}[2J\nok".into()));
        }
        _ => {}
    });
    let ran = ward.run("").await;
    assert_eq!(ran.code, 4);
    let days = regex_lite::Regex::new(r"last \w+").unwrap();
    let ip = regex_lite::Regex::new(r"198\.18\.[0-9.]+").unwrap();
    insta::assert_snapshot!(ip.replace_all(&days.replace(&ran.out, "last DAYS"), "IP"));
}
