//! The agent's duties, and the lanes that they share.

use std::fmt;

use super::engine::{Flow, Pass};
use super::{cluster, holding, maintenance, member, operations, upgrade};

/// A lane runs one step at a time, and lanes run side by side. Steps that call AWS on behalf of a serving member have
/// lanes apart from `Member`, so that a slow API never delays a restart of etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Holding,
    Member,
    Cluster,
    Upkeep,
    Signal,
    Recovery,
    /// For work that reads all the data, and that nothing urgent waits for.
    Job,
}

impl Lane {
    pub(super) const COUNT: usize = 7;
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Holding => "holding",
            Self::Member => "member",
            Self::Cluster => "cluster",
            Self::Upkeep => "upkeep",
            Self::Signal => "signal",
            Self::Recovery => "recovery",
            Self::Job => "job",
        })
    }
}

macro_rules! duties {
    ($($duty:ident in $lane:ident: $function:path;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Duty { $($duty),* }

        impl Duty {
            /// In order of precedence.
            pub const ALL: &[Self] = &[$(Self::$duty),*];
            pub const COUNT: usize = Self::ALL.len();

            pub fn lane(self) -> Lane {
                match self { $(Self::$duty => Lane::$lane),* }
            }

            pub fn plan(self, pass: &mut Pass<'_>) -> Flow {
                match self { $(Self::$duty => $function(pass)),* }
            }
        }
    };
}

duties! {
    Leave in Holding: holding::leave;
    StandDown in Holding: holding::stand_down;
    Claim in Holding: holding::claim;
    Disk in Holding: holding::prepare_disk;
    Address in Holding: holding::take_address;
    Strays in Holding: holding::return_strays;

    Certificates in Member: member::keep_certificates;
    Run in Member: member::run;

    Depart in Cluster: cluster::depart;
    Restart in Cluster: member::restart_if_outdated;
    Trial in Cluster: member::conclude_trial;
    Upgrade in Cluster: upgrade::follow_wish;
    Settings in Cluster: member::apply_settings;
    Request in Cluster: operations::carry_out;
    Defrag in Cluster: maintenance::defragment_if_due;
    Turn in Cluster: cluster::return_turn;
    Size in Cluster: cluster::follow_size_tag;
    Prune in Cluster: cluster::remove_dead_unwanted;
    Fence in Cluster: cluster::fence;
    Replacement in Cluster: cluster::ask_for_replacement;
    DeadHooks in Cluster: cluster::complete_dead_hooks;
    Evacuate in Cluster: operations::evacuate;
    TakeOver in Cluster: operations::take_over;

    Copies in Upkeep: cluster::keep_record_copy;
    Record in Upkeep: cluster::mend_record;
    Keys in Upkeep: member::share_keys;
    Versions in Upkeep: upgrade::track;
    Filesystem in Upkeep: maintenance::grow_filesystem;
    Capacity in Upkeep: maintenance::grow_volume;
    Tags in Upkeep: cluster::mend_tags;
    ServiceName in Upkeep: cluster::point_service_name;
    Hashes in Upkeep: cluster::compare_hashes;
    Reports in Upkeep: cluster::sweep_reports;

    Hook in Signal: holding::tend_hook;
    Signal in Signal: member::signal;

    StayOut in Recovery: operations::stay_out;
    Recover in Recovery: operations::recover;
    RecoverUnasked in Recovery: operations::recover_unasked;

    Archive in Job: upgrade::archive;
    Rehearse in Job: upgrade::rehearse;
    Measure in Job: maintenance::measure;
}

impl Duty {
    /// Whether a wait of this duty keeps the instance from serving, or from leaving.
    pub fn is_on_main_path(self) -> bool {
        matches!(self.lane(), Lane::Holding | Lane::Member) && self != Self::Strays
    }
}
