use super::*;
use crate::model::{BackupReport, MemberReport, PeerReport, ProofReport, Stored, Unknown, UpkeepReport, WriterReport};
use crate::observe::BucketRecord;
use crate::record::{Adoption, Change, Declined, Founding, OldMember, Purpose, Record, Stage, VersionChange};

const CLUSTER_ID: ClusterId = ClusterId(0xc1);
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// Three serving members in three zones, until a test changes something. Reports are due every five seconds.
struct Scene {
    record: Option<Record>,
    reports: Vec<AgedReport>,
}

fn berth(number: u8) -> BerthName {
    BerthName::new(number).unwrap()
}

fn member(number: u8) -> MemberId {
    MemberId(0xa0 + u64::from(number))
}

fn volume(number: u8) -> VolumeId {
    format!("vol-{number}").into()
}

fn seat(number: u8, volume: VolumeId, zone: &str) -> Change {
    let (berth, member, endpoint) = (berth(number), Some(member(number)), format!("https://host-{number}:2379"));
    Change::Seat { berth, volume, member, zone: zone.into(), host: "host".into(), endpoint }
}

fn peer(number: u8) -> PeerReport {
    PeerReport { id: member(number), berth: Some(berth(number)), learner: false, serving: Some(true) }
}

fn empty_handed(instance: &str) -> Report {
    let json = serde_json::json!({
        "format": 1, "instance": instance, "zone": "a", "agent_version": "0.1.0", "written": NOW, "interval_ms": 5000,
        "wants": [], "leaving": false, "peers": [], "notices": [],
    });
    Report::decode(json.to_string().as_bytes()).unwrap()
}

fn holder(instance: &str, number: u8) -> Report {
    let member = MemberReport {
        id: member(number),
        cluster_id: CLUSTER_ID,
        role: if number == 0 { Role::Leader } else { Role::Follower },
        serving: true,
        etcd: EtcdVersion::new(3, 5, 30),
        revision: 7,
        applied_index: 9,
        db_bytes: 20_480,
    };
    let (berth, volume, peers) = (Some(berth(number)), Some(volume(number)), (0..3).map(peer).collect());
    Report { berth, volume, member: Some(member), peers, ..empty_handed(instance) }
}

fn waits(code: &str) -> Option<Reason> {
    Some(Reason { code: code.into(), message: format!("because of {code}") })
}

impl Scene {
    fn new() -> Self {
        let founding = Founding {
            cluster: "prod".parse().unwrap(),
            identity: "identity".into(),
            token: "token".into(),
            berth: berth(0),
            volume: volume(0),
            size: Size::try_from(3).unwrap(),
            size_tag: None,
        };
        let mut scene = Self { record: Some(Record::founding(founding)), reports: Vec::new() };
        for (number, zone) in (0..).zip(["a", "b", "c"]) {
            scene.change(seat(number, volume(number), zone));
            scene.add(holder(&format!("i-{number}"), number), 2);
        }
        let (volume, token) = (volume(0), "token".into());
        scene.change(Change::Founded { volume, token, cluster_id: CLUSTER_ID, member: member(0) });
        scene
    }

    fn change(&mut self, change: Change) {
        self.record = Some(self.record.as_ref().unwrap().apply(&change).unwrap());
    }

    fn add(&mut self, report: Report, age: u64) {
        self.reports.push(AgedReport { report: Arc::new(report), age: Duration::from_secs(age), predates_wait: false });
    }

    fn report(&mut self, index: usize, age: u64) -> &mut Report {
        self.reports[index].age = Duration::from_secs(age);
        Arc::make_mut(&mut self.reports[index].report)
    }

    /// The holder at `index` reports that these members, perhaps its own among them, do not serve.
    fn sees_down(&mut self, index: usize, age: u64, down: &[usize]) {
        let report = self.report(index, age);
        report.member.as_mut().unwrap().serving = !down.contains(&index);
        down.iter().for_each(|other| report.peers[*other].serving = Some(false));
    }

    fn status(&self) -> Status {
        let stored = match self.record.clone() {
            Some(record) => BucketRecord::Present { record: Arc::new(record), etag: "etag".into() },
            None => BucketRecord::Absent { has_backups: false },
        };
        Status::assess("prod".parse().unwrap(), &stored, &self.reports, NOW)
    }
}

#[test]
fn the_json_of_a_healthy_cluster_is_a_public_format() {
    let status = Scene::new().status();
    assert_eq!((status.health, status.failures_tolerated), (Health::Healthy, Some(1)));
    insta::assert_snapshot!(serde_json::to_string_pretty(&status).unwrap());
}

#[test]
fn each_flaw_alone_degrades_a_cluster_and_is_named() {
    let turn = |scene: &mut Scene| {
        let (instance, unknown) = ("i-1".into(), Unknown::new());
        scene.change(Change::TakeTurn(Turn {
            berth: berth(1),
            instance,
            purpose: Purpose::Leave,
            since: NOW,
            unknown,
        }));
    };
    fn own(scene: &mut Scene) -> &mut MemberReport {
        scene.report(1, 2).member.as_mut().unwrap()
    }
    type Flaw = fn(&mut Scene);
    let flaws: [(Flaw, &str); 13] = [
        (turn, "etcd-1 has the turn"),
        (|scene| scene.report(1, 2).notices.extend(waits("disk_failing")), "etcd-1's volume is failing"),
        (|scene| drop(scene.reports.remove(1)), "etcd-1 has no holder"),
        (|scene| _ = scene.report(1, 16), "etcd-1's holder i-1 last reported 16s ago"),
        (|scene| scene.report(1, 2).leaving = true, "etcd-1's holder i-1 is leaving"),
        (|scene| scene.report(1, 2).member = None, "etcd-1 has no running member"),
        (|scene| own(scene).serving = false, "etcd-1 does not serve"),
        (|scene| own(scene).role = Role::Learner, "etcd-1 is still a learner"),
        (|scene| own(scene).id = MemberId(0xff), "etcd-1 runs member ff, which the record does not name"),
        (|scene| own(scene).cluster_id = ClusterId(2), "etcd-1 runs a member of another etcd cluster, 2"),
        (|scene| scene.sees_down(0, 3, &[1]), "etcd-0 does not see etcd-1 serving"),
        (|scene| scene.report(0, 2).peers.push(peer(5)), "member a5 is in etcd, and is no berth's"),
        (|scene| scene.change(seat(3, volume(3), "a")), "etcd-3 is no longer wanted, and still has a member"),
    ];
    for (flaw, problem) in flaws {
        let mut scene = Scene::new();
        flaw(&mut scene);
        let status = scene.status();
        assert_eq!((status.health, status.problems), (Health::Degraded, vec![problem.to_owned()]));
    }
}

#[test]
fn a_missed_probe_may_mend_at_once_and_a_holder_that_is_gone_or_going_may_not() {
    type Flaw = fn(&mut Scene);
    let flaws: [(Flaw, bool); 6] = [
        (|scene| scene.sees_down(0, 0, &[1, 2]), true),
        (|scene| scene.report(1, 2).member = None, true),
        (|_| {}, false),
        (|scene| drop(scene.reports.remove(1)), false),
        (|scene| _ = scene.report(1, 16), false),
        (|scene| scene.report(1, 2).leaving = true, false),
    ];
    for (flaw, may_mend) in flaws {
        let mut scene = Scene::new();
        flaw(&mut scene);
        assert_eq!(scene.status().may_mend_at_once(), may_mend, "{:?}", scene.status().problems);
    }
}

#[test]
fn a_dead_leaders_last_report_is_overruled_and_its_successor_says_why_it_waits() {
    let mut scene = Scene::new();
    scene.sees_down(1, 0, &[0]);
    scene.add(Report { wants: vec![berth(0)], waiting: waits("volume_in_use"), ..empty_handed("i-new") }, 1);
    let status = scene.status();
    let row = &status.berths[0];
    assert_eq!((row.role, row.serving, row.waiting_code.as_deref()), (None, Some(false), Some("volume_in_use")));
    assert_eq!((status.health, status.failures_tolerated), (Health::Degraded, Some(0)));
    assert_eq!(status.outlook.unwrap(), "One more failure would stop writes. Do not stop etcd-1 or etcd-2.");
}

#[test]
fn a_member_that_is_cut_off_does_not_make_the_others_look_down() {
    let mut scene = Scene::new();
    scene.sees_down(0, 0, &[0, 1, 2]);
    assert_eq!((scene.status().health, scene.status().voters_serving), (Health::Degraded, 2));
}

#[test]
fn one_holder_that_cannot_reach_the_others_does_not_overrule_them() {
    let mut scene = Scene::new();
    scene.sees_down(0, 0, &[1, 2]);
    assert_eq!((scene.status().health, scene.status().voters_serving), (Health::Degraded, 3));
}

#[test]
fn a_survivor_is_believed_once_the_others_have_missed_a_report() {
    let mut scene = Scene::new();
    scene.sees_down(0, 0, &[0, 1, 2]);
    scene.report(1, 8);
    scene.report(2, 8);
    assert_eq!((scene.status().health, scene.status().failures_tolerated), (Health::Unavailable, None));
}

#[test]
fn a_sole_survivor_that_waits_for_quorum_is_believed_though_it_lists_no_peers() {
    let mut scene = Scene::new();
    scene.sees_down(0, 0, &[0]);
    scene.report(0, 0).peers.clear();
    scene.report(0, 0).waiting = waits("no_quorum");
    assert_eq!(scene.status().health, Health::Degraded);

    // The last reports of two that hung together cannot vouch for each other.
    scene.report(1, 8);
    scene.report(2, 9);
    assert_eq!((scene.status().health, scene.status().voters_serving), (Health::Unavailable, 0));
    assert!(scene.status().outlook.unwrap().starts_with("Writes resume by themselves"));
    scene.report(0, 0).damage = Some("noise".into());
    scene.add(Report { member: None, peers: Vec::new(), volume: Some(volume(7)), ..holder("i-7", 1) }, 0);
    assert!(scene.status().outlook.unwrap().starts_with("Waiting will not bring writes back"));
    scene.reports.pop();

    scene.report(1, 600);
    scene.reports.pop();
    assert_eq!(scene.status().health, Health::Unavailable);
    scene.report(0, 0).waiting = waits("etcd_starting");
    assert_eq!(scene.status().health, Health::Unknown);
}

#[test]
fn a_member_whose_agent_is_silent_still_counts_on_its_peers_word() {
    let mut scene = Scene::new();
    scene.report(2, 600);
    let status = scene.status();
    assert_eq!((status.health, status.failures_tolerated), (Health::Degraded, Some(1)));
    assert_eq!((status.berths[2].role, status.berths[2].report_age_seconds), (None, Some(600)));
}

#[test]
fn a_new_voter_counts_though_the_newest_list_lacks_it() {
    let mut scene = Scene::new();
    scene.report(0, 0).peers.truncate(2);
    let status = scene.status();
    assert_eq!((status.health, status.voters, status.failures_tolerated), (Health::Healthy, 3, Some(1)));
}

#[test]
fn a_volume_is_called_free_only_while_its_member_is_silent_and_all_witnesses_agree() {
    let mut scene = Scene::new();
    scene.report(2, 600);
    let mut witness = |index, contact, vacancy: Option<Vacancy>| {
        let report = scene.report(index, 0);
        report.contacts = vec![crate::model::ContactReport { host: "host".into(), contact, cause: None }];
        report.vacancies = vacancy.map(|vacancy| (berth(2), vacancy)).into_iter().collect();
        scene.status().berths[2].vacancy
    };
    assert_eq!(witness(0, Contact::Unreachable, Some(Vacancy::Free)), None);
    assert_eq!(witness(1, Contact::Unreachable, Some(Vacancy::Free)), Some(Vacancy::Free));
    assert_eq!(witness(1, Contact::Answered, Some(Vacancy::Free)), None);
}

#[test]
fn silence_is_unknown_and_never_unavailable() {
    let mut scene = Scene::new();
    (0..3).for_each(|index| _ = scene.report(index, 16));
    let status = scene.status();
    assert_eq!((status.health, status.outlook), (Health::Unknown, None));
    assert!(status.berths.iter().all(|row| row.stale && row.serving.is_none()));
}

#[test]
fn old_news_does_not_end_a_wait() {
    let mut scene = Scene::new();
    scene.reports[2].predates_wait = true;
    let status = scene.status();
    assert_eq!(status.health, Health::Unknown);
    assert_eq!(status.problems, ["etcd-2 has not reported since the wait began"]);
}

#[test]
fn the_newer_of_two_claims_wins_and_the_older_counts_for_nothing() {
    let mut scene = Scene::new();
    scene.sees_down(1, 4, &[1]);
    scene.add(holder("i-new", 1), 1);
    let status = scene.status();
    assert_eq!((status.health, status.berths[1].instance.clone()), (Health::Healthy, Some("i-new".into())));
    assert_eq!(status.spares, []);
}

#[test]
fn the_holder_of_a_retired_volume_never_speaks_for_the_berth() {
    let mut scene = Scene::new();
    scene.change(seat(1, "vol-new".into(), "a"));
    scene.report(1, 0).waiting = waits("volume_retired");
    scene.add(Report { volume: Some("vol-new".into()), ..holder("i-new", 1) }, 4);
    let status = scene.status();
    assert_eq!(status.berths[1].instance, Some("i-new".into()));
    assert_eq!(status.spares[0].waiting_code.as_deref(), Some("volume_retired"));
    assert_eq!(status.outlook.unwrap(), "Writes would outlast one more failure, but not the loss of a.");
}

#[test]
fn without_a_record_the_reports_still_tell() {
    let mut scene = Scene { record: None, ..Scene::new() };
    assert_eq!(scene.status().health, Health::Degraded);
    scene.reports.clear();
    assert_eq!(scene.status().health, Health::Unknown);
    scene.add(Report { member: None, waiting: waits("used_volume"), ..holder("i-0", 0) }, 0);
    let status = scene.status();
    assert_eq!((status.health, status.berths[0].waiting_code.as_deref()), (Health::Unavailable, Some("used_volume")));
}

#[test]
fn a_pause_shows_only_while_it_lasts() {
    let mut scene = Scene::new();
    for (seconds, shown) in [(1, true), (0, false)] {
        scene.change(Change::Pause(Pause { until: Timestamp::from_second(seconds).unwrap(), by: "me".into() }));
        assert_eq!((scene.status().health, scene.status().pause.is_some()), (Health::Healthy, shown));
    }
}

#[test]
fn a_cluster_that_refuses_writes_is_not_healthy_and_yet_sound() {
    let mut scene = Scene::new();
    let mut alarm = |index, age, no_space| {
        scene.report(index, age).upkeep = Some(UpkeepReport { no_space, ..UpkeepReport::default() });
        scene.status()
    };
    alarm(0, 2, false);
    let status = alarm(1, 2, true);
    assert_eq!((status.health, status.no_space, status.is_sound()), (Health::Degraded, true, true));
    assert!(status.summary.starts_with("writes are refused") && status.problems[0].contains("`berth defrag`"));
    assert_eq!(alarm(0, 1, false).health, Health::Healthy);
    alarm(0, 1, true);
    scene.report(2, 2).leaving = true;
    assert!(!scene.status().is_sound());
}

#[test]
fn the_corrupt_alarm_means_that_writes_are_refused() {
    let mut scene = Scene::new();
    scene.report(0, 1).upkeep = Some(UpkeepReport { corrupt: true, ..UpkeepReport::default() });
    let status = scene.status();
    assert_eq!((status.health, status.writes, status.is_sound()), (Health::Degraded, Writes::Refused, false));
    assert!(status.summary.contains("CORRUPT") && status.outlook.is_none(), "{status:?}");
}

#[test]
fn a_defragmentation_is_named_as_the_cause_and_no_recovery_is_advised() {
    let mut scene = Scene::new();
    let stalled = scene.report(0, 0);
    (stalled.member, stalled.peers, stalled.waiting) = (None, Vec::new(), waits("defragmenting"));
    assert_eq!(scene.status().problems, ["etcd-0 is defragmenting"]);

    scene.reports.truncate(1);
    let record = scene.record.as_mut().unwrap();
    record.size = Size::SMALLEST;
    record.berths.retain(|name, _| *name == berth(0));
    let Status { health, summary, outlook, .. } = scene.status();
    assert_eq!((health, outlook), (Health::Unavailable, None));
    assert_eq!(summary, "etcd-0 is defragmenting, and writes wait until that ends");
}

#[test]
fn old_members_count_as_voters_until_they_are_removed() {
    let mut scene = Scene::new();
    let old = |number| OldMember { id: member(number), name: format!("old-{number}"), host: "host".into() };
    let members = vec![old(4), old(5), old(6)];
    scene.record.as_mut().unwrap().adoption =
        Some(Adoption { by: "me".into(), at: NOW, members, unknown: Unknown::new() });
    (0..3)
        .for_each(|index| scene.report(index, 2).peers.extend([4, 5].map(|it| PeerReport { berth: None, ..peer(it) })));
    let status = scene.status();
    assert_eq!((status.health, status.voters, status.failures_tolerated), (Health::Healthy, 5, Some(2)));
    assert_eq!(
        (status.old_members.len(), status.outlook.unwrap()),
        (2, "Writes would outlast one more failure.".into())
    );

    scene.sees_down(0, 0, &[3]);
    let status = scene.status();
    assert_eq!(
        (status.problems, status.failures_tolerated),
        (vec!["the old member old-4 does not serve".into()], Some(1))
    );

    scene.record.as_mut().unwrap().berths.clear();
    scene.reports.clear();
    scene.add(Report { member: None, peers: Vec::new(), waiting: waits("starting"), ..holder("i-0", 0) }, 0);
    let status = scene.status();
    assert_eq!((status.health, status.voters, status.outlook), (Health::Unknown, 3, None));
    assert!(status.summary.contains("the old members"), "{}", status.summary);
}

#[test]
fn the_json_of_an_upgrade_is_a_public_format_and_a_halt_leaves_the_health_alone() {
    let (mut scene, old, to) = (Scene::new(), EtcdVersion::new(3, 4, 45), EtcdVersion::new(3, 5, 30));
    scene.report(2, 2).member.as_mut().unwrap().etcd = old;
    let begin = VersionChange::Begin { id: "id".into(), to, at: NOW };
    for change in [VersionChange::Settle(old), begin, VersionChange::Enter(Stage::Soaking { until: NOW })] {
        scene.change(Change::Versions(change));
    }
    let upgrade = serde_json::json!({
        "from": old, "to": to, "since": NOW, "stage": "soaking", "soak_until": NOW, "hurried": false,
        "upgraded": ["etcd-0", "etcd-1"],
    });
    let expected = serde_json::json!({
        "settled": "3.4.45", "previous": null, "upgrade": upgrade, "rehearsal": null, "declined": [], "allowed": null,
    });
    assert_eq!(serde_json::to_value(scene.status().versions).unwrap(), expected);

    scene.change(Change::Versions(VersionChange::Decline(Declined {
        version: to,
        why: "it died".into(),
        failed: true,
    })));
    let Status { health, versions, .. } = scene.status();
    assert_eq!((health, versions.unwrap().upgrade.unwrap().stage), (Health::Healthy, UpgradeStage::Halted));
}

fn backups_of(scene: &mut Scene, index: usize) -> &mut BackupReport {
    scene.report(index, 2).backup.get_or_insert(BackupReport { enabled: true, ..BackupReport::default() })
}

#[test]
fn one_follower_proves_the_backups_and_a_leader_only_when_it_is_alone() {
    let mut scene = Scene::new();
    backups_of(&mut scene, 0);
    assert_eq!(scene.status().backup.prover, None);
    backups_of(&mut scene, 2);
    assert_eq!(scene.status().backup.prover, Some(berth(2)));
    backups_of(&mut scene, 1);
    assert_eq!(scene.status().backup.prover, Some(berth(1)));
    backups_of(&mut scene, 2).proof = Some(ProofReport { running: true, trouble: None });
    assert_eq!(scene.status().backup.prover, Some(berth(2)));

    scene.reports.truncate(1);
    assert_eq!(scene.status().backup.prover, None);
    scene.report(0, 2).peers.truncate(1);
    assert_eq!(scene.status().backup.prover, Some(berth(0)));
}

#[test]
fn trouble_with_the_backups_is_told_and_leaves_the_health_alone() {
    let mut scene = Scene::new();
    backups_of(&mut scene, 1).proof = Some(ProofReport { running: false, trouble: waits("room") });
    let codes = |status: &Status| Vec::from_iter(status.backup.notices.iter().map(|notice| notice.code.clone()));
    assert_eq!(codes(&scene.status()), ["leader_takes_no_backups", "room"]);

    let complete_until = Some(NOW - Duration::from_secs(40));
    let writer = WriterReport { saved_revision: Some(4), complete_until, trouble: waits("s3"), ..Default::default() };
    backups_of(&mut scene, 0).writer = Some(writer);
    let status = scene.status();
    assert_eq!((status.health, codes(&status)), (Health::Healthy, vec!["s3".to_owned(), "room".to_owned()]));
    assert_eq!((status.backup.behind_revisions, status.backup.behind_seconds), (Some(3), Some(40)));
}
