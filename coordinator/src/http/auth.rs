//! Authentication: extractors that each admit one kind of caller.
//!
//! An unknown token gets 401, and a known one of the wrong kind 403.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{FromRequestParts, Path};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use shufflebox_protocol::api::Tenant;
use shufflebox_protocol::ids::{JobId, TenantName};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::{VERSION, VERSION_HEADER};
use utoipa::IntoParams;

use crate::App;
use crate::engine::AttemptGrant;
use crate::error::{ApiError, Result};

/// Whom a bearer token stands for.
pub enum Bearer {
    Admin,
    Tenant(Tenant),
    Worker,
    Attempt(AttemptGrant),
}

/// Marks a request that has been counted against its tenant's rate already.
#[derive(Clone)]
pub struct Charged;

/// The token in a request's `Authorization` header.
pub fn bearer_token(headers: &HeaderMap) -> Result<Secret> {
    match headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(token.trim().into()),
        _ => Err(ApiError::unauthorized("this needs a token, as in Authorization: Bearer TOKEN")),
    }
}

/// Looks a token up, without counting a request.
pub fn bearer_of(token: &Secret, app: &App) -> Result<Bearer> {
    if *token == app.tokens.admin {
        Ok(Bearer::Admin)
    } else if *token == app.tokens.join {
        Ok(Bearer::Worker)
    } else if let Some(tenant) = app.registry.tenant_with_token(token) {
        Ok(Bearer::Tenant(tenant))
    } else {
        let attempt = app.engine.attempt(token.expose()).map(Bearer::Attempt);
        attempt.ok_or_else(|| ApiError::unauthorized("the token is unknown, or has been revoked"))
    }
}

/// Finds who sent a request, and counts it against a tenant's rate.
pub fn identify(request: &Parts, app: &App) -> Result<Bearer> {
    let bearer = bearer_of(&bearer_token(&request.headers)?, app)?;
    if let (Bearer::Tenant(tenant), None) = (&bearer, request.extensions.get::<Charged>()) {
        charge(app, tenant)?;
    }
    Ok(bearer)
}

/// Counts one request against a tenant's rate.
fn charge(app: &App, tenant: &Tenant) -> Result<()> {
    let rate = tenant.settings.max_requests_per_second;
    if app.rate_limiter.admits(&tenant.name, rate, Instant::now()) {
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
            _ => Err(ApiError::forbidden("this needs a tenant's token or the admin's, not a worker's")),
        }
    }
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
    pub fn may_list(&self, TenantParam { tenant }: TenantParam) -> Result<Option<TenantName>> {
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
        self.may_list(named)?.map_or(Ok(self.tenant), |name| app.registry.tenant(&name))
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
