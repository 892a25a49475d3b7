//! Our own NameNode calls, for what `hdfs-native` does not expose: a file's inode number, and where its blocks are.
//!
//! The messages have only the fields that are used here. Their numbers are those of Hadoop's `.proto` files.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcConnection, RpcConnectionSettings};
use hadoop_native::security::KerberosServerPrincipal;
use hdfs_native::{HdfsError, Result};
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::namenodes::with_timeout;

const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
const TOKEN_KIND: &str = "HDFS_DELEGATION_TOKEN";
const FOLDER_TYPE: i32 = 1;

/// The message of a call that changes nothing, and so may be sent twice.
pub(super) trait Request: Message {
    const METHOD: &str;
    type Response: Message + Default;
}

/// One NameNode, with a connection that all calls share. It is opened when it is needed.
pub(super) struct Endpoint {
    address: String,
    name_service: Option<String>,
    config: Arc<Configuration>,
    connection: Mutex<Option<Arc<RpcConnection<()>>>>,
}

impl Endpoint {
    pub fn new(address: &str, name_service: Option<&str>, config: Arc<Configuration>) -> Self {
        let (address, name_service) = (address.into(), name_service.map(Into::into));
        Self { address, name_service, config, connection: Mutex::default() }
    }

    pub async fn call<R: Request>(&self, request: &R, timeout: Duration) -> Result<R::Response> {
        let message = request.encode_length_delimited_to_vec();
        let exchange = async {
            let mut response = self.connection().await?.call(R::METHOD, &message).await;
            // The NameNode may close an idle connection just as a call is sent, so try once more.
            if response.as_ref().is_err_and(|error| error.can_retry_after_disconnect(true)) {
                response = self.connection().await?.call(R::METHOD, &message).await;
            }
            Ok(Message::decode_length_delimited(response.map_err(|error| error.into_error())?)?)
        };
        let outcome = with_timeout(timeout, exchange.boxed()).await;
        if let (Err(HdfsError::IOError(_)), Ok(mut connection)) = (&outcome, self.connection.try_lock()) {
            *connection = None;
        }
        outcome
    }

    async fn connection(&self) -> Result<Arc<RpcConnection<()>>> {
        let mut connection = self.connection.lock().await;
        match connection.clone().filter(|open| open.is_alive()) {
            Some(open) => Ok(open),
            None => Ok(connection.insert(self.connect().await?.into()).clone()),
        }
    }

    /// Authenticates as `hdfs-native` does: with a delegation token, with Kerberos, or by the user's name.
    async fn connect(&self) -> Result<RpcConnection<()>> {
        let Self { address, name_service, config, .. } = self;
        let resolve = (config.clone(), address.clone());
        let resolved = tokio::task::spawn_blocking(move || resolve.0.token_service(&resolve.1));
        let mut services = Vec::from_iter(name_service.iter().map(|name| format!("ha-hdfs:{name}")));
        services.extend([resolved.await.map_err(io::Error::from)?, address.clone()]);

        let principal = config.get("dfs.namenode.kerberos.principal").map(str::trim);
        let pattern = config.get("dfs.namenode.kerberos.principal.pattern").unwrap_or("*");
        let settings = RpcConnectionSettings {
            protocol: PROTOCOL,
            token_kind: TOKEN_KIND,
            token_service: &services[0],
            token_service_aliases: &services[1..],
            server_principal: Some(match principal {
                None | Some("") => KerberosServerPrincipal::Pattern(pattern.into()),
                Some(principal) => KerberosServerPrincipal::Configured(principal.into()),
            }),
            effective_user: None,
            auth: None,
            token: None,
        };
        Ok(RpcConnection::connect(address, settings, None, config, &Handle::current()).await?)
    }
}

/// Asks for the status of a file or a folder.
#[derive(Message)]
pub(super) struct StatusRequest {
    #[prost(string, required, tag = "1")]
    pub path: String,
}

impl Request for StatusRequest {
    const METHOD: &str = "getFileInfo";
    type Response = StatusResponse;
}

#[derive(Message)]
pub(super) struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<FileStatus>,
}

/// Asks for one page of a folder's entries, which come in the order of their names.
#[derive(Message)]
pub(super) struct ListingRequest {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(string, required, tag = "2")]
    pub start_after: String,
    #[prost(bool, required, tag = "3")]
    pub needs_locations: bool,
}

impl Request for ListingRequest {
    const METHOD: &str = "getListing";
    type Response = ListingResponse;
}

#[derive(Message)]
pub(super) struct ListingResponse {
    #[prost(message, optional, tag = "1")]
    pub page: Option<Page>,
}

#[derive(Message)]
pub(super) struct Page {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<FileStatus>,
    #[prost(uint32, tag = "2")]
    pub remaining: u32,
}

/// What the NameNode knows of a file or a folder.
#[derive(Message)]
pub(super) struct FileStatus {
    #[prost(int32, tag = "1")]
    file_type: i32,
    /// Empty for the path that was asked about.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, tag = "3")]
    pub length: u64,
    /// In milliseconds.
    #[prost(uint64, tag = "7")]
    pub modified: u64,
    #[prost(uint64, tag = "11")]
    pub block_size: u64,
    /// It stays the same when the file is renamed, and is never given to another.
    #[prost(uint64, tag = "13")]
    pub inode: u64,
}

impl FileStatus {
    pub fn is_folder(&self) -> bool {
        self.file_type == FOLDER_TYPE
    }
}

/// Asks for the blocks in a range of a file.
#[derive(Message)]
pub(super) struct LocationsRequest {
    #[prost(string, required, tag = "1")]
    pub path: String,
    #[prost(uint64, required, tag = "2")]
    pub offset: u64,
    #[prost(uint64, required, tag = "3")]
    pub length: u64,
}

impl Request for LocationsRequest {
    const METHOD: &str = "getBlockLocations";
    type Response = LocationsResponse;
}

#[derive(Message)]
pub(super) struct LocationsResponse {
    #[prost(message, required, tag = "1")]
    pub blocks: LocatedBlocks,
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
