//! Turns what an operator asks for into an order that names its targets, or says why it cannot be done.
//!
//! The agents guard the promises whatever is filed. These checks only spare the operator a request that would hang.

use anyhow::{Context, Result, bail, ensure};
use berth_core::model::{BerthName, Role, SubnetId};
use berth_core::observe::{Group, Groups, KeyFacts, Rotation};
use berth_core::record::{Order, Record};
use berth_core::status::{Status, majority};

use super::cert::stored_authorities;
use super::consent::{Proposal, Risk};
use super::status::Look;
use super::target::Target;

#[derive(Clone, Debug)]
pub(super) enum Wish {
    Roll,
    Replace { berth: BerthName, reformat: bool },
    Retire { berth: BerthName },
    Move { berth: BerthName, subnet: SubnetId },
    RotateCa,
    DropOldCa,
}

pub(super) enum Draft {
    Order(Order, Proposal),
    /// There is nothing to do.
    AlreadySo(String),
}

impl Draft {
    fn disruption(order: Order, lines: Vec<String>) -> Self {
        Self::Order(order, Proposal { risk: Risk::Disruption, lines })
    }
}

impl Wish {
    /// The instances, member and generation in an order are those of its filing, and so are not compared.
    pub(super) fn is_met_by(&self, order: &Order) -> bool {
        match (self, order) {
            (Self::Roll, Order::Roll { .. })
            | (Self::RotateCa, Order::RotateCa { .. })
            | (Self::DropOldCa, Order::DropOldCa { .. }) => true,
            (Self::Replace { berth, reformat }, Order::Replace { berth: other, reformat: volume, .. }) => {
                berth == other && *reformat == volume.is_some()
            }
            (Self::Retire { berth }, Order::Retire { berth: other }) => berth == other,
            (Self::Move { berth, subnet }, Order::Move { berth: other, subnet: to, .. }) => {
                berth == other && subnet == to
            }
            _ => false,
        }
    }

    pub(super) async fn draft(&self, target: &Target, record: &Record) -> Result<Draft> {
        let status = &Look::steady(target).await?.status(target);
        ensure!(
            record.wanted_berths().count() != 2 || !matches!(self, Self::Roll | Self::RotateCa | Self::DropOldCa),
            "neither of two voters can be spared for a restart; bring a third berth in first"
        );
        let mut draft = match self {
            Self::Roll => roll(status),
            Self::Replace { berth, reformat } => replace(record, status, *berth, *reformat),
            Self::Retire { berth } => retire(record, status, *berth),
            Self::Move { berth, subnet } => relocate(target, record, status, *berth, subnet).await,
            Self::RotateCa => rotate_ca(&stored_authorities(target).await?.facts()),
            Self::DropOldCa => drop_old_ca(&stored_authorities(target).await?.facts()),
        }?;
        if let (
            Self::Replace { berth, .. } | Self::Retire { berth } | Self::Move { berth, .. },
            Draft::Order(_, proposal),
        ) = (self, &mut draft)
        {
            proposal.lines.extend(crossing(record, status, *berth));
        }
        Ok(draft)
    }
}

fn crossing(record: &Record, status: &Status, berth: BerthName) -> Option<String> {
    let upgrade = record.upgrade().filter(|upgrade| upgrade.is_minor())?;
    let mut others = status.berths.iter().filter(|row| row.name != berth);
    others.all(|row| row.etcd.is_some_and(|running| upgrade.is_taken_by(running))).then(|| {
        format!("No other member runs etcd {}, so this may pass its upgrade's POINT OF NO EASY RETURN.", upgrade.from)
    })
}

fn roll(status: &Status) -> Result<Draft> {
    let Status { health, problems, .. } = status;
    ensure!(status.is_sound(), "a roll needs a healthy cluster, and this one is {health}: {}", problems.join("; "));
    let mut berths: Vec<_> = status.berths.iter().collect();
    // Leadership then moves once only.
    berths.sort_by_key(|berth| (berth.role == Some(Role::Leader), berth.name));
    let instances: Vec<_> = berths.iter().filter_map(|berth| Some((berth.name, berth.instance.clone()?))).collect();

    let mut lines = vec!["Auto Scaling will replace these instances, one at a time:".to_owned()];
    lines.extend(instances.iter().map(|(berth, instance)| format!("  {berth}  {instance}")));
    if status.failures_tolerated == Some(0) {
        lines.push("The cluster tolerates no failure, so writes stop while a volume changes hands.".to_owned());
        lines.extend((instances.len() == 1).then(|| "An update by `berth deploy` borrows members instead.".to_owned()));
    }
    Ok(Draft::disruption(Order::Roll { instances }, lines))
}

fn replace(record: &Record, status: &Status, berth: BerthName, reformat: bool) -> Result<Draft> {
    ensure_removable(record, status, berth)?;
    let member = record.member_of(berth);
    let mut lines = Vec::from_iter(member.map(|member| format!("Member {member} will be removed from the cluster.")));
    lines.push(format!("{berth} will join as a new learner, and copy the data from the others."));
    if !reformat {
        lines.push("Its present data is set aside on its volume, not deleted.".to_owned());
        return Ok(Draft::disruption(Order::Replace { berth, member, reformat: None }, lines));
    }
    let row = status.berth(berth);
    let volume = row.and_then(|row| row.volume.clone()).with_context(|| format!("{berth} has no volume to format"))?;
    ensure!(
        row.is_some_and(|row| row.role.is_none() && row.serving != Some(true)),
        "{berth}'s member runs, so {volume} mounts and needs no formatting; leave --reformat out"
    );
    lines.push(format!("{volume} will be FORMATTED if it does not mount. All that is on it is then lost."));
    Ok(Draft::Order(Order::Replace { berth, member, reformat: Some(volume) }, Proposal { risk: Risk::Loss, lines }))
}

fn retire(record: &Record, status: &Status, berth: BerthName) -> Result<Draft> {
    if record.berths.get(&berth).is_some_and(|entry| entry.retired) {
        return Ok(Draft::AlreadySo(format!("{berth} is already retired.")));
    }
    ensure_removable(record, status, berth)?;
    ensure!(record.berths.contains_key(&berth), "{berth} has never had a volume; lower the cluster's size instead");
    let left = record.wanted_berths().count() - 1;
    let lines = vec![
        format!("{berth}'s member will be removed. Its volume is kept, tagged retired, and never claimed again."),
        format!("Members left: {left}. Failures tolerated: {}.", left.saturating_sub(majority(left))),
    ];
    Ok(Draft::disruption(Order::Retire { berth }, lines))
}

async fn relocate(
    target: &Target,
    record: &Record,
    status: &Status,
    berth: BerthName,
    subnet: &SubnetId,
) -> Result<Draft> {
    ensure_wanted(record, berth)?;
    let (account, holder) = (target.account(), status.berth(berth).and_then(|row| row.instance.as_ref()));
    let (zone, groups, interfaces) =
        tokio::try_join!(account.zone_of(subnet), account.groups(holder), account.interfaces())?;
    let zone = zone.with_context(|| format!("{} has no subnet {subnet}", target.region))?;
    let group = own_group(&groups, berth)?;
    let present = record.berths.get(&berth).map(|entry| &entry.zone);
    if present == Some(&zone) {
        ensure!(group.subnets.contains(subnet), "{berth} is already in {zone}; choose a subnet in another zone");
        return Ok(Draft::AlreadySo(format!("{berth} is already in {subnet}.")));
    }
    ensure!(
        !group.in_stack,
        "{berth}'s group {} belongs to a CloudFormation stack, whose next update would move it back; change the \
         stack's parameter Subnet{} instead",
        group.name,
        berth.number()
    );
    if let Some(interface) = interfaces.iter().find(|interface| interface.name == Some(Ok(berth))) {
        bail!(
            "{berth}'s address is the ENI {}, which cannot leave {}; create one with the same tags in {subnet}, \
             and point the group {} at that subnet",
            interface.id,
            interface.zone,
            group.name
        );
    }
    ensure_removable(record, status, berth)?;
    let lines = vec![
        format!("The group {} will launch into {subnet} in {zone}.", group.name),
        format!("{berth} gets a new volume and a new member there, and keeps its address. Its old volume is kept."),
    ];
    Ok(Draft::disruption(Order::Move { berth, subnet: subnet.clone(), zone }, lines))
}

fn own_group(groups: &Groups, berth: BerthName) -> Result<&Group> {
    match groups.0.iter().filter(|group| group.berth == Some(Ok(berth))).collect::<Vec<_>>()[..] {
        [group] => Ok(group),
        [] => {
            bail!("no group is tagged for {berth} alone; in a pool, retire the berth and add a volume in the new zone")
        }
        [first, second, ..] => bail!("{} and {} are both tagged for {berth}; remove one", first.name, second.name),
    }
}

fn rotate_ca(keys: &KeyFacts) -> Result<Draft> {
    let from = match keys.rotation {
        Rotation::Settled => keys.generation,
        // A rotation that was cancelled halfway goes on from there.
        Rotation::TrustingNext => keys.generation.saturating_sub(1),
        Rotation::TrustingOld => bail!(
            "the CAs have been rotated, and the old ones are still trusted; issue each client's files again, then \
             run `berth cert rotate-ca --drop-old`"
        ),
    };
    let lines = vec![
        "Members will restart one at a time to trust new CAs beside the old, and then take certificates from the new."
            .to_owned(),
        "Clients' present files work until --drop-old.".to_owned(),
    ];
    Ok(Draft::disruption(Order::RotateCa { from }, lines))
}

fn drop_old_ca(keys: &KeyFacts) -> Result<Draft> {
    match keys.rotation {
        Rotation::Settled => {
            bail!("no old CA is trusted, so there is none to drop; `berth cert rotate-ca` makes new ones")
        }
        Rotation::TrustingNext => {
            bail!("the old CAs still issue; finish the rotation with `berth cert rotate-ca` first")
        }
        Rotation::TrustingOld => {}
    }
    let lines = vec![
        "Members will restart one at a time to trust the new CAs alone.".to_owned(),
        "Every client whose certificate is older than the rotation is then locked out.".to_owned(),
    ];
    Ok(Draft::disruption(Order::DropOldCa { from: keys.generation }, lines))
}

pub(super) fn ensure_wanted(record: &Record, berth: BerthName) -> Result<()> {
    let wanted: Vec<_> = record.wanted_berths().map(|berth| berth.to_string()).collect();
    ensure!(record.wants(berth), "{berth} is not one of the cluster's berths, which are {}", wanted.join(", "));
    Ok(())
}

/// A removal needs a quorum, and must leave one behind.
fn ensure_removable(record: &Record, status: &Status, berth: BerthName) -> Result<()> {
    ensure_wanted(record, berth)?;
    ensure!(record.wanted_berths().count() > 1, "{berth} has the only copy of the data; grow the cluster first");
    ensure!(status.failures_tolerated.is_some(), "only a quorum can remove a member, and {}", status.summary);
    let row = status.berth(berth).filter(|row| row.member_id.is_some() && row.role != Some(Role::Learner));
    let voters = status.voters.saturating_sub(row.is_some().into());
    let serving = status.voters_serving.saturating_sub(row.is_some_and(|row| row.serving == Some(true)).into());
    ensure!(
        serving >= majority(voters),
        "without {berth}, {serving} of {voters} voters would serve, which is no quorum; mend the others first"
    );
    Ok(())
}
