//! Judges a history. It does no I/O.
//!
//! It need not search for an order of the calls, since etcd's revisions name one. The history is linearizable if that
//! order explains every answer, and never puts a call before one that had ended when it began.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::history::{Action, Answer, Call, Change, History, LEASED, Outcome};

/// Fewer answers of any one kind prove nothing.
const ENOUGH: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("the write of {value:?} was acknowledged at revision {revision}, and is not there")]
    Lost { value: String, revision: i64 },
    #[error("no call explains revision {0}")]
    Unexplained(i64),
    #[error("the log does not go on by one revision at a time after {0}")]
    BrokenLog(i64),
    #[error("a call on {key} was answered with what was not so at revision {revision}")]
    WrongAnswer { key: String, revision: i64 },
    #[error("a call on {key} took effect at revision {revision}, after revision {known} had been served")]
    Stale { key: String, revision: i64, known: i64 },
    #[error("watcher {watcher} saw something else than the log from revision {revision} on")]
    Watch { watcher: usize, revision: i64 },
    #[error("{0} outlived its lease")]
    Unexpired(String),
    #[error("{0} was deleted while its lease lasted")]
    EndedEarly(String),
    #[error("the backups restore something else than the log had at revision {0}")]
    WrongExport(i64),
    #[error("these clusters have answered, and not each in an epoch of its own: {0:x?}")]
    SecondCluster(BTreeSet<u64>),
    #[error("there were only {count} {what}, too few to prove anything")]
    TooLittleTraffic { what: &'static str, count: usize },
}

/// Each key's changes, by revision.
struct Keys<'a>(BTreeMap<&'a str, BTreeMap<i64, &'a Change>>);

impl<'a> Keys<'a> {
    fn of(log: &'a [Change]) -> Self {
        let mut keys = BTreeMap::<_, BTreeMap<_, _>>::new();
        for change in log {
            keys.entry(change.key.as_str()).or_default().insert(change.revision, change);
        }
        Self(keys)
    }

    fn at(&self, key: &str, revision: i64) -> Option<&'a Change> {
        self.0.get(key)?.range(..=revision).next_back().map(|(_, change)| *change).filter(|it| it.value.is_some())
    }

    fn modified(&self, key: &str, revision: i64) -> i64 {
        self.at(key, revision).map_or(0, |change| change.revision)
    }
}

/// The first violation of each kind.
pub fn check(history: &History) -> Vec<Violation> {
    let keys = Keys::of(&history.log);
    let hole = history.log.windows(2).find(|pair| pair[1].revision != pair[0].revision + 1);
    let unexpired = keys.0.keys().find(|key| key.starts_with(LEASED) && keys.at(key, i64::MAX).is_some());
    let violations = [
        history.answered().find_map(|(call, answer)| lost_write(&keys, call, answer)),
        history.answered().find_map(|(call, answer)| wrong_answer(&keys, call, answer)),
        unexplained_change(history, &keys),
        stale_call(history),
        hole.map(|pair| Violation::BrokenLog(pair[0].revision)),
        history.watches.iter().enumerate().find_map(|(number, seen)| wrong_watch(number, seen, &history.log)),
        unexpired.map(|key| Violation::Unexpired((*key).to_owned())),
        lease_ended_early(history),
        wrong_export(history, &keys),
        second_cluster(history),
        too_little_traffic(history),
    ];
    violations.into_iter().flatten().collect()
}

fn lost_write(keys: &Keys<'_>, call: &Call, answer: &Answer) -> Option<Violation> {
    let value = call.value().filter(|_| answer.outcome == Outcome::Written)?;
    let written = keys.at(&call.key, answer.revision).filter(|change| change.revision == answer.revision);
    let is_there = written.is_some_and(|change| change.value.as_deref() == Some(value));
    (!is_there).then(|| Violation::Lost { value: value.to_owned(), revision: answer.revision })
}

fn wrong_answer(keys: &Keys<'_>, call: &Call, answer: &Answer) -> Option<Violation> {
    let is_right = match (&answer.outcome, &call.action) {
        (Outcome::Found(found), _) => found.as_ref() == keys.at(&call.key, answer.revision),
        (Outcome::Refused, Action::Swap { expected, .. }) => keys.modified(&call.key, answer.revision) != *expected,
        (outcome, _) => *outcome == Outcome::Written,
    };
    (!is_right).then(|| Violation::WrongAnswer { key: call.key.clone(), revision: answer.revision })
}

/// Each put is the effect of one call, which had that effect once and was entitled to it.
fn unexplained_change(history: &History, keys: &Keys<'_>) -> Option<Violation> {
    let mut unused = BTreeMap::from_iter(history.calls.iter().filter_map(|call| Some((call.value()?, call))));
    let mut is_explained = |change: &Change| {
        let Some(value) = &change.value else { return change.key.starts_with(LEASED) };
        let Some(call) = unused.remove(value.as_str()).filter(|call| call.key == change.key) else { return false };
        let is_entitled = match call.action {
            Action::Swap { expected, .. } => keys.modified(&call.key, change.revision - 1) == expected,
            _ => true,
        };
        is_entitled && call.answer.as_ref().is_none_or(|answer| answer.outcome == Outcome::Written)
    };
    history.log.iter().find(|change| !is_explained(change)).map(|change| Violation::Unexplained(change.revision))
}

/// Gives the highest revision in any answer that had ended before a time.
fn revisions_served(history: &History) -> impl Fn(Duration) -> i64 {
    let mut served = Vec::from_iter(history.answered().map(|(_, answer)| (answer.ended, answer.revision)));
    served.sort_unstable();
    let mut highest = 0;
    for (_, revision) in &mut served {
        highest = highest.max(*revision);
        *revision = highest;
    }
    move |time| served[..served.partition_point(|it| it.0 < time)].last().map_or(0, |it| it.1)
}

fn stale_call(history: &History) -> Option<Violation> {
    let known_at = revisions_served(history);
    let written = BTreeMap::from_iter(history.log.iter().filter_map(|it| Some((it.value.as_deref()?, it.revision))));
    history.calls.iter().find_map(|call| {
        let known = known_at(call.began);
        let (revision, least) = match call.value().and_then(|value| written.get(value)) {
            Some(revision) => (*revision, known + 1),
            None => (call.answer.as_ref()?.revision, known),
        };
        (revision < least).then(|| Violation::Stale { key: call.key.clone(), revision, known })
    })
}

/// A deletion has happened by the end of the first answer with its revision or a later one.
fn lease_ended_early(history: &History) -> Option<Violation> {
    let deletions = history.log.iter().filter(|change| change.value.is_none());
    let deleted_at = BTreeMap::from_iter(deletions.map(|change| (&change.key, change.revision)));
    let known_at = revisions_served(history);
    let is_early = |call: &&Call| {
        call.leased_until.zip(deleted_at.get(&call.key)).is_some_and(|(until, revision)| known_at(until) >= *revision)
    };
    history.calls.iter().find(is_early).map(|call| Violation::EndedEarly(call.key.clone()))
}

fn wrong_export(history: &History, keys: &Keys<'_>) -> Option<Violation> {
    let (revision, _) = history.exports.iter().find(|(revision, exported)| {
        let changes = keys.0.keys().filter_map(|key| keys.at(key, **revision));
        !changes.filter_map(|change| Some((&change.key, change.value.as_ref()?))).eq(*exported)
    })?;
    Some(Violation::WrongExport(*revision))
}

/// There is one cluster ID to an epoch, and none takes a call once its successor has answered one.
fn second_cluster(history: &History) -> Option<Violation> {
    let mut spans = BTreeMap::new();
    for (call, answer) in history.answered() {
        let (first_ended, last_began) = spans.entry(answer.cluster).or_insert((answer.ended, call.began));
        (*first_ended, *last_began) = (answer.ended.min(*first_ended), call.began.max(*last_began));
    }
    let mut in_order = Vec::from_iter(spans.values());
    in_order.sort_unstable();
    let overlaps = in_order.windows(2).any(|pair| pair[0].1 > pair[1].0);
    (overlaps || spans.len() > history.epochs).then(|| Violation::SecondCluster(spans.into_keys().collect()))
}

/// A watcher may have gone on beyond the log's end.
fn wrong_watch(watcher: usize, seen: &[Change], log: &[Change]) -> Option<Violation> {
    let (_, missed) = log.iter().enumerate().find(|(at, change)| seen.get(*at) != Some(change))?;
    Some(Violation::Watch { watcher, revision: missed.revision })
}

fn too_little_traffic(history: &History) -> Option<Violation> {
    let answers = |is_it: fn(&Action, &Outcome) -> bool| {
        history.answered().filter(|(call, answer)| is_it(&call.action, &answer.outcome)).count()
    };
    let counts = [
        ("reads", answers(|action, _| matches!(action, Action::Get))),
        ("puts", answers(|action, _| matches!(action, Action::Put { .. }))),
        ("swaps", answers(|action, outcome| matches!((action, outcome), (Action::Swap { .. }, Outcome::Written)))),
        ("refused swaps", answers(|_, outcome| *outcome == Outcome::Refused)),
        ("ended leases", history.log.iter().filter(|change| change.value.is_none()).count()),
        ("watched changes", history.watches.iter().map(Vec::len).min().unwrap_or_default()),
    ];
    let (what, count) = counts.into_iter().find(|(_, count)| *count < ENOUGH)?;
    Some(Violation::TooLittleTraffic { what, count })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "/torture/0";

    /// Rounds of five calls, one after the other: a put, a read, a swap, a refused swap, and a put with a lease that then
    /// ends. The first round takes revisions 2 to 5.
    fn sound() -> History {
        let mut history = History::default();
        for round in 0..ENOUGH as i64 {
            let (put, leased) = (2 + round * 4, format!("{LEASED}{round}"));
            let change =
                |revision, key: &str| Change { revision, key: key.into(), value: Some(format!("v{revision}")) };
            let swap = |value: &str| Action::Swap { expected: put, value: value.into() };
            let calls = [
                (KEY, Action::Put { value: format!("v{put}") }, put, Outcome::Written),
                (KEY, Action::Get, put, Outcome::Found(Some(change(put, KEY)))),
                (KEY, swap(&format!("v{}", put + 1)), put + 1, Outcome::Written),
                (KEY, swap(&format!("late {round}")), put + 1, Outcome::Refused),
                (&leased, Action::Put { value: format!("v{}", put + 2) }, put + 2, Outcome::Written),
            ];
            for (key, action, revision, outcome) in calls {
                let began = Duration::from_millis(history.calls.len() as u64 * 10);
                let answer = Some(Answer { ended: began + Duration::from_millis(5), cluster: 7, revision, outcome });
                history.calls.push(Call { key: key.into(), action, began, answer, leased_until: None });
            }
            let ended = Change { value: None, ..change(put + 3, &leased) };
            history.log.extend([change(put, KEY), change(put + 1, KEY), change(put + 2, &leased), ended]);
        }
        History { watches: vec![history.log.clone(); 2], epochs: 1, ..history }
    }

    fn found(spoil: impl FnOnce(&mut History)) -> Vec<Violation> {
        let mut history = sound();
        spoil(&mut history);
        check(&history)
    }

    fn answer(history: &mut History, call: usize) -> &mut Answer {
        history.calls[call].answer.as_mut().unwrap()
    }

    #[test]
    fn a_call_without_an_answer_may_take_effect_or_not() {
        let unanswered = |value: &str| {
            let action = Action::Put { value: value.into() };
            Call { key: KEY.into(), action, began: Duration::ZERO, answer: None, leased_until: None }
        };
        assert_eq!(found(|history| history.calls.push(unanswered("never"))), []);
        assert_eq!(found(|history| history.calls[5] = unanswered("v6")), []);
    }

    #[test]
    fn a_write_that_is_gone_or_was_never_made_is_caught() {
        let lost = Violation::Lost { value: "v3".into(), revision: 3 };
        let gone = found(|history| drop(history.log.remove(1)));
        assert!(gone.contains(&lost) && gone.contains(&Violation::BrokenLog(2)), "{gone:?}");
        for value in [None, Some("made up"), Some("v2"), Some("late 0")] {
            let changed = found(|history| history.log[1].value = value.map(Into::into));
            assert!(changed.contains(&lost) && changed.contains(&Violation::Unexplained(3)), "{value:?}: {changed:?}");
        }
    }

    #[test]
    fn a_read_must_be_right_and_recent() {
        let wrong = Violation::WrongAnswer { key: KEY.into(), revision: 2 };
        assert_eq!(found(|history| answer(history, 1).outcome = Outcome::Found(None)), [wrong]);
        let read_the_past = |history: &mut History| {
            let outcome = answer(history, 1).outcome.clone();
            *answer(history, 6) = Answer { revision: 2, outcome, ..answer(history, 6).clone() };
        };
        assert_eq!(found(read_the_past), [Violation::Stale { key: KEY.into(), revision: 2, known: 6 }]);
        let at_the_same_time = |history: &mut History| {
            read_the_past(history);
            history.calls[6].began = history.calls[1].began;
        };
        assert_eq!(found(at_the_same_time), []);
    }

    #[test]
    fn a_swap_goes_by_its_comparison() {
        let swap = |expected, value: &str| Action::Swap { expected, value: value.into() };
        assert_eq!(found(|history| history.calls[2].action = swap(1, "v3")), [Violation::Unexplained(3)]);
        let wrong = Violation::WrongAnswer { key: KEY.into(), revision: 3 };
        assert_eq!(found(|history| history.calls[3].action = swap(3, "late")), [wrong]);
    }

    #[test]
    fn a_watch_must_be_complete_and_in_order() {
        let wrong = [Violation::Watch { watcher: 1, revision: 32 }];
        assert_eq!(found(|history| drop(history.watches[1].remove(30))), wrong);
        assert_eq!(found(|history| history.watches[1].swap(30, 31)), wrong);
        assert_eq!(found(|history| history.watches[1].truncate(30)), wrong);
    }

    #[test]
    fn a_leased_key_must_last_as_long_as_its_lease() {
        let until =
            |millis| move |history: &mut History| history.calls[4].leased_until = Some(Duration::from_millis(millis));
        assert_eq!(found(until(50)), []);
        assert_eq!(found(until(60)), [Violation::EndedEarly(format!("{LEASED}0"))]);
    }

    #[test]
    fn a_backup_must_restore_the_state_of_its_revision() {
        let export = |revision| {
            let state = [(KEY.into(), "v3".into()), (format!("{LEASED}0"), "v4".into())];
            move |history: &mut History| drop(history.exports.insert(revision, state.into()))
        };
        assert_eq!(found(export(4)), []);
        for revision in [3, 5, 8] {
            assert_eq!(found(export(revision)), [Violation::WrongExport(revision)]);
        }
    }

    #[test]
    fn a_new_cluster_id_needs_a_new_epoch_and_ends_the_old_one() {
        let switch = |epochs, calls: std::ops::Range<usize>| {
            found(|history| {
                history.epochs = epochs;
                calls.for_each(|call| answer(history, call).cluster = 8);
            })
        };
        assert_eq!(switch(2, 50..100), []);
        let second = [Violation::SecondCluster([7, 8].into())];
        assert_eq!(switch(1, 50..100), second);
        assert_eq!(switch(2, 50..99), second);
    }

    #[test]
    fn so_is_a_lease_that_never_ends_a_second_cluster_and_an_idle_run() {
        assert!(found(|history| drop(history.log.pop())).contains(&Violation::Unexpired(format!("{LEASED}19"))));
        assert_eq!(found(|history| answer(history, 9).cluster = 8), [Violation::SecondCluster([7, 8].into())]);
        assert_eq!(check(&History::default()), [Violation::TooLittleTraffic { what: "reads", count: 0 }]);
    }
}
