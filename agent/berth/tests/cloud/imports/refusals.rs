//! What is refused, with nothing uploaded and nothing filed.

use berth_core::etcd::EtcdVersion;
use berth_core::model::{Stored, Unknown};
use berth_core::record::{Adoption, Record, Versions};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::*;

#[tokio::test]
async fn a_bad_source_is_refused_here_and_in_s3() {
    let rig = Rig::new(Fake::healthy().await);
    let (snapshot, base) = (&rig.snapshot, rig.revision);
    rig.lay_file("text", b"secret");
    rig.lay_file("short.gz", &gzip(snapshot)[..500]);
    rig.lay("etcd/", kops("main/", 1, snapshot).into_iter().chain(kops("events/", 1, snapshot)));
    rig.lay("gap/", rig.chain().into_iter().filter(|(name, _)| !name.contains(&delta_name(&(base + 1..=base + 2)))));
    for (name, cause) in [
        ("text", "text: it is not an etcd snapshot"),
        ("short.gz", "it is cut short"),
        ("etcd", "more than one cluster; name one of these in it: events/, main/"),
        ("gap", &format!("the last that can be reached is {base}; `--to-revision {base}`")),
        ("missing", "o such "),
    ] {
        for source in rig.both(name) {
            rig.restore(&source).await.says(1, cause);
        }
    }
    rig.restore("s3://nobodys/key").await.says(1, "NoSuchBucket");
    rig.restore("s3://").await.says(2, "names no bucket");
    rig.restore("gs://theirs/etcd").await.says(2, "only s3://");
    rig.restore("file --to-time @1772373900").await.says(2, "cannot be used with");
    assert_eq!(rig.writes(), 0);
}

#[tokio::test]
async fn data_of_a_newer_etcd_and_a_cluster_with_another_tools_members_are_refused() {
    let rig = Rig::new(Fake::healthy().await);
    let (record, source) = (rig.fake.record(), &rig.both("file")[0]);
    rig.lay_file("file", &rig.snapshot);
    let etcd = Some(Versions::new(EtcdVersion::new(3, 4, 42)));
    rig.fake.put("lab/record.json", Record { etcd, ..record.clone() }.encode());
    rig.restore(source).await.says(1, "it is data of etcd 3.5, and the cluster has the older 3.4.42");

    let at = jiff::Timestamp::now();
    let adoption = Some(Adoption { by: "a test".into(), at, members: Vec::new(), unknown: Unknown::new() });
    rig.fake.put("lab/record.json", Record { adoption, ..record }.encode());
    // Neither a missing file nor the lack of backups is come to.
    for command in ["restore --from missing", "restore", "recover"] {
        rig.fake.berth(&format!("{command} --confirm lab")).await.says(1, "run `berth migrate finish` first");
    }
    assert_eq!(rig.writes(), 0);
}

#[tokio::test]
async fn a_file_that_would_fill_the_disk_is_refused_with_the_way_out() {
    let (rig, small) = (Rig::new(Fake::healthy().await), tempfile::tempdir().unwrap());
    rig.lay_file("large.gz", &gzip(&[&rig.snapshot[..], &vec![0; 2 << 20]].concat()));
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(["restore", "--dry-run", "--cluster", NAME, "--bucket", NAME, "--from"]).arg(rig.path("large.gz"));
    let place = std::ffi::CString::new(small.path().to_str().unwrap()).unwrap();
    let mount_small = move || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
        Ok(mount(Some("tmpfs"), &*place, Some("tmpfs"), MsFlags::empty(), Some("size=34m"))?)
    };
    // SAFETY: between fork and exec it makes three system calls, and allocates nothing.
    let output = unsafe { command.pre_exec(mount_small) }.env("TMPDIR", small.path()).output().await.unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains("has 34MiB free") && said.contains("TMPDIR"), "{said}");
}
