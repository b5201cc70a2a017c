//! Upgrading by the stack, and a stack that goes back at any moment.

use super::*;
use crate::deploy::deploy;

const OTHER_IMAGE: &str = "ami-00000000000000002";

#[track_caller]
fn update(lab: &Lab, parameters: &[(&str, &str)]) -> StackView {
    lab.update_stack(parameters);
    lab.wait_for_stack()
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_stack_that_is_reverted_during_the_soak_takes_its_members_back() {
    let lab = setup().up();
    let (clients, before) = (Clients::start(&lab), wait_settled(&lab, OLD));
    assert_says(&deploy(&lab, &["--etcd-version", NEW]).ok(), &["The rehearsal passed", "soaking"]);
    assert_eq!(lab.stack().status, "UPDATE_COMPLETE");
    wait_soaking(&lab);

    assert_eq!(update(&lab, &[("EtcdVersion", ""), ("EtcdSha256", "")]).status, "UPDATE_COMPLETE");
    wait_settled(&lab, OLD);
    assert_back_whole(&lab, &before);
    clients.finish(&lab, 0);
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_stack_that_is_reverted_after_the_last_member_leaves_them_on_what_the_data_needs() {
    let lab = setup().set("upgrade.soak", "1s").parameter("EtcdVersion", &release(OLD)).up();
    let (clients, before) = (Clients::start(&lab), wait_settled(&lab, OLD));
    lab.define_image(OTHER_IMAGE, Image { etcd: Some(NEW.to_owned()), ..Image::default() });
    assert_eq!(update(&lab, &[("ImageId", OTHER_IMAGE), ("EtcdVersion", &release(NEW))]).status, "UPDATE_COMPLETE");
    wait_settled(&lab, NEW);

    assert_eq!(update(&lab, &[("ImageId", DEFAULT_IMAGE), ("EtcdVersion", &release(OLD))]).status, "UPDATE_COMPLETE");
    let all_tell = |status: &Status| BERTHS.iter().all(|berth| shows(status, berth, "data_needs_newer"));
    assert_says(&lab.wait_status("the way back to be offered", all_tell).text, &["`berth upgrade rollback`"]);
    assert_back_whole(&lab, &before);

    // Neither the image nor the config has 3.5 now.
    let lost = before.berth("etcd-1");
    lab.fault(FaultKind::LoseVolume, &[&lost.name]);
    lab.wait_status("a new member", |now| now.is_healthy() && now.berth(&lost.name).member_id != lost.member_id);
    wait_settled(&lab, NEW);
    clients.finish(&lab, 0);
}

#[test]
#[ignore = "long: tests/run --full"]
fn a_member_that_fails_on_the_new_version_goes_back_and_so_does_its_stack() {
    let lab = setup().up();
    let (clients, before) = (Clients::start(&lab), wait_settled(&lab, OLD));
    let (version, others) = (release(NEW), lab.bystanders_besides(&["etcd-0"]));
    let faulty = format!(
        "#!/bin/sh\ncase \"$*\" in *--name=etcd-*) echo 'panic: only as a member' >&2; exit 2;; esac\n\
         exec /opt/etcd/{version}/etcd \"$@\"\n"
    );
    let tool = format!("#!/bin/sh\nexec /opt/etcd/{version}/etcdutl \"$@\"\n");
    let image = Image { without_etcd: true, ..Image::default() }.with_file("/usr/local/bin/etcd", &faulty);
    lab.define_image(OTHER_IMAGE, image.with_file("/usr/local/bin/etcdutl", &tool));

    let stack = update(&lab, &[("ImageId", OTHER_IMAGE), ("EtcdVersion", &version)]);
    assert_eq!(stack.status, "UPDATE_ROLLBACK_COMPLETE");
    assert_says(stack.failure.as_ref().unwrap(), &["Received FAILURE signal"]);
    assert_says(&wait_said(&lab, "signal FAILURE to the group")[0].message, &["has halted", "etcd-0's etcd ended"]);
    assert_eq!(wait_said(&lab, "has opened the proven backup").len(), 1);
    wait_settled(&lab, OLD);
    assert_back_whole(&lab, &before);
    lab.assert_untouched(&others);
    clients.finish(&lab, 0);
}
