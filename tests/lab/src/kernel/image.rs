//! The machine image: this machine's root filesystem, seen through a layer that makes it look newly installed and
//! adds Berth.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, SFlag, mknod};
use serde::{Deserialize, Serialize};

// Its public path.
pub use super::shelf::EtcdShelf;
use super::{link, put, set_attribute};
use crate::place::{SERVICES_IP, endpoint_variables};

/// The layer's directory, below the daemon's working directory.
pub const LAYER: &str = "layer";
/// Where instances see every etcd version that the lab has.
pub const ETCD_MOUNT: &str = "/opt/etcd";
pub const USER_DATA: &str = "/var/lib/cloud/instance/user-data";
/// Exists on the root disk after a shutdown that the guest meant as a reboot.
pub const REBOOT_MARK: &str = "var/lib/cloud/rebooting";
pub const ETCD_PROGRAMS: [&str; 3] = ["etcd", "etcdctl", "etcdutl"];

const SHIPPED: [(&str, &str); 6] = [
    ("usr/lib/systemd/system/berth.service", include_str!("../../assets/systemd/berth.service")),
    ("usr/lib/systemd/system/berth-etcd.service", include_str!("../../assets/systemd/berth-etcd.service")),
    ("usr/lib/systemd/system/berth-client@.service", include_str!("../../assets/systemd/berth-client@.service")),
    ("usr/lib/systemd/system/berth-client@.timer", include_str!("../../assets/systemd/berth-client@.timer")),
    ("usr/lib/sysusers.d/berth.conf", include_str!("../../assets/systemd/berth.sysusers.conf")),
    ("usr/lib/tmpfiles.d/berth.conf", include_str!("../../assets/systemd/berth.tmpfiles.conf")),
];

/// Directories whose content on this machine an instance must not see: its services, state and homes.
const EMPTIED: [&str; 15] = [
    "etc/berth",
    "etc/cloud",
    "etc/sysusers.d",
    "etc/systemd",
    "etc/tmpfiles.d",
    "home",
    "opt",
    "root",
    "usr/lib/systemd/system-generators",
    "usr/lib/sysusers.d",
    "usr/lib/tmpfiles.d",
    "usr/local",
    "var/lib/berth",
    "var/lib/cloud",
    "var/log",
];

/// All that a boot starts. Leaving out the rest keeps instances away from the kernel that they share.
const STARTED: [(&str, &[&str]); 6] = [
    ("sysinit", &["systemd-journald.service", "systemd-sysusers.service", "systemd-tmpfiles-setup.service"]),
    ("sockets", &["systemd-journald.socket", "systemd-journald-dev-log.socket"]),
    ("multi-user", &["cloud-final.service"]),
    ("reboot", &["mark-reboot.service"]),
    ("local-fs", &[]),
    ("timers", &[]),
];

/// What distinguishes one machine image from another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Image {
    /// The start of the etcd version on PATH, such as `3.4`. The default is the lab's.
    pub etcd: Option<String>,
    pub without_etcd: bool,
    /// Like a distribution's own image, it has no `berth`, and none of its units.
    pub without_agent: bool,
    /// The real cloud-init runs the user data, in place of the lab's stand-in.
    pub cloud_init: bool,
    /// Directories of this machine, and where instances see them, read-only.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// Instances run as far as EC2 knows, but nothing in them does.
    pub never_boots: bool,
    /// Disks have Xen's names and no serial numbers.
    pub xen: bool,
    /// Absolute paths and their content. A file that starts with `#!` is executable.
    pub files: Vec<(PathBuf, String)>,
}

impl Image {
    pub fn with_file(mut self, path: &str, content: &str) -> Self {
        self.files.push((path.into(), content.into()));
        self
    }
}

/// Puts etcd `version` on the PATH of the root filesystem that the caller sees.
pub fn install_etcd(version: &str) -> Result<()> {
    let programs = ETCD_PROGRAMS.iter().map(|name| (name, Path::new(ETCD_MOUNT).join(version).join(name)));
    programs
        .filter(|(_, path)| path.exists())
        .try_for_each(|(name, path)| link(&Path::new("/usr/local/bin").join(name), path))
}

/// Takes Berth out of the root filesystem that the caller sees.
pub fn remove_agent() -> Result<()> {
    let paths = SHIPPED.iter().map(|(path, _)| *path).chain(["usr/bin/berth"]).map(|path| Path::new("/").join(path));
    Ok(paths.filter(|path| path.exists()).try_for_each(std::fs::remove_file)?)
}

pub fn resolver_files() -> [(&'static str, String); 2] {
    [
        ("resolv.conf", format!("nameserver {SERVICES_IP}\noptions timeout:2 attempts:2\n")),
        ("nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nservices: files\n".into()),
    ]
}

/// Builds the layer. The agent is copied, so that a rebuild does not change a running lab.
pub fn build_layer(agent: Option<&Path>) -> Result<()> {
    let layer = Path::new(LAYER);
    let units = layer.join("usr/lib/systemd/system");
    for directory in EMPTIED {
        make_opaque(&layer.join(directory))?;
    }
    for (target, wanted) in STARTED {
        let wants = units.join(format!("{target}.target.wants"));
        make_opaque(&wants)?;
        wanted.iter().try_for_each(|unit| link(&wants.join(unit), format!("../{unit}")))?;
    }
    for masked in ["systemd-journald-audit.socket", "systemd-remount-fs.service", "tmp.mount"] {
        link(&layer.join("etc/systemd/system").join(masked), "/dev/null")?;
    }
    for (path, content) in SHIPPED {
        put(&layer.join(path), content, 0o644)?;
    }
    for (name, content) in resolver_files() {
        put(&layer.join("etc").join(name), content, 0o644)?;
    }
    for (path, content) in system_files() {
        put(&layer.join(path), content, 0o644)?;
    }
    for directory in ["usr/bin", "usr/local/bin", "opt/etcd"] {
        std::fs::create_dir_all(layer.join(directory))?;
    }
    for program in ETCD_PROGRAMS {
        // To overlayfs, character device 0:0 says that there is no such file.
        mknod(&layer.join("usr/bin").join(program), SFlag::S_IFCHR, Mode::empty(), 0)?;
    }
    if let Some(agent) = agent {
        std::fs::copy(agent, layer.join("usr/bin/berth")).with_context(|| format!("copying {}", agent.display()))?;
    }
    Ok(())
}

fn system_files() -> [(&'static str, String); 5] {
    let environment = endpoint_variables().map(|(name, value)| format!("{name}={value}")).join(" ");
    [
        ("etc/fstab", String::new()),
        ("etc/systemd/system.conf", format!("[Manager]\nDefaultEnvironment={environment}\nShowStatus=no\n")),
        (
            "etc/systemd/journald.conf",
            "[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\nRateLimitBurst=0\nRuntimeMaxUse=64M\nRuntimeKeepFree=0\n\
             ForwardToSyslog=no\nForwardToWall=no\n"
                .into(),
        ),
        // Like cloud-init, it runs a script at most once for each instance, even if that run is cut short.
        (
            "usr/lib/systemd/system/cloud-final.service",
            format!(
                "[Unit]\nDescription=User data\nConditionFileIsExecutable={USER_DATA}\n\
                 ConditionPathExists=!{USER_DATA}.ran\n\
                 [Service]\nType=oneshot\nKillMode=process\nSyslogIdentifier=user-data\n\
                 ExecStartPre=touch {USER_DATA}.ran\nExecStart={USER_DATA}\n"
            ),
        ),
        (
            "usr/lib/systemd/system/mark-reboot.service",
            format!(
                "[Unit]\nDefaultDependencies=no\nBefore=final.target\n\
                 [Service]\nType=oneshot\nExecStart=touch /{REBOOT_MARK}\n"
            ),
        ),
    ]
}

/// Creates a directory that hides the one below it in the overlay.
fn make_opaque(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)?;
    set_attribute(directory, c"trusted.overlay.opaque", b"y")
}
