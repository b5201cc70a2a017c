//! `berth deploy`, `upload` and `destroy`, on the shipped templates. Stand-ins play the agents, and a file's header
//! plays a program.

mod advised;
mod borrowing;
mod changes;
mod checks;
mod crew;
mod destroy;
mod input;
mod stand_ins;
mod upload;
mod versions;

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use axum::extract::Path;
use axum::http::StatusCode;
use berth_core::software::Digest;
use flate2::write::GzEncoder;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;

use self::stand_ins::StandIns;
use crate::fake::{Fake, NAME};
use crate::scene::Ran;

const STACK: &str = "berth-lab";
const MIRROR: &str = "127.0.0.1:4567";
const X86: u8 = 62;
const ARM: u8 = 183;

/// An account, a mirror of etcd's downloads, and a working directory that has the files `agent` and `arm-agent`.
struct Desk {
    fake: Fake,
    folder: TempDir,
    agents: StandIns,
}

impl Desk {
    async fn start() -> Self {
        let fake = Fake::start().await;
        let router = axum::Router::new().route("/{mirror}/{version}/{file}", axum::routing::get(download));
        tokio::spawn(axum::serve(TcpListener::bind(MIRROR).await.unwrap(), router).into_future());
        let desk = Self { agents: StandIns::new(&fake), fake, folder: tempfile::tempdir().unwrap() };
        desk.write("agent", program(X86));
        desk.write("arm-agent", program(ARM));
        desk
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), content).unwrap();
    }

    /// Only the cluster's name is given. `@a`, `@b` and `@c` in `arguments` stand for the subnets of those zones.
    async fn run(&self, arguments: &str) -> Ran {
        let subnets = self.fake.cloud().subnets().to_vec();
        let named = ["@a", "@b", "@c"].into_iter().zip(subnets);
        let arguments = named.fold(arguments.to_owned(), |text, (name, subnet)| text.replace(name, subnet.id.as_str()));
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        command
            .env("BERTH_CLUSTER", NAME)
            .env("BERTH_ETCD_SOURCE", format!("http://{MIRROR}/true"))
            .env("NO_PROXY", "*");
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(Duration::from_secs(120), output).await.expect(&arguments).unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// With agents at work meanwhile.
    async fn attended(&self, arguments: &str) -> Ran {
        let work = async {
            loop {
                self.agents.settle();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            ran = self.run(arguments) => ran,
            never = work => never,
        }
    }

    /// Asks for a new cluster. It takes the usual subnets and agent, unless `flags` have others.
    async fn ask_for(&self, flags: &str) -> Ran {
        let usual = [("--subnets", "@a,@b,@c"), ("--agent", "agent"), ("--bucket", NAME)];
        let usual =
            usual.iter().filter(|(flag, _)| !flags.contains(flag)).map(|(flag, value)| format!("{flag} {value} "));
        self.run(&format!("deploy {}{flags}", String::from_iter(usual))).await
    }

    async fn create(&self, flags: &str) {
        self.ask_for(&format!("--yes --no-wait {flags}")).await.says(0, "Create the stack berth-lab");
        self.agents.settle();
        assert_eq!(self.status(), "CREATE_COMPLETE");
    }

    async fn update(&self, flags: &str) -> Ran {
        let ran = self.run(&format!("deploy --yes --no-wait {flags}")).await;
        ran.says(0, "Update the stack berth-lab");
        self.agents.settle();
        assert_eq!(self.status(), "UPDATE_COMPLETE");
        ran
    }

    fn status(&self) -> &'static str {
        self.fake.cloud().stack(STACK).map_or("none", |stack| stack.status.as_str())
    }

    fn parameters(&self) -> BTreeMap<String, String> {
        self.fake.cloud().stack(STACK).unwrap().parameters().clone()
    }

    /// How many calls so far could have changed something.
    fn writes(&self) -> usize {
        let is_read = |action: &str| ["Describe", "Get", "Head", "List"].iter().any(|verb| action.starts_with(verb));
        self.fake.cloud().calls().iter().filter(|call| !is_read(&call.action)).count()
    }
}

impl Ran {
    #[track_caller]
    fn says_all(&self, code: i32, phrases: &[&str]) {
        phrases.iter().for_each(|words| self.says(code, words));
    }
}

/// The start of an ELF file for that machine.
fn program(machine: u8) -> Vec<u8> {
    [&b"\x7fELF\x02\x01"[..], &[0; 12], &[machine, 0]].concat()
}

/// Laid out like upstream's, for a name such as `etcd-v3.5.30-linux-amd64`.
fn release(name: &str) -> Vec<u8> {
    let content = program(if name.ends_with("arm64") { ARM } else { X86 });
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    let mut header = tar::Header::new_gnu();
    header.set_size(content.len() as u64);
    builder.append_data(&mut header, format!("{name}/etcd"), &content[..]).unwrap();
    builder.into_inner().unwrap().finish().unwrap()
}

/// The mirror `true` has every release, and `altered` has other archives under the same sums.
async fn download(Path((mirror, version, file)): Path<(String, String, String)>) -> Result<Vec<u8>, StatusCode> {
    let names = ["amd64", "arm64"].map(|platform| format!("etcd-{version}-linux-{platform}"));
    match (&*mirror, file.strip_suffix(".tar.gz")) {
        ("true" | "altered", None) if file == "SHA256SUMS" => {
            Ok(names.map(|name| format!("{}  {name}.tar.gz\n", Digest::of(&release(&name)))).concat().into())
        }
        ("true", Some(name)) => Ok(release(name)),
        ("altered", Some(name)) => Ok([release(name), vec![0]].concat()),
        _ => Err(StatusCode::NOT_FOUND),
    }
}
