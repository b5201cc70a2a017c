use berth_core::model::{Fault, Stored, Unknown};
use berth_core::plan::Serving;
use berth_core::record::{Change, Finished, Order, Pause};
use berth_core::step::HostStep;
use jiff::Timestamp;

use super::*;

const ASKER: &str = "arn:aws:iam::123456789012:user/on-call";

fn at(seconds: u64) -> Moment {
    Moment(0) + Duration::from_secs(seconds)
}

fn record() -> Record {
    let json = r#"{"format": 1, "cluster": "prod", "identity": "i", "serial": 5, "epoch": {"number": 1, "token": "t"},
        "life": {"state": "founded", "cluster_id": "c1"}, "size": 3, "berths": {}}"#;
    Record::decode(json.as_bytes()).unwrap()
}

fn serving(leads: bool) -> Situation {
    let record = record();
    let serving = Serving {
        berth: BerthName::FIRST,
        member: berth_core::model::MemberId(0xa0),
        leads,
        voters: 3,
        cluster_id: record.cluster_id().unwrap(),
        identity: record.identity,
        epoch: record.epoch,
        etcd: "3.5.30".parse().unwrap(),
    };
    Situation { serving: Some(serving), ..Situation::default() }
}

fn claim(phase: &str) -> Step {
    let address = berth_core::model::Address::Dns { host: "etcd-0.test".into() };
    let claim = serde_json::json!({
        "berth": "etcd-0", "volume": "vol-0", "device": "/dev/sdf", "address": address, "phase": phase,
    });
    NoteChange::Claim(serde_json::from_value(claim).unwrap()).into()
}

fn start_etcd() -> Step {
    let with = serde_json::from_str(r#"{"version": "3.5.30", "host": "etcd-0.test", "private": false}"#).unwrap();
    HostStep::StartEtcd { berth: BerthName::FIRST, bootstrap: berth_core::step::Start::Resume, with }.into()
}

fn write(record: &Record, change: Change) -> (Step, Arc<Record>) {
    let next = Arc::new(record.apply(&change).unwrap());
    (BucketStep::ChangeRecord { change, next: next.clone(), expect: "etag".into() }.into(), next)
}

fn no_answer() -> Outcome {
    Err(Fault::new(FaultKind::Undecided, "the call", "timed out"))
}

impl Chronicle {
    fn restarted() -> Self {
        Self::new(Boot::new(at(0), None))
    }

    fn did(&mut self, second: u64, step: &Step) {
        self.stepped(at(second), None, step, &Ok(Done::Plain));
    }

    fn read(&mut self, record: &Arc<Record>) {
        self.saw(at(0), None, &Situation { record: Some(record.clone()), ..Situation::default() }, "");
    }

    fn messages(&mut self) -> Vec<String> {
        self.news().into_iter().map(|event| event.message).collect()
    }
}

#[test]
fn a_boots_phases_are_in_the_order_of_their_ends_and_make_up_the_whole() {
    let mut chronicle = Chronicle::new(Boot::new(at(0), Some(Duration::from_secs(20))));
    let (volume, device) = ("vol-0".into(), "/dev/nvme1n1".into());
    let mount = HostStep::Mount { volume, device, filesystem: berth_core::config::Filesystem::Ext4 }.into();
    let name = CloudStep::UpsertName { name: "etcd-0.test".into(), ip: [10, 0, 0, 9].into(), await_sync: true }.into();
    let lost_race = [(1, claim("attaching")), (2, NoteChange::DropClaim.into())];
    let steps = [(3, claim("attaching")), (8, claim("held")), (9, mount), (16, name), (18, start_etcd())];
    for (second, step) in lost_race.into_iter().chain(steps).chain([(20, start_etcd())]) {
        chronicle.did(second, &step);
    }
    chronicle.saw(at(22), None, &serving(false), "");

    let boot = chronicle.news().pop().unwrap();
    let phases = Vec::from_iter(boot.phases.iter().map(|phase| format!("{} {}", phase.name, phase.took().as_secs())));
    assert_eq!(phases.join(", "), "agent_start 20, claim 3, attach 5, mount 1, address 7, etcd_start 2, serving 4");
    assert_eq!((boot.message.as_str(), boot.berth), ("serving after 42s", Some(BerthName::FIRST)));
}

#[test]
fn a_boot_that_fails_tells_once_how_far_it_came_and_why() {
    let mut chronicle = Chronicle::restarted();
    chronicle.did(3, &claim("attaching"));
    for (second, form) in [(60, berth_core::model::SignalForm::Group), (61, berth_core::model::SignalForm::Handle)] {
        chronicle.did(second, &CloudStep::Signal { form, verdict: Verdict::Failure, reason: "stuck".into() }.into());
    }
    let boots = Vec::from_iter(chronicle.news().into_iter().filter(|event| event.kind == Kind::Boot));
    assert_eq!(
        Vec::from_iter(boots.iter().map(|it| (&*it.message, it.phases.len()))),
        [("not serving after 1m: stuck", 1)]
    );
}

#[test]
fn a_member_that_serves_on_adds_nothing_and_only_a_lasting_outage_counts() {
    let mut chronicle = Chronicle::restarted();
    chronicle.saw(at(0), None, &serving(true), "");
    assert_eq!(chronicle.messages().len(), 2);
    let mut live = |moments: &[(u64, bool)]| {
        for &(second, serves) in moments {
            let situation = if serves { serving(true) } else { Situation::default() };
            chronicle.saw(at(second), None, &situation, "waiting: no quorum");
        }
        chronicle.messages()
    };
    assert_eq!(live(&[(100, true), (200, false), (209, false), (210, true), (9000, true)]), [""; 0]);
    assert_eq!(
        live(&[(9100, false), (9110, false), (9150, false), (9160, true)]),
        ["has not served for 10s; waiting: no quorum", "serves again after 1m"]
    );
}

#[test]
fn a_crash_loop_is_cut_short_for_an_hour() {
    let mut chronicle = Chronicle::restarted();
    let mut crash = |seconds: std::ops::Range<u64>| {
        for second in seconds {
            chronicle.did(second, &start_etcd());
            chronicle.did(second, &HostStep::StopEtcd.into());
        }
        chronicle.news().len()
    };
    assert_eq!([crash(0..3600), crash(3600..3601)], [2 * REPEATS_MAX, 2]);
}

#[test]
fn a_request_lends_its_asker_to_its_own_steps_and_to_its_end_alone() {
    let order = Order::Roll { instances: vec![(BerthName::FIRST, "i-0".into())] };
    let request =
        Request { id: "r".into(), by: ASKER.into(), at: Timestamp::UNIX_EPOCH, order, unknown: Unknown::new() };
    let (_, filed) = write(&record(), Change::File(request));
    let (finish, finished) = write(&filed, Change::Finish(Finished { id: "r".into(), failure: None }));
    let mut chronicle = Chronicle::restarted();
    chronicle.read(&filed);
    chronicle.did(1, &CloudStep::AskReplacement { instance: "i-0".into() }.into());
    chronicle.did(2, &CloudStep::Fence { instance: "i-1".into() }.into());
    // A look may show the write before its step is back.
    chronicle.read(&finished);
    chronicle.did(3, &finish);
    let news = chronicle.news();
    assert_eq!(
        Vec::from_iter(news.iter().map(|event| (&event.kind, &*event.message, event.by.as_deref()))),
        [
            (&Kind::Request, "asked Auto Scaling to replace i-0", Some(ASKER)),
            (&Kind::Fence, "asked EC2 to terminate i-1", None),
            (&Kind::Request, "a roll of every instance is done", Some(ASKER)),
        ]
    );
}

#[test]
fn a_write_without_an_answer_counts_only_once_the_record_shows_it() {
    let (step, written) = write(&record(), Change::FollowSizeTag(5.try_into().unwrap()));
    let (_, rival) = write(&record(), Change::Pause(Pause { until: Timestamp::UNIX_EPOCH, by: ASKER.into() }));
    for (seen, told) in [(written, &["the size is 5"][..]), (rival, &[])] {
        let mut chronicle = Chronicle::restarted();
        chronicle.stepped(at(0), None, &step, &no_answer());
        chronicle.read(&Arc::new(record()));
        assert_eq!(chronicle.messages(), [""; 0]);
        chronicle.read(&seen);
        assert_eq!(chronicle.messages(), told);
    }
}

#[test]
fn a_fence_without_an_answer_is_told_as_uncertain_and_a_refused_one_not_at_all() {
    let (mut chronicle, fence) = (Chronicle::restarted(), CloudStep::Fence { instance: "i-1".into() }.into());
    for outcome in [Err(Fault::new(FaultKind::Denied, "the call", "no")), no_answer(), no_answer()] {
        chronicle.stepped(at(0), None, &fence, &outcome);
    }
    assert_eq!(chronicle.messages(), ["may have asked EC2 to terminate i-1: the call got no answer"]);
}
