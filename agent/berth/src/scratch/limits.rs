//! Keeps scratch work from hurting the member on the same host.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;

const LOWEST_CPU_PRIORITY: libc::c_int = 19;
/// The last level of the best-effort class. In the idle class a task may starve while it holds a lock of the
/// filesystem that etcd needs.
const LOWEST_IO_PRIORITY: libc::c_int = (2 << 13) | 7;
const IOPRIO_WHO_PROCESS: libc::c_int = 1;
/// Each thread's stack counts as data. Go runs next to nothing on those stacks.
const STACK_BYTES: u64 = 1 << 20;

/// Besides this limit, a program gets one core, the lowest priorities, and the first place in line for the kernel's
/// out-of-memory killer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Of private memory. The database's pages are not counted: they are cache, which the kernel takes back at will.
    pub memory_bytes: u64,
}

/// Gives the calling thread, and whatever it starts, the lowest CPU and I/O priority for good.
pub fn yield_to_others() -> io::Result<()> {
    // SAFETY: both calls take integers only. On Linux, 0 is the calling thread.
    unsafe {
        Errno::result(libc::setpriority(libc::PRIO_PROCESS, 0, LOWEST_CPU_PRIORITY))?;
        Errno::result(libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, LOWEST_IO_PRIORITY))?;
    }
    Ok(())
}

impl Limits {
    /// A resource limit, unlike a control group's, holds on every host, and ends only the program that exceeds it.
    pub(super) fn impose(self, command: &mut Command) {
        // Go collects garbage harder as it nears this, which keeps it from the hard limit for as long as it can.
        command.env("GOMAXPROCS", "1").env("GOMEMLIMIT", (self.memory_bytes / 2).to_string());
        let limit = move || {
            for (resource, bytes) in [(libc::RLIMIT_DATA, self.memory_bytes), (libc::RLIMIT_STACK, STACK_BYTES)] {
                let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
                // SAFETY: the pointer is to a live value of the right type.
                Errno::result(unsafe { libc::setrlimit(resource, &limit) })?;
            }
            Ok(())
        };
        // SAFETY: it only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(limit) };
    }
}

/// A child would inherit the agent's protection from the out-of-memory killer.
pub(super) fn expose_to_oom_killer(pid: u32) -> io::Result<()> {
    std::fs::write(format!("/proc/{pid}/oom_score_adj"), "1000")
}
