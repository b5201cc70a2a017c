//! Last trials for a cluster that is whole again. Their faults do not end, so the agents must get by on their own.

use berth_cloud::{Afterwards, CallFault, Failure as CallFailure, Fault, Service};
use berth_core::check;
use berth_core::config::AddressKind;
use berth_core::model::MemberId;

use crate::Failure;
use crate::clock::{MINUTE, Millis, SECOND};
use crate::deployment::ZONES;
use crate::etcd::Node;
use crate::layout::Shape;
use crate::trouble::{Blow, Deed, Mishap};
use crate::world::World;

const FOR_GOOD: Millis = 24 * 60 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encore {
    RebootsWithoutAws,
    ReplacementWithOnlyEc2,
    HungHost,
    StalledHost,
    /// A zone with one member is lost, and that berth's group is moved. Then the zone comes back.
    LostZone,
}

/// Members that the trial does not concern, with their etcd's process.
type Bystanders = Vec<(Node, MemberId, Option<u32>)>;

impl World<'_> {
    pub fn play(&mut self, encore: Encore) {
        self.tell("ENCORE", format_args!("{encore:?}"));
        self.delete_leftovers();
        let members = self.etcd.processes.iter().map(|it| (it.node, it.member, self.pid(it.node)));
        let mut bystanders: Bystanders = members.collect();
        let (victim, ..) = bystanders.swap_remove(self.rng.usize(..bystanders.len()));
        match encore {
            Encore::RebootsWithoutAws | Encore::ReplacementWithOnlyEc2 => {
                return self.do_without_aws(encore, victim, bystanders);
            }
            _ if bystanders.len() < 2 => return,
            Encore::HungHost => self.hit(victim, Blow::Hang { lasts: FOR_GOOD }),
            Encore::StalledHost => self.hit(victim, Blow::StallIo { lasts: FOR_GOOD }),
            Encore::LostZone => self.lose_zone_of(victim, &bystanders),
        }
        self.rewire();
        self.converge();
        self.heal();
        self.converge();
        self.tally.count("encores with a fault that does not end");
        let restarted = self.restarted(&bystanders);
        if !restarted.is_empty() {
            self.fail(Failure::Unsettled(format!("{restarted:?} were restarted, and the fault did not concern them")));
        }
    }

    fn pid(&self, node: Node) -> Option<u32> {
        self.site.machines[node].pid()
    }

    fn restarted(&self, bystanders: &Bystanders) -> Vec<MemberId> {
        bystanders.iter().filter(|(node, _, pid)| self.pid(*node) != *pid).map(|(_, member, _)| *member).collect()
    }

    fn lose_zone_of(&mut self, victim: Node, bystanders: &Bystanders) {
        let machine = &self.site.machines[victim];
        let is_alone = bystanders.iter().all(|(node, ..)| self.site.machines[*node].me.zone != machine.me.zone);
        let can_move = is_alone && self.deployment.layout.shape == Shape::GroupPerBerth;
        let Some(berth) = machine.held.filter(|_| can_move) else { return };
        let haven = (self.deployment.zone_of(&self.site.cloud, berth) as u8 + 1) % ZONES;
        self.inject(Fault::ZoneDown(machine.me.zone.as_str().into()), FOR_GOOD);
        let (berth, zone) = (berth.number(), haven);
        self.tally.count("zones lost for good");
        match (self.site.config.healing.evacuate_after, self.site.config.address.kind) {
            (Some(_), _) => {}
            (None, AddressKind::Eni) => self.strike(&Mishap::Operator(Deed::MoveGroup { berth, zone })),
            (None, _) => self.strike(&Mishap::Operator(Deed::RequestMove { berth, zone })),
        }
        self.apply_effects();
    }

    /// Promise 6.
    fn do_without_aws(&mut self, encore: Encore, victim: Node, mut bystanders: Bystanders) {
        let is_replaced = encore == Encore::ReplacementWithOnlyEc2;
        let needs_names = self.site.config.address.kind == AddressKind::Dns;
        let is_spared =
            |service| is_replaced && (service == Service::Ec2 || (service == Service::Route53 && needs_names));
        let services = [Service::Ec2, Service::S3, Service::AutoScaling, Service::Route53, Service::CloudFormation];
        for service in services.into_iter().filter(|service| !is_spared(*service)) {
            let failure = if self.rng.bool() { CallFailure::Down } else { CallFailure::Unreachable };
            self.site.cloud.inject(CallFault::new(service, failure).into());
        }
        let spared = if is_replaced { bystanders.len() } else { self.rng.usize(..=bystanders.len()) };
        for node in bystanders.split_off(spared).into_iter().map(|(node, ..)| node).chain([victim]) {
            let reboot = if self.rng.bool() { Blow::Reboot } else { Blow::PowerLoss(Afterwards::Restart) };
            self.hit(node, if is_replaced { Blow::Terminate } else { reboot });
        }
        bystanders.iter().for_each(|(node, ..)| self.hit(*node, Blow::CrashAgent { down_for: SECOND }));

        let (began, pid) = (self.now(), self.pid(victim));
        let is_back = |world: &Self| {
            let standing = world.judge.standing();
            standing.serving == standing.voters && (pid.is_none() || world.pid(victim) != pid)
        };
        self.run_for(5 * SECOND);
        while self.failure.is_none() && !is_back(self) && self.now() < began + 2 * MINUTE * self.slowness() {
            self.run_for(SECOND);
        }
        self.tally.count("encores without AWS");
        let checked = check::back_without_aws(self.judge.standing(), &self.restarted(&bystanders));
        if checked.is_err() {
            self.tell_waits();
        }
        self.demand(checked);
    }
}
