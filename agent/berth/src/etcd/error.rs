//! The one place that reads etcd's errors. It goes by their messages, since different causes share a gRPC code.

use std::error::Error;
use std::io;

use berth_core::model::{Fault, FaultKind};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum CallError {
    #[error("the agent has no certificate yet")]
    NoCertificate,
    /// The request was never sent.
    #[error("{0}")]
    NotConnected(String),
    /// The handshake failed, or the connection broke.
    #[error("{0}")]
    Transport(String),
    #[error("no reply in time")]
    TimedOut,
    #[error("{message}")]
    Etcd { answer: Answer, message: String },
}

/// What an error from etcd itself means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    MemberExists,
    AlreadyVoter,
    NoSuchMember,
    /// etcd's auth is on, and the agent is not its `root`.
    Unauthorised,
    /// Answers to a login.
    AuthOff,
    BadLogin,
    /// A read met a change of leader, and would succeed now.
    LeaderChanged,
    Compacted,
    /// etcd will not begin the downgrade, or has begun one already.
    NoDowngrade,
    /// Any other refusal that surely changed nothing.
    Refusal,
    /// A proposal may have been made, and may yet be applied.
    Unsure,
}

/// Whole messages, because one is a prefix of another.
const ANSWERS: [(&str, Answer); 23] = [
    ("Peer URLs already exists", Answer::MemberExists),
    ("member ID already exist", Answer::MemberExists),
    ("can only promote a learner member", Answer::AlreadyVoter),
    ("member not found", Answer::NoSuchMember),
    ("leader changed", Answer::LeaderChanged),
    ("permission denied", Answer::Unauthorised),
    ("user name is empty", Answer::Unauthorised),
    ("user name not found", Answer::Unauthorised),
    ("authentication is not enabled", Answer::AuthOff),
    ("authentication failed, invalid user ID or password", Answer::BadLogin),
    ("can only promote a learner member which is in sync with leader", Answer::Refusal),
    ("unhealthy cluster", Answer::Refusal),
    ("too many learner members in cluster", Answer::Refusal),
    ("re-configuration failed due to not enough started members", Answer::Refusal),
    ("given member URLs are invalid", Answer::Refusal),
    ("rpc not supported for learner", Answer::Refusal),
    ("not leader", Answer::Refusal),
    ("bad leader transferee", Answer::Refusal),
    ("not capable", Answer::Refusal),
    ("mvcc: required revision has been compacted", Answer::Compacted),
    ("invalid downgrade target version", Answer::NoDowngrade),
    ("cluster has a downgrade job in progress", Answer::NoDowngrade),
    ("mvcc: required revision is a future revision", Answer::Refusal),
];

impl Answer {
    fn of(message: &str) -> Self {
        let known = ANSWERS.iter().find(|(text, _)| text.eq_ignore_ascii_case(message));
        known.map_or(Self::Unsure, |(_, answer)| *answer)
    }
}

impl CallError {
    pub fn answer(&self) -> Option<Answer> {
        match self {
            Self::Etcd { answer, .. } => Some(*answer),
            _ => None,
        }
    }

    pub fn into_fault(self, action: String) -> Fault {
        let kind = match &self {
            Self::NoCertificate => FaultKind::Host,
            Self::NotConnected(_) | Self::Transport(_) | Self::TimedOut => FaultKind::Undecided,
            Self::Etcd { answer: Answer::Unsure | Answer::LeaderChanged, .. } => FaultKind::Undecided,
            Self::Etcd { .. } => FaultKind::Refused,
        };
        let way_out = match self.answer() {
            Some(Answer::Unauthorised) => "; with etcd's auth on, the agent needs TLS and a certificate named root",
            _ => "",
        };
        Fault::new(kind, action, format!("{self}{way_out}"))
    }

    fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |&error| error.source());
        let cause = chain().last().unwrap_or(error).to_string();
        let refused = |error: &io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if chain().filter_map(|error| error.downcast_ref()).any(refused) {
            Self::NotConnected(cause)
        } else {
            Self::Transport(cause)
        }
    }
}

impl From<etcd_client::Error> for CallError {
    fn from(error: etcd_client::Error) -> Self {
        match error {
            // A status that came over the wire has no source. One that the client made up has.
            etcd_client::Error::GRpcStatus(status) => match status.source() {
                Some(source) => Self::of_transport(source),
                None => {
                    let message = status.message().trim_start_matches("etcdserver: ");
                    Self::Etcd { answer: Answer::of(message), message: message.to_owned() }
                }
            },
            etcd_client::Error::TransportError(error) => Self::of_transport(&error),
            other => Self::Transport(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_etcd(message: &str) -> CallError {
        etcd_client::Error::GRpcStatus(tonic::Status::failed_precondition(message)).into()
    }

    #[test]
    fn a_learner_that_lags_is_not_taken_for_a_voter() {
        let voter = "etcdserver: can only promote a learner member";
        assert_eq!(from_etcd(voter).answer(), Some(Answer::AlreadyVoter));
        assert_eq!(from_etcd(&format!("{voter} which is in sync with leader")).answer(), Some(Answer::Refusal));
    }

    #[test]
    fn only_a_known_refusal_promises_that_nothing_happened() {
        let kind = |message| from_etcd(message).into_fault("a call".to_owned()).kind;
        assert_eq!(kind("etcdserver: unhealthy cluster"), FaultKind::Refused);
        for message in ["etcdserver: request timed out", "etcdserver: server stopped", "something new"] {
            assert_eq!(kind(message), FaultKind::Undecided, "{message}");
        }
    }
}
