//! The routes under `/v1/files` and `/v1/components`. A path is in the home, or is a granted URL.

use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Method, RequestBuilder, Response};

use super::{Client, ClientError};
use crate::api::{ComponentInfo, FileEntry};
use crate::ids::{Digest, TenantName};

impl Client {
    /// A client whose paths are that tenant's. Only the admin may name another than its own.
    pub fn for_files_of(&self, tenant: TenantName) -> Self {
        Self { files_of: Some(tenant), ..self.clone() }
    }

    /// A folder's entries in name order, or the file itself. A recursive list has files only.
    pub async fn list_files(&self, path: &str, recursive: bool) -> Result<Vec<FileEntry>, ClientError> {
        let request = || self.file(Method::GET, &["files"], path).query(&[("recursive", recursive)]);
        self.pages(request, usize::MAX).await
    }

    /// The response's body is the file.
    pub async fn read_file(&self, path: &str) -> Result<Response, ClientError> {
        self.send(self.file(Method::GET, &["files", "content"], path)).await
    }

    /// Makes or replaces a file of `size` bytes, which appears whole or not at all.
    pub async fn write_file(
        &self,
        path: &str,
        content: impl Into<Body>,
        size: u64,
    ) -> Result<(), ClientError> {
        let request = self.file(Method::PUT, &["files", "content"], path);
        self.done(request.header(CONTENT_LENGTH, size).body(content)).await
    }

    /// A folder is removed only if `recursive`.
    pub async fn remove_file(&self, path: &str, recursive: bool) -> Result<(), ClientError> {
        self.done(self.file(Method::DELETE, &["files"], path).query(&[("recursive", recursive)])).await
    }

    pub async fn upload_component(&self, content: impl Into<Body>) -> Result<ComponentInfo, ClientError> {
        self.json(self.v1(Method::POST, &["components"]).body(content)).await
    }

    pub async fn components(&self) -> Result<Vec<ComponentInfo>, ClientError> {
        self.pages(|| self.v1(Method::GET, &["components"]), usize::MAX).await
    }

    pub async fn remove_component(&self, digest: Digest) -> Result<(), ClientError> {
        self.done(self.v1(Method::DELETE, &["components", &digest.to_string()])).await
    }

    fn file(&self, method: Method, segments: &[&str], path: &str) -> RequestBuilder {
        self.v1(method, segments).query(&[("path", path)]).query(&[("tenant", &self.files_of)])
    }
}
