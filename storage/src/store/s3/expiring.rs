//! Removals that the server refuses if they arrive late.
//!
//! `If-Match` cannot do this: MinIO ignores it on a DELETE, and a later job that writes the same bytes gives the object
//! the same ETag. But every server checks when a presigned URL expires. We date the signature by the server's own clock,
//! so the clocks need not agree. `object_store` signs only with this machine's time, which is why it is done here.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use object_store::aws::AwsCredential;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{DATE, HeaderMap};
use ring::{digest, hmac};
use url::{Position, Url};

/// How long a removal's signature is good for.
const LIFETIME: Duration = Duration::from_secs(4);
/// After this long, every removal signed so far has expired, even on a server that compares whole seconds.
pub(in crate::store) const EXPIRED_AFTER: Duration = Duration::from_secs(LIFETIME.as_secs() + 1);

/// What Signature Version 4 escapes in a query, or in one name of a path.
pub(super) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The server's clock: the `Date` of its latest reply, and when that came.
#[derive(Default)]
pub(super) struct ServerClock(Mutex<Option<(DateTime<Utc>, Instant)>>);

impl ServerClock {
    pub fn observe(&self, reply: &HeaderMap) {
        let date = reply.get(DATE).and_then(|date| DateTime::parse_from_rfc2822(date.to_str().ok()?).ok());
        if let Some(date) = date {
            *self.0.lock() = Some((date.to_utc(), Instant::now()));
        }
    }

    /// Estimates the server's time. The estimate can only be early, which makes a signature expire sooner. Until a
    /// reply has had a `Date`, it is this machine's time.
    pub fn now(&self) -> DateTime<Utc> {
        self.0.lock().map_or_else(Utc::now, |(date, received_at)| date + received_at.elapsed())
    }
}

/// Replaces the query of an object's URL with a signature that lets it be deleted for [`LIFETIME`] from `date`.
pub(super) fn presign_delete(
    url: &mut Url,
    credential: &AwsCredential,
    region: &str,
    requester_pays: bool,
    date: DateTime<Utc>,
) {
    let time = date.format("%Y%m%dT%H%M%SZ").to_string();
    let scope = format!("{}/{region}/s3/aws4_request", date.format("%Y%m%d"));
    // In the order of their names, as they are signed.
    let parameters = [
        ("X-Amz-Algorithm", Some("AWS4-HMAC-SHA256".into())),
        ("X-Amz-Credential", Some(format!("{}/{scope}", credential.key_id))),
        ("X-Amz-Date", Some(time.clone())),
        ("X-Amz-Expires", Some(LIFETIME.as_secs().to_string())),
        ("X-Amz-Security-Token", credential.token.clone()),
        ("X-Amz-SignedHeaders", Some("host".into())),
        ("x-amz-request-payer", requester_pays.then(|| "requester".into())),
    ];
    let encode = |(name, value): (&str, Option<String>)| {
        Some(format!("{name}={}", utf8_percent_encode(&value?, ESCAPED)))
    };
    let query = Vec::from_iter(parameters.into_iter().filter_map(encode)).join("&");

    let host = &url[Position::BeforeHost..Position::AfterPort];
    let request = format!("DELETE\n{}\n{query}\nhost:{host}\n\nhost\nUNSIGNED-PAYLOAD", url.path());
    let request_hash = hex::encode(digest::digest(&digest::SHA256, request.as_bytes()));
    let to_sign = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{request_hash}");
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signing_key = scope.split('/').fold(format!("AWS4{}", credential.secret_key).into_bytes(), sign);
    url.set_query(Some(&format!("{query}&X-Amz-Signature={}", hex::encode(sign(signing_key, &to_sign)))));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use chrono::NaiveDateTime;
    use object_store::aws::AmazonS3Builder;
    use object_store::path::Path;
    use object_store::signer::Signer;
    use reqwest::Method;

    use super::*;

    #[tokio::test]
    async fn the_signature_is_the_one_that_the_library_makes_at_that_time() {
        shufflebox_protocol::tls::install_crypto_provider();
        let builder = AmazonS3Builder::new().with_endpoint("https://127.0.0.1:9000").with_bucket_name("lake");
        let builder = builder.with_access_key_id("id").with_secret_access_key("secret").with_token("a/b+c=");
        let objects = builder.with_region("eu-west-1").with_request_payer(true).build().unwrap();
        let key = Path::parse("día 1/p=a%20b+c/part").unwrap();
        let theirs = objects.signed_url(Method::DELETE, &key, LIFETIME).await.unwrap();
        let query = |url: &Url| BTreeMap::from_iter(url.query_pairs().into_owned());
        let date = NaiveDateTime::parse_from_str(&query(&theirs)["X-Amz-Date"], "%Y%m%dT%H%M%SZ").unwrap();

        let (mut ours, credential) = (theirs.clone(), objects.credentials().get_credential().await.unwrap());
        presign_delete(&mut ours, &credential, "eu-west-1", true, date.and_utc());
        assert_eq!(query(&ours), query(&theirs));
    }

    #[test]
    fn the_time_is_the_servers() {
        let clock = ServerClock::default();
        clock.observe(&HeaderMap::from_iter([(DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap())]));
        assert_eq!(clock.now().format("%F").to_string(), "1994-11-06");
    }
}
