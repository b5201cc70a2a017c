//! The two envelopes in which CloudWatch's clients send a document: the Rust SDK's and the AWS CLI's.
//!
//! Smithy specification, "Smithy RPC v2 CBOR protocol" and "AWS JSON 1.0 protocol".

use std::convert::Infallible;

use berth_cloud::{ApiError, ApiResult};
use minicbor::data::Type;
use minicbor::{Decoder, Encoder, decode, encode};
use serde_json::{Map, Value, json};

use crate::wire::{REQUEST_ID, Request, Response, header_of, respond, set_header};

const SERVICE: &str = "GraniteServiceVersion20100801";
/// No input of the modelled actions nests half as deep.
const DEPTH_MAX: u8 = 16;

#[derive(Clone, Copy)]
pub enum Rpc {
    Cbor,
    Json,
}

impl Rpc {
    /// With the action.
    pub fn of(request: &Request) -> Option<(Self, &str)> {
        if header_of(request, "smithy-protocol") == Some("rpc-v2-cbor") {
            let path = request.uri().path().strip_prefix("/service/")?.strip_prefix(SERVICE)?;
            return Some((Self::Cbor, path.strip_prefix("/operation/")?));
        }
        Some((Self::Json, header_of(request, "x-amz-target")?.strip_prefix(SERVICE)?.strip_prefix('.')?))
    }

    pub fn read(self, body: &[u8]) -> ApiResult<Value> {
        let document = match self {
            Self::Cbor => read_cbor(&mut Decoder::new(body), 0).map_err(|error| error.to_string()),
            Self::Json => serde_json::from_slice(body).map_err(|error| error.to_string()),
        };
        document.map_err(|why| ApiError::new("SerializationException", why))
    }

    pub fn respond(self, status: u16, document: &Value) -> Response {
        let (body, content_type) = match self {
            Self::Cbor => {
                let mut encoder = Encoder::new(Vec::new());
                write_cbor(&mut encoder, document).expect("a vector takes every write");
                (encoder.into_writer(), "application/cbor")
            }
            Self::Json => (document.to_string().into_bytes(), "application/x-amz-json-1.0"),
        };
        let mut response = respond(status, body);
        set_header(&mut response, "content-type", content_type);
        set_header(&mut response, "x-amzn-requestid", REQUEST_ID);
        if let Self::Cbor = self {
            set_header(&mut response, "smithy-protocol", "rpc-v2-cbor");
        }
        response
    }

    /// The header keeps the codes that the service had under the Query protocol.
    pub fn refuse(self, error: &ApiError) -> Response {
        let mut response = self.respond(error.status, &json!({ "__type": error.code, "message": error.message }));
        let side = if error.status < 500 { "Sender" } else { "Receiver" };
        set_header(&mut response, "x-amzn-query-error", format!("{};{side}", error.code));
        response
    }
}

/// A timestamp loses its tag, and is then the number of seconds that JSON has too.
fn read_cbor(decoder: &mut Decoder, depth: u8) -> Result<Value, decode::Error> {
    if depth > DEPTH_MAX {
        return Err(decode::Error::message("it nests too deep"));
    }
    Ok(match decoder.datatype()? {
        Type::Map | Type::MapIndef => {
            let (mut left, mut fields) = (decoder.map()?, Map::new());
            while has_next(decoder, &mut left)? {
                fields.insert(decoder.str()?.to_owned(), read_cbor(decoder, depth + 1)?);
            }
            fields.into()
        }
        Type::Array | Type::ArrayIndef => {
            let (mut left, mut items) = (decoder.array()?, Vec::new());
            while has_next(decoder, &mut left)? {
                items.push(read_cbor(decoder, depth + 1)?);
            }
            items.into()
        }
        Type::Tag => decoder.tag().and_then(|_| read_cbor(decoder, depth + 1))?,
        Type::String => decoder.str()?.into(),
        Type::Bool => decoder.bool()?.into(),
        Type::F16 | Type::F32 | Type::F64 => decoder.f64()?.into(),
        _ => decoder.i64()?.into(),
    })
}

/// A collection without a length ends in a break.
fn has_next(decoder: &mut Decoder, left: &mut Option<u64>) -> Result<bool, decode::Error> {
    match left {
        Some(0) => return Ok(false),
        Some(count) => *count -= 1,
        None if decoder.datatype()? == Type::Break => {
            decoder.set_position(decoder.position() + 1);
            return Ok(false);
        }
        None => {}
    }
    Ok(true)
}

fn write_cbor(encoder: &mut Encoder<Vec<u8>>, value: &Value) -> Result<(), encode::Error<Infallible>> {
    match value {
        Value::Null => encoder.null().map(drop),
        Value::Bool(flag) => encoder.bool(*flag).map(drop),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => encoder.i64(whole).map(drop),
            None => encoder.f64(number.as_f64().unwrap_or(f64::NAN)).map(drop),
        },
        Value::String(text) => encoder.str(text).map(drop),
        Value::Array(items) => {
            encoder.array(items.len() as u64)?;
            items.iter().try_for_each(|item| write_cbor(encoder, item))
        }
        Value::Object(fields) => {
            encoder.map(fields.len() as u64)?;
            fields.iter().try_for_each(|(name, value)| write_cbor(encoder.str(name)?, value))
        }
    }
}
