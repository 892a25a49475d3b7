//! The route that submits a job: a spec and its components, in one multipart request.

use std::collections::BTreeMap;
use std::fmt::Display;

use axum::body::Body;
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request, State};
use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::api::{Access, IDEMPOTENCY_KEY, JobStatus, Tenant};
use shufflebox_protocol::spec::JobSpec;
use shufflebox_protocol::units::Size;
use utoipa::openapi::{ObjectBuilder, Ref, RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::auth::Caller;
use super::middleware::MAX_JSON_BODY;
use super::openapi::Binary;
use super::reply::Reply;
use super::{Routes, Shared, components, routes};
use crate::components::{ComponentHold, IncomingComponent};
use crate::engine::JobRequest;
use crate::error::{ApiError, Result};
use crate::submission::{MAX_TEXT_BYTES, check_stored, check_texts, job_name, name_components};
use crate::{App, places};

const COMPONENT_PARTS: [&str; 4] = ["component", "mapper", "combiner", "reducer"];

pub fn group() -> Routes {
    routes![submit_job]
}

/// Submit a job
///
/// Upload a `component`, or for streaming mode a `mapper` and perhaps a `combiner` and a `reducer`. Any of them
/// may be left out if the spec names a stored component by its digest. The job is durable when this answers.
/// If neither the spec nor the job gives a name, it takes the file name of its `component` or `mapper`, less `.wasm`.
#[utoipa::path(post, path = "/v1/jobs", tag = "jobs",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Returns the unfinished or succeeded job that was submitted with this key, unless its output is gone. A different spec is a conflict")),
    request_body(content = SubmissionForm, content_type = "multipart/form-data"),
    responses(
        (status = 201, description = "The new job", body = JobStatus),
        (status = 200, description = "The job that has this idempotency key", body = JobStatus)))]
async fn submit_job(caller: Caller, State(app): Shared, request: Request) -> Result<impl IntoResponse> {
    let key = idempotency_key(request.headers())?;
    let Form { mut spec, uploads, upload_name } = read_form(&app, request).await?;
    check_texts(&spec)?;
    app.config.apply_ceilings(&mut spec).map_err(ApiError::invalid)?;
    let uploaded = uploads.iter().map(|(part, upload)| (*part, upload.digest)).collect();
    let (tenant, digests) = (&caller.tenant, name_components(&mut spec, uploaded)?);
    let holds: Vec<_> = digests.iter().map(|digest| app.components.hold(&tenant.name, *digest)).collect();
    let submit = async {
        for upload in uploads.into_values() {
            components::keep(&app, tenant, upload).await?;
        }
        check_stored(&app, &tenant.name, &digests).await?;
        let writes_home = writes_home(&app, tenant, &spec)?;
        let quota_left = if writes_home { app.quota_left(tenant).await? } else { None };
        let request = JobRequest {
            tenant: tenant.name.clone(),
            spec,
            upload_name,
            idempotency_key: key,
            writes_home,
            quota_left,
        };
        Result::<_>::Ok(app.engine.submit(request).await?)
    };
    let submitted = match submit.await {
        // Only a client error counts as a refusal. After a server error, the job may be in the journal.
        Err(refusal) if refusal.status.is_client_error() => {
            // A new leader may have accepted the same job meanwhile, and would need its components.
            app.journal.check_leads()?;
            holds.into_iter().for_each(ComponentHold::refuse);
            app.stored_bytes.may_have_shrunk(&tenant.name);
            return Err(refusal);
        }
        outcome => outcome?,
    };
    let status = if submitted.attached { StatusCode::OK } else { StatusCode::CREATED };
    Ok((status, [(LOCATION, format!("/v1/jobs/{}", submitted.status.id))], Reply(submitted.status)))
}

/// The parts of a submission, for the OpenAPI document. The handler streams them.
struct SubmissionForm;

impl PartialSchema for SubmissionForm {
    fn schema() -> RefOr<Schema> {
        let form =
            ObjectBuilder::new().property("spec", Ref::from_schema_name(JobSpec::name())).required("spec");
        COMPONENT_PARTS.into_iter().fold(form, |form, name| form.property(name, Binary::schema())).into()
    }
}

impl ToSchema for SubmissionForm {}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    match str::from_utf8(key.as_bytes()) {
        Ok(key) if (1..=MAX_TEXT_BYTES).contains(&key.len()) => Ok(Some(key.into())),
        _ => Err(ApiError::malformed(format_args!(
            "an idempotency key is 1 to {MAX_TEXT_BYTES} bytes of text"
        ))),
    }
}

/// A submission's parts, once they have been received.
struct Form {
    spec: JobSpec,
    /// The components, by the names of their parts.
    uploads: BTreeMap<&'static str, IncomingComponent>,
    /// The name that the job gets if it has no other.
    upload_name: Option<String>,
}

async fn read_form(app: &App, mut request: Request) -> Result<Form> {
    let limits = &app.config.uploads;
    // Each part has its own limit. This one bounds the whole body, with the headers and boundaries between parts.
    let all_parts = limits
        .component_bytes
        .bytes()
        .saturating_mul(COMPONENT_PARTS.len())
        .saturating_add(limits.spec_bytes.bytes());
    DefaultBodyLimit::max(all_parts.saturating_add(MAX_JSON_BODY.bytes())).apply(&mut request);
    let mut form = Multipart::from_request(request.map(pause_before_end), &()).await.map_err(|_| {
        ApiError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "a submission is multipart/form-data, with the parts spec and component",
        )
    })?;
    let (mut spec, mut uploads, mut upload_name) = (None, BTreeMap::new(), None);
    while let Some(part) = form.next_field().await.map_err(unreadable_form)? {
        let name = part.name().unwrap_or_default();
        if name == "spec" && spec.is_none() {
            spec = Some(read_spec(part, limits.spec_bytes).await?);
        } else if let Some(name) =
            COMPONENT_PARTS.into_iter().find(|known| *known == name && !uploads.contains_key(name))
        {
            if matches!(name, "component" | "mapper") {
                upload_name = part.file_name().and_then(job_name);
            }
            uploads.insert(name, components::receive(app, part.map_err(unreadable_form)).await?);
        } else {
            let known = COMPONENT_PARTS.join(", ");
            return Err(ApiError::malformed(format_args!(
                "the part {name:?} is repeated, or is none of spec, {known}"
            )));
        }
    }
    let spec = spec.ok_or_else(|| ApiError::malformed("the part spec is missing"))?;
    Ok(Form { spec, uploads, upload_name })
}

/// The same body, whose end never comes in the same poll as its data.
///
/// multer 3.1 polls a second time if it has not found the first boundary. Should the whole body arrive just then, it
/// sees the end and reports an incomplete stream, without looking at what it has received.
fn pause_before_end(body: Body) -> Body {
    let pause = stream::once(tokio::task::yield_now()).flat_map(|()| stream::empty());
    Body::from_stream(body.into_data_stream().chain(pause))
}

fn unreadable_form(error: MultipartError) -> ApiError {
    ApiError::malformed(format_args!("cannot read the submission: {}", error.body_text()))
}

async fn read_spec(mut part: Field<'_>, limit: Size) -> Result<JobSpec> {
    let mut json = Vec::new();
    while let Some(chunk) = part.chunk().await.map_err(unreadable_form)? {
        json.extend_from_slice(&chunk);
        if json.len() > limit.bytes() {
            return Err(ApiError::too_large(format_args!(
                "a spec may be at most {limit}; name folders or globs in place of many files, or have the operator raise uploads.spec_bytes"
            )));
        }
    }
    let wrong =
        |error: &dyn Display| ApiError::invalid(format_args!("the spec is not right as JSON: {error}"));
    let mut reader =
        serde_json::Deserializer::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json));
    let spec = serde_path_to_error::deserialize(&mut reader).map_err(|error| wrong(&error))?;
    reader.end().map(|()| spec).map_err(|error| wrong(&error))
}

/// Whether the job's output lies in its tenant's home.
fn writes_home(app: &App, tenant: &Tenant, spec: &JobSpec) -> Result<bool> {
    Ok(!spec.output.is_empty()
        && places::is_within(
            &app.places.locate(&tenant.name, &spec.output, Access::Write)?,
            &places::home(tenant),
        ))
}

#[cfg(test)]
mod tests {
    use axum::http::header::CONTENT_TYPE;

    use super::*;

    #[tokio::test]
    async fn a_form_that_arrives_whole_after_the_first_poll_is_read() {
        let late_form = stream::once(async {
            tokio::task::yield_now().await;
            Ok::<_, std::io::Error>("--b\r\nContent-Disposition: form-data; name=spec\r\n\r\n{}\r\n--b--\r\n")
        });
        let request = Request::builder().header(CONTENT_TYPE, "multipart/form-data; boundary=b");
        let request = request.body(pause_before_end(Body::from_stream(late_form))).unwrap();
        let mut form = Multipart::from_request(request, &()).await.unwrap();
        assert_eq!(form.next_field().await.unwrap().unwrap().text().await.unwrap(), "{}");
    }
}
