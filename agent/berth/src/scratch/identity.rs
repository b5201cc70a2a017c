//! A certificate that one scratch etcd and its one client share, and nobody else ever sees.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use etcd_client::{Certificate, TlsOptions};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};

pub const LOOPBACK: &str = "127.0.0.1";

/// It is its own CA.
pub struct Identity {
    cert: String,
    key: String,
}

impl Identity {
    pub fn generate() -> Result<Self> {
        let mut params = CertificateParams::new([LOOPBACK.to_owned()])?;
        // The data may have etcd's auth on, which lets this user do everything.
        params.distinguished_name.push(DnType::CommonName, "root");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate()?;
        Ok(Self { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    pub fn for_client(&self) -> TlsOptions {
        let identity = etcd_client::Identity::from_pem(&self.cert, &self.key);
        TlsOptions::new().ca_certificate(Certificate::from_pem(&self.cert)).identity(identity)
    }

    /// Has both of etcd's ports demand it. The files are in memory only, so a crash leaves none behind.
    pub fn for_server(&self) -> Result<impl FnOnce(&mut Command) + Send + use<>> {
        let files = [in_memory(&self.cert)?, in_memory(&self.key)?];
        Ok(move |command: &mut Command| {
            let [cert, key] = files.each_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
            for side in ["--", "--peer-"] {
                command.args([format!("{side}cert-file={cert}"), format!("{side}key-file={key}")]);
                command.args([format!("{side}trusted-ca-file={cert}"), format!("{side}client-cert-auth=true")]);
            }
            let inherit = move || {
                for file in &files {
                    fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()))?;
                }
                Ok(())
            };
            // SAFETY: it only makes system calls, which is allowed between fork and exec.
            unsafe { command.pre_exec(inherit) };
        })
    }
}

fn in_memory(text: &str) -> Result<File> {
    let mut file = File::from(memfd_create("berth-scratch", MFdFlags::MFD_CLOEXEC).context("making a file in memory")?);
    file.write_all(text.as_bytes())?;
    Ok(file)
}
