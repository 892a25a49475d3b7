//! The answers of a coordinator that does not lead. It carries out no request, and so looks at no token.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use shufflebox_protocol::api::{LEADER_HEADER, NO_LEADER, Problem};
use url::Url;

use super::middleware::{drain_on_drop, with_common_headers};
use super::reply::Reply;

/// Redirects a request to the leader, or says that there is none. The two probes are about this coordinator itself.
pub fn answer_as_standby(request: Request, leader: Option<&Url>) -> Response {
    let (request, body) = request.into_parts();
    drop(drain_on_drop(body));
    let leader = leader.map(|url| url.as_str().trim_end_matches('/'));
    let problem = |status: StatusCode| {
        let detail = match leader {
            Some(url) => format!("this coordinator stands by, and {url} leads"),
            None => "no coordinator leads at the moment".into(),
        };
        let title = status.canonical_reason().unwrap_or_default().into();
        (status, Reply(Problem { title, status: status.as_u16(), detail }))
    };
    let response = match (request.uri.path(), leader) {
        ("/healthz", _) => "ok\n".into_response(),
        ("/leader", _) | (_, None) => problem(StatusCode::SERVICE_UNAVAILABLE).into_response(),
        (_, Some(url)) => {
            let target = request.uri.path_and_query().map_or("/", |it| it.as_str());
            ([(LOCATION, format!("{url}{target}"))], problem(StatusCode::TEMPORARY_REDIRECT)).into_response()
        }
    };
    with_common_headers(([(LEADER_HEADER, leader.unwrap_or(NO_LEADER))], response).into_response())
}
