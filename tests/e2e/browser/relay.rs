//! A proxy between the browser and the coordinator, which notes requests and holds back or loses chosen answers.

use std::net::TcpListener;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use shufflebox_tests::{Cluster, block_on, wait_until};
use tokio::sync::watch;

/// The proxy. A request goes by its method and URI, as in `GET /v1/jobs?limit=50`.
pub struct Relay {
    pub url: String,
    shared: Arc<Shared>,
}

struct Shared {
    coordinator: String,
    http: reqwest::Client,
    /// Each request that the coordinator has answered, with its `Authorization`.
    answered: Mutex<Vec<(String, String)>>,
    /// Answers wait while their request holds this text.
    held: watch::Sender<Option<&'static str>>,
    /// While a request holds this text, its answer is replaced by the proxy's own 502.
    lost: Mutex<Option<&'static str>>,
}

impl Relay {
    pub fn to(cluster: &Cluster) -> Self {
        let shared = Arc::new(Shared {
            coordinator: cluster.url().into(),
            http: cluster.client().http().clone(),
            answered: Mutex::default(),
            held: watch::Sender::new(None),
            lost: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        listener.set_nonblocking(true).unwrap();
        let router = axum::Router::new().fallback(pass_on).with_state(shared.clone());
        block_on(async {
            tokio::spawn(
                axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).into_future(),
            );
        });
        Self { url, shared }
    }

    /// Holds back the answers to the requests with this text, and lets all others go.
    pub fn hold(&self, text: Option<&'static str>) {
        self.shared.held.send_replace(text);
    }

    /// Loses the answers to the requests with this text. The coordinator still carries them out.
    pub fn lose(&self, text: Option<&'static str>) {
        *self.shared.lost.lock() = text;
    }

    /// The `Authorization` of each request so far that has this text.
    pub fn tokens(&self, text: &str) -> Vec<String> {
        let answered = self.shared.answered.lock();
        answered
            .iter()
            .filter(|(request, _)| request.contains(text))
            .map(|(_, token)| token.clone())
            .collect()
    }

    /// Waits until the coordinator has answered this many requests with this text in all.
    #[track_caller]
    pub fn wait_for(&self, count: usize, text: &str) {
        wait_until(text, || self.tokens(text).len() >= count);
    }

    /// Waits until the page has drawn a fresh answer to a request that it repeats, and has asked again.
    #[track_caller]
    pub fn wait_for_redraw(&self, text: &str) {
        self.wait_for(self.tokens(text).len() + 2, text);
    }
}

async fn pass_on(State(shared): State<Arc<Shared>>, request: Request) -> Result<Response, StatusCode> {
    let (head, body) = request.into_parts();
    let line = format!("{} {}", head.method, head.uri);
    let token = head.headers.get("authorization").map_or("", |token| token.to_str().unwrap()).to_owned();
    let body = to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?;
    let onward = shared.http.request(head.method, format!("{}{}", shared.coordinator, head.uri));
    let answer = onward.headers(head.headers).body(body).send().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    let body = answer.bytes().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    headers.remove("transfer-encoding");

    shared.answered.lock().push((line.clone(), token));
    let is_chosen = |text: &Option<&str>| text.is_some_and(|text| line.contains(text));
    shared.held.subscribe().wait_for(|held| !is_chosen(held)).await.unwrap();
    if is_chosen(&shared.lost.lock()) {
        return Err(StatusCode::BAD_GATEWAY);
    }
    Ok((status, headers, Body::from(body)).into_response())
}
