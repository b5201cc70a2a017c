//! The two ways by which a watch reaches the local member. Each connects when it is first used.

use std::net::SocketAddr;
use std::path::PathBuf;

use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream};
use tonic::transport::{Channel, Endpoint};

use super::batching::Batched;

/// A message costs etcd half as much here as on a TLS port, where gRPC passes through Go's HTTP server. But the agent
/// has no name here, which etcd's auth demands, and older releases have no socket.
pub fn by_socket(path: PathBuf) -> Channel {
    let connector = tower::service_fn(move |_| {
        let path = path.clone();
        async move { Batched::new(UnixStream::connect(path).await?.into_std()?).map(TokioIo::new) }
    });
    Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector)
}

pub fn by_port(endpoint: &Endpoint, address: SocketAddr) -> Channel {
    endpoint.connect_with_connector_lazy(tower::service_fn(move |_| async move {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Batched::new(stream.into_std()?).map(TokioIo::new)
    }))
}
