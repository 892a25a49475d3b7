//! Files as the bodies of requests and responses, streamed, for users and workers alike.

use std::ops::Range;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_MATCH, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use shufflebox_protocol::failure::FailureKind;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::store::InputFile;
use shufflebox_protocol::units::Size;
use shufflebox_storage::{ByteStream, Store};

use crate::error::{Refusal, Result};
use crate::quota::Allowance;

pub const BINARY_TYPE: &str = "application/octet-stream";

/// Honours `If-Match` and a single `Range`.
pub fn download(store: &Store, file: &InputFile, headers: &HeaderMap) -> Result<Response> {
    let tag = format!("\"{}\"", file.version.replace('"', ""));
    if headers.get(IF_MATCH).is_some_and(|wanted| wanted != &tag && wanted != "*") {
        return Err(Refusal::new(
            StatusCode::PRECONDITION_FAILED,
            format_args!("{} has changed", file.shown),
        ));
    }
    let part = headers.get(RANGE).and_then(|range| parse_range(range.to_str().ok()?, file.size));
    if part.as_ref().is_some_and(Range::is_empty) {
        let detail = format!("{} has {} bytes", file.shown, file.size);
        return Err(Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, detail));
    }
    let status = if part.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let which = part
        .as_ref()
        .map(|part| [(CONTENT_RANGE, format!("bytes {}-{}/{}", part.start, part.end - 1, file.size))]);
    let range = part.unwrap_or(0..file.size);
    let about = [(CONTENT_LENGTH, (range.end - range.start).to_string()), (ETAG, tag)];
    let body = if range.is_empty() { Body::empty() } else { Body::from_stream(store.read(file, range)) };
    Ok((status, [(CONTENT_TYPE, BINARY_TYPE), (ACCEPT_RANGES, "bytes")], about, which, body).into_response())
}

/// HTTP lets a server ignore a range that it does not understand.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", suffix) => Some(size.saturating_sub(suffix.parse().ok()?)..size),
        (first, "") => Some(first.parse().ok()?..size),
        (first, last) => Some(first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1))),
    }
}

/// The request's body, which ends in an error where it passes `limit` or the allowance.
/// A body that states its length is refused before any of it is read.
pub fn upload(request: Request, limit: Size, allowance: Allowance) -> Result<ByteStream> {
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
    admit(
        request
            .headers()
            .get(CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse().ok())
            .unwrap_or(0),
    )?;
    let mut received = 0;
    let chunks = request.into_body().into_data_stream().map(move |chunk| {
        let chunk = chunk
            .map_err(|error| FailureKind::Spec.because(format_args!("the upload broke off: {error}")))?;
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
