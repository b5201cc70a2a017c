//! Draws a scenario from a seed. Each run takes only a few kinds of trouble, so that those few meet each other often.

use std::time::Duration;

use berth_cloud::{Afterwards, Failure, Rates, Service};
use fastrand::Rng;

use super::{Blow, Deed, FIRST_RECOVERY_SEED, FIRST_UPGRADE_SEED, Harm, Mishap, Stranger, Weather};
use crate::clock::{Millis, SECOND};
use crate::deployment::ZONES;
use crate::layout::{Layout, Pace, Shape, Tls, weighted};
use crate::{Encore, Scenario};

pub(super) struct Dice<'a> {
    pub rng: &'a mut Rng,
    pub layout: &'a Layout,
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let layout = Layout::draw(rng);
        let mut dice = Dice { rng, layout: &layout };
        let (seconds, most) = weighted(dice.rng, &[(6, (30, 6)), (1, (90, 14))]);
        let lasts = dice.span(seconds);
        let kinds: Vec<_> = (0..dice.rng.u8(1..=3)).map(|_| dice.kind()).collect();
        let mut mishaps = Vec::new();
        for _ in 0..dice.rng.u8(1..=most) {
            let kind = kinds[dice.rng.usize(..kinds.len())];
            mishaps.push((dice.rng.u64(..lasts), kind(&mut dice)));
        }
        let weather = if dice.rng.bool() { dice.weather() } else { Weather::default() };
        let encore = weighted(
            rng,
            &[
                (20, None),
                (1, Some(Encore::HungHost)),
                (1, Some(Encore::StalledHost)),
                (2, Some(Encore::LostZone)),
                (1, Some(Encore::RebootsWithoutAws)),
                (1, Some(Encore::ReplacementWithOnlyEc2)),
            ],
        );
        let scenario = Self { from_birth: rng.u8(..4) == 0, layout, weather, mishaps, lasts, encore, rescues: false };
        match seed {
            ..FIRST_RECOVERY_SEED => scenario,
            FIRST_RECOVERY_SEED..FIRST_UPGRADE_SEED => scenario.with_plot(rng),
            FIRST_UPGRADE_SEED.. => scenario.with_upgrade(rng),
        }
    }
}

type Kind = fn(&mut Dice<'_>) -> Mishap;

impl Dice<'_> {
    fn kind(&mut self) -> Kind {
        let kinds: [(u32, Kind); 7] = [
            (3, |dice| dice.on_hosts(Dice::process_blow)),
            (5, |dice| dice.on_hosts(Dice::instance_blow)),
            (3, |dice| dice.network()),
            (2, |dice| dice.aws()),
            (2, |dice| Mishap::Volume(dice.berth(), dice.loss())),
            (2, |dice| Mishap::Volume(dice.berth(), dice.damage())),
            (4, |dice| Mishap::Operator(dice.deed())),
        ];
        weighted(self.rng, &kinds)
    }

    pub fn one_of<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }

    /// Up to this many seconds, or longer where the timers are.
    pub fn span(&mut self, seconds: u64) -> Millis {
        self.rng.u64(SECOND / 2..=seconds * SECOND) * if self.layout.pace == Pace::Typical { 4 } else { 1 }
    }

    pub fn berth(&mut self) -> u8 {
        self.rng.u8(..self.layout.size)
    }

    fn zone(&mut self) -> u8 {
        self.rng.u8(..ZONES)
    }

    fn weather(&mut self) -> Weather {
        let mut rate = |most: f64| if self.rng.bool() { most * self.rng.f64() } else { 0.0 };
        let aws = Rates {
            down: rate(0.05),
            unreachable: rate(0.05),
            throttled: rate(0.1),
            reply_lost: rate(0.2),
            stale: rate(0.4),
            conflict: rate(0.1),
            slow: rate(0.03),
            stuck_attach: rate(0.2),
            slow_release: rate(0.02),
        };
        Weather { aws, lag: rate(0.1), lost_etcd_replies: rate(0.4), trips: rate(0.25) }
    }

    fn on_hosts(&mut self, blow: fn(&mut Self) -> Blow) -> Mishap {
        if self.rng.u8(..6) == 0 { Mishap::AllHosts(blow(self)) } else { Mishap::Host(self.berth(), blow(self)) }
    }

    fn process_blow(&mut self) -> Blow {
        let lasts = self.span(30);
        let most = if self.layout.tls == Tls::ShortLived { 10_000 } else { 120_000 };
        let skew = Blow::SkewClock { by: self.rng.i64(-most..most) };
        let crash = Blow::CrashAgent { down_for: self.one_of([100, lasts]) };
        self.one_of([crash, Blow::PauseAgent { lasts }, Blow::KillEtcd, Blow::Reboot, Blow::DropRoutes, skew])
    }

    fn instance_blow(&mut self) -> Blow {
        let lasts = self.span(60);
        let afterwards =
            self.one_of([Afterwards::Terminate, Afterwards::Stop, Afterwards::Restart, Afterwards::StayDead]);
        let blows = [
            (5, Blow::Replace),
            (2, Blow::Terminate),
            (4, Blow::PowerLoss(afterwards)),
            (1, Blow::Spot { notice: lasts / 2 }),
            (1, Blow::Maintenance { after: lasts }),
            (2, Blow::Hang { lasts }),
            (1, Blow::StallIo { lasts }),
        ];
        weighted(self.rng, &blows)
    }

    fn network(&mut self) -> Mishap {
        let lasts = self.span(50);
        let (from_peers, from_aws) = self.one_of([(true, true), (true, false), (false, true)]);
        match self.rng.u8(..8) {
            0..3 => Mishap::Host(self.berth(), Blow::Isolate { from_peers, from_aws, lasts }),
            3 => Mishap::Partition { berths: self.rng.u8(..), lasts },
            4 => Mishap::Cut { between: (self.berth(), self.berth()), lasts },
            5 if self.rng.bool() => Mishap::DnsCaching { lasts },
            5 => Mishap::DnsFrozen { lasts },
            _ => Mishap::ZoneDown { zone: self.zone(), lasts: lasts * 2 },
        }
    }

    fn aws(&mut self) -> Mishap {
        let lasts = self.span(50);
        let stale = Failure::Stale(Duration::from_millis(self.span(15)));
        let failure = self.one_of([
            Failure::Down,
            Failure::Unreachable,
            Failure::Throttled,
            Failure::Denied,
            Failure::ReplyLost,
            stale,
        ]);
        let services = [
            (4, Service::Ec2),
            (4, Service::S3),
            (2, Service::AutoScaling),
            (1, Service::Route53),
            (1, Service::Metadata),
        ];
        match self.rng.u8(..10) {
            0 => Mishap::StuckAttach,
            1 => Mishap::NoCapacity { zone: self.zone(), lasts },
            2 => Mishap::BadImage,
            5 => Mishap::StripTags,
            3..5 => Mishap::LoseRecord { everything: self.rng.bool() },
            _ => Mishap::Outage { service: weighted(self.rng, &services), failure, lasts },
        }
    }

    fn loss(&mut self) -> Harm {
        let copy = Harm::SwapForCopy { after: self.span(8), keep: self.rng.u8(..4) == 0 };
        let stranger = self.one_of([
            Stranger::OtherIdentity,
            Stranger::LaterEpoch,
            Stranger::OtherFilesystem,
            Stranger::PartitionTable,
        ]);
        self.one_of([
            Harm::Delete,
            Harm::Fail,
            Harm::ForceDetach,
            Harm::SwapForBlank,
            copy,
            Harm::SwapForStranger(stranger),
        ])
    }

    fn damage(&mut self) -> Harm {
        let lasts = self.span(30);
        self.one_of([
            Harm::Stall { lasts },
            Harm::Fill { lasts },
            Harm::ReadErrors { lasts },
            Harm::Wipe,
            Harm::ZeroSuperblock,
            Harm::BreakFilesystem,
            Harm::LoseWal,
            Harm::DamageWal,
            Harm::DamageDatabase,
            Harm::CutWalShort,
            Harm::ChangeValue,
        ])
    }

    fn deed(&mut self) -> Deed {
        let (berth, zone, lasts) = (self.berth(), self.zone(), self.span(30));
        let size = weighted(self.rng, &[(4, 1), (6, 3), (5, 5), (1, 7)]);
        let has_groups = u32::from(self.layout.shape == Shape::GroupPerBerth);
        let deeds = [
            (if self.layout.shape == Shape::SpreadPool { 0 } else { 6 }, Deed::Resize { size, clean_up: lasts }),
            (2 * has_groups, Deed::MoveGroup { berth, zone }),
            (has_groups, Deed::RequestMove { berth, zone }),
            (2 * (1 - has_groups), Deed::Retire(berth)),
            (u32::from(self.layout.signals), Deed::Redeploy { after: lasts }),
            (2, Deed::Pause { lasts }),
            (2, Deed::Roll),
            (3, Deed::Replace(berth)),
            (3, Deed::RotateCa),
        ];
        weighted(self.rng, &deeds)
    }
}
