//! Standard streams that call a function, and are always ready.

use std::sync::Arc;

use bytes::Bytes;
use shufflebox_protocol::failure::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime_wasi::async_trait;
use wasmtime_wasi::cli::{IsTerminal, StdinStream, StdoutStream};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

const WRITE_PERMIT_BYTES: usize = 64 << 10;

/// An input stream, for stdin or a file. Its function returns at most the bytes asked for. An empty result means the
/// end of the stream.
#[derive(Clone)]
pub struct Stdin(pub Arc<dyn Fn(usize) -> Result<Bytes> + Send + Sync>);

/// An output stream, for stdout or stderr. Its function takes each piece that is written.
#[derive(Clone)]
pub struct Stdout(pub Arc<Write>);

type Write = dyn Fn(&[u8]) -> Result<()> + Send + Sync;

impl InputStream for Stdin {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        match self.0(size) {
            Ok(bytes) if bytes.is_empty() && size > 0 => Err(StreamError::Closed),
            read => read.map_err(|failure| StreamError::Trap(failure.into())),
        }
    }
}

impl OutputStream for Stdout {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        // A guest may write more than it was permitted. Passing the bytes on in chunks bounds what the function
        // allocates.
        bytes
            .chunks(WRITE_PERMIT_BYTES)
            .try_for_each(&*self.0)
            .map_err(|failure| StreamError::Trap(failure.into()))
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_PERMIT_BYTES)
    }
}

// Only WASI 0.3, which is not linked, uses `async_stream`.
impl StdinStream for Stdin {
    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        Box::new(tokio::io::empty())
    }
}

impl StdoutStream for Stdout {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

macro_rules! plain_stream {
    ($($stream:ty),*) => {$(
        #[async_trait]
        impl Pollable for $stream {
            async fn ready(&mut self) {}
        }

        impl IsTerminal for $stream {
            fn is_terminal(&self) -> bool {
                false
            }
        }
    )*};
}

plain_stream!(Stdin, Stdout);
