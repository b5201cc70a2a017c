//! The history: how agents and commands write it, and what `berth events` makes of it.

use std::time::Duration;

use berth::bucket::Bucket;
use berth::events::{Event, Kind, Query, Recorder};
use berth_cloud::{CallFault, Failure, Service};
use jiff::Timestamp;
use serde_json::Value;

use crate::fake::{Fake, NAME};
use crate::scene::{berth, until};

const PATIENCE: Duration = Duration::from_secs(60);

async fn bucket() -> Bucket {
    Bucket::new(&berth::aws::load_sdk_config(None).await, NAME, "", &NAME.parse().unwrap())
}

fn hours_ago(hours: u64, kind: Kind, message: &str) -> Event {
    Event { time: Timestamp::now() - Duration::from_hours(hours), ..Event::new(kind, message) }
}

/// A second apart, and after any with a lower number.
fn numbered(number: i64) -> Event {
    Event { time: Timestamp::from_second(1_700_000_000 + number).unwrap(), ..Event::new(Kind::Etcd, number) }
}

async fn stored(bucket: &Bucket) -> Vec<String> {
    bucket.events(&Query::default()).await.unwrap().events.into_iter().map(|event| event.message).collect()
}

impl Fake {
    async fn history(&self, flags: &str) -> Value {
        let ran = self.berth(format!("events --json {flags}").trim_end()).await;
        assert_eq!(ran.code, 0, "{ran:#?}");
        serde_json::from_str(&ran.out).unwrap()
    }
}

fn column<'a>(history: &'a Value, field: &str) -> Vec<&'a str> {
    history["events"].as_array().unwrap().iter().map(|event| event[field].as_str().unwrap_or("-")).collect()
}

#[tokio::test]
async fn a_command_leaves_one_event_in_its_callers_name_if_it_changes_something() {
    let fake = Fake::healthy().await;
    fake.berth("events").await.says(0, "s3://lab/lab/ has no events");
    fake.berth("pause --for 2h --dry-run").await.says(0, "dry run");
    fake.fail(Service::S3, "PutObject", Failure::ReplyLost, 1);
    fake.berth("pause --for 2h").await.says(0, "Paused until");
    fake.berth("resume").await.says(0, "Resumed");
    fake.berth("resume").await.says(0, "not paused");
    fake.fail(Service::S3, "PutObject", Failure::Conflict, 2);
    fake.berth("member replace etcd-2 --yes --no-wait").await.says(0, "Filed");
    let (filer, caller) = (fake.record().request.unwrap().by, fake.caller());
    fake.assume("operator").await;
    fake.berth("request cancel --yes").await.says(0, "Cancelled");
    fake.act_as(caller);

    let history = fake.history("").await;
    assert_eq!(column(&history, "kind"), ["pause", "pause", "request", "request"]);
    assert_eq!(column(&history, "berth"), ["-", "-", "etcd-2", "etcd-2"]);
    let (messages, askers) = (column(&history, "message"), column(&history, "by"));
    assert_eq!(messages[1..3], ["resumed", "the replacement of etcd-2's member begins"]);
    assert!(filer.starts_with("arn:") && askers[..3] == [filer.as_str(); 3] && askers[3] != filer, "{askers:?}");
    assert!(messages[3].ends_with(&format!("stopped short: cancelled by {}", askers[3])), "{messages:?}");

    fake.assume("reader").await;
    fake.berth("events").await.says(0, &format!("resumed [asked by {filer}]"));
}

#[tokio::test]
async fn a_query_fetches_only_from_its_time_on_and_keeps_the_newest() {
    let (fake, bucket) = (Fake::start().await, bucket().await);
    for event in [
        hours_ago(1, Kind::Boot, "third").about(berth(0)),
        hours_ago(50, Kind::Fence, "first").about(berth(1)),
        hours_ago(0, Kind::Claim, "fourth").about(berth(1)),
        hours_ago(3, Kind::Boot, "second").about(berth(1)),
    ] {
        bucket.put_event(&event).await.unwrap();
    }
    assert_eq!(column(&fake.history("--since 2h").await, "message"), ["third", "fourth"]);
    assert_eq!(fake.count("GetObject"), 2);
    let yesterday = format!("--since {:.0}", Timestamp::now() - Duration::from_hours(24));
    for (flags, messages, has_older) in [
        ("", "first second third fourth", false),
        ("--since 5000y", "first second third fourth", false),
        (&yesterday, "second third fourth", false),
        ("--last 2", "third fourth", true),
        ("--kind boot,fence --berth etcd-1", "first second", false),
        ("--kind boot --last 2", "second third", false),
    ] {
        let history = fake.history(flags).await;
        let found = (column(&history, "message").join(" "), history["has_older"].as_bool().unwrap());
        assert_eq!(found, (messages.to_owned(), has_older), "{flags}");
    }
    fake.berth("events --kind upgrade").await.says(0, "No event matches");
    fake.berth("events --since 10").await.says(2, "needs a unit");
    fake.berth("events --since 2026-03-01").await.says(2, "no time zone");
    fake.berth("events --kind reboot").await.says(2, "possible values");
    fake.fail(Service::S3, "GetObject", Failure::Denied, 1);
    fake.berth("events").await.says(1, "s3:GetObject was denied");
}

#[tokio::test]
async fn an_object_that_cannot_be_used_is_named_and_skipped_and_text_stays_text() {
    let fake = Fake::start().await;
    let key = |id| format!("lab/events/20260301T140500.250000Z-0000000{id}.json");
    fake.put(&key(1), include_bytes!("../data/event-1.json").into());
    fake.put(&key(2), b"{".into());
    fake.put(&key(3), br#"{"format": 2}"#.into());
    let odd = r#"{"format": 1, "time": "2026-03-01T14:05:01Z", "id": 4, "kind": "novel", "message": "a\u001b[2J\nb"}"#;
    fake.put(&key(4), odd.into());

    let ran = fake.berth("events").await;
    let lines = [
        "TIME (UTC)           KIND   BERTH   INSTANCE             EVENT",
        "2026-03-01 14:05:00  boot   etcd-1  i-0123456789abcdef0  serving after 41s (agent start 21s, claim 9.1s, attach \
         5.2s, mount 400ms, address 3.3s, etcd start 600ms, serving 1.1s)",
        r"2026-03-01 14:05:01  novel  -       -                    a\u{1b}[2J\nb",
    ];
    assert_eq!(Vec::from_iter(ran.out.lines()), lines);
    ran.says(0, &format!("skipped s3://lab/{}: the event is not valid", key(2)));
    ran.says(0, &format!("skipped s3://lab/{}: the event has format 2", key(3)));
    assert_eq!(fake.history("").await["skipped"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn events_wait_out_an_outage_and_each_is_stored_once() {
    let (fake, bucket) = (Fake::start().await, bucket().await);
    let recorder = Recorder::start(bucket.clone(), "i-0".into());
    recorder.flush(PATIENCE).await;
    assert_eq!(fake.cloud().calls().len(), 0);

    fake.cloud().inject(CallFault::new(Service::S3, Failure::Down).into());
    (0..3).for_each(|number| recorder.record(numbered(number)));
    until(|| (fake.count("PutObject") > 1).then_some(())).await;
    recorder.flush(Duration::from_millis(10)).await;
    let unsent = recorder.unsent();
    assert_eq!(unsent.len(), 3);

    fake.cloud().heal();
    fake.fail(Service::S3, "PutObject", Failure::ReplyLost, 1);
    // As the next run of the agent does, should this one have gone too soon to see them stored.
    unsent.into_iter().for_each(|event| recorder.record(event));
    recorder.flush(PATIENCE).await;
    assert_eq!(stored(&bucket).await, ["0", "1", "2"]);
    assert_eq!(column(&fake.history("").await, "instance"), ["i-0"; 3]);
}

#[tokio::test]
async fn a_full_queue_keeps_its_oldest_and_says_how_many_are_lost() {
    let (fake, bucket) = (Fake::start().await, bucket().await);
    let recorder = Recorder::start(bucket, "i-0".into());
    // The writer has no turn meanwhile, since the test has one thread.
    (0..1007).for_each(|number| recorder.record(numbered(number)));
    assert_eq!(recorder.unsent().last().unwrap().message, "999");
    let last = until(|| recorder.unsent().pop().filter(|last| last.kind == Kind::Agent)).await;
    assert!(last.message.starts_with("7 events are lost") && !fake.keys().is_empty(), "{last:?}");
}

#[tokio::test]
async fn only_old_events_are_pruned_and_only_events_are_forgotten_or_destroyed() {
    let (fake, bucket) = (Fake::start().await, bucket().await);
    // That of a cluster named `events`, whose prefix is this one's name.
    let neighbour = "lab/events/record.json";
    fake.put(neighbour, Vec::new());
    bucket.put_event(&hours_ago(0, Kind::Boot, "old")).await.unwrap();
    fake.cloud().run_for(Duration::from_hours(3));
    bucket.put_event(&hours_ago(99, Kind::Boot, "new, by a wrong clock")).await.unwrap();

    assert_eq!(bucket.prune_events(Duration::from_hours(4)).await, Ok(0));
    assert_eq!(bucket.prune_events(Duration::from_hours(2)).await, Ok(1));
    assert_eq!(stored(&bucket).await, ["new, by a wrong clock"]);

    fake.berth("destroy --dry-run --delete-data").await.says(0, "DELETE for good 1 object");
    fake.berth("forget --confirm lab").await.says(0, "Nothing was destroyed");
    let keys = fake.keys();
    assert!(keys.len() == 2 && keys[0] == neighbour && keys[1].starts_with("lab/forgotten/"), "{keys:?}");
}
