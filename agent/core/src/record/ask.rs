//! Asks for a backup or its proof. They are no requests: they disrupt nothing, so they wait for none and block none.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Record, Refusal};
use crate::model::{Token, Unknown};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Snapshot,
    Proof,
}

/// A later ask replaces an earlier one, and its answer does for both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub id: Token,
    /// The caller's ARN, or the agent that asked and why.
    pub by: String,
    pub at: Timestamp,
    pub answer: Option<Answer>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// Work that began after the ask has saved, or proven, the data up to this revision.
    Done {
        revision: i64,
    },
    Failed {
        why: String,
    },
}

impl Ask {
    pub fn new(id: Token, by: impl Into<String>, at: Timestamp) -> Self {
        Self { id, by: by.into(), at, answer: None, unknown: Unknown::new() }
    }
}

impl Record {
    pub fn ask(&self, errand: Errand) -> Option<&Ask> {
        match errand {
            Errand::Snapshot => self.snapshot_ask.as_ref(),
            Errand::Proof => self.proof_ask.as_ref(),
        }
    }

    pub fn open_ask(&self, errand: Errand) -> Option<&Ask> {
        self.ask(errand).filter(|ask| ask.answer.is_none())
    }

    pub(super) fn ask_mut(&mut self, errand: Errand) -> &mut Option<Ask> {
        match errand {
            Errand::Snapshot => &mut self.snapshot_ask,
            Errand::Proof => &mut self.proof_ask,
        }
    }

    pub(super) fn answer(&mut self, errand: Errand, id: &Token, answer: &Answer) -> Result<(), Refusal> {
        let ask = self.ask_mut(errand).as_mut().filter(|ask| ask.id == *id && ask.answer.is_none());
        ask.ok_or(Refusal::NotRunning)?.answer = Some(answer.clone());
        Ok(())
    }
}

impl fmt::Display for Errand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Snapshot => "a full snapshot",
            Self::Proof => "a proof of the backups",
        })
    }
}
