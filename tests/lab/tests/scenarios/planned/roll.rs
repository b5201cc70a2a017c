//! `berth roll`.

use super::witness::{Witness, assert_left_tidily};
use super::*;

/// An election may change who goes first, so the command's error is asked.
fn named_in<'a>(said: &str, status: &'a Status, followed_by: &str) -> &'a BerthStatus {
    let error = said.lines().find(|line| line.starts_with("error: ")).expect(said);
    status.berths.iter().find(|berth| error.contains(&format!("{}{followed_by}", berth.name))).expect(said)
}

#[test]
fn a_roll_replaces_every_instance_and_the_leaders_last() {
    let lab = setup().etcd("3.4").up();
    let began = jiff::Timestamp::now();
    let (writer, status, witness) = (lab.writer(), lab.wait_healthy(), Witness::from_now());
    lab.berth(&["roll", "--yes"]).ok();

    // The command returns only when the work is done.
    assert!(
        status.berths.iter().all(|berth| !still_holds(&lab, berth) && (0..2).any(|_| lab.serves(berth.endpoint())))
    );
    wait_handed_over(&lab, &status.berths);
    let order = witness.assert_took_turns(&lab);
    let before_the_roll = began..witness.outages(&lab)[0].began;
    let won = |it: &JournalEntry| before_the_roll.contains(&it.time) && it.message.contains(" became leader ");
    let has_led = |berth: &String| *berth == status.leader().name || lab.journal_of(berth).iter().any(won);
    assert!(order.len() == 3 && has_led(&order[2]), "{order:?}");
    status.berths.iter().for_each(|berth| assert_left_tidily(&lab, berth.instance()));
    writer.finish();
}

#[test]
fn a_roll_stops_at_the_first_instance_that_fails() {
    let lab = setup().up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let everyone = lab.bystanders_besides(&[]);
    // Only now, since the same key limits a boot.
    for berth in &status.berths {
        let script = r#"echo 'signal.failure_after = "8s"' >/etc/berth/config.d/90-roll.toml; systemctl restart berth"#;
        lab.on(&berth.name, script).ok();
    }
    lab.berth(&["status", "--wait", "100s"]).ok();

    lab.define_image(DEFAULT_IMAGE, Image { never_boots: true, ..Image::default() });
    let said = lab.berth(&["roll", "--yes"]).failed();
    let first = named_in(&said, &status, " was not replaced within 8s");
    lab.assert_untouched(&everyone);

    let unconcerned = lab.bystanders_besides(&[&first.name]);
    lab.define_image(DEFAULT_IMAGE, Image::default());
    lab.order(Order::TerminateInGroup(vec![wait_for_successor(&lab, first).id]));
    wait_handed_over(&lab, [first]);
    let others = || status.berths.iter().filter(|berth| berth.name != first.name);
    lab.holds_for(A_WHILE, "the roll is over", || others().all(|it| lab.instance(it.instance()).is_in_service()));
    lab.assert_untouched(&unconcerned);
    writer.finish();
}

#[test]
fn a_roll_stops_at_once_when_a_successor_cannot_succeed() {
    let lab = setup().up();
    let (writer, status) = (lab.writer(), lab.wait_healthy());
    let everyone = lab.bystanders_besides(&[]);
    let bad_config = "etcd.extra_flags = ['--no-such-flag=1']";
    lab.define_image(DEFAULT_IMAGE, Image::default().with_file("/etc/berth/config.d/90-bad.toml", bad_config));

    let said = lab.berth(&["roll", "--yes"]).failed();
    let first = named_in(&said, &status, "'s new holder");
    assert!(said.contains("no-such-flag"), "{said}");
    assert!(lab.berth(&["roll", "--yes"]).failed().contains("needs a healthy cluster"));

    lab.on(&first.name, "rm /etc/berth/config.d/90-bad.toml; systemctl restart berth").ok();
    wait_handed_over(&lab, [first]);
    lab.assert_untouched(&everyone.besides(&first.name));
    writer.finish();
}
