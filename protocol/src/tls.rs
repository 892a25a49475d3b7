//! How a server is secured, and what to do when a client disagrees with it.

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

/// What to do about a failed connection. It goes by the text, since reqwest does not export these causes' types.
pub(crate) fn advice(cause: &str) -> Option<&'static str> {
    let says = |sign| cause.contains(sign);
    if says("UnknownIssuer") || says("BadSignature") {
        Some("give the certificate of the authority that signed it with --ca or SHUFFLEBOX_CA")
    } else if says("CaUsedAsEndEntity") {
        Some(
            "the server shows an authority's own certificate: have the authority sign one with CA:FALSE \
             for the server's --tls-cert, and give the authority's with --ca",
        )
    } else if says("invalid HTTP version") {
        Some("if that port serves TLS, start its URL with https://")
    } else if says("InvalidContentType") {
        Some("if that port does not serve TLS, start its URL with http://")
    } else {
        None
    }
}
