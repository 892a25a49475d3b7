//! The credentials of an AWS profile, which are fetched again before they expire.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;
use serde::Deserialize;
use shufflebox_protocol::failure::{FailureKind, Result};

use super::client::is_printable;
use crate::address::aws_profile::{AwsProfile, CredentialSource};
use crate::address::{instance_role_is_allowed, variable};

/// How long before their expiry credentials are replaced. Short-lived ones are used for at least half their life.
const MARGIN: TimeDelta = TimeDelta::minutes(5);
/// How long keys from a file, or a failed fetch, are cached. It is short, as another program may rewrite the file.
const RECHECK: TimeDelta = TimeDelta::seconds(1);
/// How long a program's credentials are used if it does not say when they expire.
const UNDATED_LIFE: TimeDelta = TimeDelta::minutes(10);
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(30);

/// One profile's current credentials. A process has one for each profile, however often it opens a store.
pub(super) struct ProfileCredentials {
    name: String,
    cached: Mutex<Cached>,
    /// Held during a fetch, so that only one runs at a time.
    fetching: tokio::sync::Mutex<()>,
}

/// What the fetches so far have given. Times are the wall clock's, which goes on while a laptop sleeps.
#[derive(Default)]
struct Cached {
    lease: Option<Lease>,
    /// Why the latest fetch failed, if it did.
    problem: String,
    next_fetch: DateTime<Utc>,
}

/// Credentials, and when they stop working.
struct Lease {
    credential: Arc<AwsCredential>,
    expires_at: Option<DateTime<Utc>>,
}

impl ProfileCredentials {
    pub fn shared(name: &str) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<String, Arc<ProfileCredentials>>> = Mutex::new(BTreeMap::new());
        let new =
            || Self { name: name.into(), cached: Mutex::default(), fetching: Default::default() }.into();
        ALL.lock().entry(name.into()).or_insert_with(new).clone()
    }

    /// Credentials that have not expired. While one request waits for the next ones, the others go on with these.
    pub async fn current(&self) -> Result<Arc<AwsCredential>> {
        if self.is_due() && (self.usable().is_err() || self.fetching.try_lock().is_ok()) {
            self.refresh_if(Self::is_due).await;
        }
        self.usable()
    }

    /// Fetches early, because the store says that `refused` has expired. Returns whether new credentials are available.
    pub async fn replace(&self, refused: Arc<AwsCredential>) -> bool {
        let is_current = move |this: &Self| this.usable().is_ok_and(|current| current == refused);
        self.refresh_if(is_current.clone()).await;
        self.usable().is_ok() && !is_current(self)
    }

    /// Waits for any fetch that is under way, and then fetches if that is still needed. It does so on a task of its
    /// own, since a request that is read ahead may not be polled for a long time, and would hold up all others.
    async fn refresh_if(&self, is_needed: impl FnOnce(&Self) -> bool + Send + 'static) {
        let this = Self::shared(&self.name);
        let task = tokio::spawn(async move {
            let _turn = this.fetching.lock().await;
            if is_needed(&this) {
                this.refresh().await;
            }
        });
        // The task fails only when the process is ending.
        let _ = task.await;
    }

    fn is_due(&self) -> bool {
        self.cached.lock().next_fetch <= Utc::now()
    }

    fn usable(&self) -> Result<Arc<AwsCredential>> {
        let Cached { lease, problem, .. } = &*self.cached.lock();
        let kind = match lease {
            Some(lease) if lease.expires_at.is_none_or(|time| Utc::now() < time) => {
                return Ok(lease.credential.clone());
            }
            // A profile that has worked is likely to work again.
            Some(_) => FailureKind::StoreUnavailable,
            None => FailureKind::StoreRefused,
        };
        Err(kind.because(format_args!("the AWS profile {:?} gives no credentials: {problem}", self.name)))
    }

    async fn refresh(&self) {
        let fetched = fetch(&self.name).await;
        let mut cached = self.cached.lock();
        match fetched {
            Ok((lease, next_fetch)) => {
                *cached = Cached { lease: Some(lease), problem: "they have expired".into(), next_fetch };
            }
            Err(problem) => {
                if problem != cached.problem {
                    tracing::warn!(profile = self.name, "cannot get credentials: {problem}");
                }
                (cached.problem, cached.next_fetch) = (problem, Utc::now() + RECHECK);
            }
        }
    }
}

/// The profile's credentials as they are now, and when to ask again.
async fn fetch(profile: &str) -> Result<(Lease, DateTime<Utc>), String> {
    let (credential, expires_at, undated_life) = match AwsProfile::load(profile)?.credential_source()? {
        CredentialSource::Keys(credential) => (credential, None, RECHECK),
        CredentialSource::Program(words) => {
            let Printed { access_key_id: key_id, secret_access_key: secret_key, session_token, expiration } =
                run(&words).await?;
            let token = session_token.filter(|token| !token.is_empty());
            (AwsCredential { key_id, secret_key, token }, expiration, UNDATED_LIFE)
        }
    };
    if !credential.token.iter().chain([&credential.key_id]).all(|text| is_printable(text)) {
        return Err("its key id or session token holds a space or an unprintable character".into());
    }
    let now = Utc::now();
    let life = match expires_at {
        Some(time) if time <= now => return Err(format!("those that its program prints expired at {time}")),
        Some(time) => time_in_use(time - now),
        None => undated_life,
    };
    Ok((Lease { credential: credential.into(), expires_at }, now + life))
}

/// How long credentials with this much time left are used.
fn time_in_use(left: TimeDelta) -> TimeDelta {
    (left - MARGIN).max(left / 2)
}

/// What a `credential_process` prints.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Printed {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<DateTime<Utc>>,
}

/// Runs a credential program. A tenant may see the error, so the error quotes neither the program's arguments nor its
/// output. The program inherits our stderr, where the operator or the caller of `run` reads it.
async fn run(words: &[String]) -> Result<Printed, String> {
    let program = &words[0];
    let mut command = tokio::process::Command::new(program);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
    if !instance_role_is_allowed(&variable) {
        command.env("AWS_EC2_METADATA_DISABLED", "true");
    }
    let output = tokio::time::timeout(PROGRAM_TIMEOUT, async { command.spawn()?.wait_with_output().await });
    let output = (output.await)
        .map_err(|_| format!("{program} did not end within {PROGRAM_TIMEOUT:?}"))?
        .map_err(|error| format!("cannot start {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program} ended with {}", output.status));
    }
    serde_json::from_slice(&output.stdout).map_err(|_| {
        format!(
            "{program} did not print JSON with AccessKeyId, SecretAccessKey and any Expiration in RFC 3339"
        )
    })
}

#[async_trait]
impl CredentialProvider for ProfileCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let generic = |message: String| object_store::Error::Generic { store: "S3", source: message.into() };
        self.current().await.map_err(|failure| generic(failure.message))
    }
}

impl std::fmt::Debug for ProfileCredentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the AWS profile {:?}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_five_minutes_early_or_at_half_their_life() {
        let in_use = [3600, 600, 60].map(|left| time_in_use(TimeDelta::seconds(left)).num_seconds());
        assert_eq!(in_use, [3300, 300, 30]);
    }
}
