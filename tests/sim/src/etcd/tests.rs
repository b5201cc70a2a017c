//! The model must be as unforgiving as etcd, or the simulation proves nothing.

use berth_core::step::Start;

use super::*;
use crate::clock::SECOND;

/// Node N is the host `nN`, and all reach each other.
struct Open;

impl Wires for Open {
    fn route(&mut self, _: Node, host: &Host) -> Option<Node> {
        host.as_str()[1..].parse().ok()
    }

    fn peers_shake_hands(&self, _: Node, _: Node, _: &Host) -> bool {
        true
    }

    fn is_frozen(&self, _: Node) -> bool {
        false
    }
}

struct Bench {
    etcd: Etcd,
    now: Millis,
    wals: Vec<WalId>,
    /// What the next member starts as.
    minor: u32,
}

fn url(node: Node) -> String {
    format!("https://n{node}:2380")
}

fn join(count: usize) -> Start {
    Start::Join { members: (0..count).map(|node| (node.to_string(), url(node))).collect() }
}

impl Bench {
    fn of(count: usize) -> Self {
        let mut bench = Self { etcd: Etcd::new(SECOND, 0, Rng::with_seed(1)), now: 0, wals: Vec::new(), minor: 5 };
        let first = bench.start(0, None, Start::Found { token: "token".into() }).unwrap();
        bench.wals.push(first);
        for node in 1..count {
            assert!(matches!(bench.call(0, Call::AddLearner(&url(node))), Reply::Committed(_)));
            let wal = bench.start(node, None, join(node + 1)).unwrap();
            bench.wals.push(wal);
            assert!(matches!(bench.call(0, Call::Promote(bench.member(node))), Reply::Committed(_)));
        }
        bench
    }

    fn member(&self, node: Node) -> MemberId {
        self.etcd.wal(self.wals[node]).member
    }

    fn start(&mut self, node: Node, data: Option<WalId>, bootstrap: Start) -> Result<WalId, EtcdDeath> {
        let version = EtcdVersion::new(3, self.minor, 30);
        let launch = Launch { name: node.to_string(), peer_url: url(node), bootstrap, version, private: false };
        let started = self.etcd.start(node, data, launch, self.now, &mut Open);
        for _ in 0..60 {
            self.etcd.settle(self.now, &mut Open);
            self.now += 100;
        }
        started
    }

    fn restart_as(&mut self, node: Node, minor: u32) -> Result<WalId, EtcdDeath> {
        self.minor = minor;
        self.etcd.kill(node);
        self.start(node, Some(self.wals[node]), Start::Resume)
    }

    /// The cluster's minor, once the members have looked at each other.
    fn monitor(&mut self) -> u32 {
        self.etcd.monitor_versions(|from, host| Open.route(from, host));
        self.etcd.settle(self.now, &mut Open);
        self.etcd.version(self.etcd.origin(self.wals[0])).minor
    }

    fn call(&mut self, node: Node, call: Call<'_>) -> Reply {
        self.etcd.settle(self.now, &mut Open);
        self.etcd.call(node, call, self.now, &mut Open)
    }
}

#[test]
fn a_blank_voter_dies_under_the_same_leader() {
    let mut bench = Bench::of(3);
    bench.etcd.kill(2);
    bench.start(2, None, join(3)).unwrap();
    assert_eq!(bench.etcd.news.last(), Some(&News::Died(2, EtcdDeath::LogBehind)));
}

#[test]
fn a_blank_voter_elects_a_member_that_lacks_an_acknowledged_write() {
    let mut bench = Bench::of(3);
    bench.etcd.kill(1);
    let Reply::Committed(write) = bench.call(0, Call::Write) else { panic!("two of three commit") };
    bench.etcd.kill(0);
    bench.etcd.kill(2);
    bench.start(1, Some(bench.wals[1]), Start::Resume).unwrap();
    assert_eq!(bench.etcd.status(1), None, "a member that restarts without quorum answers nothing");
    bench.start(2, None, join(3)).unwrap();
    let leader = bench.etcd.leaders().next().unwrap();
    assert!(!bench.etcd.logs.contains(bench.etcd.wal(leader.wal).last, write));
}

#[test]
fn the_same_token_founds_an_empty_twin() {
    let mut bench = Bench::of(1);
    bench.etcd.kill(0);
    let twin = bench.start(0, None, Start::Found { token: "token".into() }).unwrap();
    let (first, twin) = (bench.etcd.wal(bench.wals[0]), bench.etcd.wal(twin));
    assert_eq!((first.cluster, first.member), (twin.cluster, twin.member));
    assert_ne!(bench.etcd.logs[first.last].origin, bench.etcd.logs[twin.last].origin);
}

#[test]
fn with_one_of_three_down_only_that_one_can_be_removed() {
    let mut bench = Bench::of(3);
    bench.etcd.kill(2);
    assert_eq!(bench.call(0, Call::AddLearner(&url(3))), Reply::Refused("unhealthy cluster"));
    assert_eq!(bench.call(0, Call::Remove(bench.member(1))), Reply::Refused("unhealthy cluster"));
    assert!(matches!(bench.call(0, Call::Remove(bench.member(2))), Reply::Committed(_)));
    bench.start(2, Some(bench.wals[2]), Start::Resume).unwrap();
    assert_eq!(bench.etcd.news.last(), Some(&News::Died(2, EtcdDeath::Removed)));
}

#[test]
fn updating_a_learner_that_never_started_stops_a_sole_member() {
    let mut bench = Bench::of(1);
    bench.call(0, Call::AddLearner(&url(1)));
    assert_eq!(bench.call(0, Call::AddLearner(&url(2))), Reply::Refused("too many learner members in cluster"));
    let learner = bench.etcd.status(0).unwrap().members.unwrap()[1].id;
    assert!(matches!(bench.call(0, Call::Promote(learner)), Reply::Refused(_)));
    bench.call(0, Call::UpdatePeerUrl(learner, &url(2)));
    assert_eq!(bench.call(0, Call::Write), Reply::TimedOut);
}

#[test]
fn the_version_rises_once_every_listed_member_answers_on_the_new_minor() {
    let mut bench = Bench::of(3);
    (0..2).for_each(|node| drop(bench.restart_as(node, 6)));
    assert_eq!(bench.monitor(), 5);
    assert!(matches!(bench.call(0, Call::AddLearner(&url(3))), Reply::Committed(_)));
    bench.restart_as(2, 6).unwrap();
    assert_eq!(bench.monitor(), 5, "a learner that has not started counts");
    bench.start(3, None, join(4)).unwrap();
    assert_eq!(bench.monitor(), 6);
    assert_eq!(bench.restart_as(2, 5), Err(EtcdDeath::NewerData));
}

#[test]
fn a_downgrade_waits_for_the_storage_and_lets_nobody_join() {
    let mut bench = Bench::of(3);
    assert!(matches!(bench.call(0, Call::Downgrade(4)), Reply::Refused(_)));
    (0..3).for_each(|node| drop(bench.restart_as(node, 6)));
    assert_eq!([bench.monitor(), bench.monitor()], [6, 6]);
    assert!(matches!(bench.call(0, Call::Downgrade(5)), Reply::Committed(_)));
    assert_eq!(bench.restart_as(2, 5), Err(EtcdDeath::NewerData));
    bench.restart_as(2, 6).unwrap();
    assert_eq!(bench.monitor(), 5);
    bench.restart_as(2, 5).unwrap();
    assert!(matches!(bench.call(0, Call::AddLearner(&url(3))), Reply::Committed(_)));
    assert_eq!(bench.start(3, None, join(4)), Err(EtcdDeath::JoinRefused));
}
