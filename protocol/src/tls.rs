//! Where a server listens, its TLS certificate, and advice for a client whose handshake with it fails.

use std::net::SocketAddr;
use std::path::PathBuf;

/// Makes `ring` this process's cryptography for TLS. It must be called before an HTTP client is built.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but aws-lc is an eighth of a cold build"
)]
pub fn install_crypto_provider() {
    // An error only means that it is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// A server's certificate and private key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// A PEM file with the certificate chain.
    pub cert: PathBuf,
    /// A PEM file with the private key.
    pub key: PathBuf,
}

/// Where and how a server is to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    /// The address to bind. Port 0 takes a free one.
    pub address: SocketAddr,
    /// What to serve TLS with. Without it, the server speaks plain HTTP.
    pub tls: Option<Identity>,
    /// Allows an address beyond loopback without TLS.
    pub insecure: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "listening on {0} without TLS would send tokens and data over the network in the clear: \
     give --tls-cert and --tls-key, or --insecure"
)]
/// The error for an address beyond loopback with neither TLS nor `--insecure`.
pub struct Unprotected(SocketAddr);

impl Listen {
    /// A free port on loopback.
    pub fn loopback() -> Self {
        Self { address: ([127, 0, 0, 1], 0).into(), tls: None, insecure: false }
    }

    /// Refuses to send tokens over a network in the clear, unless that was asked for.
    pub fn check(&self) -> Result<(), Unprotected> {
        let protected = self.address.ip().is_loopback() || self.tls.is_some();
        if protected || self.insecure { Ok(()) } else { Err(Unprotected(self.address)) }
    }

    /// The scheme of the server's URL.
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

/// Advice for a failed connection. It matches on the error's text, since reqwest does not export these causes' types.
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
