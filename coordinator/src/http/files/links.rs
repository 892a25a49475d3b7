//! Download links. A browser streams a file to disk only from a plain link, and a link cannot send a token.
//!
//! So a link holds a random secret, under which the request is kept here. It works once, within [`LIFETIME`], and only
//! while the token that asked for it does. Nothing in a browser's history or a proxy's log opens a file later.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_DISPOSITION, IF_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use parking_lot::Mutex;
use shufflebox_protocol::api::DownloadLink;
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::secret::Secret;

use super::PathParam;
use crate::error::{ApiError, Result};
use crate::http::auth::{self, Caller, TenantParam};
use crate::http::openapi::Binary;
use crate::http::{Routes, Shared, routes, transfer};

const LIFETIME: Duration = Duration::from_secs(60);
/// Links take memory until they are followed or expire.
const MAX_LINKS_PER_TENANT: usize = 100;

pub fn group() -> Routes {
    let routes = routes![make_link, follow_link];
    Routes { router: routes.router.layer(Extension(Arc::new(Links::default()))), ..routes }
}

/// The links that have not been followed, by the secret in their URLs.
#[derive(Default)]
struct Links(Mutex<HashMap<String, Link>>);

/// The request that a link stands for.
struct Link {
    /// The token that asked for it.
    token: Secret,
    /// Whose file it is.
    tenant: TenantName,
    target: PathParam,
    /// Empty, or an `If-Match`.
    conditions: HeaderMap,
    made_at: Instant,
}

impl Links {
    /// Keeps a link, and gives its secret.
    fn add(&self, link: Link) -> Result<String> {
        let mut links = self.0.lock();
        links.retain(|_, other| link.made_at < other.made_at + LIFETIME);
        if links.values().filter(|other| other.tenant == link.tenant).count() >= MAX_LINKS_PER_TENANT {
            let detail =
                format!("the tenant has {MAX_LINKS_PER_TENANT} download links that it has not followed");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, detail));
        }
        let secret = Secret::random().expose().to_owned();
        links.insert(secret.clone(), link);
        Ok(secret)
    }

    fn take(&self, secret: &str, now: Instant) -> Option<Link> {
        self.0.lock().remove(secret).filter(|link| now < link.made_at + LIFETIME)
    }
}

/// Make a link that downloads a file
///
/// For browsers. The link needs no token, and works once, within a minute. Takes `If-Match`.
#[utoipa::path(get, path = "/v1/files/link", tag = "files", params(PathParam, TenantParam),
    responses((status = 200, description = "The link", body = DownloadLink)))]
async fn make_link(
    caller: Caller,
    State(app): Shared,
    Extension(links): Extension<Arc<Links>>,
    Query(target): Query<PathParam>,
    Query(named): Query<TenantParam>,
    headers: HeaderMap,
) -> Result<Json<DownloadLink>> {
    let (token, tenant) = (auth::bearer_token(&headers)?, caller.acting_as(named, &app)?);
    // Check the file now: the page can show an error from this request, but not one from following the link.
    let (_, file) = target.open_file(&app, &tenant).await?;
    transfer::check_version(&file, &headers)?;
    let conditions = headers.get(IF_MATCH).map(|tag| (IF_MATCH, tag.clone())).into_iter().collect();
    let secret =
        links.add(Link { token, tenant: tenant.name, target, conditions, made_at: Instant::now() })?;
    Ok(Json(DownloadLink { url: format!("v1/downloads/{secret}") }))
}

/// Follow a download link
#[utoipa::path(get, path = "/v1/downloads/{link}", tag = "files", security(()), params(("link" = String, Path)),
    responses((status = 200, description = "The file, as an attachment", body = Binary, content_type = "application/octet-stream")))]
async fn follow_link(
    State(app): Shared,
    Extension(links): Extension<Arc<Links>>,
    Path(secret): Path<String>,
) -> Result<impl IntoResponse> {
    let gone = || {
        ApiError::new(StatusCode::GONE, "the link has been used, or has expired: start the download again")
    };
    let link = links.take(&secret, Instant::now()).ok_or_else(gone)?;
    auth::identity_of(&link.token, &app)?;
    let (store, file) = link.target.open_file(&app, &app.registry.tenant(&link.tenant)?).await?;
    let response = transfer::download(&store, &file, &link.conditions)?;
    Ok(([(CONTENT_DISPOSITION, attachment(&file.location.path))], response))
}

/// The `Content-Disposition` that saves a file under its own name, encoded as RFC 8187 has it.
fn attachment(path: &str) -> String {
    let encode = |byte: u8| match byte {
        b'.' | b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let name = path.rsplit('/').next().unwrap_or(path);
    format!("attachment; filename*=UTF-8''{}", name.bytes().map(encode).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_expires_and_then_makes_room_for_another() {
        let (links, start) = (Links::default(), Instant::now());
        let link = |tenant: &str, made_at| Link {
            tenant: tenant.parse().unwrap(),
            token: Secret::random(),
            target: PathParam { path: "file".into() },
            conditions: HeaderMap::new(),
            made_at,
        };
        let secrets: Vec<_> =
            (0..MAX_LINKS_PER_TENANT).map(|_| links.add(link("ann", start)).unwrap()).collect();
        assert!(links.add(link("ann", start)).is_err() && links.add(link("bob", start)).is_ok());
        assert!(links.take(&secrets[0], start + LIFETIME / 2).is_some());
        assert!(links.take(&secrets[1], start + LIFETIME).is_none());
        links.add(link("ann", start + LIFETIME)).unwrap();
        assert_eq!(links.0.lock().len(), 1);
    }
}
