//! A child process that cannot outlive its handle or this process.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid, getppid};
use tokio::sync::oneshot;

use super::{Programs, limits};
use crate::host::{programs, tool};

/// Of one line, and of all that is kept.
const OUTPUT_LIMIT: usize = 32 << 10;

/// Why a program failed, as far as its output tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    OutOfMemory,
    DiskFull,
    PortTaken,
    UnknownFlag,
    /// Of the API that etcd 3.6 has dropped.
    V2Data,
    /// It refuses the file or the directory, for this reason.
    BadData(&'static str),
    Other(&'static str),
}

/// What the programs say may quote keys, so only the meaning of these signs is passed on.
const SIGNS: [(&str, Cause); 21] = [
    ("out of memory", Cause::OutOfMemory),
    ("cannot allocate memory", Cause::OutOfMemory),
    ("pthread_create failed", Cause::OutOfMemory),
    ("no space left on device", Cause::DiskFull),
    ("address already in use", Cause::PortTaken),
    ("unknown flag", Cause::UnknownFlag),
    ("Error: detected custom", Cause::V2Data),
    ("expected sha256", Cause::BadData("the snapshot does not match its own SHA-256")),
    ("snapshot missing hash", Cause::BadData("the file does not end in a snapshot's SHA-256")),
    ("invalid database", Cause::BadData("it is no etcd database")),
    ("integrity check failed", Cause::BadData("the database is broken")),
    ("checksum error", Cause::BadData("the database is broken")),
    ("assertion failed", Cause::BadData("the database is broken")),
    ("failed to get all reachable pages", Cause::BadData("the database is broken")),
    ("unexpected fault address", Cause::BadData("the database is cut short")),
    ("crc mismatch", Cause::BadData("the write-ahead log is damaged")),
    ("failed to find database snapshot file", Cause::BadData("the database is missing")),
    ("cannot fetch cluster info", Cause::BadData("the directory holds no member")),
    ("invalid downgrade", Cause::Other("the data is from a later version of etcd")),
    ("permission denied", Cause::Other("permission denied")),
    ("input/output error", Cause::Other("the disk fails")),
];

/// A program ran, and did not do its work.
#[derive(Debug, thiserror::Error)]
pub struct Failed {
    program: String,
    status: ExitStatus,
    pub cause: Option<Cause>,
}

impl Failed {
    pub fn cause_of(error: &anyhow::Error) -> Option<Cause> {
        error.downcast_ref::<Self>()?.cause
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ended with {}", self.program, self.status)?;
        match self.cause {
            None => Ok(()),
            Some(Cause::OutOfMemory) => f.write_str(": it ran out of memory"),
            Some(Cause::DiskFull) => f.write_str(": the disk is full"),
            Some(Cause::PortTaken) => f.write_str(": its port is taken"),
            Some(Cause::UnknownFlag) => f.write_str(": it does not know a flag"),
            Some(Cause::V2Data) => f.write_str(": there is data of the v2 API"),
            Some(Cause::BadData(what) | Cause::Other(what)) => write!(f, ": {what}"),
        }
    }
}

pub struct Ending {
    outcome: Failed,
    /// The start of its output, which is for parsing and never for showing.
    said: String,
}

impl Ending {
    pub fn output(self) -> Result<String, Failed> {
        if self.outcome.status.success() { Ok(self.said) } else { Err(self.outcome) }
    }

    pub fn failure(self) -> Failed {
        self.outcome
    }
}

#[derive(Default)]
struct Leash {
    /// Set only while the number cannot be another process's.
    pid: Option<Pid>,
    dropped: bool,
}

fn held(leash: &Mutex<Leash>) -> MutexGuard<'_, Leash> {
    leash.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Process {
    leash: Arc<Mutex<Leash>>,
    ending: oneshot::Receiver<Result<Ending>>,
}

impl Programs {
    /// `prepare` adds the arguments.
    pub(super) fn spawn(
        &self,
        name: &'static str,
        prepare: impl FnOnce(&mut Command) + Send + 'static,
    ) -> Result<Process> {
        let (programs, leash) = (self.clone(), Arc::<Mutex<Leash>>::default());
        let (kept, (sender, ending)) = (leash.clone(), oneshot::channel());
        // The kernel kills the child when the thread that started it ends, so that thread does nothing but keep it.
        let keeper = move || drop(sender.send(programs.keep(name, prepare, &kept)));
        std::thread::Builder::new().name("scratch".into()).spawn(keeper).context("starting a thread")?;
        Ok(Process { leash, ending })
    }

    fn keep(&self, name: &str, prepare: impl FnOnce(&mut Command), leash: &Mutex<Leash>) -> Result<Ending> {
        let cannot_run = || format!("cannot run {}", self.directory.join(name).display());
        let mut command = self.command(name).with_context(cannot_run)?;
        prepare(&mut command);
        let (output, input) = io::pipe()?;
        command.stdout(input.try_clone()?).stderr(input);
        let mut child = loop {
            match command.spawn() {
                // A child that another thread forked while the program was being copied has it open until its own exec.
                Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy && !held(leash).dropped => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                spawned => break spawned.with_context(cannot_run)?,
            }
        };
        drop(command);

        let pid = Pid::from_raw(child.id().cast_signed());
        if self.limits.is_some()
            && let Err(error) = limits::expose_to_oom_killer(child.id())
        {
            tracing::debug!("{name} keeps this process's standing with the out-of-memory killer: {error}");
        }
        match &mut *held(leash) {
            Leash { dropped: true, .. } => drop(child.kill()),
            leash => leash.pid = Some(pid),
        }
        let (said, cause) = listen(output);
        while waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR) {}
        held(leash).pid = None;
        Ok(Ending { outcome: Failed { program: name.to_owned(), status: child.wait()?, cause }, said })
    }

    fn command(&self, name: &str) -> io::Result<Command> {
        let mut command = tool::command(self.directory.canonicalize()?.join(name));
        command.envs(programs::consent_to_architecture());
        if let Some(owner) = self.owner {
            command.uid(owner.uid).gid(owner.gid);
        }
        if let Some(limits) = self.limits {
            limits::yield_to_others()?;
            limits.impose(&mut command);
        }
        let parent = getpid();
        let tie = move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
        };
        // SAFETY: it only makes system calls. It runs after the change of user, which would undo it.
        unsafe { command.pre_exec(tie) };
        Ok(command)
    }
}

/// Reads to the end. The first sign counts, since what follows is mostly its consequence.
fn listen(output: impl Read) -> (String, Option<Cause>) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    let (mut said, mut cause) = (String::new(), None);
    while output.by_ref().take(OUTPUT_LIMIT as u64).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        let text = String::from_utf8_lossy(&line);
        if !text.starts_with(r#"{"level":"info""#) && !text.contains("\tinfo\t") {
            cause = cause.or_else(|| SIGNS.iter().find(|(sign, _)| text.contains(sign)).map(|(_, cause)| *cause));
            if said.len() < OUTPUT_LIMIT {
                said.push_str(&text);
            }
        }
        line.clear();
    }
    (said, cause)
}

impl Process {
    /// It may be dropped and called again, but not once it has returned.
    pub async fn ended(&mut self) -> Result<Ending> {
        (&mut self.ending).await.context("its thread panicked")?
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = held(&self.leash).pid {
            let _ = kill(pid, signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        held(&self.leash).dropped = true;
        self.signal(Signal::SIGKILL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_meaning_of_the_first_sign_is_kept() {
        let output =
            "{\"level\":\"info\",\"msg\":\"unknown flag\"}\npanic: assertion failed: key /secret\nout of memory\n";
        assert_eq!(listen(output.as_bytes()).1, Some(Cause::BadData("the database is broken")));
        assert_eq!(listen(&b"something about /secret"[..]).1, None);
    }
}
