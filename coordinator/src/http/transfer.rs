//! Streams files as the bodies of requests and responses, for users and workers alike.

use std::ops::Range;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_MATCH, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use shufflebox_protocol::api::entity_tag;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;
use shufflebox_storage::{ByteStream, Store};

use crate::error::{ApiError, Result};
use crate::quota::QuotaAllowance;

pub const BINARY_TYPE: &str = "application/octet-stream";

/// Responds with a file, or with the part of it that a single `Range` asks for. Honours `If-Match`.
pub fn download(store: &Store, file: &InputFile, headers: &HeaderMap) -> Result<Response> {
    check_version(file, headers)?;
    let part = headers.get(RANGE).and_then(|range| parse_range(range.to_str().ok()?, file.size));
    if part.as_ref().is_some_and(Range::is_empty) {
        let detail = format!("{} has {} bytes", file.shown, file.size);
        return Err(ApiError::new(StatusCode::RANGE_NOT_SATISFIABLE, detail));
    }
    let content = store.read(file, part.clone().unwrap_or(0..file.size));
    Ok(file_response(file, part, content))
}

/// Refuses a request whose `If-Match` names another version of the file.
pub fn check_version(file: &InputFile, headers: &HeaderMap) -> Result<()> {
    match headers.get(IF_MATCH) {
        Some(wanted) if *wanted != entity_tag(&file.version) && wanted != "*" => Err(changed(file)),
        _ => Ok(()),
    }
}

/// Responds with a range of a file, if the store finds that the file is still at `file.version`.
pub async fn download_range(store: &Store, file: &InputFile, range: Range<u64>) -> Result<Response> {
    if range.is_empty() {
        return Err(ApiError::malformed("the range is empty"));
    } else if range.end > file.size {
        return Err(changed(file));
    }
    // The first read checks the version, so it must come before the status is sent.
    let mut content = store.read(file, range.clone());
    match content.try_next().await {
        Ok(first) => Ok(file_response(file, Some(range), stream::iter(first.map(Ok)).chain(content).boxed())),
        Err(failure) if failure.kind == FailureKind::Input => Err(changed(file)),
        Err(failure) => Err(failure.into()),
    }
}

fn changed(file: &InputFile) -> ApiError {
    ApiError::new(StatusCode::PRECONDITION_FAILED, format_args!("{} has changed", file.shown))
}

fn file_response(file: &InputFile, part: Option<Range<u64>>, content: ByteStream) -> Response {
    let status = if part.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let length = part.as_ref().map_or(file.size, |part| part.end - part.start);
    let content_range =
        part.map(|part| [(CONTENT_RANGE, format!("bytes {}-{}/{}", part.start, part.end - 1, file.size))]);
    let fixed = [(CONTENT_TYPE, BINARY_TYPE), (ACCEPT_RANGES, "bytes")];
    let of_file = [(CONTENT_LENGTH, length.to_string()), (ETAG, entity_tag(&file.version))];
    (status, fixed, of_file, content_range, Body::from_stream(content)).into_response()
}

/// Reads a `Range` header, and cuts it to the file. None means the whole file: HTTP lets a server ignore a range that
/// it does not understand.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => Some(size.saturating_sub(suffix.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => Some(first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1))),
    }
}

/// The length that a request declares for its body, or 0 if it does not.
pub fn declared_length(request: &Request) -> u64 {
    request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0)
}

/// A request's body, as a store takes it.
pub fn body_stream(request: Request) -> ByteStream {
    let broke_off = |error| FailureKind::Spec.because(format_args!("the upload broke off: {error}"));
    request.into_body().into_data_stream().map_err(broke_off).boxed()
}

/// A request's body, which ends in an error where it passes `limit` or the allowance. If its declared length is too
/// large, it is refused before any of it is read.
pub fn limited_body(request: Request, limit: Size, allowance: QuotaAllowance) -> Result<ByteStream> {
    let mut admitted = 0;
    let mut admit = move |total: u64| {
        if total > limit.0 {
            let message =
                format!("a file may have {limit}; the operator raises that with uploads.file_bytes");
            return Err(FailureKind::Limit { limit: Limit::OutputBytes }.because(message));
        }
        allowance.take(total.saturating_sub(admitted))?;
        admitted = admitted.max(total);
        Ok(())
    };
    admit(declared_length(&request))?;
    let mut received = 0;
    let chunks = body_stream(request).map(move |chunk| {
        let chunk = chunk?;
        received += chunk.len() as u64;
        admit(received).map(|()| chunk)
    });
    Ok(chunks.boxed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_cut_to_the_file() {
        let ranges = ["bytes=2-4", "bytes=2-", "bytes=-3", "bytes=-30", "bytes=2-18446744073709551615"];
        assert_eq!(ranges.map(|range| parse_range(range, 10).unwrap()), [2..5, 2..10, 7..10, 0..10, 2..10]);
        assert!(parse_range("bytes=10-", 10).unwrap().is_empty());
        assert_eq!(parse_range("bytes=1-2,4-5", 10), None);
    }
}
