//! A link that keeps breaking.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

/// The URL of a proxy to a server of the test's, which cuts each connection once that many bytes have come back.
pub fn cutting(server_url: &str, after_bytes: u64) -> String {
    let server = server_url.trim_start_matches("http://").to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            relay(client.try_clone().unwrap(), server.try_clone().unwrap(), u64::MAX);
            relay(server, client, after_bytes);
        }
    });
    url
}

fn relay(from: TcpStream, mut to: TcpStream, bytes: u64) {
    thread::spawn(move || {
        // Either end may have gone, which ends the connection all the same.
        let _ = io::copy(&mut from.take(bytes), &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
