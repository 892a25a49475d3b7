//! The OpenAPI document: what the routes declare, and what holds for all of them.

use std::sync::{Arc, OnceLock};

use axum::{Extension, Json};
use shufflebox_protocol::api::{Problem, StartedUpload};
use shufflebox_protocol::message::Message;
use shufflebox_protocol::units::Span;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{
    Content, KnownFormat, ObjectBuilder, OpenApi, Ref, RefOr, ResponseBuilder, Schema, SchemaFormat, Type,
};
use utoipa::{OpenApi as _, PartialSchema, ToSchema};

use super::auth::Caller;
use super::routes::Describe;
use super::{Routes, routes};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Shufflebox", description = "A MapReduce cluster whose jobs are WebAssembly components."),
    components(schemas(Problem, Span, StartedUpload)),
    security(("token" = [])),
    tags(
        (name = "jobs", description = "Another tenant's jobs look as if they did not exist."),
        (name = "files", description = "The home, and the stores that are granted."),
        (name = "components", description = "Stored by digest, for each tenant."),
        (name = "uploads", description = "Any POST or PUT can be sent in chunks, to pass a proxy's limits. Send it with no body \
            and the header `Shufflebox-Upload`, which holds the body's length or `unknown`. The answer is 202 with a \
            `StartedUpload`. An upload that gets no request for 30 s is abandoned, and is then answered 410."),
        (name = "cluster", description = "For any tenant."),
        (name = "admin", description = "These take an admin token."),
        (name = "work", description = "For workers of the same release. Not a stable interface."),
        (name = "web", description = "The web interface, which holds no data of its own."),
    )
)]
/// The parts of the document that belong to no route.
struct DocumentHead;

/// The schema of a body that may hold any bytes.
pub struct Binary;

impl PartialSchema for Binary {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(Type::String)
            .format(Some(SchemaFormat::KnownFormat(KnownFormat::Binary)))
            .into()
    }
}

impl ToSchema for Binary {}

/// The OpenAPI document, which is made at the first request for it.
pub struct Document {
    parts: Vec<Describe>,
    whole: OnceLock<Arc<OpenApi>>,
}

impl Document {
    pub fn new(parts: Vec<Describe>) -> Arc<Self> {
        Arc::new(Self { parts, whole: OnceLock::new() })
    }
}

/// Makes the whole document from the routes' declarations, adding the token and the errors that all of them share.
fn complete(parts: &[Describe]) -> OpenApi {
    let mut document = parts.iter().fold(DocumentHead::openapi(), |all, part| all.merge_from(part()));
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let items = document.paths.paths.values_mut();
    for operation in
        items.flat_map(|item| [&mut item.get, &mut item.put, &mut item.post, &mut item.delete]).flatten()
    {
        for (statuses, description) in
            [("4XX", "The request is refused"), ("5XX", "The coordinator cannot serve it now")]
        {
            let problem = Content::new(Some(Ref::from_schema_name(Problem::name())));
            let response =
                ResponseBuilder::new().description(description).content(Problem::CONTENT_TYPE, problem);
            operation.responses.responses.insert(statuses.into(), response.build().into());
        }
    }
    document
}

pub fn group() -> Routes {
    routes![get_openapi]
}

/// Get this document
#[utoipa::path(get, path = "/v1/openapi.json", tag = "cluster",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn get_openapi(_: Caller, Extension(document): Extension<Arc<Document>>) -> Json<Arc<OpenApi>> {
    Json(document.whole.get_or_init(|| complete(&document.parts).into()).clone())
}
