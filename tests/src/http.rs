//! Plain HTTP, for tests of the API itself.

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use shufflebox_protocol::api::Problem;

use crate::{Cluster, block_on};

impl Cluster {
    /// A request to the coordinator. `route` is a method and a path, such as `GET /v1/jobs`. An empty token sends none.
    pub fn request(&self, token: &str, route: &str) -> RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self.client().http().request(method.parse().unwrap(), format!("{}{path}", self.url()));
        if token.is_empty() { request } else { request.bearer_auth(token) }
    }
}

/// A way to send a request from a test that is not async.
pub trait Ask {
    /// Sends it, and reads the whole reply, whatever its status.
    fn ask(self) -> Reply;
}

impl Ask for RequestBuilder {
    fn ask(self) -> Reply {
        block_on(async {
            let response = self.send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Reply { status, headers, text: response.text().await.unwrap() }
        })
    }
}

/// An HTTP response that has been read to its end.
#[derive(Debug)]
pub struct Reply {
    /// The status code, such as 200.
    pub status: u16,
    /// The response's headers, by their lower-case names.
    pub headers: HeaderMap,
    /// The body, decoded as text.
    pub text: String,
}

impl Reply {
    /// Asserts a successful status, and parses the body.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        assert!(self.status < 300, "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    /// Asserts a problem document with this status, whose detail holds `text`.
    #[track_caller]
    pub fn refused(&self, status: u16, text: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Problem = serde_json::from_str(&self.text).unwrap();
        assert!(problem.status == status && problem.detail.contains(text), "{problem:?} lacks {text:?}");
    }
}
