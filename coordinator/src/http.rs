//! The HTTP API. Each route is declared once, beside its handler, for both the router and the OpenAPI
//! document, and each handler names who may call it by taking one of the extractors in [`auth`].

mod auth;
mod charts;
mod cluster;
mod components;
mod edges;
mod events;
mod files;
mod jobs;
mod metrics;
mod openapi;
mod paging;
mod server;
mod stores;
mod submit;
mod tenants;
mod transfer;
mod web;
mod work;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::{Extension, Router, middleware};
use utoipa_axum::router::OpenApiRouter;

pub use self::server::{Server, Socket};
use crate::App;

type Shared = State<Arc<App>>;
type Routes = OpenApiRouter<Arc<App>>;

pub fn router(app: Arc<App>) -> Router {
    let groups = [
        submit::routes,
        jobs::routes,
        events::routes,
        charts::routes,
        files::routes,
        components::routes,
        tenants::routes,
        stores::routes,
        cluster::routes,
        metrics::routes,
        openapi::routes,
        work::routes,
        web::routes,
    ];
    let routes = groups.into_iter().fold(Routes::new(), |all, group| all.merge(group()));
    let (router, document) = routes.split_for_parts();
    router
        .layer(Extension(Arc::new(openapi::complete(document))))
        .layer(DefaultBodyLimit::max(edges::MAX_JSON_BODY.bytes()))
        .layer(middleware::from_fn(edges::around_every_route))
        .with_state(app)
}
