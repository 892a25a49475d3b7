//! A network link that can stand still, and then delivers all that was sent meanwhile.

use std::net::SocketAddr;

use shufflebox_tests::block_on;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A TCP relay on loopback.
pub struct Link {
    pub address: SocketAddr,
    is_held: watch::Sender<bool>,
}

impl Link {
    pub fn to(server: SocketAddr) -> Self {
        let (is_held, held) = watch::channel(false);
        block_on(async {
            let listener = TcpListener::bind((server.ip(), 0)).await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    let Ok(server) = TcpStream::connect(server).await else { continue };
                    let ((from_client, to_client), (from_server, to_server)) =
                        (client.into_split(), server.into_split());
                    tokio::spawn(carry(from_client, to_server, held.clone()));
                    tokio::spawn(carry(from_server, to_client, held.clone()));
                }
            });
            Self { address, is_held }
        })
    }

    pub fn hold(&self) {
        self.is_held.send_replace(true);
    }

    pub fn release(&self) {
        self.is_held.send_replace(false);
    }
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut held: watch::Receiver<bool>,
) -> Option<()> {
    let mut bytes = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut bytes).await.ok()?;
        held.wait_for(|held| !held).await.ok().filter(|_| count > 0)?;
        to.write_all(&bytes[..count]).await.ok()?;
    }
}
