//! Probes and steps against real etcd.

#![cfg(test)]

mod rig;
mod scratch;
mod space;

use berth_core::model::{FaultKind, Host, MemberId};
use berth_core::observe::Probe;
use berth_core::step::{Done, EtcdStep};

use rig::{Authority, Rig, eventually, host, ip, with_etcd};

const BOTH: &[&str] = &["3.4.", "3.5."];
const NEWEST: &[&str] = &["3.5."];

#[test]
fn each_way_of_giving_no_status_has_its_name() {
    with_etcd(NEWEST, async |mut rig| {
        // A link with nobody on it swallows packets. The second address has no route at all.
        ip("link add void type veth peer name far");
        ip("address add 198.18.0.1/24 dev void");
        ip("link set void up");
        ip("link set far up");
        let absent: [Host; 2] = ["198.18.0.2".into(), "198.18.1.2".into()];
        assert_eq!(rig.members.peers(&absent).await.0, absent.map(|host| (host, Probe::Unreachable)).into());
        assert_eq!(rig.members.probe(None).await, Probe::Refused);

        rig.start(1, &[1], &[]);
        rig.serving(None).await;
        rig.freeze(1);
        assert_eq!(rig.members.probe(None).await, Probe::Mute);
        rig.kill(1);
        assert_eq!(rig.members.probe(None).await, Probe::Refused);
    });
}

#[test]
fn a_change_of_certificate_takes_effect_at_the_next_probe() {
    with_etcd(BOTH, async |mut rig| {
        rig.start(1, &[1], &[]);
        rig.serving(None).await;
        let good = rig.credentials.lock().unwrap().take().unwrap();
        assert_eq!(rig.members.probe(None).await, Probe::Mute);
        assert_eq!(rig.members.probe(Some(&host(2))).await, Probe::Refused);

        let distrusting = Authority::new().issue("root");
        let distrusted = berth::etcd::Credentials { ca: good.ca.clone(), ..distrusting.clone() };
        for credentials in [distrusting, distrusted] {
            *rig.credentials.lock().unwrap() = Some(credentials);
            let is_rejected = async || matches!(rig.members.probe(None).await, Probe::Rejected { .. }).then_some(());
            eventually("a rejection", is_rejected).await;
        }

        *rig.credentials.lock().unwrap() = Some(good);
        rig.serving(None).await;
    });
}

#[test]
fn a_member_joins_leads_and_leaves_and_no_step_minds_being_repeated() {
    with_etcd(BOTH, async |mut rig| {
        rig.start(1, &[1], &[]);
        let first = rig.serving(None).await;
        assert_eq!(first.leader, Some(first.id));

        let add = EtcdStep::AddLearner { via: None, peer_url: Rig::peer_url(2) };
        assert_eq!(rig.members.execute(add.clone()).await, Ok(Done::Plain));
        assert_eq!(rig.members.execute(add).await, Ok(Done::NothingToDo));
        let list = rig.serving(None).await.members.unwrap();
        let added = list.iter().find(|member| member.learner).unwrap();
        assert_eq!((&added.host, added.name.as_str()), (&host(2), ""));

        let (second, via) = (added.id, Some(host(2)));
        rig.start(2, &[1, 2], &["--initial-cluster-state=existing"]);
        let learner = eventually("the learner", async || rig.members.probe(via.as_ref()).await.status().cloned()).await;
        assert_eq!((learner.id, learner.learner, learner.members), (second, true, None));
        let refusal = rig.members.execute(EtcdStep::MoveLeader { via: None, to: second }).await.unwrap_err();
        assert_eq!(refusal.kind, FaultKind::Refused, "{refusal}");

        let promote = EtcdStep::Promote { via: None, member: second };
        assert_eq!(rig.until_accepted(&promote).await, Done::Plain);
        assert_eq!(rig.until_accepted(&promote).await, Done::NothingToDo);
        assert_eq!(rig.serving(via.as_ref()).await.cluster_id, first.cluster_id);

        let move_leader = EtcdStep::MoveLeader { via: None, to: second };
        assert_eq!(rig.members.execute(move_leader.clone()).await, Ok(Done::Plain));
        assert_eq!(rig.members.execute(move_leader).await.unwrap_err().kind, FaultKind::Refused);

        let remove = EtcdStep::Remove { via: via.clone(), member: first.id };
        assert_eq!(rig.until_accepted(&remove).await, Done::Plain);
        assert_eq!(rig.members.execute(remove).await, Ok(Done::NothingToDo));

        let update = EtcdStep::UpdatePeerUrl { via: via.clone(), member: second, peer_url: Rig::peer_url(3) };
        assert_eq!(rig.members.execute(update).await, Ok(Done::Plain));
        let list = rig.serving(via.as_ref()).await.members.unwrap();
        assert_eq!(list.iter().map(|member| (member.id, &member.host)).collect::<Vec<_>>(), [(second, &host(3))]);
    });
}

#[test]
fn hashes_agree_and_are_never_put_down_to_another_member() {
    with_etcd(BOTH, async |mut rig| {
        rig.start(2, &[2, 3], &[]);
        rig.start(3, &[2, 3], &[]);
        let ids = [rig.serving(Some(&host(2))).await.id, rig.serving(Some(&host(3))).await.id];
        assert!(rig.etcdctl(&["put", "key", "value"]));
        let hash =
            |ids: [MemberId; 2]| EtcdStep::Hash { members: vec![(ids[0], host(2)), (ids[1], host(3))], revision: 2 };

        let Ok(Done::Hashes(hashes)) = rig.members.execute(hash(ids)).await else { panic!("no hashes") };
        assert_eq!([hashes[0].member, hashes[1].member], ids);
        assert_eq!(hashes[0].hash, hashes[1].hash);
        assert_eq!(rig.members.execute(hash([ids[1], ids[0]])).await.unwrap_err().kind, FaultKind::Refused);
    });
}

#[test]
fn only_quorum_gives_a_member_list_even_when_auth_shuts_the_agent_out() {
    with_etcd(BOTH, async |rig| {
        let mut rig = rig.without_tls();
        let via = Some(host(2));
        rig.start(2, &[2, 3], &[]);
        rig.start(3, &[2, 3], &[]);
        rig.serving(via.as_ref()).await;
        enable_auth(&rig);
        let member = rig.serving(via.as_ref()).await.id;
        let refusal = rig.members.execute(EtcdStep::Remove { via: via.clone(), member }).await.unwrap_err();
        assert!(refusal.kind == FaultKind::Refused && refusal.detail.contains("named root"), "{refusal}");

        rig.kill(3);
        let leaderless = async || {
            let status = rig.members.probe(via.as_ref()).await.status().cloned()?;
            assert_eq!(status.members, None);
            status.leader.is_none().then_some(())
        };
        eventually("the leader go", leaderless).await;

        rig.kill(2);
        rig.start(2, &[2, 3], &[]);
        let listening = async || Some(rig.members.probe(via.as_ref()).await).filter(|probe| *probe != Probe::Refused);
        assert_eq!(eventually("the member listen", listening).await, Probe::Mute);
    });
}

#[test]
fn the_agent_works_with_auth_on_and_the_database_full() {
    with_etcd(BOTH, async |mut rig| {
        let via = Some(host(2));
        rig.start(2, &[2], &["--quota-backend-bytes=200000"]);
        rig.serving(via.as_ref()).await;
        enable_auth(&rig);
        let value = "x".repeat(100_000);
        eventually("the quota run out", async || (!rig.etcdctl(&["put", "key", &value])).then_some(())).await;
        assert!(!rig.etcdctl(&["put", "key", "small"]));

        rig.serving(via.as_ref()).await;
        let add = EtcdStep::AddLearner { via, peer_url: Rig::peer_url(3) };
        assert_eq!(rig.members.execute(add).await, Ok(Done::Plain));
    });
}

fn enable_auth(rig: &Rig) {
    for command in ["user add root:secret", "role add root", "user grant-role root root", "auth enable"] {
        assert!(rig.etcdctl(&command.split(' ').collect::<Vec<_>>()), "{command}");
    }
}
