//! The operator: what the CLI and a stack update do.

use std::time::Duration;

use berth_core::config::AddressKind;
use berth_core::model::{BerthName, Size, Token, Unknown};
use berth_core::observe::Rotation;
use berth_core::record::{Change, Finished, Order, Pause, Request};

use super::{Deed, Mend};
use crate::world::World;

impl World<'_> {
    pub(super) fn operate(&mut self, deed: Deed) {
        let has_group = |berth: &BerthName| self.site.cloud.group(&self.deployment.group_name(*berth)).is_some();
        let berth = |number| BerthName::new(number).filter(has_group);
        match deed {
            _ if self.deployment.being_deleted => {}
            Deed::Resize { size, clean_up } => {
                let size: Size = size.try_into().expect("a size is 1, 3, 5 or 7");
                self.judge.ordered.extend(Size::LARGEST.berths().filter(|berth| !size.includes(*berth)));
                self.deployment.size = size;
                self.deployment.grow(&mut self.site);
                self.until(clean_up, Mend::CleanUp);
            }
            Deed::MoveGroup { berth: number, zone } => {
                let Some(berth) = berth(number) else { return };
                self.judge.ordered.push(berth);
                self.deployment.move_group(&mut self.site.cloud, berth, zone.into());
            }
            Deed::Redeploy { after } | Deed::Readdress { after } => {
                self.deployment.being_deleted = true;
                self.deployment.clean_up(&mut self.site.cloud);
                self.site.machines.iter_mut().for_each(|machine| machine.of_deleted_stack = true);
                self.until(after, if matches!(deed, Deed::Redeploy { .. }) { Mend::Redeploy } else { Mend::Readdress });
            }
            Deed::Pause { lasts } => {
                let until = self.site.true_time().checked_add(Duration::from_millis(lasts)).expect("runs last minutes");
                self.change_record(&Change::Pause(Pause { until, by: "operator".into() }));
            }
            Deed::Roll => {
                let holder = |berth| Some((berth, self.site.machines[self.site.holder(berth)?].me.instance.clone()));
                self.file(Order::Roll { instances: Size::LARGEST.berths().filter_map(holder).collect() });
            }
            Deed::Replace(number) => {
                let Some(berth) = berth(number) else { return };
                let member = self.site.record().and_then(|record| record.member_of(berth));
                self.judge.ordered.push(berth);
                self.file(Order::Replace { berth, member, reformat: None });
            }
            Deed::Retire(number) => {
                let Some(berth) = berth(number) else { return };
                self.judge.ordered.push(berth);
                self.file(Order::Retire { berth });
            }
            Deed::RequestMove { berth: number, zone } => {
                // An ENI cannot follow its berth to another zone.
                let Some(berth) = berth(number).filter(|_| self.site.config.address.kind != AddressKind::Eni) else {
                    return;
                };
                let subnet = &self.site.cloud.subnets()[usize::from(zone)];
                self.judge.ordered.push(berth);
                self.file(Order::Move { berth, subnet: subnet.id.as_str().into(), zone: subnet.zone.as_str().into() });
            }
            Deed::RotateCa => match self.site.bucket.keys.as_ref().map(|keys| (keys.rotation, keys.generation)) {
                Some((Rotation::Settled, from)) => self.file(Order::RotateCa { from }),
                Some((Rotation::TrustingOld, from)) => self.file(Order::DropOldCa { from }),
                _ => {}
            },
            Deed::Restore { back } => self.restore_back(back.into()),
            Deed::Import => self.import(Vec::new()),
            Deed::Undo => self.undo(),
            Deed::Recover { give_up, tries } => self.keep_trying_to_recover(give_up, tries),
            Deed::Cancel => self.cancel(),
        }
    }

    pub(super) fn cancel(&mut self) {
        let Some(record) = self.site.record() else { return };
        self.judge.epochs.note_sealing(record, self.site.now);
        self.tally.add("cancellations after the seal", record.sealing().is_some().into());
        if let Some(id) = record.request.as_ref().map(|request| request.id.clone()) {
            self.change_record(&Change::Finish(Finished { id, failure: Some("cancelled".into()) }));
        }
    }

    pub(super) fn file(&mut self, order: Order) {
        let (id, at) = (format!("request-{}", self.serial()).into(), self.site.true_time());
        if let Order::Recover(recovery) = &order {
            self.judge.epochs.asked.push((Token::clone(&id), recovery.goal.clone()));
        }
        self.change_record(&Change::File(Request { id, by: "operator".into(), at, order, unknown: Unknown::new() }));
    }

    pub(super) fn resume(&mut self) {
        if self.site.record().is_some_and(|record| record.pause.is_some()) {
            self.change_record(&Change::Resume);
        }
    }

    pub(super) fn change_record(&mut self, change: &Change) {
        let Some((record, etag)) = self.site.bucket.record.clone() else { return };
        match record.apply(change) {
            Ok(next) => {
                self.tell("operator", format_args!("{change}"));
                self.site.bucket.put_record(&mut self.site.cloud, &next, Some(&etag)).expect("nobody came between");
            }
            Err(refusal) => self.tell("operator", format_args!("is refused: {refusal}")),
        }
    }
}
