//! Every kind of call that an agent with a given config makes, through its real adapters, against any server.

use std::sync::Arc;

use berth::aws::{Aws, Gauge, load_sdk_config};
use berth::bucket::{Bucket, RequestPath};
use berth::events::{Event, Kind};
use berth_core::config::{AddressKind, Config};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{Fault, Host, SignalForm, Verdict};
use berth_core::observe::{BucketRecord, Capacity, Me, Usage};
use berth_core::record::Change;
use berth_core::software::{Digest, etcd_key};
use berth_core::step::{BucketStep, CloudStep, Done};

use crate::scene::{berth, founded, report};

pub struct Tour<'a> {
    aws: Aws,
    config: Config,
    me: Me,
    /// Lets a step's effect finish.
    settle: &'a dyn Fn(),
    failed: Vec<Fault>,
}

impl<'a> Tour<'a> {
    /// Starts on an instance of a group with the cluster's tag, and ends that instance. Returns the steps that failed.
    pub async fn run(config: Config, me: Me, settle: &'a dyn Fn()) -> Vec<Fault> {
        let sdk = load_sdk_config(Some(me.region.clone())).await;
        objects(&Bucket::new(&sdk, &config.bucket, &config.prefix, &config.cluster)).await;

        // An instance whose group lacks the cluster's tag finds it another way.
        let stranger = Config { cluster: "untagged".parse().unwrap(), ..config.clone() };
        let groups = Aws::new(&sdk, Arc::new(stranger), me.clone()).groups().await.unwrap();
        assert!(groups.of(&me.instance).is_some(), "{groups:?}");

        let aws = Aws::new(&sdk, Arc::new(config.clone()), me.clone());
        let mut tour = Self { aws, config, me, settle, failed: Vec::new() };
        tour.volume().await;
        tour.address().await;
        tour.names().await;
        if tour.config.metrics.cloudwatch {
            tour.failed.extend(tour.aws.publish(&Gauge::ALL.map(|gauge| (gauge, 1.5))).await.err());
        }
        tour.leave().await;
        tour.failed
    }

    async fn step(&mut self, step: CloudStep) -> Option<Done> {
        let outcome = self.aws.execute(step.clone()).await;
        assert_ne!(outcome, Ok(Done::NothingToDo), "{step:?}");
        (self.settle)();
        outcome.map_err(|fault| self.failed.push(fault)).ok()
    }

    async fn volume(&mut self) {
        let zone = self.me.zone.clone();
        if self.config.volume.is_some() {
            self.step(CloudStep::CreateVolume { berth: berth(0), zone: zone.clone(), token: "token".into() }).await;
        }
        let volumes = self.aws.inventory(Vec::new()).await.unwrap().volumes;
        let found = volumes.into_iter().find(|volume| volume.zone == zone);
        let volume = found.unwrap_or_else(|| panic!("there is no volume: {:?}", self.failed)).id;
        self.step(CloudStep::AttachVolume { volume: volume.clone(), device: "/dev/sdf".into() }).await;
        self.step(CloudStep::TagVolume { volume: volume.clone(), usage: Usage::Used }).await;

        let inventory = self.aws.inventory(vec!["vol-0000000000000dead".into()]).await.unwrap();
        let seen = inventory.volumes.iter().find(|seen| seen.id == volume).unwrap();
        assert_eq!((seen.holder(), seen.usage), (Some(&self.me.instance), Some(Usage::Used)), "{:?}", self.failed);
        let to = Capacity { size_gib: seen.capacity.size_gib + 1, ..seen.capacity };
        self.step(CloudStep::ModifyVolume { volume: volume.clone(), to }).await;
        self.step(CloudStep::DetachVolume { volume }).await;
    }

    async fn address(&mut self) {
        let mut before = self.aws.inventory(Vec::new()).await.unwrap();
        match self.config.address.kind {
            AddressKind::Eni => {
                let interface = before.interfaces.into_iter().find(|it| it.zone == self.me.zone).unwrap().id;
                self.step(CloudStep::AttachInterface { interface: interface.clone(), index: 1 }).await;
                let after = self.aws.inventory(Vec::new()).await.unwrap().interfaces;
                let attachment = after.into_iter().find_map(|it| it.attachment).expect("an attachment").id;
                self.step(CloudStep::DetachInterface { interface, attachment }).await;
            }
            AddressKind::Eip => {
                let allocation = before.eips.remove(0).id;
                self.step(CloudStep::AssociateEip { allocation: allocation.clone(), steal: false }).await;
                let after = self.aws.inventory(Vec::new()).await.unwrap().eips;
                let association = after.into_iter().find_map(|it| it.association).expect("an association").id;
                self.step(CloudStep::DisassociateEip { allocation, association }).await;
            }
            AddressKind::Dns => {}
        }
    }

    async fn names(&mut self) {
        let (address, ip) = (self.config.address.clone(), self.me.ip);
        if let Some(domain) = address.domain.as_ref().filter(|_| address.manages_berth_names()) {
            let name = Host::from(format!("etcd-0.{domain}"));
            self.step(CloudStep::UpsertName { name: name.clone(), ip, await_sync: true }).await;
            assert_eq!(self.aws.zone_entry(Some(name)).await.unwrap().0, [ip]);
        }
        if let Some(name) = address.managed_service_name() {
            self.step(CloudStep::PointService { name: name.into(), ips: vec![ip] }).await;
            assert_eq!(self.aws.service_entry().await.unwrap().0, [ip]);
        }
    }

    async fn leave(&mut self) {
        self.aws.stack().await.unwrap();
        let form =
            if self.config.signal.wait_condition.is_some() { SignalForm::WaitCondition } else { SignalForm::Group };
        self.step(CloudStep::Signal { form, verdict: Verdict::Success, reason: "serving".into() }).await;

        let (instance, hook) = (self.me.instance.clone(), self.config.lifecycle.termination_hook.clone());
        let own = self.aws.groups().await.unwrap().of(&instance).unwrap().0.clone();
        let group = own.name;
        if self.config.volume.is_some() {
            self.step(CloudStep::MoveGroup { group: group.clone(), subnet: own.subnets[0].clone() }).await;
        }
        self.step(CloudStep::AskReplacement { instance: instance.clone() }).await;
        self.step(CloudStep::Heartbeat { group: group.clone(), hook: hook.clone() }).await;
        self.step(CloudStep::CompleteHook { group, hook, instance: instance.clone(), verdict: Verdict::Success }).await;
        self.step(CloudStep::Fence { instance }).await;
    }
}

async fn objects(bucket: &Bucket) {
    assert!(matches!(bucket.record().await, Ok(BucketRecord::Absent { has_backups: false })));
    bucket.execute(BucketStep::CreateRecord { record: founded() }).await.unwrap();
    let Ok(BucketRecord::Present { record, etag }) = bucket.record().await else { panic!("the record is not there") };
    let change = Change::Resume;
    bucket.execute(BucketStep::ChangeRecord { change, next: record, expect: etag }).await.unwrap();

    crate::store::fail_an_upload(bucket, false).await;

    let archive = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&archive, "etcd").unwrap();
    let key = etcd_key(EtcdVersion::new(3, 5, 30), &Digest::of(b"etcd"));
    bucket.create_from_file(&key, archive.path()).await.unwrap();

    bucket.put_keys(b"first".into(), None).await.unwrap();
    let (_, version) = bucket.get_keys().await.unwrap().unwrap();
    bucket.put_keys(b"second".into(), Some(version)).await.unwrap();

    bucket.put_event(&Event::new(Kind::Agent, "started")).await.unwrap();

    bucket.put_report(&report(0)).await.unwrap();
    assert_eq!(bucket.reports().await.unwrap().0.len(), 1);
    bucket.execute(BucketStep::DeleteReport { instance: report(0).instance }).await.unwrap();

    bucket.put_request(&RequestPath::new(&"app".parse().unwrap(), "host"), b"request").await.unwrap();
    let (path, version) = bucket.requests().await.unwrap().remove(0);
    bucket.delete_request(&path, &version).await.unwrap();
    assert_eq!(bucket.requests().await.unwrap(), []);
}
