//! What is checked before a deployment changes anything. All findings are told together.

mod cluster;
mod machine;
mod network;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use berth_core::model::{BerthName, Fault, FaultKind};
use clap::ValueEnum;

pub use self::cluster::{ensure_same_wiring, ensure_stopped};
pub use self::network::fragility;
use super::draft::Draft;
use super::parameters::{INSTANCE_TYPE, MEMBERS, Parameters};
use super::place::Place;
use super::software::Agent;
use super::standing::Standing;
use crate::aws::{Site, Subnet};
use crate::cli::output::{list, note};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Check {
    Architecture,
    Data,
    Dns,
    Health,
    Image,
    InstanceType,
    Quota,
    Route,
    Software,
    Window,
    Zones,
}

/// A deployment as the checks see it.
pub struct Subject<'a> {
    pub place: &'a Place,
    pub site: &'a Site,
    pub wanted: &'a Parameters,
    /// `None` when a stack is to be created.
    pub running: Option<&'a Parameters>,
    /// Of each wanted berth.
    pub subnets: &'a BTreeMap<BerthName, Subnet>,
    /// `None` unless one is to be uploaded.
    pub agent: Option<&'a Agent>,
    pub uploads_etcd: bool,
    pub standing: Result<&'a Standing, &'a Fault>,
    /// `--from` has been checked against all that an earlier cluster left.
    pub imports: bool,
    /// The members beyond the first are.
    pub is_borrowed: bool,
}

#[derive(Default)]
struct Findings {
    errors: Vec<(Check, String)>,
    warnings: Vec<(Check, String)>,
}

impl Findings {
    fn refuse(&mut self, check: Check, why: impl Into<String>) {
        self.errors.push((check, why.into()));
    }

    fn warn(&mut self, check: Check, why: impl Into<String>) {
        self.warnings.push((check, why.into()));
    }

    /// An operator who may not look can still deploy. Any other failure to look must not pass for a clean result.
    fn unless_unanswered(&mut self, check: Check, outcome: Result<(), Fault>) {
        match outcome {
            Ok(()) => {}
            Err(fault) if fault.kind == FaultKind::Denied => self.warn(check, format!("not checked: {fault}")),
            Err(fault) => self.refuse(check, format!("cannot be checked: {fault}")),
        }
    }
}

impl Check {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

pub async fn run(subject: &Subject<'_>, ignored: &[Check]) -> Result<()> {
    let mut found = Findings::default();
    network::zones(subject, &mut found);
    let outcomes = [
        (Check::Route, network::routes(subject, &mut found).await),
        (Check::Dns, network::vpc_dns(subject, &mut found).await),
        (Check::Dns, network::hosted_zone(subject, &mut found).await),
        (Check::Quota, network::elastic_ips(subject, &mut found).await),
        (Check::InstanceType, machine::offerings(subject, &mut found).await),
        (Check::Architecture, machine::architectures(subject, &mut found).await),
        (Check::Software, machine::kept_software(subject, &mut found).await),
        (Check::Data, cluster::remains(subject, &mut found).await),
        (Check::Health, cluster::health(subject, &mut found).await),
    ];
    cluster::window(subject, &mut found);
    conclude(found, outcomes, ignored)
}

/// Growing a sole member's cluster is an update of its own, on the old settings. `grown` has those, and their subnets.
pub async fn run_for_growth(
    place: &Place,
    site: &Site,
    grown: (&Parameters, &BTreeMap<BerthName, Subnet>),
    draft: &Draft,
    ignored: &[Check],
) -> Result<()> {
    let ((wanted, subnets), unknown) = (grown, Standing::default());
    let mut sole = wanted.clone();
    sole.set(MEMBERS, 1);
    let (running, standing) = (Some(&sole), Ok(&unknown));
    let subject = Subject {
        place,
        site,
        wanted,
        running,
        subnets,
        agent: None,
        uploads_etcd: false,
        standing,
        imports: false,
        is_borrowed: false,
    };
    let mut found = Findings::default();
    let mut outcomes = vec![
        (Check::Route, network::routes(&subject, &mut found).await),
        (Check::Quota, network::elastic_ips(&subject, &mut found).await),
        (Check::InstanceType, machine::offerings(&subject, &mut found).await),
        (Check::Architecture, machine::architectures(&subject, &mut found).await),
        (Check::Software, machine::kept_software(&subject, &mut found).await),
    ];
    if draft.parameters.get(INSTANCE_TYPE) != wanted.get(INSTANCE_TYPE) {
        let changed = Subject { wanted: &draft.parameters, ..subject };
        outcomes.push((Check::InstanceType, machine::offerings(&changed, &mut found).await));
    }
    conclude(found, outcomes, ignored).context("etcd-1 and etcd-2 could not join first; --no-borrow does without them")
}

fn conclude(
    mut found: Findings,
    outcomes: impl IntoIterator<Item = (Check, Result<(), Fault>)>,
    ignored: &[Check],
) -> Result<()> {
    outcomes.into_iter().for_each(|(check, outcome)| found.unless_unanswered(check, outcome));

    let (overruled, errors): (Vec<_>, Vec<_>) = found.errors.iter().partition(|(check, _)| ignored.contains(check));
    for (level, findings) in
        [("warning", &Vec::from_iter(&found.warnings)), ("ignored", &overruled), ("error", &errors)]
    {
        findings.iter().for_each(|(check, why)| note(format_args!("{level} [{}]: {why}", check.name())));
    }
    if let Some((check, _)) = errors.first() {
        bail!("nothing has changed. If you know that a check is wrong, pass its name, as in --ignore {}", check.name());
    }
    Ok(())
}
