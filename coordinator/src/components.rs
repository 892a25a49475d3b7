//! The store of tenants' components: `components/TENANT/DIGEST` in the data folder.
//!
//! An upload is received into `tmp/`, and renamed once it is whole and accepted. Tenants share no files, so a tenant
//! cannot use a digest to learn what another has uploaded.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;

use axum::body::Body;
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use shufflebox_protocol::api::ComponentInfo;
use shufflebox_protocol::ids::{Digest, TenantName};
use shufflebox_protocol::units::Size;
use tempfile::{NamedTempFile, TempPath};
use tokio::fs::{self, File};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio_util::io::ReaderStream;

use crate::COMPONENTS;
use crate::error::{ApiError, Result, unless_missing};

const WASM_MAGIC: &[u8] = b"\0asm";

/// The components of all tenants, on the coordinator's disk.
pub struct Components {
    folder: PathBuf,
    /// Holds the uploads that are being received.
    incoming: PathBuf,
    /// The components of a `run`'s job, which have no files.
    in_memory: Mutex<HashMap<(TenantName, Digest), Bytes>>,
    /// The components that requests under way hold.
    held: Mutex<HashMap<(TenantName, Digest), Holders>>,
}

/// The requests that have held one component since its hold count was last zero.
#[derive(Default)]
struct Holders {
    /// How many hold it now.
    count: usize,
    /// Whether one of them stored it.
    is_new: bool,
    /// Whether one of them has ended without being refused.
    is_wanted: bool,
}

/// A request's hold on a component. A newly stored component is deleted with its last hold if all its holders were
/// refused, so that it takes none of the tenant's quota.
pub struct ComponentHold<'a> {
    components: &'a Components,
    key: (TenantName, Digest),
    is_refused: bool,
}

impl ComponentHold<'_> {
    /// Releases the hold of a refused request. A hold that is merely dropped keeps the component, because a request
    /// that was cut off may have made a job.
    pub fn refuse(mut self) {
        self.is_refused = true;
    }
}

impl Drop for ComponentHold<'_> {
    fn drop(&mut self) {
        let mut held = self.components.held.lock();
        let holders = held.get_mut(&self.key).expect("a hold is counted");
        holders.count -= 1;
        holders.is_wanted |= !self.is_refused;
        // The file is deleted under the lock, so that a new holder finds it either gone or safe.
        if holders.count == 0
            && let Some(Holders { is_new: true, is_wanted: false, .. }) = held.remove(&self.key)
            && let Err(error) =
                unless_missing(std::fs::remove_file(self.components.path(&self.key.0, self.key.1)))
        {
            tracing::warn!("cannot delete the component of a refused job: {error}");
        }
    }
}

/// A component that has been uploaded whole. Its file is deleted unless [`Components::keep`] takes it.
pub struct IncomingComponent {
    path: TempPath,
    pub digest: Digest,
    pub size: u64,
}

impl Components {
    /// The store in this data folder. It touches no file yet.
    pub fn new(data_dir: &Path) -> Self {
        let (held, in_memory) = Default::default();
        Self { folder: data_dir.join(COMPONENTS), incoming: data_dir.join("tmp"), held, in_memory }
    }

    /// Makes its folders, and deletes the uploads that a crash left unfinished.
    pub fn make_folders(&self) -> io::Result<()> {
        // On NFS this fails while an earlier leader has a file open there.
        if let Err(error) = unless_missing(std::fs::remove_dir_all(&self.incoming)) {
            tracing::warn!("cannot empty {}: {error}", self.incoming.display());
        }
        std::fs::create_dir_all(&self.incoming)?;
        std::fs::create_dir_all(&self.folder)
    }

    /// Makes a component one of the tenant's until the process ends. It is not listed, and cannot be removed.
    pub fn keep_in_memory(&self, tenant: &TenantName, digest: Digest, wasm: Bytes) {
        self.in_memory.lock().insert((tenant.clone(), digest), wasm);
    }

    fn find_in_memory(&self, tenant: &TenantName, digest: Digest) -> Option<Bytes> {
        self.in_memory.lock().get(&(tenant.clone(), digest)).cloned()
    }

    /// Writes an upload to a temporary file, and hashes it. Only its first bytes are checked: whether it is a job is
    /// for a worker to find out.
    pub async fn receive(
        &self,
        content: impl Stream<Item = Result<Bytes>>,
        limit: Size,
    ) -> Result<IncomingComponent> {
        // A local coordinator has no folders until it needs them.
        fs::create_dir_all(&self.incoming).await?;
        let (file, path) = NamedTempFile::new_in(&self.incoming)?.into_parts();
        let mut file = BufWriter::with_capacity(1 << 20, File::from_std(file));
        let (mut content, mut hash, mut size) = (pin!(content), Sha256::new(), 0);
        let not_wasm = || {
            ApiError::invalid(
                "the upload is not WebAssembly: a job is a .wasm file, as shufflebox build makes it",
            )
        };
        while let Some(chunk) = content.try_next().await? {
            if WASM_MAGIC.iter().skip(size).zip(&chunk).any(|(expected, byte)| expected != byte) {
                return Err(not_wasm());
            }
            size += chunk.len();
            if size > limit.bytes() {
                return Err(ApiError::too_large(format_args!(
                    "a component may have {limit}; the operator raises that with uploads.component_bytes"
                )));
            }
            hash.update(&chunk);
            file.write_all(&chunk).await?;
        }
        if size < WASM_MAGIC.len() {
            return Err(not_wasm());
        }
        file.flush().await?;
        Ok(IncomingComponent { path, digest: Digest(hash.finalize().into()), size: size as u64 })
    }

    /// Holds a component for a request, which must do so before it looks for the component or stores it.
    pub fn hold(&self, tenant: &TenantName, digest: Digest) -> ComponentHold<'_> {
        let key = (tenant.clone(), digest);
        self.held.lock().entry(key.clone()).or_default().count += 1;
        ComponentHold { components: self, key, is_refused: false }
    }

    /// Makes an upload one of the tenant's components, durably.
    pub async fn keep(&self, tenant: &TenantName, received: IncomingComponent) -> Result<ComponentInfo> {
        let folder = self.folder_of(tenant);
        fs::create_dir_all(&folder).await?;
        sync(&received.path).await?;
        received.path.persist(self.path(tenant, received.digest)).map_err(io::Error::from)?;
        self.held.lock().entry((tenant.clone(), received.digest)).and_modify(|holders| holders.is_new = true);
        sync(&folder).await?;
        sync(&self.folder).await?;
        self.get(tenant, received.digest).await
    }

    /// Whether the tenant has this component.
    pub async fn has(&self, tenant: &TenantName, digest: Digest) -> Result<bool> {
        Ok(self.find_in_memory(tenant, digest).is_some() || self.find(tenant, digest).await?.is_some())
    }

    /// Describes a component, if the tenant has a file of it.
    pub async fn find(&self, tenant: &TenantName, digest: Digest) -> Result<Option<ComponentInfo>> {
        let Some(metadata) = unless_missing(fs::metadata(self.path(tenant, digest)).await)? else {
            return Ok(None);
        };
        Ok(Some(ComponentInfo { digest, size: metadata.len(), uploaded_at: metadata.modified()?.into() }))
    }

    /// Like [`Self::find`], but a missing component is an error.
    pub async fn get(&self, tenant: &TenantName, digest: Digest) -> Result<ComponentInfo> {
        self.find(tenant, digest).await?.ok_or_else(|| missing(digest))
    }

    /// A component's size and content.
    pub async fn read(&self, tenant: &TenantName, digest: Digest) -> Result<(u64, Body)> {
        if let Some(wasm) = self.find_in_memory(tenant, digest) {
            return Ok((wasm.len() as u64, wasm.into()));
        }
        let file =
            unless_missing(File::open(self.path(tenant, digest)).await)?.ok_or_else(|| missing(digest))?;
        Ok((file.metadata().await?.len(), Body::from_stream(ReaderStream::with_capacity(file, 1 << 20))))
    }

    /// All of a tenant's components, in no order.
    pub async fn list(&self, tenant: &TenantName) -> Result<Vec<ComponentInfo>> {
        let mut components = Vec::new();
        if let Some(mut entries) = unless_missing(fs::read_dir(self.folder_of(tenant)).await)? {
            while let Some(entry) = entries.next_entry().await? {
                if let Ok(digest) = entry.file_name().to_string_lossy().parse() {
                    components.extend(self.find(tenant, digest).await?);
                }
            }
        }
        Ok(components)
    }

    pub async fn remove(&self, tenant: &TenantName, digest: Digest) -> Result<()> {
        unless_missing(fs::remove_file(self.path(tenant, digest)).await)?.ok_or_else(|| missing(digest))
    }

    /// The folder of the uploads that are being received.
    pub fn incoming_folder(&self) -> &Path {
        &self.incoming
    }

    /// The folder of a tenant's components, which may not exist yet.
    pub fn folder_of(&self, tenant: &TenantName) -> PathBuf {
        self.folder.join(tenant.as_str())
    }

    fn path(&self, tenant: &TenantName, digest: Digest) -> PathBuf {
        self.folder_of(tenant).join(digest.to_string())
    }
}

async fn sync(path: &Path) -> io::Result<()> {
    File::open(path).await?.sync_all().await
}

fn missing(digest: Digest) -> ApiError {
    ApiError::missing(format_args!("component {digest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_component_goes_only_if_it_is_new_and_all_its_holders_are_refused() {
        let data_dir = tempfile::tempdir().unwrap();
        let components = Components::new(data_dir.path());
        let (tenant, digest) = (TenantName::default(), Digest::of(WASM_MAGIC));
        let hold = || components.hold(&tenant, digest);
        let is_stored = async || components.find(&tenant, digest).await.unwrap().is_some();
        let store = async || {
            let content = futures::stream::iter([Ok(Bytes::from_static(WASM_MAGIC))]);
            components.keep(&tenant, components.receive(content, Size::kib(1)).await.unwrap()).await.unwrap();
        };

        let (first, second) = (hold(), hold());
        store().await;
        first.refuse();
        assert!(is_stored().await);
        second.refuse();
        assert!(!is_stored().await);

        let (refused, accepted) = (hold(), hold());
        store().await;
        drop(accepted);
        refused.refuse();
        hold().refuse();
        assert!(is_stored().await);
    }
}
