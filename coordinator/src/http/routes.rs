//! Groups of routes. Each handler's `#[utoipa::path]` gives both its place in the router and its part of the OpenAPI
//! document. The document is made only when it is asked for, since that takes a fifth of a tiny job's time.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodFilter, on};
use utoipa::openapi::{HttpMethod, OpenApi};

use crate::App;

/// A function that makes a part of the OpenAPI document.
pub type Describe = fn() -> OpenApi;

/// Some routes, with their parts of the OpenAPI document.
#[derive(Default)]
pub struct Routes {
    pub router: Router<Arc<App>>,
    pub parts: Vec<Describe>,
}

/// The [`Routes`] of some handlers. For a handler `NAME`, utoipa makes the type `__path_NAME`.
macro_rules! routes {
    ($($handler:ident),* $(,)?) => {{
        #[derive(utoipa::OpenApi)]
        #[openapi(paths($($handler),*))]
        struct Part;

        let routes = $crate::http::Routes { parts: vec![<Part as utoipa::OpenApi>::openapi], ..Default::default() };
        pastey::paste!(routes$(.with::<[<__path_ $handler>], _>($handler))*)
    }};
}
pub(super) use routes;

impl Routes {
    /// Adds a handler, at the path and for the methods that `P` declares.
    pub fn with<P: utoipa::Path, T: 'static>(mut self, handler: impl Handler<T, Arc<App>>) -> Self {
        let methods = P::methods().into_iter().map(filter).reduce(MethodFilter::or);
        self.router = self.router.route(&P::path(), on(methods.expect("a route has a method"), handler));
        self
    }

    pub fn merge(self, other: Self) -> Self {
        Self { router: self.router.merge(other.router), parts: [self.parts, other.parts].concat() }
    }
}

fn filter(method: HttpMethod) -> MethodFilter {
    match method {
        HttpMethod::Get => MethodFilter::GET,
        HttpMethod::Put => MethodFilter::PUT,
        HttpMethod::Post => MethodFilter::POST,
        HttpMethod::Delete => MethodFilter::DELETE,
        HttpMethod::Head => MethodFilter::HEAD,
        HttpMethod::Patch => MethodFilter::PATCH,
        HttpMethod::Options => MethodFilter::OPTIONS,
        HttpMethod::Trace => MethodFilter::TRACE,
    }
}
