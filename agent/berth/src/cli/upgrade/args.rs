//! The flags of `berth upgrade`.

use berth_core::etcd::EtcdVersion;
use clap::{Args, Subcommand};

use crate::cli::args::{Consent, Filing};
use crate::cli::deploy::{EtcdArg, EtcdSource};

#[derive(Debug, Subcommand)]
pub enum UpgradeCommand {
    /// Prove the newest backup and try a version of etcd on it, and change no member
    ///
    /// An agent does it on a copy of the data. An older minor version is tried by a restore, as in a switch.
    #[command(
        after_help = "Examples:\n  berth upgrade check 3.5\n  berth upgrade check ./etcd-v3.5.33-linux-amd64.tar.gz"
    )]
    Check {
        /// A release, a series such as 3.5, or a file
        #[arg(value_name = "VERSION")]
        etcd: EtcdArg,
        #[command(flatten)]
        source: EtcdSource,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show each member's version, the upgrade's stage, and the way back
    #[command(after_help = "Example:\n  berth upgrade status --json | jq -r .upgrade.stage")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End the soak, and let the last member take the new version
    ///
    /// For a new minor version that is the point of no easy return. It also waives the maintenance window.
    #[command(after_help = "Example:\n  berth upgrade finish --yes")]
    Finish(Filing),
    /// Let members take a minor version that Berth has never run, or one that has failed or was rolled back
    #[command(after_help = "Example:\n  berth upgrade allow 3.6.14 --yes")]
    Allow {
        /// The release that the config wants, such as 3.6.14
        version: EtcdVersion,
        /// Also without a proven backup and a rehearsal
        #[arg(long)]
        no_rehearsal: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Go back to the version before the upgrade, and lose no write
    ///
    /// Members restart one at a time where etcd allows that. Otherwise it is a switch, and says first for how long
    /// writes will stop.
    #[command(after_help = "Examples:\n  berth upgrade rollback --dry-run\n  berth upgrade rollback --to 3.4.45 --yes")]
    Rollback {
        /// A release, a series or a file [default: what the upgrade came from]
        #[arg(long, value_name = "VERSION")]
        to: Option<EtcdArg>,
        #[command(flatten)]
        options: SwitchOptions,
    },
    /// Stop writes for a moment, and go on with all the data on another minor version
    ///
    /// For a change that no roll can make. Keys, history, leases and users are kept, in a new epoch.
    #[command(after_help = "Example:\n  berth upgrade switch 3.5 --dry-run")]
    Switch {
        /// A release, a series such as 3.5, or a file
        #[arg(value_name = "VERSION")]
        etcd: EtcdArg,
        #[command(flatten)]
        options: SwitchOptions,
    },
}

#[derive(Debug, Args)]
pub struct SwitchOptions {
    #[command(flatten)]
    pub(super) source: EtcdSource,
    /// Switch without trying the version on a backup first
    #[arg(long)]
    pub(super) no_rehearsal: bool,
    #[command(flatten)]
    pub(super) filing: Filing,
}
