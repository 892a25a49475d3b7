//! Proxies on loopback that stand between Shufflebox and a test's store, and misbehave.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use axum::body::{Body, to_bytes};
use shufflebox_tests::{Running, S3Client, block_on, wait_until};

pub type Request = axum::http::Request<Vec<u8>>;
pub type Response = axum::http::Response<Vec<u8>>;

/// Passes TCP connections on to `server`. It cuts one when `pass_request` refuses some bytes that go out, or once
/// `reply_limit` bytes have come back.
pub fn relay(
    listener: TcpListener,
    server: &str,
    reply_limit: u64,
    pass_request: impl Fn(&[u8]) -> bool + Clone + Send + 'static,
) -> String {
    let (address, server) = (listener.local_addr().unwrap().to_string(), server.to_owned());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            copy(client.try_clone().unwrap(), server.try_clone().unwrap(), pass_request.clone());
            copy(server.take(reply_limit), client, |_| true);
        }
    });
    address
}

fn copy(
    mut from: impl Read + Send + 'static,
    mut to: TcpStream,
    pass: impl Fn(&[u8]) -> bool + Send + 'static,
) {
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        to.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && pass(&buffer[..length])
            && to.write_all(&buffer[..length]).is_ok()
        {}
        // Either end may have gone, which ends the connection all the same.
        let _ = to.shutdown(Shutdown::Both);
    });
}

pub fn free_port() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// Starts an S3 gateway, and returns its endpoint. `handle` answers each request, and may block. The gateway has keys
/// of its own, so a request that it has changed still bears a good signature.
pub fn gateway(
    server: &S3Client,
    handle: impl Fn(Request, &dyn Fn(Request) -> Response) -> Response + Send + Sync + 'static,
) -> String {
    let (listener, server, handle) = (free_port(), server.clone(), Arc::new(handle));
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let answer = async move |request: axum::extract::Request| {
        let (head, body) = request.into_parts();
        let Ok(body) = to_bytes(body, usize::MAX).await else { return Default::default() };
        let (sender, receiver) = tokio::sync::oneshot::channel();
        thread::spawn(move || {
            let forward = |request| server.send(request).unwrap_or_else(|| reply(502, ""));
            sender.send(handle(Request::from_parts(head, body.into()), &forward))
        });
        let mut response = receiver.await.unwrap().map(Body::from);
        response.headers_mut().remove("transfer-encoding");
        response.headers_mut().remove("content-length");
        response
    };
    listener.set_nonblocking(true).unwrap();
    block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    });
    endpoint
}

pub fn reply(status: u16, body: &str) -> Response {
    axum::http::Response::builder().status(status).body(body.into()).unwrap()
}

/// A place in a proxy where a request stops for good, so that a test can kill its sender at a known step.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn hold(&self) -> ! {
        self.0.store(true, SeqCst);
        loop {
            thread::park();
        }
    }

    pub fn wait_for_request(&self, sender: &mut Running) {
        wait_until("a request to reach the gate", || {
            assert!(sender.is_running(), "{}", sender.stderr());
            self.0.load(SeqCst)
        });
    }
}
