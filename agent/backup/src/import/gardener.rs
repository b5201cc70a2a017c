//! A chain of Gardener's etcd-backup-restore: full snapshots and deltas, named by their revisions.
//!
//! An object is `v2/NAME`, or `v1/Backup-TIME/NAME`. On some stores its chunks lie under it, as `NAME/NUMBER`.

use std::collections::BTreeMap;
use std::fs::File;

use super::delta::Log;
use super::layout::split;
use super::workshop::{Base, Workshop};
use super::{Converted, Kind, Object, Refusal};
use crate::name::MAX_REVISION;

/// How many deltas a shelf is told of before they are needed. A day may have thousands.
const READ_AHEAD: usize = 8;

/// `Full|Incr-FIRST-LAST-TIME[.gz|.zlib|.Z][.final]`. Gardener ranks them in the order of these fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Label {
    /// Only a lower bound for a full snapshot, since it is read before the snapshot starts.
    last: i64,
    time: u64,
    first: i64,
    is_full: bool,
}

pub struct Entry<'a> {
    label: Label,
    name: &'a str,
    /// The object, or its chunks in order.
    parts: Vec<&'a Object>,
}

impl Label {
    fn parse(name: &str) -> Option<Self> {
        let mut suffixes = name.split('.');
        let [kind, first, last, time] = Vec::from_iter(suffixes.next()?.split('-'))[..] else { return None };
        let label = Self {
            last: last.parse().ok()?,
            time: time.parse().ok()?,
            first: first.parse().ok()?,
            is_full: kind == "Full",
        };
        let is_known =
            matches!(kind, "Full" | "Incr") && suffixes.all(|it| matches!(it, "gz" | "zlib" | "Z" | "final"));
        (is_known && (label.first..=MAX_REVISION).contains(&label.last)).then_some(label)
    }
}

impl Entry<'_> {
    fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.size).fold(0, u64::saturating_add)
    }
}

pub fn is_full_snapshot(name: &str) -> bool {
    Label::parse(split(name).1).is_some_and(|label| label.is_full)
}

/// By the folder that holds `v1` and `v2`. Each chain has the oldest first.
pub fn chains(objects: &[Object]) -> BTreeMap<&str, Vec<Entry<'_>>> {
    // Number 0 is the whole object. Chunks count from 1.
    let mut pieces = BTreeMap::<(Label, &str), BTreeMap<u64, &Object>>::new();
    for object in objects {
        let (folder, last) = split(&object.name);
        let (name, number) = last.parse().map_or((object.name.as_str(), 0), |number| (folder, number));
        if let Some(label) = Label::parse(split(name).1) {
            pieces.entry((label, name)).or_default().insert(number, object);
        }
    }
    let mut chains = BTreeMap::<_, Vec<_>>::new();
    for ((label, name), pieces) in pieces {
        // On Swift the whole object is an empty manifest.
        let whole = pieces.get(&0).copied().filter(|whole| whole.size > 0);
        let parts = whole.map_or_else(|| pieces.into_values().collect(), |whole| vec![whole]);
        chains.entry(root(split(name).0)).or_default().push(Entry { label, name, parts });
    }
    chains
}

fn root(mut folder: &str) -> &str {
    if let (parent, last) = split(folder)
        && last.strip_prefix("Backup-").is_some_and(|time| time.parse::<u64>().is_ok())
    {
        folder = parent;
    }
    if let (parent, "v1" | "v2") = split(folder) { parent } else { folder }
}

/// An older full snapshot stands in for a damaged one only if the deltas lead as far from it.
pub fn convert(workshop: &Workshop, chain: &[Entry]) -> Result<Converted, Refusal> {
    let (fulls, deltas): (Vec<_>, Vec<_>) = chain.iter().partition(|entry| entry.label.is_full);
    let earliest = fulls.first().ok_or(Refusal::NoFullSnapshot)?.label.last;
    let goal = workshop.until().or(chain.last().map(|entry| entry.label.last)).unwrap_or(earliest);
    if goal < earliest {
        return Err(Refusal::TooEarly { earliest });
    }
    let mut passed_over = Vec::new();
    for full in fulls.iter().rev().filter(|full| full.label.last <= goal) {
        let is_needed = |delta: &&Entry| delta.label.last > full.label.last && delta.label.first <= goal;
        let deltas = Vec::from_iter(deltas.iter().copied().filter(is_needed));
        workshop.expect(deltas.iter().map(|delta| delta.size()).fold(full.size(), u64::saturating_add));
        let converted = workshop.base(full.name, &full.parts).and_then(|base| {
            let (log, deltas) = follow(workshop, &base, deltas, goal, &mut passed_over)?;
            Ok((workshop.fold(&base, log.as_ref().map(|(name, file)| (name, file)))?, deltas))
        });
        match converted {
            Ok((snapshot, deltas)) => {
                let (kind, name) = (Kind::Gardener { deltas }, full.name.to_owned());
                return Ok(Converted { snapshot, kind, name, passed_over });
            }
            Err(refusal) => passed_over.push(refusal.into_damage()?),
        }
    }
    Err(Refusal::NoneWhole { passed_over })
}

/// Gives the log from the full snapshot to `goal`, if one is needed, and how many deltas went into it.
fn follow(
    workshop: &Workshop,
    base: &Base,
    mut deltas: Vec<&Entry>,
    goal: i64,
    passed_over: &mut Vec<String>,
) -> Result<(Option<(crate::SegmentName, File)>, u64), Refusal> {
    if deltas.is_empty() && base.inspection.is_none() {
        return Ok((None, 0));
    }
    let (mut log, mut used) = (Log::new(workshop.new_file()?, base.revision()?)?, 0);
    while log.reached() < goal {
        let next = log.reached() + 1;
        deltas.retain(|delta| delta.label.last >= next);
        // They may overlap. The one that leads furthest comes last.
        let Some(at) = deltas.iter().rposition(|delta| delta.label.first <= next) else {
            return Err(Refusal::Gap { reached: log.reached(), passed_over: std::mem::take(passed_over) });
        };
        let delta = deltas.remove(at);
        let upcoming = deltas[at..].iter().flat_map(|delta| &delta.parts);
        upcoming.take(READ_AHEAD).for_each(|part| workshop.read_ahead(part));
        match workshop.delta(&delta.parts, base, log.stored_size()?) {
            // Half of it may be in the log by then, so no other can stand in for it.
            Ok(events) => log.append(&events).map_err(|error| Refusal::in_delta(delta.name, error))?,
            Err(refusal) => {
                passed_over.push(refusal.about(delta.name).into_damage()?);
                continue;
            }
        }
        used += 1;
    }
    Ok((log.finish()?, used))
}
