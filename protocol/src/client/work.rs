//! The routes under `/v1/work`. A poll takes the join token, and the others an attempt's.

use std::ops::Range;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, IF_MATCH, RANGE};
use reqwest::{Body, Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;

use super::{Client, ClientError};
use crate::ids::Digest;
use crate::plan::{Boundaries, JobPlan};
use crate::work::{self, Orders, Poll};

impl Client {
    pub async fn poll(&self, poll: &Poll) -> Result<Orders, ClientError> {
        let body = rmp_serde::to_vec_named(poll).expect("a poll has only plain data");
        let request = self.work(Method::POST, &["poll"]).header(CONTENT_TYPE, "application/msgpack");
        self.unpack(request.body(body)).await
    }

    /// The plan of the attempt's job.
    pub async fn plan(&self) -> Result<JobPlan, ClientError> {
        self.unpack(self.work(Method::GET, &["plan"])).await
    }

    /// The boundaries of the attempt's stage.
    pub async fn boundaries(&self) -> Result<Boundaries, ClientError> {
        self.unpack(self.work(Method::GET, &["boundaries"])).await
    }

    /// One of the components of the attempt's job.
    pub async fn job_component(&self, digest: Digest) -> Result<Bytes, ClientError> {
        self.body(self.work(Method::GET, &["components", &digest.to_string()])).await
    }

    /// Part of a file in the home of the attempt's tenant. The status is 412 if the file is not at `version`.
    pub async fn read_home(
        &self,
        path: &str,
        range: Range<u64>,
        version: &str,
    ) -> Result<Response, ClientError> {
        let request = self.work(Method::GET, &["home"]).query(&[("path", path)]);
        let range = format!("bytes={}-{}", range.start, range.end.saturating_sub(1));
        self.send(request.header(RANGE, range).header(IF_MATCH, format!("\"{version}\""))).await
    }

    /// Writes and syncs a file in the attempt's own staging folder, or the slice of it at `offset`.
    pub async fn write_home(
        &self,
        path: &str,
        offset: Option<u64>,
        content: Body,
    ) -> Result<(), ClientError> {
        let request = self.work(Method::PUT, &["home"]).query(&[("path", path)]).query(&[("offset", offset)]);
        self.done(request.body(content)).await
    }

    fn work(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        self.v1(method, &[&["work"], segments].concat()).header(work::VERSION_HEADER, work::VERSION)
    }

    async fn unpack<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        rmp_serde::from_slice(&self.body(request).await?).map_err(|error| self.garbled(error))
    }
}
