//! Counts the voters, and says what further failures would do.

use std::collections::BTreeSet;

use super::holders::Holders;
use super::{BerthStatus, OldMemberStatus, ZoneStatus};
use crate::model::{BerthName, MemberId, Role, Zone};

/// How many of this many voters make a quorum.
pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

struct Voter {
    berth: Option<BerthName>,
    zone: Option<Zone>,
    serving: Option<bool>,
}

pub(super) struct Voters(Vec<Voter>);

impl Voters {
    /// By the newest member list that came with a quorum. Without one, each berth's member and each old one counts.
    pub fn new(holders: &Holders<'_>, berths: &[BerthStatus], old: &[OldMemberStatus]) -> Self {
        let ids: Vec<MemberId> = match holders.member_list() {
            Some(peers) => {
                // The list may be from just before a promotion, and only a voter says that it serves.
                let serving = berths.iter().filter(|row| row.role.is_some() && row.serving == Some(true));
                let listed = peers.iter().filter(|peer| !peer.learner).map(|peer| peer.id);
                Vec::from_iter(BTreeSet::from_iter(listed.chain(serving.filter_map(|row| row.member_id))))
            }
            None => {
                let own = berths.iter().filter(|row| row.role != Some(Role::Learner)).filter_map(|row| row.member_id);
                own.chain(old.iter().map(|member| member.id)).collect()
            }
        };
        let voter = |id| match berths.iter().find(|row| row.member_id == Some(id)) {
            Some(row) => Voter { berth: Some(row.name), zone: row.zone.clone(), serving: row.serving },
            None => Voter { berth: None, zone: None, serving: holders.is_serving(None, Some(id)) },
        };
        Self(ids.into_iter().map(voter).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn count_serving(&self) -> usize {
        self.serving().count()
    }

    /// So many are known to be down that the rest could make no quorum.
    pub fn are_too_few(&self) -> bool {
        self.0.iter().filter(|voter| voter.serving != Some(false)).count() < self.needed()
    }

    /// A member serves only with a quorum behind it, whatever is known of the others.
    pub fn failures_tolerated(&self) -> Option<usize> {
        let serving = self.count_serving();
        (serving > 0).then(|| serving.saturating_sub(self.needed()))
    }

    pub fn zones(&self) -> Vec<ZoneStatus> {
        let names: BTreeSet<&Zone> = self.0.iter().filter_map(|voter| voter.zone.as_ref()).collect();
        let status = |name: &Zone| {
            let is_here = |voter: &&Voter| voter.zone.as_ref() == Some(name);
            let voters_serving = self.serving().filter(is_here).count();
            ZoneStatus {
                name: name.clone(),
                voters: self.0.iter().filter(is_here).count(),
                voters_serving,
                loss_tolerated: self.count_serving() - voters_serving >= self.needed(),
            }
        };
        names.into_iter().map(status).collect()
    }

    pub fn outlook(&self) -> Option<String> {
        let fatal_zones = self.zones().into_iter().filter(|zone| !zone.loss_tolerated).map(|zone| zone.name);
        Some(match self.failures_tolerated() {
            None if self.0.is_empty() || !self.are_too_few() => return None,
            None => format!(
                "Writes resume by themselves once {} of the {} voters are back on their volumes. If those are gone for \
                 good, see `berth recover --dry-run`.",
                self.needed(),
                self.count()
            ),
            Some(0) => match either(self.serving().filter_map(|voter| voter.berth)) {
                Some(berths) => format!("One more failure would stop writes. Do not stop {berths}."),
                None => "One more failure would stop writes.".to_owned(),
            },
            // Nothing is known of where a member that is no berth's runs.
            Some(_) if self.0.iter().any(|voter| voter.zone.is_none()) => {
                "Writes would outlast one more failure.".to_owned()
            }
            Some(_) => match either(fatal_zones) {
                Some(zones) => format!("Writes would outlast one more failure, but not the loss of {zones}."),
                None => "Writes would outlast one more failure, or the loss of any one zone.".to_owned(),
            },
        })
    }

    fn needed(&self) -> usize {
        majority(self.count())
    }

    fn serving(&self) -> impl Iterator<Item = &Voter> {
        self.0.iter().filter(|voter| voter.serving == Some(true))
    }
}

fn either(items: impl Iterator<Item = impl ToString>) -> Option<String> {
    let mut items: Vec<String> = items.map(|item| item.to_string()).collect();
    items.sort();
    let last = items.pop()?;
    Some(if items.is_empty() { last } else { format!("{} or {last}", items.join(", ")) })
}
