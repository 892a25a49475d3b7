//! Authentication: middleware that looks each request's token up, and extractors that say which callers a route admits.
//!
//! A token that is unknown or has expired gets 401, or 429 if its sender has tried too many. One of the wrong kind gets
//! 403, and so does a read-only one with any method but `GET` and `HEAD`. So a route that changes something must not use
//! those two methods.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts, Path, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use chrono::{SecondsFormat, Utc};
use serde::Deserialize;
use shufflebox_protocol::api::{Actor, Tenant, TokenInfo};
use shufflebox_protocol::ids::{JobId, TenantName};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::{VERSION, VERSION_HEADER};
use utoipa::IntoParams;

use super::unauthenticated::UnauthenticatedLimiter;
use crate::App;
use crate::engine::AttemptGrant;
use crate::error::{ApiError, Result};

/// What the coordinator's own admin token is called. No other token's name has a dot.
const ADMIN_TOKEN_NAME: &str = "admin.token";
/// How much of `X-Forwarded-For` the audit log keeps. Proxies add to its end.
const FORWARDED_BYTES: usize = 256;

/// Whom a bearer token stands for.
#[derive(Clone)]
pub enum Bearer {
    Admin,
    Tenant(Tenant),
    Worker,
    Attempt(AttemptGrant),
}

/// A valid token.
#[derive(Clone)]
pub struct Identity {
    bearer: Bearer,
    /// None for a worker's token or an attempt's.
    token: Option<TokenInfo>,
}

/// What [`authenticate`] found out about a request.
#[derive(Clone)]
struct Authentication {
    sender: IpAddr,
    /// The token's identity, or the status and detail with which a route that needs a token refuses the request.
    identity: Result<Identity, (StatusCode, String)>,
}

impl Authentication {
    fn of(request: &Parts) -> &Self {
        request.extensions.get().expect("the router authenticates every request")
    }

    fn identity(&self) -> Result<&Identity> {
        self.identity.as_ref().map_err(|(status, detail)| ApiError::new(*status, detail))
    }
}

/// Marks a request whose body arrives in chunks, by later requests. It has been counted against its tenant's rate already.
#[derive(Clone)]
pub struct ChunkedUpload;

/// The token in a request's `Authorization` header.
pub fn bearer_token(headers: &HeaderMap) -> Result<Secret> {
    match headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim().into()),
        _ => Err(ApiError::unauthorized("this needs a token, as in Authorization: Bearer TOKEN")),
    }
}

/// Looks a token up, without counting a request.
pub fn identity_of(token: &Secret, app: &App) -> Result<Identity> {
    let (bearer, token) = if *token == app.tokens.admin {
        let name = ADMIN_TOKEN_NAME.into();
        (
            Bearer::Admin,
            Some(TokenInfo { name, created_at: None, expires_at: None, read_only: false, admin: true }),
        )
    } else if *token == app.tokens.join {
        (Bearer::Worker, None)
    } else if let Some((tenant, info)) = app.registry.find_token(token) {
        if let Some(time) = info.expired_by(Utc::now()) {
            return Err(ApiError::unauthorized(format_args!(
                "the token {} expired at {}: ask the admin for a new one",
                info.name,
                time.to_rfc3339_opts(SecondsFormat::Secs, true)
            )));
        }
        (if info.admin { Bearer::Admin } else { Bearer::Tenant(tenant) }, Some(info))
    } else {
        let attempt = app.engine.attempt(token.expose()).map(Bearer::Attempt);
        (attempt.ok_or_else(|| ApiError::unauthorized("the token is unknown, or has been revoked"))?, None)
    };
    Ok(Identity { bearer, token })
}

/// As [`identity_of`]. But if the token's attempt began before a restart, it waits briefly for that attempt's worker to
/// rejoin, and gives 503 if it has not.
async fn look_up(token: Result<Secret>, app: &App) -> Result<Identity> {
    let token = token?;
    if let Ok(identity) = identity_of(&token, app) {
        return Ok(identity);
    }
    app.engine.await_adoption(token.expose()).await?;
    identity_of(&token, app)
}

/// Middleware that looks the request's token up, and rate-limits requests that have no valid token.
///
/// It refuses nothing itself, so the health check and the sign-in page are answered even in a flood.
pub async fn authenticate(
    State((app, limiter)): State<(Arc<App>, Arc<UnauthenticatedLimiter>)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    route: Next,
) -> Response {
    let sender = peer.ip().to_canonical();
    let identity = match look_up(bearer_token(request.headers()), &app).await {
        Ok(identity) => Ok(identity),
        Err(wait) if wait.status == StatusCode::SERVICE_UNAVAILABLE => Err((wait.status, wait.detail)),
        Err(refusal) if limiter.try_count(sender, Instant::now()) => Err((refusal.status, refusal.detail)),
        Err(refusal) => {
            // Drop the body now, or the next middleware would spend time draining it.
            *request.body_mut() = Body::empty();
            limiter.delay().await;
            Err((
                StatusCode::TOO_MANY_REQUESTS,
                format!("too many requests have no valid token, and {refusal}"),
            ))
        }
    };
    request.extensions_mut().insert(Authentication { sender, identity });
    route.run(request).await
}

/// Finds who sent a request, counts it against a tenant's rate, and refuses writes with a read-only token.
pub fn identify(request: &Parts, app: &App) -> Result<Bearer> {
    let Identity { bearer, token } = Authentication::of(request).identity()?;
    if let (Bearer::Tenant(tenant), None) = (bearer, request.extensions.get::<ChunkedUpload>()) {
        charge(app, tenant)?;
    }
    match token {
        Some(token) if token.read_only && !matches!(request.method, Method::GET | Method::HEAD) => {
            Err(ApiError::forbidden(format_args!("the token {} is read-only", token.name)))
        }
        _ => Ok(bearer.clone()),
    }
}

/// Counts one request against a tenant's rate.
fn charge(app: &App, tenant: &Tenant) -> Result<()> {
    let rate = tenant.settings.max_requests_per_second;
    if app.rate_limiter.try_count(&tenant.name, rate, Instant::now()) {
        return Ok(());
    }
    let detail = format!(
        "the tenant may make {rate} requests a second; the admin raises that with max_requests_per_second"
    );
    Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, detail))
}

/// Refuses a worker that speaks another version of the worker protocol.
fn same_protocol(request: &Parts) -> Result<()> {
    let theirs = request.headers.get(VERSION_HEADER).and_then(|value| value.to_str().ok()).unwrap_or("none");
    if theirs.parse() == Ok(VERSION) {
        return Ok(());
    }
    Err(ApiError::malformed(format_args!(
        "the coordinator speaks version {VERSION} of the worker protocol, and this worker {theirs}: run the same release on both"
    )))
}

/// Admits a tenant, or the admin, who acts as the tenant `default`.
pub struct Caller {
    pub tenant: Tenant,
    pub admin: bool,
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Admin => Ok(Self { tenant: app.registry.tenant(&TenantName::default())?, admin: true }),
            Bearer::Tenant(tenant) => Ok(Self { tenant, admin: false }),
            _ => Err(not_for_workers()),
        }
    }
}

fn not_for_workers() -> ApiError {
    ApiError::forbidden("this needs a tenant's token or the admin's, not a worker's")
}

/// The query parameter that names the tenant to act on.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TenantParam {
    /// The tenant to act on, in place of the caller's own. Only the admin may name another.
    #[param(nullable = false)]
    tenant: Option<TenantName>,
}

impl Caller {
    /// The tenant whose things to list, or none for everyone's.
    pub fn tenant_filter(&self, TenantParam { tenant }: TenantParam) -> Result<Option<TenantName>> {
        match tenant {
            any if self.admin => Ok(any),
            Some(other) if other != self.tenant.name => {
                Err(ApiError::missing(format_args!("tenant {other}")))
            }
            _ => Ok(Some(self.tenant.name.clone())),
        }
    }

    /// The tenant whose things to work on.
    pub fn acting_as(self, named: TenantParam, app: &App) -> Result<Tenant> {
        self.tenant_filter(named)?.map_or(Ok(self.tenant), |name| app.registry.tenant(&name))
    }
}

/// Extracts the job in the route's path, if the caller is its tenant or the admin.
pub struct OwnJob {
    pub id: JobId,
    pub owner: TenantName,
}

/// The path parameter that names a job.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct JobPath {
    id: JobId,
}

impl FromRequestParts<Arc<App>> for OwnJob {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let caller = Caller::from_request_parts(request, app).await?;
        let Path(JobPath { id }) =
            Path::from_request_parts(request, app).await.map_err(ApiError::malformed)?;
        match app.engine.owner(id) {
            Some(owner) if caller.admin || owner == caller.tenant.name => Ok(Self { id, owner }),
            _ => Err(ApiError::missing(format_args!("job {id}"))),
        }
    }
}

/// Admits only the admin.
pub struct Admin;

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Admin => Ok(Self),
            _ => Err(ApiError::forbidden("this needs the admin token")),
        }
    }
}

/// Admits only the admin, and says who that is for the audit log.
pub struct AdminActor(pub Actor);

impl FromRequestParts<Arc<App>> for AdminActor {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        Admin::from_request_parts(request, app).await?;
        let OwnToken(token) = OwnToken::from_request_parts(request, app).await?;
        let hops = Vec::from_iter(request.headers.get_all("x-forwarded-for").iter().map(|it| it.as_bytes()));
        let hops = hops.join(&b", "[..]);
        let last_hops = String::from_utf8_lossy(&hops[hops.len().saturating_sub(FORWARDED_BYTES)..]);
        let forwarded_for = (!hops.is_empty()).then(|| last_hops.into());
        Ok(Self(Actor {
            token: token.name,
            address: Authentication::of(request).sender.to_string(),
            forwarded_for,
        }))
    }
}

/// Admits a tenant or the admin, and extracts what is known of the token.
pub struct OwnToken(pub TokenInfo);

impl FromRequestParts<Arc<App>> for OwnToken {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        identify(request, app)?;
        Authentication::of(request).identity()?.token.clone().map(Self).ok_or_else(not_for_workers)
    }
}

/// Admits the admin or a holder of the join token, so that one token scrapes the coordinator and its workers.
pub struct Operator;

impl FromRequestParts<Arc<App>> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Admin | Bearer::Worker => Ok(Self),
            _ => Err(ApiError::forbidden("this needs the admin token or the join token")),
        }
    }
}

/// Admits a worker, by the join token.
pub struct WorkerCaller;

impl FromRequestParts<Arc<App>> for WorkerCaller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Worker => same_protocol(request).map(|()| Self),
            _ => Err(ApiError::forbidden("this needs the join token")),
        }
    }
}

/// Admits a worker that acts for one running attempt, by that attempt's token.
pub struct AttemptCaller(pub AttemptGrant);

impl FromRequestParts<Arc<App>> for AttemptCaller {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Attempt(grant) => same_protocol(request).map(|()| Self(grant)),
            _ => Err(ApiError::forbidden("this needs the token of a running attempt")),
        }
    }
}
