//! A process that is not the agent's child, held by a pidfd so that a reused PID is never mistaken for it.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Process {
    pub pid: u32,
    descriptor: AsyncFd<OwnedFd>,
}

impl Process {
    /// `None` when it has ended.
    pub fn open(pid: u32) -> io::Result<Option<Self>> {
        // SAFETY: the call takes only integers.
        let descriptor = match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }) {
            // The second is for a process that is being reaped.
            Err(Errno::ESRCH | Errno::EINVAL) => return Ok(None),
            descriptor => descriptor?,
        };
        // SAFETY: the descriptor is new, and the `OwnedFd` keeps it open for as long as it is registered.
        let descriptor =
            unsafe { AsyncFd::register_with_interest(OwnedFd::from_raw_fd(descriptor as _), Interest::READABLE)? };
        let process = Self { pid, descriptor };
        Ok((!process.has_ended()).then_some(process))
    }

    pub fn has_ended(&self) -> bool {
        let mut poll = libc::pollfd { fd: self.descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer leads to one `pollfd`, which outlives the call.
        unsafe { libc::poll(&raw mut poll, 1, 0) > 0 }
    }

    pub async fn ended(&self) -> io::Result<()> {
        self.descriptor.readable().await.map(drop)
    }

    pub fn uses(&self, directory: &Path) -> bool {
        self.has_open(|file| file.starts_with(directory))
    }

    /// Whether it has a file open that `is_it` picks. In doubt it has. This asks the kernel, and never the disk.
    pub fn has_open(&self, is_it: impl Fn(&Path) -> bool) -> bool {
        let Ok(mut descriptors) = std::fs::read_dir(format!("/proc/{}/fd", self.pid)) else { return true };
        descriptors.any(|entry| match entry.and_then(|entry| std::fs::read_link(entry.path())) {
            Ok(file) => is_it(&file),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        })
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let (descriptor, no_details) = (self.descriptor.as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
        // SAFETY: the one pointer is null, which the call allows.
        let sent = unsafe { libc::syscall(libc::SYS_pidfd_send_signal, descriptor, signal as i32, no_details, 0) };
        match Errno::result(sent) {
            Ok(_) | Err(Errno::ESRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_directory_is_in_use_until_its_last_file_is_closed() {
        let (directory, this) = (tempfile::tempdir().unwrap(), Process::open(std::process::id()).unwrap().unwrap());
        let file = std::fs::File::create(directory.path().join("db")).unwrap();
        assert!(this.uses(directory.path()));
        drop(file);
        assert!(!this.uses(directory.path()));
    }
}
