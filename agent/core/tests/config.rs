//! The config reader, as a user meets it.

use std::time::Duration;

use berth_core::config::{AddressKind, Config, FILE_BYTES_MAX, VolumeConfig, read};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LEAST: &str = "cluster = \"prod\"\nbucket = \"my-bucket\"\n";

fn defaults() -> Config {
    Config::new("prod".parse().expect("a valid name"), "my-bucket")
}

fn errors(bytes: impl AsRef<[u8]>) -> String {
    read(&[("c.toml", bytes)]).expect_err("the file is bad").to_string()
}

/// The least config with these drop-ins.
fn with(drop_ins: &[&str]) -> Result<Config, String> {
    let files: Vec<_> = [("c.toml", LEAST)].into_iter().chain(drop_ins.iter().map(|text| ("d.toml", *text))).collect();
    read(&files).map_err(|errors| errors.to_string())
}

/// Each case of the file is a drop-in and, after a line of dashes, all that the reader says about it.
#[test]
fn bad_files_are_explained() {
    let cases: Vec<_> = include_str!("data/bad-configs.txt").split("\n====\n").collect();
    assert!(cases.len() >= 30);
    for case in cases {
        let (text, expected) = case.split_once("\n----\n").unwrap();
        assert_eq!(with(&[text]).unwrap_err(), expected.trim_end(), "\n{text}");
    }
}

#[test]
fn two_keys_are_enough_and_both_are_needed() {
    assert_eq!(with(&[]), Ok(defaults()));
    assert_eq!(
        errors(""),
        "c.toml: cluster: missing; add `cluster = \"prod\"` before the first [table]\n\
         c.toml: bucket: missing; add `bucket = \"my-bucket\"` before the first [table]"
    );
    let misspelt = LEAST.replace("cluster", "clustr");
    assert_eq!(errors(misspelt), "c.toml:1: clustr: unknown key; did you mean `cluster`?");
}

#[test]
fn an_empty_volume_table_turns_creation_on() {
    assert_eq!(with(&["[volume]"]).unwrap().volume, Some(VolumeConfig::default()));
}

#[test]
fn a_later_file_overrides_key_by_key() {
    let first =
        "etcd = { quota = '1GiB', version = '3.5.30', extra_flags = ['--a=1'] }\nvolume.tags = { a = '1', b = '1' }";
    let second = "etcd = { version = '', extra_flags = ['--b=2'] }\n[volume.tags]\nb = '2'";
    let Config { etcd, volume, .. } = with(&[first, second]).unwrap();
    assert_eq!((etcd.quota, etcd.version, etcd.extra_flags), (1 << 30, None, vec!["--b=2".to_owned()]));
    assert_eq!(volume.unwrap().tags, [("a".into(), "1".into()), ("b".into(), "2".into())].into());
}

#[test]
fn rules_judge_the_files_together() {
    let config = with(&["address.kind = 'dns'", "address = { domain = 'a.example', manage_records = false }"]);
    assert_eq!(config.unwrap().address.kind, AddressKind::Dns);
}

#[test]
fn the_agents_port_can_be_moved_or_closed_and_its_default_gives_way_to_etcd() {
    let port = |text| with(&[text]).map(|config| config.metrics.port);
    assert_eq!((port(""), port("metrics.port = 9100")), (Ok(Some(2382)), Ok(Some(9100))));
    for off in ["metrics.port = 0", "metrics.port = false", "metrics.port = ''", "etcd.metrics_port = 2382"] {
        assert_eq!(port(off), Ok(None), "{off}");
    }
    assert_eq!(port("etcd.peer_port = 2382\nmetrics.port = 2380"), Ok(Some(2380)));
    assert_eq!(
        port("etcd.peer_port = 2382\nmetrics.port = 2382").unwrap_err(),
        "d.toml:2: metrics.port: `etcd.peer_port` and `metrics.port` are both 2382; each needs its own port"
    );
    assert_eq!(
        port("metrics.port = 80").unwrap_err(),
        "d.toml:1: metrics.port: 80 is out of range; it must be from 1024 to 65535; 0 turns the port off"
    );
}

#[test]
fn values_are_brought_to_one_form() {
    let config = with(&["prefix = 'etcd/eu'
        address = { kind = 'DNS', domain = 'Etcd.Example.', hosted_zone_id = '/hostedzone/Z12' }
        volume.size = '20 GB'
        etcd = { version = 'v3.5.30', quota = 2_147_483_648, start_timeout = '1 hour' }"])
    .unwrap();
    assert_eq!(config.prefix, "etcd/eu/");
    assert_eq!(config.address.domain.unwrap(), "etcd.example");
    assert_eq!(config.address.hosted_zone_id.unwrap(), "Z12");
    assert_eq!(config.volume.unwrap().size, 19 << 30);
    assert_eq!((config.etcd.quota, config.etcd.start_timeout), (2 << 30, Duration::from_hours(1)));
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let text = format!("\u{feff}{}", LEAST.replace('\n', "\r\n"));
    assert_eq!(read(&[("c.toml", &text)]), Ok(defaults()));
    assert!(errors(text + "\r\nprefx = ''\r\n").starts_with("c.toml:4: prefx:"));
}

#[test]
fn other_encodings_are_named() {
    for text in [LEAST.to_owned(), format!("\u{feff}{LEAST}")] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<_> = text.encode_utf16().flat_map(order).collect();
            assert_eq!(errors(bytes), "c.toml: is encoded as UTF-16; save it as UTF-8");
        }
    }
    assert_eq!(errors(b"#\n# caf\xe9\n"), "c.toml:2: is not UTF-8; save the file as UTF-8");
    assert_eq!(errors(b"\x7fELF\x02\x01\0\0"), "c.toml: is a binary file, not TOML text");
}

#[test]
fn the_size_limit_is_exact() {
    let full = format!("{LEAST}{}", "#".repeat(FILE_BYTES_MAX - LEAST.len()));
    assert_eq!(read(&[("c.toml", &full)]), Ok(defaults()));
    assert_eq!(errors(full + "#"), "c.toml: is larger than 1 MiB, so it is not a config file");
}

#[test]
fn a_flood_of_faults_gives_one_screen() {
    let unknown_keys: String = (0..5000).map(|number| format!("key{number} = 1\n")).collect();
    for text in [unknown_keys, "not toml\n".repeat(5000), format!("{} = 1", "k".repeat(100_000)), "a=[".repeat(5000)] {
        let errors = errors(text);
        assert!(errors.lines().count() <= 26 && errors.len() < 5000, "{errors}");
    }
}

#[test]
fn the_handle_url_is_never_shown() {
    let url = "https://waitcondition.example/arn?Expires=1&Signature=hunter2";
    let config = with(&[&format!("signal.handle_url = '{url}'")]).unwrap();
    assert_eq!(config.signal.handle_url.as_ref().unwrap().expose(), url);
    assert!(!format!("{config:?}").contains("hunter2"));
    for text in [
        "signal.handle_url = URL",
        "signal.handle_url = 'URL",
        "signal.handle_url = 'x URL'",
        "signal.handle_url = ['URL']",
        "signal.handle = 'URL'",
        "signal.wait_condition = 'URL'",
        "signal.failure_after = 'URL'",
        "'URL' = 1",
        "URL",
    ] {
        let errors = with(&[&text.replace("URL", url)]).unwrap_err();
        assert!(!errors.contains("hunter2") && !errors.contains("waitcondition"), "{errors}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_to_a_file_gives_printable_messages(edits in prop::collection::vec((0..120usize, any::<char>()), 1..6)) {
        let tables = "[etcd]\nquota = '8GiB'\nextra_flags = [\n'--a=b']\n[volume]\ntags = { a = 'b' }\niops = 3000\n";
        let text = format!("{LEAST}{tables}");
        let mut characters: Vec<_> = text.chars().collect();
        for (place, character) in edits {
            characters[place] = character;
        }
        for problem in read(&[("c\x1b.toml", String::from_iter(characters))]).err().into_iter().flat_map(|all| all.0) {
            prop_assert!(!problem.to_string().contains(char::is_control));
        }
    }
}
