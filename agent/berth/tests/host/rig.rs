//! A host with no disks and no network, and volumes to plug into it.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use berth::host::{Machine, Owner, Paths};
use berth_core::config::{Config, Filesystem};
use berth_core::model::{DeviceName, Epoch, Stamp, VolumeId};
use berth_core::observe::{Content, Disk, Mounted};
use berth_core::step::{Done, HostStep};
use nix::mount::{MntFlags, MsFlags};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, mknod};
use nix::unistd::{Whence, lseek};
use tempfile::TempDir;

pub const OWNER: Owner = Owner { uid: 61_379, gid: 61_380 };
pub const GIB: u64 = 1 << 30;

pub fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap_or_else(|error| panic!("{program}: {error}"));
    assert!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn etcd_directory(series: &str) -> PathBuf {
    let shelf = PathBuf::from(std::env::var_os("BERTH_ETCD_DIR").unwrap_or("/var/cache/berth/etcd".into()));
    let mut versions = fs::read_dir(&shelf).into_iter().flatten().flatten();
    let found = versions.find(|version| version.file_name().to_string_lossy().starts_with(&format!("{series}.")));
    found.unwrap_or_else(|| panic!("{} has no etcd {series}; run tests/setup", shelf.display())).path()
}

/// Moves the calling thread, and so the test's runtime and all that it starts, into namespaces of its own.
pub struct Rig {
    pub machine: Machine,
    pub paths: Paths,
    root: TempDir,
    _alone: MutexGuard<'static, ()>,
}

impl Rig {
    pub fn new() -> Self {
        Self::configured(|_| {})
    }

    pub fn configured(change: impl FnOnce(&mut Config)) -> Self {
        // A child of one test briefly holds the descriptors of all, which would keep another's filesystem busy.
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET).expect("THESE TESTS NEED ROOT; run tests/run");
        let root = tempfile::tempdir().unwrap();
        let (none, private) = (None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE);
        nix::mount::mount(none, "/", none, private, none).unwrap();
        nix::mount::mount(Some("tmpfs"), root.path(), Some("tmpfs"), MsFlags::empty(), Some("mode=755")).unwrap();
        run("ip", &["link", "set", "lo", "up"]);

        let [state, run, unit_run, sys_block, dev] =
            ["state", "run", "unit", "block", "dev"].map(|name| root.path().join(name));
        fs::create_dir(&dev).unwrap();
        let paths = Paths { state, run, unit_run, sys_block, dev };
        let mut config = config("prod");
        change(&mut config);
        Self { machine: Machine::with_paths(Arc::new(config), paths.clone(), Some(OWNER)), paths, root, _alone }
    }

    /// An agent that remembers nothing.
    pub fn restarted(&self, cluster: &str) -> Machine {
        Machine::with_paths(Arc::new(config(cluster)), self.paths.clone(), Some(OWNER))
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn on_volume(&self, name: &str) -> PathBuf {
        self.paths.mount_point().join(name)
    }

    pub fn volume(&self, id: &str, size: u64) -> Volume {
        Volume::backed_by(id, &self.scratch(id), size)
    }

    /// Shows the volume under a kernel name. Only NVMe devices have a serial.
    pub fn plug(&self, volume: &Volume, name: &str) -> PathBuf {
        let (node, sysfs) = (self.paths.dev.join(name), self.paths.sys_block.join(name));
        let number = volume.device.metadata().unwrap().rdev();
        mknod(&node, SFlag::S_IFBLK, Mode::S_IRUSR | Mode::S_IWUSR, number).unwrap();
        fs::create_dir_all(sysfs.join("device")).unwrap();
        fs::write(sysfs.join("dev"), format!("{}:{}\n", libc::major(number), libc::minor(number))).unwrap();
        if name.starts_with("nvme") {
            fs::write(sysfs.join("device/serial"), format!("{:20}\n", volume.id.as_str().replace('-', ""))).unwrap();
        }
        node
    }

    pub fn unplug(&self, name: &str) {
        fs::remove_file(self.paths.dev.join(name)).unwrap();
        fs::remove_dir_all(self.paths.sys_block.join(name)).unwrap();
    }

    pub async fn look(&self, volume: &Volume) -> Disk {
        self.machine.disk(volume.focus()).await.unwrap()
    }

    /// Also proves that looking changed nothing.
    pub async fn content(&self, volume: &Volume) -> Content {
        let before = volume.blocks();
        let Disk::Unmounted { content, .. } = self.restarted("prod").disk(volume.focus()).await.unwrap() else {
            panic!("{} is not unmounted", volume.id)
        };
        assert!(before == volume.blocks(), "looking changed {}", volume.id);
        content
    }

    pub async fn mounted(&self, volume: &Volume) -> Mounted {
        match self.look(volume).await {
            Disk::Mounted(mounted) => mounted,
            other => panic!("not mounted: {other:?}"),
        }
    }

    pub async fn step(&self, step: HostStep) -> Done {
        self.machine.execute(step, None).await.unwrap()
    }

    pub async fn refusal(&self, step: HostStep) -> String {
        self.machine.execute(step, None).await.unwrap_err().to_string()
    }

    /// A new volume, formatted and mounted as `nvme1n1`.
    pub async fn in_use(&self, filesystem: Filesystem) -> Volume {
        let volume = self.volume("vol-01", GIB);
        let device = self.plug(&volume, "nvme1n1");
        self.look(&volume).await;
        self.step(HostStep::Format { volume: volume.id.clone(), device, filesystem }).await;
        self.mount(&volume, filesystem).await;
        volume
    }

    pub async fn mount(&self, volume: &Volume, filesystem: Filesystem) {
        let Disk::Unmounted { device, .. } = self.look(volume).await else { panic!("{} is not unmounted", volume.id) };
        assert_eq!(self.step(HostStep::Mount { volume: volume.id.clone(), device, filesystem }).await, Done::Plain);
    }

    /// Takes the last block, even of those that are kept for root.
    pub fn fill_volume(&self) {
        let mut filler = File::options().create(true).append(true).open(self.on_volume("filler")).unwrap();
        for size in [64 << 20, 1 << 20, 4096] {
            while nix::fcntl::posix_fallocate(&filler, filler.metadata().unwrap().len() as _, size).is_ok() {}
        }
        assert!(filler.write_all(&[1; 1 << 20]).is_err());
    }

    /// From now on nothing reaches the device, and what was not synced is lost.
    pub fn cut_power(&self) {
        nix::ioctl_read!(shut_down, b'X', 125, u32);
        let (root, mut without_flush) = (File::open(self.paths.mount_point()).unwrap(), 2);
        // SAFETY: the request takes a pointer to one `u32`, which outlives the call.
        unsafe { shut_down(root.as_raw_fd(), &raw mut without_flush) }.unwrap();
    }

    pub async fn unmount(&self, volume: &Volume) {
        assert_eq!(self.step(HostStep::Unmount { lazy: false }).await, Done::Plain);
        assert!(!matches!(self.look(volume).await, Disk::Mounted(_)));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        nix::mount::umount2(self.root.path(), MntFlags::MNT_DETACH).unwrap();
    }
}

fn config(cluster: &str) -> Config {
    Config::new(cluster.parse().unwrap(), "bucket")
}

pub struct Volume {
    pub id: VolumeId,
    pub device: File,
    image: File,
}

impl Volume {
    pub fn backed_by(id: &str, path: &Path, size: u64) -> Self {
        let image = File::create_new(path).unwrap();
        image.set_len(size).unwrap();
        let name = run("losetup", &["--find", "--show", text(path)]);
        let device = File::options().read(true).write(true).open(name.trim()).unwrap();
        // While it is open this only marks it, so that it goes when the test ends, however that happens.
        run("losetup", &["--detach", name.trim()]);
        Self { id: id.into(), device, image }
    }

    pub fn focus(&self) -> Option<(VolumeId, DeviceName)> {
        Some((self.id.clone(), "/dev/sdf".into()))
    }

    /// As ModifyVolume does, under whatever has it open.
    pub fn enlarge(&self, size: u64) {
        self.image.set_len(size).unwrap();
        run("losetup", &["--set-capacity", &format!("/proc/{}/fd/{}", std::process::id(), self.device.as_raw_fd())]);
    }

    pub fn overwrite(&self, offset: u64, bytes: &[u8]) {
        self.device.write_all_at(bytes, offset).unwrap();
        self.device.sync_all().unwrap();
    }

    /// Every written extent, with its offset.
    pub fn blocks(&self) -> Vec<(i64, Vec<u8>)> {
        self.device.sync_all().unwrap();
        let (mut blocks, mut end) = (Vec::new(), 0);
        while let Ok(start) = lseek(&self.image, end, Whence::SeekData) {
            end = lseek(&self.image, start, Whence::SeekHole).unwrap();
            let mut bytes = vec![0; (end - start) as usize];
            self.image.read_exact_at(&mut bytes, start as u64).unwrap();
            blocks.push((start, bytes));
        }
        blocks
    }

    pub fn stamp(&self, epoch: u64) -> Arc<Stamp> {
        Arc::new(Stamp {
            format: Stamp::UNSEALED_FORMAT,
            seal: None,
            cluster: "prod".parse().unwrap(),
            identity: "identity".into(),
            epoch: Epoch { number: epoch, token: "token".into() },
            berth: "etcd-0".parse().unwrap(),
            volume: self.id.clone(),
            member: None,
            etcd: None,
            trial: None,
            unknown: Default::default(),
        })
    }
}
