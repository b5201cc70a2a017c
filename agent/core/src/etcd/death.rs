//! Why etcd exited, from its log. Exit codes do not tell: a removed member exits 0, and most faults 1 or 2.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::extra_flag::is_flag_name;

/// Holds nothing from the log but a flag's name, since etcd logs users' keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum EtcdDeath {
    Removed,
    Damaged {
        what: Damage,
    },
    /// The raft log ends before what this member has acknowledged: it was cut short, or is an older copy.
    LogBehind,
    /// The initial corruption check, if the user has turned it on. Either side may be the damaged one.
    Diverged,
    DiskFull,
    IoError,
    PortInUse,
    /// etcd names the flag only when it cannot parse it.
    BadFlag {
        name: Option<String>,
    },
    NewerData,
    JoinRefused,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    Wal,
    Database,
}

/// The first row that matches wins. The host's faults come first, because they make sound data look damaged.
const SIGNS: &[(EtcdDeath, &[&str])] = &[
    (EtcdDeath::DiskFull, &["no space left on device", "disk quota exceeded"]),
    (EtcdDeath::IoError, &["input/output error", "read-only file system", "structure needs cleaning"]),
    (EtcdDeath::Unknown, &["permission denied", "cannot allocate memory", "out of memory", "too many open files"]),
    (EtcdDeath::PortInUse, &["bind: address already in use"]),
    (EtcdDeath::NewerData, &["invalid downgrade", "cannot create migration plan", "Failed to validate schema"]),
    (EtcdDeath::Removed, &["the member has been permanently removed from the cluster"]),
    (EtcdDeath::LogBehind, &["is out of range [lastIndex("]),
    (EtcdDeath::Diverged, &["found data inconsistency with peers"]),
    (
        EtcdDeath::JoinRefused,
        &[
            "cannot fetch cluster info from peer urls",
            "error validating peerURLs",
            "has already been bootstrapped",
            "incompatible with current running cluster",
        ],
    ),
    (
        EtcdDeath::Damaged { what: Damage::Wal },
        &[
            "walpb: crc mismatch",
            "wal: crc mismatch",
            "wal: file not found",
            "wal: snapshot not found",
            "wal: snapshot mismatch",
            "wal: conflicting metadata found",
            "wal: slice bounds out of range",
            "wal: max entry size limit exceeded",
            "cannot use none as id",
        ],
    ),
    (
        EtcdDeath::Damaged { what: Damage::Database },
        &[
            "failed to find database snapshot file",
            "invalid database",
            "checksum error",
            "failed to unmarshal mvccpb.KeyValue",
            "invalid page type",
            "assertion failed: Page expected to be",
            "freepages: failed to get all reachable pages",
            // A read past the end of the mapped file.
            "[signal SIGBUS",
        ],
    ),
    (EtcdDeath::BadFlag { name: None }, &["failed to verify flags", "auth: invalid auth options"]),
];

/// What etcd says, below the level `fatal`, just before it exits.
const LAST_WARNINGS: [&str; 3] = ["server error", "failed to verify flags", "Failed to validate schema"];
/// When the repair of a torn log fails, only a warning from here gives the cause.
const LOG_REPAIR: &str = "wal/repair.go:";
/// How the Go runtime's own last words begin.
const RUNTIME_PREFIXES: [&str; 3] = ["panic: ", "fatal error: ", "[signal "];

#[derive(Deserialize)]
struct LogLine {
    level: String,
    msg: String,
    #[serde(default)]
    error: String,
    #[serde(default)]
    caller: String,
}

impl EtcdDeath {
    /// Takes the end of the log of one run. A crash buries its cause under a dump of every goroutine, so the end
    /// should be some thousands of lines.
    pub fn classify(log: &str) -> Self {
        if let Some(name) = log.lines().find_map(unparsed_flag) {
            return Self::BadFlag { name: is_flag_name(name).then(|| name.to_owned()) };
        }
        let last_words: Vec<_> = log.lines().filter_map(last_words).collect();
        let is_said = |sign: &&str| last_words.iter().any(|words| words.contains(sign));
        SIGNS.iter().find(|(_, signs)| signs.iter().any(is_said)).map_or(Self::Unknown, |(death, _)| death.clone())
    }
}

/// Other lines may quote a client's key, and a key named after an error must not get a member's data set aside.
fn last_words(line: &str) -> Option<String> {
    if RUNTIME_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) {
        return Some(line.to_owned());
    }
    let LogLine { level, msg, error, caller } = serde_json::from_str(line).ok()?;
    let is_last = matches!(level.as_str(), "fatal" | "panic")
        || LAST_WARNINGS.contains(&msg.as_str())
        || (level == "warn" && caller.starts_with(LOG_REPAIR));
    is_last.then(|| format!("{msg}: {error}"))
}

/// The flag in a complaint of Go's flag parser.
fn unparsed_flag(line: &str) -> Option<&str> {
    let after = |start, marker| line.strip_prefix(start)?.rsplit_once(marker)?.1.split(':').next();
    line.strip_prefix("flag provided but not defined: -")
        .or_else(|| after("invalid value ", "\" for flag -"))
        .or_else(|| after("invalid boolean value ", "\" for -"))
}

impl fmt::Display for EtcdDeath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Removed => "the member has been removed from the cluster",
            Self::Damaged { what: Damage::Wal } => "its write-ahead log is damaged",
            Self::Damaged { what: Damage::Database } => "its database is damaged or missing",
            Self::LogBehind => "its raft log lacks entries that it had acknowledged",
            Self::Diverged => "its data differs from a peer's, and either may be the damaged one",
            Self::DiskFull => "the volume is full",
            Self::IoError => "the volume gave an I/O error or is read-only",
            Self::PortInUse => "another process listens on one of its ports; stop that, or change the port in [etcd]",
            Self::BadFlag { name: Some(name) } => return write!(f, "it refused `--{name}`; check `etcd.extra_flags`"),
            Self::BadFlag { name: None } => "it refused its flags; check `etcd.extra_flags`",
            Self::NewerData => "its data needs a newer etcd; check `etcd.version`",
            Self::JoinRefused => "its peers were out of reach, or did not take it as a member",
            Self::Unknown => "the cause is not known",
        })
    }
}
