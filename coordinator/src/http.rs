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
mod routes;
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

pub use self::middleware::with_common_headers;
use self::routes::{Routes, routes};
pub use self::standby::answer_as_standby;
use self::unauthenticated::UnauthenticatedLimiter;
use crate::App;

/// The extractor by which a handler gets the coordinator's state.
type Shared = State<Arc<App>>;

/// All the coordinator's routes. A request passes the layers in their order.
pub fn router(app: Arc<App>) -> Router {
    let groups = [
        submit::group,
        jobs::group,
        events::group,
        charts::group,
        files::group,
        preview::group,
        components::group,
        uploads::group,
        tenants::group,
        tokens::group,
        stores::group,
        audit::group,
        cluster::group,
        metrics::group,
        openapi::group,
        work::group,
        sources::group,
        web::group,
    ];
    let Routes { router, parts } =
        groups.into_iter().fold(Routes::default(), |all, group| all.merge(group()));
    let limiter = Arc::new(UnauthenticatedLimiter::new(app.config.unauthenticated));
    let layers = (
        from_fn_with_state((app.clone(), limiter), auth::authenticate),
        from_fn(middleware::around_every_route),
        Extension(Arc::new(uploads::Uploads::default())),
        from_fn_with_state(app.clone(), uploads::start_if_asked),
        DefaultBodyLimit::max(middleware::MAX_JSON_BODY.bytes()),
        Extension(openapi::Document::new(parts)),
    );
    router.layer(layers).with_state(app)
}
