//! Judges what a writer was told against what the members hold afterwards. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Fewer acknowledged writes than this prove nothing.
pub const ENOUGH_WRITES: usize = 20;

/// One acknowledged write. Each attempt has a number of its own, and the next begins when it has ended.
#[derive(Clone, Copy, Debug)]
pub struct Acknowledgement {
    pub number: u64,
    /// Since the writer's start.
    pub at: Duration,
    pub revision: i64,
    pub cluster: u64,
}

/// What one member holds of the writer's keys.
#[derive(Clone, Debug)]
pub struct Holdings {
    pub endpoint: String,
    pub cluster: u64,
    /// The value and the revision under each number.
    pub keys: BTreeMap<u64, (String, i64)>,
}

/// What must be left of the writes of an epoch that a restore or a recovery has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    All,
    /// Those up to this revision, and no later one.
    UpTo(i64),
    /// Some, and all that came before them.
    Prefix,
    Nothing,
}

pub fn value_of(number: u64) -> String {
    format!("value {number}")
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("{count} acknowledged writes are missing on {endpoint}, the first being number {first}")]
    Lost { endpoint: String, count: usize, first: u64 },
    #[error("write {number} has another value or revision on {endpoint} than was acknowledged")]
    Altered { endpoint: String, number: u64 },
    #[error("write {number} is on {endpoint}, though its epoch was cut off before it")]
    Outlived { endpoint: String, number: u64 },
    /// More clusters have served than there were epochs, or one has served after its successor.
    #[error("a second cluster has served, among {0:x?}")]
    SecondCluster(BTreeSet<u64>),
    #[error("{expected} epochs should have acknowledged writes, and {found} did")]
    TooFewEpochs { expected: usize, found: usize },
    /// Two clusters founded alike have the same ID, and only their revisions give them away.
    #[error("write {number} was acknowledged at a revision no later than the write before it")]
    RevisionWentBack { number: u64 },
    #[error("only {0} writes were acknowledged, too few to prove anything")]
    TooLittleTraffic(usize),
    #[error("no member could be read")]
    NothingRead,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub acknowledged: usize,
    pub longest_gap: Duration,
    /// How many members were read back.
    pub members: usize,
    /// The acknowledged writes that ended with their epochs, as [`Kept`] allows.
    pub given_up: usize,
    /// The longest time from the last write that was kept of an epoch to the last that it acknowledged.
    pub given_up_span: Duration,
    pub violations: Vec<Violation>,
}

pub fn longest_gap(history: &[Acknowledgement]) -> Duration {
    history.windows(2).map(|pair| pair[1].at - pair[0].at).max().unwrap_or_default()
}

impl Kept {
    /// How many of the epoch's writes, from the first on, every member must hold.
    fn count(self, epoch: &[Acknowledgement], members: &[Holdings]) -> usize {
        let is_held = |ack: &Acknowledgement| members.iter().any(|member| member.keys.contains_key(&ack.number));
        match self {
            Self::All => epoch.len(),
            Self::UpTo(revision) => epoch.partition_point(|ack| ack.revision <= revision),
            Self::Prefix => epoch.iter().rposition(is_held).unwrap_or(0) + 1,
            Self::Nothing => 0,
        }
    }
}

/// `ended` has an entry for each epoch before the present one. A write that was never acknowledged may or may not have
/// happened, so it is not judged.
pub fn judge(history: &[Acknowledgement], members: &[Holdings], ended: &[Kept]) -> Verdict {
    let (mut kept, mut given_up, mut given_up_span) = (Vec::new(), Vec::new(), Duration::ZERO);
    let epochs = Vec::from_iter(history.chunk_by(|one, next| one.cluster == next.cluster));
    for (number, epoch) in epochs.iter().enumerate() {
        let count = ended.get(number).unwrap_or(&Kept::All).count(epoch, members);
        kept.extend_from_slice(&epoch[..count]);
        given_up.extend_from_slice(&epoch[count..]);
        given_up_span = given_up_span.max(epoch[epoch.len() - 1].at - epoch[count.saturating_sub(1)].at);
    }
    let mut violations = Vec::from_iter(members.iter().flat_map(|member| judge_member(member, &kept, &given_up)));

    let mut served = Vec::from_iter(epochs.iter().map(|epoch| epoch[0].cluster));
    served.extend(members.iter().map(|member| member.cluster));
    served.dedup();
    let (clusters, expected) = (BTreeSet::from_iter(served.clone()), ended.len() + 1);
    violations.extend((served.len() > expected.min(clusters.len())).then_some(Violation::SecondCluster(clusters)));
    let found = epochs.len();
    violations.extend((1..expected).contains(&found).then_some(Violation::TooFewEpochs { expected, found }));
    let regress = history.windows(2).find(|pair| pair[1].revision <= pair[0].revision);
    violations.extend(regress.map(|pair| Violation::RevisionWentBack { number: pair[1].number }));
    violations.extend((history.len() < ENOUGH_WRITES).then_some(Violation::TooLittleTraffic(history.len())));
    violations.extend(members.is_empty().then_some(Violation::NothingRead));
    Verdict {
        acknowledged: history.len(),
        longest_gap: longest_gap(history),
        members: members.len(),
        given_up: given_up.len(),
        given_up_span,
        violations,
    }
}

fn judge_member(member: &Holdings, kept: &[Acknowledgement], given_up: &[Acknowledgement]) -> Vec<Violation> {
    let endpoint = || member.endpoint.clone();
    let is_held = |ack: &&Acknowledgement| member.keys.contains_key(&ack.number);
    let (found, lost): (Vec<_>, Vec<&Acknowledgement>) = kept.iter().partition(is_held);
    let altered = found.iter().find(|ack| member.keys[&ack.number] != (value_of(ack.number), ack.revision));
    let violations = [
        lost.first().map(|first| Violation::Lost { endpoint: endpoint(), count: lost.len(), first: first.number }),
        altered.map(|ack| Violation::Altered { endpoint: endpoint(), number: ack.number }),
        given_up.iter().find(is_held).map(|ack| Violation::Outlived { endpoint: endpoint(), number: ack.number }),
    ];
    violations.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thirty writes to cluster 7, 10 ms apart, and two members that have them all.
    fn sound() -> (Vec<Acknowledgement>, Vec<Holdings>) {
        let ack = |number| Acknowledgement {
            number,
            at: Duration::from_millis(number * 10),
            revision: number as i64 + 2,
            cluster: 7,
        };
        let history: Vec<_> = (0..30).map(ack).collect();
        let keys: BTreeMap<_, _> =
            history.iter().map(|ack| (ack.number, (value_of(ack.number), ack.revision))).collect();
        (history, ["a", "b"].map(|name| Holdings { endpoint: name.into(), cluster: 7, keys: keys.clone() }).into())
    }

    fn violations(spoil: impl FnOnce(&mut Vec<Acknowledgement>, &mut Vec<Holdings>)) -> Vec<Violation> {
        let (mut history, mut members) = sound();
        spoil(&mut history, &mut members);
        judge(&history, &members, &[]).violations
    }

    #[test]
    fn unacknowledged_writes_may_land_or_not_and_show_as_a_gap() {
        let (mut history, mut members) = sound();
        history.drain(10..14);
        members[0].keys.remove(&11);
        let verdict = judge(&history, &members, &[]);
        assert_eq!(verdict.violations, []);
        assert_eq!((verdict.acknowledged, verdict.longest_gap), (26, Duration::from_millis(50)));
    }

    #[test]
    fn a_write_missing_on_one_member_is_lost() {
        let found = violations(|_, members| members[1].keys.retain(|number, _| *number < 28));
        assert_eq!(found, [Violation::Lost { endpoint: "b".into(), count: 2, first: 28 }]);
    }

    #[test]
    fn another_value_or_revision_is_an_alteration() {
        for entry in [("other".to_owned(), 7), (value_of(5), 99)] {
            let found = violations(|_, members| drop(members[0].keys.insert(5, entry)));
            assert_eq!(found, [Violation::Altered { endpoint: "a".into(), number: 5 }]);
        }
    }

    #[test]
    fn a_second_cluster_is_caught_by_its_id_or_its_revisions() {
        let two = [Violation::SecondCluster([7, 8].into())];
        assert_eq!(violations(|history, _| history[3].cluster = 8), two);
        assert_eq!(violations(|_, members| members[1].cluster = 8), two);
        assert!(violations(|history, _| history[9].revision = 2).contains(&Violation::RevisionWentBack { number: 9 }));
    }

    /// The writes from number 20 on are cluster 8's, and its members lack the `missing` ones.
    fn restored(missing: std::ops::Range<u64>) -> (Vec<Acknowledgement>, Vec<Holdings>) {
        let (mut history, mut members) = sound();
        history[20..].iter_mut().for_each(|ack| ack.cluster = 8);
        for member in &mut members {
            member.cluster = 8;
            member.keys.retain(|number, _| !missing.contains(number));
        }
        (history, members)
    }

    #[test]
    fn an_ended_epoch_keeps_exactly_what_was_stated() {
        let first = |missing, kept| {
            let (history, members) = restored(missing);
            judge(&history, &members, &[kept]).violations.into_iter().next()
        };
        let lost = |count, first| Some(Violation::Lost { endpoint: "a".into(), count, first });
        let outlived = |number| Some(Violation::Outlived { endpoint: "a".into(), number });
        assert_eq!([first(0..0, Kept::All), first(19..20, Kept::All)], [None, lost(1, 19)]);
        assert_eq!([first(0..20, Kept::Nothing), first(1..20, Kept::Nothing)], [None, outlived(0)]);
        assert_eq!([15, 14, 16].map(|from| first(from..20, Kept::UpTo(16))), [None, lost(1, 14), outlived(15)]);
        assert_eq!([15..20, 15..19, 0..20].map(|it| first(it, Kept::Prefix)), [None, lost(4, 15), lost(1, 0)]);
        assert_eq!(first(15..21, Kept::Prefix), lost(1, 20));

        let (history, members) = restored(15..20);
        let verdict = judge(&history, &members, &[Kept::Prefix]);
        assert_eq!((verdict.given_up, verdict.given_up_span), (5, Duration::from_millis(50)));
    }

    #[test]
    fn each_epoch_serves_once_and_in_its_turn() {
        let (mut history, members) = restored(0..0);
        let second = [Violation::SecondCluster([7, 8].into())];
        assert_eq!(judge(&history, &members, &[]).violations, second);
        let too_few = [Violation::TooFewEpochs { expected: 3, found: 2 }];
        assert_eq!(judge(&history, &members, &[Kept::All; 2]).violations, too_few);
        history[25].cluster = 7;
        assert_eq!(judge(&history, &members, &[Kept::All; 3]).violations, second);
    }

    #[test]
    fn a_run_that_proves_nothing_fails() {
        assert_eq!(violations(|history, _| history.truncate(3)), [Violation::TooLittleTraffic(3)]);
        assert_eq!(violations(|_, members| members.clear()), [Violation::NothingRead]);
    }
}
