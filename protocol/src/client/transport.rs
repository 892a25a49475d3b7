//! How a client's requests reach the coordinator.

use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::extract::ConnectInfo;
use reqwest::{Body, Request, Response};
use tower::ServiceExt;

/// The way to a coordinator.
#[derive(Clone, Debug)]
pub enum Transport {
    Network(reqwest::Client),
    /// The routes of a coordinator in this process.
    InProcess(Router),
}

impl Transport {
    pub async fn execute(&self, request: Request) -> reqwest::Result<Response> {
        match self {
            Self::Network(http) => http.execute(request).await,
            Self::InProcess(routes) => {
                let mut request = axum::http::Request::try_from(request)?;
                request.extensions_mut().insert(ConnectInfo(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))));
                let Ok(response) = routes.clone().oneshot(request).await;
                Ok(response.map(|body| Body::wrap_stream(body.into_data_stream())).into())
            }
        }
    }
}
