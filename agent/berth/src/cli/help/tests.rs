//! The conventions of docs/cli.md, held against every command.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use regex_lite::Regex;

use super::reference::{page, runs, walk};
use super::*;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// They have `--json`.
const REPORTING: &str = "advise, backup list, backup verify, config check, doctor, endpoints, events, iam client, \
    iam drill, iam node, iam operator, iam reader, migrate, status, upgrade status";
/// They have `--dry-run`.
const CHANGING: &str = "backup export, backup now, backup verify, cert issue, cert request, cert rotate-ca, \
    config retry, defrag, deploy, destroy, forget, install, member move, member replace, member retire, migrate, \
    migrate abort, migrate finish, pause, recover, request cancel, restore, resume, roll, upgrade allow, \
    upgrade check, upgrade finish, upgrade rollback, upgrade switch, upload";
/// They are another program, or print one.
const NEITHER: &str = "completions, etcdctl, run";

/// The words of each `berth` command in a line of shell.
fn calls(line: &str) -> Vec<Vec<String>> {
    let start = Regex::new(r"(?:^|[|(]|&&|; |sudo |-- |=\S+ ) *(?:\./)?(berth(?: |$))").unwrap();
    let words = |text: &str| {
        let words = shlex::split(text).unwrap_or_else(|| panic!("the shell cannot read: {line}"));
        let is_word = |word: &String| !["|", "&&", "||"].contains(&word.as_str()) && !word.starts_with(['>', '<']);
        Vec::from_iter(words.into_iter().take_while(is_word))
    };
    let call = |found: regex_lite::Captures| {
        let (before, rest) = line.split_at(found.get(1).unwrap().start());
        let is_in_quotes = before.matches('\'').count() % 2 == 1;
        let end = [(before.ends_with('('), ')'), (is_in_quotes, '\'')].into_iter().find(|(applies, _)| *applies);
        words(end.map_or(rest, |(_, end)| rest.split(end).next().unwrap()))
    };
    start.captures_iter(line).map(call).collect()
}

/// The command that the words run, such as `berth backup list`.
fn parse(words: &[String]) -> Result<String, String> {
    let matches = match command().try_get_matches_from(words) {
        Err(error) if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => {
            return Ok("berth help".to_owned());
        }
        parsed => parsed.map_err(|error| format!("`{}` does not parse: {error}", words.join(" ")))?,
    };
    let path = std::iter::successors(Some(("berth", &matches)), |(_, matches)| matches.subcommand());
    Ok(Vec::from_iter(path.map(|(name, _)| name)).join(" "))
}

fn files_under(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let found = paths.flat_map(|path| if path.is_dir() { files_under(&path, extension) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

#[test]
fn every_command_reports_with_json_or_changes_with_a_dry_run() {
    let mut root = command().disable_help_subcommand(true);
    root.build();
    let mut commands = BTreeMap::from_iter(walk(&root).into_iter().filter(|(_, command)| runs(command)));
    let all = commands.clone();
    for (class, flag) in [(REPORTING, Some("json")), (CHANGING, Some("dry-run")), (NEITHER, None)] {
        for path in class.split(", ").map(|name| format!("berth {name}")) {
            let command = all.get(&path).unwrap_or_else(|| panic!("there is no `{path}`"));
            let has = |flag| command.get_arguments().any(|arg| arg.get_long() == Some(flag));
            assert!(flag.is_none_or(has), "`{path}` lacks the flag {flag:?}");
            commands.remove(&path);
        }
    }
    assert!(commands.is_empty(), "class these at the top of this file: {:?}", commands.keys());
}

#[test]
fn every_help_has_an_example_of_its_command_and_its_exit_codes() {
    let mut faults = Vec::new();
    for (path, _) in walk(&command()) {
        let asked = command().try_get_matches_from(path.split(' ').chain(["--help"])).unwrap_err();
        assert_eq!(asked.kind(), ErrorKind::DisplayHelp, "{path}");
        let shown = asked.to_string();
        let codes = shown.split_once(CODES_HEADING).map_or("", |(_, codes)| codes);
        assert!(["  0  ", "  1  ", "  2  "].iter().all(|code| codes.contains(code)), "{path}: {shown}");
    }
    for (path, command) in walk(&command()) {
        let help = after_help(command);
        let (text, codes) = split(&help);
        let is_meant = |code: &str, meaning: &str| !meaning.is_empty() && (code == "N" || code.parse::<u8>().is_ok());
        assert!(codes.iter().all(|(code, meaning)| is_meant(code, meaning)), "{path}: {codes:?}");
        let parsed = Vec::from_iter(examples(text).flat_map(calls).map(|words| parse(&words)));
        if !parsed.iter().flatten().any(|ran| *ran == path || (!runs(command) && ran.starts_with(&path))) {
            faults.push(format!("`{path}` has no example of itself"));
        }
        faults.extend(parsed.into_iter().filter_map(Result::err));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_example_is_found_wherever_the_shell_would_run_it() {
    let ran = |line| Vec::from_iter(calls(line).iter().map(|words| parse(words).unwrap_or("bad".to_owned())));
    assert_eq!(ran("export E=$(berth endpoints) # berth roll"), ["berth endpoints"]);
    assert_eq!(ran("berth config check && sudo ./berth install"), ["berth config check", "berth install"]);
    assert_eq!(ran("lab exec -- berth backup list --json | jq '.a | .b'"), ["berth backup list"]);
    assert_eq!(ran("berth roll --no-such-flag"), ["bad"]);
    assert_eq!(ran("systemctl reload berth"), [""; 0]);
}

#[test]
fn the_manuals_commands_parse() {
    let blocks = Regex::new(r"(?s)```sh\n(.*?)```").unwrap();
    // What stands for something else cannot be parsed.
    let placeholder = Regex::new(r"^[A-Z][A-Z_-]*$|\$|\.\.\.").unwrap();
    let (mut tried, mut faults) = (0, Vec::new());
    for path in
        files_under(&Path::new(CHECKOUT).join("docs"), "md").into_iter().chain([Path::new(CHECKOUT).join("README.md")])
    {
        let text = fs::read_to_string(&path).unwrap().replace("\\\n", " ");
        let lines = blocks.captures_iter(&text).flat_map(|block| block.get(1).unwrap().as_str().lines());
        for words in lines.flat_map(calls).filter(|words| !words.iter().any(|word| placeholder.is_match(word))) {
            tried += 1;
            faults.extend(parse(&words).err().map(|why| format!("{}: {why}", path.display())));
        }
    }
    assert!(tried > 100 && faults.is_empty(), "of {tried}:\n{}", faults.join("\n"));
}

#[test]
fn the_reference_is_current() {
    let (path, wanted) = (Path::new(CHECKOUT).join("docs/cli-reference.md"), page(command()));
    if std::env::var_os("BERTH_UPDATE_DOCS").is_some() {
        fs::write(&path, &wanted).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|present| present == wanted);
    assert!(is_current, "docs/cli-reference.md is stale; run: BERTH_UPDATE_DOCS=1 tests/run --lib cli::help");
}

/// Whatever `output` prints is escaped, so nothing else may print.
#[test]
fn commands_print_only_through_the_output_module() {
    let prints = Regex::new(r"\be?print(ln)?!|\bstd(out|err)\(\)(\.is_terminal)?|Stdio::inherit").unwrap();
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    // The agent has a log of its own, and a member's host no terminal.
    let exempt = ["cli/output.rs", "cli/help/tests.rs", "daemon", "host/unit"].map(|path| sources.join(path));
    let mut faults = Vec::new();
    for path in files_under(&sources, "rs").into_iter().filter(|path| !exempt.iter().any(|it| path.starts_with(it))) {
        let text = fs::read_to_string(&path).unwrap();
        let found = prints.find_iter(&text).filter(|found| !found.as_str().ends_with("is_terminal"));
        faults.extend(found.map(|found| format!("{}: {}", path.display(), found.as_str())));
    }
    assert!(faults.is_empty(), "use cli::output in place of:\n{}", faults.join("\n"));
}
