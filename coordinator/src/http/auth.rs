//! Who is calling. An unknown token gets 401, and a known one of the wrong kind 403.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use serde::Deserialize;
use shufflebox_protocol::api::Tenant;
use shufflebox_protocol::ids::{JobId, TenantName};
use shufflebox_protocol::secret::Secret;
use shufflebox_protocol::work::{VERSION, VERSION_HEADER};
use utoipa::IntoParams;

use crate::App;
use crate::engine::AttemptGrant;
use crate::error::{Refusal, Result};

enum Bearer {
    Admin,
    Tenant(Tenant),
    Worker,
    Attempt(AttemptGrant),
}

fn identify(request: &Parts, app: &App) -> Result<Bearer> {
    let refusal = |detail| Refusal::new(StatusCode::UNAUTHORIZED, detail);
    let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = match header {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Secret::from(token.trim()),
        _ => return Err(refusal("this needs a token, as in Authorization: Bearer TOKEN")),
    };
    if token == app.tokens.admin {
        Ok(Bearer::Admin)
    } else if token == app.tokens.join {
        Ok(Bearer::Worker)
    } else if let Some(tenant) = app.registry.tenant_with_token(&token) {
        charge(app, &tenant).map(|()| Bearer::Tenant(tenant))
    } else {
        let attempt = app.engine.attempt(token.expose());
        attempt.map(Bearer::Attempt).ok_or_else(|| refusal("the token is unknown, or has been revoked"))
    }
}

fn charge(app: &App, tenant: &Tenant) -> Result<()> {
    let rate = tenant.settings.max_requests_per_second;
    if app.rates.admits(&tenant.name, rate, Instant::now()) {
        return Ok(());
    }
    let detail = format!(
        "the tenant may make {rate} requests a second; the admin raises that with max_requests_per_second"
    );
    Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, detail))
}

fn same_protocol(request: &Parts) -> Result<()> {
    let theirs = request.headers.get(VERSION_HEADER).and_then(|value| value.to_str().ok()).unwrap_or("none");
    if theirs.parse() == Ok(VERSION) {
        return Ok(());
    }
    Err(Refusal::malformed(format_args!(
        "the coordinator speaks version {VERSION} of the worker protocol, and this worker {theirs}: run the same release on both"
    )))
}

/// A tenant, or the admin, who acts as the tenant `default`.
pub struct Caller {
    pub tenant: Tenant,
    pub admin: bool,
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Admin => Ok(Self { tenant: app.registry.tenant(&TenantName::default())?, admin: true }),
            Bearer::Tenant(tenant) => Ok(Self { tenant, admin: false }),
            _ => Err(Refusal::forbidden("this needs a tenant's token or the admin's, not a worker's")),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Whose {
    /// Only the admin may name another.
    #[param(nullable = false)]
    tenant: Option<TenantName>,
}

impl Caller {
    /// The tenant whose things to list, or none for everyone's.
    pub fn may_list(&self, Whose { tenant }: Whose) -> Result<Option<TenantName>> {
        match tenant {
            any if self.admin => Ok(any),
            Some(other) if other != self.tenant.name => Err(Refusal::missing(format_args!("tenant {other}"))),
            _ => Ok(Some(self.tenant.name.clone())),
        }
    }

    /// The tenant whose things to work on.
    pub fn acting_as(self, whose: Whose, app: &App) -> Result<Tenant> {
        self.may_list(whose)?.map_or(Ok(self.tenant), |name| app.registry.tenant(&name))
    }
}

/// The job in the route's path, if the caller may see it.
pub struct OwnJob {
    pub id: JobId,
    pub owner: TenantName,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct JobPath {
    id: JobId,
}

impl FromRequestParts<Arc<App>> for OwnJob {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let caller = Caller::from_request_parts(request, app).await?;
        let Path(JobPath { id }) =
            Path::from_request_parts(request, app).await.map_err(Refusal::malformed)?;
        match app.engine.owner(id) {
            Some(owner) if caller.admin || owner == caller.tenant.name => Ok(Self { id, owner }),
            _ => Err(Refusal::missing(format_args!("job {id}"))),
        }
    }
}

pub struct Admin;

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Admin => Ok(Self),
            _ => Err(Refusal::forbidden("this needs the admin token")),
        }
    }
}

/// The admin, or a holder of the join token, so that one token scrapes the coordinator and its workers.
pub struct Operator;

impl FromRequestParts<Arc<App>> for Operator {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Admin | Bearer::Worker => Ok(Self),
            _ => Err(Refusal::forbidden("this needs the admin token or the join token")),
        }
    }
}

pub struct Worker;

impl FromRequestParts<Arc<App>> for Worker {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Worker => same_protocol(request).map(|()| Self),
            _ => Err(Refusal::forbidden("this needs the join token")),
        }
    }
}

/// A worker, on behalf of one running attempt.
pub struct Attempt(pub AttemptGrant);

impl FromRequestParts<Arc<App>> for Attempt {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self> {
        match identify(request, app)? {
            Bearer::Attempt(grant) => same_protocol(request).map(|()| Self(grant)),
            _ => Err(Refusal::forbidden("this needs the token of a running attempt")),
        }
    }
}
