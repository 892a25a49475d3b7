//! A PostgreSQL URL, and the TLS that it asks for.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::tls::install_crypto_provider;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

/// Where a database is, and how to log in to it. It is displayed without the password.
#[derive(Clone)]
pub struct PostgresAddress {
    pub(super) config: tokio_postgres::Config,
    pub(super) tls: MakeRustlsConnect,
}

/// The parameters of a URL that `libpq` knows, and that our client leaves to its caller.
#[derive(Default)]
struct TlsParameters {
    mode: Option<String>,
    root_cert: Option<String>,
    cert: Option<String>,
    key: Option<String>,
}

impl PostgresAddress {
    /// Parses a `postgres://` URL. `password` is used if the URL has none. No error repeats the URL.
    pub fn parse(url: &str, password: Option<Secret>) -> anyhow::Result<Self> {
        ensure!(
            url.starts_with("postgres://") || url.starts_with("postgresql://"),
            "expected a URL such as postgres://USER@HOST/DATABASE"
        );
        // The client takes all before the first `@` for the login, so part of a password could pass for the host.
        ensure!(
            url.rsplit_once('@').is_none_or(|(login, _)| !login.contains(['@', '?'])),
            "in a name or a password, write @ as %40 and ? as %3F"
        );
        let (url, parameters) = TlsParameters::take_from(url);
        let mut config: tokio_postgres::Config = url.parse()?;
        ensure!(!config.get_hosts().is_empty(), "the URL names no host");
        if let (None, Some(password)) = (config.get_password(), password) {
            config.password(password.expose());
        }
        if config.get_application_name().is_none() {
            config.application_name("shufflebox");
        }
        let uses_tls = parameters.uses_tls(&config)?;
        config.ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
        Ok(Self { config, tls: MakeRustlsConnect::new(parameters.client_config(uses_tls)?) })
    }
}

impl TlsParameters {
    /// Splits a URL into these parameters and the rest.
    fn take_from(url: &str) -> (String, Self) {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut tls, mut rest) = (Self::default(), Vec::new());
        for pair in query.split('&') {
            // In these URLs a plus sign is not a space.
            let escaped = pair.replace('+', "%2B");
            let Some((name, value)) = form_urlencoded::parse(escaped.as_bytes()).next() else { continue };
            match &*name {
                "sslmode" => tls.mode = Some(value.into()),
                "sslrootcert" => tls.root_cert = Some(value.into()),
                "sslcert" => tls.cert = Some(value.into()),
                "sslkey" => tls.key = Some(value.into()),
                _ => rest.push(pair),
            }
        }
        (format!("{base}?{}", rest.join("&")), tls)
    }

    /// By default, only a connection that stays on this machine goes without TLS.
    fn uses_tls(&self, config: &tokio_postgres::Config) -> anyhow::Result<bool> {
        let is_here = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
            Host::Unix(_) => true,
        };
        let stays_here =
            config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        match self.mode.as_deref() {
            None => Ok(!stays_here || self.root_cert.is_some() || self.cert.is_some()),
            Some("require" | "verify-ca" | "verify-full") => Ok(true),
            Some("disable") => Ok(false),
            Some(other) => bail!("sslmode is {other:?}, and must be verify-full or disable"),
        }
    }

    fn client_config(&self, uses_tls: bool) -> anyhow::Result<ClientConfig> {
        install_crypto_provider();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.root_cert.as_deref() {
            _ if !uses_tls => Vec::new(),
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => certificates(path)?,
        });
        let provider = CryptoProvider::get_default().expect("it has just been installed").clone();
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(roots);
        match (&self.cert, &self.key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(cert), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read {key}"))?;
                Ok(builder.with_client_auth_cert(certificates(cert)?, key)?)
            }
            _ => bail!("sslcert and sslkey go together"),
        }
    }
}

fn certificates(path: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.with_context(|| format!("cannot read {path}"))?;
    ensure!(!all.is_empty(), "{path} holds no certificate in PEM");
    Ok(all)
}

impl fmt::Display for PostgresAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        });
        let name = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, "the database {name} on {}", Vec::from_iter(hosts).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_on_this_machine_goes_without_tls_unless_asked() {
        let uses_tls = |rest: &str| {
            let address = PostgresAddress::parse(&format!("postgres://me@{rest}"), None).unwrap();
            address.config.get_ssl_mode() == SslMode::Require
        };
        let plain = ["localhost/db", "127.0.0.2:5433", "[::1]/db", "/db?host=/run", "far/db?sslmode=disable"];
        assert_eq!(plain.map(uses_tls), [false; 5]);
        let protected =
            ["far/db", "localhost,far/db", "localhost?sslmode=verify-full", "localhost?hostaddr=192.0.2.1"];
        assert_eq!(protected.map(uses_tls), [true; 4]);
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for (url, cause) in [
            ("mysql://me:hunter2@far/db", "postgres://USER"),
            ("postgres://me:hunter2@far/db?sslmode=prefer", "verify-full or disable"),
            ("postgres://me:hunter2@far/db?sslrootcert=/no/such+file", "cannot read /no/such+file"),
            ("postgres://me:hunter2@far/db?colour=red", "colour"),
            ("postgres://me:a@hunter2@far/db", "%40"),
            ("postgres://far/db?password=hunter2@a", "%40"),
            ("postgres://me:hunter2@far:port/db", "port"),
        ] {
            let refusal = format!("{:#}", PostgresAddress::parse(url, None).err().unwrap());
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
