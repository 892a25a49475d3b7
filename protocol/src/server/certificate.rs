//! A server's certificate, which is reloaded when its files change.
//!
//! The files are read every second. That notices a rewrite, a rename and a swap of links as Kubernetes makes it,
//! on any file system. Connections that are open keep the certificate that they began with.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use tokio::sync::watch;
use url::{Host, Url};

use crate::tls::{self, Identity};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The certificate that a server shows: the first of its chain.
pub struct Certificate(CertificateDer<'static>);

impl Certificate {
    /// Checks, as a client would, that it is valid for the host of `url`. The error lists the names that it has.
    pub fn check_covers(&self, url: &Url) -> anyhow::Result<()> {
        let name = match url.host().context("the URL has no host")? {
            Host::Domain(name) => ServerName::try_from(name)?,
            Host::Ipv4(address) => address.into(),
            Host::Ipv6(address) => address.into(),
        };
        Ok(verify_server_name(&ParsedCertificate::try_from(&self.0)?, &name)?)
    }
}

/// The content of a certificate's two files.
#[derive(PartialEq)]
struct PemFiles {
    cert: Vec<u8>,
    key: Vec<u8>,
}

impl PemFiles {
    async fn read(Identity { cert, key }: &Identity) -> io::Result<Self> {
        Ok(Self { cert: tokio::fs::read(cert).await?, key: tokio::fs::read(key).await? })
    }

    /// Fails if the key is not the certificate's, as between the two writes of a renewal.
    async fn parse(&self) -> anyhow::Result<(RustlsConfig, Certificate)> {
        let config = RustlsConfig::from_pem(self.cert.clone(), self.key.clone()).await?;
        Ok((config, Certificate(CertificateDer::from_pem_slice(&self.cert)?)))
    }
}

/// A server's TLS settings, and the files that they were loaded from.
pub(super) struct ReloadingTls {
    pub config: RustlsConfig,
    pub certificate: watch::Sender<Certificate>,
    identity: Identity,
    loaded: PemFiles,
}

impl ReloadingTls {
    pub async fn load(identity: &Identity) -> anyhow::Result<Self> {
        tls::install_crypto_provider();
        let loaded = PemFiles::read(identity).await.with_context(|| unusable(identity))?;
        let (config, certificate) = loaded.parse().await.with_context(|| unusable(identity))?;
        Ok(Self { config, certificate: watch::Sender::new(certificate), identity: identity.clone(), loaded })
    }

    /// Reloads the files whenever they change. Those that cannot be used are reported once, and the last good ones stay in force.
    pub async fn follow_files(mut self) -> Infallible {
        let mut reported = None;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let problem = self.reload_if_changed().await.err().map(|error| format!("{error:#}"));
            if let Some(problem) = problem.as_ref().filter(|_| problem != reported) {
                tracing::warn!("{}, so the last good ones stay in use: {problem}", unusable(&self.identity));
            }
            reported = problem;
        }
    }

    async fn reload_if_changed(&mut self) -> anyhow::Result<()> {
        let files = PemFiles::read(&self.identity).await?;
        if files != self.loaded {
            let (config, certificate) = files.parse().await?;
            self.config.reload_from_config(config.get_inner());
            self.certificate.send_replace(certificate);
            self.loaded = files;
            tracing::info!("reloaded the certificate {}", self.identity.cert.display());
        }
        Ok(())
    }
}

fn unusable(Identity { cert, key }: &Identity) -> String {
    format!("cannot use the certificate {} with the key {}", cert.display(), key.display())
}
