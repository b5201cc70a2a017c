//! The state of the whole model, and the passing of time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::autoscaling::Group;
use crate::cloudformation::Stacks;
use crate::cloudwatch::CloudWatch;
use crate::ec2::Ec2;
use crate::faults::Faults;
use crate::gate::{Call, InFlight};
use crate::iam::Iam;
use crate::resolver::Resolver;
use crate::route53::Route53;
use crate::s3::S3;
use crate::table::Table;
use crate::{AllocationId, Delays, Effect, HostedZoneId, InstanceId, InterfaceId, Settings, Time, VolumeId};

/// One account in one region.
#[derive(Debug)]
pub struct Cloud {
    pub(crate) settings: Settings,
    pub(crate) now: Time,
    pub(crate) rng: fastrand::Rng,
    pub(crate) ec2: Ec2,
    pub(crate) groups: Table<String, Group>,
    pub(crate) route53: Route53,
    pub(crate) resolver: Resolver,
    pub(crate) s3: S3,
    pub(crate) stacks: Stacks,
    pub(crate) cloudwatch: CloudWatch,
    /// Each instance profile's role.
    pub(crate) profiles: BTreeMap<String, String>,
    pub(crate) iam: Iam,
    pub(crate) faults: Faults,
    pub(crate) in_flight: InFlight,
    pub(crate) calls: Vec<Call>,
    effects: Vec<Effect>,
    timers: BTreeSet<(Time, Timer)>,
    /// Something has changed that a controller has not seen yet.
    touched: bool,
}

/// A reason to look at something again. The deadlines are in the thing itself, so a timer that has been overtaken by
/// events is harmless.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Volume(VolumeId),
    Interface(InterfaceId),
    Address(AllocationId),
    Instance(InstanceId),
    Records(HostedZoneId),
    Controllers,
}

impl Cloud {
    pub fn new(settings: Settings) -> Self {
        let mut cloud = Self {
            now: settings.start,
            rng: fastrand::Rng::with_seed(settings.seed),
            settings,
            ec2: Ec2::default(),
            groups: Table::default(),
            route53: Route53::default(),
            resolver: Resolver::default(),
            s3: S3::default(),
            stacks: Stacks::default(),
            cloudwatch: CloudWatch::default(),
            profiles: BTreeMap::new(),
            iam: Iam::default(),
            faults: Faults::default(),
            in_flight: InFlight::default(),
            calls: Vec::new(),
            effects: Vec::new(),
            timers: BTreeSet::new(),
            touched: false,
        };
        cloud.lay_out_network();
        cloud
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn region(&self) -> &str {
        &self.settings.region
    }

    /// The second field of an ARN.
    pub fn partition(&self) -> &'static str {
        match self.region() {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        }
    }

    /// The domain of the region's endpoints and host names.
    pub fn domain(&self) -> &'static str {
        if self.partition() == "aws-cn" { "amazonaws.com.cn" } else { "amazonaws.com" }
    }

    /// Does everything that is due by `now`, each thing at its own time. Time never goes back.
    pub fn advance(&mut self, now: Time) {
        let until = now.max(self.now);
        self.react();
        while self.timers.first().is_some_and(|(due, _)| *due <= until) {
            let Some((due, timer)) = self.timers.pop_first() else { break };
            self.move_clock(self.now.max(due));
            match timer {
                Timer::Volume(id) => self.progress_volume(&id),
                Timer::Interface(id) => self.progress_interface(&id),
                Timer::Address(id) => self.progress_address(&id),
                Timer::Instance(id) => self.progress_instance(&id),
                Timer::Records(id) => self.propagate_records(&id),
                Timer::Controllers => {}
            }
            self.touch();
            self.react();
        }
        self.move_clock(until);
    }

    fn move_clock(&mut self, to: Time) {
        self.now = to;
        self.cloudwatch.evaluate_until(to);
    }

    pub fn run_for(&mut self, duration: Duration) {
        self.advance(self.now + duration);
    }

    /// When `advance` next has something to do.
    pub fn next_due(&self) -> Option<Time> {
        if self.touched { Some(self.now) } else { self.timers.first().map(|(due, _)| *due) }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Lets the services that act by themselves do so, until none has anything left to do.
    fn react(&mut self) {
        while std::mem::take(&mut self.touched) {
            if self.step_groups() | self.step_stacks() {
                self.touch();
            }
        }
    }

    pub(crate) fn touch(&mut self) {
        self.touched = true;
    }

    pub(crate) fn wake_at(&mut self, time: Time) {
        self.set_timer(time, Timer::Controllers);
    }

    pub(crate) fn set_timer(&mut self, time: Time, timer: Timer) {
        self.timers.insert((time, timer));
    }

    pub(crate) fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// One of the delays, jittered.
    pub(crate) fn delay(&mut self, pick: fn(&Delays) -> Duration) -> Duration {
        let millis = pick(&self.settings.delays).as_millis() as u64;
        let jitter = if self.settings.delays.jitter { millis / 4 } else { 0 };
        Duration::from_millis(self.rng.u64(millis - jitter..=millis + jitter))
    }

    /// The log is off in a long simulation.
    pub fn log_calls(&mut self) {
        self.settings.log_calls = true;
    }

    /// For what begins from now on.
    pub fn set_delays(&mut self, delays: Delays) {
        self.settings.delays = delays;
    }

    /// The moment at which one of the delays will have passed.
    pub(crate) fn after(&mut self, pick: fn(&Delays) -> Duration) -> Time {
        self.now + self.delay(pick)
    }

    pub(crate) fn random_hex(&mut self, digits: usize) -> String {
        (0..digits).map(|_| self.rng.digit(16)).collect()
    }

    pub(crate) fn uuid(&mut self) -> String {
        [8, 4, 4, 4, 12].map(|digits| self.random_hex(digits)).join("-")
    }

    /// An EC2 resource ID, such as `vol-0123456789abcdef0`.
    pub(crate) fn new_id<T: From<String>>(&mut self, prefix: &str) -> T {
        format!("{prefix}-0{:016x}", self.rng.u64(..)).into()
    }
}
