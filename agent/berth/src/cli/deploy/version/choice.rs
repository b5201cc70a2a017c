//! Which etcd a deployment stages, and whether that is a change.

use anyhow::{Result, bail, ensure};
use berth_core::config::Config;
use berth_core::etcd::EtcdVersion;

use super::Shift;
use crate::cli::deploy::args::{DeployArgs, EtcdArg, EtcdChoice, Release, SoftwareArgs};
use crate::cli::deploy::draft::Basis;
use crate::cli::deploy::etcd;
use crate::cli::deploy::parameters::{AGENT_DIGEST, ETCD_DIGEST, ETCD_VERSION, EXTRA_USER_DATA, IMAGE, Parameters};
use crate::cli::deploy::settings::Settings;
use crate::cli::deploy::standing::Standing;
use crate::cli::output::note;

/// `None` keeps the parameters as they are.
pub fn choose(
    args: &SoftwareArgs,
    basis: &Basis,
    wanted: &Parameters,
    settings: &Settings,
    standing: &Standing,
) -> Option<EtcdChoice> {
    match &args.etcd {
        Some(EtcdChoice::Named(wish @ EtcdArg::Release(series @ Release::Series(..)))) => {
            let pinned = in_use(*series, wish.likely_version(&args.etcd_source), standing);
            Some(EtcdChoice::Named(pinned.map_or_else(|| wish.clone(), Into::into)))
        }
        Some(choice) => Some(choice.clone()),
        None => implied(basis, wanted, settings, standing),
    }
}

/// A series means the cluster's own release where that is newer than any known here, or is being gone back to.
fn in_use(series: Release, newest: Option<EtcdVersion>, standing: &Standing) -> Option<EtcdVersion> {
    let open = standing.versions().and_then(|versions| versions.upgrade.as_ref());
    let back = series.newest_of(open.filter(|open| open.is_minor()).map(|open| open.from));
    let own = series.newest_of(standing.etcd().into_iter().chain(open.map(|open| open.to)));
    back.or(own.filter(|own| Some(*own) > newest && !standing.is_adopting()))
}

fn implied(basis: &Basis, wanted: &Parameters, settings: &Settings, standing: &Standing) -> Option<EtcdChoice> {
    let is_staged = wanted.given(ETCD_DIGEST).is_some();
    let is_new = basis.stack().is_none() && !is_staged && wanted.given(ETCD_VERSION).is_none();
    if ["etcd.sha256", "etcd.bin_dir"].iter().any(|key| settings.text_of(key).is_some()) {
        return None;
    }
    let Some(version) = settings.etcd_version() else { return is_new.then(|| for_a_new_stack(standing)) };
    let differs = match is_staged {
        true => wanted.get(ETCD_VERSION).parse() != Ok(version),
        // The image is not likely to have another version than the one that runs.
        false => basis.etcd_wish() != Some(version) && standing.etcd() != Some(version),
    };
    (is_new || differs).then(|| EtcdChoice::Named(version.into()))
}

/// Data that is there already decides, so that the default upgrades nothing.
fn for_a_new_stack(standing: &Standing) -> EtcdChoice {
    match standing.etcd() {
        Some(EtcdVersion { major, minor, .. }) if standing.is_adopting() => {
            EtcdChoice::Named(EtcdArg::Release(Release::Series(major, minor)))
        }
        Some(settled) => EtcdChoice::Named(standing.versions().map_or(settled, |it| it.needed()).into()),
        None => {
            if standing.record.as_ref().is_some_and(|record| record.knows_members()) {
                note("warning: the record does not say which etcd the data ran on; unless 3.5, pass --etcd-version");
            }
            etcd::DEFAULT
        }
    }
}

/// What becomes of the members once their agents read `config`. Only a version that `is_named` may change theirs.
pub fn shift(
    basis: &Basis,
    wanted: &Parameters,
    config: &Config,
    standing: &Standing,
    is_named: bool,
    args: &DeployArgs,
) -> Result<Option<Shift>> {
    let Some(wish) = config.etcd.version else { return Ok(None) };
    let keeps_agents = basis.running().is_some_and(|old| {
        let is_same = |name| old.get(name) == wanted.get(name);
        is_same(AGENT_DIGEST) && (old.given(AGENT_DIGEST).is_some() || (is_same(IMAGE) && is_same(EXTRA_USER_DATA)))
    });
    if !is_named {
        // Agents that knew no upgrades may have been sitting on a wish, which their successors would follow.
        let is_news = basis.etcd_wish() != Some(wish) || (standing.has_old_agents() && !keeps_agents);
        let is_a_change = |runs: &EtcdVersion| *runs != wish && runs.series() <= wish.series();
        return match standing.etcd().filter(is_a_change).filter(|_| is_news && basis.running().is_some()) {
            Some(runs) if !standing.is_adopting() => bail!(
                "the members run etcd {runs}, and with these settings they would go to {wish}; say which you want \
                 with --etcd-version"
            ),
            _ if standing.is_adopting() => Shift::judge(standing, wish, None, false),
            _ => Ok(None),
        };
    }
    ensure!(
        !matches!(args.software.etcd, Some(EtcdChoice::Named(_))) || wanted.get(ETCD_VERSION).parse() == Ok(wish),
        "the config brings its own etcd {wish}, which outranks --etcd-version; change it there, or remove \
         etcd.version and etcd.sha256 with --unset"
    );
    let archive = config.etcd.sha256.filter(|_| config.etcd.url.is_none());
    let shift = Shift::judge(standing, wish, archive, args.no_rehearsal)?;
    ensure!(
        !(shift.as_ref().is_some_and(Shift::moves_members) && standing.has_old_agents() && keeps_agents),
        "the running agents are of a release that cannot change etcd's version; add --agent self"
    );
    Ok(shift)
}
