//! The encoding of request and response bodies: JSON for the API, and MessagePack for workers.
//!
//! Each body implements [`Message`] here, with no generic code. So its serde code is compiled once, in this crate,
//! and not again in every crate that sends or receives it.

use std::sync::Arc;

use crate::api::{
    Account, AttemptLog, AttemptStatus, AuditRecord, ComponentInfo, DepartedWorker, FileChecksum, FileEntry,
    InputEntry, IssuedToken, JobStatus, NewTenant, NewToken, Pack, Page, Preview, Problem, SplitStatus,
    StartedUpload, StoreInfo, Tenant, TenantSettings, TenantShare, TokenInfo, UsageRecord, WorkerStatus,
};
use crate::file_batch::{BatchRequest, BatchResponse};
use crate::plan::{Boundaries, TaskContext};
use crate::spec::JobSpec;
use crate::store::StoreConfig;
use crate::work::{Orders, Poll};

/// A value that travels as the whole body of a request or a response.
pub trait Message: Sized {
    /// The `Content-Type` of the encoded value.
    const CONTENT_TYPE: &'static str;

    /// Encodes the value. A message holds only plain data, so this cannot fail.
    fn encode(&self) -> Vec<u8>;

    /// Decodes a body, or says what is wrong with it.
    fn decode(body: &[u8]) -> Result<Self, String>;
}

impl<T: Message> Message for Arc<T> {
    const CONTENT_TYPE: &'static str = T::CONTENT_TYPE;

    fn encode(&self) -> Vec<u8> {
        T::encode(self)
    }

    fn decode(body: &[u8]) -> Result<Self, String> {
        T::decode(body).map(Arc::new)
    }
}

/// For `#[serde(with)]` on a field that is a [`Message`]. It is stored as its encoded bytes, so the crate that has the
/// field compiles none of its serde code.
pub mod embedded {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use serde_bytes::ByteBuf;

    use super::Message;

    /// Writes the message as one byte string.
    pub fn serialize<S: Serializer>(message: &impl Message, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&message.encode())
    }

    /// Reads the message from one byte string.
    pub fn deserialize<'de, M: Message, D: Deserializer<'de>>(deserializer: D) -> Result<M, D::Error> {
        M::decode(&ByteBuf::deserialize(deserializer)?).map_err(Error::custom)
    }
}

macro_rules! messages {
    ($content_type:literal, $encode:path, $decode:path, [$($type:ty,)*]) => {$(
        impl Message for $type {
            const CONTENT_TYPE: &'static str = $content_type;

            fn encode(&self) -> Vec<u8> {
                $encode(self).expect("a message holds only plain data")
            }

            fn decode(body: &[u8]) -> Result<Self, String> {
                $decode(body).map_err(|error| error.to_string())
            }
        }
    )*};
}

messages!(
    "application/msgpack",
    rmp_serde::to_vec_named,
    rmp_serde::from_slice,
    [BatchRequest, BatchResponse, Boundaries, TaskContext, Orders, Poll,]
);

messages!("application/problem+json", serde_json::to_vec, serde_json::from_slice, [Problem,]);

messages!("application/json", serde_json::to_vec, serde_json::from_slice, [
    Account,
    ComponentInfo,
    FileChecksum,
    IssuedToken,
    JobSpec,
    JobStatus,
    NewTenant,
    NewToken,
    Pack,
    Page<AttemptLog>,
    Page<AttemptStatus>,
    Page<AuditRecord>,
    Page<ComponentInfo>,
    Page<FileEntry>,
    Page<InputEntry>,
    Page<JobStatus>,
    Page<SplitStatus>,
    Page<StoreInfo>,
    Page<Tenant>,
    Page<TenantShare>,
    Page<TokenInfo>,
    Page<UsageRecord>,
    Page<WorkerStatus>,
    Page<DepartedWorker>,
    Preview,
    StartedUpload,
    StoreConfig,
    StoreInfo,
    Tenant,
    TenantSettings,
    TokenInfo,
]);
