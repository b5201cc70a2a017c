//! Writes docs/cli-reference.md from the definitions of the commands.

use clap::{Arg, Command};

use super::{USUAL_CODES, after_help, examples, split};

const PREFACE: &str = "\
# Command reference

<!-- Generated from the commands' definitions. To rewrite it: BERTH_UPDATE_DOCS=1 tests/run --lib cli::help -->

What `berth COMMAND --help` prints, for every command. [The `berth` command](cli.md) has what they share.
Each exits with 0 when done, 1 when it fails or is refused, and 2 on bad usage, unless it lists other codes.
";

/// Every command that a user is shown, parents first, each with the words that lead to it.
pub(super) fn walk(root: &Command) -> Vec<(String, &Command)> {
    fn visit<'a>(path: String, command: &'a Command, found: &mut Vec<(String, &'a Command)>) {
        found.push((path.clone(), command));
        for below in command.get_subcommands().filter(|below| !below.is_hide_set()) {
            visit(format!("{path} {}", below.get_name()), below, found);
        }
    }
    let mut found = Vec::new();
    visit(root.get_name().to_owned(), root, &mut found);
    found
}

/// Whether it does something by itself, and is not only a group.
pub(super) fn runs(command: &Command) -> bool {
    !command.is_subcommand_required_set()
}

pub(super) fn page(root: Command) -> String {
    let mut root = root.disable_help_subcommand(true);
    let shared = Vec::from_iter(root.get_arguments().map(|arg| arg.get_id().clone()));
    root.build();
    let commands = Vec::from_iter(walk(&root).into_iter().filter(|(_, command)| runs(command)));

    let mut page = format!("{PREFACE}\n| Command | Does |\n|---|---|\n");
    for (path, command) in &commands {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        page += &format!("| [`{path}`](#{}) | {} |\n", path.replace(' ', "-"), cell(&about));
    }
    page += &format!("\n## Flags of every command\n{}", table(root.get_arguments()));
    for (path, command) in &commands {
        let own = command.get_arguments().filter(|arg| !shared.contains(arg.get_id()));
        page += &section(path, command, &table(own));
    }
    page
}

fn section(path: &str, command: &Command, flags: &str) -> String {
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    let about = Vec::from_iter(about.split("\n\n").map(|paragraph| format!("{}.", paragraph.trim_end_matches('.'))));
    let help = after_help(command);
    let (text, codes) = split(&help);
    let shown = String::from_iter(examples(text).map(|line| format!("{line}\n")));
    let mut section = format!("\n## {path}\n\n{}\n\n```sh\n{shown}```\n", about.join(" "));
    let remarks = text.split("\n\n").filter(|paragraph| !paragraph.starts_with("Example"));
    section.extend(remarks.map(|paragraph| format!("\n{paragraph}\n")));
    section += flags;
    if !codes.clone().into_iter().eq(USUAL_CODES) {
        section += "\n| Exit code | Means |\n|---|---|\n";
        section.extend(codes.iter().map(|(code, meaning)| format!("| {code} | {} |\n", cell(meaning))));
    }
    section
}

fn table<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let shown = args.filter(|arg| !arg.is_hide_set() && !["help", "version"].contains(&arg.get_id().as_str()));
    match String::from_iter(shown.map(row)) {
        rows if rows.is_empty() => rows,
        rows => format!("\n| Argument | Meaning |\n|---|---|\n{rows}"),
    }
}

fn row(arg: &Arg) -> String {
    let mut names = vec![arg.to_string()];
    names.extend(arg.get_short().map(|short| format!("-{short}")));
    names.extend(arg.get_visible_aliases().into_iter().flatten().map(|alias| format!("--{alias}")));
    let mut meaning = Vec::from_iter(arg.get_long_help().or(arg.get_help()).map(ToString::to_string));
    if arg.get_action().takes_values() {
        let values = Vec::from_iter(arg.get_possible_values().iter().map(|value| value.get_name().to_owned()));
        meaning.extend((!values.is_empty()).then(|| format!("[one of: {}]", values.join(", "))));
        meaning.extend(arg.get_default_values().iter().map(|value| format!("[default: {}]", value.display())));
    }
    meaning.extend(arg.get_env().map(|name| format!("[env: {}]", name.display())));
    format!("| {} | {} |\n", cell(&format!("`{}`", names.join("`, `"))), cell(&meaning.join(" ")))
}

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}
