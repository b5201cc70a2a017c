//! What every command's `--help` ends with: its examples, and then its exit codes.

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use clap::{Command, CommandFactory};

use super::args::Cli;

const CODES_HEADING: &str = "Exit codes:\n";
const USUAL_CODES: [(&str, &str); 3] = [("0", "done"), ("1", "failed or refused"), ("2", "bad usage")];

/// The whole command line, for parsing, help, the manual pages and completions.
pub(super) fn command() -> Command {
    complete(Cli::command())
}

fn complete(command: Command) -> Command {
    // A variable's value would reach the terminal as it is, and the builder's would end up in the manual pages.
    let command = command.mut_subcommands(complete).mut_args(|arg| arg.hide_env_values(true));
    let own = after_help(&command);
    let (text, codes) = split(&own);
    let text = if text.is_empty() { borrowed_examples(&command) } else { text.to_owned() };
    let codes = String::from_iter(codes.iter().map(|(code, meaning)| format!("\n  {code}  {meaning}")));
    command.after_help(format!("{text}\n\n{}{codes}", CODES_HEADING.trim_end()))
}

fn after_help(command: &Command) -> String {
    command.get_after_help().map(ToString::to_string).unwrap_or_default()
}

/// The text before the exit codes, and each code's meaning. A command names only those that are not the usual ones.
fn split(help: &str) -> (&str, BTreeMap<&str, &str>) {
    let (text, own) = help.split_once(CODES_HEADING).unwrap_or((help, ""));
    let own = own.lines().map(|line| line.trim_start().split_once(' ').unwrap_or((line, "")));
    (text.trim_end(), USUAL_CODES.into_iter().chain(own).map(|(code, meaning)| (code, meaning.trim())).collect())
}

/// The indented lines under a heading such as `Examples:`.
fn examples(help: &str) -> impl Iterator<Item = &str> {
    help.lines().skip_while(|line| !line.starts_with("Example")).skip(1).map_while(|line| line.strip_prefix("  "))
}

/// A group shows the first example of each of its commands.
fn borrowed_examples(group: &Command) -> String {
    let first = |below| examples(&after_help(below)).next().map(|line| format!("\n  {line}"));
    format!("Examples:{}", String::from_iter(group.get_subcommands().filter_map(first)))
}
