//! A real kube-apiserver as the client.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::*;
use crate::api_server::{ApiServer, names};

/// A write that is under way when its member stops has no known outcome, so any client of etcd must repeat it. It
/// then finds the ConfigMap made, or makes it.
const WRITER: &str = r#"
for ((number = 0; ; number++)); do
    [[ -e stop ]] && exit
    for ((try = 1; ; try++)); do
        code=$("${api[@]}" -o reply -w '%{http_code}' "$maps" -d "{\"metadata\": {\"name\": \"map-$number\"}}")
        [[ $code == 201 || ($code == 409 && $try -gt 1) ]] && break
        ((try < 10)) || { cat reply; exit 1; }
        sleep 1
    done
    echo "map-$number" >>written
    sleep 0.1
done
"#;

#[test]
#[ignore = "long: tests/run --full"]
fn kube_apiserver_serves_writes_and_a_watch_through_a_roll() {
    let lab = setup().up();
    let (writer, before, mut server) = (lab.writer(), lab.wait_healthy(), ApiServer::start(&lab));
    let (start, read) = (|script: &str| server.start_script(script), |name: &str| server.read(name));

    let mut watch = start(r#"exec "${api[@]}" -fN "$maps?watch=1&timeoutSeconds=3600" >events"#);
    let mut maps = start(WRITER);
    let mut wait_for_more_maps = || {
        let so_far = read("written").lines().count();
        lab.wait_until("more ConfigMaps", || {
            assert!(maps.is_running(), "a write kept failing: {}", read("reply"));
            read("written").lines().count() >= so_far + 5
        });
    };
    wait_for_more_maps();
    let roll = lab.spawn(&["berth", "roll", "--yes"]);
    for replaced in 1..=before.berths.len() {
        let is_replaced = |old: &&BerthStatus| lab.holder(&old.name).is_some_and(|new| new != old.instance());
        lab.wait_until("the next new holder", || before.berths.iter().filter(is_replaced).count() >= replaced);
        wait_for_more_maps();
    }
    roll.wait().ok();
    wait_for_more_maps();
    fs::write(server.directory.path().join("stop"), "").unwrap();
    maps.wait().ok();

    // One watch, never opened again, has each of them once.
    let written: Vec<_> = read("written").lines().map(str::to_owned).collect();
    let mut seen = lab.wait_for("the watch to catch up", || {
        assert!(watch.is_running(), "the watch has ended: {}", read("server.log"));
        let events: Vec<Value> = read("events").lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        Some(names(events.iter().map(|event| &event["object"]))).filter(|seen| seen.len() >= written.len())
    });
    let listed: Value = serde_json::from_str(&start(r#""${api[@]}" -f "$maps""#).wait().ok()).unwrap();
    assert_eq!(BTreeSet::from_iter(names(listed["items"].as_array().unwrap())), BTreeSet::from_iter(written.clone()));
    // Those that were there when it opened come in any order.
    seen.sort_by_key(|name| written.iter().position(|other| other == name));
    assert_eq!(seen, written);
    server.assert_running();
    writer.finish();
}
