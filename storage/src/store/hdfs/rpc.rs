//! The NameNode's `getBlockLocations` call, whose answer `hdfs-native` keeps to itself.
//!
//! This is as much of Hadoop's RPC as that call needs, without Kerberos. After a preamble, each frame is a 32-bit length
//! and then some Protocol Buffers messages, each with a length of its own:
//!
//! ```text
//! once       ->  RequestHeader, ConnectionContext
//! each call  ->  RequestHeader, MethodHeader, LocationsRequest
//!            <-  ResponseHeader, LocationsResponse                 in any order
//! ```
//!
//! The messages have only the fields that are used here. Their numbers are those of Hadoop's `.proto` files.

use std::io;

use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// The magic, version 9, the default class of service, and no authentication protocol.
const PREAMBLE: &[u8] = b"hrpc\x09\0\0";
const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
const CONTEXT_CALL_ID: i32 = -3;
const PROTOCOL_BUFFERS_KIND: i32 = 2;
const SUCCESS: i32 = 0;
/// The limit that Hadoop's own client has.
const MAX_RESPONSE_BYTES: u32 = 128 << 20;
/// The exceptions that concern one file, and not the NameNode.
const FILE_EXCEPTIONS: [&str; 2] = ["FileNotFoundException", "AccessControlException"];

/// A connection to one NameNode.
pub(super) struct Connection {
    stream: BufReader<TcpStream>,
    client_id: [u8; 16],
    next_call_id: i32,
}

impl Connection {
    /// Connects as the user that `hdfs-native` would.
    pub async fn open(address: &str) -> io::Result<Self> {
        let name =
            std::env::var("HADOOP_USER_NAME").or_else(|_| whoami::username().map_err(io::Error::other))?;
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let client_id = fastrand::u128(..).to_le_bytes();
        let mut connection = Self { stream: BufReader::new(stream), client_id, next_call_id: 0 };
        let context = ConnectionContext { user: User { name }, protocol: PROTOCOL.into() };
        let frame = connection.frame(CONTEXT_CALL_ID, &[context.encode_length_delimited_to_vec()]);
        connection.stream.write_all(&[PREAMBLE, &frame].concat()).await?;
        Ok(connection)
    }

    /// The blocks of each of a few files, in one round trip. A file that is missing or forbidden has none.
    pub async fn locate(&mut self, paths: &[&str]) -> io::Result<Vec<LocatedBlocks>> {
        let first_id = self.next_call_id;
        self.next_call_id += paths.len() as i32;
        let method = MethodHeader { name: "getBlockLocations".into(), protocol: PROTOCOL.into(), version: 1 };
        let calls = paths.iter().zip(first_id..).flat_map(|(path, id)| {
            let request =
                LocationsRequest { path: super::absolute(path), offset: 0, length: i64::MAX as u64 };
            self.frame(
                id,
                &[method.encode_length_delimited_to_vec(), request.encode_length_delimited_to_vec()],
            )
        });
        let calls = Vec::from_iter(calls);
        self.stream.write_all(&calls).await?;

        let mut files = vec![LocatedBlocks::default(); paths.len()];
        for _ in paths {
            let (id, blocks) = self.read_response().await?;
            let file = files.get_mut(id.wrapping_sub(first_id as u32) as usize);
            *file.ok_or_else(|| io::Error::other("it answered a call that was not made"))? = blocks;
        }
        Ok(files)
    }

    fn frame(&self, call_id: i32, messages: &[Vec<u8>]) -> Vec<u8> {
        let header = RequestHeader {
            kind: PROTOCOL_BUFFERS_KIND,
            operation: 0,
            call_id,
            client_id: self.client_id.into(),
        };
        let body = [header.encode_length_delimited_to_vec(), messages.concat()].concat();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    }

    /// The next response, with the id of its call.
    async fn read_response(&mut self) -> io::Result<(u32, LocatedBlocks)> {
        let length = self.stream.read_u32().await?;
        if length > MAX_RESPONSE_BYTES {
            return Err(io::Error::other(format!("its answer has {length} bytes")));
        }
        let mut frame = vec![0; length as usize];
        self.stream.read_exact(&mut frame).await?;
        let mut rest = &frame[..];
        let ResponseHeader { call_id, status, exception } = Message::decode_length_delimited(&mut rest)?;
        if status == SUCCESS {
            Ok((call_id, LocationsResponse::decode_length_delimited(rest)?.blocks))
        } else if FILE_EXCEPTIONS.iter().any(|name| exception.ends_with(name)) {
            Ok((call_id, LocatedBlocks::default()))
        } else {
            Err(io::Error::other(exception))
        }
    }
}

#[derive(Message)]
struct RequestHeader {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    /// 0 for a call that is whole in one frame.
    #[prost(int32, required, tag = "2")]
    operation: i32,
    #[prost(sint32, required, tag = "3")]
    call_id: i32,
    #[prost(bytes, required, tag = "4")]
    client_id: Vec<u8>,
}

#[derive(Message)]
struct ConnectionContext {
    #[prost(message, required, tag = "2")]
    user: User,
    #[prost(string, required, tag = "3")]
    protocol: String,
}

#[derive(Message)]
struct User {
    #[prost(string, required, tag = "1")]
    name: String,
}

#[derive(Message)]
struct MethodHeader {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(string, required, tag = "2")]
    protocol: String,
    #[prost(uint64, required, tag = "3")]
    version: u64,
}

#[derive(Message)]
struct LocationsRequest {
    #[prost(string, required, tag = "1")]
    path: String,
    #[prost(uint64, required, tag = "2")]
    offset: u64,
    #[prost(uint64, required, tag = "3")]
    length: u64,
}

#[derive(Message)]
struct ResponseHeader {
    #[prost(uint32, required, tag = "1")]
    call_id: u32,
    #[prost(int32, required, tag = "2")]
    status: i32,
    /// The Java class of what the call threw.
    #[prost(string, tag = "4")]
    exception: String,
}

#[derive(Message)]
struct LocationsResponse {
    #[prost(message, required, tag = "1")]
    blocks: LocatedBlocks,
}

/// The blocks of one file, in order.
#[derive(Clone, Message)]
pub(super) struct LocatedBlocks {
    #[prost(message, repeated, tag = "2")]
    pub blocks: Vec<LocatedBlock>,
    /// Present if the file is erasure coded. Each "block" is then striped over all its DataNodes.
    #[prost(bytes, optional, tag = "7")]
    pub erasure_coding: Option<Vec<u8>>,
}

/// A block, and where its replicas are.
#[derive(Clone, Message)]
pub(super) struct LocatedBlock {
    #[prost(message, required, tag = "1")]
    pub extent: Extent,
    /// Where in its file it starts.
    #[prost(uint64, required, tag = "2")]
    pub offset: u64,
    #[prost(message, repeated, tag = "3")]
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Message)]
pub(super) struct Extent {
    #[prost(uint64, tag = "4")]
    pub length: u64,
}

#[derive(Clone, Message)]
pub(super) struct Replica {
    #[prost(message, required, tag = "1")]
    pub node: DataNode,
}

/// A DataNode's machine.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(super) struct DataNode {
    /// Its IP address, as the NameNode sees it.
    #[prost(string, required, tag = "1")]
    pub address: String,
    /// The host name that it gives itself.
    #[prost(string, required, tag = "2")]
    pub name: String,
}
