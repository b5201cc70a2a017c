//! The checks, in the order of the page.

mod bucket;
mod certificates;
mod clocks;
mod dns;
mod fsync;
mod groups;
mod iam;
mod peers;
mod security_groups;
mod tags;
mod zones;

use super::diagnosis::{Checked, Diagnosis, Findings};
use super::evidence::Evidence;

type Check = fn(&Evidence, &mut Findings) -> Checked;

const CHECKS: [(&str, Check); 11] = [
    ("iam", iam::check),
    ("tags", tags::check),
    ("zones", zones::check),
    ("groups", groups::check),
    ("security-groups", security_groups::check),
    ("dns", dns::check),
    ("peers", peers::check),
    ("clocks", clocks::check),
    ("fsync", fsync::check),
    ("certificates", certificates::check),
    ("bucket", bucket::check),
];

pub(super) fn run(evidence: &Evidence) -> Diagnosis {
    let mut diagnosis = Diagnosis::new(evidence.cluster.clone(), evidence.region.clone());
    for (name, check) in CHECKS {
        let mut found = Findings::new(name);
        let checked = check(evidence, &mut found);
        diagnosis.add(found, checked);
    }
    diagnosis
}
