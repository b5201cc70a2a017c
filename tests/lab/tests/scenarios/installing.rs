//! How the agent and etcd get onto an instance. Every other scenario has both in its image.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_core::software::{Digest, agent_key, etcd_key};
use berth_lab::harness::*;
use berth_lab::spec::LabSpec;
use tempfile::TempDir;

use crate::checks::*;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Not under /tmp, which may be a small tmpfs.
fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn agent() -> PathBuf {
    lab_binary().with_file_name("berth")
}

fn digest_of(file: &Path) -> Digest {
    run(Command::new("sha256sum").arg(file))[..64].parse().unwrap()
}

fn upload(lab: &Lab, key: &str, file: &Path) {
    lab.order(Order::PutFile(format!("{CLUSTER}/{key}"), file.into()));
}

fn stock_image() -> Image {
    Image { without_agent: true, without_etcd: true, ..Image::default() }
}

/// Waits for the creation to fail by a signal, and returns the instance that sent it and the reason that it left.
#[track_caller]
fn failure(lab: &Lab) -> (String, String) {
    let stack = lab.wait_for_stack();
    assert_eq!(stack.status, "CREATE_FAILED");
    let signal = stack.signals.iter().find(|signal| !signal.success && signal.refusal.is_none()).unwrap();
    let left = lab.object(&format!("{CLUSTER}/failures/{}.json", signal.unique_id)).unwrap();
    let left: serde_json::Value = serde_json::from_str(&left).unwrap();
    (signal.unique_id.clone(), left["reason"].as_str().unwrap().into())
}

#[test]
fn a_stock_image_gets_both_from_the_bucket_and_a_baked_replacement_needs_no_s3() {
    let (folder, shelf) = (scratch(), LabSpec::default().cloud.etcd_dir);
    let version = berth_lab::kernel::shelf::EtcdShelf(shelf.clone()).newest("3.5").unwrap();
    let archive = folder.path().join("etcd.tar.gz");
    run(Command::new("tar")
        .args(["-I", "gzip -1"])
        .arg("-chf")
        .arg(&archive)
        .arg("-C")
        .arg(shelf)
        .arg(version.clone() + "/etcd"));
    let (of_agent, of_etcd) = (digest_of(&agent()), digest_of(&archive));

    let setup = Setup::new().members(1).parameter("AgentSha256", &of_agent.to_string());
    let lab = setup.parameter("EtcdVersion", &version).parameter("EtcdSha256", &of_etcd.to_string()).empty();
    lab.define_image(DEFAULT_IMAGE, stock_image());
    upload(&lab, &agent_key(&of_agent), &agent());
    upload(&lab, &etcd_key(version.parse().unwrap(), &of_etcd), &archive);
    lab.create_stack();
    assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");
    let before = lab.wait_healthy().leader().clone();
    wait_said(&lab, "fetched etcd");
    assert_eq!(said(&lab, before.instance(), &format!("fetched etcd {version} from s3://")).len(), 1);
    lab.etcdctl(&["put", "greeting", "hello"]).ok();

    lab.define_image(DEFAULT_IMAGE, Image { without_etcd: true, ..Image::default() });
    lab.fault(FaultKind::ApiDown, &["s3"]);
    lab.fault(FaultKind::PowerOff, &["etcd-0"]);
    let successor = lab.wait_for_new_holder("etcd-0", before.instance());
    lab.wait_until("the member to serve with S3 down", || lab.serves(before.endpoint()));
    assert!(said(&lab, &successor, "fetched etcd").is_empty());
    lab.heal();
    assert_eq!(lab.wait_replaced(&before).member_id, before.member_id);
    assert_eq!(lab.etcdctl(&["get", "--print-value-only", "greeting"]).ok(), "hello");
}

#[test]
fn an_agent_that_is_missing_or_altered_fails_the_stack_and_is_installed_once_it_is_right() {
    let digest = digest_of(&agent());
    let lab = Setup::new().members(1).parameter("AgentSha256", &digest.to_string()).empty();
    lab.define_image(DEFAULT_IMAGE, Image { without_agent: true, ..Image::default() });
    lab.create_stack();
    let (instance, reason) = failure(&lab);
    assert!(reason.contains(&format!("{}: Not Found", agent_key(&digest))), "{reason}");

    lab.order(Order::PutObject(format!("{CLUSTER}/{}", agent_key(&digest)), Some("#!/bin/sh\ntouch /ran".into())));
    lab.wait_for_log(&instance, "its SHA-256 differs");
    lab.on(&instance, "test ! -e /usr/bin/berth -a ! -e /ran").ok();

    upload(&lab, &agent_key(&digest), &agent());
    assert_eq!(lab.wait_healthy().leader().instance(), instance);
}

#[test]
fn an_image_without_the_agent_fails_a_pool_through_its_handle() {
    let lab = Setup::new().pool().empty();
    lab.define_image(DEFAULT_IMAGE, stock_image());
    lab.create_stack();
    assert!(failure(&lab).1.contains("the image has no agent; set AgentSha256"));
    assert!(lab.stack().failure.unwrap().contains("the image has no agent"));
    assert!(!lab.journal().iter().any(|line| line.message.to_lowercase().contains("signature=")));
}

#[test]
fn user_data_that_fails_in_a_roll_fails_its_group_and_takes_no_member_down() {
    let lab = Setup::new().members(1).up();
    let holder = lab.holder("etcd-0").unwrap();
    // The journal then has all of the founding.
    lab.wait_for_log(&holder, "signal SUCCESS");
    let stops_to_found = said(&lab, &holder, "done: stop etcd").len();
    lab.update_stack(&[("ExtraUserData", "false\ntouch /went-on")]);
    let is_it = |signal: &SignalView| signal.resource == "Group0" && signal.refusal.is_none();
    let signal = lab.wait_for("a signal to the group", || lab.stack().signals.into_iter().find(is_it));
    assert!(!signal.success, "{signal:?}");
    lab.wait_for_log(&signal.unique_id, "FAILURE: ExtraUserData failed");
    assert_eq!(lab.wait_for_stack().status, "UPDATE_ROLLBACK_COMPLETE");
    assert!(said(&lab, &signal.unique_id, "berth agent started").is_empty());
    // It stopped only for the successor that the rollback brought.
    let successor = lab.wait_for_new_holder("etcd-0", &holder);
    let arrived = lab.wait_for_log(&successor, "berth agent started").time;
    let stops = lab.wait_for("it to stop etcd", || {
        Some(said(&lab, &holder, "done: stop etcd")).filter(|stops| stops.len() > stops_to_found)
    });
    assert!(stops[stops_to_found].time >= arrived);
}

#[test]
fn an_etcd_that_does_not_match_fails_the_stack_and_formats_nothing() {
    let (wanted, version) = (Digest::of(b"right"), "3.5.30");
    let setup = Setup::new().members(1).parameter("EtcdVersion", version);
    let lab = setup.parameter("EtcdSha256", &wanted.to_string()).empty();
    let key = etcd_key(version.parse().unwrap(), &wanted);
    lab.order(Order::PutObject(format!("{CLUSTER}/{key}"), Some("wrong".into())));
    lab.create_stack();
    let (instance, reason) = failure(&lab);
    assert!(reason.contains(&format!("{key} has the SHA-256 {}, not {wanted}", Digest::of(b"wrong"))), "{reason}");
    // The image's own etcd is no substitute.
    assert_eq!(wait_for_reason(&lab, &instance, "etcd_unfetched"), reason);
    assert!(said(&lab, &instance, "format").is_empty());
}

#[test]
fn real_cloud_init_installs_the_package() {
    let folder = scratch();
    let deb = run(Command::new(format!("{CHECKOUT}/packaging/build")).arg(agent()).arg(folder.path()).arg("deb"));
    let inside = format!("/opt/packages/{}", deb.rsplit('/').next().unwrap());
    let mounts = vec![(folder.path().into(), "/opt/packages".into())];
    let lab = Setup::new().members(1).parameter("ExtraUserData", &format!("dpkg --install {inside}")).empty();
    let image = Image { without_agent: true, cloud_init: true, mounts, ..Image::default() };
    // The root is an overlay on this machine's, and a trigger would index all of that machine's manuals.
    lab.define_image(DEFAULT_IMAGE, image.with_file("/etc/dpkg/dpkg.cfg.d/lab", "no-triggers\n"));
    lab.create_stack();
    assert_eq!(lab.wait_for_stack().status, "CREATE_COMPLETE");
    let holder = lab.wait_healthy().leader().instance().to_owned();
    let writer = lab.writer();
    let assert_booted_cleanly = |instance: &str| {
        lab.wait_for_boot(instance);
        let result = lab.on(instance, "cat /run/cloud-init/result.json; dpkg --search /usr/bin/berth").ok();
        assert!(
            ["DataSourceNoCloud", "\"errors\": []", "berth: /usr"].iter().all(|it| result.contains(it)),
            "{result}"
        );
    };
    assert_booted_cleanly(&holder);

    // The cloud-config for instances outside a stack. This one finds its berth held.
    let config = BASE64_STANDARD.encode(format!("cluster = '{CLUSTER}'\nbucket = '{BUCKET}'"));
    let user_data = std::fs::read_to_string(format!("{CHECKOUT}/cloud-init/package.yaml")).unwrap();
    let user_data = user_data.replace("${ConfigBase64}", &config).replace("${PackageUrl}", &format!("file://{inside}"));
    let spare = lab.launch_in("a", &user_data.replace("${PackageSha256}", &digest_of(Path::new(&deb)).to_string()));
    wait_for_reason(&lab, &spare, "spare");
    assert_booted_cleanly(&spare);

    // An upgrade restarts the agent, a removal stops it, and neither touches etcd.
    let (agent, etcd) = (lab.pid_of(&holder, "berth").unwrap(), etcd_pids(&lab, &[&holder]));
    lab.on(&holder, &format!("dpkg --install {inside}")).ok();
    assert_ne!(lab.pid_of(&holder, "berth").unwrap(), agent);
    lab.on(&holder, "dpkg --remove berth; test ! -L /etc/systemd/system/multi-user.target.wants/berth.service").ok();
    assert_eq!((lab.pid_of(&holder, "berth"), etcd_pids(&lab, &[&holder])), (None, etcd));
    writer.finish();
}
