//! One instance's hardware: its root disk, its power switch, and the devices plugged into it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use anyhow::{Context, Result};
use berth_cloud::{InstanceId, Link, VolumeId};
use ipnet::Ipv4Net;
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use super::boot::BootPlan;
use super::cgroup::{Cgroup, LabGroups};
use super::disk::LoopDevice;
use super::image::{Image, REBOOT_MARK, USER_DATA};
use super::network::{Namespace, Port, Router};
use super::shelf::EtcdShelf;
use super::{cloud_init, link, put};

const CHARACTER_DEVICES: [(&str, u64, u64); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];

/// What lasts from an instance's launch to its termination.
#[derive(Debug)]
pub struct Machine {
    pub image: Image,
    home: PathBuf,
    groups: LabGroups,
    pub boots: u32,
    /// `None` while the power is off.
    pub powered: Option<Powered>,
}

/// What lasts from power-on to power-off.
#[derive(Debug)]
pub struct Powered {
    /// The PID of systemd, while it runs.
    pub init: Option<u32>,
    pub cgroup: Cgroup,
    pub hung: bool,
    pub disks: BTreeMap<VolumeId, PluggedDisk>,
    ports: BTreeMap<u32, Port>,
    network: Namespace,
    disks_plugged: u32,
}

#[derive(Debug)]
pub struct PluggedDisk {
    pub device: LoopDevice,
    throttled: bool,
    /// Its device node, links and sysfs directory.
    traces: Vec<PathBuf>,
}

/// What a first boot finds on its root disk.
pub struct FirstBoot<'a> {
    pub etcd: Option<String>,
    pub user_data: &'a [u8],
}

/// Where an instance's journal is kept, below the daemon's working directory.
pub fn journal_of(instance: &InstanceId) -> PathBuf {
    Path::new(instance.as_str()).join("journal")
}

impl Machine {
    pub fn new(id: &InstanceId, image: Image, groups: LabGroups) -> Self {
        Self { image, home: id.as_str().into(), groups, boots: 0, powered: None }
    }

    pub fn powered(&mut self) -> Result<&mut Powered> {
        self.powered.as_mut().with_context(|| format!("{} is powered off", self.home.display()))
    }

    pub fn ports(&self) -> Vec<Port> {
        self.powered.iter().flat_map(|powered| powered.ports.values().cloned()).collect()
    }

    /// Switches on, with no devices yet and no operating system.
    pub fn power_on(&mut self) -> Result<()> {
        for directory in ["dev", "block"] {
            let _ = fs::remove_dir_all(self.home.join(directory));
        }
        for directory in ["disk", "work", "root", "journal", "block", "dev/pts", "dev/shm"] {
            fs::create_dir_all(self.home.join(directory))?;
        }
        for (name, major, minor) in CHARACTER_DEVICES {
            let node = self.home.join("dev").join(name);
            mknod(&node, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor))?;
            fs::set_permissions(&node, fs::Permissions::from_mode(0o666))?;
        }
        link(&self.home.join("dev/ptmx"), "pts/ptmx")?;
        self.boots += 1;
        self.powered = Some(Powered {
            init: None,
            cgroup: self.groups.root.child(&format!("{}.{}", self.home.display(), self.boots)).create()?,
            hung: false,
            disks: BTreeMap::new(),
            ports: BTreeMap::new(),
            network: Namespace::create()?,
            disks_plugged: 0,
        });
        Ok(())
    }

    /// Starts the operating system. `ended` is called on another thread when it stops.
    pub fn boot(
        &mut self,
        address: Ipv4Addr,
        shelf: &EtcdShelf,
        first: Option<FirstBoot>,
        ended: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let host_name = format!("ip-{}", address.to_string().replace('.', "-"));
        let id = || format!("{:032x}", fastrand::u128(..));
        let mut files = Vec::new();
        if let Some(first) = &first {
            files.extend([
                ("/etc/machine-id".into(), format!("{}\n", id()).into()),
                ("/etc/hostname".into(), format!("{host_name}\n").into()),
                ("/etc/hosts".into(), format!("127.0.0.1 localhost\n{address} {host_name}\n").into()),
            ]);
            if self.image.cloud_init {
                files.extend(cloud_init::files(&host_name, first.user_data));
            } else {
                files.push((USER_DATA.into(), first.user_data.to_vec()));
            }
            files.extend(self.image.files.iter().map(|(path, content)| (path.clone(), content.clone().into())));
        }
        let boot_id = id();
        let parts = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &boot_id[range]);
        put(&self.home.join("boot_id"), parts.join("-") + "\n", 0o444)?;

        let mut mounts = self.image.mounts.clone();
        mounts.extend(self.image.cloud_init.then(cloud_init::mount).transpose()?);
        let without_agent = first.is_some() && self.image.without_agent;
        let (home, plan_file) = (self.home.clone(), self.home.join("boot.json"));
        let powered = self.powered()?;
        let (cgroup, etcd) = (powered.system().create()?, first.and_then(|first| first.etcd));
        let plan = BootPlan { home, host_name, cgroup, shelf: shelf.clone(), mounts, etcd, without_agent, files };
        put(&plan_file, serde_json::to_vec(&plan)?, 0o600)?;

        let network = File::open(powered.network.path())?;
        let (started, init) = mpsc::channel();
        // Namespaces belong to a thread: the first child of this one is process 1 of the instance.
        std::thread::spawn(move || {
            let spawn = || -> Result<_> {
                nix::sched::setns(network, CloneFlags::CLONE_NEWNET)?;
                unshare(CloneFlags::CLONE_NEWPID)?;
                Ok(Command::new("/proc/self/exe").arg("internal-boot").arg(plan_file).stdin(Stdio::null()).spawn()?)
            };
            match spawn() {
                Ok(mut child) => {
                    let _ = started.send(Ok(child.id()));
                    let _ = child.wait();
                    ended();
                }
                Err(error) => drop(started.send(Err(error))),
            }
        });
        powered.init = Some(init.recv()??);
        Ok(())
    }

    /// Asks systemd for a clean shutdown, as the ACPI button does.
    pub fn press_power_button(&mut self) -> Result<()> {
        if let Some(init) = self.powered()?.init {
            // SAFETY: kill takes two integers. To systemd, SIGRTMIN+4 means "power off".
            unsafe { libc::kill(init as i32, libc::SIGRTMIN() + 4) };
        }
        Ok(())
    }

    /// Whether the shutdown that just ended was the guest's own reboot.
    pub fn wants_reboot(&self) -> bool {
        fs::remove_file(self.home.join("disk").join(REBOOT_MARK)).is_ok()
    }

    /// Cuts the power. The order matters: no peer gets a last packet, and no disk gets a last write.
    pub fn power_off(&mut self, router: &Router) -> Result<()> {
        let Some(mut powered) = self.powered.take() else { return Ok(()) };
        let mut results = vec![powered.cgroup.freeze(), router.unplug(powered.ports.values())];
        results.extend(powered.disks.values_mut().map(|disk| disk.cut(&self.groups)));
        if !powered.cgroup.destroy() {
            tracing::warn!("processes of {} outlive its power", self.home.display());
        }
        results.into_iter().collect()
    }

    /// Frees the root disk. The journal stays.
    pub fn scrap(&self) {
        for directory in ["disk", "work", "dev", "block"] {
            let _ = fs::remove_dir_all(self.home.join(directory));
        }
    }

    pub fn plug_link(&mut self, router: &mut Router, link: &Link) -> Result<()> {
        let powered = self.powered()?;
        let port = router.plug(&powered.network, &format!("eth{}", link.index), &link.mac, link.ip)?;
        powered.ports.insert(link.index, port);
        if link.index == 0 {
            let gateway = Ipv4Addr::from_bits(link.subnet.network().to_bits() + 1);
            powered.network.configure_primary(Ipv4Net::new(link.ip, link.subnet.prefix_len())?, gateway)?;
        }
        Ok(())
    }

    pub fn unplug_link(&mut self, router: &Router, link: &Link) -> Result<()> {
        router.unplug(&self.powered()?.ports.remove(&link.index))
    }

    /// Shows `device` to the guest as EBS does. `requested` is the name from AttachVolume, such as `/dev/sdf`.
    /// <https://docs.aws.amazon.com/ebs/latest/userguide/identify-nvme-ebs-device.html>
    /// <https://docs.aws.amazon.com/AWSEC2/latest/UserGuide/device_naming.html>
    pub fn plug_disk(&mut self, volume: &VolumeId, requested: &str, device: LoopDevice, bytes: u64) -> Result<()> {
        let (home, xen, boots) = (self.home.clone(), self.image.xen, self.boots);
        let powered = self.powered()?;
        let name = if xen {
            format!("xvd{}", requested.trim_start_matches("/dev/").trim_start_matches("sd").trim_start_matches("xvd"))
        } else {
            // NVMe numbers follow the order of discovery, so here the first two trade places at every reboot.
            format!("nvme{}n1", powered.disks_plugged ^ ((boots + 1) % 2))
        };
        powered.disks_plugged += 1;

        // The sysfs directory appears whole, and after the node that it speaks of.
        let (draft, sysfs, node) = (home.join("draft"), home.join("block").join(&name), home.join("dev").join(&name));
        let mut traces = vec![sysfs.clone(), node.clone()];
        device.make_node(&node)?;
        put(&draft.join("dev"), device.numbers() + "\n", 0o444)?;
        put(&draft.join("size"), format!("{}\n", bytes / 512), 0o444)?;
        if !xen {
            let serial = volume.as_str().replace('-', "");
            put(&draft.join("device/serial"), format!("{serial:<20}\n"), 0o444)?;
            put(&draft.join("device/model"), format!("{:<40}\n", "Amazon Elastic Block Store"), 0o444)?;
            let by_id = home.join(format!("dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{serial}"));
            link(&by_id, format!("../../{name}"))?;
            traces.push(by_id);
        }
        fs::rename(draft, sysfs)?;
        powered.disks.insert(volume.clone(), PluggedDisk { device, throttled: false, traces });
        Ok(())
    }

    pub fn unplug_disk(&mut self, volume: &VolumeId) -> Result<()> {
        let Some(mut disk) = self.powered.as_mut().and_then(|powered| powered.disks.remove(volume)) else {
            return Ok(());
        };
        for trace in &disk.traces {
            fs::remove_file(trace).or_else(|_| fs::remove_dir_all(trace))?;
        }
        disk.cut(&self.groups)
    }
}

impl Powered {
    /// The group of the operating system. Commands from `berth-lab exec` run beside it, so they work on a hung host.
    pub fn system(&self) -> Cgroup {
        self.cgroup.child("system")
    }

    pub fn set_hung(&mut self, hung: bool) -> Result<()> {
        self.hung = hung;
        if hung { self.system().create()?.freeze() } else { self.system().create()?.thaw() }
    }
}

impl PluggedDisk {
    pub fn throttle(&mut self, groups: &LabGroups, bytes_per_second: Option<u64>) -> Result<()> {
        if self.throttled || bytes_per_second.is_some() {
            groups.throttle(&self.device.numbers(), bytes_per_second)?;
            self.throttled = bytes_per_second.is_some();
        }
        Ok(())
    }

    pub fn follow_resize(&self, bytes: u64) -> Result<()> {
        self.device.follow_resize()?;
        put(&self.traces[0].join("size"), format!("{}\n", bytes / 512), 0o444)
    }

    fn cut(&mut self, groups: &LabGroups) -> Result<()> {
        // The cut waits for requests in flight, and the rule would hit the device's next user.
        self.throttle(groups, None)?;
        self.device.cut()
    }
}
