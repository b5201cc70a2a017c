//! The flags of `berth backup`.

use std::path::PathBuf;
use std::time::Duration;

use berth_core::config::parse_duration;
use clap::{Args, Subcommand};

use crate::cli::point::PointArgs;

const VERIFY_HELP: &str = "\
Examples:
  berth backup verify
  berth backup verify --json | jq .took_ms
  berth backup verify --local --etcd-dir ~/etcd-v3.5.30-linux-amd64 --work-dir /mnt/scratch";

const EXPORT_HELP: &str = "\
Examples:
  berth backup export prod.db
  berth backup export before.db --to-time '10m ago'
  etcdutl snapshot restore before.db --data-dir before.etcd";

#[derive(Debug, Subcommand)]
pub enum BackupCommand {
    /// Have the leader's agent take a full snapshot, and wait for it
    #[command(after_help = "Example:\n  berth backup now")]
    Now {
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        mode: Mode,
    },
    /// Show what can be restored, the full snapshots, and the last proof
    #[command(after_help = "Examples:\n  berth backup list\n  berth backup list --json | jq '.restorable[-1].to'")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Restore the newest backup into a scratch etcd, and check it
    ///
    /// A follower's agent does the work, and compares the result with its member. With --local, this machine does it
    /// from the bucket alone.
    #[command(after_help = VERIFY_HELP)]
    Verify {
        #[command(flatten)]
        wait: Wait,
        #[command(flatten)]
        local: Local,
        #[command(flatten)]
        mode: Mode,
    },
    /// Write an ordinary etcd snapshot of any point in the backups
    ///
    /// It needs only the bucket. Without a flag, it takes the newest point.
    #[command(after_help = EXPORT_HELP)]
    Export(Export),
}

#[derive(Debug, Args)]
pub struct Wait {
    /// How long to wait for an agent that is at work
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
    pub timeout: Duration,
}

#[derive(Debug, Args)]
pub struct Mode {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// Say what would happen, and change nothing
    #[arg(long, conflicts_with = "json")]
    pub dry_run: bool,
}

#[derive(Debug, Args)]
pub struct Local {
    /// Do it on this machine, with no cluster and no right to write
    #[arg(long, conflicts_with = "timeout")]
    pub local: bool,
    /// Where etcd is, with its etcdutl or etcdctl [default: found by PATH]
    #[arg(long, value_name = "DIR", requires = "local")]
    pub etcd_dir: Option<PathBuf>,
    /// Where the scratch files go, about twice the database's size [default: TMPDIR, or /var/tmp]
    #[arg(long, value_name = "DIR", requires = "local")]
    pub work_dir: Option<PathBuf>,
    /// Note a success in the bucket, so that it counts as the last proof
    #[arg(long, requires = "local")]
    pub leave_note: bool,
}

#[derive(Debug, Args)]
pub struct Export {
    /// It appears when it is whole, and only you can read it
    pub file: PathBuf,
    #[command(flatten)]
    pub point: PointArgs,
    /// Replace FILE if it exists
    #[arg(long)]
    pub force: bool,
    /// Say which point would be written, and download nothing
    #[arg(long)]
    pub dry_run: bool,
}
