//! A local folder as a [`Backend`], whose blocking operations run off the runtime's threads.

use std::ops::Range;

use async_trait::async_trait;
use shufflebox_protocol::failure::Result;
use shufflebox_protocol::store::InputFile;

use super::Local;
use crate::store::backend::Backend;
use crate::store::{ByteStream, Entry, Guard};

#[async_trait]
impl Backend for Local {
    async fn stat(&self, path: &str) -> Result<Option<Entry>> {
        self.spawn(path, Local::stat).await
    }

    async fn children(&self, folder: &str) -> Result<Vec<Entry>> {
        self.spawn(folder, Local::children).await
    }

    async fn read(&self, file: &InputFile, range: Range<u64>) -> Result<ByteStream> {
        Local::read(self, file, range).await
    }

    async fn write(&self, path: &str, content: ByteStream, guard: &Guard) -> Result<u64> {
        Local::write(self, path, content, guard).await
    }

    async fn rename(&self, from: &str, to: &str, _: &Guard) -> Result<bool> {
        let to = to.to_owned();
        self.spawn(from, move |local, from| local.rename(from, &to)).await
    }

    async fn rename_into_existing(&self, from: &str, to: &str, _: &Guard) -> Result<bool> {
        let to = to.to_owned();
        self.spawn(from, move |local, from| local.rename_into_existing(from, &to)).await
    }

    async fn remove(&self, path: &str, _: &Guard) -> Result<()> {
        self.spawn(path, Local::remove).await
    }

    async fn remove_all(&self, folder: &str, _: &Guard) -> Result<()> {
        self.spawn(folder, Local::remove_all).await
    }

    async fn remove_if_empty(&self, folder: &str, _: &Guard) -> Result<()> {
        self.spawn(folder, Local::remove_if_empty).await
    }

    async fn sync_folder(&self, folder: &str) -> Result<()> {
        self.spawn(folder, Local::sync_folder).await
    }

    fn as_local(&self) -> Option<&Local> {
        Some(self)
    }
}
