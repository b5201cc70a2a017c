//! What the backups, and the whole agent, cost etcd's writers.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use super::backups::value;
use super::figures::{mean_and_its_error, median, worst};
use super::{Figures, Run};
use crate::harness::{BerthStatus, Lab};

const CLIENTS: u64 = 64;
const KEYS: u64 = 20_000;
/// Several segments long at this rate, and short beside the drift of a shared machine's speed.
const LOAD_MILLISECONDS: u64 = 4000;

/// What the second cluster goes without.
#[derive(Clone, Copy, PartialEq)]
pub enum Without {
    Backups,
    Agents,
}

pub struct Load {
    writes_per_second: f64,
    p99_milliseconds: f64,
    /// The last one written.
    pub revision: i64,
}

/// Two clusters take turns under load, so that a machine whose speed drifts favours neither.
pub fn compare(run: &Run, without: Without) -> Result<Figures> {
    let labs = ["true", "false"].map(|enabled| run.setup().set("backup.enabled", enabled).up());
    let berths = labs.each_ref().map(|lab| lab.wait_healthy().berths);
    // A new cluster is proven at once, and then not for hours.
    labs[0].berth(&["backup", "verify"]).ok();
    if without == Without::Agents {
        berths[1].iter().for_each(|berth| drop(labs[1].on(&berth.name, "systemctl stop berth").ok()));
    }
    let signal_agents = |signal| {
        for berth in &berths[0] {
            labs[0].on(&berth.name, &format!("kill -{signal} $(pidof berth)")).ok();
        }
    };
    let load = |which: usize, span| {
        // The clusters share the cores, so the first one's agents would cost the bare one as well.
        let is_bare = which == 1 && without == Without::Agents;
        if is_bare {
            signal_agents("STOP");
        }
        let load = load(&labs[which], leader(&labs[which], &berths[which])?.endpoint(), span)?;
        if is_bare {
            signal_agents("CONT");
        }
        if which == 0 {
            labs[0].wait_for_backup(load.revision);
        }
        anyhow::Ok(load)
    };
    let (span, mut loads) = (Duration::from_millis(run.scaled(LOAD_MILLISECONDS)), [Vec::new(), Vec::new()]);
    load(0, span / 4).and(load(1, span / 4))?;
    for number in 1..=run.runs {
        for which in [number % 2, 1 - number % 2] {
            loads[which].push(load(which, span)?);
        }
        let [with, without] = loads.each_ref().map(|loads| loads[number - 1].writes_per_second);
        eprintln!("{} {number}/{}: {with:.0} writes/s with, {without:.0} without", run.name, run.runs);
    }
    ensure!(labs[1].catalog().segments().count() == 0, "the cluster without backups made some");

    let pairs = || loads[0].iter().zip(&loads[1]);
    let costs = Vec::from_iter(pairs().map(|(a, b)| 100.0 * (1.0 - a.writes_per_second / b.writes_per_second)));
    let delays = Vec::from_iter(pairs().map(|(a, b)| 100.0 * (a.p99_milliseconds / b.p99_milliseconds - 1.0)));
    let rate = |which: usize| median(&Vec::from_iter(loads[which].iter().map(|load| load.writes_per_second)));
    let [with_name, without_name] = match without {
        Without::Backups => ["with_backup_writes_per_second", "without_backup_writes_per_second"],
        Without::Agents => ["with_agent_writes_per_second", "without_agent_writes_per_second"],
    };
    let (mean, error) = mean_and_its_error(&costs);
    Ok(Figures::default()
        .with("mean_cost_percent", mean)
        .with("standard_error_percent", error)
        .with(with_name, rate(0))
        .with(without_name, rate(1))
        .with("median_cost_percent", median(&costs))
        .with("least_cost_percent", costs.iter().copied().fold(f64::INFINITY, f64::min))
        .with("worst_cost_percent", worst(&costs))
        .with("median_p99_growth_percent", median(&delays))
        .with("worst_p99_growth_percent", worst(&delays)))
}

/// By etcd's own word, since the agents may be stopped.
fn leader<'a>(lab: &Lab, berths: &'a [BerthStatus]) -> Result<&'a BerthStatus> {
    let leads = |berth: &&BerthStatus| {
        let status = lab.with_etcd(berth.endpoint(), lab.patience, async |client| client.status().await);
        status.is_ok_and(|status| status.header().is_some_and(|header| header.member_id() == status.leader()))
    };
    berths.iter().find(leads).context("the cluster has no leader")
}

/// Writes as fast as the member answers.
pub fn load(lab: &Lab, endpoint: &str, span: Duration) -> Result<Load> {
    lab.with_etcd(endpoint, lab.patience, async |client| {
        client.status().await?;
        let (times, revision, began) = (&RefCell::new(Vec::new()), &Cell::new(0), Instant::now());
        let clients = (0..CLIENTS).map(|_| client.kv_client()).map(|mut client| async move {
            loop {
                let asked = Instant::now();
                let reply = client.put(format!("/bench/load/{:06}", fastrand::u64(..KEYS)), value(), None).await?;
                revision.set(reply.header().map_or(0, |header| header.revision()).max(revision.get()));
                times.borrow_mut().push(asked.elapsed());
                if began.elapsed() >= span {
                    return Ok::<_, etcd_client::Error>(());
                }
            }
        });
        try_join_all(clients).await?;
        let (seconds, mut times) = (began.elapsed().as_secs_f64(), times.take());
        times.sort();
        Ok(Load {
            writes_per_second: times.len() as f64 / seconds,
            p99_milliseconds: 1000.0 * times[times.len() * 99 / 100].as_secs_f64(),
            revision: revision.get(),
        })
    })
}
