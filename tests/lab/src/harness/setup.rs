//! Describing a lab and starting it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Lab, Order, Share, must};
use crate::control::Control;
use crate::place::{LabDir, agent_beside};
use crate::spec::{Address, LabSpec, Pace, Template};
use crate::{daemon, lifecycle};

/// Set it to run scenarios against an agent that is older than its sources.
const ALLOW_STALE: &str = "BERTH_LAB_ALLOW_STALE";
/// Overrides how long a wait may last: longer on a slow machine, shorter while a failure is being chased.
const PATIENCE: &str = "BERTH_LAB_PATIENCE";

/// The options of `berth-lab up`, with the same defaults except that volumes are in memory.
#[derive(Clone, Debug)]
#[must_use]
pub struct Setup {
    spec: LabSpec,
    with_agent: bool,
}

impl From<LabSpec> for Setup {
    fn from(spec: LabSpec) -> Self {
        Self { spec, with_agent: true }
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self::from(LabSpec::default()).change(|spec| spec.cloud.volumes_in_memory = true)
    }
}

impl Setup {
    pub fn new() -> Self {
        Self::default()
    }

    fn change(mut self, change: impl FnOnce(&mut LabSpec)) -> Self {
        change(&mut self.spec);
        self
    }

    pub fn members(self, members: u8) -> Self {
        self.change(|spec| spec.cluster.members = members)
    }

    pub fn address(self, address: Address) -> Self {
        self.change(|spec| spec.cluster.address = address)
    }

    pub fn domain(self, domain: &str) -> Self {
        self.change(|spec| spec.cluster.domain = Some(domain.into()))
    }

    /// Uses `pool.yaml`.
    pub fn pool(self) -> Self {
        self.change(|spec| spec.cluster.template = Template::Pool)
    }

    /// Overrides a key of the agent's config.
    pub fn set(self, key: &str, value: &str) -> Self {
        self.change(|spec| spec.cluster.set.push((key.into(), value.into())))
    }

    /// Overrides a parameter of the template.
    pub fn parameter(self, name: &str, value: &str) -> Self {
        self.change(|spec| spec.cluster.parameter.push((name.into(), value.into())))
    }

    pub fn etcd(self, version: &str) -> Self {
        self.change(|spec| spec.cloud.etcd = version.into())
    }

    pub fn zones(self, zones: u8) -> Self {
        self.change(|spec| spec.cloud.zones = zones)
    }

    pub fn region(self, region: &str) -> Self {
        self.change(|spec| spec.cloud.region = region.into())
    }

    /// No scenario here is slow enough to want this. It is public, for those of others.
    pub fn typical_delays(self) -> Self {
        self.change(|spec| spec.cloud.cloud = Pace::Typical)
    }

    pub fn on_disk(self) -> Self {
        self.change(|spec| spec.cloud.volumes_in_memory = false)
    }

    /// For tests of the lab itself: the image has no `berth`.
    pub fn without_agent(self) -> Self {
        Self { with_agent: false, ..self }
    }

    /// Starts a lab that has a bucket and nothing else. [`Lab::create_stack`] goes on from there.
    #[track_caller]
    pub fn empty(self) -> Lab {
        must(self.start().context("THE LAB CANNOT START"))
    }

    /// Starts a lab and its cluster, and waits until that is healthy.
    #[track_caller]
    pub fn up(self) -> Lab {
        must(self.spec.cluster.check());
        let lab = self.empty();
        lab.create_stack();
        must(lifecycle::wait_for_stack(&lab.control, lab.patience));
        lab.wait_healthy();
        lab
    }

    fn start(self) -> Result<Lab> {
        lifecycle::check_machine()?;
        let binary = lab_binary();
        let agent = self.with_agent.then(|| agent_beside(&binary));
        // Cargo builds the lab for the lab's tests, but not the agent.
        if let Some(agent) = &agent
            && std::env::current_exe()? != binary
            && std::env::var_os(ALLOW_STALE).is_none()
        {
            refuse_stale(agent)?;
        }
        let patience = match std::env::var(PATIENCE) {
            Ok(text) => berth_core::config::parse_duration(&text).context(PATIENCE)?,
            Err(_) => self.spec.cloud.cloud.patience(),
        };
        let _share = Share::for_members(self.spec.cluster.members);
        // Under /var, because /tmp may be a small tmpfs.
        let name = format!("/var/lib/berth-lab-{}-{:08x}", std::process::id(), fastrand::u32(..));
        let dir = LabDir::new(Path::new(&name))?;
        let keeper =
            lifecycle::start(&binary, &dir, daemon::Setup { cloud: self.spec.cloud.clone(), agent, tethered: true })?;
        Ok(Lab {
            control: Control::new(dir),
            patience,
            spec: self.spec,
            keeper,
            _share,
            expected_denials: Default::default(),
        })
    }
}

impl Lab {
    /// Begins to create the stack that the [`Setup`] describes.
    #[track_caller]
    pub fn create_stack(&self) {
        self.order(Order::CreateStack(self.spec.cluster.clone()));
    }
}

/// The `berth-lab` binary: this process, or the one that Cargo built for this test.
#[track_caller]
pub fn lab_binary() -> PathBuf {
    let own = must(std::env::current_exe().context("finding this program"));
    match own.parent() {
        Some(parent) if parent.ends_with("deps") => parent.with_file_name("berth-lab"),
        _ => own,
    }
}

/// Compares a binary with the sources that Cargo lists beside it.
fn refuse_stale(binary: &Path) -> Result<()> {
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified());
    let advice = "Run `cargo build --workspace` first";
    let built = modified(binary).with_context(|| format!("there is no {}. {advice}", binary.display()))?;
    let rule = std::fs::read_to_string(binary.with_extension("d"))
        .with_context(|| format!("nothing says what {} was built from. {advice}", binary.display()))?;
    // It is a Makefile rule, which escapes the spaces in paths.
    let sources = rule.split_once(": ").unwrap_or_default().1.replace("\\ ", "\0");
    for source in sources.split_whitespace().map(|source| source.replace('\0', " ")) {
        let fresh = modified(Path::new(&source)).is_ok_and(|changed| changed <= built);
        ensure!(fresh, "{} is older than {source}. {advice}, or set {ALLOW_STALE}", binary.display());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_binary_that_is_missing_or_older_than_a_source_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let (binary, source) = (directory.path().join("berth"), directory.path().join("my main.rs"));
        assert!(refuse_stale(&binary).is_err());

        let rule = format!("{}: {}\n", binary.display(), source.display().to_string().replace(' ', "\\ "));
        std::fs::write(binary.with_extension("d"), rule).unwrap();
        let touch = |path, age| File::create(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age));
        touch(&source, 20).and(touch(&binary, 10)).unwrap();
        refuse_stale(&binary).unwrap();

        touch(&source, 5).unwrap();
        assert!(refuse_stale(&binary).unwrap_err().to_string().contains("my main.rs"));
    }
}
