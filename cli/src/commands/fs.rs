//! `fs`: files in a tenant's home, or in the stores that it was granted.

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::api::FileEntry;
use shufflebox_protocol::client::{Client, ClientError};
use shufflebox_protocol::ids::TenantName;
use shufflebox_storage::output::SUCCESS_FILE;
use walkdir::WalkDir;

use crate::connection::Request;
use crate::report::time;
use crate::terminal::{Out, harmless};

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
    /// Download a file, or all that is in a folder, replacing files of the same names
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
    /// Print files. A folder stands for the files right in it, but for those that start with _ or .
    Cat {
        #[arg(required = true)]
        remote: Vec<String>,
    },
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

/// Copies pairs of a local and a remote path, in either direction. What says that an output is whole goes last.
async fn copy_all(
    files: Vec<(PathBuf, String)>,
    copy: impl AsyncFn(&Path, &str) -> Result<()>,
) -> Result<()> {
    let (last, first): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|(local, _)| local.ends_with(SUCCESS_FILE));
    for files in [first, last] {
        each(&files, AT_ONCE, |(local, remote)| within_rate(|| copy(local, remote))).await?;
    }
    Ok(())
}

/// Many small files can outrun a tenant's quota of requests, which is only a reason to slow down.
async fn within_rate<F: Future<Output = Result<()>>>(request: impl Fn() -> F) -> Result<()> {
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

async fn put(client: &Client, local: &Path, remote: &str) -> Result<()> {
    let mut files = Vec::new();
    for entry in WalkDir::new(local).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
        if entry.file_type().is_dir() {
            continue;
        }
        ensure!(entry.file_type().is_file(), "{} is not a regular file", entry.path().display());
        let target = if entry.depth() > 0 {
            inside(remote, entry.path().strip_prefix(local)?)?
        } else if remote.ends_with('/')
            || client.list_files(remote, false).await.is_ok_and(|there| !is_one_file(&there))
        {
            inside(remote, entry.file_name().as_ref())?
        } else {
            remote.into()
        };
        files.push((entry.into_path(), target));
    }
    ensure!(!files.is_empty(), "{} has no files in it", local.display());
    copy_all(files, async |local, remote| {
        let file =
            tokio::fs::File::open(local).await.with_context(|| format!("cannot read {}", local.display()))?;
        let size = file.metadata().await?.len();
        let body = reqwest::Body::wrap_stream(tokio_util::io::ReaderStream::with_capacity(file, 256 << 10));
        client.write_file(remote, body, size).await.with_context(|| format!("cannot put {}", local.display()))
    })
    .await
}

async fn get(client: &Client, remote: &str, local: &Path) -> Result<()> {
    let listing = client.list_files(remote, true).await?;
    let into_folder = !is_one_file(&listing) || local.is_dir() || local.to_string_lossy().ends_with('/');
    let mut files = Vec::new();
    for FileEntry { path, name, .. } in listing {
        let name = if name.is_empty() { path.rsplit('/').next().unwrap_or_default() } else { &name };
        // Whoever else can write to a store chooses the names in it.
        let plain = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(plain, "{path} would land outside {}", local.display());
        files.push((if into_folder { local.join(name) } else { local.into() }, path));
    }
    if into_folder {
        std::fs::create_dir_all(local).with_context(|| format!("cannot make {}", local.display()))?;
    }
    copy_all(files, async |local, remote| {
        download(client, remote, local)
            .await
            .with_context(|| format!("cannot get {remote} as {}", local.display()))
    })
    .await
}

/// The file appears whole, or not at all.
pub async fn download(client: &Client, remote: &str, local: &Path) -> Result<()> {
    let local = std::path::absolute(local)?;
    let replaceable = std::fs::metadata(&local).map_or(true, |there| there.is_file());
    ensure!(replaceable, "something other than a file is there");
    let folder = local.parent().context("that is not a file's path")?;
    std::fs::create_dir_all(folder)?;
    let mut file =
        tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
    read(client, remote, |chunk| file.write_all(chunk)).await?;
    file.persist(&local)?;
    Ok(())
}

async fn read(client: &Client, remote: &str, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> Result<()> {
    let mut response = client.read_file(remote).await?;
    while let Some(chunk) = response.chunk().await.map_err(|error| client.unreachable(&error))? {
        take(&chunk)?;
    }
    Ok(())
}

async fn cat(client: &Client, remote: &str) -> Result<()> {
    let listing = client.list_files(remote, false).await?;
    for file in listing.iter().filter(|entry| !entry.is_folder && !entry.name.starts_with(['_', '.'])) {
        within_rate(|| print(client, &file.path)).await?;
    }
    Ok(io::stdout().flush()?)
}

/// A pipe gets the exact bytes. A terminal gets text that cannot drive it.
async fn print(client: &Client, remote: &str) -> Result<()> {
    let mut stdout = io::stdout();
    if !stdout.is_terminal() {
        return read(client, remote, |chunk| stdout.write_all(chunk)).await;
    }
    let mut show = |bytes: &[u8]| stdout.write_all(harmless(String::from_utf8_lossy(bytes)).as_bytes());
    let mut pending = Vec::new();
    read(client, remote, |chunk| {
        pending.extend_from_slice(chunk);
        // The chunk may end inside a character.
        let cut = pending.utf8_chunks().last().map_or(0, |last| last.invalid().len());
        show(pending.drain(..pending.len() - cut).as_slice())
    })
    .await?;
    Ok(show(&pending)?)
}
