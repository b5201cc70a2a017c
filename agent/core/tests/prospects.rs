//! What is left of a cluster, judged from the record, EC2 and the reports.

use berth_core::model::{
    BackupPoint, BerthName, ClusterId, DataSurvey, Epoch, LogEnd, MemberId, Reason, Report, Size, Stored, Survey,
    Token, VolumeReport,
};
use berth_core::observe::{Attachment, AttachmentState, Backups, NewestBackup, Usage, Volume, VolumeState};
use berth_core::prospects::{Place, Prospects, Remnant};
use berth_core::record::{Change, Record};

/// Berth N has member N on vol-N, which i-N holds and has read. Its log ends at index 100 + N.
struct Scene {
    record: Record,
    volumes: Vec<Volume>,
    reports: Vec<Report>,
    given_up: Vec<BerthName>,
}

fn berth(number: u8) -> BerthName {
    BerthName::new(number).expect("a berth's number")
}

fn epoch(number: u64) -> Epoch {
    Epoch { number, token: format!("token-{number}").into() }
}

fn request() -> Token {
    "request".into()
}

fn bare(size: u8) -> Record {
    let size = Size::try_from(size).expect("a size");
    Record::bare("prod".parse().expect("a name"), "identity".into(), epoch(1), ClusterId(1), size)
}

fn backups(number: u64, revision: i64) -> Backups {
    let point = BackupPoint { epoch: epoch(number), revision, as_of: None };
    Backups { newest: Some(NewestBackup { point, term: 2, time: Default::default() }), highest_revision: revision }
}

fn numbers<'a>(remnants: impl IntoIterator<Item = &'a Remnant<'a>>) -> Vec<u8> {
    remnants.into_iter().map(|remnant| remnant.berth.number()).collect()
}

impl Scene {
    fn of(size: u8) -> Self {
        let mut scene = Self { record: bare(size), volumes: Vec::new(), reports: Vec::new(), given_up: Vec::new() };
        (0..size).for_each(|number| scene.add(number, size));
        scene
    }

    fn add(&mut self, number: u8, size: u8) {
        let named = |kind: &str| format!("{kind}-{number}");
        let member = Some(MemberId(number.into()));
        let (volume, zone, host) = (named("vol").into(), "eu-west-1a".into(), named("host").into());
        let seat = Change::Seat { berth: berth(number), volume, member, zone, host, endpoint: String::new() };
        self.record = self.record.apply(&seat).expect("a free seat");
        let (instance, device) = (named("i").into(), "/dev/sdf".into());
        self.volumes.push(Volume {
            id: named("vol").into(),
            zone: "eu-west-1a".into(),
            state: VolumeState::InUse,
            attachment: Some(Attachment { instance, device, state: AttachmentState::Attached }),
            has_cluster_tag: true,
            name: Some(Ok(berth(number))),
            usage: Some(Usage::Used),
            from_snapshot: false,
            shared: false,
            capacity: Default::default(),
        });
        let survey = Survey::Data(DataSurvey {
            cluster_id: ClusterId(1),
            revision: 50 + i64::from(number),
            term: 2,
            log: LogEnd { index: 100 + u64::from(number), unapplied: 0 },
            voters: vec![(0..size.into()).map(MemberId).collect()],
            db_bytes: 1,
        });
        let data = VolumeReport {
            identity: "identity".into(),
            epoch: epoch(1),
            host: named("host").into(),
            recorded_host: Some(named("host").into()),
            is_copy: false,
            sealed: None,
            survey,
        };
        self.reports.push(Report {
            instance: named("i").into(),
            berth: Some(berth(number)),
            volume: Some(named("vol").into()),
            stamped: member,
            data: Some(data),
            waiting: None,
            ..Report::decode(include_bytes!("stored/samples/report-v1-sealed.json")).expect("the sample")
        });
    }

    fn data(&mut self, number: usize) -> &mut VolumeReport {
        self.reports[number].data.as_mut().expect("it has been read")
    }

    fn seal(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|number| self.data(*number).sealed = Some(request()));
    }

    fn say(&mut self, number: usize, code: &str) {
        let reason = Reason { code: code.to_owned(), message: String::new() };
        let report = &mut self.reports[number];
        report.notices.extend(report.waiting.replace(reason));
        report.data = None;
    }

    fn prospects(&self) -> Prospects<'_> {
        Prospects::new(&self.record, &self.volumes, &Vec::from_iter(&self.reports), &self.given_up)
    }

    /// By berth, and `None` for the backups.
    fn ranking(&self, backups: &Backups) -> Vec<Option<u8>> {
        let prospects = self.prospects();
        let number =
            |place| if let Place::Volume { remnant, .. } = place { Some(remnant.berth.number()) } else { None };
        prospects.sources(backups).into_iter().map(|source| number(source.place)).collect()
    }
}

#[test]
fn sources_rank_by_what_they_hold_and_a_volume_wins_a_tie() {
    let mut scene = Scene::of(3);
    assert_eq!(scene.ranking(&backups(1, 51)), [Some(2), Some(1), None, Some(0)]);
    assert_eq!(scene.ranking(&backups(1, 53))[0], None);
    scene.given_up.push(berth(2));
    scene.data(0).survey = Survey::Damage { cause: "its WAL".to_owned() };
    assert_eq!(scene.ranking(&Backups::default()), [Some(1)]);
}

#[test]
fn an_epoch_that_the_record_does_not_know_shows_that_it_is_behind() {
    let mut scene = Scene::of(3);
    assert!(scene.prospects().is_behind(&backups(2, 99)) && !scene.prospects().is_behind(&backups(1, 99)));
    assert!(!scene.ranking(&backups(2, 99)).contains(&None));
    assert!(scene.prospects().ahead_of_the_record().is_none());
    scene.data(1).epoch = epoch(2);
    assert_eq!(numbers(scene.prospects().ahead_of_the_record()), [1]);
}

#[test]
fn quorum_can_return_while_most_volumes_may_be_intact() {
    let mut scene = Scene::of(3);
    scene.volumes[0].state = VolumeState::Gone;
    scene.reports[1].data = None;
    assert!(scene.prospects().quorum_can_return());
    assert_eq!(numbers(scene.prospects().unread()), [1]);

    scene.given_up.push(berth(1));
    assert!(!scene.prospects().quorum_can_return() && scene.prospects().unread().next().is_none());
    scene.given_up.clear();
    scene.say(1, "damaged_volume");
    assert!(!scene.prospects().quorum_can_return());
}

#[test]
fn a_copy_is_a_source_and_no_voter() {
    let mut scene = Scene::of(1);
    scene.data(0).is_copy = true;
    scene.seal(&[0]);
    assert_eq!(scene.ranking(&Backups::default()), [Some(0)]);
    assert!(!scene.prospects().is_ended_by_seals(&request()));
    scene.data(0).sealed = None;
    assert!(!scene.prospects().quorum_can_return());
}

#[test]
fn a_majority_is_gone_only_by_the_word_of_its_own_region() {
    let mut scene = Scene::of(3);
    scene.reports.clear();
    scene.volumes.pop();
    assert!(!scene.prospects().is_majority_gone("eu-west-1"));
    scene.volumes.pop();
    assert!(scene.prospects().is_majority_gone("eu-west-1") && !scene.prospects().is_majority_gone("us-east-1"));
}

#[test]
fn members_that_have_all_moved_are_not_waited_for() {
    let mut scene = Scene::of(3);
    scene.data(0).host = "new-0".into();
    assert!(!scene.prospects().has_moved() && scene.prospects().quorum_can_return());
    scene.data(1).host = "new-1".into();
    assert!(scene.prospects().has_moved() && !scene.prospects().quorum_can_return());

    scene.volumes.pop();
    assert!(!scene.prospects().has_moved() && !scene.prospects().quorum_can_return());
    scene.record = bare(3);
    assert!(!scene.prospects().quorum_can_return());
}

#[test]
fn a_learner_without_data_does_not_hide_that_the_voters_have_moved() {
    let mut scene = Scene::of(3);
    scene.add(3, 3);
    scene.data(3).survey = Survey::Nothing;
    (0..4).for_each(|number| scene.data(number).host = "new".into());
    assert!(scene.prospects().has_moved());
    scene.reports[3].data = None;
    assert!(!scene.prospects().has_moved());
}

#[test]
fn seals_end_an_epoch_when_they_leave_no_quorum_of_any_voters_in_the_log() {
    let mut scene = Scene::of(5);
    scene.seal(&[3, 4]);
    assert!(!scene.prospects().is_ended_by_seals(&request()));
    scene.seal(&[2]);
    assert!(scene.prospects().is_ended_by_seals(&request()));
    assert!(!scene.prospects().is_ended_by_seals(&"another".into()));

    let Survey::Data(data) = &mut scene.data(4).survey else { panic!("it has data") };
    data.voters.push([0, 1, 4].map(MemberId).into());
    assert!(!scene.prospects().is_ended_by_seals(&request()));
}

#[test]
fn a_sealed_volume_that_is_given_up_ends_the_epoch_and_vouches_for_no_write() {
    let mut scene = Scene::of(3);
    scene.seal(&[0, 1]);
    assert!(scene.prospects().sealed_hold_every_write(&request()));
    scene.given_up.push(berth(1));
    assert!(scene.prospects().is_ended_by_seals(&request()) && !scene.prospects().sealed_hold_every_write(&request()));
}

#[test]
fn without_the_record_every_volume_must_be_out_even_one_that_has_lost_its_tag() {
    let mut scene = Scene::of(3);
    scene.seal(&[0, 1]);
    scene.record = bare(3);
    scene.volumes[2].usage = None;
    scene.reports[2].stamped = None;
    scene.say(2, "record_missing");
    assert!(scene.prospects().still_in(&request()).is_empty(), "its holder has found it blank");

    scene.reports.pop();
    scene.volumes[2].attachment = None;
    assert!(!scene.prospects().is_ended_by_seals(&request()));
    assert_eq!(numbers(scene.prospects().still_in(&request())), [2]);
}

#[test]
fn a_superseded_volume_is_out_once_no_holder_can_have_missed_the_tag() {
    let mut scene = Scene::of(3);
    scene.volumes.iter_mut().for_each(|volume| volume.usage = Some(Usage::Superseded));
    scene.volumes[0].attachment = None;
    scene.say(1, "superseded");
    scene.say(1, "damaged_volume");
    assert_eq!(numbers(scene.prospects().still_in(&request())), [2]);
    scene.volumes[1].usage = Some(Usage::Used);
    assert_eq!(numbers(scene.prospects().still_in(&request())), [1, 2]);
}

#[test]
fn the_present_holders_word_goes_before_an_earlier_ones() {
    let mut scene = Scene::of(1);
    let written = scene.reports[0].written + jiff::SignedDuration::from_mins(2);
    scene.reports.push(Report { instance: "i-earlier".into(), written, ..scene.reports[0].clone() });
    scene.reports[0].data = None;
    assert_eq!(scene.ranking(&Backups::default()), [Some(0)]);
    scene.say(0, "damaged_volume");
    assert_eq!(scene.ranking(&Backups::default()), []);
}
