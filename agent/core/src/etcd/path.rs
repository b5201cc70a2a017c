//! Which versions of etcd can follow which. From etcd's upgrade and downgrade guides.

use super::{EtcdVersion, Support};

/// The minors that the tests have run. Another is taken only on an operator's word.
const TESTED_MINORS: [u32; 2] = [4, 5];

/// The patch that every member needs before the next minor, and what happens from an earlier one.
const GATEWAYS: [(u32, u32, &str); 2] = [
    (5, 26, "3.6 can take promoted members for learners, and bring removed ones back"),
    (6, 11, "3.7 does not support a roll from it"),
];

impl EtcdVersion {
    pub fn is_tested(self) -> bool {
        self.major == 3 && TESTED_MINORS.contains(&self.minor)
    }

    /// 3.5 has the calls too, but they leave the cluster's version as it is.
    pub fn can_downgrade_to(self, older: Self) -> bool {
        self.series() >= (3, 6) && older.series() == (self.major, self.minor - 1)
    }

    /// Whether a cluster whose oldest member runs this version may go to `next`, a later minor or any patch of the same.
    /// The error names the path that works.
    pub fn check_upgrade(self, next: Self) -> Result<(), String> {
        if let Support::Refused(why) = next.support() {
            return Err(why);
        }
        let gateway = |minor| GATEWAYS.into_iter().find(|(of, ..)| *of == minor);
        let lacking = gateway(self.minor).filter(|(_, patch, _)| self.patch < *patch && next.minor > self.minor);
        let problem = match lacking {
            _ if next.minor > self.minor + 1 => "no minor version can be skipped",
            Some((.., problem)) => problem,
            None => return Ok(()),
        };
        let stop = |minor| match gateway(minor) {
            Some((_, patch, _)) => format!("3.{minor}.{patch} or later"),
            None => format!("3.{minor}"),
        };
        let stops: Vec<_> = (self.minor + u32::from(lacking.is_none())..next.minor).map(stop).collect();
        Err(format!("etcd {self} cannot go to {next}, since {problem}; go to {} first", stops.join(" and then to ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(from: &str, to: &str) -> Result<(), String> {
        from.parse::<EtcdVersion>().unwrap().check_upgrade(to.parse().unwrap())
    }

    #[test]
    fn the_next_minor_and_any_safe_patch_are_allowed() {
        for (from, to) in
            [("3.4.23", "3.5.16"), ("3.5.30", "3.5.16"), ("3.5.6", "3.5.26"), ("3.5.26", "3.6.0"), ("3.6.11", "3.7.1")]
        {
            assert_eq!(check(from, to), Ok(()), "{from} to {to}");
        }
    }

    #[test]
    fn a_refusal_names_the_path_that_works() {
        for (from, to, path) in [
            ("3.4.23", "3.5.2", "use 3.5.28 or later"),
            ("3.5.25", "3.6.11", "; go to 3.5.26 or later first"),
            ("3.6.10", "3.7.1", "; go to 3.6.11 or later first"),
            ("3.4.23", "3.6.11", "skipped; go to 3.5.26 or later first"),
            ("3.5.26", "3.7.1", "skipped; go to 3.6.11 or later first"),
            ("3.5.16", "3.7.1", "skipped; go to 3.5.26 or later and then to 3.6.11 or later first"),
        ] {
            let why = check(from, to).unwrap_err();
            assert!(why.ends_with(path), "{why}");
        }
    }

    #[test]
    fn only_3_6_and_later_can_downgrade_and_by_one_minor() {
        let can = |from, to| EtcdVersion::new(3, from, 0).can_downgrade_to(EtcdVersion::new(3, to, 0));
        assert_eq!([can(5, 4), can(6, 5), can(7, 6), can(7, 5), can(6, 6)], [false, true, true, false, false]);
    }
}
