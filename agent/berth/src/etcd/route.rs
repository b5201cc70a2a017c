//! The two ways by which a watch reaches the local member. Each connects when it is first used.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream};
use tonic::transport::{Channel, Endpoint};

use super::batching::Batching;

pub struct Route {
    pub channel: Channel,
    pub batching: Batching,
}

impl Route {
    /// A message costs etcd half as much here as on a TLS port, where gRPC passes through Go's HTTP server. But the
    /// agent has no name here, which etcd's auth demands, and older releases have no socket.
    pub fn socket(path: PathBuf) -> Self {
        let connector = tower::service_fn(move |_| {
            let path = path.clone();
            async move { UnixStream::connect(path).await.map(TokioIo::new) }
        });
        let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector);
        Self { channel, batching: Batching::new() }
    }

    pub fn port(endpoint: &Endpoint, address: SocketAddr) -> Self {
        let batching = Batching::new();
        let socket = batching.socket();
        let connector = tower::service_fn(move |_| {
            let socket = socket.clone();
            async move {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                socket.set(&stream)?;
                Ok::<_, io::Error>(TokioIo::new(stream))
            }
        });
        Self { channel: endpoint.connect_with_connector_lazy(connector), batching }
    }
}
