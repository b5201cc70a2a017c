//! What `berth status` advises, and how it treats a terminal, a pipe and a bucket that hangs.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use berth_core::model::{Contact, ContactReport, Reason, Report, UpkeepReport, UsageReport};
use jiff::Timestamp;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::fake::{ADDRESS, Fake, NAME};
use crate::scene::report;

const DAY: Duration = Duration::from_hours(24);

fn status(flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.arg("status").args(flags).envs([("BERTH_CLUSTER", NAME), ("BERTH_BUCKET", NAME), ("TERM", "xterm")]);
    command.env_remove("NO_COLOR").stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn json(fake: &Fake) -> Value {
    serde_json::from_str(&fake.berth("status --json").await.out).unwrap()
}

/// Each step's code, after `!` if somebody must act.
async fn steps(fake: &Fake) -> String {
    let code =
        |step: &Value| format!("{}{}", if step["act"] == true { "!" } else { "" }, step["code"].as_str().unwrap());
    Vec::from_iter(json(fake).await["next"].as_array().unwrap().iter().map(code)).join(" ")
}

fn space(quota: u64, free_bytes: u64, report: Report) -> Report {
    let upkeep = UpkeepReport { quota: Some(quota), filesystem_bytes: Some(1000), ..UpkeepReport::default() };
    Report { upkeep: Some(upkeep), free_bytes: Some(free_bytes), ..report }
}

#[tokio::test]
async fn figures_are_shown_and_those_near_a_limit_get_a_step() {
    let fake = Fake::healthy().await;
    let now: Timestamp = json(&fake).await["now"].as_str().unwrap().parse().unwrap();
    let ending = |leaves: u32, cas: u32, report| Report {
        certificates_expire: Some(now + leaves * DAY + DAY / 2),
        cas_expire: Some(now + cas * DAY + DAY / 2),
        ..report
    };
    let usage = Some(UsageReport { recent_fsync_p99_micros: Some(3200), ..UsageReport::default() });
    fake.publish_all(|it| Report { lag: Some(3), usage: usage.clone(), ..ending(20, 900, space(1 << 20, 820, it)) });
    let ran = fake.full_status("status").await;
    ran.says(0, "leader    3    20KiB/?/1MiB   18%   4ms ");
    ran.says(0, "Running  nothing\nNext     Nothing.\n");
    assert!(ran.out.contains("Certs    members 20d1") && ran.out.contains("; CAs 900d1"), "{}", ran.out);

    for (report, expected) in [
        (space(21_000, 820, report(0)), "!database_nearly_full"),
        (space(1 << 20, 50, report(0)), "!disk_full"),
        (ending(3, 900, report(0)), "!certificate_expiring"),
        (ending(20, 30, report(0)), "!ca_expiring"),
    ] {
        fake.publish(&report);
        assert_eq!(steps(&fake).await, expected);
    }
}

#[tokio::test]
async fn the_step_for_a_silent_holder_follows_what_its_peers_find() {
    let fake = Fake::healthy().await;
    fake.cloud().run_for(Duration::from_secs(90));
    let held_back = Reason { code: "fence_held_back".into(), message: "etcd-2's holder i-2 should be replaced".into() };
    for (contact, notice, expected) in [
        (Contact::Answered, None, "!agent_silent"),
        (Contact::Refused, None, "!agent_down"),
        (Contact::Unreachable, None, "holder_unreachable"),
        (Contact::Mute, Some(held_back), "!holder_hung"),
        (Contact::Mute, None, "holder_hung"),
    ] {
        for mut witness in [0, 1].map(report) {
            witness.peers[2].serving = Some(contact == Contact::Answered);
            witness.contacts = vec![ContactReport { host: "10.0.2.9".into(), contact, cause: None }];
            witness.notices.extend(notice.clone());
            fake.publish(&witness);
        }
        assert_eq!(steps(&fake).await, expected);
    }
    fake.berth("pause --for 1h").await.says(0, "Paused");
    fake.berth("status").await.says(3, "Next     Run `berth resume`");
}

#[tokio::test]
async fn colour_is_for_a_terminal_whose_user_has_not_refused_it() {
    let fake = Fake::healthy().await;
    assert!(!fake.berth("status").await.out.contains('\x1b'));
    for (name, value, is_coloured) in [("NO_COLOR", "", true), ("NO_COLOR", "1", false), ("TERM", "dumb", false)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        assert!(
            status(&[]).env(name, value).stdout(terminal.slave.try_clone().unwrap()).status().await.unwrap().success()
        );
        let (mut master, mut shown) = (std::fs::File::from(terminal.master), String::new());
        while !shown.contains("Nothing.") {
            let mut bytes = [0; 4096];
            let count = master.read(&mut bytes).unwrap();
            shown.push_str(&String::from_utf8_lossy(&bytes[..count]));
        }
        assert_eq!([shown.contains("\x1b[32mHEALTHY"), shown.contains('\x1b')], [is_coloured; 2], "{shown}");
    }
}

#[tokio::test]
async fn a_watch_tells_a_pipe_of_each_change_and_ends_with_its_reader() {
    let fake = Fake::healthy().await;
    fake.publish_all(|report| Report { interval_ms: 3_600_000, ..report });
    let mut watch = status(&["--watch", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut writes =
        async || serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()).unwrap()["writes"].take();
    assert_eq!(writes().await, "work");
    fake.lose_quorum();
    // It may have caught the agents between their reports.
    while writes().await != "fail" {}
    drop(lines);
    assert!(tokio::time::timeout(Duration::from_secs(60), watch.wait()).await.unwrap().unwrap().success());
}

/// Passes requests on to the fake, and never answers one that has any of these words.
async fn hanging_on(words: &'static [&str]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = async move |client: TcpStream| -> std::io::Result<()> {
        let (mut from_client, mut to_client) = client.into_split();
        let (mut from_fake, mut to_fake) = TcpStream::connect(ADDRESS).await?.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_fake, &mut to_client).await });
        let mut bytes = [0; 8192];
        while let count @ 1.. = from_client.read(&mut bytes).await? {
            if words.iter().all(|word| !String::from_utf8_lossy(&bytes[..count]).contains(word)) {
                to_fake.write_all(&bytes[..count]).await?;
            }
        }
        Ok(())
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client));
        }
    });
    url
}

#[tokio::test]
async fn a_read_that_hangs_is_given_up_and_shows_as_unknown() {
    let fake = Fake::healthy().await;
    fake.lose_quorum();
    let run = async |words| {
        let output = status(&[]).env("AWS_ENDPOINT_URL", hanging_on(words).await).output().await.unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let ((code, said), (blind_code, blind)) = tokio::join!(run(&["backups", "clients"]), run(&["record.json"]));
    assert_eq!((code, blind_code), (Some(4), Some(5)), "{said}{blind}");
    for words in ["UNAVAILABLE", "Restore  unknown", "clients unknown", "reading them takes too long"] {
        assert!(said.contains(words), "{said}");
    }
    for words in ["still waiting for s3://lab/lab/", "timed out after 10s", "Next     Ask etcd itself"] {
        assert!(blind.contains(words), "{blind}");
    }
}
