//! The flags of `migrate`.

use std::path::PathBuf;

use berth_core::model::Size;
use clap::{Args, Subcommand};

use super::dial::Endpoint;
use crate::cli::args::{Consent, Risky};

pub const MIGRATE_HELP: &str = "\
Examples:
  berth migrate --endpoints https://10.0.1.10:2379 --ca-cert ca.crt --ca-key ca.key --dry-run
  berth migrate --endpoints https://10.0.1.10:2379 --config with-ready-certificates.toml
  berth migrate --endpoints http://10.0.1.10:2379
  berth migrate                        # how far it is
  berth migrate finish --confirm prod  # once every client uses the berths

It checks the cluster, notes it in the bucket, and prints the `berth deploy` line whose berths then join it. It changes
nothing in etcd. With --endpoints, and for `abort`, this machine needs a route to the members.";

#[derive(Debug, Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct MigrateCommand {
    #[command(subcommand)]
    pub(super) step: Option<Step>,
    #[command(flatten)]
    pub(super) begin: BeginArgs,
    /// Print how far the takeover is as JSON
    #[arg(long, conflicts_with = "endpoints", help_heading = "Options")]
    pub(super) json: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The running etcd")]
pub(super) struct BeginArgs {
    /// The client URL of one member or more. Without it, show how far the takeover is
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    pub endpoints: Vec<Endpoint>,
    /// The CA of its clients, and of its peers unless --peer-ca-cert is given
    #[arg(long, value_name = "FILE", requires_all = ["ca_key", "endpoints"])]
    pub ca_cert: Option<PathBuf>,
    /// That CA's key. It is copied to the bucket
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    pub ca_key: Option<PathBuf>,
    /// The CA of its peers, if that is another
    #[arg(long, value_name = "FILE", requires_all = ["peer_ca_key", "ca_cert"])]
    pub peer_ca_cert: Option<PathBuf>,
    /// That CA's key
    #[arg(long, value_name = "FILE", requires = "peer_ca_cert")]
    pub peer_ca_key: Option<PathBuf>,
    /// How many berths take over: 1, 3, 5 or 7 [default: as many as it has members, and at least 3]
    #[arg(long, value_name = "N", requires = "endpoints")]
    pub members: Option<Size>,
    #[command(flatten, next_help_heading = "Options")]
    pub consent: Consent,
}

#[derive(Debug, Subcommand)]
pub(super) enum Step {
    /// Remove the old members, one at a time
    ///
    /// It refuses until every berth is a serving voter and a backup exists. A client that knows only the old members
    /// loses etcd, and a removed member cannot come back with its data.
    #[command(after_help = "Example:\n  berth migrate finish --confirm prod")]
    Finish {
        /// They are lost for good, and the quorum with them: only let `berth recover` run
        #[arg(long)]
        old_members_are_gone: bool,
        #[command(flatten)]
        risky: Risky,
    },
    /// Back out: remove the berths' members, and leave the cluster to its old ones
    ///
    /// The agents are paused, so that they do not join again. `berth resume` takes the takeover up again, and `berth
    /// destroy --delete-data` clears it away. This machine needs a route to the old members.
    #[command(after_help = "Example:\n  berth migrate abort --yes")]
    Abort(Consent),
}
