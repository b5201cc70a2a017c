//! A new config on its way to the instances, by reloads or as a stack's update.

use std::sync::Arc;

use berth_cloud::InstanceState;
use berth_core::model::{SignalForm, Verdict};

use super::{Blow, Rollout, Upkeep, Wish};
use crate::clock::{MINUTE, Millis};
use crate::etcd::Node;
use crate::layout::Pin;
use crate::site::{Setup, digest_of, flag};
use crate::world::World;

#[derive(Clone, Copy)]
pub struct Update {
    by: Rollout,
    is_revert: bool,
    /// The machine that was last dealt with, and when.
    last: Option<(Node, Millis)>,
}

impl World<'_> {
    pub(super) fn setup_for(&self, Wish { etcd, is_installed, flag: number }: Wish) -> Setup {
        let mut config = (*self.site.config).clone();
        let is_fetched = self.deployment.layout.pin == Pin::Digest;
        (config.etcd.version, config.etcd.sha256) = (Some(etcd), is_fetched.then(|| digest_of(etcd)));
        config.etcd.extra_flags = number.map(flag).into_iter().collect();
        Setup { config: Arc::new(config), etcd: if is_installed || is_fetched { etcd } else { self.site.setup.etcd } }
    }

    pub(super) fn deploy(&mut self, setup: Setup, by: Rollout, is_revert: bool) {
        if setup.config.etcd.sha256.is_some() {
            self.upload_etcd(setup.etcd);
        }
        let mut earlier = std::mem::replace(&mut self.site.setup, setup);
        // A config that names no version has no wish, and would leave the members wherever they are.
        Arc::make_mut(&mut earlier.config).etcd.version.get_or_insert(earlier.etcd);
        self.desk.earlier = (!is_revert).then_some(earlier);
        self.desk.update = Some(Update { by, is_revert, last: None });
    }

    pub(super) fn revert(&mut self, by: Rollout) {
        if let Some(earlier) = self.desk.earlier.take() {
            self.tally.count("configs reverted");
            self.deploy(earlier, by, true);
        }
    }

    /// Whether a stack's update waits for this instance's signal.
    pub fn is_awaited(&self, node: Node) -> bool {
        self.desk.update.is_some_and(|update| update.by == Rollout::Replace)
            && self.site.machines[node].setup == self.site.setup
    }

    pub(super) fn go_on_updating(&mut self, update: Update) {
        match (update.by, update.last) {
            (Rollout::Reload { gap }, Some((_, when))) if self.now() < when + gap => return,
            (Rollout::Replace, Some((node, when))) => match self.verdict_on_successor(node) {
                None if self.now() < when + 6 * MINUTE * self.slowness() => return,
                Some(Verdict::Success) => {}
                verdict => {
                    let what = if verdict.is_some() { "updates that failed" } else { "updates that timed out" };
                    self.tally.count(what);
                    self.tell("operator", format_args!("counts one more of the {what}"));
                    if !update.is_revert {
                        self.judge_wish(Upkeep::Revert(update.by));
                        return self.revert(update.by);
                    }
                }
            },
            _ => {}
        }
        let next = (0..self.site.machines.len()).find(|node| self.is_outdated(*node));
        self.desk.update = next.map(|node| Update { last: Some((node, self.now())), ..update });
        match (next, update.by) {
            (None, _) => {}
            (Some(node), Rollout::Replace) => {
                self.tell_of(node, format_args!("is replaced for the new config"));
                self.hit(node, Blow::Replace);
            }
            (Some(node), Rollout::Reload { gap }) => {
                self.reload(node);
                if let Some(update) = self.desk.update.filter(|_| gap == 0) {
                    self.go_on_updating(update);
                }
            }
        }
    }

    fn is_outdated(&self, node: Node) -> bool {
        let (machine, cloud) = (&self.site.machines[node], &self.site.cloud);
        let is_replacing = self.desk.update.is_some_and(|update| update.by == Rollout::Replace);
        machine.setup != self.site.setup
            && cloud.instance(&machine.id).is_some_and(|instance| instance.state != InstanceState::Terminated)
            && !(is_replacing && cloud.target_lifecycle_state(&machine.id) == Some("Terminated"))
    }

    /// Without signals, the operator looks for a whole cluster.
    fn verdict_on_successor(&self, old: Node) -> Option<Verdict> {
        let updated = self.site.machines.iter().filter(|it| it.setup == self.site.setup && it.mounted().is_some());
        let verdicts: Vec<_> = updated.map(|it| it.notes.signalled.get(&SignalForm::Group).copied()).collect();
        if verdicts.contains(&Some(Verdict::Failure)) {
            return Some(Verdict::Failure);
        }
        let is_heard = !self.deployment.layout.signals || !verdicts.contains(&None);
        (is_heard && self.site.machines[old].system.is_none() && self.all_serve()).then_some(Verdict::Success)
    }

    /// The planner starts afresh. Whatever it had begun is left as by a crash, which is the harder case.
    fn reload(&mut self, node: Node) {
        let was_running = self.daemons[node].is_some();
        self.tell_of(node, format_args!("reloads its config"));
        self.end_agent(node);
        self.site.machines[node].setup = self.site.setup.clone();
        if was_running {
            self.start_agent(node);
        }
    }
}
