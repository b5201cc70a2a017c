//! What a deployment does to the volumes that members have.

use berth_core::config::Config;

use super::parameters::{Parameters, VOLUME_IOPS, VOLUME_SIZE, VOLUME_THROUGHPUT};
use super::template::Layout;

const UNITS: [&str; 3] = ["GiB", "IOPS", "MiB/s"];

/// In the order of [`UNITS`]. `None` is the volume type's own.
fn asked_for(parameters: &Parameters, config: &Config) -> [Option<u64>; 3] {
    match config.volume.as_ref().filter(|_| parameters.layout() == Layout::Cluster) {
        Some(volume) => [Some(volume.size_gib()), volume.iops.map(Into::into), volume.throughput.map(Into::into)],
        None => [VOLUME_SIZE, VOLUME_IOPS, VOLUME_THROUGHPUT].map(|name| parameters.get(name).parse().ok()),
    }
}

/// For the preview.
pub fn lines(old: (&Parameters, &Config), new: (&Parameters, &Config)) -> Vec<String> {
    let changes = asked_for(old.0, old.1).into_iter().zip(asked_for(new.0, new.1)).zip(UNITS);
    let (raised, lowered): (Vec<_>, Vec<_>) =
        changes.filter(|((old, new), _)| old != new).partition(|((old, new), _)| new > old);
    let words = |changes: &[((_, Option<u64>), &str)]| {
        let one = |((_, new), unit): &(_, &str)| match new {
            Some(new) => format!("{new} {unit}"),
            None => format!("the default {unit}"),
        };
        Vec::from_iter(changes.iter().map(one)).join(" and ")
    };
    let mut lines = Vec::new();
    if !raised.is_empty() {
        lines
            .push(format!("Raise each member's volume to {}, in place. EBS takes four changes a day.", words(&raised)));
    }
    if !lowered.is_empty() {
        lines.push(match new.0.layout() {
            Layout::Cluster => format!("Only new volumes get {}: agents lower nothing.", words(&lowered)),
            Layout::Pool => format!("Lower each member's volume to {}, in place.", words(&lowered)),
        });
    }
    lines
}
