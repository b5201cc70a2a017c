//! What a deployment does to the members' version of etcd. The stack only carries the wish, and the agents follow it.

mod choice;
mod steps;

use anyhow::{Result, bail, ensure};
use berth_core::etcd::EtcdVersion;
use berth_core::record::{Upgrade, Versions};
use berth_core::software::Digest;

pub use self::choice::{choose, shift};
use super::standing::Standing;
use crate::cli::backup::Obstacle;

/// A version that was named, and is not simply the one that every member runs.
pub struct Shift {
    pub from: EtcdVersion,
    pub to: EtcdVersion,
    way: Way,
    /// Why members would not take it unasked.
    declined: Option<String>,
    /// Its minor has never been run here, and nobody has confirmed it.
    pub is_unconfirmed: bool,
    rehearsal: Rehearsal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Forward,
    /// From an upgrade that has not passed its last member.
    Back,
    /// The data needs a later minor.
    Barred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rehearsal {
    /// Before the stack is touched, with this archive.
    First(Digest),
    /// For this reason, the agents do it once they have the wish.
    Later(&'static str),
    Waived {
        /// The record says so already.
        is_recorded: bool,
    },
    /// The upgrade is open, or there is none.
    NotNeeded,
}

impl Shift {
    /// `None` if no member is to change, or if nothing says what they run. `archive` is the wish's, if the bucket is
    /// to have it.
    pub fn judge(standing: &Standing, to: EtcdVersion, archive: Option<Digest>, waives: bool) -> Result<Option<Self>> {
        let Some(from) = standing.etcd() else { return Ok(None) };
        if standing.is_adopting() {
            let (major, minor) = from.series();
            ensure!(
                to.series() == from.series(),
                "the cluster that is being taken over runs etcd {from}, so its new members cannot run {to}; pass \
                 --etcd-version {major}.{minor}, and upgrade after `berth migrate finish`"
            );
            return Ok(None);
        }
        let versions = standing.versions();
        let open = versions.and_then(|versions| versions.upgrade.as_ref());
        let needed = versions.map_or(from, Versions::needed);
        let (from, way) = match open {
            _ if to.series() < needed.series() => (needed, Way::Barred),
            None if to == from => return Ok(None),
            Some(open) if to == open.from => (open.to, Way::Back),
            Some(open) if open.is_reversed() => bail!("etcd {} is being rolled back; wait for that to end", open.to),
            Some(open) if open.is_minor() && to.series() == from.series() => {
                bail!("the upgrade from etcd {from} to {} is open; go back to {from} first, and then to {to}", open.to)
            }
            _ => from.check_upgrade(to).map(|()| (from, Way::Forward)).map_err(anyhow::Error::msg)?,
        };
        let allowed = versions.and_then(|versions| versions.allowed(to));
        let is_recorded = allowed.is_some_and(|allowed| allowed.without_rehearsal);
        let rehearsal = match archive {
            _ if way != Way::Forward => Rehearsal::NotNeeded,
            _ if waives || is_recorded => Rehearsal::Waived { is_recorded },
            _ if open.is_some_and(|open| open.to == to) => Rehearsal::NotNeeded,
            _ if standing.has_old_agents() => Rehearsal::Later("the running agents know no rehearsals"),
            _ if versions.is_none() || !standing.has_quorum() => Rehearsal::Later("the cluster does not serve yet"),
            None => Rehearsal::Later("this etcd does not come from the bucket"),
            Some(digest) => Rehearsal::First(digest),
        };
        let needs_backup = matches!(rehearsal, Rehearsal::First(_) | Rehearsal::Later(_));
        ensure!(
            !(needs_backup && matches!(standing.status.as_ref().and_then(Obstacle::in_the_way), Some(Obstacle::Off))),
            "a change of version begins with a proven backup, and backups are off; turn them on first, or pass \
             --no-rehearsal"
        );
        let may_lift = way != Way::Barred && !open.is_some_and(Upgrade::is_reversed);
        let declined = versions.and_then(|it| it.declined(to)).filter(|_| may_lift).map(|it| it.why.clone());
        let is_unconfirmed =
            way == Way::Forward && to.series() != from.series() && !to.is_tested() && allowed.is_none();
        let shift = Self { from, to, way, declined, is_unconfirmed, rehearsal };
        ensure!(
            versions.is_some() || !shift.needs_word(),
            "the record knows no versions yet, so it cannot hold your word for etcd {to}; first bring the agents up to \
             date with `berth deploy --agent self`"
        );
        Ok(Some(shift))
    }

    /// Whether members restart for it.
    pub fn moves_members(&self) -> bool {
        self.way != Way::Barred
    }

    /// Whether the agents would not follow the wish until the record says that they may.
    pub fn needs_word(&self) -> bool {
        self.declined.is_some() || self.is_unconfirmed || self.rehearsal == Rehearsal::Waived { is_recorded: false }
    }

    fn is_minor(&self) -> bool {
        self.from.series() != self.to.series()
    }

    /// For the preview. `hurries` means that the soak is left out.
    pub fn lines(&self, hurries: bool) -> Vec<String> {
        let Self { from, to, .. } = self;
        let mut lines = vec![match self.way {
            Way::Forward if to > from => format!("Upgrade etcd from {from} to {to}, one member at a time."),
            Way::Forward => format!("Take etcd from {from} to {to}, one member at a time."),
            Way::Back => format!("End the upgrade to etcd {from}: members that have taken it go back to {to}."),
            Way::Barred => self.barred(),
        }];
        lines.extend(self.declined.iter().map(|why| format!("  Try {to} again, which members had left alone: {why}.")));
        if self.is_unconfirmed {
            lines.push(format!("  Berth has NEVER been run with the minor version of {to}. Try it on a copy first."));
        }
        lines.extend(match self.rehearsal {
            Rehearsal::First(_) => Some("  First prove the newest backup, and rehearse on it.".to_owned()),
            Rehearsal::Later(why) => Some(format!("  No rehearsal now, since {why}. One precedes the first member.")),
            Rehearsal::Waived { .. } => Some("  No backup is proven for it, and nothing is rehearsed.".to_owned()),
            Rehearsal::NotNeeded => None,
        });
        if self.way == Way::Forward && self.is_minor() {
            lines.push(match hurries {
                true => "  There is no soak for a sole member: going back will take `berth upgrade rollback`.".into(),
                false => {
                    format!("  The last member stays on {from} for `upgrade.soak`, and till then a roll goes back.")
                }
            });
        }
        lines
    }

    fn barred(&self) -> String {
        let Self { from, to, .. } = self;
        format!("The members keep etcd {from}, since {to} cannot open its data. `berth upgrade rollback` goes back.")
    }
}
