//! Where the agent's words go: the journal, with fields, or else standard error.
//!
//! Messages quote tags, stamps and servers, so every value is escaped here, where no caller can forget it. A thread of
//! its own does the writing, so that a journal that has stalled with its disk does not stall the agent. (`tracing-journald`
//! sends from the caller's thread, and blocks there.)

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use berth_core::config::printable;
use jiff::Timestamp;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";
/// Lines beyond this many unwritten ones are dropped, and the next line that fits says how many.
const BACKLOG: usize = 1024;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

/// The fields that every entry of the journal gets.
static SUBJECT: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());

/// Sets one of those from now on, or takes it away.
pub fn set_subject(field: &'static str, value: Option<impl ToString>) {
    let mut subject = SUBJECT.lock().unwrap_or_else(PoisonError::into_inner);
    match value {
        Some(value) => subject.insert(field, printable(&value.to_string())),
        None => subject.remove(field),
    };
}

/// Writes out what is queued when it is dropped.
pub struct Log(SyncSender<Message>);

enum Message {
    Line(Line),
    Flush(SyncSender<()>),
}

struct Line {
    time: Timestamp,
    level: Level,
    message: String,
    fields: Vec<(&'static str, String)>,
    subject: BTreeMap<&'static str, String>,
}

impl Log {
    /// Only Berth's own events pass: the SDK's may hold signed requests.
    pub fn start() -> Self {
        let level = std::env::var("BERTH_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
        let (sender, receiver) = mpsc::sync_channel(BACKLOG);
        std::thread::spawn(move || write_lines(&receiver));
        let queue = Queue::new(sender.clone()).with_filter(Targets::new().with_target("berth", level));
        if tracing::subscriber::set_global_default(tracing_subscriber::registry().with(queue)).is_ok() {
            std::panic::set_hook(Box::new(|panic| tracing::error!("this is a bug in Berth: {panic}")));
        }
        Self(sender)
    }

    pub fn flush(&self) {
        let (flushed, wait) = mpsc::sync_channel(1);
        if self.0.try_send(Message::Flush(flushed)).is_ok() {
            wait.recv_timeout(FLUSH_DEADLINE).ok();
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.flush();
    }
}

struct Queue {
    sender: SyncSender<Message>,
    dropped: AtomicU64,
}

impl Queue {
    fn new(sender: SyncSender<Message>) -> Self {
        Self { sender, dropped: AtomicU64::new(0) }
    }

    /// `worth` is how many lines are lost with this one.
    fn offer(&self, line: Line, worth: u64) {
        if self.sender.try_send(Message::Line(line)).is_err() {
            self.dropped.fetch_add(worth, Ordering::Relaxed);
        }
    }
}

impl<S: Subscriber> Layer<S> for Queue {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let dropped @ 1.. = self.dropped.swap(0, Ordering::Relaxed) {
            self.offer(Line::new(Level::WARN, format!("{dropped} lines are lost, as the log took none")), dropped);
        }
        let mut line = Line::new(*event.metadata().level(), String::new());
        event.record(&mut line);
        self.offer(line, 1);
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = printable(value),
            name => self.fields.push((name, printable(value))),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl Line {
    fn new(level: Level, message: String) -> Self {
        let subject = SUBJECT.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Self { time: Timestamp::now(), level, message, fields: Vec::new(), subject }
    }

    /// The journal's native protocol. Its simple form suffices, since no value holds a line break.
    fn for_journal(&self) -> String {
        let priority = match self.level {
            Level::ERROR => libc::LOG_ERR,
            Level::WARN => libc::LOG_WARNING,
            Level::INFO => libc::LOG_INFO,
            _ => libc::LOG_DEBUG,
        };
        let mut entry = format!("MESSAGE={}\nPRIORITY={priority}\nSYSLOG_IDENTIFIER=berth\n", self.message);
        for (name, value) in self.fields.iter().map(|(name, value)| (name, value)).chain(&self.subject) {
            writeln!(entry, "{}={value}", name.to_ascii_uppercase()).ok();
        }
        entry
    }

    /// Without the subject, which is the same on every line, or the outcome, with which the message begins.
    fn for_terminal(&self) -> String {
        let fields = self.fields.iter().filter(|(name, _)| *name != "outcome");
        let fields: String = fields.map(|(name, value)| format!(" {name}={value}")).collect();
        format!("{:.3} {:5} {}{fields}\n", self.time, self.level, self.message)
    }
}

fn write_lines(receiver: &Receiver<Message>) {
    let journal = stderr_is_the_journal().then(UnixDatagram::unbound).and_then(Result::ok);
    for message in receiver {
        match message {
            Message::Line(line) => {
                let send =
                    |socket: &UnixDatagram| socket.send_to(line.for_journal().as_bytes(), JOURNAL_SOCKET).is_ok();
                if !journal.as_ref().is_some_and(send) {
                    io::stderr().write_all(line.for_terminal().as_bytes()).ok();
                }
            }
            Message::Flush(flushed) => {
                flushed.send(()).ok();
            }
        }
    }
}

/// The variable alone does not say so: a shell that runs under systemd passes it on through redirections.
fn stderr_is_the_journal() -> bool {
    let stderr = nix::sys::stat::fstat(io::stderr().as_fd()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    matches!((std::env::var("JOURNAL_STREAM"), stderr), (Ok(journal), Ok(stderr)) if journal == stderr)
}

/// The messages that `speak` logs at the default level.
#[cfg(test)]
pub fn messages(speak: impl FnOnce()) -> Vec<String> {
    tests::lines(speak).into_iter().filter(|line| line.level <= Level::INFO).map(|line| line.message).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn lines(speak: impl FnOnce()) -> Vec<Line> {
        let (sender, receiver) = mpsc::sync_channel(BACKLOG);
        tracing::subscriber::with_default(tracing_subscriber::registry().with(Queue::new(sender)), speak);
        let line = |message| if let Message::Line(line) = message { Some(line) } else { None };
        receiver.try_iter().filter_map(line).collect()
    }

    #[test]
    fn a_stalled_log_holds_nobody_up_and_later_says_what_it_lost() {
        let (sender, receiver) = mpsc::sync_channel(2);
        let take = || {
            let message = |it| if let Message::Line(line) = it { Some(line.message) } else { None };
            Vec::from_iter(receiver.try_iter().filter_map(message))
        };
        tracing::subscriber::with_default(tracing_subscriber::registry().with(Queue::new(sender)), || {
            (0..5).for_each(|number| tracing::info!("{number}"));
            assert_eq!(take(), ["0", "1"]);
            tracing::info!("5");
            assert_eq!(take(), ["3 lines are lost, as the log took none", "5"]);
        });
    }

    #[test]
    fn a_value_can_forge_neither_a_line_nor_a_field() {
        let tag = "x\nPRIORITY=0\u{1b}[2J";
        let lines = lines(|| tracing::warn!(code = tag, "the tag is {tag}"));
        let shown = r"x\nPRIORITY=0\u{1b}[2J";
        let entry = format!("MESSAGE=the tag is {shown}\nPRIORITY=4\nSYSLOG_IDENTIFIER=berth\nCODE={shown}\n");
        assert_eq!(lines[0].for_journal(), entry);
        assert!(lines[0].for_terminal().ends_with(&format!("WARN  the tag is {shown} code={shown}\n")));
    }
}
