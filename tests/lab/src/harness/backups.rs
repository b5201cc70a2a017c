//! What the backups give back. Real etcd judges it.

use serde_json::Value;

use super::Lab;

/// Starts an etcd on the client host from `$FILE`, and defines `restored` as its etcdctl.
const START_RESTORED: &str = r#"
programs=$(dirname "$(realpath "$(command -v etcdctl)")")
plain() { env -i ETCDCTL_API=3 "$programs/$@"; }
plain "$([ -e "$programs/etcdutl" ] && echo etcdutl || echo etcdctl)" snapshot restore "$FILE" --data-dir "$FILE.etcd" >/dev/null 2>&1
env -i "$programs/etcd" --data-dir "$FILE.etcd" --election-timeout 100 --heartbeat-interval 10 2>/dev/null &
trap 'kill -9 $!; rm -r "${FILE%/*}"' EXIT
restored() { plain etcdctl $LOGIN --command-timeout 1m --dial-timeout 1m "$@"; }
until (: </dev/tcp/127.0.0.1/2379) 2>/dev/null; do kill -0 $!; sleep 0.1; done
"#;

impl Lab {
    #[track_caller]
    pub fn wait_for_backup(&self, revision: i64) {
        self.wait_until(&format!("revision {revision} to be restorable"), || {
            self.catalog().newest().is_ok_and(|chain| chain.point.revision >= revision)
        });
    }

    /// Runs `script` beside an etcd that has been restored from `berth backup export FLAGS`. `login` is for its etcdctl.
    #[track_caller]
    pub fn in_export(&self, flags: &str, login: &str, script: &str) -> String {
        let export = format!("LOGIN='{login}' FILE=$(mktemp -d)/export.db; berth backup export $FILE {flags} >&2");
        self.sh(&format!("set -o pipefail; {export}{START_RESTORED}{script}")).ok()
    }

    /// Asserts that the export is at `revision`, with the keys, values, revisions, versions and leases that the cluster
    /// had then.
    #[track_caller]
    pub fn assert_exports(&self, flags: &str, revision: i64) {
        let digest = r#"get '' --prefix -w json | sed 's/^{"header":{[^}]*},//' | sha256sum"#;
        let script = format!(
            "restored get none -w json; restored {digest}; etcdctl --rev {revision} --command-timeout 1m {digest}"
        );
        let said = self.in_export(flags, "", &script);
        let [header, restored, live] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
        assert_eq!(serde_json::from_str::<Value>(header).unwrap_or_default()["header"]["revision"], revision);
        assert_eq!(restored, live);
    }
}
