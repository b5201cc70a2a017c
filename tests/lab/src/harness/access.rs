//! Roles, and what their policies refuse. A denial fails the scenario, unless that expects it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};

use super::*;

/// Names a file in which all scenarios note what the stack's role was needed for. tests/unused-grants reads it.
const GRANTS: &str = "BERTH_LAB_GRANTS";

pub(super) fn note_grants(grants: &BTreeMap<String, bool>) -> Result<()> {
    let Some(path) = std::env::var_os(GRANTS) else { return Ok(()) };
    let line = |(grant, is_used): (&String, &bool)| format!("{} {grant}\n", if *is_used { "used" } else { "idle" });
    // In one write, since scenarios end side by side.
    let lines = String::from_iter(grants.iter().map(line));
    let file = File::options().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(lines.as_bytes())).context(GRANTS)
}

impl Lab {
    /// Creates or replaces a role, for [`Lab::exec_as`] and [`Launch::role`].
    #[track_caller]
    pub fn put_role(&self, name: &str, policy: &str) {
        self.order(Order::PutRole {
            name: name.into(),
            policy: must(serde_json::from_str(policy).map_err(Into::into)),
        });
    }

    /// Runs a program on the client host, as `operator`, `reader`, `client` or a role of the scenario's own.
    #[track_caller]
    pub fn exec_as(&self, role: &str, command: &[&str]) -> Output {
        self.cli(&[&["exec", "--as", role, "--"], command].concat())
    }

    /// Notes the grants now, and not only at the end, for a scenario that is about to take some away.
    #[track_caller]
    pub fn note_grants(&self) {
        must(note_grants(&self.world().grants));
    }

    /// Excuses every denial, past or future, whose line in [`World::denials`] contains `text`.
    pub fn expect_denial(&self, text: &str) {
        self.expected_denials.lock().unwrap_or_else(PoisonError::into_inner).push(text.into());
    }

    pub(super) fn unexpected(&self, mut denials: Vec<String>) -> Vec<String> {
        let expected = self.expected_denials.lock().unwrap_or_else(PoisonError::into_inner);
        denials.retain(|denial| !expected.iter().any(|text| denial.contains(text)));
        denials
    }
}
