//! Enforces a tenant's quotas of requests per second and of stored bytes. The scheduler limits its jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shufflebox_protocol::api::Tenant;
use shufflebox_protocol::failure::{self, FailureKind};
use shufflebox_protocol::ids::TenantName;
use shufflebox_protocol::spec::Limit;
use shufflebox_protocol::units::Size;
use shufflebox_storage::fs;
use tokio::sync::OnceCell;

use crate::app::wait_briefly;
use crate::error::Result;
use crate::{App, places};

/// A sender may be this far ahead of its steady rate.
const BURST: Duration = Duration::from_secs(10);
/// Measuring walks the whole home, so a run of uploads shares one measurement for at least this long.
const MIN_MEASUREMENT_LIFE: Duration = Duration::from_secs(5);
/// A slow measurement lasts this many times as long as it took, so that walking never takes most of the time.
const LIFE_PER_WALK: u32 = 10;

/// One sender's requests, counted by the generic cell rate algorithm: the time at which those so far would have been
/// made at its steady rate.
#[derive(Clone, Copy, Default)]
pub struct Pace(Option<Instant>);

impl Pace {
    /// Counts one request, unless that would put the sender more than [`BURST`] ahead of its rate.
    pub fn try_count(&mut self, per_second: u32, now: Instant) -> bool {
        let next = now.max(self.0.unwrap_or(now)) + Duration::from_secs(1) / per_second;
        let admitted = next <= now + BURST;
        if admitted {
            self.0 = Some(next);
        }
        admitted
    }

    /// Whether the sender has its whole burst available again.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.0 <= Some(now)
    }
}

/// The request rate of each tenant.
#[derive(Default)]
pub struct RateLimiter(Mutex<HashMap<TenantName, Pace>>);

impl RateLimiter {
    /// Counts one request, unless it is past the tenant's rate.
    pub fn try_count(&self, tenant: &TenantName, per_second: u32, now: Instant) -> bool {
        self.0.lock().entry(tenant.clone()).or_default().try_count(per_second, now)
    }
}

/// The stored bytes of the tenants that have a quota. Uploads that overlap share a tally, so that together they stay
/// within it.
#[derive(Default)]
pub struct StoredBytes(Mutex<HashMap<TenantName, Arc<UsageTally>>>);

/// One measurement of a tenant's stored bytes, plus what uploads have added since.
#[derive(Default)]
struct UsageTally(OnceCell<Measurement>);

/// What a tally holds once the home has been walked.
struct Measurement {
    bytes: AtomicU64,
    expires_at: Instant,
}

impl Measurement {
    fn new(bytes: u64, started: Instant, ended: Instant) -> Self {
        let life = MIN_MEASUREMENT_LIFE.max((ended - started) * LIFE_PER_WALK);
        Self { bytes: bytes.into(), expires_at: ended + life }
    }
}

impl StoredBytes {
    /// The tenant's current tally. A new one replaces it once it is old and no upload uses it.
    fn tally(&self, tenant: &TenantName, now: Instant) -> Arc<UsageTally> {
        let mut tallies = self.0.lock();
        let is_fresh = |tally: &UsageTally| tally.0.get().is_some_and(|measured| now < measured.expires_at);
        tallies.retain(|_, tally| Arc::strong_count(tally) > 1 || is_fresh(tally));
        tallies.entry(tenant.clone()).or_default().clone()
    }

    /// Has the next upload measure again, unless an upload is still using the tally.
    pub fn may_have_shrunk(&self, tenant: &TenantName) {
        self.0.lock().retain(|name, tally| name != tenant || Arc::strong_count(tally) > 1);
    }
}

/// Counts one upload against a tenant's quota. The default value is for a tenant with no quota.
#[derive(Default)]
pub struct QuotaAllowance(Option<(Arc<UsageTally>, Size)>);

impl QuotaAllowance {
    /// Adds `bytes` to the tenant's tally, or fails if they would pass its quota.
    pub fn take(&self, bytes: u64) -> failure::Result<()> {
        let Some((tally, quota)) = &self.0 else { return Ok(()) };
        let add = |stored: u64| stored.checked_add(bytes).filter(|total| *total <= quota.0);
        let stored = &tally.0.get().expect("it was measured before the allowance was given").bytes;
        stored.fetch_update(Relaxed, Relaxed, add).map(drop).map_err(|_| {
            FailureKind::Limit { limit: Limit::OutputBytes }.because(format_args!(
                "the tenant may store {quota}; remove files or components, or have the admin raise max_stored_bytes"
            ))
        })
    }
}

impl App {
    /// The bytes of a tenant's home and components.
    pub async fn measure(&self, tenant: &Tenant) -> Result<u64> {
        let home = places::home(tenant);
        let files = fs::usage(&self.open_store(&home.store)?, &home.path).await?;
        Ok(files + self.component_bytes(tenant).await?)
    }

    async fn component_bytes(&self, tenant: &Tenant) -> Result<u64> {
        Ok(self.components.list(&tenant.name).await?.iter().map(|component| component.size).sum())
    }

    /// What is left of a tenant's quota, if it has one. Staged files are not counted: the scheduler does that.
    pub async fn quota_left(&self, tenant: &Tenant) -> Result<Option<Size>> {
        let Some(quota) = tenant.settings.max_stored_bytes else { return Ok(None) };
        let home = places::home(tenant);
        let files = fs::lasting_usage(&self.open_store(&home.store)?, &home.path).await?;
        Ok(Some(Size(quota.0.saturating_sub(files + self.component_bytes(tenant).await?))))
    }

    /// Tells the tenant's uploads and unfinished jobs what is left, after a removal, a change of quota or a restart.
    pub async fn measure_again(&self, tenant: &Tenant) {
        self.stored_bytes.may_have_shrunk(&tenant.name);
        // Skip an idle tenant with a quota, since its next job measures anyway. If measuring fails, the last value
        // stays.
        if (tenant.settings.max_stored_bytes.is_none() || self.engine.has_unfinished_job(&tenant.name))
            && let Ok(left) = self.quota_left(tenant).await
        {
            self.engine.set_quota_left(&tenant.name, left);
        }
    }

    /// Measures every tenant's remaining quota after a restart. The journal has only what was left when each job was
    /// submitted, and not what other jobs have stored since.
    pub async fn measure_after_restart(self: &Arc<Self>) {
        let measurements = self.registry.tenants().into_iter().map(|tenant| {
            let app = self.clone();
            tokio::spawn(async move {
                // Wait for jobs that are publishing, or the files published so far would be counted again when the job
                // ends.
                while tenant.settings.max_stored_bytes.is_some()
                    && let Some(job) = app.engine.publishing_job(&tenant.name)
                {
                    app.engine.finished(job).await?;
                }
                app.measure_again(&app.registry.tenant(&tenant.name)?).await;
                Result::<()>::Ok(())
            })
        });
        wait_briefly(measurements).await;
    }

    /// The allowance for an upload of the tenant's. It measures the home, unless that was just done.
    pub async fn allowance(&self, tenant: &Tenant) -> Result<QuotaAllowance> {
        let Some(quota) = tenant.settings.max_stored_bytes else { return Ok(QuotaAllowance::default()) };
        let started = Instant::now();
        let tally = self.stored_bytes.tally(&tenant.name, started);
        let measure =
            async || self.measure(tenant).await.map(|bytes| Measurement::new(bytes, started, Instant::now()));
        tally.0.get_or_try_init(measure).await?;
        Ok(QuotaAllowance(Some((tally, quota))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_measurement_lasts_ten_times_as_long_from_its_end() {
        let (stored, ann, start) = (StoredBytes::default(), "ann".parse().unwrap(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert!(stored.tally(&ann, start).0.set(Measurement::new(1, start, at(6))).is_ok());
        assert_eq!(
            [7, 65, 66].map(|seconds| stored.tally(&ann, at(seconds)).0.initialized()),
            [true, true, false]
        );
    }

    #[test]
    fn a_burst_is_ten_seconds_worth_and_comes_back_at_the_rate() {
        let (rate_limiter, start) = (RateLimiter::default(), Instant::now());
        let admitted = |name: &str, seconds| {
            let now = start + Duration::from_secs(seconds);
            (0..100).filter(|_| rate_limiter.try_count(&name.parse().unwrap(), 2, now)).count()
        };
        assert_eq!(
            [admitted("ann", 0), admitted("bob", 0), admitted("ann", 3), admitted("ann", 999)],
            [20, 20, 6, 20]
        );
    }
}
