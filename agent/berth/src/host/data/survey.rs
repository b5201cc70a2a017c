//! How far a member's data goes, from its files alone.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use berth_core::model::{ClusterId, DataSurvey, LogEnd, MemberId, Survey};
use berth_core::observe::Data;

use super::log::Log;
use super::{DATABASE, SNAPSHOTS, Trouble, WAL, check_reach, inspect, presence};
use crate::host::files;

/// Each file's inode, size and time, and whether etcd ran: it may write once more within the same tick of the clock.
type Fingerprint = (Vec<(u64, u64, i64, i64)>, bool);

/// Reads the log again only when a file has changed.
#[derive(Default)]
pub struct Surveys(Mutex<Option<(Fingerprint, Survey)>>);

impl Surveys {
    pub fn of(&self, data: &Path, is_running: bool) -> io::Result<Survey> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let before = (fingerprint(data)?, is_running);
        if let Some((_, survey)) = known().as_ref().filter(|(same, _)| *same == before) {
            return Ok(survey.clone());
        }
        let survey = survey(data)?;
        if matches!(survey, Survey::Damage { .. }) && fingerprint(data)? != before.0 {
            return Err(io::Error::other("etcd wrote to its files while they were read"));
        }
        *known() = Some((before, survey.clone()));
        Ok(survey)
    }
}

fn fingerprint(data: &Path) -> io::Result<Vec<(u64, u64, i64, i64)>> {
    let mut marks = Vec::new();
    for directory in [WAL, SNAPSHOTS].map(|name| data.join(name)) {
        for name in files::names(&directory)? {
            let file = files::if_present(fs::metadata(directory.join(name)))?;
            marks.extend(file.map(|file| (file.ino(), file.len(), file.mtime(), file.mtime_nsec())));
        }
    }
    Ok(marks)
}

fn survey(data: &Path) -> io::Result<Survey> {
    let surveyed = match presence(data)? {
        Data::None => return Ok(Survey::Nothing),
        Data::NoWal => Err(Trouble::Damage("its write-ahead log is missing".into())),
        Data::Wal => survey_files(data),
    };
    match surveyed {
        Ok(data) => Ok(Survey::Data(data)),
        Err(Trouble::Damage(cause)) => Ok(Survey::Damage { cause }),
        Err(Trouble::Io(error)) => Err(error),
    }
}

fn survey_files(data: &Path) -> Result<DataSurvey, Trouble> {
    // The database first, since a running etcd's log is never behind it.
    let database = files::if_present(File::open(data.join(DATABASE)))?;
    let found = database.as_ref().map(inspect).transpose()?.flatten();
    let log = Log::read(data)?;
    check_reach(data, &log.files, found.is_some())?;
    let applied = found.as_ref().and_then(|found| found.consistent_index).unwrap_or(0);
    let (term, index) = log.end();
    let memberships = log.memberships(log.state.commit.max(applied)).into_iter().filter(|it| !it.voters.is_empty());
    let mut voters: Vec<Vec<_>> = memberships.map(|it| it.voters.into_iter().map(MemberId).collect()).collect();
    voters.dedup();
    Ok(DataSurvey {
        cluster_id: ClusterId(log.cluster),
        revision: found.as_ref().map_or(1, |found| found.revision),
        term,
        log: LogEnd { index, unapplied: log.requests_after(applied) },
        voters,
        db_bytes: found.map_or(0, |found| found.size),
    })
}
