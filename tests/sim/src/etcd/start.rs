//! What etcd does between its start and its first raft message. It trusts its flags, which is where the traps lie.

use berth_core::etcd::{EtcdDeath, EtcdVersion};
use berth_core::model::{ClusterId, Host, MemberId};
use berth_core::observe::Member;
use berth_core::step::Start;

use super::log::id_from;
use super::{ClusterVersion, EntryId, Etcd, Node, Process, Roster, Wal, WalId, Wires};
use crate::clock::Millis;

#[derive(Clone, Debug)]
pub struct Launch {
    pub name: String,
    pub peer_url: String,
    pub bootstrap: Start,
    pub version: EtcdVersion,
    pub private: bool,
}

impl Etcd {
    /// Starts a member on `data`, or on a new directory, which it returns. Once there is a WAL, the bootstrap flags
    /// are ignored.
    pub fn start(
        &mut self,
        node: Node,
        data: Option<WalId>,
        launch: Launch,
        now: Millis,
        wires: &mut impl Wires,
    ) -> Result<WalId, EtcdDeath> {
        let id = match (data, &launch.bootstrap) {
            (Some(id), _) => id,
            (None, Start::Found { token }) => self.found(&launch.peer_url, token.as_str(), 1, launch.version),
            (None, Start::Join { members }) => {
                self.join(node, &launch, members, wires).ok_or(EtcdDeath::JoinRefused)?
            }
            (None, Start::Resume) => return Err(EtcdDeath::JoinRefused),
        };
        let wal = self.wal(id);
        if let Some(what) = wal.damage {
            return Err(EtcdDeath::Damaged { what });
        }
        if wal.storage.unwrap_or(0).max(self.logs[wal.committed].version.minor) > launch.version.minor {
            return Err(EtcdDeath::NewerData);
        }
        if wal.roster.removed.contains(&wal.member) {
            return Err(EtcdDeath::Removed);
        }
        let (member, is_alone) = (wal.member, wal.roster.voters().eq([wal.member]));
        let patience_ends = if is_alone { now } else { now + self.rng.u64(100..=self.election_timeout) };
        let Launch { name, version, private, .. } = launch;
        self.processes.push(Process {
            node,
            wal: id,
            member,
            name,
            version,
            private,
            frozen: false,
            ready: false,
            leader: None,
            patience_ends,
            matched: None,
            caught_up_at: None,
            current: false,
            connections: Vec::new(),
        });
        self.rewire();
        Ok(id)
    }

    /// The same URL and token give the same IDs every time.
    pub fn found(&mut self, peer_url: &str, token: &str, revision: i64, version: EtcdVersion) -> WalId {
        let member = MemberId(id_from((peer_url, token)));
        let roster = Roster::default().with(unstarted(member, peer_url, false));
        let first = self.logs.begin(roster.clone(), revision, ClusterVersion::of(version));
        self.keep(Wal { term: 1, last: first, committed: first, ..blank(ClusterId(id_from(member)), member, roster) })
    }

    /// A joiner takes the ID that the cluster has for its URL, even if that ID has had other data.
    fn join(
        &mut self,
        node: Node,
        launch: &Launch,
        told: &[(String, String)],
        wires: &mut impl Wires,
    ) -> Option<WalId> {
        let mut others =
            told.iter().filter(|(_, url)| *url != launch.peer_url).filter_map(|(_, url)| Host::of_url(url));
        let peer = others.find_map(|host| {
            let to = wires.route(node, &host).filter(|to| !wires.is_frozen(*to))?;
            self.on(to).filter(|_| wires.peers_shake_hands(node, to, &host))
        })?;
        let Wal { cluster, roster, committed, .. } = self.wal(peer.wal);
        let is_told = |member: &Member| told.iter().any(|(_, url)| *url == member.peer_url);
        if told.len() != roster.members.len() || !roster.members.iter().all(is_told) {
            return None;
        }
        if !self.logs[*committed].version.admits(launch.version) {
            return None;
        }
        let member = roster.members.iter().find(|member| member.peer_url == launch.peer_url)?.id;
        Some(self.keep(blank(*cluster, member, roster.clone())))
    }
}

fn blank(cluster: ClusterId, member: MemberId, roster: Roster) -> Wal {
    let empty = EntryId::EMPTY;
    Wal {
        cluster,
        member,
        term: 0,
        last: empty,
        committed: empty,
        roster,
        damage: None,
        tainted: false,
        cut_short: false,
        storage: None,
        unused_bytes: 0,
    }
}

pub(super) fn unstarted(id: MemberId, peer_url: &str, learner: bool) -> Member {
    let host = Host::of_url(peer_url).unwrap_or_else(|| peer_url.into());
    Member { id, name: String::new(), peer_url: peer_url.to_owned(), host, learner }
}
