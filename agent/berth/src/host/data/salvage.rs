//! A copy of a stopped member's data from which etcd takes every entry of the log.
//!
//! `--force-new-cluster` drops what the member does not know to be committed, and a write is acknowledged before a
//! follower knows that. Committing the rest is safe: their clients were told nothing, so either outcome is right.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use prost::Message;

use super::frame::{Kind, append};
use super::log::{ADD_VOTER, CHANGE_OF_MEMBERS, ChangeOfMembers, Entry, Log, State};
use super::{SNAPSHOTS, Trouble, WAL};
use crate::host::files;

/// `target` must be on the same filesystem. Nothing in `data` is changed.
pub fn copy_with_log_committed(data: &Path, target: &Path) -> Result<(), Trouble> {
    let log = Log::read(data)?;
    let (snapshots, logs) = (target.join(SNAPSHOTS), target.join(WAL));
    fs::create_dir_all(&snapshots)?;
    fs::create_dir_all(&logs)?;
    for name in files::names(&data.join(SNAPSHOTS))? {
        if name == "db" || name.ends_with(".snap") || name.ends_with(".snap.db") {
            fs::copy(data.join(SNAPSHOTS).join(&name), snapshots.join(&name))?;
        }
    }
    let Some((last, finished)) = log.files.names.split_last() else { return Ok(()) };
    // etcd writes to the last file only.
    for name in finished {
        fs::hard_link(data.join(WAL).join(name), logs.join(name))?;
    }
    let ((length, mut crc), mut bytes) = (log.files.end, Vec::new());
    File::open(data.join(WAL).join(last))?.take(length as u64).read_to_end(&mut bytes)?;

    let (last_term, mut commit) = log.end();
    let term = log.state.term.max(last_term);
    // A learner cannot be left as a cluster's only member.
    if log.memberships(commit).last().is_some_and(|members| members.learners.contains(&log.member)) {
        commit += 1;
        let context = serde_json::json!({"id": log.member, "isPromote": true}).to_string().into_bytes();
        let data = ChangeOfMembers { kind: ADD_VOTER, member: log.member, context }.encode_to_vec();
        let entry = Entry { kind: CHANGE_OF_MEMBERS, term, index: commit, data };
        crc = append(&mut bytes, crc, Kind::Entry, entry.encode_to_vec());
    }
    append(&mut bytes, crc, Kind::State, State { term, commit, ..log.state }.encode_to_vec());
    Ok(fs::write(logs.join(last), bytes)?)
}
