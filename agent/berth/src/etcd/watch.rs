//! A watch on every key of the local member, revision by revision.
//!
//! It speaks gRPC by itself. `etcd_client` hides whether a response is a fragment, and without fragments a watch that
//! catches up gets a thousand revisions in one message, whatever their size.

use std::collections::VecDeque;

use berth_core::model::{ClusterId, Fault};
use futures::{StreamExt, stream};
use prost::Message;
use prost::bytes::Bytes;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};

use super::error::CallError;

const MESSAGE_BYTES_MAX: usize = 16 << 20;
const DELETE: i32 = 1;

#[derive(Message)]
struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    create: Option<CreateRequest>,
}

#[derive(Message)]
struct CreateRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    start_revision: i64,
    #[prost(bool, tag = "8")]
    fragment: bool,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(bool, tag = "4")]
    canceled: bool,
    #[prost(int64, tag = "5")]
    compact_revision: i64,
    #[prost(string, tag = "6")]
    cancel_reason: String,
    #[prost(bool, tag = "7")]
    fragment: bool,
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
}

#[derive(Clone, Copy, Message)]
struct Header {
    #[prost(uint64, tag = "1")]
    cluster_id: u64,
    #[prost(uint64, tag = "4")]
    raft_term: u64,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct Event {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(message, required, tag = "2")]
    pub kv: KeyValue,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

impl Event {
    pub fn is_delete(&self) -> bool {
        self.kind == DELETE
    }
}

/// Keys and values reach no log.
impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "an event of revision {}", self.kv.mod_revision)
    }
}

pub struct Revision {
    pub number: i64,
    pub raft_term: u64,
    pub events: Vec<Event>,
}

#[derive(Debug)]
pub enum WatchEnd {
    /// The member no longer has the next revision.
    Compacted,
    Failed(Fault),
}

pub struct Watch {
    route: Channel,
    /// What to try when the route fails.
    fallback: Option<Channel>,
    cluster_id: ClusterId,
    responses: Option<Streaming<WatchResponse>>,
    /// Off until a message is too large, since etcd's time to cut one grows with the square of its events.
    fragments: bool,
    /// The last revision that was handed out.
    position: i64,
    events: VecDeque<Event>,
    /// The last revision in `events` may go on in the next message.
    is_cut: bool,
    raft_term: u64,
}

impl Watch {
    pub(super) fn new(route: Channel, fallback: Channel, cluster_id: ClusterId, after: i64) -> Self {
        let events = VecDeque::new();
        Self {
            route,
            fallback: Some(fallback),
            cluster_id,
            responses: None,
            fragments: false,
            position: after,
            events,
            is_cut: false,
            raft_term: 0,
        }
    }

    /// The revision after the last, whole. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Revision, WatchEnd> {
        loop {
            while self.events.pop_front_if(|event| event.kv.mod_revision <= self.position).is_some() {}
            if let Some((first, last)) = self.events.front().zip(self.events.back())
                && !(self.is_cut && first.kv.mod_revision == last.kv.mod_revision)
            {
                let number = first.kv.mod_revision;
                if number != self.position + 1 {
                    return Err(WatchEnd::Compacted);
                }
                self.position = number;
                let count = self.events.partition_point(|event| event.kv.mod_revision == number);
                return Ok(Revision {
                    number,
                    raft_term: self.raft_term,
                    events: self.events.drain(..count).collect(),
                });
            }
            let taken = match self.receive().await {
                Ok(response) => self.take(response),
                Err(status) if status.code() == Code::OutOfRange && !self.fragments => {
                    (self.responses, self.fragments) = (None, true);
                    continue;
                }
                Err(status) => Err(failed(status)),
            };
            match taken {
                Err(WatchEnd::Failed(_)) if let Some(fallback) = self.fallback.take() => {
                    (self.route, self.responses) = (fallback, None);
                    // The part of a revision that has come will come again.
                    self.events.clear();
                }
                taken => taken?,
            }
        }
    }

    async fn receive(&mut self) -> Result<WatchResponse, Status> {
        let responses = match &mut self.responses {
            Some(responses) => responses,
            // Unboxed, its kilobytes would be copied along with every revision.
            None => self.responses.insert(Box::pin(open(self.route.clone(), self.position, self.fragments)).await?),
        };
        responses.message().await?.ok_or_else(|| Status::unavailable("the member ended the watch"))
    }

    fn take(&mut self, response: WatchResponse) -> Result<(), WatchEnd> {
        if response.compact_revision > 0 {
            return Err(WatchEnd::Compacted);
        }
        if response.canceled {
            // etcd words the reason as its own client would print the error.
            return Err(failed(Status::aborted(response.cancel_reason.rsplit("desc = ").next().unwrap_or_default())));
        }
        let header = response.header.filter(|header| ClusterId(header.cluster_id) == self.cluster_id);
        let header = header.ok_or_else(|| failed(Status::aborted("the member is of another cluster")))?;
        (self.raft_term, self.is_cut) = (header.raft_term, response.fragment);
        self.events.extend(response.events);
        Ok(())
    }
}

/// From a revision that is already known: some releases leave a delete out if the watch starts where a compaction ended.
async fn open(channel: Channel, start_revision: i64, fragment: bool) -> Result<Streaming<WatchResponse>, Status> {
    // A fragment is as large as the largest request that the member takes, which is the user's to set.
    let bytes_max = if fragment { usize::MAX } else { MESSAGE_BYTES_MAX };
    let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(bytes_max);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let create = CreateRequest { key: vec![0], range_end: vec![0], start_revision, fragment };
    let requests = stream::iter([WatchRequest { create: Some(create) }]).chain(stream::pending());
    let path = "/etcdserverpb.Watch/Watch".try_into().expect("a path");
    Ok(grpc.streaming(Request::new(requests), path, Protobuf).await?.into_inner())
}

fn failed(status: Status) -> WatchEnd {
    WatchEnd::Failed(CallError::from(etcd_client::Error::GRpcStatus(status)).into_fault("watching etcd".to_owned()))
}

struct Protobuf;

impl Codec for Protobuf {
    type Encode = WatchRequest;
    type Decode = WatchResponse;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Protobuf {
    type Item = WatchRequest;
    type Error = Status;

    fn encode(&mut self, request: WatchRequest, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        request.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Protobuf {
    type Item = WatchResponse;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<WatchResponse>, Status> {
        WatchResponse::decode(buffer).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
