//! A restore under a real kube-apiserver, which is not restarted.

use jiff::Timestamp;
use serde_json::Value;

use super::*;
use crate::api_server::{ApiServer, names};

const CREATE: &str = r#"
"${api[@]}" -f "$namespaces" -d '{"metadata": {"name": "shop"}}'
for name in prices stock; do
    "${api[@]}" -f "$namespaces/shop/configmaps" -d '{"metadata": {"name": "'$name'"}, "data": {"of": "'$name'"}}'
done"#;

#[test]
fn deleted_config_maps_come_back_and_an_open_watch_is_made_to_relist() {
    let lab = setup().members(1).up();
    let (before, mut server) = (lab.wait_healthy(), ApiServer::start(&lab));
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let list = |query: &str| server.start_script(&format!(r#""${{api[@]}}" -f "$namespaces/shop/configmaps{query}""#));
    server.start_script(CREATE).wait().ok();
    let created = json(&list("").wait().ok());
    assert_eq!(names(created["items"].as_array().unwrap()), ["prices", "stock"]);
    let version: i64 = created["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
    lab.wait_for_backup(version);

    let time = Timestamp::now().to_string();
    let watch_from = |version: &str, file: &str| {
        let url = format!("$namespaces/shop/configmaps?watch=1&timeoutSeconds=3600&resourceVersion={version}");
        server.start_script(&format!(r#"exec "${{api[@]}}" -N "{url}" >{file}"#))
    };
    let watch = watch_from(&version.to_string(), "events");
    server.start_script(r#""${api[@]}" -f -X DELETE "$namespaces/shop/configmaps""#).wait().ok();
    lab.wait_until("the watch to see both go", || server.read("events").matches("DELETED").count() == 2);
    assert_eq!(json(&list("").wait().ok())["items"], json("[]"));

    restore(&lab, &["--to-time", &time]).ok();
    wait_reborn(&lab, &before, 2);
    // The server ends the watch. A client resumes from the last event, and only a 410 makes it list again.
    watch.wait().ok();
    let last = server.read("events").lines().map(json).rfind(|event| event["type"] == "DELETED").unwrap();
    lab.wait_until("the resumed watch to be refused", || {
        watch_from(last["object"]["metadata"]["resourceVersion"].as_str().unwrap(), "resumed").wait();
        server.read("resumed").replace(' ', "").contains(r#""code":410"#)
    });
    // From etcd, and from the server's cache.
    for query in ["", "?resourceVersion=0"] {
        let listed = lab.wait_for("a list", || Some(list(query).wait()).filter(Output::succeeded));
        assert_eq!(json(&listed.ok())["items"], created["items"]);
    }
    server.assert_running();
}
