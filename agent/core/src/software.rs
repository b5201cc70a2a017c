//! The agent and etcd as files in the bucket. Each is named by its SHA-256, so a key never changes its content.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::etcd::EtcdVersion;

/// An upstream release is a tenth of this.
pub const ARCHIVE_BYTES_MAX: u64 = 256 << 20;

/// A SHA-256.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Digest([u8; 32]);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a SHA-256 is 64 hex digits, as `sha256sum` prints them")]
pub struct BadDigest;

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl FromStr for Digest {
    type Err = BadDigest;

    fn from_str(text: &str) -> Result<Self, BadDigest> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| BadDigest)
    }
}

impl TryFrom<String> for Digest {
    type Error = BadDigest;

    fn try_from(text: String) -> Result<Self, BadDigest> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The bare binary, below the cluster's folder. The user data spells this out too.
pub fn agent_key(digest: &Digest) -> String {
    format!("software/berth-{digest}")
}

/// The archive, below the cluster's folder.
pub fn etcd_key(version: EtcdVersion, digest: &Digest) -> String {
    format!("software/etcd-{version}-{digest}.tar.gz")
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

    #[test]
    fn keys_are_a_public_format() {
        let digest = Digest::of(b"");
        assert_eq!(agent_key(&digest), format!("software/berth-{EMPTY}"));
        assert_eq!(etcd_key(EtcdVersion::new(3, 5, 21), &digest), format!("software/etcd-3.5.21-{EMPTY}.tar.gz"));
    }

    #[test]
    fn a_digest_is_read_in_either_case_and_only_whole() {
        assert_eq!(EMPTY.to_uppercase().parse(), Ok(Digest::of(b"")));
        for bad in ["", &EMPTY[2..], &format!("{EMPTY}00"), &EMPTY.replace('e', "g")] {
            assert_eq!(bad.parse::<Digest>(), Err(BadDigest));
        }
    }
}
