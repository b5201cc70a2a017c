//! Restarts a member for what etcd reads only when it starts: the CAs that it trusts, and its own URLs.

use super::certificates::installed_trust;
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
    if pass.memory.is_leaving() || (with.host == *claim.address.host() && with.trust == installed_trust(pass, claim)?) {
        return idle();
    }
    if facts::is_defragmenting(pass) {
        return idle();
    }
    // A member that serves nobody has nothing to lose, and what it lacks may be why.
    if pass.look::<Probe>(WATCHFUL)?.status().is_none_or(|status| status.members.is_none()) {
        return if pass.steady(Timer::NotServing, pid, SETTLED * 2) { act(HostStep::StopEtcd) } else { idle() };
    }
    permit(pass, Purpose::Restart)?.stop_etcd()
}
