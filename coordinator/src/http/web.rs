//! The web interface's files, from inside the binary. They hold no data, so they need no token.

use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};
use include_dir::{Dir, include_dir};

use super::{Routes, routes};
use crate::error::{ApiError, Result};

static ASSETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/web/assets");
/// Libraries and their licences, which are served beside the assets.
static VENDOR: Dir = include_dir!("$CARGO_MANIFEST_DIR/web/vendor");

pub fn group() -> Routes {
    routes![get_page, get_asset]
}

/// Get the web interface
#[utoipa::path(get, path = "/", tag = "web", security(()),
    responses((status = 200, description = "Its one page", body = String, content_type = "text/html")))]
async fn get_page() -> Html<&'static str> {
    Html(include_str!("../../web/index.html"))
}

/// Get a script, a style sheet, an image or a licence
#[utoipa::path(get, path = "/assets/{name}", tag = "web", security(()), params(("name" = String, Path)),
    responses((status = 200, description = "The file", content(("text/javascript"), ("text/css"), ("image/svg+xml"), ("text/plain")))))]
async fn get_asset(Path(name): Path<String>) -> Result<impl IntoResponse> {
    let file = ASSETS.get_file(&name).or_else(|| VENDOR.get_file(&name));
    let file = file.ok_or_else(|| ApiError::missing(format_args!("asset {name:?}")))?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        Some("js") => "text/javascript",
        _ => "text/plain; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], file.contents()))
}
