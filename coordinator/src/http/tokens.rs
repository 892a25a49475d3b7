//! The routes for tenants' tokens.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use shufflebox_protocol::api::{Expiry, IssuedToken, NewToken, Page, TokenInfo};
use shufflebox_protocol::ids::TenantName;
use utoipa::IntoParams;

use super::auth::{Admin, AdminActor, OwnToken};
use super::paging::{Paged, Paging};
use super::reply::Reply;
use super::{Routes, Shared, routes};
use crate::error::Result;

pub fn group() -> Routes {
    routes![get_own_token, list_tokens, add_token, revoke_token, rotate_token, revoke_all_tokens]
}

/// See the token's name, rights and expiry
#[utoipa::path(get, path = "/v1/account/token", tag = "cluster",
    responses((status = 200, description = "The caller's token", body = TokenInfo)))]
async fn get_own_token(OwnToken(token): OwnToken) -> Reply<TokenInfo> {
    Reply(token)
}

/// List a tenant's tokens
#[utoipa::path(get, path = "/v1/tenants/{name}/tokens", tag = "admin", params(("name" = TenantName, Path), Paging),
    responses((status = 200, description = "In name order, expired ones included", body = Page<TokenInfo>)))]
async fn list_tokens(
    _: Admin,
    State(app): Shared,
    Path(name): Path<TenantName>,
    Query(paging): Query<Paging>,
) -> Paged<TokenInfo> {
    paging.by_key(app.registry.tokens(&name)?, |token| token.name.clone())
}

/// Give a tenant one more token
///
/// Its other tokens go on working.
#[utoipa::path(post, path = "/v1/tenants/{name}/tokens", tag = "admin", params(("name" = TenantName, Path)),
    request_body = NewToken, responses((status = 201, description = "The new token", body = IssuedToken)))]
async fn add_token(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Path(name): Path<TenantName>,
    Json(new): Json<NewToken>,
) -> Result<(StatusCode, Reply<IssuedToken>)> {
    let issued = app.registry.add_token(&actor, &name, new)?;
    app.journal.synced().await?;
    Ok((StatusCode::CREATED, Reply(issued)))
}

/// Revoke one of a tenant's tokens
#[utoipa::path(delete, path = "/v1/tenants/{name}/tokens/{token}", tag = "admin",
    params(("name" = TenantName, Path), ("token" = String, Path, description = "The token's name, not its text")),
    responses((status = 204, description = "It no longer works")))]
async fn revoke_token(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Path((name, token)): Path<(TenantName, String)>,
) -> Result<StatusCode> {
    app.registry.revoke_token(&actor, &name, &token)?;
    app.journal.synced().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The query parameter that limits a new token's life.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExpiresParam {
    /// When the new token stops working, as in `90d` or `2030-01-01T00:00:00Z`. By default, never.
    #[param(value_type = Option<String>, nullable = false)]
    expires: Option<Expiry>,
}

/// Replace a tenant's token `default`
///
/// The old one stops working at once. Tokens with other names go on.
#[utoipa::path(post, path = "/v1/tenants/{name}/token", tag = "admin", params(("name" = TenantName, Path), ExpiresParam),
    responses((status = 200, description = "The new token", body = IssuedToken)))]
async fn rotate_token(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Path(name): Path<TenantName>,
    Query(ExpiresParam { expires }): Query<ExpiresParam>,
) -> Result<Reply<IssuedToken>> {
    let issued = app.registry.rotate_token(&actor, &name, expires)?;
    app.journal.synced().await?;
    Ok(Reply(issued))
}

/// Revoke all of a tenant's tokens
///
/// Its jobs go on, and its files stay.
#[utoipa::path(delete, path = "/v1/tenants/{name}/token", tag = "admin", params(("name" = TenantName, Path)),
    responses((status = 204, description = "It has no token")))]
async fn revoke_all_tokens(
    AdminActor(actor): AdminActor,
    State(app): Shared,
    Path(name): Path<TenantName>,
) -> Result<StatusCode> {
    app.registry.revoke_all_tokens(&actor, &name)?;
    app.journal.synced().await?;
    Ok(StatusCode::NO_CONTENT)
}
