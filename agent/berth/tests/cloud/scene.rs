//! A cluster as commands see it: a record and reports in the bucket. The tests play the agents.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use berth_cloud::Condition;
use berth_core::etcd::EtcdVersion;
use berth_core::model::{
    BackupReport, BerthName, ClusterId, MemberId, MemberReport, PeerReport, Reason, Report, Role, Stored, WriterReport,
};
use berth_core::record::{Answer, Change, Errand, Finished, Founding, Record, Request};
use tokio::process::Command;

use crate::fake::{Fake, NAME};

const RECORD: &str = "lab/record.json";
const CLUSTER_ID: ClusterId = ClusterId(0xc1);

pub fn berth(number: u8) -> BerthName {
    BerthName::new(number).unwrap()
}

pub fn member(number: u8) -> MemberId {
    MemberId(0xa0 + u64::from(number))
}

/// Three berths, in the zones a, b and c.
pub fn founded() -> Arc<Record> {
    let volume = |number: u8| format!("vol-{number}").into();
    let mut record = Record::founding(Founding {
        cluster: NAME.parse().unwrap(),
        identity: "identity".into(),
        token: "token".into(),
        berth: berth(0),
        volume: volume(0),
        size: 3.try_into().unwrap(),
        size_tag: None,
    });
    let seats = (0..).zip(["a", "b", "c"]).map(|(number, zone)| Change::Seat {
        berth: berth(number),
        volume: volume(number),
        member: Some(member(number)),
        zone: format!("us-east-1{zone}").into(),
        host: format!("10.0.{number}.9").into(),
        endpoint: format!("https://10.0.{number}.9:2379"),
    });
    let birth = Change::Founded { volume: volume(0), token: "token".into(), cluster_id: CLUSTER_ID, member: member(0) };
    for change in seats.chain([birth]) {
        record = record.apply(&change).unwrap();
    }
    Arc::new(record)
}

/// That of a serving holder. etcd-1 leads.
pub fn report(number: u8) -> Report {
    let peer =
        |number| PeerReport { id: member(number), berth: Some(berth(number)), learner: false, serving: Some(true) };
    let own = MemberReport {
        id: member(number),
        cluster_id: CLUSTER_ID,
        role: if number == 1 { Role::Leader } else { Role::Follower },
        serving: true,
        etcd: EtcdVersion::new(3, 5, 30),
        revision: 1,
        applied_index: 1,
        db_bytes: 20_480,
    };
    let json = serde_json::json!({
        "format": 1, "instance": format!("i-{number}"), "zone": "us-east-1a", "agent_version": "0.1.0",
        "written": jiff::Timestamp::now(), "interval_ms": 5000, "berth": berth(number), "volume": format!("vol-{number}"),
        "wants": [], "leaving": false, "member": own, "peers": ([0, 1, 2].map(peer)), "notices": [],
    });
    Report::decode(json.to_string().as_bytes()).unwrap()
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn says(&self, code: i32, words: &str) {
        assert!(self.code == code && (self.out.contains(words) || self.err.contains(words)), "{self:#?}");
    }
}

impl Fake {
    pub async fn healthy() -> Self {
        let fake = Self::start().await;
        fake.put(RECORD, founded().encode());
        (0..3).for_each(|number| fake.publish(&report(number)));
        fake
    }

    pub fn put(&self, key: &str, bytes: Vec<u8>) {
        self.cloud().put_object(NAME, key, bytes, &Condition::None).unwrap();
    }

    pub fn publish(&self, report: &Report) {
        self.put(&format!("lab/reports/{}.json", report.instance), report.encode());
    }

    pub fn publish_all(&self, change: impl Fn(Report) -> Report) {
        (0..3).for_each(|number| self.publish(&change(report(number))));
    }

    /// Every agent has backups on, and the leader's says this.
    pub fn take_backups(&self, writer: WriterReport) {
        self.publish_all(|report| {
            let writer = (report.berth == Some(berth(1))).then(|| writer.clone());
            Report { backup: Some(BackupReport { enabled: true, writer, proof: None }), ..report }
        });
    }

    pub fn lose_quorum(&self) {
        let waiting = Some(Reason { code: "no_quorum".into(), message: "no quorum".into() });
        let backup = Some(BackupReport { enabled: true, ..BackupReport::default() });
        self.publish_all(|report| Report { member: None, waiting: waiting.clone(), backup: backup.clone(), ..report });
    }

    /// Waits for an ask, and answers it. Gives the record as it was then.
    pub async fn answer_ask(&self, errand: Errand, answer: Answer) -> Record {
        let record = until(|| Some(self.record()).filter(|record| record.open_ask(errand).is_some())).await;
        self.change(Change::Answer(errand, record.ask(errand).unwrap().id.clone(), answer));
        record
    }

    pub fn record(&self) -> Record {
        Record::decode(&self.cloud().get_object(NAME, RECORD).unwrap().body).unwrap()
    }

    pub fn change(&self, change: Change) {
        self.put(RECORD, self.record().apply(&change).unwrap().encode());
    }

    /// Waits for a request, and ends it.
    pub async fn finish_request(&self, failure: Option<&str>) -> Request {
        let request = until(|| self.record().request).await;
        self.change(Change::Finish(Finished { id: request.id.clone(), failure: failure.map(Into::into) }));
        request
    }

    /// `arguments` are separated by spaces.
    pub async fn berth(&self, arguments: &str) -> Ran {
        self.berth_with(arguments, |command| command).await
    }

    /// A status with its listings, which it leaves out when a busy machine makes them slow.
    pub async fn full_status(&self, arguments: &str) -> Ran {
        for _ in 0..20 {
            let ran = self.berth(arguments).await;
            if !(ran.err.contains("too long") || ran.out.contains("too long")) {
                return ran;
            }
        }
        panic!("the listings never came in time");
    }

    pub async fn berth_with(&self, arguments: &str, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.args(arguments.split(' ')).envs([("BERTH_CLUSTER", NAME), ("BERTH_BUCKET", NAME)]);
        let output = adjust(&mut command).stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(Duration::from_secs(60), output).await.expect(arguments).unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }
}

pub async fn until<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match probe() {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect("it never came")
}
