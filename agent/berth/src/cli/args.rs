//! The command line, and with it the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use berth_core::config::{ClusterName, parse_bucket, parse_duration, parse_prefix};
use berth_core::model::BerthName;
use clap::{Args, Parser, Subcommand};

use super::advise::AdviseArgs;
use super::backup::{BackupCommand, Precaution};
use super::cert_request::CertRequest;
use super::defrag::{DEFRAG_HELP, DefragArgs};
use super::deploy::{DEPLOY_HELP, DeployArgs, DestroyArgs, UploadArgs};
use super::doctor::{DOCTOR_HELP, DoctorArgs};
use super::endpoints::Endpoints;
use super::events::{EVENTS_HELP, EventsArgs};
use super::migrate::{MIGRATE_HELP, MigrateCommand};
use super::recover::{RECOVER_HELP, RESTORE_HELP, RecoverArgs, RestoreArgs};
use super::upgrade::UpgradeCommand;
use crate::pki::ClientName;

const AFTER_HELP: &str = "\
Examples:
  export BERTH_CLUSTER=prod
  berth status --wait 10m
  berth cert issue kube-apiserver --out pki/
  berth roll --yes

Commands need AWS credentials. Most need no route to the members.

Exit codes:
  3  it ran, and found something amiss (status: degraded)
  4  status: unavailable
  5  status: unknown";

const RUN_HELP: &str = "\
Example:
  berth run --config /etc/berth/config.toml

Exit codes:
  0  it was told to stop
  1  it cannot run
  78  the config is bad";

const CHECK_HELP: &str = "\
Examples:
  berth config check /etc/berth/config.toml
  berth config check config.toml --json | jq -r '.problems[].key'

Exit codes:
  0  the config is valid
  1  it has a problem, or cannot be read";

const STATUS_HELP: &str = "\
Examples:
  berth status
  berth status --watch
  berth status --json | jq -r '[.berths[].endpoint] | join(\",\")'

Exit codes:
  0  healthy
  3  degraded: there is a quorum, and something is amiss
  4  unavailable: there is no quorum
  5  unknown: the bucket cannot be read, or too few agents report";

/// Keeps an etcd cluster alive on EC2 instances that come and go.
#[derive(Debug, Parser)]
#[command(name = "berth", version, after_help = AFTER_HELP, max_term_width = 110)]
pub(super) struct Cli {
    #[command(flatten)]
    pub choice: Choice,
    #[command(subcommand)]
    pub command: TopCommand,
}

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Which cluster")]
pub(super) struct Choice {
    /// The cluster's name
    #[arg(long, global = true, env = "BERTH_CLUSTER", value_name = "NAME")]
    pub cluster: Option<ClusterName>,
    /// The S3 bucket that holds its record [default: the config's, or found by the cluster's name]
    #[arg(long, global = true, env = "BERTH_BUCKET", value_parser = parse_bucket)]
    pub bucket: Option<String>,
    /// What comes before the cluster's name in the bucket
    #[arg(long, global = true, env = "BERTH_PREFIX", value_parser = parse_prefix)]
    pub prefix: Option<String>,
    /// The AWS region [default: AWS_REGION, the profile's, or the instance's]
    #[arg(long, global = true)]
    pub region: Option<String>,
    /// The AWS profile, which outranks any keys in the environment [default: AWS_PROFILE]
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// The agent's config file, for all that the flags leave out [default: /etc/berth/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub(super) enum TopCommand {
    /// Run the agent on this instance, as berth.service does
    #[command(after_help = RUN_HELP)]
    Run,
    /// Become etcd, as berth-etcd.service does
    #[command(hide = true)]
    LaunchEtcd,
    /// Have the running agent read its config again, as `systemctl reload berth` does
    #[command(hide = true)]
    ReloadAgent,
    #[command(flatten)]
    Operator(Command),
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Create the cluster on AWS, or change it
    ///
    /// It checks the account, makes the bucket if need be, uploads the agent and etcd, shows what will change, and
    /// follows CloudFormation to the end. With --config, that file becomes the agents' config.
    #[command(after_help = DEPLOY_HELP)]
    Deploy(Box<DeployArgs>),
    /// Only put the agent, etcd and the template in the bucket, and print the stack's parameters for them
    #[command(after_help = "Example:\n  berth upload --cluster prod --bucket my-bucket --json")]
    Upload(UploadArgs),
    /// Take a final backup, delete the cluster's stack and its agents' DNS records, and keep its data
    #[command(after_help = "Example:\n  berth destroy --cluster prod --confirm prod")]
    Destroy(DestroyArgs),
    /// Show whether writes work, each berth, the reason for every wait, and what to do next
    #[command(after_help = STATUS_HELP)]
    Status(super::status::Args),
    /// Run etcdctl with the cluster's endpoints and a short-lived certificate
    #[command(after_help = super::etcdctl::ETCDCTL_HELP)]
    Etcdctl(super::etcdctl::Args),
    /// Show the cluster's history: boots, claims, members, fencing, requests and upgrades, and who asked
    #[command(after_help = EVENTS_HELP)]
    Events(EventsArgs),
    /// Check IAM, tags, zones, groups, security groups, DNS, peers, clocks, fsync, certificates and the bucket
    #[command(after_help = DOCTOR_HELP)]
    Doctor(DoctorArgs),
    /// Print the members' client URLs, or kube-apiserver's flags
    #[command(
        after_help = "Examples:\n  export ETCDCTL_ENDPOINTS=$(berth endpoints)\n  berth endpoints --kube-apiserver"
    )]
    Endpoints(Endpoints),
    /// Take, list, verify and export backups
    #[command(subcommand)]
    Backup(BackupCommand),
    /// Try, finish and roll back a change of etcd's version
    ///
    /// `berth deploy --etcd-version`, or etcd.version in the agents' config, begins one.
    #[command(subcommand)]
    Upgrade(UpgradeCommand),
    /// Give the members' unused space back, one at a time, and clear the NOSPACE alarm
    ///
    /// Under that alarm it asks before it drops history, and says to raise the quota if even that would not help.
    #[command(after_help = DEFRAG_HELP)]
    Defrag(DefragArgs),
    /// Recommend the instance size, IOPS and quota from what the agents have measured
    #[command(after_help = "Example:\n  berth advise")]
    Advise(AdviseArgs),
    /// Take over a running etcd that another tool made, with no outage
    #[command(after_help = MIGRATE_HELP)]
    Migrate(Box<MigrateCommand>),
    /// Check the agent's configuration, or try failed settings again
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Issue or request client certificates, and rotate the CAs
    #[command(subcommand)]
    Cert(CertCommand),
    /// Take the cluster back to a point in its backups, by default the newest, or to a snapshot file
    ///
    /// The data is verified while the members still serve. Then they stop, and a new epoch starts at the same
    /// endpoints, above every revision that was served. The old data is kept, and another restore undoes this one.
    #[command(after_help = RESTORE_HELP)]
    Restore(RestoreArgs),
    /// Bring the cluster back after most of its volumes are lost for good
    ///
    /// It ranks the surviving volumes, copies made from EBS snapshots and the backups by what each would lose, and
    /// starts a new epoch from the best. It refuses while waiting would lose nothing.
    #[command(after_help = RECOVER_HELP)]
    Recover(RecoverArgs),
    /// Hold back every automatic change for a while
    ///
    /// Agents still claim free berths and restart etcd.
    #[command(after_help = "Example:\n  berth pause --for 2h")]
    Pause {
        /// How long, such as 30m or 2h
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
        duration: Duration,
        #[command(flatten)]
        consent: Consent,
    },
    /// End a pause
    #[command(after_help = "Example:\n  berth resume")]
    Resume(Consent),
    /// Replace every instance, one at a time and the leader's last
    ///
    /// Members keep their volumes, addresses and IDs. The cluster must be healthy, and the roll stops at the first
    /// instance that fails.
    #[command(after_help = "Examples:\n  berth roll --dry-run\n  berth roll --yes")]
    Roll(Risky),
    /// Replace, retire or move one berth's member
    #[command(subcommand)]
    Member(MemberCommand),
    /// Act on the running request
    #[command(subcommand)]
    Request(RequestCommand),
    /// Print the least IAM policy for one kind of caller
    #[command(
        after_help = "Examples:\n  berth iam reader\n  berth iam node --config config.toml --account 123456789012"
    )]
    Iam(super::iam::Iam),
    /// Free the name of a cluster that no longer runs
    ///
    /// It destroys no data. The record, the CAs and any backups move under forgotten/TIME/ in the bucket, and the used
    /// volumes get another cluster tag.
    #[command(after_help = "Example:\n  berth --cluster prod forget --confirm prod")]
    Forget(Consent),
    /// Install this binary as /usr/bin/berth, with its units, user, manual and completions
    ///
    /// It starts nothing, and restarts nothing that runs.
    #[command(after_help = "Example:\n  sudo ./berth install")]
    Install {
        /// Only write the files, below this directory
        #[arg(long, value_name = "DIR")]
        root: Option<PathBuf>,
        /// Say what would happen, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(berth completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Subcommand)]
pub(super) enum ConfigCommand {
    /// Read FILE and the config.d beside it as the agent would, and list every problem
    #[command(after_help = CHECK_HELP)]
    Check {
        /// The main config file [default: as for --config]
        file: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let the members try settings of etcd again that one of them failed with
    #[command(after_help = "Example:\n  berth config retry --yes")]
    Retry(Filing),
}

#[derive(Debug, Subcommand)]
pub(super) enum CertCommand {
    /// Write ca.crt, NAME.crt and NAME.key for a client
    ///
    /// The CAs come from the bucket, or from the files that --config names if you bring your own.
    #[command(after_help = "Example:\n  berth cert issue kube-apiserver --out /etc/kubernetes/pki/etcd")]
    Issue(Issue),
    /// Get or renew this host's client certificate, by a signing request in the bucket
    ///
    /// It needs only the client policy, and the key never leaves this host. It asks only if the certificate is
    /// missing, is past two thirds of its life, or the CAs have changed. berth-client@NAME.timer runs it.
    #[command(after_help = "Example:\n  berth cert request kube-apiserver")]
    Request(CertRequest),
    /// Have the members trust new CAs beside the old, and then issue from the new
    ///
    /// Members restart one at a time. Once `berth status` shows no client in use on the old CA, run this with
    /// --drop-old.
    #[command(after_help = "Examples:\n  berth cert rotate-ca --yes\n  berth cert rotate-ca --drop-old --yes")]
    RotateCa {
        /// Stop trusting the old CAs, which locks out every client that still has a certificate from them
        #[arg(long)]
        drop_old: bool,
        #[command(flatten)]
        filing: Risky,
    },
}

#[derive(Debug, Args)]
pub(super) struct Issue {
    /// The client's user name in etcd
    pub name: ClientName,
    /// Where to write the files
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub out: PathBuf,
    /// How long the certificate lasts [default: 365d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub lifetime: Option<Duration>,
    /// Allow the name root, which etcd's auth lets do everything
    #[arg(long)]
    pub allow_root: bool,
    /// Leave the common name out, as etcd's JSON gateway demands when auth is on
    #[arg(long)]
    pub for_gateway: bool,
    /// Leave no note in the bucket, so that `berth status` does not know the certificate
    #[arg(long)]
    pub unlisted: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Subcommand)]
pub(super) enum MemberCommand {
    /// Remove the berth's member, set its data aside, and let it join again as a new learner
    #[command(after_help = "Example:\n  berth member replace etcd-1 --yes")]
    Replace {
        /// Such as etcd-1
        berth: BerthName,
        /// Format the berth's volume, which does not mount. Needs --confirm
        #[arg(long)]
        reformat: bool,
        #[command(flatten)]
        filing: Risky,
    },
    /// Remove the berth's member for good, and retire its volume
    #[command(after_help = "Example:\n  berth member retire etcd-4 --yes")]
    Retire {
        /// Such as etcd-1
        berth: BerthName,
        #[command(flatten)]
        filing: Risky,
    },
    /// Move the berth to another zone, where it gets a new volume and member and keeps its EIP or name
    #[command(after_help = "Example:\n  berth member move etcd-2 --subnet subnet-0123456789abcdef0 --yes")]
    Move {
        /// Such as etcd-1
        berth: BerthName,
        /// A subnet in the new zone
        #[arg(long, value_name = "ID")]
        subnet: String,
        #[command(flatten)]
        filing: Risky,
    },
}

#[derive(Debug, Subcommand)]
pub(super) enum RequestCommand {
    /// Stop the running request where it is. Nothing that it has done is undone
    #[command(after_help = "Example:\n  berth request cancel --yes")]
    Cancel(Consent),
}

#[derive(Debug, Default, Args)]
pub(super) struct Consent {
    /// Do not ask. Not enough for a command that can lose data or history
    #[arg(long, short)]
    pub yes: bool,
    /// Do not ask, provided that this is the cluster's name
    #[arg(long, value_name = "CLUSTER")]
    pub confirm: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Args)]
pub(super) struct Filing {
    #[command(flatten)]
    pub consent: Consent,
    /// Return once the request is filed, and not when it is done
    #[arg(long)]
    pub no_wait: bool,
}

/// For a request that is worth a backup first.
#[derive(Debug, Args)]
pub(super) struct Risky {
    #[command(flatten)]
    pub filing: Filing,
    #[command(flatten)]
    pub precaution: Precaution,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_definitions_are_consistent() {
        Cli::command().debug_assert();
    }
}
