//! What docs/configuration.md says that the reader takes. Tests beside the list of keys check its keys and defaults.

use berth_core::config::read;
use berth_core::etcd::{EtcdVersion, Support};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");

fn page() -> String {
    std::fs::read_to_string(PAGE).expect("the page is there")
}

fn refusal(key: &str, value: &str) -> String {
    let files = [("least", "cluster = 'prod'\nbucket = 'prod'".to_owned()), ("probe", format!("{key} = {value}"))];
    read(&files).err().map(|errors| errors.to_string()).unwrap_or_default()
}

/// In the reader's own words, which it gives when it refuses something else.
fn takes(key: &str) -> String {
    let said = |value, before, after| {
        let refusal = refusal(key, value);
        Some(refusal.split_once(before)?.1.split(after).next()?.to_owned())
    };
    let range = ["'1000y'", "'1000TiB'", "-1"].into_iter().find_map(|value| said(value, "it must be from ", ";"));
    let kind = || match said("1970-01-01", "expected ", ", found").expect("no key takes a date") {
        _ if refusal(key, "'relative'").contains("absolute path") => "a path".to_owned(),
        kind => kind.split(" such as").next().unwrap_or_default().replace(" in quotes", ""),
    };
    range.or_else(|| said("'zzzzzzzz'", "is not one of ", ";")).unwrap_or_else(kind)
}

/// The cells of each row of the tables that have this heading.
fn rows<'a>(page: &'a str, heading: &'a str) -> impl Iterator<Item = (&'a str, Vec<&'a str>)> {
    let lines = page.split("\n\n").filter(move |block| block.starts_with(heading)).flat_map(|it| it.lines().skip(2));
    lines.map(|line| (line, line.trim_matches('|').split('|').map(str::trim).collect()))
}

#[test]
fn the_reference_says_what_each_key_takes() {
    let (page, mut count) = (page(), 0);
    let mut fresh = page.clone();
    for (line, cells) in rows(&page, "| Key | Default | Takes | Meaning |") {
        let [key, default, _, meaning] = cells[..] else { panic!("{line} does not have four cells") };
        assert!(meaning.ends_with('.'), "{key} lacks its meaning");
        fresh = fresh.replace(line, &format!("| {key} | {default} | {} | {meaning} |", takes(key.trim_matches('`'))));
        count += 1;
    }
    assert_eq!(count, rows(&page, "| Key | Default |").count(), "a table of keys has other columns");
    if std::env::var_os("BERTH_UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &fresh).unwrap();
    } else {
        assert!(fresh == page, "the page is stale; run: BERTH_UPDATE_DOCS=1 tests/run --test config_reference");
    }
}

#[test]
fn the_reference_gives_the_real_limits_of_each_minor_version() {
    let lowest = |minor, is_enough: fn(&Support) -> bool| {
        let patch = (0..100).find(|patch| is_enough(&EtcdVersion::new(3, minor, *patch).support()))?;
        Some(if patch == 0 { String::new() } else { format!("3.{minor}.{patch}") })
    };
    let real = (0..20).filter_map(|minor| {
        let taken = lowest(minor, |support| !matches!(support, Support::Refused(_)))?;
        Some(vec![format!("3.{minor}"), taken, lowest(minor, |support| matches!(support, Support::Fine))?])
    });
    let page = page();
    assert_eq!(Vec::from_iter(real), Vec::from_iter(rows(&page, "| etcd | Refused below |").map(|(_, cells)| cells)));
}
