//! What the checks conclude. Its serialised form is the output of `berth doctor --json`, and so a public format.

use std::process::ExitCode;

use berth_core::config::ClusterName;
use berth_core::model::Fault;
use serde::Serialize;

use crate::cli::output::counted;

const FORMAT: u32 = 1;

#[derive(Debug, Serialize)]
pub(super) struct Diagnosis {
    format: u32,
    cluster: ClusterName,
    region: String,
    /// The worst of the checks'.
    state: State,
    checks: Vec<Outcome>,
    findings: Vec<Finding>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    /// The cluster has nothing of that kind to check.
    Skipped,
    Ok,
    Warning,
    /// The check, or a part of it, could not run.
    Unknown,
    Error,
}

#[derive(Debug, Serialize)]
struct Outcome {
    name: &'static str,
    state: State,
    /// What was found to be in order, or why there is nothing to check.
    summary: Option<String>,
    not_checked: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Finding {
    check: &'static str,
    severity: State,
    code: &'static str,
    problem: String,
    fix: String,
    command: Option<String>,
}

impl Finding {
    pub(super) fn command(&mut self, command: impl Into<Option<String>>) {
        self.command = command.into();
    }
}

/// What a check says if it has found nothing and has left nothing out.
pub(super) enum Clean {
    Passed(String),
    Skipped(String),
}

/// Why a check, or a part of one, could not run.
pub(super) struct Unanswered(pub String);

impl From<&Fault> for Unanswered {
    fn from(fault: &Fault) -> Self {
        Self(fault.to_string())
    }
}

pub(super) type Checked<T = Clean> = Result<T, Unanswered>;

/// One check's.
pub(super) struct Findings {
    check: &'static str,
    all: Vec<Finding>,
    not_checked: Vec<String>,
}

impl Findings {
    pub(super) fn new(check: &'static str) -> Self {
        Self { check, all: Vec::new(), not_checked: Vec::new() }
    }

    /// For what is broken, or will break at the next replacement or within days.
    pub(super) fn error(&mut self, code: &'static str, problem: String, fix: impl Into<String>) -> &mut Finding {
        self.add(State::Error, code, problem, fix.into())
    }

    /// For a risk that may have been taken on purpose.
    pub(super) fn warn(&mut self, code: &'static str, problem: String, fix: impl Into<String>) -> &mut Finding {
        self.add(State::Warning, code, problem, fix.into())
    }

    fn add(&mut self, severity: State, code: &'static str, problem: String, fix: String) -> &mut Finding {
        self.all.push_mut(Finding { check: self.check, severity, code, problem, fix, command: None })
    }

    /// Runs a part of the check. One that cannot run keeps the check from passing, and stops no other part.
    pub(super) fn part(&mut self, run: impl FnOnce(&mut Self) -> Checked<()>) {
        if let Err(Unanswered(why)) = run(self) {
            self.unanswered(why);
        }
    }

    pub(super) fn unanswered(&mut self, why: String) {
        if !self.not_checked.contains(&why) {
            self.not_checked.push(why);
        }
    }
}

impl Diagnosis {
    pub(super) fn new(cluster: ClusterName, region: String) -> Self {
        Self { format: FORMAT, cluster, region, state: State::Ok, checks: Vec::new(), findings: Vec::new() }
    }

    pub(super) fn add(&mut self, mut found: Findings, checked: Checked) {
        let clean = checked.map_err(|Unanswered(why)| found.unanswered(why)).ok();
        let Findings { check: name, all, not_checked } = found;
        let unknown = (!not_checked.is_empty()).then_some(State::Unknown);
        let (state, summary) = match (all.iter().map(|finding| finding.severity).max().max(unknown), clean) {
            (None, Some(Clean::Passed(summary))) => (State::Ok, Some(summary)),
            (None, Some(Clean::Skipped(summary))) => (State::Skipped, Some(summary)),
            (worst, _) => (worst.unwrap_or(State::Unknown), None),
        };
        self.state = self.state.max(state);
        self.checks.push(Outcome { name, state, summary, not_checked });
        self.findings.extend(all);
    }

    pub(super) fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self.state {
            State::Skipped | State::Ok => 0,
            State::Warning => 3,
            State::Error => 4,
            State::Unknown => 5,
        })
    }

    pub(super) fn page(&self) -> Vec<String> {
        let width = self.checks.iter().map(|check| check.name.len()).max().unwrap_or_default();
        let mut lines = vec![format!("{}  {}", self.cluster, self.region)];
        let mut row = |label: &str, name: &str, text: &str| lines.push(format!("{label:7}  {name:width$}  {text}"));
        for Outcome { name, state, summary, not_checked } in &self.checks {
            summary.iter().for_each(|summary| row(state.label(), name, summary));
            for finding in self.findings.iter().filter(|finding| finding.check == *name) {
                row(finding.severity.label(), name, &finding.problem);
                row("", "", &format!("Fix: {}{}", finding.fix, if finding.command.is_some() { ":" } else { "" }));
                finding.command.iter().for_each(|command| row("", "", &format!("  {command}")));
            }
            not_checked.iter().for_each(|why| row(State::Unknown.label(), name, &format!("not checked: {why}")));
        }
        lines.push(self.tally());
        lines
    }

    fn tally(&self) -> String {
        let count = |severity| self.findings.iter().filter(|finding| finding.severity == severity).count();
        let found = match (count(State::Error), count(State::Warning)) {
            (0, 0) if self.checks.iter().all(|check| check.not_checked.is_empty()) => "No findings.".to_owned(),
            (0, 0) => "This is no all-clear.".to_owned(),
            (errors, warnings) => format!("{} and {}.", counted(errors, "error"), counted(warnings, "warning")),
        };
        match self.checks.iter().filter(|check| !check.not_checked.is_empty()).count() {
            0 => found,
            unknown => format!("{found} {} could not run in full.", counted(unknown, "check")),
        }
    }
}

impl State {
    fn label(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Ok => "ok",
            Self::Warning => "WARNING",
            Self::Unknown => "UNKNOWN",
            Self::Error => "ERROR",
        }
    }
}
