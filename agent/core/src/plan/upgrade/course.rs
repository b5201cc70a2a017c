//! Where one member is to go, by its config and the record alone.

use crate::etcd::EtcdVersion;
use crate::plan::Blocker;
use crate::record::{Declined, Stage, Versions};

#[derive(Debug, PartialEq)]
pub enum Course {
    Stay,
    /// By way of an upgrade in the record.
    Forward(EtcdVersion),
    /// To what the cluster ran before the upgrade.
    Back(EtcdVersion),
    /// The cluster has gone on to a later minor without this member.
    CatchUp(EtcdVersion),
    Held(Blocker),
}

pub fn course(running: EtcdVersion, wanted: Option<EtcdVersion>, versions: &Versions) -> Course {
    let settled = versions.settled;
    if running.series() < settled.series() {
        return Course::CatchUp(settled);
    }
    match versions.upgrade.as_ref().map(|upgrade| (upgrade, &upgrade.stage)) {
        Some((upgrade, Stage::GoingBack { .. })) if upgrade.is_taken_by(running) => {
            let halted =
                |it: &Declined| Course::Held(Blocker::RollbackHalted { version: settled, why: it.why.clone() });
            return versions.declined(settled).map_or(Course::Back(settled), halted);
        }
        Some((_, Stage::Other(_))) => return Course::Held(Blocker::UnknownOperation),
        _ => {}
    }
    match wanted.filter(|wanted| *wanted != running) {
        None => Course::Stay,
        Some(wanted) if wanted.series() < settled.series() => Course::Held(Blocker::DataNeedsNewer { wanted, running }),
        Some(wanted) if wanted == settled || wanted.series() < running.series() => {
            versions.declined(settled).map_or(Course::Back(settled), |declined| Course::Held(held_by(declined)))
        }
        Some(wanted) => match (versions.declined(wanted), settled.check_upgrade(wanted)) {
            (_, Err(why)) => Course::Held(Blocker::UpgradeRefused { why }),
            (Some(declined), _) => Course::Held(held_by(declined)),
            _ if wanted.series() != settled.series() && !wanted.is_tested() && versions.allowed(wanted).is_none() => {
                Course::Held(Blocker::UpgradeUnconfirmed { version: wanted })
            }
            _ => Course::Forward(wanted),
        },
    }
}

pub fn held_by(Declined { version, why, failed }: &Declined) -> Blocker {
    let (version, why) = (*version, why.clone());
    if *failed { Blocker::UpgradeHalted { version, why } } else { Blocker::UpgradeDeclined { version, why } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Allowed, Upgrade};

    fn version(text: &str) -> EtcdVersion {
        text.parse().unwrap()
    }

    fn code(running: &str, wanted: &str, versions: &Versions) -> String {
        match course(version(running), Some(version(wanted)), versions) {
            Course::Held(blocker) => blocker.code().to_owned(),
            Course::Stay => "stay".to_owned(),
            Course::Forward(to) => format!("forward {to}"),
            Course::Back(to) => format!("back {to}"),
            Course::CatchUp(to) => format!("catch up {to}"),
        }
    }

    #[test]
    fn the_data_wins_over_the_config() {
        let (old, new) = (Versions::new(version("3.4.23")), Versions::new(version("3.5.16")));
        for (running, wanted, versions, expected) in [
            ("3.4.23", "3.4.23", &old, "stay"),
            ("3.4.23", "3.5.16", &old, "forward 3.5.16"),
            ("3.5.16", "3.4.23", &old, "back 3.4.23"),
            ("3.5.16", "3.4.40", &old, "back 3.4.23"),
            ("3.5.16", "3.6.11", &old, "upgrade_refused"),
            ("3.5.16", "3.4.23", &new, "data_needs_newer"),
            ("3.4.23", "3.4.23", &new, "catch up 3.5.16"),
            ("3.5.16", "3.6.11", &new, "upgrade_refused"),
            ("3.5.30", "3.5.16", &new, "back 3.5.16"),
        ] {
            assert_eq!(code(running, wanted, versions), expected, "{running} wants {wanted}");
        }
    }

    #[test]
    fn a_rollback_that_has_failed_names_the_switch() {
        let (from, to) = (version("3.4.23"), version("3.5.16"));
        let (since, stage, unknown) = (Default::default(), Stage::GoingBack { downgraded: false }, Default::default());
        let upgrade = Some(Upgrade { id: "id".into(), from, to, since, stage, hurried: false, unknown });
        let mut versions = Versions { upgrade, ..Versions::new(from) };
        assert_eq!(code("3.5.16", "3.5.16", &versions), "back 3.4.23");
        versions.declined.push(Declined { version: from, why: String::new(), failed: true });
        let Course::Held(reason) = course(to, Some(to), &versions) else { panic!("it goes on") };
        assert!(reason.to_string().contains("`berth upgrade switch 3.4.23`"), "{reason}");
    }

    #[test]
    fn a_minor_that_was_never_run_needs_an_operators_word_and_a_failure_outranks_that() {
        let mut versions = Versions::new(version("3.5.30"));
        assert_eq!(code("3.5.30", "3.6.11", &versions), "upgrade_unconfirmed");
        versions.allowed = Some(Allowed { version: version("3.6.11"), without_rehearsal: false });
        assert_eq!(code("3.5.30", "3.6.11", &versions), "forward 3.6.11");
        versions.declined.push(Declined { version: version("3.6.11"), why: String::new(), failed: true });
        assert_eq!(code("3.5.30", "3.6.11", &versions), "upgrade_halted");
    }
}
