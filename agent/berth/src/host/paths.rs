//! Where things are on the host.

use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Paths {
    /// On the root disk: the notes and the mount point.
    pub state: PathBuf,
    /// Emptied by a reboot.
    pub run: PathBuf,
    /// The `RuntimeDirectory` of berth-etcd.service, which exists only while that unit is active.
    pub unit_run: PathBuf,
    pub sys_block: PathBuf,
    pub dev: PathBuf,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            state: "/var/lib/berth".into(),
            run: "/run/berth".into(),
            unit_run: "/run/berth-etcd".into(),
            sys_block: "/sys/block".into(),
            dev: "/dev".into(),
        }
    }
}

impl Paths {
    pub fn mount_point(&self) -> PathBuf {
        self.state.join("volume")
    }

    /// Where etcd serves the backups' watch without TLS. Only root and etcd's own user can open it.
    pub fn etcd_socket(&self) -> PathBuf {
        self.unit_run.join("etcd.sock")
    }
}
