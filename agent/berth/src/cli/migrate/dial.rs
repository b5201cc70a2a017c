//! Calls on members from the operator's machine. An error is its innermost cause, which is the one that tells.

use std::error::Error;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use berth_core::model::Host;
use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use reqwest::Url;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::pki::{AgentCredentials, Visitor};

/// For each call. A member that is well answers in far less, even from another continent.
const DEADLINE: Duration = Duration::from_secs(5);
/// etcd's metrics take some hundred kilobytes.
const PAGE_BYTES_MAX: usize = 16 << 20;

/// One port of a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub tls: bool,
    pub host: Host,
    pub port: u16,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write a URL such as https://10.0.1.10:2379";
        let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())).context(FORM)?;
        ensure!(url.path() == "/" && url.username().is_empty() && url.query().is_none(), FORM);
        // `Url` drops a port that is the scheme's default, and etcd has no default.
        let port = text.trim_end_matches('/').rsplit(':').next().and_then(|port| port.parse().ok()).context(FORM)?;
        Ok(Self { tls: url.scheme() == "https", host: url.host_str().context(FORM)?.into(), port })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.tls { "https" } else { "http" }, self.host, self.port)
    }
}

impl Endpoint {
    pub async fn is_open(&self) -> bool {
        matches!(timeout(DEADLINE, TcpStream::connect((self.host.as_str(), self.port))).await, Ok(Ok(_)))
    }

    /// Connects when it is first used.
    pub async fn client(&self, visitor: Option<&Visitor>) -> Result<Client> {
        let mut options = ConnectOptions::default();
        if let Some(AgentCredentials { ca, cert, key }) = self.credentials(visitor.map(|it| &it.client))? {
            let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(ca));
            options = options.with_tls(tls.identity(Identity::from_pem(cert, key)));
        }
        call(Client::connect([self.to_string()], Some(options))).await
    }

    /// One of the pages that etcd serves beside gRPC, such as `/version`.
    pub async fn page(&self, path: &str, credentials: Option<&AgentCredentials>) -> Result<String> {
        let builder = reqwest::Client::builder().no_proxy().timeout(DEADLINE);
        let builder = match self.credentials(credentials)? {
            Some(AgentCredentials { ca, cert, key }) => builder
                .tls_certs_only(reqwest::Certificate::from_pem_bundle(ca.as_bytes())?)
                .identity(reqwest::Identity::from_pem(format!("{cert}{key}").as_bytes())?),
            None => builder.tls_certs_only([]),
        };
        let get = async {
            let client = builder.redirect(reqwest::redirect::Policy::none()).build()?;
            let (mut answer, mut page) =
                (client.get(format!("{self}{path}")).send().await?.error_for_status()?, vec![]);
            while let Some(chunk) = answer.chunk().await?.filter(|_| page.len() < PAGE_BYTES_MAX) {
                page.extend_from_slice(&chunk);
            }
            Ok(String::from_utf8_lossy(&page).into_owned())
        };
        get.await.map_err(|error: reqwest::Error| innermost(&error))
    }

    fn credentials<'a>(&self, given: Option<&'a AgentCredentials>) -> Result<Option<&'a AgentCredentials>> {
        ensure!(given.is_some() || !self.tls, "it uses TLS, and no CA is given");
        Ok(given.filter(|_| self.tls))
    }
}

pub async fn call<T>(call: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    timeout(DEADLINE, call).await.ok().context("no reply in time")?.map_err(|error| match error {
        etcd_client::Error::GRpcStatus(status) => match status.source() {
            Some(source) => innermost(source),
            None => anyhow!("{}", status.message().trim_start_matches("etcdserver: ")),
        },
        etcd_client::Error::TransportError(error) => innermost(&error),
        other => other.into(),
    })
}

fn innermost(error: &(dyn Error + 'static)) -> anyhow::Error {
    anyhow!("{}", std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_has_a_scheme_a_host_and_a_port_and_nothing_else() {
        for text in ["https://10.0.1.10:2379", "http://etcd.example.internal:80", "https://a:443"] {
            assert_eq!(format!("{text}/").parse::<Endpoint>().unwrap().to_string(), text);
        }
        for text in ["10.0.1.10:2379", "https://a", "unix://a:1", "https://a:1/v3", "https://me:secret@a:1", ""] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
