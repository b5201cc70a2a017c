//! `berth install`: the binary carries all else that an instance needs. The packages are made from the same files.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap_complete::Shell;
use nix::sys::stat::{Mode, umask};

use super::help;
use super::output::{DRY_RUN, say, say_verbatim};

const PROGRAM: &str = "usr/bin/berth";
const SYSUSERS: &str = "usr/lib/sysusers.d/berth.conf";
const TMPFILES: &str = "usr/lib/tmpfiles.d/berth.conf";

macro_rules! unit {
    ($name:literal) => {
        (concat!("usr/lib/systemd/system/", $name), include_str!(concat!("../../assets/systemd/", $name)))
    };
}

const FILES: &[(&str, &str)] = &[
    unit!("berth.service"),
    unit!("berth-etcd.service"),
    unit!("berth-client@.service"),
    unit!("berth-client@.timer"),
    (SYSUSERS, include_str!("../../assets/systemd/berth.sysusers.conf")),
    (TMPFILES, include_str!("../../assets/systemd/berth.tmpfiles.conf")),
];

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "usr/share/bash-completion/completions/berth"),
    (Shell::Fish, "usr/share/fish/vendor_completions.d/berth.fish"),
    (Shell::Zsh, "usr/share/zsh/site-functions/_berth"),
];

/// With a `root`, it only writes the files, there.
pub(super) fn install(root: Option<&Path>, dry_run: bool) -> Result<()> {
    if dry_run {
        let paths = std::iter::once(PROGRAM.into()).chain(files()?.into_iter().map(|(path, _)| path));
        paths.for_each(|path| say(format_args!("Write {}", root.unwrap_or(Path::new("/")).join(path).display())));
        if root.is_none() {
            say("Create the user berth-etcd and the directories, and have systemd read its units again.");
        }
        say(DRY_RUN);
        return Ok(());
    }
    // Whatever the caller's own, etcd's user must reach the binary.
    umask(Mode::from_bits_truncate(0o022));
    if let Some(root) = root {
        return write_files(root);
    }
    ensure!(nix::unistd::geteuid().is_root(), "installing needs root; use sudo, or --root DIR for the files alone");
    write_files(Path::new("/"))?;
    run("systemd-sysusers", &[&format!("/{SYSUSERS}")])?;
    run("systemd-tmpfiles", &["--create", &format!("/{TMPFILES}")])?;
    // An image may be built in a chroot, where systemd does not run.
    if Path::new("/run/systemd/system").exists() {
        run("systemctl", &["daemon-reload"])?;
    }
    say(format_args!("installed berth {}; nothing was started or restarted", env!("CARGO_PKG_VERSION")));
    Ok(())
}

pub(super) fn print_completions(shell: Shell) -> Result<()> {
    say_verbatim(&completions(shell));
    Ok(())
}

fn write_files(root: &Path) -> Result<()> {
    let (own, target) = (fs::File::open("/proc/self/exe").context("opening this program")?, root.join(PROGRAM));
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    if target.symlink_metadata().ok().map(identity) != Some(identity(own.metadata()?)) {
        put(&target, own, 0o755)?;
    }
    files()?.iter().try_for_each(|(path, content)| put(&root.join(path), &content[..], 0o644))
}

/// All but the program.
fn files() -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut files = Vec::from_iter(FILES.iter().map(|(path, text)| (path.into(), text.as_bytes().to_vec())));
    files.extend(COMPLETIONS.map(|(shell, path)| (path.into(), completions(shell))));
    let mut command = help::command().disable_help_subcommand(true);
    command.build();
    add_manual(&command, &mut files)?;
    Ok(files)
}

fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut help::command(), "berth", &mut script);
    script
}

/// A page for the command, and one for each below it.
fn add_manual(command: &clap::Command, files: &mut Vec<(PathBuf, Vec<u8>)>) -> Result<()> {
    let page = clap_mangen::Man::new(command.clone()).source(concat!("berth ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    page.render(&mut text)?;
    files.push((Path::new("usr/share/man/man1").join(page.get_filename()), text));
    command.get_subcommands().filter(|below| !below.is_hide_set()).try_for_each(|below| add_manual(below, files))
}

/// By a rename, so that a running agent keeps its binary and a power loss leaves no half file.
fn put(path: &Path, mut content: impl Read, mode: u32) -> Result<()> {
    let mut write = || -> io::Result<()> {
        let directory = path.parent().unwrap_or(path);
        fs::create_dir_all(directory)?;
        let mut draft = tempfile::Builder::new().prefix(".berth").tempfile_in(directory)?;
        io::copy(&mut content, draft.as_file_mut())?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("writing {}", path.display()))
}

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let status = Command::new(program).args(arguments).status();
    let status = status.with_context(|| format!("cannot run {program}; Berth needs systemd"))?;
    ensure!(status.success(), "{program} ended with {status}");
    Ok(())
}
