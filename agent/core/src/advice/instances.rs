//! The instance types that one can move between. A move keeps the processor's make, and so the architecture.

use std::fmt;

use super::GIB;

/// By size, with CPUs and MiB. T2 has one CPU up to `small`, which changes no choice.
const BURSTABLE: [(&str, u64, u64); 7] = [
    ("nano", 2, 512),
    ("micro", 2, 1024),
    ("small", 2, 2048),
    ("medium", 2, 4096),
    ("large", 2, 8192),
    ("xlarge", 4, 16_384),
    ("2xlarge", 8, 32_768),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct InstanceType {
    family: String,
    size: String,
    pub cpus: u64,
    /// As AWS names it.
    pub memory: u64,
}

impl InstanceType {
    /// `None` for a family whose sizes do not follow the usual steps, and for text that is no type.
    pub fn parse(name: &str) -> Option<Self> {
        let (family, size) = name.split_once('.')?;
        let is_plain = family.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        let (cpus, memory) = match family.as_bytes() {
            _ if !is_plain || family == "m5zn" => return None,
            [b't', b'2'..=b'4', ..] => BURSTABLE.iter().find(|it| it.0 == size).map(|it| (it.1, it.2 << 20))?,
            [class @ (b'c' | b'm' | b'r'), b'4'..=b'9', ..] => {
                let cpus = match size {
                    "medium" => 1,
                    "large" => 2,
                    "xlarge" => 4,
                    _ => 4 * u64::from(size.strip_suffix("xlarge")?.parse::<u8>().ok().filter(|times| *times > 1)?),
                };
                let gib_a_cpu = match class {
                    b'c' => 2,
                    b'm' => 4,
                    _ => 8,
                };
                (cpus, cpus * gib_a_cpu * GIB)
            }
            _ => return None,
        };
        Some(Self { family: family.to_owned(), size: size.to_owned(), cpus, memory })
    }

    pub fn is_burstable(&self) -> bool {
        self.family.starts_with('t')
    }

    /// The sizes of its family, smallest first.
    pub fn sizes(&self) -> Vec<Self> {
        if self.is_burstable() {
            BURSTABLE.iter().filter_map(|(size, ..)| Self::parse(&format!("{}.{size}", self.family))).collect()
        } else {
            Self::steady_sizes(&self.family)
        }
    }

    /// The same, but for a burstable type those of a family that keeps its speed under a lasting load.
    pub fn steady(&self) -> Vec<Self> {
        Self::steady_sizes(match self.family.strip_prefix('t') {
            Some(rest) if rest.ends_with('g') => "m7g",
            Some(rest) if rest.ends_with('a') => "m6a",
            Some(_) => "m6i",
            None => &self.family,
        })
    }

    /// Those that every family of the classes c, m and r has.
    fn steady_sizes(family: &str) -> Vec<Self> {
        let sizes = ["large", "xlarge", "2xlarge", "4xlarge"].map(|size| Self::parse(&format!("{family}.{size}")));
        sizes.into_iter().flatten().collect()
    }

    /// One step down. A burstable type saves too little for the risk.
    pub fn smaller(&self) -> Option<Self> {
        let below = self.sizes().into_iter().rfind(|other| other.memory < self.memory);
        below.filter(|_| !self.is_burstable())
    }
}

impl fmt::Display for InstanceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.family, self.size)
    }
}
