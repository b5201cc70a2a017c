//! Starting a lab, waiting for its cluster, and ending it.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::control::Control;
use crate::daemon::{READY, Setup};
use crate::kernel::boot::SYSTEMD;
use crate::kernel::cgroup::LabGroups;
use crate::kernel::{SYSTEM_PATH, settles};
use crate::place::LabDir;

pub fn require_root() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the lab needs root, for loop devices and namespaces. Run it as: sudo --preserve-env=BERTH_LAB_DIR,BERTH_ETCD_DIR {}",
        Vec::from_iter(std::env::args_os().map(|argument| argument.to_string_lossy().into_owned())).join(" ")
    );
    Ok(())
}

/// Checks what a lab needs of this machine.
pub fn check_machine() -> Result<()> {
    require_root()?;
    let loops = std::fs::File::open("/dev/loop-control");
    loops.context("the lab needs loop devices. Try `modprobe loop`; a container must be privileged")?;
    for program in ["ip", "nft", "journalctl", "mkfs.ext4", SYSTEMD] {
        let found = SYSTEM_PATH.split(':').any(|directory| Path::new(directory).join(program).exists());
        ensure!(found, "the lab needs {program}. Run tests/setup");
    }
    LabGroups::of("").map(drop)
}

/// Starts an empty lab in the background, and returns its keeper. A tethered lab ends when that value is dropped.
pub fn start(lab_binary: &Path, dir: &LabDir, mut setup: Setup) -> Result<Child> {
    check_machine()?;
    let server = setup.cloud.etcd_server()?;
    if setup.cloud.own_etcd().is_some() {
        ensure!(server.is_file(), "there is no {}; --etcd takes a version, a binary or its folder", server.display());
        setup.cloud.etcd = std::path::absolute(server)?.display().to_string();
    }
    setup.cloud.etcd_dir = std::path::absolute(&setup.cloud.etcd_dir)?;
    if let Some(agent) = &setup.agent {
        ensure!(agent.is_file(), "there is no {}. Build it with `cargo build --workspace`", agent.display());
    }
    let mut keeper = Command::new(lab_binary)
        .arg0("berth-lab")
        .args(["internal-keeper", &serde_json::to_string(&setup)?])
        .env_clear()
        .env("BERTH_LAB_DIR", dir.path())
        .stdin(if setup.tethered { Stdio::piped() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("starting {}", lab_binary.display()))?;

    let (stdout, stderr) = keeper.stdout.take().zip(keeper.stderr.take()).context("the lab has no streams")?;
    let mut said = String::new();
    BufReader::new(stdout).read_line(&mut said)?;
    if said.trim() != READY {
        BufReader::new(stderr).read_to_string(&mut said)?;
        keeper.wait()?;
        bail!("{}", said.trim().trim_start_matches("berth-lab: "));
    }
    Ok(keeper)
}

/// Waits until the stack is created, which its members signal once they are voters.
pub fn wait_for_stack(control: &Control, patience: Duration) -> Result<()> {
    let deadline = Instant::now() + patience;
    loop {
        let world = control.world()?;
        ensure!(world.failures.is_empty(), "the lab itself failed: {}", world.failures.join("; "));
        let stack = world.stack.context("there is no stack")?;
        if let Some(failure) = stack.failure {
            bail!("the stack failed: {failure}");
        }
        if !stack.in_progress() {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "the stack is still {} after {} s", stack.status, patience.as_secs());
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Ends the lab in `dir`, or removes what a killed one left. Returns whether one was running.
pub fn stop(dir: &LabDir) -> Result<bool> {
    let groups = LabGroups::of(&dir.key())?;
    let running = groups.is_alive();
    if running {
        // The keeper is outside the group, and cleans up.
        groups.root.kill()?;
        ensure!(settles(Duration::from_secs(30), || !groups.is_alive()), "the lab's processes do not end");
    }
    groups.destroy();
    dir.remove();
    ensure!(!groups.exists(), "some of the lab's processes cannot be killed; they may be waiting for a disk");
    Ok(running)
}
