//! All that commands print passes through here, since much of it comes from tags, reports and AWS's messages.
//!
//! A failed write is ignored: a closed pipe must not stop a command halfway.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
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

/// How every dry run ends.
pub(super) const DRY_RUN: &str = "This was a dry run: nothing has changed.";

/// A question on standard error, which leaves the cursor behind it.
pub(super) fn prompt(question: &str) -> io::Result<()> {
    write!(io::stderr(), "{}", printable(question))
}

/// Text of many lines that is wholly Berth's own, such as a completion script.
pub(super) fn say_verbatim(text: &[u8]) {
    let _ = io::stdout().write_all(text);
}

/// Such as `1 key` and `2 keys`.
pub(super) fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Such as `a, b, c`.
pub(super) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// For a shell.
pub(super) fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-:,=".contains(letter));
    if is_plain && !word.is_empty() { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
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

/// JSON's own escapes leave out DEL, the C1 controls and the marks that reorder text, which terminals obey too.
pub(super) fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("printed types have only text as map keys");
    let escape = |c: char| match c.to_string() {
        plain if c == '\n' || printable(&plain) == plain => plain,
        hidden => hidden.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    text.chars().map(escape).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Strong,
    Good,
    Warning,
    Bad,
}

/// Standard output, with what only a terminal can do. A failed write is passed on, so that a watch can end.
pub(super) struct Screen {
    is_terminal: bool,
    has_colour: bool,
}

impl Screen {
    pub(super) fn of_stdout() -> Self {
        let is_terminal = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        // By no-color.org, an empty value does not count.
        let has_colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { is_terminal, has_colour }
    }

    pub(super) fn can_redraw(&self) -> bool {
        self.is_terminal
    }

    pub(super) fn show(&self, lines: impl IntoIterator<Item = (Tone, String)>) -> io::Result<()> {
        io::stdout().write_all(self.paint(lines).as_bytes())
    }

    /// From the top of a cleared screen, in one write so that it does not flicker.
    pub(super) fn redraw(&self, lines: impl IntoIterator<Item = (Tone, String)>) -> io::Result<()> {
        io::stdout().write_all(format!("\x1b[H\x1b[J{}", self.paint(lines)).as_bytes())
    }

    pub(super) fn show_json_line(&self, value: &impl Serialize) -> io::Result<()> {
        writeln!(io::stdout(), "{}", String::from_iter(json(value).lines().map(str::trim_start)))
    }

    /// Fails once the other end of a pipe has closed, without writing to it.
    pub(super) fn check_reader(&self) -> io::Result<()> {
        let mut polled = libc::pollfd { fd: libc::STDOUT_FILENO, events: 0, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`, which outlives the call.
        let is_closed = unsafe { libc::poll(&raw mut polled, 1, 0) } > 0;
        if is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    fn paint(&self, lines: impl IntoIterator<Item = (Tone, String)>) -> String {
        let paint = |(tone, line): (Tone, String)| {
            let style = match tone {
                Tone::Plain => None,
                Tone::Strong => Some("1"),
                Tone::Good => Some("32"),
                Tone::Warning => Some("33"),
                Tone::Bad => Some("1;31"),
            };
            match (style.filter(|_| self.has_colour), printable(&line)) {
                (Some(style), line) => format!("\x1b[{style}m{line}\x1b[0m\n"),
                (None, line) => line + "\n",
            }
        };
        lines.into_iter().map(paint).collect()
    }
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
        let text = "a\u{1b}[2J\u{9b}2J\u{7f}\n\u{202e}\u{e0041}";
        assert!(json(&text).bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(serde_json::from_str::<String>(&json(&text)).unwrap(), text);
    }
}
