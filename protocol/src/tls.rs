//! How a server is secured.

use std::net::SocketAddr;
use std::path::PathBuf;

/// PEM files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    pub address: SocketAddr,
    pub tls: Option<Identity>,
    /// Allows an address beyond loopback without TLS.
    pub insecure: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "listening on {0} without TLS would send tokens and data over the network in the clear: \
     give --tls-cert and --tls-key, or --insecure"
)]
pub struct Unprotected(SocketAddr);

impl Listen {
    /// A free port on loopback.
    pub fn loopback() -> Self {
        Self { address: ([127, 0, 0, 1], 0).into(), tls: None, insecure: false }
    }

    pub fn check(&self) -> Result<(), Unprotected> {
        let protected = self.address.ip().is_loopback() || self.tls.is_some();
        if protected || self.insecure { Ok(()) } else { Err(Unprotected(self.address)) }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}
