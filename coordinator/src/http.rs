//! The HTTP API. Each route is declared once, beside its handler, for both the router and the OpenAPI
//! document, and each handler names who may call it by taking one of the extractors in [`auth`].

mod audit;
mod auth;
mod charts;
mod cluster;
mod components;
mod events;
mod files;
mod jobs;
mod metrics;
mod middleware;
mod openapi;
mod paging;
mod preview;
mod reply;
mod sources;
mod standby;
mod stores;
mod submit;
mod tenants;
mod tokens;
mod transfer;
mod unauthenticated;
mod uploads;
mod web;
mod work;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::{Extension, Router};
use utoipa_axum::router::OpenApiRouter;

pub use self::middleware::with_common_headers;
pub use self::standby::answer_as_standby;
use self::unauthenticated::UnauthenticatedLimiter;
use crate::App;

/// The extractor by which a handler gets the coordinator's state.
type Shared = State<Arc<App>>;
/// A group of routes, with their part of the OpenAPI document.
type Routes = OpenApiRouter<Arc<App>>;

/// All the coordinator's routes. A request passes the layers from the last to the first.
pub fn router(app: Arc<App>) -> Router {
    let groups = [
        submit::routes,
        jobs::routes,
        events::routes,
        charts::routes,
        files::routes,
        preview::routes,
        components::routes,
        uploads::routes,
        tenants::routes,
        tokens::routes,
        stores::routes,
        audit::routes,
        cluster::routes,
        metrics::routes,
        openapi::routes,
        work::routes,
        sources::routes,
        web::routes,
    ];
    let routes = groups.into_iter().fold(Routes::new(), |all, group| all.merge(group()));
    let (router, document) = routes.split_for_parts();
    let limiter = Arc::new(UnauthenticatedLimiter::new(app.config.unauthenticated));
    router
        .layer(Extension(Arc::new(openapi::complete(document))))
        .layer(DefaultBodyLimit::max(middleware::MAX_JSON_BODY.bytes()))
        .layer(from_fn_with_state(app.clone(), uploads::start_if_asked))
        .layer(Extension(Arc::new(uploads::Uploads::default())))
        .layer(from_fn(middleware::around_every_route))
        .layer(from_fn_with_state((app.clone(), limiter), auth::authenticate))
        .with_state(app)
}
