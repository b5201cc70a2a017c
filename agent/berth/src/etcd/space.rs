//! Giving a database's space back: compaction, defragmentation, and the end of the NOSPACE alarm.

use std::time::Duration;

use berth_core::step::Done;
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, StatusResponse};
use tokio::time::{Instant, sleep};

use super::error::{Answer, CallError};

/// A compaction commits a batch every 10 ms or so.
const COMPACTION_QUIET: Duration = Duration::from_secs(1);
const COMPACTION_POLL: Duration = Duration::from_millis(200);
/// Clients that keep deleting must not put the work off for ever.
const COMPACTION_PATIENCE: Duration = Duration::from_mins(10);

/// Returns once this member has deleted the history. The others may still be at it.
pub(super) async fn compact(mut client: Client, revision: i64) -> Result<Done, CallError> {
    match client.compact(revision, Some(CompactionOptions::new().with_physical())).await.map_err(CallError::from) {
        Err(error) if error.answer() == Some(Answer::Compacted) => Ok(Done::NothingToDo),
        result => result.map(|_| Done::Plain),
    }
}

pub(super) async fn defragment(mut client: Client) -> Result<Done, CallError> {
    let first = client.status().await?;
    let last = outwait_compaction(&mut client, first.raft_used_db_size()).await?;
    if leads(&last) && !leads(&first) {
        return Err(CallError::Etcd { answer: Answer::Refusal, message: "it has just become the leader".to_owned() });
    }
    client.defragment().await?;
    Ok(Done::Plain)
}

fn leads(status: &StatusResponse) -> bool {
    status.header().is_some_and(|header| header.member_id() == status.leader())
}

/// What a compaction has yet to delete would be copied, and the file would stay large. No call says whether one runs.
async fn outwait_compaction(client: &mut Client, mut least_used: i64) -> Result<StatusResponse, CallError> {
    let began = Instant::now();
    let mut freed_at = began;
    loop {
        sleep(COMPACTION_POLL).await;
        let status = client.status().await?;
        if status.raft_used_db_size() < least_used {
            (least_used, freed_at) = (status.raft_used_db_size(), Instant::now());
        }
        if freed_at.elapsed() >= COMPACTION_QUIET || began.elapsed() >= COMPACTION_PATIENCE {
            return Ok(status);
        }
    }
}

/// Each alarm is under the ID of the member that raised it, which may have left since. Other kinds of alarm stay.
pub(super) async fn disarm(mut client: Client) -> Result<Done, CallError> {
    let raised = client.alarm(AlarmAction::Get, AlarmType::Nospace, None).await?;
    let mut done = Done::NothingToDo;
    for alarm in raised.alarms() {
        let mut whose = AlarmOptions::new();
        whose.with_member(alarm.member_id());
        client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(whose)).await?;
        done = Done::Plain;
    }
    Ok(done)
}
