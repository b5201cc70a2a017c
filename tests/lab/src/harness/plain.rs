//! etcd as other tools run it: certificates from OpenSSL, laid out as kubeadm's, and its flags.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::{Lab, Launch, Order, must};

/// OpenSSL's commands for a key of each format.
pub const RSA_PKCS1: &str = "genrsa -traditional";
pub const RSA_PKCS8: &str = "genrsa";
pub const EC_SEC1: &str = "ecparam -name prime256v1 -genkey";

/// Where kubeadm keeps a member's files.
const ON_HOST: &str = "/etc/kubernetes/pki/etcd";

/// A folder of `NAME.crt` and `NAME.key`.
pub struct Pki {
    directory: TempDir,
    /// Which of them sign for clients, and for peers.
    cas: [&'static str; 2],
}

impl Pki {
    /// One CA for both ports, `ca`, as kubeadm, kubespray and kube-aws have.
    #[track_caller]
    pub fn shared(common_name: &str, key: &str) -> Self {
        let pki = Self { directory: must(TempDir::new().context("a folder for the CAs")), cas: ["ca", "ca"] };
        pki.authority("ca", common_name, key);
        pki
    }

    /// `ca` and `peer-ca`.
    #[track_caller]
    pub fn split(client_key: &str, peer_key: &str) -> Self {
        let pki = Self { cas: ["ca", "peer-ca"], ..Self::shared("etcd-ca", client_key) };
        pki.authority("peer-ca", "etcd-peer-ca", peer_key);
        pki
    }

    pub fn path(&self, file: &str) -> String {
        self.directory.path().join(file).display().to_string()
    }

    #[track_caller]
    pub fn read(&self, file: &str) -> String {
        must(std::fs::read_to_string(self.path(file)).context(file.to_owned()))
    }

    /// For `berth migrate`.
    pub fn flags(&self) -> String {
        let pair = |ca| {
            format!("--{ca}-cert {} --{ca}-key {}", self.path(&format!("{ca}.crt")), self.path(&format!("{ca}.key")))
        };
        let [client, peer] = self.cas;
        if client == peer { pair(client) } else { format!("{} {}", pair(client), pair(peer)) }
    }

    /// Makes a certificate for both uses, under its file's name.
    #[track_caller]
    pub fn leaf(&self, name: &str, ca: &str, ip: Option<Ipv4Addr>) {
        let names =
            ip.map(|ip| format!("-addext subjectAltName=DNS:localhost,IP:127.0.0.1,IP:{ip}")).unwrap_or_default();
        self.openssl(&format!("{EC_SEC1} -out {name}.key"));
        self.openssl(&format!(
            "req -x509 -days 2 -key {name}.key -subj /CN={name} -CA {ca}.crt -CAkey {ca}.key -out {name}.crt \
             -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth {names}"
        ));
    }

    /// Makes a member's certificates, and gives etcd's flags for them, with each file's name.
    #[track_caller]
    pub fn member(&self, name: &str, ip: Ipv4Addr) -> Vec<(String, String)> {
        let port = |(prefix, role, ca): (&str, &str, &str)| {
            self.leaf(&format!("{name}-{role}"), ca, Some(ip));
            [
                (format!("--{prefix}cert-file"), format!("{name}-{role}.crt")),
                (format!("--{prefix}key-file"), format!("{name}-{role}.key")),
                (format!("--{prefix}trusted-ca-file"), format!("{ca}.crt")),
            ]
        };
        [("", "server", self.cas[0]), ("peer-", "peer", self.cas[1])].into_iter().flat_map(port).collect()
    }

    #[track_caller]
    fn authority(&self, name: &str, common_name: &str, key: &str) {
        self.openssl(&format!("{key} -out {name}.key"));
        self.openssl(&format!("req -x509 -days 3650 -key {name}.key -subj /CN={common_name} -out {name}.crt"));
    }

    #[track_caller]
    fn openssl(&self, line: &str) {
        let run = || {
            let output = Command::new("openssl").current_dir(&self.directory).args(line.split_whitespace()).output()?;
            ensure!(output.status.success(), "openssl {line}: {}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        };
        must(run());
    }
}

/// All but the data directory and the certificates' files. etcd checks its peers' source addresses, as by default.
pub fn plain_flags(name: &str, ip: Ipv4Addr, tls: bool) -> String {
    let (scheme, checks) = if tls { ("https", "--client-cert-auth --peer-client-cert-auth") } else { ("http", "") };
    format!(
        "--name={name} --listen-client-urls={scheme}://{ip}:2379 --advertise-client-urls={scheme}://{ip}:2379 \
         --listen-peer-urls={scheme}://{ip}:2380 --initial-advertise-peer-urls={scheme}://{ip}:2380 {checks}"
    )
}

/// A member that no agent knows of.
#[derive(Clone, Debug)]
pub struct PlainMember {
    pub name: String,
    pub instance: String,
    pub endpoint: String,
}

impl Lab {
    /// Starts a cluster on instances of its own, and waits until it serves. The client host gets a certificate for it.
    /// Call it before there is a stack.
    #[track_caller]
    pub fn plain_cluster(&self, members: usize, pki: Option<&Pki>) -> Vec<PlainMember> {
        let everywhere = must("198.18.0.0/16".parse().context("the lab's range"));
        [2379, 2380].into_iter().for_each(|port| self.order(Order::Admit(port, everywhere)));
        let launch = |(number, zone): (usize, super::ZoneView)| {
            let (user_data, role) = (Some("#!/bin/sh\n".to_owned()), Some("client".to_owned()));
            let id = self.launch(Launch { zone: zone.name, user_data, role, outsider: true, ..Launch::default() });
            (format!("control-plane-{number}"), self.instance(&id))
        };
        let hosts: Vec<_> = self.world().zones.into_iter().cycle().take(members).enumerate().map(launch).collect();
        let scheme = if pki.is_some() { "https" } else { "http" };
        let peers = Vec::from_iter(hosts.iter().map(|(name, it)| format!("{name}={scheme}://{}:2380", it.private_ip)));

        let start = |(name, host): (String, super::InstanceView)| {
            let mut script = format!("mkdir -p {ON_HOST}\n");
            let mut flags = plain_flags(&name, host.private_ip, pki.is_some());
            if let Some(pki) = pki {
                for (flag, file) in pki.member(&name, host.private_ip) {
                    script += &format!("echo '{}' >{ON_HOST}/{file}\n", pki.read(&file));
                    flags += &format!(" {flag}={ON_HOST}/{file}");
                }
            }
            // In memory, as the berths' volumes are.
            let etcd =
                format!("$(command -v etcd) --data-dir=/var/lib/etcd --initial-cluster={} {flags}", peers.join(","));
            script += &format!(
                "mkdir -p /var/lib/etcd; mount -t tmpfs data /var/lib/etcd\n\
                 printf '[Service]\\nExecStart=%s\\n' \"{etcd}\" >/etc/systemd/system/old-etcd.service\n\
                 systemctl daemon-reload; systemctl start old-etcd"
            );
            self.wait_for_boot(&host.id);
            self.on(&host.id, &script).ok();
            PlainMember { name, endpoint: format!("{scheme}://{}:2379", host.private_ip), instance: host.id }
        };
        let started: Vec<_> = hosts.into_iter().map(start).collect();
        if let Some(pki) = pki {
            pki.leaf("client", "ca", None);
            self.give_client(&pki.read("ca.crt"), &pki.read("client.crt"), &pki.read("client.key"));
        }
        self.wait_until("the plain cluster to serve", || started.iter().all(|member| self.serves(&member.endpoint)));
        started
    }
}
