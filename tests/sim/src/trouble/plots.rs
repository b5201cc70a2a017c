//! Draws a restore or a recovery into a scenario, with the trouble that is most likely to spoil it close by.

use berth_cloud::Afterwards;
use berth_core::config::AddressKind;
use fastrand::Rng;

use super::draw::Dice;
use super::{Blow, Deed, Harm, Mishap};
use crate::Scenario;
use crate::clock::{Millis, SECOND};
use crate::layout::{Shape, weighted};

/// Seeds from here on have a restore or a recovery. Those below have no backups, and nobody recovers them.
pub const FIRST_RECOVERY_SEED: u64 = 1_000_000;

type Plot = Vec<(Millis, Mishap)>;
type Kind = fn(&mut Dice<'_>, Millis) -> Plot;

impl Scenario {
    pub(super) fn with_plot(mut self, rng: &mut Rng) -> Self {
        (self.layout.backups, self.layout.automatic) = (rng.u8(..8) > 0, rng.bool());
        if rng.bool() {
            self.mishaps.clear();
        }
        if self.mishaps.is_empty() && self.layout.shape != Shape::SpreadPool {
            self.layout.size = weighted(rng, &[(3, 1), (5, 3), (2, 5)]);
        }
        // Only an agent that knows its stack can tell that this is being deleted.
        let can_readdress = u32::from(self.layout.signals && self.layout.address != AddressKind::Dns);
        let mut dice = Dice { rng, layout: &self.layout };
        let kinds: [(u32, Kind); 4] = [
            (5, |dice, at| dice.restore(at)),
            (6, |dice, at| dice.disaster(at)),
            (2, |dice, at| dice.long_sleep(at)),
            (3 * can_readdress, |dice, at| vec![(at, Mishap::Operator(Deed::Readdress { after: dice.span(5) }))]),
        ];
        let at = 3 * SECOND + dice.span(10);
        let mut plot = weighted(dice.rng, &kinds)(&mut dice, at);
        for _ in 0..weighted(dice.rng, &[(2, 0), (3, 1), (2, 2), (1, 4)]) {
            let near = plot[dice.rng.usize(..plot.len())].0;
            let seconds = dice.one_of([4, 10, 30]);
            plot.push((near - 2 * SECOND.min(near / 2) + dice.span(seconds), dice.twist()));
        }
        if dice.rng.u8(..4) == 0 {
            self.weather.trips = self.weather.trips.max(0.1);
        }
        let last = plot.iter().map(|(at, _)| *at).max().unwrap_or(at);
        self.lasts = self.lasts.max(last + dice.span(40));
        self.mishaps.extend(plot);
        Self { from_birth: false, rescues: true, encore: self.encore.filter(|_| rng.u8(..3) == 0), ..self }
    }
}

impl Dice<'_> {
    fn restore(&mut self, at: Millis) -> Plot {
        let back = self.rng.u8(..6);
        let deed = weighted(self.rng, &[(4, Deed::Restore { back }), (1, Deed::Import)]);
        let mut plot = vec![(at, Mishap::Operator(deed))];
        if self.rng.u8(..4) == 0 {
            // So that the seals stand for long enough to be cancelled, or to lose their record.
            let sleepers = self.victims().into_iter().map(|berth| (at - SECOND, Mishap::Host(berth, self.sleep())));
            plot.extend(sleepers.skip(1));
        }
        if self.rng.u8(..4) == 0 {
            plot.push((at + 5 * SECOND + self.span(30), Mishap::Operator(Deed::Undo)));
        }
        plot
    }

    /// A majority at least.
    fn victims(&mut self) -> Vec<u8> {
        let size = self.layout.size;
        let mut berths: Vec<_> = (0..size).collect();
        self.rng.shuffle(&mut berths);
        berths.truncate(self.rng.u8(size / 2 + 1..=size).into());
        berths
    }

    fn disaster(&mut self, at: Millis) -> Plot {
        let (spread, is_mixed) = (self.one_of([1, 4 * SECOND]), self.rng.bool());
        let mut plot = Plot::new();
        for berth in self.victims() {
            let harm = if is_mixed { self.ruin() } else { Harm::Delete };
            plot.push((at + self.rng.u64(..spread), Mishap::Volume(berth, harm)));
        }
        if !self.layout.automatic || self.rng.u8(..4) == 0 {
            let deed = Deed::Recover { give_up: self.rng.u8(..3) == 0, tries: 8 };
            plot.push((at + spread + self.span(10), Mishap::Operator(deed)));
        } else {
            // Nobody is there to be asked, and twists need something to come near to.
            plot.push((at + 15 * SECOND, Mishap::Host(self.berth(), Blow::CrashAgent { down_for: 100 })));
        }
        plot
    }

    /// No volume is lost. The agents must wait that out, and the operator may lose patience.
    fn long_sleep(&mut self, at: Millis) -> Plot {
        let mut plot: Plot = self.victims().into_iter().map(|berth| (at, Mishap::Host(berth, self.sleep()))).collect();
        let deed = Deed::Recover { give_up: self.rng.u8(..4) > 0, tries: 8 };
        plot.push((at + 15 * SECOND + self.span(10), Mishap::Operator(deed)));
        plot
    }

    fn ruin(&mut self) -> Harm {
        let copy = Harm::SwapForCopy { after: self.span(8), keep: false };
        let unreadable = Harm::ReadErrors { lasts: self.span(90) };
        let harms = [
            (2, Harm::Delete),
            (2, Harm::Fail),
            (1, Harm::SwapForBlank),
            (3, copy),
            (1, unreadable),
            (1, Harm::Wipe),
            (1, Harm::BreakFilesystem),
            (1, Harm::LoseWal),
            (1, Harm::DamageDatabase),
        ];
        weighted(self.rng, &harms)
    }

    fn sleep(&mut self) -> Blow {
        let lasts = 15 * SECOND + self.span(80);
        let from_peers = self.rng.bool();
        self.one_of([
            Blow::Hang { lasts },
            Blow::PowerLoss(Afterwards::Stop),
            Blow::PowerLoss(Afterwards::StayDead),
            Blow::Isolate { from_peers, from_aws: true, lasts },
            Blow::CrashAgent { down_for: lasts },
            Blow::PauseAgent { lasts },
        ])
    }

    fn twist(&mut self) -> Mishap {
        match self.rng.u8(..18) {
            0..5 => Mishap::Host(self.berth(), self.sleep()),
            5..7 | 16 => Mishap::Operator(Deed::Cancel),
            7..9 => Mishap::LoseRecord { everything: self.rng.u8(..4) == 0 },
            9..11 => Mishap::Volume(self.berth(), self.ruin()),
            11 | 17 => Mishap::DamageBackup,
            12 => Mishap::AllHosts(Blow::CrashAgent { down_for: 100 }),
            13 => Mishap::AllHosts(Blow::PowerLoss(Afterwards::Restart)),
            14 => Mishap::Host(self.berth(), Blow::PowerLoss(Afterwards::Terminate)),
            _ => Mishap::Operator(Deed::Restore { back: 0 }),
        }
    }
}
