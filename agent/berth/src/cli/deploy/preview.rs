//! Says what a draft changes, and what becomes of each member.

use std::collections::BTreeSet;

use berth_core::model::BerthName;

use super::capacity;
use super::draft::{Basis, Draft};
use super::parameters::{AGENT_CONFIG, ETCD_VERSION, EXTRA_USER_DATA, Parameters, SERVICE_NAME};
use super::settings::Settings;
use super::version::Shift;
use crate::aws::{Pairs, StackStatus};
use crate::cli::recover::FirstData;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Untouched,
    /// A rollback leaves new versions of the launch templates behind, which the next update takes up.
    MayBeReplaced,
    Replaced,
    Moves,
    Joins,
    Leaves,
}

impl Fate {
    fn words(self) -> &'static str {
        match self {
            Self::Untouched => "is not touched",
            Self::MayBeReplaced => "may get a new instance, since the last update was rolled back",
            Self::Replaced => "gets a new instance, and keeps its data",
            Self::Moves => "moves to another subnet; in another zone it gets a new volume and is a new member",
            Self::Joins => "is added",
            Self::Leaves => "is removed, and its volume is kept as retired",
        }
    }
}

impl Draft {
    /// Whether the stack or a member is to change.
    pub fn has_work(&self, basis: &Basis) -> bool {
        !self.is_met_by(basis) || self.shift.as_ref().is_some_and(Shift::needs_word)
    }

    /// Whether the member that stays at any size is stopped on the way.
    pub fn stops_the_first(&self, basis: &Basis) -> bool {
        matches!(self.fates(basis).first(), Some((_, Fate::Replaced | Fate::Moves)))
            || self.shift.as_ref().is_some_and(Shift::needs_word)
    }

    fn is_met_by(&self, basis: &Basis) -> bool {
        let Basis::Running(stack, _) = basis else { return false };
        self.shipped.is_none() && stack.parameters == self.parameters.0 && stack.tags == self.tags
    }

    pub fn fates(&self, basis: &Basis) -> Vec<(BerthName, Fate)> {
        let (new, berths) = (&self.parameters, self.parameters.berths());
        let Basis::Running(stack, template) = basis else {
            return berths.into_iter().map(|berth| (berth, Fate::Joins)).collect();
        };
        let old = Parameters(stack.parameters.clone());
        let fate = |berth| {
            let is_relaunched = self.template.launch_template(berth) != template.launch_template(berth)
                || self.template.launch_parameters(berth).iter().any(|name| new.get(name) != old.get(name));
            match (old.berths().contains(&berth), berths.contains(&berth)) {
                (false, _) => Fate::Joins,
                (_, false) => Fate::Leaves,
                _ if old.subnet(berth) != new.subnet(berth) => Fate::Moves,
                _ if is_relaunched => Fate::Replaced,
                _ if stack.status == StackStatus::UpdateRollbackComplete => Fate::MayBeReplaced,
                _ => Fate::Untouched,
            }
        };
        BTreeSet::from_iter(berths.iter().copied().chain(old.berths())).into_iter().map(|it| (it, fate(it))).collect()
    }

    /// Empty if there is nothing to do.
    pub fn preview(&self, basis: &Basis, name: &str, no_wait: bool) -> Vec<String> {
        let mut lines = if self.is_met_by(basis) { Vec::new() } else { self.stack_lines(basis, name) };
        lines.extend(self.first_data.iter().flat_map(FirstData::lines));
        if let Some(shift) = self.shift.as_ref().filter(|_| self.has_work(basis)) {
            // Only a command that follows the upgrade can end its soak.
            lines.extend(shift.lines(self.hurries() && (!no_wait || self.detour.shrinks_from.is_some())));
        }
        lines.extend(basis.stack().into_iter().flat_map(|stack| self.detour.lines(stack, no_wait)));
        lines
    }

    fn stack_lines(&self, basis: &Basis, name: &str) -> Vec<String> {
        let (mut lines, nothing) = (Vec::new(), Pairs::new());
        let (parameters, tags) = match basis {
            Basis::Running(stack, _) => {
                lines.push(format!("Update the stack {name}:"));
                lines.extend(
                    self.shipped.map(|layout| format!("  the template: this release's {}.yaml", layout.name())),
                );
                (&stack.parameters, &stack.tags)
            }
            Basis::Former(stack) => {
                lines.push(format!("Create the stack {name}, with the settings of the last one ({}):", stack.status));
                (&nothing, &nothing)
            }
            Basis::Nothing => {
                lines.push(format!("Create the stack {name}:"));
                (&nothing, &nothing)
            }
        };
        lines.extend(differences(parameters, &self.parameters.0).map(|(name, old, new)| match name {
            // These may hold secrets.
            AGENT_CONFIG => format!("  {name}: {}", changed_keys(old, new)),
            EXTRA_USER_DATA => format!("  {name}: {} bytes", new.len()),
            _ => format!("  {name}: {}", change(old, new)),
        }));
        lines.extend(differences(tags, &self.tags).map(|(key, old, new)| format!("  tag {key}: {}", change(old, new))));

        let Some(running) = basis.running() else { return lines };
        lines.push("Members, one at a time:".to_owned());
        let fates = self.fates(basis).into_iter().filter(|(_, fate)| *fate != Fate::Leaves || !self.detour.borrows);
        lines.extend(fates.map(|(berth, fate)| format!("  {berth} {}", fate.words())));
        if running.given(ETCD_VERSION).is_some() && self.config.etcd.version.is_none() {
            lines.push("With no version named, the members are never upgraded, whatever the image has.".to_owned());
        }
        if let Ok(old) = Settings::parse(AGENT_CONFIG, running.get(AGENT_CONFIG)).and_then(|old| old.check(&running)) {
            lines.extend(capacity::lines((&running, &old), (&self.parameters, &self.config)));
        }
        if let Some(old) = running.given(SERVICE_NAME).filter(|old| *old != self.parameters.get(SERVICE_NAME)) {
            lines.push(format!("The record {old} is no longer kept up. Delete it once no client uses it."));
        }
        lines
    }
}

fn differences<'a>(old: &'a Pairs, new: &'a Pairs) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
    let value = |pairs: &'a Pairs, name| pairs.get(name).map_or("", String::as_str);
    let names = BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter();
    names.map(move |name| (name.as_str(), value(old, name), value(new, name))).filter(|(_, old, new)| old != new)
}

fn change(old: &str, new: &str) -> String {
    match (old, new) {
        ("", new) => new.to_owned(),
        (old, "") => format!("{old} -> (none)"),
        (old, new) => format!("{old} -> {new}"),
    }
}

fn changed_keys(old: &str, new: &str) -> String {
    match [old, new].map(|text| Settings::parse(AGENT_CONFIG, text)) {
        [Ok(old), Ok(new)] => format!("new values for {}", Vec::from_iter(new.changed_keys(&old)).join(", ")),
        _ => "replaced as a whole".to_owned(),
    }
}
