//! The connection to a bucket: its settings, its credentials, and signed requests.

use std::error::Error;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Utc};
use md5::{Digest, Md5};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{ClientOptions, RetryConfig};
use percent_encoding::utf8_percent_encode;
use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::de::DeserializeOwned;
use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::store::S3Credentials;

use super::error::S3Error;
use super::expiring::{ESCAPED, ServerClock, presign_delete};
use super::profile_credentials::ProfileCredentials;

/// How long a reply may take. It has to cover sending a whole part, whose progress the HTTP client cannot see.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_REGION: &str = "us-east-1";

/// A client for one bucket. It never retries, which is left to [`retry`](crate::store::retry).
///
/// Data moves through `object_store`. Requests with an XML reply go through [`Self::call`], because that library
/// lists no uploads, strips the `/` from a folder marker, fails a whole listing for one key with `//`, and takes any
/// reply that holds the word `InternalError` for an error, even in a key.
pub(super) struct Client {
    pub objects: AmazonS3,
    /// What signs its requests, if the credentials are a profile's.
    pub profile: Option<Arc<ProfileCredentials>>,
    pub clock: ServerClock,
    http: HttpClient,
    region: String,
    is_anonymous: bool,
    requester_pays: bool,
}

impl Client {
    pub fn new(
        bucket: &str,
        endpoint: Option<&str>,
        region: Option<&str>,
        credentials: &S3Credentials,
    ) -> Result<Self, Box<dyn Error>> {
        check_settings(bucket, endpoint, region, credentials)?;
        shufflebox_protocol::tls::install_crypto_provider();
        let is_plain_http = endpoint.is_some_and(|url| url.starts_with("http://"));
        let options = ClientOptions::new()
            .with_allow_http(is_plain_http)
            .with_no_system_certificates(is_plain_http)
            .with_timeout_disabled()
            .with_read_timeout(READ_TIMEOUT);
        let http = ReqwestConnector::default().connect(&options)?;
        let mut builder = builder_with(credentials)
            .with_bucket_name(bucket)
            .with_client_options(options)
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/'));
        }
        if let Some(region) = region {
            builder = builder.with_region(region);
        }
        let setting = |key| builder.get_config_value(&key);
        Ok(Self {
            profile: match credentials {
                S3Credentials::Profile(name) => Some(ProfileCredentials::shared(name)),
                _ => None,
            },
            clock: ServerClock::default(),
            http,
            region: setting(AmazonS3ConfigKey::Region).unwrap_or_else(|| DEFAULT_REGION.into()),
            is_anonymous: *credentials == S3Credentials::Anonymous,
            requester_pays: setting(AmazonS3ConfigKey::RequestPayer).is_some_and(|value| value == "true"),
            objects: builder.build()?,
        })
    }

    /// Sends a request about an object, or with no `key` about the bucket, and parses the reply's XML.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        key: Option<&Path>,
        query: &[(&str, &str)],
        body: String,
    ) -> Result<T, S3Error> {
        self.execute_for_xml(self.signed_request(method, key, query, HeaderMap::new(), body).await?).await
    }

    /// Sends an UploadPartCopy request for a range of `source`, which is `BUCKET/KEY`.
    pub async fn copy_part<T: DeserializeOwned>(
        &self,
        key: &Path,
        query: &[(&str, &str)],
        source: &str,
        range: Range<u64>,
    ) -> Result<T, S3Error> {
        let source =
            Vec::from_iter(source.split('/').map(|name| utf8_percent_encode(name, ESCAPED).to_string()));
        let range = format!("bytes={}-{}", range.start, range.end - 1);
        let mut headers = HeaderMap::new();
        headers.insert("x-amz-copy-source", source.join("/").parse().expect("it is escaped"));
        headers.insert("x-amz-copy-source-range", range.parse().expect("digits fit in a header"));
        headers.insert(CONTENT_LENGTH, 0.into());
        self.execute_for_xml(
            self.signed_request(Method::PUT, Some(key), query, headers, String::new()).await?,
        )
        .await
    }

    /// Deletes an object, by a request that [expires](super::expiring) soon after `date` on the server's clock.
    pub async fn delete_as_of(&self, key: &Path, date: DateTime<Utc>) -> Result<(), S3Error> {
        let mut url = self.objects.signed_url(Method::DELETE, key, READ_TIMEOUT).await?;
        url.set_query(None);
        if !self.is_anonymous {
            let credential = self.objects.credentials().get_credential().await?;
            presign_delete(&mut url, &credential, &self.region, self.requester_pays, date);
        }
        match self.execute(request_to(Method::DELETE, &url, String::new())?).await {
            Err(error) if error.code() == Some("NoSuchKey") => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    async fn execute_for_xml<T: DeserializeOwned>(&self, request: HttpRequest) -> Result<T, S3Error> {
        let (status, body) = self.execute(request).await?;
        quick_xml::de::from_str(&body).map_err(|_| S3Error::from_reply(status, &body))
    }

    /// The status and body of a successful reply.
    async fn execute(&self, request: HttpRequest) -> Result<(u16, String), S3Error> {
        let reply = self.http.execute(request).await?;
        self.clock.observe(reply.headers());
        let status = reply.status();
        let body = String::from_utf8_lossy(&reply.into_body().bytes().await?).into_owned();
        if status.is_success() {
            Ok((status.as_u16(), body))
        } else {
            Err(S3Error::from_reply(status.as_u16(), &body))
        }
    }

    async fn signed_request(
        &self,
        method: Method,
        key: Option<&Path>,
        query: &[(&str, &str)],
        headers: HeaderMap,
        body: String,
    ) -> Result<HttpRequest, S3Error> {
        // Presigning is the only way to learn an object's URL. The signature goes in a header instead, since proxies
        // log URLs and bucket policies may refuse presigned ones.
        let bucket = Path::default();
        let mut url = self.objects.signed_url(method.clone(), key.unwrap_or(&bucket), READ_TIMEOUT).await?;
        url.query_pairs_mut().clear().extend_pairs(query);

        let md5 = (!body.is_empty()).then(|| BASE64_STANDARD.encode(Md5::digest(&body)));
        let mut request = request_to(method, &url, body)?;
        *request.headers_mut() = headers;
        if let Some(md5) = md5 {
            // DeleteObjects requires `Content-MD5`.
            request.headers_mut().insert("content-md5", md5.parse().expect("Base64 fits in a header"));
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/xml"));
        }
        if !self.is_anonymous {
            let credential = self.objects.credentials().get_credential().await?;
            let authorizer = AwsAuthorizer::new(&credential, "s3", &self.region);
            authorizer.with_request_payer(self.requester_pays).try_authorize(&mut request, None)?;
        }
        Ok(request)
    }
}

fn request_to(method: Method, url: &url::Url, body: String) -> Result<HttpRequest, S3Error> {
    let mut request = HttpRequest::new(body.into());
    *request.method_mut() = method;
    *request.uri_mut() = url.as_str().parse().map_err(|error| S3Error::no_reply(&error))?;
    Ok(request)
}

/// A store's path as `object_store`'s key.
pub(super) fn object_key(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|error| FailureKind::Spec.because(error))
}

/// A builder with no keys calls the cloud's metadata address. So it always gets a profile or keys, empty ones for a
/// public bucket, unless the operator chose the instance role.
fn builder_with(credentials: &S3Credentials) -> AmazonS3Builder {
    let with_keys = |id, secret| AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret);
    match credentials {
        S3Credentials::Keys { access_key_id, secret_access_key, session_token } => {
            let builder = with_keys(access_key_id.expose(), secret_access_key.expose());
            session_token.iter().fold(builder, |builder, token| builder.with_token(token.expose()))
        }
        S3Credentials::Profile(name) => {
            AmazonS3Builder::new().with_credentials(ProfileCredentials::shared(name))
        }
        S3Credentials::Anonymous => with_keys("", "").with_skip_signature(true),
        S3Credentials::InstanceRole => AmazonS3Builder::from_env(),
    }
}

/// Refuses settings that do not fit in a URL or a header, on which `object_store` would panic.
fn check_settings(
    bucket: &str,
    endpoint: Option<&str>,
    region: Option<&str>,
    credentials: &S3Credentials,
) -> Result<(), &'static str> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let is_endpoint = |text: &str| {
        is_printable(text)
            && (text.starts_with("http://") || text.starts_with("https://"))
            && url::Url::parse(text).is_ok_and(|url| url.username().is_empty() && url.query().is_none())
    };
    match credentials {
        _ if !is_name(bucket) || !region.is_none_or(is_name) => {
            Err("its name and region may hold only letters, digits, and - . _")
        }
        _ if !endpoint.is_none_or(is_endpoint) => Err("its endpoint must be an http:// or https:// URL"),
        S3Credentials::Keys { access_key_id, session_token, .. }
            if !session_token.iter().chain([access_key_id]).all(|secret| is_printable(secret.expose())) =>
        {
            Err("its key id or session token holds a space or an unprintable character")
        }
        _ => Ok(()),
    }
}

/// Whether the text can stand in a URL or a header as it is.
pub(super) fn is_printable(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_graphic())
}
