//! `fs`: files in a tenant's home, or in the stores that it was granted.

mod cat;
mod get;
mod sync;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::api::{FileEntry, Problem};
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_protocol::ids::TenantName;
use shufflebox_storage::output::{Checksum, SUCCESS_FILE};
use walkdir::WalkDir;

pub use self::cat::{cat, is_in_main_output};
pub use self::get::download;
use self::get::get;
use self::sync::sync;
use super::look::{self, Reader};
use crate::connection::Request;
use crate::report::time;
use crate::terminal::Out;

/// How many files are copied at a time.
const AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Act on this tenant's files (admin)
    #[arg(long, global = true, value_name = "NAME")]
    tenant: Option<TenantName>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Upload a file, or all that is in a folder, replacing files of the same names
    Put {
        local: PathBuf,
        /// A file goes inside it if it is a folder, or ends in a slash
        remote: String,
    },
    /// Upload the files of a folder that are new or whose bytes differ, and leave the others untouched
    Sync {
        local: PathBuf,
        remote: String,
        /// Also delete the remote files that the local folder lacks
        #[arg(long)]
        delete: bool,
    },
    /// Download a file, or all that is in a folder, replacing files of the same names and a job's earlier output
    Get {
        remote: String,
        /// A file goes inside it if it is a folder, or ends in a slash
        local: PathBuf,
    },
    /// List a folder
    Ls {
        /// By default, the home
        remote: Option<String>,
        /// List the files at every depth
        #[arg(long, short)]
        recursive: bool,
    },
    /// Print files. A folder stands for the files in it and in its name=value folders, except hidden ones
    Cat {
        #[arg(required = true)]
        remote: Vec<String>,
    },
    /// Print the first rows of a file or a folder, in any format
    Head(look::Head),
    /// Print the columns of a file or a folder, or a type for its rows
    Schema(look::Schema),
    /// Delete files
    Rm {
        #[arg(required = true)]
        remote: Vec<String>,
        /// Delete folders too, with all that is in them
        #[arg(long, short)]
        recursive: bool,
    },
}

impl Request for Args {
    async fn run(self, client: &Client, out: Out) -> Result<()> {
        let client = &self.tenant.map_or_else(|| client.clone(), |tenant| client.for_files_of(tenant));
        match self.action {
            Action::Put { local, remote } => put(client, &local, &remote).await,
            Action::Sync { local, remote, delete } => {
                out.show(&sync(client, &local, &remote, delete).await?, |summary| summary.line())
            }
            Action::Get { remote, local } => get(client, &remote, &local).await,
            Action::Ls { remote, recursive } => {
                let entries = client.list_files(&remote.unwrap_or_default(), recursive).await?;
                out.list(&entries, ["SIZE", "MODIFIED", "PATH"], |entry| {
                    let (size, slash) =
                        if entry.is_folder { ("-".into(), "/") } else { (entry.size.to_string(), "") };
                    [size, entry.modified_at.map(time).unwrap_or_default(), format!("{}{slash}", entry.path)]
                })
            }
            Action::Cat { remote } => each(&remote, 1, |path| cat(client, path)).await,
            Action::Head(head) => head.run(Reader::Cluster(client), out).await,
            Action::Schema(schema) => schema.run(Reader::Cluster(client), out).await,
            Action::Rm { remote, recursive } => {
                each(&remote, 1, async |path| Ok(client.remove_file(path, recursive).await?)).await
            }
        }
    }
}

async fn each<'a, T, F: Future<Output = Result<()>>>(
    items: &'a [T],
    at_once: usize,
    act: impl Fn(&'a T) -> F,
) -> Result<()> {
    stream::iter(items).map(act).buffer_unordered(at_once).try_collect().await
}

/// Retries a request that is refused with 429, for about two minutes. Many small files can exceed a tenant's request
/// rate, which is only a reason to slow down.
async fn within_rate<T>(mut request: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    for _ in 0..600 {
        match request().await {
            Err(error) if matches!(error.downcast_ref(), Some(ClientError::Refused(problem)) if problem.status == 429) =>
            {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            result => return result,
        }
    }
    request().await
}

fn inside(folder: &str, name: &Path) -> Result<String> {
    let name = name.to_str().with_context(|| format!("the name {name:?} is not UTF-8"))?;
    Ok(if folder.is_empty() { name.into() } else { format!("{}/{name}", folder.trim_end_matches('/')) })
}

fn is_one_file(listing: &[FileEntry]) -> bool {
    matches!(listing, [entry] if entry.name.is_empty())
}

/// The file itself, or the files at any depth in a folder. Follows links, and fails if there are no files.
fn local_files(local: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(local).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
        if entry.file_type().is_dir() {
            continue;
        }
        ensure!(entry.file_type().is_file(), "{} is not a regular file", entry.path().display());
        files.push(entry.into_path());
    }
    ensure!(!files.is_empty(), "{} has no files in it", local.display());
    Ok(files)
}

async fn put(client: &Client, local: &Path, remote: &str) -> Result<()> {
    let mut files = Vec::new();
    for file in local_files(local)? {
        let target = if file != local {
            inside(remote, file.strip_prefix(local)?)?
        } else if remote.ends_with('/')
            || client.list_files(remote, false).await.is_ok_and(|there| !is_one_file(&there))
        {
            inside(remote, file.file_name().unwrap_or_default().as_ref())?
        } else {
            remote.into()
        };
        files.push((file, target));
    }
    // `_SUCCESS` files are uploaded last, since they mark an output as complete.
    let (last, first): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|(local, _)| local.ends_with(SUCCESS_FILE));
    for files in [first, last] {
        each(&files, AT_ONCE, |(local, remote)| within_rate(async || upload(client, local, remote).await))
            .await?;
    }
    Ok(())
}

/// Uploads a file, and retries once if a restart or a failover lost the upload. That is safe, since an upload replaces
/// the whole file.
async fn upload(client: &Client, local: &Path, remote: &str) -> Result<()> {
    let was_lost = |error: &ClientError| {
        matches!(error, ClientError::Unreachable { .. } | ClientError::Refused(Problem { status: 503, .. }))
    };
    match upload_once(client, local, remote).await {
        Err(error) if error.downcast_ref().is_some_and(was_lost) => upload_once(client, local, remote).await,
        outcome => outcome,
    }
}

async fn upload_once(client: &Client, local: &Path, remote: &str) -> Result<()> {
    let file =
        tokio::fs::File::open(local).await.with_context(|| format!("cannot read {}", local.display()))?;
    let size = file.metadata().await?.len();
    let body = reqwest::Body::wrap_stream(tokio_util::io::ReaderStream::with_capacity(file, 256 << 10));
    client.write_file(remote, body, size).await.with_context(|| format!("cannot put {}", local.display()))
}

async fn read(client: &Client, remote: &str, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> Result<()> {
    let mut response = client.read_file(remote).await?;
    while let Some(chunk) = client.next_chunk(&mut response).await? {
        take(&chunk)?;
    }
    Ok(())
}

/// Like [`read`], but fails at the end if the bytes do not match `xxh3`, the checksum from a manifest.
async fn read_checked(
    client: &Client,
    remote: &str,
    xxh3: Option<&str>,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<()> {
    let mut checksum = Checksum::default();
    read(client, remote, |chunk| take(chunk).map(|()| checksum.update(chunk))).await?;
    ensure!(
        xxh3.is_none_or(|xxh3| checksum.matches(xxh3)),
        "{remote} does not match the checksum in its {SUCCESS_FILE}: it is damaged, or was replaced just now"
    );
    Ok(())
}
