//! What must not grow with the length of a run.

use std::fmt;

use anyhow::{Context, Result, ensure};

use crate::harness::{BerthStatus, CLUSTER, Lab};

/// Prints the agent's KiB of memory that no file backs, its descriptors and its threads, and the directories set aside.
const GAUGE: &str = r#"cd /proc/$(systemctl show --value --property=MainPID berth)
    shopt -s nullglob; aside=(/var/lib/berth/volume/aside/*)
    echo $(awk '/^RssAnon/ { print $2 }' status) $(ls fd | wc -l) $(ls task | wc -l) ${#aside[@]}"#;

/// Each with its bound, which is a few times what a new cluster of five has. That of the bucket follows from the short
/// retention of a run.
const MEASURES: [(&str, u64); 9] = [
    ("KiB of an agent's own memory", 64 << 10),
    ("descriptors of an agent", 100),
    ("threads of an agent", 40),
    ("directories set aside on a volume", 5),
    ("bytes of the record", 16 << 10),
    ("reports", 40),
    ("objects of the backups", 400),
    // They are kept for a year, so only their rate can be held.
    ("new events in a round", 300),
    ("other objects", 60),
];

/// The most of each measure so far.
#[derive(Default)]
pub struct Footprint {
    most: [u64; MEASURES.len()],
    events: usize,
}

impl Footprint {
    /// While the cluster is whole. Fails if a bound is passed.
    pub fn measure(&mut self, lab: &Lab) -> Result<()> {
        let keys = lab.object_keys();
        let count = |folder| keys.iter().filter(|key| key.starts_with(&format!("{CLUSTER}/{folder}/"))).count();
        let [reports, backups, events] = ["reports", "backups", "events"].map(count);
        let new_events = events.saturating_sub(std::mem::replace(&mut self.events, events));
        let others = keys.len() - reports - backups - events;
        let shared = [lab.record().to_string().len(), reports, backups, new_events, others].map(|it| it as u64);
        // A holder may be leaving, after a fault that was healed late.
        let readings = lab.wait_for("a reading of every agent", || {
            let gauged = lab.wait_healthy().berths.into_iter().map(|berth| lab.on(berth.instance(), GAUGE));
            gauged.map(|it| it.succeeded().then_some(it.stdout)).collect::<Option<Vec<_>>>()
        });
        for said in readings {
            let own = said.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>();
            let own = own.ok().filter(|own| own.len() + shared.len() == MEASURES.len());
            self.add(own.with_context(|| format!("the gauge said {said:?}"))?.into_iter().chain(shared))?;
        }
        Ok(())
    }

    fn add(&mut self, readings: impl IntoIterator<Item = u64>) -> Result<()> {
        for ((most, reading), (what, bound)) in self.most.iter_mut().zip(readings).zip(MEASURES) {
            *most = reading.max(*most);
            ensure!(reading <= bound, "there are {reading} {what}, and the bound is {bound}");
        }
        Ok(())
    }
}

/// A run sets too little aside to pass that bound, even if nothing were ever deleted.
pub fn await_empty_aside(lab: &Lab) {
    let is_empty = |berth: &BerthStatus| lab.on(&berth.name, "! ls -d /var/lib/berth/volume/aside/*").succeeded();
    let all_are_empty = || lab.wait_healthy().berths.iter().all(is_empty);
    if !all_are_empty() {
        // The schedule would do the same within two minutes.
        lab.sh("berth backup now && berth backup verify");
        lab.wait_until("the data that was set aside to be deleted", all_are_empty);
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = Vec::from_iter(self.most.iter().zip(MEASURES).map(|(most, (what, _))| format!("{most} {what}")));
        write!(f, "At most: {}.", parts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_past_its_bound_fails_and_is_named() {
        let mut footprint = Footprint::default();
        footprint.add([9000, 100]).unwrap();
        assert!(footprint.add([8000, 101]).unwrap_err().to_string().contains("101 descriptors"));
        assert!(footprint.to_string().contains("9000 KiB"));
    }
}
