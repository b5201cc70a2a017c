//! Restarts a member for what etcd reads only when it starts: the CAs that it trusts, and its own URLs.

use super::certificates::installed_trust;
use super::settings::next_settings;
use crate::observe::{Probe, Unit};
use crate::plan::engine::{Flow, Optional, Pass, Timer, act, idle};
use crate::plan::facts;
use crate::plan::facts::pace::{SETTLED, WATCHFUL};
use crate::plan::permit::permit;
use crate::record::Purpose;
use crate::step::HostStep;

pub fn restart_if_outdated(pass: &mut Pass<'_>) -> Flow {
    let claim = facts::held(pass)?;
    let Unit::Running { with, pid } = pass.look::<Unit>(WATCHFUL).quietly()? else { return idle() };
    // A member that answers takes other settings in its turn. One that never has may be kept from it by its own.
    let is_mute = matches!(pass.last::<Probe>(), Some(Probe::Mute | Probe::Refused));
    let lacks_settings = is_mute && with.settings.as_ref().is_some_and(|settings| *settings != next_settings(pass));
    if pass.memory.is_leaving() {
        return idle();
    }
    let is_outdated = with.host != *claim.address.host() || with.trust != installed_trust(pass, claim)?;
    if !is_outdated && !lacks_settings {
        return idle();
    }
    if facts::is_defragmenting(pass) {
        return idle();
    }
    // A member that serves nobody has nothing to lose, and what it lacks may be why.
    if pass.look::<Probe>(WATCHFUL)?.status().is_none_or(|status| status.members.is_none()) {
        return if pass.steady(Timer::NotServing, pid, SETTLED * 2) { act(HostStep::StopEtcd) } else { idle() };
    }
    if is_outdated { permit(pass, Purpose::Restart)?.stop_etcd() } else { idle() }
}
