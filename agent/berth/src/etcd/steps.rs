//! Carrying out the planner's steps on etcd.

use std::time::Duration;

use berth_core::model::{Fault, Host, MemberId};
use berth_core::step::{Done, EtcdStep, MemberHash, Outcome};
use etcd_client::{Client, MemberAddOptions};
use futures::future::try_join_all;
use tokio::time::timeout;

use super::clients::address_of;
use super::downgrade::downgrade;
use super::error::{Answer, CallError};
use super::measure::measure;
use super::probe::linearizable_read;
use super::{Members, space};

/// A change takes one round of raft. One that is lost in an election would hold its lane for etcd's own 7 s.
const CHANGE_DEADLINE: Duration = Duration::from_secs(3);
/// A hash reads the whole database.
const HASH_DEADLINE: Duration = Duration::from_mins(2);
const FEW_CHANGES_DEADLINE: Duration = Duration::from_secs(20);
const MEASURE_DEADLINE: Duration = Duration::from_mins(30);
/// For work that etcd goes on with whether or not anybody waits for it, so that giving up would gain nothing.
pub const UNHURRIED: Duration = Duration::from_hours(24);

impl Members {
    pub async fn execute(&self, step: EtcdStep) -> Outcome {
        match step {
            EtcdStep::AddLearner { via, peer_url } => {
                let as_learner = MemberAddOptions::new().with_is_learner();
                let add = |mut client: Client| async move { client.member_add([peer_url], Some(as_learner)).await };
                self.change("MemberAdd", via, Some(Answer::MemberExists), add).await
            }
            EtcdStep::Promote { via, member } => {
                let promote = |mut client: Client| async move { client.member_promote(member.0).await };
                self.change("MemberPromote", via, Some(Answer::AlreadyVoter), promote).await
            }
            EtcdStep::Remove { via, member } => {
                let remove = |mut client: Client| async move { client.member_remove(member.0).await };
                self.change("MemberRemove", via, Some(Answer::NoSuchMember), remove).await
            }
            EtcdStep::UpdatePeerUrl { via, member, peer_url } => {
                let update = |mut client: Client| async move { client.member_update(member.0, [peer_url]).await };
                self.change("MemberUpdate", via, None, update).await
            }
            EtcdStep::MoveLeader { via, to } => {
                let hand_over = |mut client: Client| async move { client.move_leader(to.0).await };
                self.change("MoveLeader", via, None, hand_over).await
            }
            EtcdStep::Hash { members, revision } => {
                let hashes = members.iter().map(|(member, host)| self.hash(*member, host, revision));
                try_join_all(hashes).await.map(Done::Hashes)
            }
            EtcdStep::Defragment { .. } => self.locally("Defragment", UNHURRIED, space::defragment).await,
            EtcdStep::Compact { revision } => {
                self.locally("Compact", UNHURRIED, |client| space::compact(client, revision)).await
            }
            EtcdStep::Disarm { .. } => self.locally("Alarm", FEW_CHANGES_DEADLINE, space::disarm).await,
            EtcdStep::Measure { revision } => {
                self.locally("Range", MEASURE_DEADLINE, |client| measure(client, revision)).await
            }
            EtcdStep::Downgrade { to, .. } => {
                self.locally("Downgrade", FEW_CHANGES_DEADLINE, |client| downgrade(client, to)).await
            }
        }
    }

    /// On a connection of its own, which holds up no probe and has no keep-alive that a stalled member would miss.
    async fn locally<Call: Future<Output = Result<Done, CallError>>>(
        &self,
        name: &str,
        deadline: Duration,
        call: impl FnOnce(Client) -> Call,
    ) -> Outcome {
        let call = async { call(self.clients.fresh(None).await?.client).await };
        let result = timeout(deadline, call).await.unwrap_or(Err(CallError::TimedOut));
        result.map_err(|error| error.into_fault(action(name, None)))
    }

    /// `already` is etcd's way of saying that the change has been made before.
    async fn change<T, Call: Future<Output = Result<T, etcd_client::Error>>>(
        &self,
        name: &str,
        via: Option<Host>,
        already: Option<Answer>,
        call: impl FnOnce(Client) -> Call,
    ) -> Outcome {
        let via = via.as_ref();
        match self.call(via, CHANGE_DEADLINE, |client| async { Ok(call(client).await?) }).await {
            Ok(_) => Ok(Done::Plain),
            Err(error) if already.is_some() && error.answer() == already => Ok(Done::NothingToDo),
            Err(error) => Err(error.into_fault(action(name, via))),
        }
    }

    async fn hash(&self, member: MemberId, host: &Host, revision: i64) -> Result<MemberHash, Fault> {
        let hash = |mut client: Client| async move {
            // A follower may not have reached the revision yet.
            linearizable_read(&mut client).await?;
            let response = client.hash_kv(revision).await?;
            // A hash that is put down to the wrong member could get a sound one rebuilt.
            if response.header().is_none_or(|header| header.member_id() != member.0) {
                return Err(CallError::Etcd { answer: Answer::Refusal, message: format!("it is not member {member}") });
            }
            Ok(MemberHash { member, hash: response.hash(), compact_revision: response.compact_version() })
        };
        self.call(Some(host), HASH_DEADLINE, hash).await.map_err(|error| error.into_fault(action("HashKV", Some(host))))
    }

    /// Makes the call once: only the planner knows whether a second try is safe.
    async fn call<T, Call: Future<Output = Result<T, CallError>>>(
        &self,
        via: Option<&Host>,
        deadline: Duration,
        call: impl FnOnce(Client) -> Call,
    ) -> Result<T, CallError> {
        let client = match self.clients.kept(via) {
            Some(client) => client,
            None => self.clients.fresh(via).await?.client,
        };
        let result = timeout(deadline, call(client)).await.unwrap_or(Err(CallError::TimedOut));
        if result.as_ref().is_err_and(|error| error.answer().is_none()) {
            self.clients.forget(via);
        }
        result
    }
}

fn action(name: &str, via: Option<&Host>) -> String {
    format!("etcd's {name} at {}", address_of(via))
}
