//! What an instance is given to run, and what is wrong with that.

use std::sync::Arc;

use berth_core::config::Config;
use berth_core::etcd::EtcdVersion;
use berth_core::model::BerthName;
use berth_core::observe::Running;
use berth_core::software::Digest;

use super::Site;

/// An instance's config, and the etcd that it finds on its host.
#[derive(Clone, PartialEq)]
pub struct Setup {
    pub config: Arc<Config>,
    pub etcd: EtcdVersion,
}

/// It lasts until all is healed.
#[derive(Clone, Copy, Debug)]
pub struct Flaw {
    pub of: Culprit,
    /// It shows on the berths whose bits are set.
    pub berths: u8,
    pub shows: Symptom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Culprit {
    Etcd(EtcdVersion),
    /// One of etcd's flags, by a number.
    Flag(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    Exits,
    /// It has time to serve first.
    ExitsSoon,
    /// Its peers may learn its version all the same.
    NeverServes {
        tells_version: bool,
    },
    FailsRehearsal,
    /// Every other rehearsal takes the agent with it.
    CrashesRehearsal,
    RefusesDowngrade,
}

pub fn digest_of(version: EtcdVersion) -> Digest {
    Digest::of(version.to_string().as_bytes())
}

pub fn flag(number: u8) -> String {
    format!("--max-txn-ops={number}")
}

impl Culprit {
    pub fn is_in(self, running: &Running) -> bool {
        match self {
            Self::Etcd(version) => running.version == version,
            Self::Flag(number) => running.settings.as_ref().is_some_and(|it| it.extra_flags.contains(&flag(number))),
        }
    }
}

impl Site {
    /// The one that keeps this etcd from serving on this berth.
    pub fn flaw_in(&self, running: &Running, berth: BerthName) -> Option<Flaw> {
        self.flaws.iter().copied().find(|flaw| {
            matches!(flaw.shows, Symptom::Exits | Symptom::ExitsSoon | Symptom::NeverServes { .. })
                && flaw.berths >> berth.number() & 1 == 1
                && flaw.of.is_in(running)
        })
    }

    pub fn has_flaw(&self, version: EtcdVersion, shows: Symptom) -> bool {
        self.flaws.iter().any(|flaw| (flaw.of, flaw.shows) == (Culprit::Etcd(version), shows))
    }
}
