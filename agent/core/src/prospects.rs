//! What is left of a cluster: which volumes survive, which source would lose least, and whether the old epoch can
//! still make a quorum. The planner and `berth recover` judge by this alike.

use std::cmp::Ordering;

use crate::model::{BackupPoint, BerthName, DataSurvey, InstanceId, MemberId, Reach, Report, Survey, Token, VolumeId};
use crate::model::{Epoch, VolumeReport, Zone};
use crate::observe::{Backups, Usage, Volume, VolumeState};
use crate::record::Record;
use crate::status::majority;

/// A volume that has, or may have, some of the cluster's data.
#[derive(Clone, Debug)]
pub struct Remnant<'a> {
    pub berth: BerthName,
    pub volume: &'a VolumeId,
    pub zone: &'a Zone,
    pub fate: Fate<'a>,
    pub holder: Option<&'a InstanceId>,
    pub member: Option<MemberId>,
    /// As far as the record and the tags tell, a member of this epoch could start from it.
    pub may_vote: bool,
    pub is_superseded: bool,
    /// Its holder has noted that, and starts no member from it until the record allows.
    pub is_kept_out: bool,
    pub is_given_up: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Fate<'a> {
    /// EC2 does not have it.
    Gone,
    /// No holder has said what it holds.
    Unread,
    Unmountable,
    Read(&'a VolumeReport),
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub place: Place<'a>,
    pub reach: Reach,
}

#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    Volume { remnant: &'a Remnant<'a>, report: &'a VolumeReport },
    Backups(&'a BackupPoint),
}

pub struct Prospects<'a> {
    record: &'a Record,
    pub remnants: Vec<Remnant<'a>>,
}

impl<'a> Remnant<'a> {
    pub fn report(&self) -> Option<&'a VolumeReport> {
        if let Fate::Read(report) = self.fate { Some(report) } else { None }
    }

    pub fn is_sealed_for(&self, request: &Token) -> bool {
        self.report().is_some_and(|report| report.sealed.as_ref() == Some(request))
    }
}

impl<'a> Prospects<'a> {
    /// `volumes` were asked for by the record's IDs as well as by tag. `reports` are those that can be believed.
    pub fn new(record: &'a Record, volumes: &'a [Volume], reports: &[&'a Report], given_up: &[BerthName]) -> Self {
        let existing = |id: &VolumeId| volumes.iter().find(|it| it.id == *id && it.state != VolumeState::Gone);
        let remnant = |berth, volume: &'a VolumeId, zone, may_vote, member: Option<MemberId>| {
            let described = existing(volume);
            let claimants = reports.iter().copied().filter(|report| report.volume.as_ref() == Some(volume));
            let holder = described.and_then(Volume::holder);
            let is_holders = |report: &Report| holder == Some(&report.instance);
            let is_kept_out = claimants.clone().any(|report| is_holders(report) && report.says("superseded"));
            // An earlier holder's word stands in only until the present one has read the volume, or failed to.
            let is_first_hand = |it: &Report| is_holders(it) && !matches!(fate(record, Some(it)), Fate::Unread);
            let report = claimants.max_by_key(|it| (is_first_hand(it), is_sealed_now(record, it), it.written));
            Remnant {
                berth,
                volume,
                zone,
                fate: if described.is_some() { fate(record, report) } else { Fate::Gone },
                holder,
                member: report.and_then(|report| report.stamped).or(member),
                may_vote,
                is_superseded: described.is_some_and(|it| it.usage == Some(Usage::Superseded)),
                is_kept_out,
                is_given_up: given_up.contains(&berth),
            }
        };
        // Tools strip tags. Without the record, only its holder can say that an untagged volume is blank.
        let was_used = |volume: &Volume| match volume.usage {
            // The description may be older than the holder's word.
            Some(Usage::Formatting) => {
                reports.iter().any(|it| it.volume.as_ref() == Some(&volume.id) && it.stamped.is_some())
            }
            Some(usage) => matches!(usage, Usage::Used | Usage::Superseded),
            None if volume.from_snapshot => false,
            None => match reports.iter().find(|it| it.volume.as_ref() == Some(&volume.id)) {
                Some(report) if report.stamped.is_some() => true,
                // Its holder waits to format it, or to stamp it.
                Some(report) if report.waiting.as_ref().is_some_and(|it| it.code == "record_missing") => false,
                _ => {
                    let is_wanted = matches!(volume.name, Some(Ok(berth)) if record.wants(berth));
                    !record.knows_members() && (is_wanted || volume.holder().is_some())
                }
            },
        };

        let mut remnants = Vec::new();
        for (&berth, entry) in &record.berths {
            let Some(volume) = &entry.volume else { continue };
            // A record that was rebuilt from an old copy may not know the member yet.
            let may_vote =
                entry.member.is_some() || (entry.former_member.is_none() && existing(volume).is_some_and(was_used));
            remnants.push(remnant(berth, volume, &entry.zone, may_vote, entry.member));
        }
        for volume in volumes.iter().filter(|it| it.has_cluster_tag && !record.has_used(&it.id)) {
            let Some(Ok(berth)) = volume.name else { continue };
            let is_on_offer = volume.state != VolumeState::Gone && volume.usage != Some(Usage::Retired);
            // No agent claims a copy while the berth's own volume stands.
            let is_claimable = volume.holder().is_some() || record.volume_of(berth).and_then(existing).is_none();
            if is_on_offer && (was_used(volume) || volume.from_snapshot) && is_claimable {
                remnants.push(remnant(berth, &volume.id, &volume.zone, was_used(volume), None));
            }
        }
        Self { record, remnants }
    }

    /// The one that would lose least comes first. A volume goes before backups that hold no more.
    pub fn sources(&'a self, backups: &'a Backups) -> Vec<Candidate<'a>> {
        let volumes = self.remnants.iter().filter(|it| !it.is_given_up).filter_map(|remnant| {
            let report = remnant.report()?;
            Some(Candidate { place: Place::Volume { remnant, report }, reach: report.reach()? })
        });
        let mut sources: Vec<_> = volumes.collect();
        sources.sort_by(|first, second| best_first(first.reach, second.reach));
        if let Some(newest) = backups.newest.as_ref().filter(|_| !self.is_behind(backups)) {
            let reach = Reach {
                epoch: newest.point.epoch.number,
                revision: newest.point.revision,
                term: newest.term,
                log: None,
            };
            let rank = sources.iter().position(|source| reach.may_exceed(source.reach)).unwrap_or(sources.len());
            sources.insert(rank, Candidate { place: Place::Backups(&newest.point), reach });
        }
        sources
    }

    /// The backups are of an epoch that the record does not know, so it must be an old version.
    pub fn is_behind(&self, backups: &Backups) -> bool {
        backups.newest.as_ref().is_some_and(|newest| self.is_unknown(&newest.point.epoch))
    }

    /// A volume with the data of an epoch that the record does not know.
    pub fn ahead_of_the_record(&self) -> Option<&Remnant<'a>> {
        let is_ahead = |report: &VolumeReport| report.data().is_some() && self.is_unknown(&report.epoch);
        self.remnants.iter().find(|it| !it.is_given_up && it.report().is_some_and(is_ahead))
    }

    fn is_unknown(&self, epoch: &Epoch) -> bool {
        epoch.number >= self.record.epoch.number && *epoch != self.record.epoch
    }

    /// Those that may hold more than any source does.
    pub fn unread(&self) -> impl Iterator<Item = &Remnant<'a>> {
        let may_matter = |it: &Remnant<'_>| it.may_vote || !self.record.has_used(it.volume);
        self.remnants.iter().filter(move |it| matches!(it.fate, Fate::Unread) && !it.is_given_up && may_matter(it))
    }

    /// Promise 7: enough voters' volumes are intact, so waiting loses nothing.
    pub fn quorum_can_return(&self) -> bool {
        let listed: Vec<_> = self.record.berths.values().filter_map(|entry| entry.member).collect();
        let voters = self.most_advanced(|_| true).and_then(|data| data.voters.last()).unwrap_or(&listed);
        let is_intact = |it: &&Remnant<'_>| match it.fate {
            _ if it.is_given_up || it.member.is_some_and(|member| !voters.contains(&member)) => false,
            // Only a record that knows the members lets it start again.
            _ if it.is_superseded && !self.record.knows_members() => false,
            Fate::Gone | Fate::Unmountable => false,
            Fate::Unread => it.may_vote,
            Fate::Read(report) => report.sealed.is_none() && self.member_data(it).is_some(),
        };
        let intact = || self.remnants.iter().filter(is_intact);
        // Members that have all moved cannot find each other.
        let can_meet = voters.len() == 1 || intact().any(|it| !self.is_moved(it));
        intact().count() >= majority(voters.len()) && can_meet && !self.has_moved()
    }

    /// EC2 in this region denies that most members' volumes exist. It knows nothing of another region's.
    pub fn is_majority_gone(&self, region: &str) -> bool {
        let is_gone = |it: &&Remnant<'_>| matches!(it.fate, Fate::Gone) && it.zone.as_str().starts_with(region);
        self.members().filter(is_gone).count() >= majority(self.members().count())
    }

    /// Every voter's volume is held and sound, but most are at addresses that their peers do not know.
    pub fn has_moved(&self) -> bool {
        let Some(voters) = self.most_advanced(|_| true).and_then(|data| data.voters.last()) else { return false };
        let votes = |it: &&Remnant<'_>| it.member.is_some_and(|member| voters.contains(&member));
        let sound = || self.members().filter(votes).filter(|it| self.member_data(it).is_some());
        // One that is unread may know of later voters.
        voters.len() > 1
            && self.members().all(|it| it.report().is_some())
            && sound().count() == voters.len()
            && sound().filter(|it| !self.is_moved(it)).count() < majority(voters.len())
    }

    fn is_moved(&self, remnant: &Remnant<'_>) -> bool {
        let Some(report) = remnant.report() else { return false };
        let recorded = self.record.berths.get(&remnant.berth).map(|entry| &entry.host);
        recorded.or(report.recorded_host.as_ref()).is_some_and(|host| *host != report.host)
    }

    /// Whether the sealed members alone leave no quorum. Any write or change of membership that was committed is
    /// then in one of their logs, so the best of them holds every write, and knows the voters.
    pub fn is_ended_by_seals(&self, request: &Token) -> bool {
        self.leave_no_quorum(|it| it.is_sealed_for(request))
    }

    /// The same without the volumes that are given up, so that no unread one can have a write that the sources lack.
    pub fn sealed_hold_every_write(&self, request: &Token) -> bool {
        self.leave_no_quorum(|it| it.is_sealed_for(request) && !it.is_given_up)
    }

    fn leave_no_quorum(&self, counts: impl Fn(&Remnant<'_>) -> bool) -> bool {
        let is_witness = |it: &Remnant<'_>| self.record.knows_members() && counts(it) && self.member_data(it).is_some();
        let is_sealed = |voter: &MemberId| self.remnants.iter().any(|it| it.member == Some(*voter) && is_witness(it));
        let has_no_quorum =
            |voters: &Vec<_>| voters.iter().filter(|it| !is_sealed(it)).count() < majority(voters.len());
        self.most_advanced(is_witness)
            .is_some_and(|data| !data.voters.is_empty() && data.voters.iter().all(has_no_quorum))
    }

    /// A log names the voters, and there are volumes enough to hold them.
    pub fn accounts_for_voters(&self) -> bool {
        let voters = self.most_advanced(|_| true).and_then(|data| data.voters.last());
        voters.is_some_and(|voters| voters.len() <= self.remnants.iter().filter(|it| it.may_vote).count())
    }

    /// Those from which a member of the old epoch could still start.
    pub fn still_in(&self, request: &Token) -> Vec<&Remnant<'a>> {
        let is_out = |it: &Remnant<'_>| {
            let is_fenced = it.is_superseded && (it.holder.is_none() || it.is_kept_out);
            matches!(it.fate, Fate::Gone) || it.is_sealed_for(request) || is_fenced
        };
        self.remnants.iter().filter(|it| it.may_vote && !is_out(it)).collect()
    }

    fn members(&self) -> impl Iterator<Item = &Remnant<'a>> {
        let record = self.record;
        self.remnants
            .iter()
            .filter(|it| record.volume_of(it.berth) == Some(it.volume) && record.member_of(it.berth).is_some())
    }

    /// The volume's data, if a member of this epoch could resume from it.
    fn member_data(&self, remnant: &Remnant<'a>) -> Option<&'a DataSurvey> {
        remnant.report().filter(|report| !report.is_copy && report.epoch == self.record.epoch)?.data()
    }

    fn most_advanced(&self, counts: impl Fn(&Remnant<'a>) -> bool) -> Option<&'a DataSurvey> {
        let surveys = self.remnants.iter().filter(|it| counts(it)).filter_map(|it| self.member_data(it));
        surveys.max_by_key(|data| (data.term, data.log.index))
    }
}

/// A seal holds for as long as its request runs, whatever has become of the instance that reported it.
pub fn is_sealed_now(record: &Record, report: &Report) -> bool {
    record.sealing().is_some() && report.data.as_ref().and_then(|data| data.sealed.as_ref()) == record.sealing()
}

fn fate<'a>(record: &Record, report: Option<&'a Report>) -> Fate<'a> {
    match report {
        Some(Report { data: Some(data), .. }) if data.identity == record.identity => Fate::Read(data),
        Some(Report { waiting: Some(reason), .. }) if reason.code == "damaged_volume" => Fate::Unmountable,
        _ => Fate::Unread,
    }
}

fn best_first(first: Reach, second: Reach) -> Ordering {
    second.may_exceed(first).cmp(&first.may_exceed(second))
}

impl Fate<'_> {
    /// Why no member can resume from the volume, if that is known.
    pub fn loss(&self) -> Option<String> {
        match self {
            Self::Gone => Some("it no longer exists".to_owned()),
            Self::Unmountable => Some("it does not mount".to_owned()),
            Self::Read(VolumeReport { survey: Survey::Nothing, .. }) => Some("it holds no data".to_owned()),
            Self::Read(VolumeReport { survey: Survey::Damage { cause }, .. }) => {
                Some(format!("it is damaged: {cause}"))
            }
            Self::Unread | Self::Read(_) => None,
        }
    }
}
