//! The routes under `/v1/files` and `/v1/components`. A path is in the home, or is a granted URL.

use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Method, RequestBuilder, Response};

use super::{Client, ClientError};
use crate::api::{ComponentInfo, FileChecksum, FileEntry, InputEntry, Preview, PreviewOptions};
use crate::ids::{Digest, TenantName};

impl Client {
    /// A client whose paths refer to `tenant`'s files. Only the admin may name a tenant other than its own.
    pub fn for_files_of(&self, tenant: TenantName) -> Self {
        Self { files_of: Some(tenant), ..self.clone() }
    }

    /// A folder's entries in name order, or the file itself. A recursive list has files only.
    pub async fn list_files(&self, path: &str, recursive: bool) -> Result<Vec<FileEntry>, ClientError> {
        let request = || self.file(Method::GET, &["files"], path).query(&[("recursive", recursive)]);
        self.fetch_pages(request, usize::MAX).await
    }

    /// All the files under a folder, or the file itself. Refused if a job's output there is unfinished or damaged.
    pub async fn list_whole(&self, path: &str) -> Result<Vec<FileEntry>, ClientError> {
        let request =
            || self.file(Method::GET, &["files"], path).query(&[("recursive", true), ("whole", true)]);
        self.fetch_pages(request, usize::MAX).await
    }

    /// The files that a job would read from a path, in name order.
    pub async fn list_input(&self, path: &str) -> Result<Vec<InputEntry>, ClientError> {
        self.fetch_pages(|| self.file(Method::GET, &["files", "input"], path), usize::MAX).await
    }

    /// The columns and the first rows of what a job would read from a path.
    pub async fn preview(&self, path: &str, options: &PreviewOptions) -> Result<Preview, ClientError> {
        self.fetch(self.file(Method::GET, &["preview"], path).query(options)).await
    }

    /// Starts to download a file, which is the response's body.
    pub async fn read_file(&self, path: &str) -> Result<Response, ClientError> {
        self.send(self.file(Method::GET, &["files", "content"], path)).await
    }

    /// The checksum of a file's bytes from `offset`, up to [`CHECKSUM_BYTES`](crate::api::CHECKSUM_BYTES) of them.
    pub async fn checksum(&self, path: &str, offset: u64) -> Result<FileChecksum, ClientError> {
        self.fetch(self.file(Method::GET, &["files", "checksum"], path).query(&[("offset", offset)])).await
    }

    /// Makes or replaces a file of `size` bytes, which appears whole or not at all.
    pub async fn write_file(
        &self,
        path: &str,
        content: impl Into<Body>,
        size: u64,
    ) -> Result<(), ClientError> {
        let request = self.file(Method::PUT, &["files", "content"], path);
        self.execute(request.header(CONTENT_LENGTH, size).body(content)).await
    }

    /// Removes a file. A folder that is not empty is removed only if `recursive`.
    pub async fn remove_file(&self, path: &str, recursive: bool) -> Result<(), ClientError> {
        self.execute(self.file(Method::DELETE, &["files"], path).query(&[("recursive", recursive)])).await
    }

    /// Stores a component, so that specs can name it by its digest.
    pub async fn upload_component(&self, content: impl Into<Body>) -> Result<ComponentInfo, ClientError> {
        self.fetch(self.v1(Method::POST, &["components"]).body(content)).await
    }

    /// The tenant's stored components, in the order of their digests.
    pub async fn components(&self) -> Result<Vec<ComponentInfo>, ClientError> {
        self.fetch_pages(|| self.v1(Method::GET, &["components"]), usize::MAX).await
    }

    /// Deletes a stored component. Refused while an unfinished job uses it.
    pub async fn remove_component(&self, digest: Digest) -> Result<(), ClientError> {
        self.execute(self.v1(Method::DELETE, &["components", &digest.to_string()])).await
    }

    fn file(&self, method: Method, segments: &[&str], path: &str) -> RequestBuilder {
        self.v1(method, segments).query(&[("path", path)]).query(&[("tenant", &self.files_of)])
    }
}
