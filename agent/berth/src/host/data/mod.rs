//! etcd's data directory while etcd is not running. Checking it changes nothing in it.

mod frame;
mod log;
mod salvage;
mod survey;
mod temporary;
mod wal;

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use berth_backup::Inspection;
use berth_core::etcd::EtcdVersion;
use berth_core::model::MemberId;
use berth_core::observe::Data;

pub use self::salvage::copy_with_log_committed;
pub use self::survey::Surveys;
pub use self::temporary::{has_defragmentation_file, is_defragmentation_file, remove_temporary_files};
use super::{Owner, files, programs, tool};

const WAL: &str = "member/wal";
const SNAPSHOTS: &str = "member/snap";
const DATABASE: &str = "member/snap/db";
const TOOL_DEADLINE: Duration = Duration::from_secs(120);

/// What bbolt says of a broken file, as an error or as it crashes.
const DAMAGE_SIGNS: [&str; 8] = [
    "integrity check failed",
    "invalid database",
    "checksum error",
    "file size too small",
    "assertion failed",
    "unexpected fault address",
    "failed to get all reachable pages",
    "invalid page type",
];

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    Damage(String),
    /// Says nothing about the data.
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn presence(data: &Path) -> io::Result<Data> {
    Ok(if files::names(data)?.is_empty() {
        Data::None
    } else if wal::file_names(&data.join(WAL))?.is_empty() {
        Data::NoWal
    } else {
        Data::Wal
    })
}

/// Checks the log, and that the database goes with it. Says whether there is a database for `check_database`.
pub fn check_files(data: &Path, version: EtcdVersion) -> Result<bool, Trouble> {
    let reach = wal::verify(&data.join(WAL), |_| ())?;
    let database = files::if_present(File::open(data.join(DATABASE)))?;
    let size = database.as_ref().map(File::metadata).transpose()?.map_or(0, |file| file.len());
    check_reach(data, &reach, size > 0)?;
    let Some(database) = database.filter(|_| size > 0) else { return Ok(false) };

    // The tool maps the file and reads it page by page. On a cold volume that is slow, and a read error would look like
    // a file cut short. etcd is about to need these pages too.
    io::copy(&mut BufReader::with_capacity(1 << 20, &database), &mut io::sink())?;

    // These series sync an entry before they apply it. In later ones a follower's database may rightly be ahead.
    if version.series() <= (3, 5)
        // Judging the file's structure is left to etcd's own tool.
        && let Ok(Inspection { consistent_index: Some(applied), .. }) = berth_backup::inspect(&database)
        && applied > reach.last_index
    {
        let end = reach.last_index;
        return Err(Trouble::Damage(format!("the write-ahead log ends at entry {end}, but {applied} was applied")));
    }
    Ok(true)
}

/// etcd rebuilds a database from a complete log, or from a snapshot that it was about to apply.
fn check_reach(data: &Path, reach: &wal::Reach, has_database: bool) -> Result<(), Trouble> {
    let has_received = files::names(&data.join(SNAPSHOTS))?.iter().any(|name| name.ends_with(".snap.db"));
    if reach.has_snapshot && !has_database && !has_received {
        return Err(Trouble::Damage("the database is missing".into()));
    }
    Ok(())
}

/// `None` for one that etcd had only begun to make.
fn inspect(database: &File) -> Result<Option<Inspection>, Trouble> {
    match berth_backup::inspect(database) {
        Ok(found) => Ok(Some(found)),
        Err(berth_backup::Error::Empty) => Ok(None),
        Err(berth_backup::Error::Io { source, .. }) => Err(source.into()),
        Err(error) => Err(Trouble::Damage(format!("the database cannot be read: {error}"))),
    }
}

pub fn database_bytes(data: &Path) -> io::Result<u64> {
    Ok(files::if_present(data.join(DATABASE).metadata())?.map_or(0, |file| file.len()))
}

/// Whose log it is, if there is one.
pub fn member_of(data: &Path) -> Result<Option<MemberId>, Trouble> {
    (presence(data)? == Data::Wal).then(|| Ok(MemberId(log::Log::read(data)?.member))).transpose()
}

/// Has etcd's own tool walk the database, which it opens read-only. Only its verdict is damage: not its absence, its
/// lack of memory or its slowness.
pub async fn check_database(data: &Path, programs: &Path, owner: Owner) -> Result<(), Trouble> {
    for name in programs::TOOLS {
        let mut command = tool::command(programs.join(name));
        // It comes from the volume, so it gets no more rights than etcd has.
        command.args(["snapshot", "status"]).arg(data.join(DATABASE)).uid(owner.uid).gid(owner.gid);
        let output = match tool::run(command, TOOL_DEADLINE).await {
            Ok(output) if output.status.success() => return Ok(()),
            Ok(output) => output,
            Err(error) if error.is::<io::Error>() => continue,
            Err(_) => break,
        };
        // What it says may quote keys, so only the sign is passed on.
        let said = String::from_utf8_lossy(&output.stderr);
        if let Some(sign) = DAMAGE_SIGNS.iter().find(|sign| said.contains(*sign)) {
            return Err(Trouble::Damage(format!("the database is broken ({sign})")));
        }
    }
    tracing::warn!("no tool in {} could check the database, so etcd will judge it", programs.display());
    Ok(())
}
