//! Berths' names, their number, and the tags that carry both.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Tag keys. They hold no slash, which instance metadata would refuse.
pub mod tag {
    pub const CLUSTER: &str = "berth:cluster";
    pub const NAME: &str = "berth:name";
    pub const SIZE: &str = "berth:size";
    pub const STATE: &str = "berth:state";
}

/// `etcd-0`, `etcd-1` and so on. The number decides who leaves when the cluster shrinks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BerthName(u8);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a berth's name; berths are named etcd-0 to etcd-6")]
pub struct BadBerthName(pub String);

impl BerthName {
    pub const FIRST: Self = Self(0);

    pub fn new(number: u8) -> Option<Self> {
        (number < Size::LARGEST.0).then_some(Self(number))
    }

    pub fn number(self) -> u8 {
        self.0
    }
}

impl FromStr for BerthName {
    type Err = BadBerthName;

    fn from_str(text: &str) -> Result<Self, BadBerthName> {
        match text.strip_prefix("etcd-").map(str::as_bytes) {
            Some([digit @ b'0'..=b'9']) => Self::new(digit - b'0'),
            _ => None,
        }
        .ok_or_else(|| BadBerthName(text.to_owned()))
    }
}

impl TryFrom<String> for BerthName {
    type Error = BadBerthName;

    fn try_from(text: String) -> Result<Self, BadBerthName> {
        text.parse()
    }
}

impl From<BerthName> for String {
    fn from(name: BerthName) -> Self {
        name.to_string()
    }
}

impl fmt::Display for BerthName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "etcd-{}", self.0)
    }
}

impl fmt::Debug for BerthName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How many berths are wanted: 1, 3, 5 or 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub struct Size(u8);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a cluster's size; use 1, 3, 5 or 7")]
pub struct BadSize(pub String);

impl Size {
    pub const SMALLEST: Self = Self(1);
    pub const LARGEST: Self = Self(7);

    /// The smallest size that has a place for this berth.
    pub fn fitting(berth: BerthName) -> Self {
        Self((berth.0 + 1) | 1)
    }

    pub fn count(self) -> u8 {
        self.0
    }

    pub fn includes(self, berth: BerthName) -> bool {
        berth.0 < self.0
    }

    pub fn berths(self) -> impl Iterator<Item = BerthName> {
        (0..self.0).map(BerthName)
    }
}

impl TryFrom<u8> for Size {
    type Error = BadSize;

    fn try_from(count: u8) -> Result<Self, BadSize> {
        if count % 2 == 1 && count <= Self::LARGEST.0 { Ok(Self(count)) } else { Err(BadSize(count.to_string())) }
    }
}

impl FromStr for Size {
    type Err = BadSize;

    fn from_str(text: &str) -> Result<Self, BadSize> {
        text.trim().parse::<u8>().map_err(|_| BadSize(text.to_owned()))?.try_into()
    }
}

impl From<Size> for u8 {
    fn from(size: Size) -> Self {
        size.0
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_berth_has_one_spelling() {
        assert_eq!("etcd-6".parse::<BerthName>().unwrap().number(), 6);
        for text in ["etcd-7", "etcd-01", "etcd-+1", "etcd-", "Etcd-1", "etcd1", " etcd-1", ""] {
            assert_eq!(text.parse::<BerthName>(), Err(BadBerthName(text.to_owned())));
        }
    }

    #[test]
    fn sizes_are_odd_and_at_most_seven() {
        let sizes: Vec<u8> = (0..=255).filter(|count| Size::try_from(*count).is_ok()).collect();
        assert_eq!(sizes, [1, 3, 5, 7]);
        let fitting: Vec<u8> = Size::LARGEST.berths().map(|berth| Size::fitting(berth).count()).collect();
        assert_eq!(fitting, [1, 3, 3, 5, 5, 7, 7]);
    }
}
