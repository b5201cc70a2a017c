//! The faults that a round can strike.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;

use crate::harness::{CallFault, Failure, FaultKind, Lab, Order, Request, Trouble};

const SERVICES: [&str; 5] = ["ec2", "s3", "autoscaling", "cloudformation", "route53"];
const ZONES: [&str; 3] = ["a", "b", "c"];
/// Too short for a successor, so that the notice and the loss both fall into one round.
pub const SPOT_NOTICE: Duration = Duration::from_secs(3);
const TRICKLE_BYTES_PER_SECOND: u32 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    Fault(FaultKind),
    /// SIGKILL for this program.
    Kill(&'static str),
    PowerCycle,
    Spot,
    /// The targets reach AWS, the clients and each other, but no other member.
    Partition,
    SlowNetwork,
    SlowDisk,
    Calls(Failure),
}

impl Blow {
    pub fn all() -> impl Iterator<Item = Self> {
        let (stale, slow) = (Failure::Stale(Duration::from_secs(10)), Failure::Slow(Duration::from_secs(3)));
        let faults = FaultKind::value_variants().iter().copied().map(Self::Fault);
        faults
            .chain(["berth", "etcd"].map(Self::Kill))
            .chain([Self::PowerCycle, Self::Spot, Self::Partition, Self::SlowNetwork, Self::SlowDisk])
            .chain([Failure::ReplyLost, stale, slow].map(Self::Calls))
    }

    pub fn destroys_data(self) -> bool {
        matches!(self, Self::Fault(FaultKind::LoseVolume | FaultKind::Corrupt))
    }

    pub fn draw_targets(self, random: &mut Rng, berths: &[String]) -> Vec<String> {
        let (choices, most) = match self {
            Self::Fault(FaultKind::ApiDown | FaultKind::Throttle) | Self::Calls(_) => {
                (SERVICES.map(String::from).to_vec(), SERVICES.len())
            }
            Self::Fault(FaultKind::ZoneDown) => (ZONES.map(String::from).to_vec(), 1),
            Self::Partition => (berths.to_vec(), berths.len() / 2),
            _ if self.destroys_data() || random.u8(..4) > 0 => (berths.to_vec(), 1),
            _ => (berths.to_vec(), berths.len()),
        };
        let count = random.usize(1..=most);
        random.choose_multiple(choices, count)
    }

    /// Tells whether it hit anything. A berth may be between two holders.
    pub fn strike(self, lab: &Lab, targets: &[String], berths: &[String]) -> bool {
        let tell = |request| lab.control().tell(&request).is_ok();
        let each = |hit: &dyn Fn(String) -> bool| targets.iter().filter(|target| hit(target.to_string())).count() > 0;
        let bytes_per_second = TRICKLE_BYTES_PER_SECOND;
        match self {
            Self::Fault(kind) => tell(Request::Fault(kind, targets.to_vec())),
            Self::Kill(program) => each(&|berth| lab.on(&berth, &format!("kill -KILL $(pidof {program})")).succeeded()),
            Self::PowerCycle => each(&|berth| tell(Request::Cloud(Order::PowerCycle(berth)))),
            Self::Spot => each(&|host| tell(Request::Cloud(Order::SpotNotice { host, notice: SPOT_NOTICE }))),
            Self::Partition => {
                let others = berths.iter().filter(|berth| !targets.contains(berth)).cloned().collect();
                tell(Request::Trouble(Trouble::Partition(targets.to_vec(), others)))
            }
            Self::SlowNetwork => {
                each(&|berth| tell(Request::Trouble(Trouble::SlowNetwork { berth, bytes_per_second })))
            }
            Self::SlowDisk => each(&|volume| {
                tell(Request::Trouble(Trouble::SlowDisk { volume, bytes_per_second: bytes_per_second.into() }))
            }),
            Self::Calls(failure) => each(&|service| {
                let inject = |service| Request::Cloud(Order::Inject(CallFault::new(service, failure).into()));
                service.parse().map(inject).is_ok_and(tell)
            }),
        }
    }
}

impl fmt::Display for Blow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(kind) => f.write_str(kind.to_possible_value().unwrap_or_default().get_name()),
            Self::Kill(program) => write!(f, "kill {program} on"),
            Self::PowerCycle => f.write_str("power-cycle"),
            Self::Spot => f.write_str("spot"),
            Self::Partition => f.write_str("partition"),
            Self::SlowNetwork => f.write_str("slow-network"),
            Self::SlowDisk => f.write_str("slow-disk"),
            Self::Calls(failure) => write!(f, "{failure:?} at"),
        }
    }
}
