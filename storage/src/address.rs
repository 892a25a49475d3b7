//! Turns the paths and URLs that `shufflebox run` is given into stores, and locations in them.

pub mod aws_profile;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use shufflebox_protocol::failure::{FailureKind, Result};
use shufflebox_protocol::store::{Location, S3Credentials, StoreConfig};

use self::aws_profile::AwsProfile;
use crate::path;

/// The environment variables that name an S3 endpoint. The first that is set is used.
pub const ENDPOINT_VARIABLES: [&str; 2] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"];
/// The environment variables that name a bucket's region. The first that is set is used.
pub const REGION_VARIABLES: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];

/// The store name of the caller's own file system.
pub(crate) const CALLER: &str = "file";

/// The store that a path or URL points into, with credentials from this process's environment, and its location there.
pub fn resolve(text: &str) -> Result<(StoreConfig, Location)> {
    resolve_with(text, variable)
}

/// A variable of this process's environment. An empty one counts as not set.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|value| value == "true" || value == "1")
}

/// Whether the environment lets credentials come from the cloud's metadata service.
pub(crate) fn instance_role_is_allowed(variable: &impl Fn(&str) -> Option<String>) -> bool {
    is_on(variable("SHUFFLEBOX_S3_INSTANCE_ROLE"))
}

/// As `resolve`, with the given environment. The URL is split by hand, because a URL parser would take a glob's `?` for
/// a query and a folder's `%3A` for an escape.
fn resolve_with(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<(StoreConfig, Location)> {
    let Some((scheme, rest)) = text.split_once("://") else {
        return Ok((StoreConfig::Caller, local(Path::new(text))?));
    };
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (store, config) = match scheme {
        "file" if host.is_empty() => return Ok((StoreConfig::Caller, local(Path::new(rest))?)),
        "s3" | "s3a" if !host.is_empty() => (format!("s3://{host}"), s3_config(host, variable)?),
        "hdfs" => {
            let url = format!("hdfs://{host}");
            (url.clone(), StoreConfig::Hdfs { url, settings: BTreeMap::new() })
        }
        _ => {
            let forms = "a path, file:///PATH, s3://BUCKET/PATH or hdfs://HOST/PATH";
            return Err(FailureKind::Spec.because(format_args!("cannot use {text:?}: give {forms}")));
        }
    };
    Ok((config, Location { store, path: path::clean(path)? }))
}

/// The location of a local path. Folders that exist get their canonical path, so that two ways to one file compare
/// equal. A link to a file keeps its own name, because its extension tells its compression.
pub(crate) fn local(given: &Path) -> Result<Location> {
    let refuse = |cause: &dyn std::fmt::Display| {
        FailureKind::Spec.because(format_args!("cannot use the path {given:?}: {cause}"))
    };
    let absolute = std::path::absolute(given).map_err(|error| refuse(&error))?;
    let folder = absolute.ancestors().find(|ancestor| ancestor.is_dir()).unwrap_or(&absolute);
    let rest: PathBuf = absolute.components().skip(folder.components().count()).collect();
    let real = folder.canonicalize().map_err(|error| refuse(&error))?.join(rest);
    let text = real.to_str().ok_or_else(|| refuse(&"it is not UTF-8"))?;
    Ok(Location { store: CALLER.into(), path: path::clean(text)? })
}

/// A bucket's configuration, from the `AWS_*` variables. The AWS profile in use supplies any that are not set.
fn s3_config(bucket: &str, variable: impl Fn(&str) -> Option<String>) -> Result<StoreConfig> {
    let refuse = |cause: String| {
        FailureKind::Spec.because(format_args!("there are no credentials for s3://{bucket}: {cause}"))
    };
    let credentials = s3_credentials(&variable).map_err(refuse)?;
    let profile = match &credentials {
        S3Credentials::Profile(name) => Some(AwsProfile::load_with(name, &variable).map_err(refuse)?),
        _ => None,
    };
    Ok(StoreConfig::S3 {
        bucket: bucket.into(),
        endpoint: ENDPOINT_VARIABLES.into_iter().find_map(&variable).or_else(|| profile.as_ref()?.endpoint()),
        region: REGION_VARIABLES.into_iter().find_map(&variable).or_else(|| profile.as_ref()?.region()),
        credentials,
    })
}

/// Keys in the environment take precedence over a profile, as in the AWS tools.
fn s3_credentials(variable: &impl Fn(&str) -> Option<String>) -> Result<S3Credentials, String> {
    let has_default_profile = || {
        AwsProfile::load_with("default", variable).is_ok_and(|profile| profile.credential_source().is_ok())
    };
    Ok(match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"), variable("AWS_PROFILE")) {
        _ if is_on(variable("AWS_SKIP_SIGNATURE")) => S3Credentials::Anonymous,
        (Some(id), Some(secret), _) => S3Credentials::Keys {
            access_key_id: id.into(),
            secret_access_key: secret.into(),
            session_token: variable("AWS_SESSION_TOKEN").map(Into::into),
        },
        (None, None, Some(profile)) => S3Credentials::Profile(profile),
        (None, None, None) if instance_role_is_allowed(variable) => S3Credentials::InstanceRole,
        (None, None, None) if has_default_profile() => S3Credentials::Profile("default".into()),
        _ => {
            return Err("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or \
                        AWS_SKIP_SIGNATURE=true for a public bucket, or SHUFFLEBOX_S3_INSTANCE_ROLE=true for this \
                        machine's cloud role"
                .into());
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn s3_without_keys_is_refused() {
        let failure = resolve_with("s3://logs/a", |_| None).unwrap_err();
        assert!(failure.message.contains("AWS_ACCESS_KEY_ID"), "{failure}");
    }

    #[test]
    fn keys_go_before_a_named_profile_and_the_instance_role_only_when_asked_for() {
        let home = tempfile::tempdir().unwrap();
        let chosen = |set: &[&str]| {
            let variable = |name: &str| match name {
                "HOME" => home.path().to_str().map(String::from),
                _ => set.contains(&name).then(|| "1".into()),
            };
            s3_credentials(&variable).ok()
        };
        let (profile, role) = ("AWS_PROFILE", "SHUFFLEBOX_S3_INSTANCE_ROLE");
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), "[default]\nregion = x").unwrap();
        assert_eq!(chosen(&[]), None);
        std::fs::write(home.path().join(".aws/config"), "[default]\ncredential_process = x").unwrap();
        assert_eq!(chosen(&[]), Some(S3Credentials::Profile("default".into())));
        assert_eq!(chosen(&[role]), Some(S3Credentials::InstanceRole));
        assert_eq!(chosen(&[role, profile]), Some(S3Credentials::Profile("1".into())));
        assert_eq!(chosen(&[profile, "AWS_ACCESS_KEY_ID"]), None);
        let all = [profile, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
        assert!(matches!(chosen(&all), Some(S3Credentials::Keys { .. })));
    }

    #[test]
    fn a_url_keeps_its_globs_and_escapes() {
        let anonymous = |name: &str| (name == "AWS_SKIP_SIGNATURE").then(|| "true".into());
        let (_, location) = resolve_with("s3://logs/t=1%3A2//part-?", anonymous).unwrap();
        assert_eq!(location, Location { store: "s3://logs".into(), path: "t=1%3A2/part-?".into() });
    }

    #[test]
    fn two_ways_to_one_folder_are_one_location() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("real")).unwrap();
        std::os::unix::fs::symlink("real", dir.path().join("link")).unwrap();
        let location = |path| local(&dir.path().join(path)).unwrap();
        assert_eq!(location("link/../link/new"), location("real/new"));
    }
}
