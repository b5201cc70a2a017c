//! Proving the backups, in the cluster and away from it (R18).

use super::*;
use crate::planned::wait_handed_over;
use crate::planned::witness::assert_left_tidily;

const PLACE: &str = "/var/lib/berth/volume/proof";
const PROVEN: &str = "the backups are proven to revision";

/// Stops a scratch etcd in its tracks, and prints its PID, user, priorities and limits.
const FREEZE: &str = r#"
describe() {
    echo "$1 $(ps -o user:20=,ni= -p "$1") $(ionice -p "$1") $(cat /proc/"$1"/oom_score_adj)"
    grep 'Max data size' /proc/"$1"/limits
}
until pid=$(pgrep -f -- '[-]-name=scratch') && kill -STOP "$pid" && sleep 0.3 && said=$(describe "$pid"); do
    ((SECONDS < 15)) || exit 1
    sleep 0.02
done
echo $said
"#;

fn backup_status(lab: &Lab) -> Value {
    lab.status().json["backup"].take()
}

/// The job moves whenever a follower misses a probe.
fn freeze_a_proof(lab: &Lab) -> (BerthStatus, String) {
    lab.wait_for("a proof to freeze, on a member that has finished one", || {
        let status = lab.status();
        let prover = status.find(status.json["backup"]["prover"].as_str()?)?.clone();
        let has_proven = !said(lab, prover.instance(), PROVEN).is_empty();
        let frozen = has_proven.then(|| lab.on(prover.instance(), FREEZE)).filter(Output::succeeded)?;
        Some((prover, frozen.ok()))
    })
}

#[test]
fn one_follower_proves_on_schedule_within_limits_and_holds_up_no_leave() {
    let lab = setup().set("backup.proof_interval", "2s").set("backup.proof_memory", "300MiB").up();
    let writer = lab.writer();
    writer.wait_for_more(20);
    let compacted = revision(&lab);
    lab.wait_until("the compaction", || {
        let said = lab.etcdctl(&["compact", &compacted.to_string()]);
        said.succeeded() || said.stderr.contains("has been compacted")
    });

    let has_caught_up = |status: &Status| status.json["backup"]["last_proof"]["revision"].as_i64() > Some(compacted);
    lab.wait_status("a proof by hash beyond the compaction, from the follower whose job it is", |status| {
        let prover = status.json["backup"]["prover"].as_str().and_then(|berth| status.find(berth));
        let note = lab.catalog().proofs().last().and_then(|name| lab.object(&format!("lab/backups/{name}")));
        let note: Value = note.map_or(Value::Null, |text| serde_json::from_str(&text).unwrap());
        let is_author = |it: &BerthStatus| it.role == Some(Role::Follower) && note["by"] == it.name;
        has_caught_up(status) && note["comparison"] == "hash" && prover.is_some_and(is_author)
    });
    lab.wait_until("the page to show the proof", || lab.berth(&["status"]).stdout.contains(" ago, to revision "));

    let (prover, frozen) = freeze_a_proof(&lab);
    let (pid, standing) = frozen.split_once(' ').unwrap();
    assert_eq!(standing, "berth-etcd 19 best-effort: prio 7 1000 Max data size 314572800 314572800 bytes");
    let leave_trace = format!("mkdir -p {PLACE}; touch {PLACE}/trace");
    lab.on(prover.instance(), &format!("{leave_trace}; kill -9 $(systemctl show -P MainPID berth)")).ok();
    let is_gone = format!("[ ! -e /proc/{pid} ] && [ ! -e {PLACE}/trace ]");
    lab.wait_until("the crash's remains to go", || lab.on(prover.instance(), &is_gone).succeeded());

    lab.wait_status("a proof under way", |status| status.json["backup"]["proving"] == true);
    let (prover, _) = freeze_a_proof(&lab);
    lab.order(Order::TerminateInGroup(vec![prover.instance().into()]));
    wait_handed_over(&lab, [&prover]);
    assert_left_tidily(&lab, prover.instance());
    assert!(said(&lab, prover.instance(), "it is in use").is_empty());
    assert!(said_anywhere(&lab, "failed their proof").is_empty());
    writer.finish();
}

#[test]
fn a_proof_is_skipped_without_room_finds_a_flipped_byte_and_needs_no_cluster() {
    let lab = setup().members(1).up();
    let (verify, locally) = (["backup", "verify"], "berth backup verify --local");
    let notice = |code: &str| {
        let shows = |status: &Status| status.json["backup"]["notices"][0]["code"].as_str().unwrap_or("") == code;
        lab.wait_status(&format!("a healthy cluster with the notice {code:?}"), |it| it.is_healthy() && shows(it));
    };
    lab.etcdctl(&["put", "key", "value"]).ok();
    assert!(lab.berth(&["backup", "now"]).ok().starts_with("Took a full snapshot at revision 2"));
    assert_eq!(backup_status(&lab)["last_proof"], Value::Null);

    let fill = "cd /var/lib/berth/volume; fallocate -l $(($(df -B1 --output=avail . | tail -1) - 200000000)) filler";
    lab.on("etcd-0", fill).ok();
    let refusal = lab.berth(&verify).failed();
    assert!(refusal.contains("was skipped: with room for etcd to grow, it needs"), "{refusal}");
    notice("proof_skipped");
    lab.on("etcd-0", &format!("[ ! -e {PLACE} ]; rm /var/lib/berth/volume/filler")).ok();

    let known = snapshots(&lab);
    let key = format!("lab/backups/{}", known.last().unwrap());
    let mut bytes = lab.objects(BUCKET, &key).remove(&key).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    lab.put_object(&key, &bytes);
    for refusal in [lab.sh(locally).failed(), lab.berth(&verify).failed()] {
        let cause = format!("the backups failed their proof: cannot use {}: it is damaged", known.last().unwrap());
        assert!(refusal.contains(&cause), "{refusal}");
    }
    notice("proof_failed");
    wait_for_snapshot(&lab, &known);
    assert!(lab.berth(&verify).ok().starts_with("Proved the backups to revision 2"));
    notice("backup_damaged");
    assert_eq!(lab.catalog().damaged(), [known.last().unwrap().blob()]);

    lab.etcdctl(&["put", "key", "later"]).ok();
    wait_saved(&lab);
    power_off_unreplaced(&lab, &["etcd-0"]);
    lab.object_keys().iter().filter(|key| !key.contains("/backups/")).for_each(|key| lab.delete_object(key));
    assert!(lab.sh(locally).ok().starts_with("Proved the backups to revision 3, with 1 key, in "));
    let status = "etcdutl snapshot status $FILE -w json | grep -o '.revision.:[0-9]*'";
    let said = lab.in_export("", "", &format!("{status}; restored get key"));
    assert_eq!(said, "\"revision\":3\nkey\nlater");
}
