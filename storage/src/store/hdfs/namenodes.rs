//! Finding a file system's NameNodes, and failing over from one that is frozen.
//!
//! `hdfs-native` tries a name service's NameNodes in order, and moves on when one refuses the connection or is a standby.
//! But it waits for minutes on one that has stopped answering. We therefore keep a client for each
//! rotation of that order, and change to the next client when a request times out. [Our own calls](super::rpc) go to the
//! NameNode that the current client tries first.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, select_ok};
use hadoop_native::config::Configuration;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use parking_lot::Mutex;
use url::Url;

use super::is_exception;
use super::rpc::{Endpoint, Request, StatusRequest};
use super::settings::Settings;
use crate::store::retry::STORE_TIMEOUT;

/// Hadoop's default port for a NameNode's RPC.
const DEFAULT_PORT: u16 = 8020;
/// How long a NameNode may stay silent when there is another to try. It is half a read's timeout, so that the read has
/// time to try the other.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(STORE_TIMEOUT.as_secs() / 2);
const RESOLVE_NEEDED: &str = "dfs.client.failover.resolve-needed";
const ACTIVE_ONLY: &str = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";
/// Given to the HDFS libraries as their configuration folder, so that they read no files themselves.
const NO_FILES: &str = "/dev/null";
/// The pause after each NameNode has refused a call, as all do while one is becoming active.
const ROUND_PAUSE: Duration = Duration::from_millis(500);

/// [`NameNodes::current`] for each list of addresses. The coordinator opens a store anew for each request, and each
/// would otherwise wait for the frozen NameNode again.
static CURRENT_CLIENTS: Mutex<BTreeMap<Vec<String>, Arc<AtomicUsize>>> = Mutex::new(BTreeMap::new());

/// The clients of one file system.
pub(super) struct NameNodes {
    /// Client `i` tries NameNode `i` first.
    clients: Vec<Client>,
    endpoints: Vec<Endpoint>,
    /// The index of the client and the endpoint to use.
    current: Arc<AtomicUsize>,
}

impl NameNodes {
    /// The URL's host is a name service if the settings list its NameNodes, and otherwise one NameNode. With no host,
    /// the URL means `fs.defaultFS`.
    pub fn new(url: &str, mut settings: Settings) -> Result<Self, String> {
        let url = match url {
            "hdfs://" => settings.get("fs.defaultFS").ok_or("it has no host, and fs.defaultFS is not set")?,
            url => url,
        };
        let mut url = Url::parse(url).map_err(|error| format!("{url} is not a valid URL: {error}"))?;
        if url.scheme() != "hdfs" {
            return Err(format!(
                "fs.defaultFS is {url}: name the NameNode or the name service that has the files"
            ));
        }
        let host = url.host_str().unwrap_or_default().to_owned();
        if url.port().is_none() && settings.get(&format!("dfs.ha.namenodes.{host}")).is_some() {
            return Self::of_name_service(&url, &host, settings);
        }
        let port = url.port().unwrap_or(DEFAULT_PORT);
        url.set_port(Some(port)).map_err(|()| format!("{url} has no host"))?;
        // With no NameNode to fail over to, minutes of trying would only hide the cause.
        settings.set_default("dfs.client.failover.max.attempts", "1");
        let endpoints = endpoints(&[format!("{host}:{port}")], None, &settings)?;
        Ok(Self { clients: vec![client(&url, &settings)?], endpoints, current: Arc::default() })
    }

    fn of_name_service(url: &Url, service: &str, mut settings: Settings) -> Result<Self, String> {
        let ids_key = format!("dfs.ha.namenodes.{service}");
        let addresses = addresses_of(service, &settings)?;
        let mut ids = Vec::from_iter((0..addresses.len()).map(|index| format!("nn{index}")));
        for (id, address) in ids.iter().zip(&addresses) {
            settings.set(&format!("dfs.namenode.rpc-address.{service}.{id}"), address);
        }
        settings.set(&format!("{RESOLVE_NEEDED}.{service}"), "false");
        // An observer NameNode could return the blocks of a file that the active NameNode knows to be replaced.
        settings.set(&format!("dfs.client.failover.proxy.provider.{service}"), ACTIVE_ONLY);

        // The library's shuffle would undo the rotations, so a random order becomes a random first client.
        let random_key = format!("dfs.client.failover.random.order.{service}");
        let first = if settings.flag(&random_key) == Some(true) { fastrand::usize(..ids.len()) } else { 0 };
        settings.set(&random_key, "false");

        let mut clients = Vec::new();
        for _ in 0..ids.len() {
            settings.set(&ids_key, &ids.join(","));
            clients.push(client(url, &settings)?);
            ids.rotate_left(1);
        }
        let endpoints = endpoints(&addresses, Some(service), &settings)?;
        let current =
            CURRENT_CLIENTS.lock().entry(addresses).or_insert_with(|| Arc::new(first.into())).clone();
        Ok(Self { clients, endpoints, current })
    }

    /// How long one request may go unanswered.
    pub fn rpc_timeout(&self) -> Duration {
        if self.clients.len() > 1 { FAILOVER_TIMEOUT } else { STORE_TIMEOUT }
    }

    /// Runs an operation with the current client, and after a timeout with each of the others. The operation must be
    /// safe to repeat, since a request that timed out may have taken effect.
    pub async fn with_failover<'a, T, F: Future<Output = hdfs_native::Result<T>>>(
        &'a self,
        operation: impl Fn(&'a Client) -> F,
    ) -> hdfs_native::Result<T> {
        let mut timeouts = 0;
        loop {
            let index = self.current.load(Relaxed);
            let outcome = operation(&self.clients[index]).await;
            if !matches!(&outcome, Err(HdfsError::IOError(error)) if error.kind() == ErrorKind::TimedOut) {
                return outcome;
            }
            self.move_on_from(index);
            timeouts += 1;
            if timeouts == self.clients.len() {
                return outcome;
            }
        }
    }

    /// Makes a call to the current NameNode, and then to the others in turn while none answers as the active one.
    pub async fn call<R: Request>(&self, request: &R) -> hdfs_native::Result<R::Response> {
        let (started, mut refusals) = (Instant::now(), 0);
        loop {
            let index = self.current.load(Relaxed);
            let outcome = self.endpoints[index].call(request, self.rpc_timeout()).await;
            if !outcome.as_ref().is_err_and(is_not_active) || self.endpoints.len() == 1 {
                return outcome;
            }
            self.move_on_from(index);
            refusals += 1;
            if refusals % self.endpoints.len() == 0 {
                if started.elapsed() > FAILOVER_TIMEOUT {
                    return outcome;
                }
                tokio::time::sleep(ROUND_PAUSE).await;
            }
        }
    }

    /// Asks all NameNodes at once, so as not to wait for a frozen one, and makes the first that answers the current one.
    pub async fn find_active(&self) -> hdfs_native::Result<()> {
        let root = &StatusRequest { path: "/".into() };
        let probes = self.endpoints.iter().enumerate().map(|(index, endpoint)| {
            async move { endpoint.call(root, self.rpc_timeout()).await.map(|_| index) }.boxed()
        });
        self.current.store(select_ok(probes).await?.0, Relaxed);
        Ok(())
    }

    /// Makes the next NameNode the current one. If many requests fail together, only the first has this effect.
    fn move_on_from(&self, index: usize) {
        let _ = self.current.compare_exchange(index, (index + 1) % self.clients.len(), Relaxed, Relaxed);
    }
}

/// The `HOST:PORT` of each of a name service's NameNodes. The settings may say that one DNS name stands for several.
fn addresses_of(service: &str, settings: &Settings) -> Result<Vec<String>, String> {
    let (ids_key, mut addresses) = (format!("dfs.ha.namenodes.{service}"), Vec::new());
    let ids = settings.get(&ids_key).unwrap_or_default().split(',').map(str::trim);
    for id in ids.filter(|id| !id.is_empty()) {
        let key = format!("dfs.namenode.rpc-address.{service}.{id}");
        let address = with_port(settings.get(&key).ok_or_else(|| format!("{key} is not set"))?);
        if settings.flag(&format!("{RESOLVE_NEEDED}.{service}")) == Some(true) {
            let by_name =
                settings.flag(&format!("dfs.client.failover.resolver.useFQDN.{service}")) != Some(false);
            addresses.extend(
                resolve(&address, by_name).map_err(|error| format!("cannot resolve {address}: {error}"))?,
            );
        } else {
            addresses.push(address);
        }
    }
    if addresses.is_empty() { Err(format!("{ids_key} names no NameNode")) } else { Ok(addresses) }
}

/// Resolves an address to the `HOST:PORT` of each IPv4 machine behind it. `by_name` gives host names instead of IP
/// addresses, as Kerberos needs.
fn resolve(address: &str, by_name: bool) -> io::Result<Vec<String>> {
    let show = |found: SocketAddr| match by_name {
        true => Ok(format!("{}:{}", dns_lookup::lookup_addr(&found.ip())?, found.port())),
        false => Ok(found.to_string()),
    };
    address.to_socket_addrs()?.filter(SocketAddr::is_ipv4).map(show).collect()
}

fn is_not_active(error: &HdfsError) -> bool {
    let exceptions = ["StandbyException", "RetriableException", "ObserverRetryOnActiveException"];
    matches!(error, HdfsError::IOError(_)) || exceptions.iter().any(|name| is_exception(error, name))
}

/// Fails a request that takes longer than `timeout`. The client's futures are boxed, since a few of them together
/// overflow a stack.
pub(super) async fn with_timeout<T>(
    timeout: Duration,
    request: BoxFuture<'_, hdfs_native::Result<T>>,
) -> hdfs_native::Result<T> {
    let timed_out =
        |_| Err(io::Error::new(ErrorKind::TimedOut, format!("no answer in {timeout:.0?}")).into());
    tokio::time::timeout(timeout, request).await.unwrap_or_else(timed_out)
}

fn client(url: &Url, settings: &Settings) -> Result<Client, String> {
    let builder =
        ClientBuilder::new().with_url(url.as_str()).with_config_dir(NO_FILES).with_config(settings.to_map());
    builder.build().map_err(|error| error.to_string())
}

fn endpoints(
    addresses: &[String],
    service: Option<&str>,
    settings: &Settings,
) -> Result<Vec<Endpoint>, String> {
    let config = Configuration::new(Some(NO_FILES.into()), Some(settings.to_map().into_iter().collect()));
    let config = Arc::new(config.map_err(|error| error.to_string())?);
    Ok(addresses.iter().map(|address| Endpoint::new(address, service, config.clone())).collect())
}

/// `HOST:PORT`, from that or from `HOST`.
fn with_port(address: &str) -> String {
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port { address.into() } else { format!("{address}:{DEFAULT_PORT}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_resolved_only_if_the_settings_ask_for_that() {
        for (is_needed, expected) in [("false", "localhost:8020"), ("TRUE", "127.0.0.1:8020")] {
            let settings = [
                ("dfs.ha.namenodes.lake", "all"),
                ("dfs.namenode.rpc-address.lake.all", "localhost"),
                ("dfs.client.failover.resolve-needed.lake", is_needed),
                ("dfs.client.failover.resolver.useFQDN.lake", "false"),
            ];
            let settings = Settings::load(&settings.map(|(name, value)| (name.into(), value.into())).into());
            assert_eq!(addresses_of("lake", &settings.unwrap()).unwrap()[0], expected);
        }
    }
}
