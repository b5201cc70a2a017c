//! The two JSON documents: a snapshot's manifest and a proof's note.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::database::KNOWN_STORAGE;
use crate::hashed::{HASH_SIZE, Sha256};
use crate::snapshot::Digest;
use crate::{Error, ProofName, Result, SnapshotName};

const FORMAT: u64 = 1;
/// Both are under 1 KiB.
const MAX_SIZE: usize = 64 << 10;

/// Written last: a snapshot without one does not count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub snapshot: SnapshotName,
    pub cluster: String,
    pub identity: String,
    /// etcd's own.
    pub cluster_id: u64,
    /// How many berths were wanted.
    pub cluster_size: u8,
    pub etcd_version: String,
    pub term: u64,
    /// Why it was taken, for people.
    pub reason: String,
    /// As read before the snapshot began, if this etcd tells.
    pub auth: Option<Auth>,
    #[serde(flatten)]
    pub digest: Digest,
}

/// The state of etcd's users and roles, whose changes no watch shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Auth {
    pub revision: u64,
    pub enabled: bool,
}

/// Written only for a proof that succeeded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    #[serde(flatten)]
    pub name: ProofName,
    pub took_ms: u64,
    pub comparison: Comparison,
    /// Who ran it, for people.
    pub by: String,
}

/// What the restored etcd was held against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    /// A live member's HashKV at the same revision.
    Hash,
    /// A live member's keys and values at the same revision.
    Keys,
    /// Nothing: etcd opened it, hashed it, and was at the expected revision.
    #[serde(other)]
    Opened,
}

impl Manifest {
    /// False for an etcd that is newer than any whose storage is known. Only the snapshot itself can tell for sure.
    pub fn may_be_foldable(&self) -> bool {
        let mut numbers = self.etcd_version.split('.').map(|number| number.parse::<u32>().ok());
        let version = numbers.next().flatten().zip(numbers.next().flatten());
        version <= KNOWN_STORAGE.into_iter().max()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        seal(self)
    }

    pub fn parse(bytes: &[u8], name: &SnapshotName) -> Result<Self> {
        let manifest: Self = open(bytes, "manifest", "a snapshot's manifest")?;
        if manifest.snapshot != *name {
            return Err(Error::Damaged("it describes another snapshot than its name says"));
        }
        Ok(manifest)
    }
}

impl Proof {
    pub fn to_bytes(&self) -> Vec<u8> {
        seal(self)
    }

    pub fn parse(bytes: &[u8], name: &ProofName) -> Result<Self> {
        let proof: Self = open(bytes, "proof's note", "a proof's note")?;
        if proof.name != *name {
            return Err(Error::Damaged("it describes another proof than its name says"));
        }
        Ok(proof)
    }
}

/// `checksum` is the SHA-256 of the document's text with zeros in its place.
#[derive(Serialize)]
struct Sealed<'a, T> {
    format: u64,
    checksum: &'a str,
    #[serde(flatten)]
    body: &'a T,
}

fn zeros() -> String {
    "0".repeat(2 * HASH_SIZE)
}

fn checksum(text: &str) -> String {
    let mut hash = Sha256::new();
    hash.update(text.as_bytes());
    hex::encode(hash.sum())
}

fn seal(body: &impl Serialize) -> Vec<u8> {
    let sealed = Sealed { format: FORMAT, checksum: &zeros(), body };
    let text = serde_json::to_string_pretty(&sealed).expect("plain fields always serialize") + "\n";
    text.replacen(&zeros(), &checksum(&text), 1).into_bytes()
}

fn open<T: DeserializeOwned>(bytes: &[u8], what: &'static str, a_what: &'static str) -> Result<T> {
    if bytes.is_empty() {
        return Err(Error::Empty);
    }
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_SIZE).ok_or(Error::NotA(a_what))?;
    let document: serde_json::Value = serde_json::from_str(text)
        .map_err(|error| if error.is_eof() { Error::Truncated } else { Error::NotA(a_what) })?;
    match document["format"].as_u64() {
        Some(FORMAT) => {}
        Some(found) => return Err(Error::UnknownFormat { what, found }),
        None => return Err(Error::NotA(a_what)),
    }
    let stated = document["checksum"].as_str().unwrap_or_default();
    if checksum(&text.replacen(stated, &zeros(), 1)) != stated {
        return Err(Error::Damaged("its checksum does not match"));
    }
    serde_json::from_value(document).map_err(|_| Error::NotA(a_what))
}
