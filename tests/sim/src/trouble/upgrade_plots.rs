//! Draws a change of etcd's version or settings into a scenario, with second thoughts and trouble at any moment of it.

use berth_cloud::Afterwards;
use berth_core::etcd::EtcdVersion;
use fastrand::Rng;

use super::draw::Dice;
use super::{Blow, Deed, Harm, Mishap, Rollout, Upkeep, Weather, Wish};
use crate::clock::{Millis, SECOND};
use crate::layout::{Pin, Shape, weighted};
use crate::site::{Culprit, Flaw, Symptom};
use crate::{Encore, Scenario};

/// Seeds from here on change etcd's version or its settings.
pub const FIRST_UPGRADE_SEED: u64 = 2_000_000;

/// The minor and the patch of etcd 3.
type Release = (u32, u32);

const PATHS: [(u32, (Release, Release)); 8] = [
    (12, ((4, 33), (5, 28))),
    (9, ((5, 28), (6, 11))),
    (3, ((5, 28), (5, 30))),
    (1, ((5, 30), (5, 28))),
    // Only the settings change.
    (4, ((5, 28), (5, 28))),
    // These are to be refused.
    (1, ((4, 33), (6, 11))),
    (1, ((5, 16), (6, 11))),
    (1, ((4, 33), (5, 2))),
];

impl Scenario {
    pub(super) fn with_upgrade(mut self, rng: &mut Rng) -> Self {
        let (from, to) = weighted(rng, &PATHS);
        let [from, to] = [from, to].map(|(minor, patch)| EtcdVersion::new(3, minor, patch));
        (self.layout.etcd, self.layout.pin) =
            (from, weighted(rng, &[(1, Pin::None), (2, Pin::Version), (2, Pin::Digest)]));
        (self.layout.backups, self.layout.automatic) = (rng.u8(..12) > 0, rng.bool());
        self.layout.defragments = rng.u8(..4) == 0;
        if rng.bool() {
            (self.mishaps, self.weather) = (Vec::new(), Weather::default());
            if self.layout.shape != Shape::SpreadPool {
                self.layout.size = weighted(rng, &[(2, 1), (6, 3), (1, 5)]);
            }
        }
        let mut dice = Dice { rng, layout: &self.layout };
        let flag = (from == to || dice.rng.u8(..6) == 0).then_some(1);
        let (wish, by) = (Wish { etcd: to, is_installed: dice.rng.u8(..16) > 0, flag }, dice.rollout());
        let at = 6 * SECOND + dice.span(3);
        // About how long it takes undisturbed, and a little more.
        let seconds = 35 + u64::from(self.layout.size) * if by == Rollout::Replace { 16 } else { 8 };

        let mut plot = vec![(at, Mishap::Upkeep(Upkeep::Deploy(wish, by)))];
        let without_rehearsal = !self.layout.backups;
        if (to.minor > 5 || without_rehearsal) && dice.rng.u8(..8) > 0 {
            plot.push((at, Mishap::Upkeep(Upkeep::Allow { version: to, without_rehearsal })));
        }
        if dice.rng.u8(..3) == 0 {
            plot.push((0, Mishap::Flaw(dice.flaw(wish, from))));
        }
        for _ in 0..weighted(dice.rng, &[(1, 0), (4, 1), (3, 2), (2, 4)]) {
            let when = at + dice.span(seconds);
            plot.extend(dice.second_thought(wish).into_iter().map(|mishap| (when, mishap)));
        }
        if dice.rng.u8(..4) == 0 {
            plot.push((at + seconds * SECOND + dice.span(10), Mishap::Upkeep(Upkeep::RollBack)));
        }
        if !self.mishaps.is_empty() {
            let near = plot[dice.rng.usize(..plot.len())].0;
            let shift = if dice.rng.bool() { near } else { dice.span(seconds) };
            self.mishaps.iter_mut().for_each(|(when, _)| *when += shift);
            self.lasts += shift;
            plot.push((near + dice.span(25), dice.setback()));
        }
        let last = plot.iter().map(|(when, _)| *when).max().unwrap_or(at);
        self.lasts = self.lasts.max(last + dice.span(40));
        self.mishaps.extend(plot);
        let encore = self.encore.filter(|it| matches!(it, Encore::RebootsWithoutAws | Encore::ReplacementWithOnlyEc2));
        Self { from_birth: false, rescues: true, encore, ..self }
    }
}

impl Dice<'_> {
    fn rollout(&mut self) -> Rollout {
        let slowly = Rollout::Reload { gap: self.span(15) };
        weighted(self.rng, &[(2, Rollout::Reload { gap: 0 }), (1, slowly), (2, Rollout::Replace)])
    }

    fn flaw(&mut self, wish: Wish, from: EtcdVersion) -> Flaw {
        let of =
            wish.flag.filter(|_| wish.etcd == from || self.rng.bool()).map_or(Culprit::Etcd(wish.etcd), Culprit::Flag);
        let is_version = u32::from(matches!(of, Culprit::Etcd(_)));
        let symptoms = [
            (3, Symptom::Exits),
            (2, Symptom::ExitsSoon),
            (3, Symptom::NeverServes { tells_version: self.rng.bool() }),
            (is_version, Symptom::FailsRehearsal),
            (is_version, Symptom::CrashesRehearsal),
            (is_version * 2 * u32::from(wish.etcd.minor > 5), Symptom::RefusesDowngrade),
        ];
        let one = 1 << self.berth();
        Flaw { of, berths: self.one_of([u8::MAX, one, one]), shows: weighted(self.rng, &symptoms) }
    }

    fn second_thought(&mut self, wish: Wish) -> Vec<Mishap> {
        let later_patch = Wish { etcd: EtcdVersion { patch: wish.etcd.patch + 1, ..wish.etcd }, ..wish };
        let upkeep = match self.rng.u8(..24) {
            0..5 => Upkeep::Revert(self.rollout()),
            5..9 => Upkeep::RollBack,
            9..12 => Upkeep::Finish,
            12..14 => Upkeep::Allow { version: wish.etcd, without_rehearsal: self.rng.u8(..4) == 0 },
            14..16 => Upkeep::Deploy(self.one_of([wish, later_patch, Wish { flag: Some(2), ..wish }]), self.rollout()),
            16 => Upkeep::RetrySettings,
            17 => Upkeep::Check(wish.etcd),
            18 => Upkeep::Switch(wish.etcd),
            19..21 => return vec![Mishap::Operator(Deed::Restore { back: self.rng.u8(..3) })],
            _ => return self.bloat(),
        };
        vec![Mishap::Upkeep(upkeep)]
    }

    fn bloat(&mut self) -> Vec<Mishap> {
        // The longest outlasts every patience with a member that does not answer.
        let takes: Millis = weighted(self.rng, &[(6, 2 * SECOND), (2, 25 * SECOND), (1, 80 * SECOND)]);
        let bloat = Mishap::Bloat { no_space: self.rng.u8(..3) == 0, takes };
        let asked = Mishap::Upkeep(Upkeep::Defrag { compact: self.rng.bool() });
        if self.layout.defragments { vec![bloat] } else { vec![bloat, asked] }
    }

    fn setback(&mut self) -> Mishap {
        match self.rng.u8(..10) {
            0..2 => Mishap::Volume(self.berth(), Harm::Delete),
            2 | 8 => Mishap::TurnHolder(self.one_of([Harm::Delete, Harm::ForceDetach, Harm::DamageWal])),
            3..5 => Mishap::LoseRecord { everything: self.rng.u8(..3) == 0 },
            5 => Mishap::AllHosts(Blow::PowerLoss(Afterwards::Restart)),
            6 => Mishap::AllHosts(Blow::CrashAgent { down_for: 100 }),
            7 => Mishap::Operator(Deed::Replace(self.berth())),
            _ => Mishap::Host(self.berth(), Blow::PowerLoss(Afterwards::Terminate)),
        }
    }
}
