//! All that commands print passes through here, since much of it comes from tags, reports and AWS's messages.
//!
//! A failed write is ignored: a closed pipe must not stop a command halfway.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use berth_core::config::{ConfigErrors, format_duration, printable};
use serde::Serialize;

/// The longest that a waiting command says nothing.
const SILENCE_MAX: Duration = Duration::from_mins(1);

/// One line of the result, on standard output.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{}", printable(&line.to_string()));
}

/// One line of progress or advice, on standard error.
pub(super) fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string()));
}

/// Such as `1 key` and `2 keys`.
pub(super) fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Prints the error with its causes.
pub fn fail(error: &anyhow::Error) -> ExitCode {
    match error.downcast_ref::<ConfigErrors>() {
        Some(ConfigErrors(problems)) => problems.iter().for_each(note),
        None => note(format_args!("error: {error:#}")),
    }
    ExitCode::FAILURE
}

pub(super) fn say_json(value: &impl Serialize) {
    let _ = writeln!(io::stdout(), "{}", json(value));
}

/// JSON's own escapes leave out DEL and the C1 controls, which terminals obey too.
fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("printed types have only text as map keys");
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    text.chars().map(escape).collect()
}

/// Tells of each state once. Agents pass through many in a moment, so a state counts only when two looks in a row
/// show it, and has ended only when two do not.
#[derive(Default)]
pub(super) struct Progress {
    previous: BTreeSet<String>,
    told: BTreeSet<String>,
    /// When there was news, and when anything was said.
    last: Option<(Instant, Instant)>,
}

impl Progress {
    pub(super) fn show(&mut self, lines: Vec<String>) {
        let (news, now) = (self.news(lines), Instant::now());
        news.iter().for_each(|line| note(format_args!("  {line}")));
        match self.last {
            Some((since, said)) if news.is_empty() && now - said >= SILENCE_MAX => {
                note(format_args!("  still waiting, with no change for {}", format_duration(now - since)));
                self.last = Some((since, now));
            }
            Some(_) if news.is_empty() => {}
            _ => self.last = Some((now, now)),
        }
    }

    fn news(&mut self, mut lines: Vec<String>) -> Vec<String> {
        let previous = std::mem::replace(&mut self.previous, lines.iter().cloned().collect());
        self.told.retain(|line| previous.contains(line) || lines.contains(line));
        lines.retain(|line| previous.contains(line) && self.told.insert(line.clone()));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_skips_a_flicker_and_tells_of_a_return() {
        let mut progress = Progress::default();
        let told = ["a", "a", "b", "a", "a", "c", "c", "a", "a"].map(|line| progress.news(vec![line.into()]).concat());
        assert_eq!(told, ["", "a", "", "", "", "", "c", "", "a"]);
    }

    #[test]
    fn json_holds_no_control_character_and_reads_back_the_same() {
        let text = "a\u{1b}[2J\u{9b}2J\u{7f}\n";
        assert!(!json(&text).contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&json(&text)).unwrap(), text);
    }
}
