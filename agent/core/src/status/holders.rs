//! Whose report speaks for each berth, and whom to believe when reports disagree.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{AgedReport, majority};
use crate::model::{BerthName, Contact, Host, MemberId, MemberReport, PeerReport, UpkeepReport, Vacancy};
use crate::record::Record;

pub(super) struct Holders<'a> {
    record: Option<&'a Record>,
    pub all: BTreeMap<BerthName, &'a AgedReport>,
    /// The fresh reports of every other instance, newest first.
    pub spares: Vec<&'a AgedReport>,
}

impl<'a> Holders<'a> {
    pub fn new(record: Option<&'a Record>, reports: &'a [AgedReport]) -> Self {
        let mut ranked: Vec<_> = reports.iter().collect();
        ranked.sort_by_key(|aged| {
            let report = &aged.report;
            // A holder that comes back with its zone still reports the volume that its berth has given up.
            let is_deposed = record.zip(report.volume.as_ref()).is_some_and(|(record, own)| record.has_retired(own));
            (!aged.is_fresh(), is_deposed, aged.age, report.leaving, Reverse(report.written))
        });
        let (mut all, mut spares) = (BTreeMap::<BerthName, &AgedReport>::new(), Vec::new());
        for aged in ranked {
            if let Some(berth) = aged.report.berth {
                // Either it is the holder, or its volume has since passed to the holder.
                if all.entry(berth).or_insert(aged).report.volume == aged.report.volume {
                    continue;
                }
            }
            spares.extend(aged.is_fresh().then_some(aged));
        }
        Self { record, all, spares }
    }

    pub fn fresh(&self) -> impl Iterator<Item = (BerthName, &'a AgedReport)> + Clone {
        self.all.iter().filter(|(_, aged)| aged.is_fresh()).map(|(berth, aged)| (*berth, *aged))
    }

    /// The report's member, unless that belongs to another etcd cluster than the record's.
    pub fn member_in(&self, aged: &'a AgedReport) -> Option<&'a MemberReport> {
        let member = aged.report.member.as_ref()?;
        self.record.is_none_or(|record| record.cluster_id() == Some(member.cluster_id)).then_some(member)
    }

    pub fn says_it_serves(&self, aged: &'a AgedReport) -> bool {
        self.member_in(aged).is_some_and(|member| member.serving)
    }

    /// The newest that came with a quorum.
    pub fn member_list(&self) -> Option<&'a [PeerReport]> {
        let witnesses = self.serving().filter(|aged| !aged.report.peers.is_empty());
        witnesses.min_by_key(|aged| aged.age).map(|aged| &aged.report.peers[..])
    }

    /// An alarm is the whole cluster's, so the newest word on it counts.
    pub fn have_alarm(&self, alarm: fn(&UpkeepReport) -> bool) -> bool {
        let words = self.serving().filter_map(|aged| Some((aged.age, alarm(aged.report.upkeep.as_ref()?))));
        words.min_by_key(|(age, is_raised)| (*age, !is_raised)).is_some_and(|(_, is_raised)| is_raised)
    }

    /// Only a holder whose own member runs keeps calling on the others.
    pub fn contact(&self, berth: BerthName, host: &Host) -> Option<Contact> {
        let others = self.fresh().filter(|(name, aged)| *name != berth && aged.report.member.is_some());
        let calls = others.flat_map(|(_, aged)| &aged.report.contacts).filter(|call| call.host == *host);
        calls.map(|call| call.contact).filter(|contact| *contact != Contact::Other).max()
    }

    /// What all the serving holders agree on, since each looks at EC2 at a time of its own.
    pub fn vacancy(&self, berth: BerthName) -> Option<Vacancy> {
        let others = self.serving().filter(|aged| aged.report.berth != Some(berth));
        let mut words = others.map(|aged| aged.report.vacancies.get(&berth).copied());
        let first = words.next()?;
        first.filter(|_| words.all(|word| word == first))
    }

    fn serving(&self) -> impl Iterator<Item = &'a AgedReport> {
        self.fresh().map(|(_, aged)| aged).filter(|aged| self.says_it_serves(aged))
    }

    /// `None` when no fresh report says.
    pub fn is_serving(&self, berth: Option<BerthName>, member: Option<MemberId>) -> Option<bool> {
        let own = self.fresh().find(|(name, _)| Some(*name) == berth).map(|(_, aged)| aged);
        let others = self.fresh().filter(|(name, _)| Some(*name) != berth).map(|(_, aged)| aged);
        let mut sightings: Vec<(&AgedReport, bool)> = others
            .clone()
            .filter_map(|aged| Some((aged, aged.report.peers.iter().find(|peer| Some(peer.id) == member)?.serving?)))
            .collect();
        // A member without quorum lists no peers. If it is the only witness left, it has found none that serves.
        let cut_off = others.filter(|aged| self.member_in(aged).is_some() && waits_for_quorum(aged));
        let have_fallen_silent = sightings.iter().all(|(aged, _)| aged.is_overdue());
        if sightings.is_empty() || (have_fallen_silent && cut_off.clone().any(|aged| !aged.is_overdue())) {
            sightings = cut_off.map(|aged| (aged, false)).collect();
        }
        let Some(own) = own else {
            // etcd outlives its agent, so its peers' word is enough.
            return sightings.iter().min_by_key(|(aged, serving)| (aged.age, *serving)).map(|(_, serving)| *serving);
        };
        if !self.says_it_serves(own) || self.member_in(own).map(|own| own.id) != member {
            return Some(false);
        }
        // A dead holder's last report stays fresh for a while, so later ones may overrule it. But a peer that sees
        // most others as down may be at fault itself: it counts only against a holder that has fallen silent.
        let mut later = sightings.iter().filter(|(aged, _)| aged.age < own.age);
        let is_doubted = later.clone().any(|(aged, serving)| !serving && (sees_a_quorum(aged) || own.is_overdue()));
        Some(!is_doubted || later.any(|(_, serving)| *serving))
    }
}

fn waits_for_quorum(aged: &AgedReport) -> bool {
    aged.report.waiting.as_ref().is_some_and(|reason| reason.code == "no_quorum")
}

fn sees_a_quorum(aged: &AgedReport) -> bool {
    let voters = aged.report.peers.iter().filter(|peer| !peer.learner);
    voters.clone().filter(|peer| peer.serving == Some(true)).count() >= majority(voters.count())
}
