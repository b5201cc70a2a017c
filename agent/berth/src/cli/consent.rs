//! Asking before a change.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail, ensure};

use super::args::Consent;
use super::output::{DRY_RUN, prompt, say};
use super::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Risk {
    /// Another command undoes it, so nobody is asked.
    None,
    Disruption,
    /// Data or history can be lost.
    Loss,
}

/// What a command is about to do.
pub(super) struct Proposal {
    pub risk: Risk,
    pub lines: Vec<String>,
}

impl Consent {
    /// Shows the proposal. Gives the caller's ARN if it is to be carried out, and `None` on a dry run.
    pub(super) async fn obtain(&self, target: &Target, proposal: &Proposal) -> Result<Option<String>> {
        let cluster = target.cluster.as_str();
        let is_given = self.is_given(cluster, proposal.risk)?;
        let caller = target.account().caller().await?;
        say(format_args!("Cluster {cluster} in {}, as {caller}", target.region));
        proposal.lines.iter().for_each(say);
        if self.dry_run {
            say(DRY_RUN);
            return Ok(None);
        }
        if !is_given {
            self.ensure_obtainable(target, proposal.risk)?;
            ask(cluster, proposal.risk)?;
        }
        Ok(Some(caller))
    }

    /// Fails unless the flags give consent, or somebody can be asked.
    pub(super) fn ensure_obtainable(&self, target: &Target, risk: Risk) -> Result<()> {
        let cluster = target.cluster.as_str();
        if self.is_given(cluster, risk)? || io::stdin().is_terminal() {
            return Ok(());
        }
        let flag = if risk == Risk::Loss { format!("--confirm {cluster}") } else { "--yes".to_owned() };
        let why = if self.yes { "--yes is not enough where data or history is at risk, and " } else { "" };
        bail!("{why}there is no terminal to ask at; pass {flag} to go on")
    }

    fn is_given(&self, cluster: &str, risk: Risk) -> Result<bool> {
        match &self.confirm {
            Some(name) if name == cluster => Ok(true),
            Some(name) => bail!("--confirm names {name}, and this command is about {cluster}; nothing has changed"),
            None => Ok(risk == Risk::None || (risk == Risk::Disruption && self.yes)),
        }
    }
}

fn ask(cluster: &str, risk: Risk) -> Result<()> {
    let (question, accepted) = match risk {
        Risk::Loss => ("Type the cluster's name to go on: ", &[cluster][..]),
        Risk::None | Risk::Disruption => ("Go on? [y/N] ", &["y", "Y", "yes"][..]),
    };
    let mut answer = String::new();
    prompt(question).and_then(|()| io::stdin().read_line(&mut answer)).context("cannot ask")?;
    ensure!(accepted.contains(&answer.trim()), "not confirmed; nothing has changed");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clusters_name_consents_to_a_loss() {
        let yes = Consent { yes: true, ..Consent::default() };
        let confirm = |name: &str| Consent { yes: true, confirm: Some(name.into()), dry_run: false };
        assert!(!Consent::default().is_given("prod", Risk::Disruption).unwrap());
        assert!(yes.is_given("prod", Risk::Disruption).unwrap());
        assert!(!yes.is_given("prod", Risk::Loss).unwrap());
        assert!(confirm("prod").is_given("prod", Risk::Loss).unwrap());
        assert!(confirm("staging").is_given("prod", Risk::None).is_err());
    }
}
