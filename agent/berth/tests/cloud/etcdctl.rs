//! `berth etcdctl`, with a script in etcdctl's place. The lab's scenarios run the real one.

use std::path::Path;
use std::time::Duration;

use berth::pki::Authorities;
use berth_core::model::Stored;
use tempfile::TempDir;

use crate::fake::{Fake, NAME};
use crate::scene::{Ran, founded};

async fn with_cas() -> Fake {
    let fake = Fake::healthy().await;
    let authorities = Authorities::create(&NAME.parse().unwrap(), Duration::from_hours(99), jiff::Timestamp::now());
    fake.put("lab/pki/authorities.json", authorities.unwrap().encode());
    fake
}

async fn run(fake: &Fake, own_flags: &str, script: &str, flags: &str) -> Ran {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("etcdctl.sh");
    std::fs::write(&path, script).unwrap();
    fake.berth(&format!("etcdctl --program sh {own_flags}-- {} {flags}", path.display())).await
}

#[tokio::test]
async fn the_key_is_private_and_gone_afterwards_however_etcdctl_ends() {
    let fake = with_cas().await;
    let script = r#"echo "$ETCDCTL_KEY"; stat -c %a "${ETCDCTL_KEY%/*}" "$ETCDCTL_KEY"; echo "$ETCDCTL_ENDPOINTS $*"
        grep -l CERTIFICATE "$ETCDCTL_CACERT" "$ETCDCTL_CERT" | wc -l; echo trouble >&2; "#;
    for (end, code) in [("exit 7", 7), ("kill -TERM $PPID; exec sleep 100", 143)] {
        let ran = run(&fake, "", &format!("{script}{end}"), "--cluster").await;
        let (key, rest) = ran.out.split_once('\n').unwrap();
        let endpoints = "https://10.0.0.9:2379,https://10.0.1.9:2379,https://10.0.2.9:2379";
        assert_eq!((ran.code, rest, &*ran.err), (code, &*format!("700\n600\n{endpoints} --cluster\n2\n"), "trouble\n"));
        assert!(key.ends_with("/root.key") && !Path::new(key).parent().unwrap().exists(), "{key}");
    }
    assert_eq!(fake.count("PutObject"), 0);
}

#[tokio::test]
async fn nothing_is_set_that_a_flag_gives_or_that_the_cluster_does_without() {
    let (fake, script) = (Fake::healthy().await, r#"echo "[$ETCDCTL_ENDPOINTS] [$ETCDCTL_CERT]""#);
    run(&fake, "", script, "--endpoints=other:2379 --cert mine.crt").await.says(0, "[] []");
    fake.put("lab/record.json", String::from_utf8(founded().encode()).unwrap().replace("https:", "http:").into());
    run(&fake, "--berth etcd-1 ", script, "get").await.says(0, "[http://10.0.1.9:2379] []");
}

#[tokio::test]
async fn what_is_missing_is_named_with_the_way_out() {
    let fake = with_cas().await;
    fake.berth("etcdctl --program no-such-etcdctl get a").await.says(127, "name it with --program");
    fake.berth("etcdctl --program /dev/null get a").await.says(126, "cannot run /dev/null");
    fake.berth("etcdctl --berth etcd-5 get a").await.says(1, "etcd-5 has no member");
    fake.berth("etcdctl").await.says(2, "ARGUMENT");
    fake.put("lab/pki/authorities.json", b"{".to_vec());
    fake.berth("etcdctl get a").await.says(1, "give etcdctl --cacert, --cert and --key): cannot use the CAs");
}
