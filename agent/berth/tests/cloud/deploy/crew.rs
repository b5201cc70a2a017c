//! Stand-ins that also keep a record and reports: they follow the stack's size, and its version of etcd.

use std::cell::{Cell, RefCell};

use berth_cloud::{Condition, InstanceId, Tags, VolumeId, VolumeSpec};
use berth_core::etcd::EtcdVersion;
use berth_core::model::{BackupReport, Report, Role, Stored, UpkeepReport};
use berth_core::record::{Answer, Change, Declined, Record, Stage, VersionChange};
use jiff::Timestamp;

use super::*;
use crate::scene::{berth, founded, member, report};

const RECORD: &str = "lab/record.json";

/// How the stack stood after an update.
#[derive(Debug, PartialEq)]
pub struct Station {
    pub members: String,
    pub instance_type: String,
    pub first: InstanceId,
}

pub struct Crew {
    pub desk: Desk,
    pub stations: RefCell<Vec<Station>>,
    /// `None` plays agents that know no upgrades.
    pub upkeep: RefCell<Option<UpkeepReport>>,
    pub rehearsal_fails: Cell<bool>,
    /// The last member fails on the new version.
    pub crossing_fails: Cell<bool>,
    pub rehearsals: Cell<usize>,
}

impl Crew {
    /// A cluster that has run `etcd` since it was created.
    pub async fn start(members: u8, etcd: &str) -> Self {
        let desk = Desk::start().await;
        desk.create(&format!("--members {members} --etcd {etcd} --set etcd.quota=1GiB")).await;
        let mut record = Record::clone(&founded());
        record.berths.clear();
        desk.fake.put(RECORD, record.encode());
        desk.fake.change(Change::Versions(VersionChange::Settle(etcd.parse().unwrap())));
        let (stations, upkeep) = (RefCell::default(), RefCell::new(Some(UpkeepReport::default())));
        let (rehearsal_fails, crossing_fails, rehearsals) = Default::default();
        let crew = Self { desk, stations, upkeep, rehearsal_fails, crossing_fails, rehearsals };
        crew.play();
        crew
    }

    pub async fn deploy(&self, flags: &str) -> Ran {
        self.deploy_until(flags, || false).await.unwrap()
    }

    /// The command is killed as soon as `stops` holds, before the stand-ins do any more.
    pub async fn deploy_until(&self, flags: &str, stops: impl Fn() -> bool) -> Option<Ran> {
        self.play();
        let work = async {
            while !stops() {
                self.play();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let command = format!("deploy --no-backup {flags}");
        tokio::select! {
            ran = self.desk.run(&command) => Some(ran),
            () = work => None,
        }
    }

    pub fn runs(&self) -> String {
        self.desk.fake.record().etcd.unwrap().settled.to_string()
    }

    pub fn sizes(&self) -> Vec<String> {
        self.stations.borrow().iter().map(|station| station.members.clone()).collect()
    }

    pub fn new_volume(&self, number: u8) -> VolumeId {
        let tags = [("berth:cluster", NAME), ("berth:state", "used"), ("berth:name", &berth(number).to_string())];
        let tags = Tags::from(tags.map(|(key, value)| (key.into(), value.into())));
        let spec = VolumeSpec { zone: "us-east-1a".into(), size_gib: Some(1), tags, ..VolumeSpec::default() };
        self.desk.fake.cloud().create_volume(spec).unwrap().id.clone()
    }

    pub fn play(&self) {
        self.desk.agents.settle();
        let parameters = self.desk.parameters();
        let station = Station {
            members: parameters["Members"].clone(),
            instance_type: parameters["InstanceType"].clone(),
            first: self.desk.agents.instances()["etcd-0"].clone(),
        };
        if self.stations.borrow().last() != Some(&station) {
            self.stations.borrow_mut().push(station);
        }
        let (size, wish) = (parameters["Members"].parse().unwrap(), parameters["EtcdVersion"].parse().unwrap());
        self.seat(size);
        if let Some(change) = self.next_change(wish) {
            self.desk.fake.change(Change::Versions(change));
        }
        self.report(size, wish);
    }

    fn seat(&self, size: u8) {
        let fake = &self.desk.fake;
        if fake.record().size.count() != size {
            fake.change(Change::FollowSizeTag(size.try_into().unwrap()));
        }
        for number in 0..3 {
            match (number < size, fake.record().volume_of(berth(number)).cloned()) {
                (true, None) => fake.change(Change::Seat {
                    berth: berth(number),
                    volume: self.new_volume(number).to_string().into(),
                    member: Some(member(number)),
                    zone: "us-east-1a".into(),
                    host: format!("10.0.{number}.9").into(),
                    endpoint: format!("https://10.0.{number}.9:2379"),
                }),
                (false, Some(volume)) => fake.change(Change::RetireVolume { berth: berth(number), volume }),
                _ => {}
            }
        }
    }

    fn next_change(&self, wish: EtcdVersion) -> Option<VersionChange> {
        let (versions, at) = (self.desk.fake.record().etcd?, Timestamp::now());
        if let Some(open) = versions.rehearsal.as_ref().filter(|it| it.answer.is_none()) {
            self.rehearsals.set(self.rehearsals.get() + 1);
            let failure = self.rehearsal_fails.get().then(|| Answer::Failed { why: "it would not start".into() });
            let answer = failure.unwrap_or(Answer::Done { revision: 1 });
            return Some(VersionChange::Rehearsed { id: open.id.clone(), answer, took_ms: Some(1), at });
        }
        let Some(open) = &versions.upgrade else {
            let may_go = wish.is_tested() || versions.allowed(wish).is_some();
            let begins = wish > versions.settled && may_go && versions.declined(wish).is_none();
            return begins.then(|| VersionChange::Begin { id: "upgrade".into(), to: wish, at });
        };
        Some(match open.stage {
            _ if open.is_reversed() || wish == open.from => VersionChange::Settle(open.from),
            _ if versions.declined(open.to).is_some() => return None,
            _ if !open.is_minor() => VersionChange::Settle(open.to),
            Stage::Preparing => VersionChange::Enter(Stage::Soaking { until: Timestamp::MAX }),
            _ if !open.hurried => return None,
            _ if self.crossing_fails.get() => {
                VersionChange::Decline(Declined { version: open.to, why: "etcd-2 did not serve".into(), failed: true })
            }
            _ => VersionChange::Settle(open.to),
        })
    }

    fn report(&self, size: u8, wish: EtcdVersion) {
        let (fake, record) = (&self.desk.fake, self.desk.fake.record());
        for number in size..3 {
            let _ = fake.cloud().delete_object(NAME, &format!("lab/reports/i-{number}.json"), &Condition::None);
        }
        for number in 0..size {
            let mut report = report(number);
            report.peers.truncate(size.into());
            let own = report.member.as_mut().unwrap();
            own.role = if number == 0 { Role::Leader } else { Role::Follower };
            let taken = record.upgrade().filter(|_| number + 1 < size).map(|upgrade| upgrade.to);
            own.etcd = taken.or(record.etcd.as_ref().map(|it| it.settled)).unwrap_or(wish);
            fake.publish(&Report {
                volume: record.volume_of(berth(number)).cloned(),
                upkeep: self.upkeep.borrow().clone().map(|it| UpkeepReport { wanted_etcd: Some(wish), ..it }),
                backup: Some(BackupReport { enabled: true, ..BackupReport::default() }),
                ..report
            });
        }
    }
}
