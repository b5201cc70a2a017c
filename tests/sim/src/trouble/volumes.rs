//! What can befall a volume.

use std::sync::Arc;

use berth_cloud::{Afterwards, Tags};
use berth_core::check::Owner;
use berth_core::etcd::{Damage, EtcdDeath};
use berth_core::model::{BerthName, Epoch, Stamp};

use super::{Blow, Harm, Mend, Stranger};
use crate::deployment::berth_tags;
use crate::site::{Files, Medium, MediumId, Structure, Surface};
use crate::world::World;

/// The identity of a stranger of the same name.
pub const ANOTHER: &str = "another";

impl World<'_> {
    /// The volume that the record names, or else the berth's newest.
    pub(super) fn volume_of(&self, berth: BerthName) -> Option<MediumId> {
        let current = self.site.record().and_then(|record| self.site.medium_of(record.volume_of(berth)?.as_str()));
        let newest = || self.site.media.iter().rposition(|medium| medium.berth == berth && !medium.gone);
        current.filter(|medium| !self.site.media[*medium].gone).or_else(newest)
    }

    pub(super) fn harm(&mut self, berth: u8, harm: Harm) {
        let Some(id) = BerthName::new(berth).and_then(|berth| self.volume_of(berth)) else { return };
        let holder = self.site.powered().find(|node| self.site.machines[*node].devices().contains(&id));
        let medium = &mut self.site.media[id];
        let (volume, berth) = (medium.volume.as_str().into(), medium.berth);
        match harm {
            Harm::Delete => self.delete(id),
            Harm::Fail => medium.gone |= self.site.cloud.fail_volume(&volume).is_ok(),
            Harm::ForceDetach => drop(self.site.cloud.detach_volume(&volume, None, true)),
            Harm::SwapForBlank => {
                self.delete(id);
                self.deployment.provide_volume(&mut self.site, berth, None);
            }
            Harm::SwapForCopy { after, keep } => {
                let mut copy = Box::new(medium.clone());
                for wal in copy.files_mut().into_iter().filter_map(|files| files.wal.as_mut()) {
                    *wal = self.etcd.keep(self.etcd.wal(*wal).clone());
                }
                self.until(after, Mend::Restore { copy, original: id, keep });
            }
            Harm::SwapForStranger(stranger) => self.swap_for_stranger(id, stranger),
            Harm::Stall { lasts } => {
                medium.stalled = true;
                self.until(lasts, Mend::Volume(id));
            }
            Harm::Fill { lasts } => {
                medium.full = medium.files().is_some_and(|files| files.wal.is_some());
                if let Some(node) = holder.filter(|_| medium.full) {
                    self.etcd_died(node, EtcdDeath::DiskFull);
                }
                self.until(lasts, Mend::Volume(id));
            }
            _ => {
                let is_whole = self.all_serve();
                holder.into_iter().for_each(|node| self.hit(node, Blow::PowerLoss(Afterwards::Restart)));
                self.damage(id, harm, is_whole);
            }
        }
        self.apply_effects();
    }

    /// `is_whole`: every voter has every entry.
    fn damage(&mut self, id: MediumId, harm: Harm, is_whole: bool) {
        let has_peers = self.judge.standing().voters.len() >= 3;
        let medium = &mut self.site.media[id];
        if let Harm::ReadErrors { lasts } = harm {
            medium.unreadable = true;
            return self.until(lasts, Mend::Volume(id));
        }
        // Damage would take away whatever marks a stranger's volume as such.
        let is_ours = medium.owner != Owner::Stranger;
        let Some(files) = medium.files_mut().filter(|_| is_ours) else { return };
        self.tally.count("volumes damaged");
        match (harm, files.wal) {
            (Harm::Wipe, _) => medium.surface = Surface::Blank,
            (Harm::ZeroSuperblock, _) => files.structure = Structure::Headless,
            (Harm::BreakFilesystem, _) => files.structure = Structure::Unmountable,
            (Harm::LoseWal, _) => files.wal = None,
            (Harm::DamageWal, Some(wal)) => self.etcd.wal_mut(wal).damage = Some(Damage::Wal),
            (Harm::DamageDatabase, Some(wal)) => self.etcd.wal_mut(wal).damage = Some(Damage::Database),
            // Nothing can notice these two from inside, so they are survivable only once, and beside sound peers.
            (Harm::CutWalShort | Harm::ChangeValue, Some(wal))
                if is_whole && has_peers && !self.judge.has_hidden_damage =>
            {
                self.judge.has_hidden_damage = true;
                match harm {
                    Harm::CutWalShort => self.etcd.cut_short(wal),
                    _ => self.etcd.wal_mut(wal).tainted = true,
                }
            }
            _ => {}
        }
    }

    pub(super) fn delete(&mut self, id: MediumId) {
        let medium = &mut self.site.media[id];
        medium.gone = true;
        if self.site.cloud.lose_volume(&medium.volume.as_str().into()).is_ok() {
            self.tally.count("volumes lost");
        }
    }

    pub(super) fn restore(&mut self, copy: Medium, original: MediumId, keep: bool) {
        // Tools that restore a volume copy its tags, or are given only the two that Berth asks for.
        let copied = self.site.volume(&copy.volume).map(|volume| volume.tags.clone()).filter(|_| self.rng.bool());
        let tags: Tags = copied.unwrap_or_else(|| berth_tags(copy.berth));
        if !keep {
            self.delete(original);
        }
        let id = self.deployment.provide_volume(&mut self.site, copy.berth, Some(tags));
        let medium = &mut self.site.media[id];
        (medium.surface, medium.owner, medium.from_snapshot) = (copy.surface, copy.owner, true);
        medium.copied_wal = medium.files().and_then(|files| files.wal);
        let volume = medium.volume.clone();
        self.tally.count("volumes copied");
        self.tell("TROUBLE", format_args!("{volume} is a copy of {}", copy.volume));
    }

    fn swap_for_stranger(&mut self, original: MediumId, stranger: Stranger) {
        let berth = self.site.media[original].berth;
        // While a cluster is being founded, another identity's stamp may be the only one that there is.
        let stamp = self.site.media[original].files().and_then(|files| files.stamp.clone());
        let Some(stamp) = stamp.filter(|_| self.judge.origin.is_some()) else { return };
        self.delete(original);
        let id = self.deployment.provide_volume(&mut self.site, berth, None);
        let medium = &mut self.site.media[id];
        let ours = Stamp { volume: medium.volume.clone(), ..Stamp::clone(&stamp) };
        let stamp = match stranger {
            Stranger::OtherIdentity => Some(Stamp { identity: ANOTHER.into(), ..ours }),
            Stranger::LaterEpoch => Some(Stamp { epoch: Epoch { number: 99, token: "later".into() }, ..ours }),
            Stranger::OtherFilesystem | Stranger::PartitionTable => None,
        }
        .map(Arc::new);
        let empty = Files::new(self.site.config.disk.filesystem, Structure::Sound);
        let files =
            Files { labelled: stamp.is_some(), checkpointed_stamp: stamp.clone(), stamp, has_data: true, ..empty };
        medium.owner = Owner::Stranger;
        medium.surface = match stranger {
            Stranger::PartitionTable => Surface::Foreign,
            _ => Surface::Filesystem(files.into()),
        };
        self.tally.count("strangers' volumes");
    }
}
